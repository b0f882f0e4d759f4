//! The cluster as the agent last knew it, and what that allows. It goes on applying while the API server is away.

use jiff::Timestamp;

use super::clock::Moment;
use crate::api::{NodeHealthSpec, RebootOrder, RepairClusterSpec, RepairPoolSpec};
use crate::model::time::Period;
use crate::model::{Node, Uid, Versioned, Wait};
use crate::plan::{Health, checks, pause};
use crate::policy::{Policy, PoolPolicy};

/// The outer `None` of a field means that it has not been read yet.
#[derive(Default)]
pub struct View {
    pub node: Option<Node>,
    pub health: Option<Option<Versioned<Health>>>,
    pub pool: Option<RepairPoolSpec>,
    pub cluster: Option<RepairClusterSpec>,
    /// The objects are being read again, so what is known of them may be about to change.
    pub is_catching_up: bool,
    /// The Node's UID, and the uptime at which the agent first saw it.
    first_seen: (Uid, Period),
}

fn check_is_ours(policy: &Policy, node: &Node) -> Result<(), Wait> {
    checks::check_eligible(node)?;
    checks::check_no_other_owner(policy, node, &node.marks.presumed_additions())
}

impl View {
    pub fn policy<'a>(&self, policy: &'a Policy) -> &'a PoolPolicy {
        self.node.as_ref().map_or(&policy.base, |node| policy.pool(&node.pool))
    }

    pub fn note_node(&mut self, now: Moment) {
        if let Some(node) = self.node.as_ref().filter(|node| node.uid != self.first_seen.0) {
            self.first_seen = (node.uid.clone(), now.uptime);
        }
    }

    /// This machine's record, and not an earlier one's of the same name.
    pub fn own_health(&self) -> Option<&Versioned<Health>> {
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
        let paused = pause::in_force(Some(cluster), [pool], self.spec().map(|spec| ("", spec)), now).next().is_some();
        (!paused && !self.is_catching_up && check_is_ours(policy, node).is_ok()).then_some(node)
    }

    pub fn may_restart(&self, policy: &Policy, fault: &str, now: Moment) -> bool {
        let Some(node) = self.free_node(policy, now.wall) else { return false };
        let held = |spec: &NodeHealthSpec| {
            spec.repair.is_some() || spec.fault(fault).is_some_and(|fault| fault.silenced || fault.interrupted)
        };
        let startup_grace = policy.pool(&node.pool).startup_grace;
        // The second test is for a clock that is behind the API server's.
        let joined_long_ago =
            now.wall >= node.created_at + startup_grace || now.uptime >= self.first_seen.1 + startup_grace;
        joined_long_ago
            && now.uptime >= startup_grace
            && !node.marks.any_is_ours()
            && !self.spec().is_some_and(held)
            && self
                .cluster
                .as_ref()
                .is_some_and(|cluster| cluster.breaker.faults.iter().all(|widespread| widespread != fault))
    }

    /// Why the agent's own policy, which may differ from the controller's, allows no reboot.
    pub fn reboot_refusal(&self, policy: &Policy) -> Option<String> {
        let (node, spec) = (self.node.as_ref()?, self.spec()?);
        let pool = policy.pool(spec.repair.as_ref().map_or(&spec.pool, |repair| &repair.pool));
        if pool.dry_run {
            return Some("its policy is a dry run".into());
        }
        if !pool.reboot.enabled {
            return Some("its policy has reboots off".into());
        }
        // On a healthy node this is no news, and would cost a write at each cordon.
        let hold = check_is_ours(policy, node).err();
        hold.filter(|_| !spec.faults.is_empty())
            .map(|wait| format!("by its policy, the node is waiting: {}", wait.reason))
    }

    /// The reboot order, if it is for this machine and this boot, has not expired, and the agent's own policy allows it.
    pub fn valid_order(&self, policy: &Policy, boot_id: &str, now: Timestamp) -> Option<&RebootOrder> {
        let (node, spec) = (self.free_node(policy, now)?, self.spec()?);
        let order = spec.reboot_order.as_deref().filter(|_| spec.repair.is_some())?;
        let valid = order.node_uid == node.uid && order.boot_id == boot_id && now < order.expires_at;
        (valid && self.reboot_refusal(policy).is_none()).then_some(order)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{OpenFault, Pause};
    use crate::model::Hold;
    use crate::model::Reason;
    use crate::model::fault::KUBELET;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    type Edit = fn(&mut View);

    fn view() -> View {
        let spec = NodeHealthSpec {
            node_uid: "uid".into(),
            faults: vec![OpenFault::new(KUBELET, NOW, NOW)],
            ..Default::default()
        };
        View {
            node: Some(Node { uid: "uid".into(), ..Node::default() }),
            health: Some(Some(Versioned { version: 1, value: Health { spec, ..Health::default() } })),
            pool: Some(RepairPoolSpec::default()),
            cluster: Some(RepairClusterSpec::default()),
            is_catching_up: false,
            first_seen: ("uid".into(), Period::DAY),
        }
    }

    fn node(view: &mut View) -> &mut Node {
        view.node.as_mut().unwrap()
    }

    fn spec(view: &mut View) -> &mut NodeHealthSpec {
        &mut view.health.as_mut().unwrap().as_mut().unwrap().value.spec
    }

    #[test]
    fn each_hold_stops_a_restart() {
        let policy = Policy::built_in();
        let booted =
            |seconds| view().may_restart(&policy, KUBELET, Moment { wall: NOW, uptime: Period::seconds(seconds) });
        assert_eq!([179, 180].map(booted), [false, true]);
        let holds: [Edit; 15] = [
            |view| view.is_catching_up = true,
            |view| view.node = None,
            |view| view.cluster = None,
            |view| node(view).ineligible = Some(Reason::BareMetal),
            |view| node(view).taken_by = Some("kured".into()),
            |view| node(view).created_at = NOW,
            |view| node(view).marks.holds = [Hold::Cordon].into(),
            |view| node(view).marks.repair = Some("repair".into()),
            |view| spec(view).repair = Some(Box::default()),
            |view| spec(view).pause = Some(Box::default()),
            |view| spec(view).faults[0].silenced = true,
            |view| spec(view).faults[0].interrupted = true,
            |view| view.pool.as_mut().unwrap().pause = Some(Pause::default()),
            |view| view.cluster.as_mut().unwrap().pause = Some(Pause::default()),
            |view| view.cluster.as_mut().unwrap().breaker.faults = vec![KUBELET.into()],
        ];
        for (index, hold) in holds.into_iter().enumerate() {
            let mut view = view();
            hold(&mut view);
            assert!(!view.may_restart(&policy, KUBELET, Moment { wall: NOW, uptime: Period::DAY }), "hold {index}");
        }
    }

    #[test]
    fn a_clock_that_is_behind_does_not_lengthen_a_new_nodes_grace() {
        let mut view = view();
        node(&mut view).created_at = NOW + Period::minutes(30);
        let after = |seconds| Moment { wall: NOW, uptime: Period::DAY + Period::seconds(seconds) };
        assert_eq!([179, 180].map(|it| view.may_restart(&Policy::built_in(), KUBELET, after(it))), [false, true]);
    }

    #[test]
    fn the_agent_says_why_its_own_policy_allows_no_reboot() {
        let mut view = view();
        node(&mut view).marks.holds = [Hold::Cordon].into();
        for (policy, refusal) in [
            ("", Some("its policy has reboots off")),
            ("{dryRun: true, reboot: {enabled: true}}", Some("its policy is a dry run")),
            ("reboot: {enabled: true}", Some("by its policy, the node is waiting: Cordoned")),
            ("{reboot: {enabled: true}, limits: {cordonedNodes: true}}", None),
        ] {
            assert_eq!(view.reboot_refusal(&Policy::parse(policy.as_bytes()).unwrap()).as_deref(), refusal);
        }
    }

    #[test]
    fn an_order_is_void_once_it_is_old_or_for_another_boot_or_machine() {
        let mut view = view();
        let (repair, fault, node_uid, boot_id) = ("repair".into(), KUBELET.into(), "uid".into(), "boot".into());
        spec(&mut view).reboot_order =
            Some(Box::new(RebootOrder { repair, fault, node_uid, boot_id, expires_at: NOW, announce_steps: false }));
        spec(&mut view).repair = Some(Box::default());
        let valid = |view: &View, policy: &str, boot, now| {
            view.valid_order(&Policy::parse(policy.as_bytes()).unwrap(), boot, now).is_some()
        };
        let (on, earlier) = ("reboot: {enabled: true}", NOW - Period::seconds(1));
        assert!(valid(&view, on, "boot", earlier));
        assert!(
            !valid(&view, on, "boot", NOW) && !valid(&view, on, "next", earlier) && !valid(&view, "", "boot", earlier)
        );
        node(&mut view).uid = "other".into();
        assert!(!valid(&view, on, "boot", earlier));
    }
}
