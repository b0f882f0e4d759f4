//! The cluster as the agent last knew it, and what that allows. It goes on applying while the API server is away.

use jiff::Timestamp;

use crate::api::{NodeHealthSpec, RebootOrder, RepairClusterSpec, RepairPoolSpec};
use crate::config::{Policy, PoolPolicy};
use crate::plan::{Health, Node, Stored, gates};

/// The outer `None` of a field means that it has not been read yet.
#[derive(Default)]
pub struct View {
    pub node: Option<Node>,
    pub health: Option<Option<Stored<Health>>>,
    pub pool: Option<RepairPoolSpec>,
    pub cluster: Option<RepairClusterSpec>,
}

impl View {
    pub fn policy<'a>(&self, policy: &'a Policy) -> &'a PoolPolicy {
        self.node.as_ref().map_or(&policy.base, |node| policy.pool(&node.pool))
    }

    /// This machine's record, and not an earlier one's of the same name.
    pub fn own_health(&self) -> Option<&Stored<Health>> {
        let uid = &self.node.as_ref()?.uid;
        self.health.as_ref()?.as_ref().filter(|health| health.value.spec.node_uid == *uid)
    }

    pub fn spec(&self) -> Option<&NodeHealthSpec> {
        self.own_health().map(|health| &health.value.spec)
    }

    /// The Node, unless something forbids every action on it.
    fn free_node(&self, policy: &Policy, now: Timestamp) -> Option<&Node> {
        let (node, pool, cluster) = (self.node.as_ref()?, self.pool.as_ref()?, self.cluster.as_ref()?);
        self.health.as_ref()?;
        let pauses = [cluster.pause.as_ref(), pool.pause.as_ref(), self.spec().and_then(|spec| spec.pause.as_deref())];
        let paused = pauses.into_iter().flatten().any(|pause| pause.holds(now));
        (!paused && gates::off_limits(node).and(gates::in_other_hands(policy, node)).is_ok()).then_some(node)
    }

    pub fn may_restart(&self, policy: &Policy, fault: &str, booted_at: Option<Timestamp>, now: Timestamp) -> bool {
        let Some(node) = self.free_node(policy, now) else { return false };
        let started = booted_at.map_or(node.created_at, |at| at.max(node.created_at));
        let held = |spec: &NodeHealthSpec| {
            spec.repair.is_some() || spec.fault(fault).is_some_and(|f| gates::held_by_hand(f).is_err())
        };
        now >= started + policy.startup_grace
            && node.marks.repair.is_none()
            && !self.spec().is_some_and(held)
            && self
                .cluster
                .as_ref()
                .is_some_and(|cluster| cluster.breaker.faults.iter().all(|widespread| widespread != fault))
    }

    /// The reboot order, if it is for this machine and this boot, has not expired, and the agent's own policy allows it.
    pub fn valid_order(&self, policy: &Policy, boot_id: &str, now: Timestamp) -> Option<&RebootOrder> {
        let (node, spec) = (self.free_node(policy, now)?, self.spec()?);
        let (order, pool) = (spec.reboot_order.as_deref()?, policy.pool(&spec.repair.as_ref()?.pool));
        let valid = order.node_uid == node.uid && order.boot_id == boot_id && now < order.expires_at;
        (valid && pool.reboot.enabled && !pool.dry_run).then_some(order)
    }
}
