//! The rules, checked against the machines and the API server's true state. None of the planner's code is used.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::api::{Repair, TAINT};
use crate::model::fault::{CNI, CRI, KUBELET};
use crate::model::time::Period;
use crate::model::{Action, DrainMode, Hold, Method, Outcome, Phase, Pod, ProviderRequest};
use crate::plan::Key;
use crate::sim::pods::BUDGETED;
use crate::sim::{Seen, Sim};

/// A watch and a few requests, each as late as it can be here. Nothing may rest on a view older than this.
const SLACK: Period = Period::seconds(120);

/// Since when something has been so without a break.
#[derive(Clone, Copy, Default)]
struct Since(Option<Timestamp>);

impl Since {
    fn set(&mut self, holds: bool, now: Timestamp) {
        self.0 = holds.then(|| self.0.unwrap_or(now));
    }

    fn long(self, now: Timestamp) -> bool {
        self.0.is_some_and(|since| since + SLACK <= now)
    }
}

/// What has happened to one machine.
#[derive(Default)]
struct History {
    /// When its last reboot repair ended.
    cooling: Option<Timestamp>,
    /// The repairs that deleted a pod or asked for a reboot.
    disruptions: BTreeSet<String>,
    /// An operator has allowed one more repair.
    retry: bool,
    /// The fault of its failed repair, for as long as that fault lasts.
    uncured: Option<String>,
    /// By fault: the restarts since the fault began or the machine booted.
    restarts: BTreeMap<String, u32>,
    ever_restarted: BTreeSet<String>,
    marked: Since,
    unmarked: Since,
    unready: Since,
    ready: Since,
    /// The boot ID that the Node shows, and since when.
    boot: (String, Timestamp),
}

#[derive(Default)]
struct Progress {
    boot_id: String,
    marked_at: Option<Timestamp>,
    drained: bool,
    /// The last request that may have set off a reboot: its method, whether it was hard, and when.
    last_act: Option<((Method, bool), Timestamp)>,
    ended: Option<Phase>,
}

#[derive(Default)]
pub struct Checks {
    /// By repair.
    repairs: BTreeMap<String, Progress>,
    /// By node UID.
    machines: BTreeMap<String, History>,
    /// By pool: the repairs that failed while they held its slot.
    failures: BTreeMap<String, usize>,
    /// The requests that a cloud may have acted on: repair, method, and whether hard.
    delivered: BTreeSet<(String, Method, bool)>,
    /// More nodes than the breaker allows have an alert.
    crowded: Since,
}

pub fn repair_of<'a>(sim: &'a Sim, node: &str) -> Option<&'a Repair> {
    let spec = &sim.store.snapshot.healths.get(node)?.value.spec;
    spec.repair.as_deref().filter(|_| sim.machines.get(node).is_some_and(|machine| machine.uid == spec.node_uid))
}

pub fn has_failed(sim: &Sim, node: &str) -> bool {
    repair_of(sim, node).is_some_and(|repair| repair.status.phase == Phase::Failed)
}

impl Checks {
    pub fn endings(&self) -> impl Iterator<Item = Phase> {
        self.repairs.values().filter_map(|progress| progress.ended)
    }

    fn history(&mut self, sim: &Sim, node: &str) -> &mut History {
        self.machines.entry(sim.machines[node].uid.clone()).or_default()
    }

    pub fn see(&mut self, sim: &Sim, seen: &Seen) {
        match seen {
            Seen::Changed(Key::Node(node)) => self.node_changed(sim, node),
            Seen::Changed(Key::Health(node)) => self.health_changed(sim, node),
            // Deleting the object is documented to forget the count.
            Seen::Changed(Key::Pool(pool)) if !sim.store.snapshot.pools.contains_key(pool) => {
                self.failures.remove(pool);
            }
            Seen::Restarted { node, fault } => self.restarted(sim, node, fault),
            Seen::PodDeleted { node, pod } => self.pod_deleted(sim, node, pod),
            Seen::RebootAsked(call, outcome) => self.reboot_asked(sim, call, *outcome),
            Seen::WentDown { node } => self.history(sim, node).restarts.clear(),
            Seen::Broke { node, fault } => self.history(sim, node).restarts.retain(|other, _| other != fault),
            Seen::Mended { node, fault } => drop(self.history(sim, node).uncured.take_if(|uncured| uncured == fault)),
            Seen::Changed(_) | Seen::Published(_) => {}
        }
    }

