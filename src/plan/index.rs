//! Which nodes need thought. The controller keeps this up to date, so a pass costs nothing for a node that is well.

use std::collections::{BTreeMap, BTreeSet};

use super::{Health, Snapshot};
use crate::api::{AgentReport, ProbeState};
use crate::policy::Policy;

#[derive(Debug, Default, PartialEq)]
pub struct Index {
    /// Nodes with a fault, a repair or a report to record, and the names of those that are gone.
    pub busy: BTreeSet<String>,
    /// The pools in use, with their numbers of nodes.
    pub pools: BTreeMap<String, usize>,
}

impl Index {
    pub fn of(policy: &Policy, snapshot: &Snapshot) -> Self {
        let mut index = Self::default();
        let gone = snapshot.healths.keys().filter(|name| !snapshot.nodes.contains_key(*name));
        snapshot.nodes.keys().chain(gone).for_each(|name| index.enter(policy, snapshot, name));
        index
    }

    /// To be called before a Node or its `NodeHealth` changes.
    pub fn forget(&mut self, snapshot: &Snapshot, name: &str) {
        self.busy.remove(name);
        let Some(pool) = snapshot.nodes.get(name).map(|node| &node.value.pool) else { return };
        match self.pools.get_mut(pool) {
            Some(nodes @ 2..) => *nodes -= 1,
            _ => drop(self.pools.remove(pool)),
        }
    }

    /// To be called afterwards.
    pub fn enter(&mut self, policy: &Policy, snapshot: &Snapshot, name: &str) {
        let health = snapshot.healths.get(name).map(|health| &health.value);
        let busy = snapshot.nodes.get(name).map(|node| &node.value).map_or(health.is_some(), |node| {
            *self.pools.entry(node.pool.clone()).or_default() += 1;
            node.marks.repair.is_some()
                || node.conditions.iter().any(|condition| policy.opens_on_condition(&condition.fault))
                || health.is_some_and(|health| health.spec.node_uid != node.uid || !is_quiet(health))
        });
        self.busy.extend(busy.then(|| name.into()));
    }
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
