//! When a repair or a restart may begin, and how many there may be.

use super::cordons::LARGEST_POOL;
use super::history::{has_agent_in_touch, is_sound};
use super::{Rules, has_failed, repair_of};
use crate::api::ProbeState;
use crate::api::pool_object;
use crate::model::fault::{CNI, CRI, KUBELET};
use crate::model::time::Period;
use crate::model::{Action, FaultName, Hold, Method, NodeName, Phase, REPAIRING, Repair, Role, Step};
use crate::sim::Sim;
use crate::sim::machine::Machine;

const THRESHOLD: Period = Period::minutes(3);
const ALERT_GOES_STALE_WITHIN: Period = Period::minutes(15);

impl Rules {
    pub(super) fn check_start(&mut self, sim: &Sim, name: &NodeName, repair: &Repair) {
        let (snapshot, now, limits) = (&sim.store.snapshot, sim.now, &sim.policy.limits);
        let (machine, policy) = (&sim.machines[name], sim.policy.pool(&repair.pool));
        assert!(policy.allows(repair.action) && !policy.dry_run, "reboots are off for {name}");
        assert!(machine.registration.ineligible.is_none(), "{name} is bare metal");
        assert!(limits.control_plane || machine.registration.role == Role::Worker, "{name} is in the control plane");
        let agent_says_no = machine.agents_policy.is_some() && !machine.agent_is_old && repair.action == Step::Reboot;
        assert!(!agent_says_no || policy.reboot.methods != [Method::Agent], "{name}'s agent would refuse the order");
        assert!(!self.breaker_should_be_open.has_lasted(self.slack, now), "{name} starts with the breaker open");
        // In a wider pool another node may fail just as this one begins.
        let failure_known_in =
            if policy.limits.concurrent_per_pool.of(LARGEST_POOL) > 1 { self.slack } else { Period::ZERO };
        // So may one that was left drained, since it holds no slot.
        let known_in = |other: &Repair| if other.action == Step::Drain { self.slack } else { failure_known_in };
        // A failed machine frees its pool while its Node is gone, and its return takes a moment to be seen.
        let blocks = |other: &NodeName| {
            let is_blocking = |it: &Repair| {
                it.failure().is_some_and(|failure| !failure.unblocked) && it.status.ended_at <= Some(now - known_in(it))
            };
            let failed_here = |it: &Repair| it.pool == repair.pool && !it.old_boot.is_empty() && is_blocking(it);
            snapshot.healths.get(other).is_some_and(|health| health.value.spec.node_deleted_at.is_none())
                && snapshot.nodes[other].value.created_at + self.slack <= now
                && repair_of(sim, other).is_some_and(failed_here)
        };
        assert!(!snapshot.nodes.keys().any(blocks), "{name}'s pool is blocked");
        if let Some(served) = &repair.request {
            self.check_is_asked_for(sim, name, repair, served);
        } else if repair.retry_of.is_none() {
            self.check_fault_is_due(sim, name, repair);
        }

        let failed_at = self.failures.get(&pool_object(&repair.pool)).into_iter().flatten();
        let failures = failed_at.filter(|at| **at + failure_known_in <= now).count();
        let (slack, is_urgent) = (self.slack, self.is_urgent(repair));
        let history = self.history(sim, name);
        history.repair.clone_from(&repair.id);
        assert!(!history.paused.has_lasted(slack, now), "{name} is paused");
        if let Some(boot) = history.retry.take() {
            assert!(
                repair.retry_of.is_none() || [&boot, &machine.meddling.last_retry].contains(&&repair.old_boot),
                "{name} has booted since its retry was asked"
            );
        } else {
            assert!(history.uncured.is_none(), "{name}'s failed repair is tried again");
            let has_cooled = history.last_repair.is_none_or(|at| at + policy.reboot.cooldown <= now + slack);
            assert!(has_cooled || is_urgent, "{name} is cooling down");
            assert!(history.disruptions.len() < limits.reboots_per_node_per_day, "{name} is over its daily limit");
            assert!(failures < policy.limits.failures_per_pool_per_day, "{name}'s pool is over its daily limit");
        }
    }

    fn check_fault_is_due(&mut self, sim: &Sim, name: &NodeName, repair: &Repair) {
        let (now, calm) = (sim.now, self.calm);
        let is_old_enough = repair.status.fault_since + THRESHOLD <= now;
        assert!(repair.fault != CNI && is_old_enough, "{name}'s fault does not call for a reboot");

        let history = self.history(sim, name);
        let restart_was_skipped = sim.store.records.iter().any(|(_, spec, status)| {
            (&spec.node, &spec.fault, spec.action, status.phase)
                == (name, &repair.fault, Action::Restart, Phase::Skipped)
        });
        let had_restart = restart_was_skipped || history.ever_restarted.contains(&repair.fault);
        assert!(had_restart || ![KUBELET, CRI].contains(&repair.fault.as_str()), "{name} had no restart");

        // An agent that watched the machine while it was sound has disputed any alert of that time. It is first asked
        // when the alert is half a minute old.
        if let Some((broke_at, was_sound)) = history.broke.filter(|_| calm) {
            let was_watched = was_sound.has_lasted(THRESHOLD, broke_at)
                && history.agent_in_touch.has_lasted(THRESHOLD, broke_at)
                && sim.led_since().is_some_and(|since| since + THRESHOLD <= broke_at);
            let is_early = now + Period::seconds(35) < broke_at + THRESHOLD;
            assert!(!was_watched || !is_early, "{name}'s disputed time was counted towards its threshold");
        }
    }