    fn node_changed(&mut self, sim: &Sim, name: &str) {
        let (snapshot, now) = (&sim.store.snapshot, sim.now);
        let marked = snapshot.nodes.iter().map(|(name, node)| (name, &node.value));
        let marked: Vec<_> = marked
            .filter(|(name, node)| {
                node.marks.state.as_deref() == Some("repairing")
                    && repair_of(sim, name).is_some()
                    && !has_failed(sim, name)
            })
            .collect();
        assert!(marked.windows(2).all(|pair| pair[0].1.pool != pair[1].1.pool), "S15: two nodes of a pool are marked");
        assert!(marked.len() <= sim.policy.limits.concurrent_reboots, "more nodes are marked than the cluster's cap");
        assert!(
            marked.iter().filter(|(_, node)| node.control_plane).count() <= 1,
            "two control-plane nodes are marked"
        );
        self.count_alerting(sim);

        let Some(node) = snapshot.nodes.get(name).map(|node| &node.value) else { return };
        if let Some(progress) =
            node.marks.repair.as_ref().filter(|_| node.marks.state.is_some()).and_then(|id| self.repairs.get_mut(id))
            && progress.marked_at.is_none()
        {
            let tainted = node.marks.taints.iter().any(|taint| taint.key == TAINT);
            assert!(tainted && node.marks.holds.contains(&Hold::Cordon), "S7: {name} is only half marked");
            progress.marked_at = Some(now);
        }
        let history = self.history(sim, name);
        history.marked.set(node.marks.state.is_some(), now);
        history.unmarked.set(node.marks.state.is_none(), now);
        history.unready.set(!node.ready, now);
        history.ready.set(node.ready, now);
        if history.boot.0 != node.boot_id {
            history.boot = (node.boot_id.clone(), now);
        }
    }

    fn count_alerting(&mut self, sim: &Sim) {
        let snapshot = &sim.store.snapshot;
        let alerting = snapshot.healths.iter().filter(|(name, health)| {
            let spec = &health.value.spec;
            sim.machines.get(*name).is_some_and(|machine| machine.uid == spec.node_uid)
                && spec.alerts.iter().any(|alert| alert.ends_at.is_none() && alert.fault != CNI)
        });
        let alerting = alerting.count();
        self.crowded.set(alerting > sim.policy.limits.breaker.nodes && alerting * 5 > snapshot.nodes.len(), sim.now);
    }

    fn health_changed(&mut self, sim: &Sim, name: &str) {
        self.count_alerting(sim);
        if !sim.machines.contains_key(name) {
            return;
        }
        let history = self.history(sim, name);
        let Some(spec) = sim.store.snapshot.healths.get(name).map(|health| &health.value.spec) else {
            // Deleting the object is documented to forget these.
            (history.cooling, history.disruptions, history.uncured) = Default::default();
            return;
        };
        history.retry |= spec.retry;
        let Some(repair) = repair_of(sim, name) else { return };
        // A repair that is rebuilt from its marks has failed from the start.
        if repair.boot_id.is_empty() {
            return;
        }
        if !self.repairs.contains_key(&repair.id) {
            self.begun(sim, name, repair);
        }
        let progress = self.repairs.get_mut(&repair.id).unwrap();
        let newly_drained = repair.drained && !std::mem::replace(&mut progress.drained, true);
        let newly_ended = !repair.status.phase.is_active() && progress.ended.replace(repair.status.phase).is_none();
        if newly_drained {
            self.drained(sim, name, repair);
        }
        if newly_ended {
            self.ended(sim, name, repair);
        }
    }

