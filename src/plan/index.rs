//! Which nodes the planner has to look at. The controller keeps this up to date, so a node that is well costs nothing.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::requests::{self, Queues};
use super::{Health, Snapshot, resources};
use crate::api::{AgentReport, ProbeState};
use crate::model::{Node, NodeName, PoolName};

#[derive(Debug, Default, PartialEq)]
pub struct Index {
    /// The nodes that have a fault, a repair or a report to record, and those that were deleted.
    pub busy: BTreeSet<NodeName>,
    /// The names that have a `NodeHealth` and no Node.
    pub absent: BTreeSet<NodeName>,
    /// The pools in use, with their numbers of nodes.
    pub pools: BTreeMap<PoolName, usize>,
    /// The nodes that requests have yet to act on. The planner looks only at the front of each queue.
    pub queues: Queues,
    /// The last change of the record that will expire first.
    pub oldest_record: Option<Timestamp>,
}

impl Index {
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut index = Self { oldest_record: oldest_record(snapshot), ..Self::default() };
        let deleted = snapshot.healths.keys().filter(|name| !snapshot.nodes.contains_key(*name));
        for name in snapshot.nodes.keys().chain(deleted) {
            index.enter(snapshot, name);
        }
        index
    }

    /// To be called after a `RepairRequest` has changed.
    pub fn enter_request(&mut self, snapshot: &Snapshot, name: &str) {
        self.queues.rebuild(snapshot, name);
    }

    /// To be called after a `NodeRepair` has changed. `before` is what its last change was until then.
    pub fn enter_record(&mut self, snapshot: &Snapshot, name: &str, before: Option<Timestamp>) {
        let after = snapshot.records.get(name).map(|record| record.value.last_change());
        if before.is_some() && before == self.oldest_record && after != before {
            self.oldest_record = oldest_record(snapshot);
        } else {
            self.oldest_record = self.oldest_record.into_iter().chain(after).min();
        }
    }

    /// To be called before a Node or its `NodeHealth` changes.
    pub fn forget(&mut self, snapshot: &Snapshot, name: &str) {
        self.busy.remove(name);
        self.absent.remove(name);
        let Some(pool) = snapshot.nodes.get(name).map(|node| &node.value.pool) else { return };
        self.queues.forget(pool, name);
        match self.pools.get_mut(pool) {
            Some(nodes @ 2..) => *nodes -= 1,
            _ => drop(self.pools.remove(pool)),
        }
    }

    /// To be called afterwards.
    pub fn enter(&mut self, snapshot: &Snapshot, name: &str) {
        let health = snapshot.healths.get(name).map(|health| &health.value);
        let Some(node) = snapshot.nodes.get(name).map(|node| &node.value) else {
            if health.is_some() {
                self.busy.insert(name.into());
                self.absent.insert(name.into());
            }
            return;
        };
        *self.pools.entry(node.pool.clone()).or_default() += 1;
        self.queues.enter(snapshot, name);
        if is_busy(node, health) {
            self.busy.insert(name.into());
        }
    }
}

fn oldest_record(snapshot: &Snapshot) -> Option<Timestamp> {
    snapshot.records.values().map(|record| record.value.last_change()).min()
}

fn is_busy(node: &Node, health: Option<&Health>) -> bool {
    node.marks.any_is_ours()
        || node.marks.early_cordon
        || !resources::are_as_expected(node, health)
        || health.is_some_and(|health| requests::need_attention(node, health))
        || node.conditions.iter().any(|condition| condition.opens)
        || health.is_some_and(|health| health.spec.node_uid != node.uid || !is_quiet(health))
}

fn is_quiet(Health { spec, agent, .. }: &Health) -> bool {
    let agent_is_quiet = |report: &AgentReport| {
        report.probes.iter().all(|probe| probe.state != ProbeState::Faulty)
            && report.restarts.iter().all(|restart| restart.id <= spec.recorded_restart)
    };
    spec.faults.is_empty()
        && spec.repair.is_none()
        && !spec.retry
        && spec.alerts.iter().all(|alert| alert.ends_at.is_some())
        && agent.as_ref().is_none_or(agent_is_quiet)
}
