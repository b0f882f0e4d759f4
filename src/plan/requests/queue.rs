//! The nodes that each request has yet to act on. This is kept up to date change by change, so that the planner's work
//! for a request does not grow with its size.

use std::collections::{BTreeMap, BTreeSet};

use super::of_node;
use crate::model::{NodeName, PoolName, RequestName};
use crate::plan::Snapshot;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queue {
    Request(RequestName),
    RebootRequired,
}

type ByPool = BTreeMap<PoolName, BTreeSet<NodeName>>;

/// No queue and no pool in it is ever empty.
#[derive(Debug, Default, PartialEq)]
pub struct Queues(BTreeMap<Queue, ByPool>);

impl Queues {
    pub fn iter(&self) -> impl Iterator<Item = (&Queue, &ByPool)> {
        self.0.iter()
    }

    pub fn len_of(&self, queue: &Queue) -> usize {
        self.0.get(queue).map_or(0, |pools| pools.values().map(BTreeSet::len).sum())
    }

    pub fn len_in(&self, queue: &Queue, pool: &PoolName) -> usize {
        self.0.get(queue).and_then(|pools| pools.get(pool)).map_or(0, BTreeSet::len)
    }

    pub fn has(&self, queue: &Queue, pool: &PoolName, node: &NodeName) -> bool {
        self.0.get(queue).and_then(|pools| pools.get(pool)).is_some_and(|nodes| nodes.contains(node))
    }

    pub(in crate::plan) fn forget(&mut self, pool: &PoolName, node: &str) {
        self.0.retain(|_, pools| {
            if pools.get_mut(pool).is_some_and(|nodes| nodes.remove(node) && nodes.is_empty()) {
                pools.remove(pool);
            }
            !pools.is_empty()
        });
    }

    pub(in crate::plan) fn enter(&mut self, snapshot: &Snapshot, node: &str) {
        for requester in of_node(snapshot, node) {
            self.add(requester.queue(), &snapshot.nodes[node].value.pool, node);
        }
    }

    pub(in crate::plan) fn rebuild(&mut self, snapshot: &Snapshot, name: &str) {
        let queue = Queue::Request(name.into());
        self.0.remove(&queue);
        let Some(request) = snapshot.requests.get(name).map(|request| &request.value) else { return };
        for name in request.targets.iter().map(|pin| pin.node()) {
            let Some(node) = snapshot.nodes.get(name).map(|node| &node.value) else { continue };
            if request.wants(name, node, snapshot.healths.get(name).map(|health| &health.value)) {
                self.add(queue.clone(), &node.pool, name);
            }
        }
    }

    fn add(&mut self, queue: Queue, pool: &PoolName, node: &str) {
        self.0.entry(queue).or_default().entry(pool.clone()).or_default().insert(node.into());
    }
}