    fn begun(&mut self, sim: &Sim, name: &str, repair: &Repair) {
        let (snapshot, now, limits) = (&sim.store.snapshot, sim.now, &sim.policy.limits);
        let (node, policy) = (&snapshot.nodes[name].value, sim.policy.pool(&repair.pool));
        assert!(policy.reboot.enabled && !policy.dry_run, "S5: reboots are off for {name}");
        assert!(node.ineligible.is_none(), "S17: {name} is bare metal");
        let agent_refuses = sim.machines[name].agents_policy.is_some();
        assert!(!agent_refuses || policy.reboot.methods != [Method::Agent], "{name}'s agent would refuse the order");
        let old_enough = repair.status.fault_since + Period::seconds(180) <= now;
        assert!(repair.fault != CNI && old_enough, "{name}'s fault does not call for a reboot");
        let blocks = |other: &String| {
            repair_of(sim, other).is_some_and(|r| {
                has_failed(sim, other) && r.pool == node.pool && !r.unblocked && !r.released && !r.boot_id.is_empty()
            })
        };
        assert!(!snapshot.nodes.keys().any(blocks), "S14: {name}'s pool is blocked");
        assert!(!self.crowded.long(now), "{name} starts with the breaker open");
        assert!(limits.control_plane || !node.control_plane, "{name} is in the control plane");

        let failures = self.failures.get(&repair.pool).copied().unwrap_or(0);
        let history = self.history(sim, name);
        assert!(
            snapshot.healths[name].value.spec.pause.as_ref().is_none_or(|pause| !pause.holds(now)),
            "{name} is paused"
        );
        let skipped = sim.store.records.iter().any(|(_, spec, status)| {
            (&spec.node_uid, &spec.fault, spec.action, status.phase)
                == (&node.uid, &repair.fault, Action::Restart, Phase::Skipped)
        });
        let has_restart = [KUBELET, CRI].contains(&repair.fault.as_str());
        assert!(!has_restart || skipped || history.ever_restarted.contains(&repair.fault), "S6: {name} had no restart");
        if !std::mem::take(&mut history.retry) {
            assert!(history.uncured.is_none(), "S13: {name}'s failed repair is tried again");
            let cooled = history.cooling.is_none_or(|from| from + policy.reboot.cooldown <= now + SLACK);
            assert!(cooled, "S16: {name} is cooling down");
            assert!(history.disruptions.len() < limits.reboots_per_node_per_day, "{name} is over its daily limit");
            assert!(failures < limits.failures_per_pool_per_day, "{name}'s pool is over its daily limit");
        }
        history.uncured = None;
        self.repairs.insert(repair.id.clone(), Progress { boot_id: repair.boot_id.clone(), ..Progress::default() });
    }

    fn restarted(&mut self, sim: &Sim, name: &str, fault: &str) {
        let (node, now) = (&sim.store.snapshot.nodes[name].value, sim.now);
        let policy = sim.policy.pool(&node.pool);
        assert!(node.ineligible.is_none() && !policy.dry_run, "S17: {name} is restarted");
        let in_touch = sim.machines[name].agent.as_ref().is_some_and(|agent| !agent.cut_off);
        let history = self.history(sim, name);
        assert!(!in_touch || !history.marked.long(now), "{name} is restarted under its mark");
        history.ever_restarted.insert(fault.into());
        let restarts = history.restarts.entry(fault.into()).or_default();
        *restarts += 1;
        assert!(*restarts <= policy.restart.attempts, "S13: {name} is restarted without end");
    }

    fn pod_deleted(&mut self, sim: &Sim, name: &str, pod: &Pod) {
        assert!(!pod.stays && pod.tolerations.is_empty(), "S8: {} was evicted", pod.uid);
        let repair = repair_of(sim, name);
        let by_taint = sim.policy.base.drain.mode == DrainMode::Taint;
        assert!(pod.name != BUDGETED || by_taint, "{} was deleted despite its budget", pod.uid);
        let history = self.history(sim, name);
        assert!(!history.unmarked.long(sim.now), "S7: {} was evicted from an unmarked node", pod.uid);
        history.disruptions.extend(repair.map(|repair| repair.id.clone()));
    }

