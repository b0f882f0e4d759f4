//! The rules, checked against the machines and the API server's true state. None of the planner's code is used.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Sim;
use crate::api::{Phase, Repair, TAINT};
use crate::fault::CNI;
use crate::period::Period;
use crate::plan::{Hold, Key, Target};

/// A watch and a request, each as late as it can be here, and some to spare.
const SLACK: Period = Period::seconds(120);

#[derive(Default)]
pub struct Checks {
    /// By repair.
    pub ended: BTreeMap<String, Phase>,
    /// By repair: its node's boot ID when it began.
    begun: BTreeMap<String, String>,
    /// By node UID: when its last reboot repair ended, unless an operator has asked for a retry since.
    cooling: BTreeMap<String, Timestamp>,
    /// Since when more nodes than the breaker allows have had an alert.
    crowded_since: Option<Timestamp>,
}

impl Sim {
    fn repair_of(&self, node: &str) -> Option<&Repair> {
        let spec = &self.store.world.healths.get(node)?.value.spec;
        spec.repair.as_deref().filter(|_| spec.node_uid == self.store.world.nodes[node].value.uid)
    }

    fn has_failed(&self, node: &str) -> bool {
        self.repair_of(node).is_some_and(|repair| repair.status.phase == Phase::Failed)
    }

    pub(super) fn check_write(&mut self, key: &Key) {
        let world = &self.store.world;
        let marked =
            world.nodes.iter().filter(|(name, node)| node.value.marks.state.is_some() && !self.has_failed(name));
        let pools: Vec<_> = marked.map(|(_, node)| &node.value.pool).collect();
        assert!(pools.windows(2).all(|pair| pair[0] != pair[1]), "S15: two nodes of a pool are marked");
        assert!(pools.len() <= self.policy.limits.concurrent_reboots, "more nodes are marked than the cluster's cap");

        let alerting = world.healths.iter().filter(|(name, health)| {
            let spec = &health.value.spec;
            spec.node_uid == world.nodes[*name].value.uid
                && spec.alerts.iter().any(|alert| alert.ends_at.is_none() && alert.fault != CNI)
        });
        let alerting = alerting.count();
        let crowded = alerting > self.policy.limits.breaker.nodes && alerting * 5 > world.nodes.len();
        self.checks.crowded_since = crowded.then(|| self.checks.crowded_since.unwrap_or(self.now));

        let Key::Health(node) = key else { return };
        if let Some(repair) = self.repair_of(node).cloned() {
            if !self.checks.begun.contains_key(&repair.id) {
                self.check_start(node, &repair);
            }
            if !repair.status.phase.is_active()
                && self.checks.ended.insert(repair.id.clone(), repair.status.phase).is_none()
            {
                self.check_ending(node, &repair);
            }
        }
        if let Some(health) = self.store.world.healths.get(node).filter(|health| health.value.spec.retry) {
            self.checks.cooling.remove(&health.value.spec.node_uid);
        }
    }

    fn check_start(&mut self, name: &str, repair: &Repair) {
        let (world, now) = (&self.store.world, self.now);
        let (node, policy) = (&world.nodes[name].value, self.policy.pool(&repair.pool));
        assert!(policy.reboot.enabled && !policy.dry_run, "S5: reboots are off for {name}");
        assert!(node.off_limits.is_none(), "S17: {name} is bare metal");
        assert!(
            repair.fault != CNI && repair.status.fault_since + Period::seconds(180) <= now,
            "{name}'s fault is too young"
        );
        let blocks = |other: &String| {
            self.has_failed(other)
                && self.repair_of(other).is_some_and(|r| r.pool == node.pool && !r.unblocked && !r.released)
        };
        assert!(!world.nodes.keys().any(blocks), "S14: {name}'s pool is blocked");
        assert!(
            self.checks.cooling.get(&node.uid).is_none_or(|from| *from + policy.reboot.cooldown <= now + SLACK),
            "S16: {name} is cooling down"
        );
        assert!(
            self.checks.crowded_since.is_none_or(|since| now < since + SLACK),
            "{name} starts with the breaker open"
        );
        self.checks.begun.insert(repair.id.clone(), repair.boot_id.clone());
    }

    fn check_ending(&mut self, name: &str, repair: &Repair) {
        let node = &self.store.world.nodes[name].value;
        if repair.status.phase == Phase::Succeeded {
            assert_ne!(node.boot_id, self.checks.begun[&repair.id], "S11: {name} succeeded without a reboot");
            let uncured =
                self.machines[name].fault.filter(|fault| fault.name != CNI && fault.since < repair.status.started_at);
            assert!(uncured.is_none(), "S11: {name} succeeded with its fault");
        }
        if repair.status.phase != Phase::Cancelled {
            self.checks.cooling.insert(node.uid.clone(), self.now);
        }
    }

    pub(super) fn check_reboot(&self, target: &Target) {
        let stored = self.store.world.healths[&target.node].value.spec.repair.as_ref();
        let intended = stored.is_some_and(|repair| {
            repair.id == target.id && repair.status.phase == Phase::Rebooting && !repair.status.attempts.is_empty()
        });
        assert!(intended, "{} is rebooted with no stored intent", target.node);
        let node = &self.store.world.nodes[&target.node].value;
        assert!(
            node.uid != target.node_uid || node.marks.repair.as_ref() == Some(&target.id),
            "S7: {} is not marked",
            target.node
        );
    }

    /// Once the trouble has stopped, every repair has ended and every mark has an owner.
    pub(super) fn check_end(&self) {
        let world = &self.store.world;
        assert!(world.pools.values().all(|pool| pool.value.slot.is_none()), "a pool's slot is still held");
        assert!(world.cluster().is_some_and(|cluster| cluster.slots.is_empty()), "a cluster slot is still held");
        assert!(world.records.values().all(|record| record.value.ended_at.is_some()), "a record has no end");
        for (name, machine) in &self.machines {
            let (marks, failed) = (&world.nodes[name].value.marks, self.has_failed(name));
            assert_eq!(self.repair_of(name).is_some(), failed, "{name}'s repair has not ended");
            assert_eq!(marks.state.as_deref(), failed.then_some("failed"), "S12: {name}'s label");
            let count = |key: &str| marks.taints.iter().filter(|taint| taint.key == key).count();
            assert_eq!((count("foreign"), count(TAINT)), (machine.foreign_taints, failed.into()), "{name}'s taints");
            let holds = Vec::from_iter(machine.cordoned_by_hand.then_some(Hold::Cordon));
            assert!(failed || marks.holds.iter().eq(&holds), "{name} is left with {marks:?}");
        }
    }
}
