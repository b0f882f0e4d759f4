//! Tells a healthy node's agent when its policy, a pause or its Node has changed, since it does not watch those.
//!
//! Each `NodeHealth` carries a digest of what its agent was last told of. So a new leader goes on where the last stopped.
//! Another build may compute another digest, which only wakes each agent once more.

use std::collections::BTreeMap;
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
use crate::model::{Node, NodeName};

/// At most 100 agents are woken in a second, and each then makes three reads.
const AT_ONCE: usize = 25;
const BETWEEN_ROUNDS: Duration = Duration::from_millis(250);
/// A search that finds few to wake has looked at every node. Resting in proportion bounds its share of the processor.
const REST_FOR_EACH_NODE: Duration = Duration::from_micros(200);
const AFTER_FAILURE: Duration = Duration::from_secs(5);

pub async fn run(context: Arc<Context>) {
    // The cache's count of changes when every agent was last found to be up to date.
    let mut settled_at = None;
    let mut last_woken = NodeName::default();
    loop {
        sleep(BETWEEN_ROUNDS).await;
        let due = {
            let cache = &mut *context.cache();
            if !context.leading.load(Ordering::Relaxed) || !cache.fit_to_plan() {
                cache.problems.note_chore("wake the agents", Ok(()));
                continue;
            }
            if settled_at == Some(cache.changes) {
                continue;
            }
            let due = next_to_wake(cache, &last_woken);
            settled_at = due.is_empty().then_some(cache.changes);
            due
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
        last_woken = due.last().map(|(node, _)| node.clone()).unwrap_or_default();
        let has_failed = result.is_err();
        context.cache().problems.note_chore("wake the agents", result);
        if has_failed {
            sleep(AFTER_FAILURE).await;
        } else if due.len() < AT_ONCE {
            let nodes = context.cache().snapshot.nodes.len();
            sleep(REST_FOR_EACH_NODE * nodes as u32).await;
        }
    }
}

/// It goes on after the node that was woken last, so that nodes which cannot be woken do not keep the rest waiting.
fn next_to_wake(cache: &Cache, after: &NodeName) -> Vec<(NodeName, u64)> {
    let snapshot = &cache.snapshot;
    let mut of_pool = BTreeMap::new();
    let (later, earlier) =
        (snapshot.healths.range::<NodeName, _>(after..), snapshot.healths.range::<NodeName, _>(..after));
    let due = later.chain(earlier).filter_map(|(name, stored)| {
        let (health, node) = (&stored.value, &snapshot.nodes.get(name)?.value);
        // An agent with a fault or a repair watches for itself.
        let is_resting = health.agent.is_some() && health.spec.faults.is_empty() && health.spec.repair.is_none();
        let shared = *of_pool.entry(&node.pool).or_insert_with(|| {
            let pauses = [snapshot.cluster().map(|it| &it.pause), snapshot.pool(&node.pool).map(|it| &it.pause)];
            quick_hash((
                &cache.published_agent_policy,
                json!(pauses.map(|pause| pause.and_then(Option::as_ref))).to_string(),
            ))
        });
        let wanted = is_resting.then(|| quick_hash((shared, what_an_agent_reads(node))))?;
        (wanted != health.woken_for).then(|| (name.clone(), wanted))
    });
    due.take(AT_ONCE).collect()
}

fn what_an_agent_reads(node: &Node) -> impl Hash {
    let has_pleg_fault = node.conditions.iter().any(|condition| condition.fault == PLEG);
    let holds =
        (node.ineligible.is_some(), node.taken_by.is_some(), node.marks.is_cordoned(), node.marks.any_is_ours());
    (&node.uid, &node.pool, node.ready, has_pleg_fault, holds)
}
