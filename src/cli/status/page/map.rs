//! The map of the pools, with a cell for each node.

use maud::{Markup, html};
use strum::IntoEnumIterator;

use super::filter::Filter;
use super::{link, more};
use crate::cli::status::fleet::NodeState;
use crate::cli::status::{Fleet, Pool, Status};

const MOST_POOLS: usize = 200;
/// A cell that links to its node has the node's name twice, and 5,000 of those would make the page too large.
/// So the most urgent states get links first, for as long as they fit in this. A pool's own view has more room.
const BYTES_FOR_LINKS: usize = 140_000;
const BYTES_AROUND_A_LINK: usize = 45;
/// With no more nodes than this, the cells are large enough for a finger.
const MOST_LARGE_CELLS: usize = 300;

type Cell<'a> = (&'a str, NodeState);

pub fn map(status: &Status, fleet: &Fleet, filter: &Filter) -> Markup {
    let mut pools = Vec::new();
    for pool in &status.pools {
        let nodes = fleet.pools.get(&pool.name).into_iter().flatten().map(|(node, state)| (node.as_str(), *state));
        let mut cells = Vec::from_iter(nodes.filter(|(node, _)| filter.shows(node)));
        cells.sort_by_key(|(_, state)| *state);
        if !cells.is_empty() {
            pools.push((pool, cells));
        }
    }
    let cells = || pools.iter().flat_map(|(_, cells)| cells);
    let count = |state| cells().filter(|(_, it)| *it == state).count();
    let linked = states_with_links(cells().copied());
    html! {
        p.legend {
            @for state in NodeState::iter().filter(|state| count(*state) > 0) {
                a href=(link("q", &state.to_string())) { i class=(class(state)) {} (count(state)) " " (state) }
            }
            @if pools.is_empty() { "No node matches." }
        }
        div #map .large[cells().count() <= MOST_LARGE_CELLS] {
            @for (it, cells) in pools.iter().take(MOST_POOLS) { (pool(it, cells, &linked)) }
        }
        (more(pools.len(), MOST_POOLS))
    }
}

fn states_with_links<'a>(cells: impl Iterator<Item = Cell<'a>> + Clone) -> Vec<NodeState> {
    let (mut states, mut bytes) = (Vec::new(), 0);
    for state in NodeState::iter() {
        let nodes = cells.clone().filter(|(_, it)| *it == state);
        let needed: usize = nodes.map(|(node, _)| 2 * node.len() + BYTES_AROUND_A_LINK).sum();
        if bytes + needed <= BYTES_FOR_LINKS {
            bytes += needed;
            states.push(state);
        }
    }
    states
}

fn pool(pool: &Pool, cells: &[Cell], linked: &[NodeState]) -> Markup {
    let modes = format!("restarts {}, reboots {}", pool.mode(pool.restarts), pool.mode(pool.reboots));
    html! {
        article {
            h3 { a href=(link("q", &format!("pool:{}", pool.name))) { (pool.name) } small { (modes) } }
            div.cells {
                @for (node, state) in cells {
                    @if linked.contains(state) {
                        a class=(class(*state)) href=(link("node", node)) title=(node) {}
                    } @else if *state == NodeState::Well {
                        i {}
                    } @else {
                        i class=(class(*state)) {}
                    }
                }
            }
            p.state.bad[!pool.blocked_by.is_empty()].free[pool.states().next().is_none()] { (pool.state()) }
        }
    }
}

/// Each is one letter, as there may be thousands.
fn class(state: NodeState) -> &'static str {
    match state {
        NodeState::Failed => "x",
        NodeState::Repairing => "r",
        NodeState::Cordoned => "c",
        NodeState::Faulty => "f",
        NodeState::NotReady => "n",
        NodeState::Well => "w",
    }
}