    fn drained(&mut self, sim: &Sim, name: &str, repair: &Repair) {
        let (now, marked_at) =
            (sim.now, self.repairs[&repair.id].marked_at.expect("S7: the mark comes before the drain"));
        let left = || sim.store.snapshot.pods[name].iter().filter(|pod| !pod.stays && pod.tolerations.is_empty());
        let allowed = left().map(|pod| pod.grace).fold(Period::minutes(10), Ord::max).min(Period::minutes(30));
        let unconfirmable =
            !self.history(sim, name).ready.long(now) && left().all(|pod| pod.deleted_by.is_some_and(|at| at <= now));
        assert!(left().count() == 0 || unconfirmable || marked_at + allowed <= now, "S9: {name}'s drain was cut short");
        assert!(
            repair.drain_deadline <= repair.marked_at.unwrap() + Period::minutes(30),
            "S9: {name}'s drain is too long"
        );
    }

    fn reboot_asked(&mut self, sim: &Sim, ProviderRequest { target, attempt }: &ProviderRequest, outcome: Outcome) {
        let (name, now) = (&target.node, sim.now);
        let stored = sim.store.records.iter().find(|(id, ..)| *id == target.id).map(|(.., status)| status);
        let working = sim.store.snapshot.healths.get(name).and_then(|health| health.value.spec.repair.as_ref());
        let status = working.filter(|repair| repair.id == target.id).map(|repair| &repair.status).or(stored);
        assert!(status.is_some_and(|status| !status.attempts.is_empty()), "{name} is rebooted with no stored intent");
        if attempt.method.is_cloud() {
            let request = (target.id.clone(), attempt.method, attempt.hard);
            assert!(!self.delivered.contains(&request), "{name}'s cloud is asked again, with no idempotency key");
            self.delivered.extend((outcome != Outcome::Deferred).then_some(request));
        }
        if sim.machines.get(name).is_none_or(|machine| machine.uid != target.node_uid) {
            return;
        }
        assert!(self.repairs[&target.id].drained, "S8: {name} is rebooted before its drain");
        let (way, progress) = ((attempt.method, attempt.hard), self.repairs.get_mut(&target.id).unwrap());
        if let Some((_, at)) = progress.last_act.filter(|(earlier, _)| *earlier != way) {
            let waited = at + sim.policy.base.reboot.method_timeout <= now + SLACK;
            assert!(waited, "{name} may be booting, and is rebooted by the next method");
        }
        if matches!(outcome, Outcome::Accepted | Outcome::Unknown) {
            progress.last_act = Some((way, now));
        }
        let nodes =
            || sim.store.snapshot.nodes.iter().filter(|(other, node)| node.value.control_plane && *other != name);
        if sim.store.snapshot.nodes[name].value.control_plane
            && status.is_some_and(|status| status.attempts.len() == 1 && status.attempts[0].at + SLACK.half() > now)
        {
            assert!(nodes().all(|(other, _)| !self.history(sim, other).unready.long(now)), "{name}'s peer is down");
        }
        let history = self.history(sim, name);
        assert!(!history.unmarked.long(now), "S7: {name} is not marked");
        assert!(history.boot.0 == target.boot_id || now < history.boot.1 + SLACK, "S10: {name} has already rebooted");
        history.disruptions.insert(target.id.clone());
    }

    fn ended(&mut self, sim: &Sim, name: &str, repair: &Repair) {
        let (machine, status, now) = (&sim.machines[name], &repair.status, sim.now);
        if status.phase == Phase::Succeeded {
            assert_ne!(machine.boot_id, self.repairs[&repair.id].boot_id, "S11: {name} succeeded without a reboot");
            let uncured = machine.faults.iter().any(|(fault, it)| fault != CNI && it.since < status.started_at);
            assert!(!uncured, "S11: {name} succeeded with its fault");
        }
        if status.phase == Phase::Failed {
            *self.failures.entry(repair.pool.clone()).or_default() += 1;
            let late = status.message.ends_with(" failed: node not recovered in 15m0s");
            assert!(!late || repair.ordered_at.unwrap() + Period::minutes(15) <= now, "S12: {name} failed too soon");
            let lasting = machine.faults.get(&repair.fault).filter(|fault| fault.since < status.started_at);
            self.history(sim, name).uncured = lasting.map(|_| repair.fault.clone());
        }
        if status.phase != Phase::Cancelled {
            self.history(sim, name).cooling = Some(now);
        }
    }
}