    pub(super) fn check_restart(&mut self, sim: &Sim, name: &NodeName, fault: &FaultName) {
        let (machine, slack) = (&sim.machines[name], self.slack);
        let policy = sim.policy.pool(&machine.registration.pool);
        assert!(machine.registration.ineligible.is_none(), "{name} is bare metal, and is restarted");
        assert!(!policy.dry_run || machine.meddling.changed_pool, "{name} is restarted in a dry run");
        let history = self.history(sim, name);
        let knows_of_mark =
            history.agent_in_touch.has_lasted(slack, sim.now) && history.marked.has_lasted(slack, sim.now);
        assert!(!knows_of_mark, "{name} is restarted under its mark");
        history.ever_restarted.insert(fault.clone());
        let restarts = history.restarts.entry(fault.clone()).or_default();
        *restarts += 1;
        assert!(*restarts <= policy.restart.attempts, "{name} is restarted without end");
    }

    pub(super) fn check_marks(&mut self, sim: &Sim, name: &NodeName) {
        let nodes = &sim.store.snapshot.nodes;
        let marked = nodes
            .iter()
            .filter(|(name, node)| node.value.marks.state.as_deref() == Some(REPAIRING) && !has_failed(sim, name));
        // The label of a node that is left drained changes a moment after its slots are free.
        let is_drained = |repair: &Repair| repair.action == Step::Drain && repair.status.phase == Phase::Succeeded;
        let marked = marked.filter(|(name, _)| !repair_of(sim, name).is_some_and(is_drained));
        let repairs: Vec<_> =
            marked.filter_map(|(name, node)| Some((&repair_of(sim, name)?.pool, node.value.role))).collect();
        for (pool, _) in &repairs {
            let limit = sim.policy.pool(pool).limits.concurrent_per_pool.of(LARGEST_POOL);
            let in_pool = repairs.iter().filter(|(other, _)| other == pool).count();
            assert!(in_pool <= limit, "more nodes of pool {pool} are marked than its limit");
        }
        assert!(repairs.len() <= sim.policy.limits.concurrent_reboots, "more nodes are marked than the cluster's cap");
        assert!(
            repairs.iter().filter(|(_, role)| *role != Role::Worker).count() <= 1,
            "two control-plane nodes are marked"
        );

        let Some(marks) = nodes.get(name).map(|node| &node.value.marks) else {
            // Whether the marks go back on a Node that registers again is up to the checks of that moment.
            self.look_at(sim, name).into_iter().for_each(|history| history.uncured = None);
            return;
        };
        let owner = marks.repair.as_ref().filter(|_| marks.state.as_deref() == Some(REPAIRING));
        if let Some(progress) = owner.and_then(|id| self.repairs.get_mut(id)).filter(|it| it.marked_at.is_none()) {
            let holds = [Hold::Cordon, Hold::ClusterAutoscaler, Hold::Karpenter];
            assert!(marks.has_taint() && marks.holds.iter().eq(&holds), "{name} is only half marked");
            progress.marked_at = Some(sim.now);
        }
        let history = self.history(sim, name);
        // Only a person takes the cordon off and leaves the taint on.
        history.uncured.take_if(|_| marks.has_taint() && !marks.is_cordoned());
        assert!(
            history.uncured.is_none() || marks.has_taint(),
            "{name} is back in service with the fault that failed its repair"
        );
    }

    pub(super) fn watch_breaker(&mut self, sim: &Sim) {
        let snapshot = &sim.store.snapshot;
        let too_many = |count: usize| count > sim.policy.limits.breaker.nodes && count * 5 > snapshot.nodes.len();
        let healable = || sim.machines.iter().filter(|(_, machine)| machine.registration.ineligible.is_none());
        let is_recent = |at| sim.now < at + ALERT_GOES_STALE_WITHIN;
        // An alert that a silence hides may have gone stale, and one whose resolve it hid may linger until then.
        let is_hidden = |machine: &Machine| machine.hidden_at.is_some_and(is_recent);
        let is_reported = |(name, machine): &(&NodeName, &Machine)| {
            let (Some(node), Some(health)) = (snapshot.nodes.get(*name), snapshot.healths.get(*name)) else {
                return false;
            };
            let spec = &health.value.spec;
            // The planner doubts a fault as soon as the agent's report does, and storing that may fail.
            let probes = || health.value.agent.iter().flat_map(|report| &report.probes);
            let counts = |fault: &FaultName| {
                !probes().any(|probe| probe.fault == *fault && probe.state == ProbeState::Healthy)
                    && spec.alerts.iter().any(|alert| alert.fault == *fault && alert.ends_at.is_none())
                    && spec.fault(fault).is_some_and(|fault| !fault.disputed)
            };
            spec.node_uid == node.value.uid
                && spec.repair.as_ref().is_none_or(|repair| repair.request.is_none() || repair.failure().is_some())
                && !is_hidden(machine)
                && machine
                    .firing
                    .keys()
                    .any(|fault| *fault != CNI && machine.faults.contains_key(fault) && counts(fault))
        };
        self.breaker_should_be_open.set(too_many(healable().filter(is_reported).count()), sim.now);

        let may_look_faulty = |(_, machine): &(&NodeName, &Machine)| {
            // An alert goes stale only while a controller listens, so a new leader gives it its whole time again.
            let has_new_leader = sim.led_since().is_none_or(is_recent);
            let unresolved_at = machine.hidden_at.max(machine.overtaken_at);
            let may_linger = unresolved_at.is_some_and(|at| is_recent(at) || has_new_leader);
            let may_have_alert = !machine.firing.is_empty() || may_linger;
            !is_sound(machine) || !has_agent_in_touch(machine) && (machine.has_agent || may_have_alert)
        };
        let is_open = snapshot.cluster().is_some_and(|cluster| cluster.breaker.open);
        self.breaker_open_without_cause.set(is_open && !too_many(healable().filter(may_look_faulty).count()), sim.now);
    }
}
