//! Tells a healthy node's agent when its policy, a pause or its Node has changed, since it does not watch those.
//!
//! Each `NodeHealth` carries a digest of what its agent was last told of. So a new leader goes on where the last stopped.
//! Another build may compute another digest, which only wakes each agent once more.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use super::Context;
use super::cache::Cache;
use crate::k8s::write::{self, Sink};
use crate::k8s::{describe, lost_race};
use crate::model::fault::PLEG;
use crate::model::ids::quick_hash;
use crate::model::{Node, NodeName, PoolName};
use crate::plan::Snapshot;

/// At most 100 agents are woken in a second, and each then makes three reads.
const AT_ONCE: usize = 25;
const BETWEEN_ROUNDS: Duration = Duration::from_millis(250);
const AFTER_FAILURE: Duration = Duration::from_secs(5);
/// With more changed nodes than this, their names are not kept, and every node is looked at.
const MOST_NAMES: usize = 256;

/// What has changed since the last look.
#[derive(Default)]
pub struct Changes {
    nodes: BTreeSet<NodeName>,
    /// A pool, the cluster or the policy.
    pub shared: bool,
}

impl Changes {
    pub fn note_node(&mut self, name: &str) {
        if self.nodes.len() <= MOST_NAMES {
            self.nodes.insert(name.into());
        }
    }
}

/// For each pool, a digest of the policy and the pauses that its agents read.
type Digests = BTreeMap<PoolName, u64>;

/// Finds the agents to wake.
#[derive(Default)]
struct Search {
    digests: Digests,
    /// Every agent was up to date when the last changes were taken, so only nodes that change need a look.
    is_settled: bool,
    last_woken: NodeName,
}

pub async fn run(context: Arc<Context>) {
    let mut search = Search::default();
    loop {
        sleep(BETWEEN_ROUNDS).await;
        let due = {
            let cache = &mut *context.cache();
            if !context.leading.load(Ordering::Relaxed) || !cache.fit_to_plan() {
                cache.problems.note_chore("wake the agents", Ok(()));
                continue;
            }
            search.next_to_wake(cache)
        };
        let mut result = Ok(());
        for woken in join_all(due.iter().map(|(node, digest)| write::wake_agent(&context.client, node, *digest))).await
        {
            match woken {
                Ok(health) => context.absorb(health),
                Err(error) if lost_race(&error) => {}
                Err(error) => result = Err(describe(&error)),
            }
        }
        let has_failed = result.is_err();
        context.cache().problems.note_chore("wake the agents", result);
        if has_failed {
            search.is_settled = false;
            sleep(AFTER_FAILURE).await;
        }
    }
}

impl Search {
    fn next_to_wake(&mut self, cache: &mut Cache) -> Vec<(NodeName, u64)> {
        let changes = std::mem::take(&mut cache.changes);
        let snapshot = &cache.snapshot;
        if changes.shared || cache.index.pools.keys().ne(self.digests.keys()) {
            let digests = digests_of_pools(cache);
            self.is_settled &= digests == self.digests;
            self.digests = digests;
        }
        let is_due = |name: &NodeName| Some((name.clone(), digest_to_tell(snapshot, &self.digests, name)?));
        let due: Vec<_> = if self.is_settled && changes.nodes.len() <= MOST_NAMES {
            changes.nodes.iter().filter_map(is_due).take(AT_ONCE).collect()
        } else {
            // Going on after the node that was woken last keeps nodes which cannot be woken from holding up the rest.
            let later = snapshot.healths.range::<NodeName, _>(&self.last_woken..);
            let earlier = snapshot.healths.range::<NodeName, _>(..&self.last_woken);
            later.chain(earlier).filter_map(|(name, _)| is_due(name)).take(AT_ONCE).collect()
        };
        self.is_settled = due.len() < AT_ONCE;
        self.last_woken = due.last().map(|(node, _)| node.clone()).unwrap_or_default();
        due
    }
}

fn digests_of_pools(cache: &Cache) -> Digests {
    let snapshot = &cache.snapshot;
    let of_pool = |pool: &PoolName| {
        let pauses = [snapshot.cluster().map(|it| &it.pause), snapshot.pool(pool).map(|it| &it.pause)];
        let pauses = json!(pauses.map(|pause| pause.and_then(Option::as_ref))).to_string();
        (pool.clone(), quick_hash((&cache.published_agent_policy, pauses)))
    };
    cache.index.pools.keys().map(of_pool).collect()
}

/// `None` if the node's agent needs no waking.
fn digest_to_tell(snapshot: &Snapshot, digests: &Digests, name: &NodeName) -> Option<u64> {
    let (health, node) = (&snapshot.healths.get(name)?.value, &snapshot.nodes.get(name)?.value);
    // An agent with a fault or a repair watches for itself.
    let is_resting = health.agent.is_some() && health.spec.faults.is_empty() && health.spec.repair.is_none();
    let wanted = quick_hash((digests.get(&node.pool)?, what_an_agent_reads(node)));
    (is_resting && wanted != health.woken_for).then_some(wanted)
}

fn what_an_agent_reads(node: &Node) -> impl Hash {
    let has_pleg_fault = node.conditions.iter().any(|condition| condition.fault == PLEG);
    let holds =
        (node.ineligible.is_some(), node.taken_by.is_some(), node.marks.is_cordoned(), node.marks.any_is_ours());
    (&node.uid, &node.pool, node.ready, has_pleg_fault, holds)
}
