//! Which nodes the page's filter shows.

use std::collections::{BTreeMap, BTreeSet};

use crate::cli::status::terminal::waiting_for;
use crate::cli::status::{Fleet, Repair, Status};

pub struct Filter<'a> {
    words: Vec<String>,
    /// The nodes that have every word in their name, their pool's, their state, or a fault or its reason.
    nodes: BTreeSet<&'a str>,
}

impl<'a> Filter<'a> {
    pub fn new(query: &str, status: &Status, fleet: &'a Fleet) -> Self {
        let words = query.split_whitespace().map(str::to_lowercase).collect();
        let mut filter = Self { words, nodes: BTreeSet::new() };
        if !filter.is_set() {
            return filter;
        }
        let mut faults = BTreeMap::<&str, String>::new();
        for fault in &status.faults {
            *faults.entry(&fault.node).or_default() += &format!(" {} {}", fault.fault, waiting_for(fault));
        }
        for (pool, nodes) in &fleet.pools {
            for (node, state) in nodes {
                let faults = faults.get(node.as_str()).map_or("", String::as_str);
                if filter.matches(&format!("{node} {pool} pool:{pool} {state}{faults}")) {
                    filter.nodes.insert(node);
                }
            }
        }
        filter
    }

    pub fn is_set(&self) -> bool {
        !self.words.is_empty()
    }

    /// A word such as `pool:web` must match in full, so that it does not find `web-2` too.
    fn matches(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        let has = |word: &String| {
            if word.starts_with("pool:") { text.split(' ').any(|part| part == word) } else { text.contains(word) }
        };
        self.words.iter().all(has)
    }

    pub fn shows(&self, node: &str) -> bool {
        !self.is_set() || self.nodes.contains(node)
    }

    /// A repair's node may be gone, or well again.
    pub fn shows_repair(&self, Repair { spec, status, .. }: &Repair) -> bool {
        self.shows(&spec.node)
            || self.matches(&format!("{} pool:{} {} {}", spec.node, spec.pool, spec.fault, status.phase))
    }
}
