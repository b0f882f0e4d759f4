//! The rules that matter most: when a reboot may be sent, and what may be said of it afterwards.

use super::{Rules, Since, repair_of};
use crate::api::{Pause, pool_object};
use crate::model::fault::{CNI, READONLY};
use crate::model::time::Period;
use crate::model::{
    FaultName, HookPoint, Method, NodeName, Outcome, Phase, ProviderRequest, Repair, RepairId, Step, Transition,
};
use crate::sim::Sim;

/// An agent reports that a fault is over after two passes, and its probes run every twenty seconds.
pub const AGENT_NOTICES_IN: Period = Period::seconds(65);
/// How long an answer from Alertmanager is used.
const SILENCES_KNOWN_FOR: Period = Period::seconds(20);
/// How often Alertmanager tries again to deliver a resolve.
const REDELIVERY: Period = Period::seconds(31);

impl Rules {
    /// A controller has called an outside method, or has stored an order for the agent.
    pub(super) fn check_send(&mut self, sim: &Sim, name: &NodeName, id: &RepairId) {
        let (now, slack, calm, machine) = (sim.now, self.slack, self.calm, &sim.machines[name]);
        let progress = &self.repairs[id];
        assert!(progress.drained, "{name} is rebooted before its drain");
        let (is_retry, may_hang) = (progress.is_retry, repair_of(sim, name).is_some_and(has_earlier_request));
        assert_eq!(progress.first_action, Step::Reboot, "{name} was not to be rebooted");
        let request = progress.request.clone();
        if let Some(uid) = &request {
            self.check_requested_send(sim, name, uid, may_hang);
        }
        self.check_nothing_holds(sim, name, Step::Reboot);
        let history = self.history(sim, name);
        if is_retry || request.is_some() || may_hang && !history.ready.has_lasted(slack, now) {
            return;
        }
        let has_lost_resolve = machine.hidden_at.is_some_and(|at| now < at + sim.policy.alerts.fresh_for);
        let has_heard_all = calm && !has_lost_resolve && sim.led_since().is_some_and(|since| since + REDELIVERY <= now);
        let resolve_known_in = if has_heard_all { Period::ZERO } else { sim.policy.alerts.fresh_for };
        let probes_known_in = match machine.has_agent {
            true if history.agent_in_touch.has_lasted(AGENT_NOTICES_IN, now) => AGENT_NOTICES_IN,
            true => AGENT_NOTICES_IN + sim.policy.alerts.fresh_for,
            false => Period::ZERO,
        };
        let known_to_be_healthy = history.quiet.has_lasted(slack + resolve_known_in + probes_known_in, now);
        assert!(!known_to_be_healthy, "a reboot is sent for {name}, which is known to be healthy");
        let is_disputed = [history.sound, history.agent_in_touch].iter().all(|it| it.has_lasted(AGENT_NOTICES_IN, now));
        assert!(!(calm && is_disputed), "a reboot is sent for {name}, whose agent finds it healthy");
    }

    pub(super) fn check_nothing_holds(&mut self, sim: &Sim, name: &NodeName, step: Step) {
        let (now, slack) = (sim.now, self.slack);
        // The history is not brought up to date here, because the machine may already be going down for this request.
        let history = self.history(sim, name);
        let is_paused = |pause: &Pause| pause.until.is_none_or(|until| now < until);
        let pause = sim.store.snapshot.healths.get(name).and_then(|health| health.value.spec.pause.as_deref());
        history.paused.0.take_if(|_| !pause.is_some_and(is_paused));
        let is_off = Since(Some(history.pool.1).filter(|_| !sim.policy.pool(&history.pool.0).allows(step)));
        for (since, extra, what) in [
            (history.unmarked, Period::ZERO, "is not marked"),
            (history.silenced, SILENCES_KNOWN_FOR, "is silenced"),
            (history.paused, Period::ZERO, "is paused"),
            (is_off, Period::ZERO, "is in a pool where that is off"),
            (history.taken_by_another_tool, Period::ZERO, "has been taken by another tool"),
            (history.needed_by_the_control_plane, Period::ZERO, "is needed by the control plane"),
        ] {
            assert!(!since.has_lasted(slack + extra, now), "a {} is sent for {name}, which {what}", step.noun());
        }
    }

    /// A request has reached an outside method, or an agent has acted on its order.
    pub(super) fn check_reboot(
        &mut self,
        sim: &Sim,
        request: &ProviderRequest,
        outcome: Outcome,
        acts: bool,
        was_down: bool,
    ) {
        let ProviderRequest { target, attempt } = request;
        let (name, now, slack) = (&target.node, sim.now, self.slack);
        let record = sim.store.records.iter().find(|(id, ..)| *id == target.id).map(|(.., status)| status);
        let stored = sim.store.snapshot.healths.get(name).and_then(|health| health.value.spec.repair.as_ref());
        let status = stored.filter(|repair| repair.id == target.id).map(|repair| &repair.status).or(record);
        assert!(status.is_some_and(|status| !status.attempts.is_empty()), "{name} is rebooted with no stored intent");
        if sim.machines.get(name).is_none_or(|machine| machine.id.provider_id != target.provider_id) {
            return;
        }

        if attempt.method != Method::Agent {
            self.check_send(sim, name, &target.id);
        }

        let method_timeout = sim.policy.base.reboot.method_timeout;
        let (way, progress) = ((attempt.method, attempt.hard), self.repairs.get_mut(&target.id).unwrap());
        let is_repeat = progress.delivered.contains(&way);
        assert!(
            !is_repeat || ![Method::Huawei, Method::Aws].contains(&attempt.method),
            "{name}'s cloud is asked again, with no idempotency key"
        );
        // A request whose job the cloud has reported as failed did nothing, so it is not waited for.
        let has_failed = |earlier: (Method, bool)| {
            let mut attempts = status.into_iter().flat_map(|status| &status.attempts);
            attempts.any(|it| (it.method, it.hard) == earlier && it.outcome == Outcome::Failed && !it.uncertain)
        };
        if let Some((_, at)) = progress.last_delivery.filter(|(earlier, _)| *earlier != way && !has_failed(*earlier)) {
            let has_waited = at + method_timeout <= now + slack;
            assert!(has_waited || !was_down, "{name} may be booting, and is rebooted by the next method");
        }
        if matches!(outcome, Outcome::Accepted | Outcome::Unknown) {
            progress.delivered.insert(way);
            progress.last_delivery = Some((way, now));
        }

        if let Some(uid) = progress.request.clone().filter(|_| acts) {
            self.note_requested_reboot(sim, name, &target.id, &uid);
        }

        let history = self.history(sim, name);
        let (shown_boot, shown_since) = &history.boot;
        assert!(*shown_boot == target.boot_id || now < *shown_since + slack, "{name} has already rebooted");
        history.disruptions.insert(target.id.clone());
        if acts && let Some(at) = history.taken_down.replace(now).filter(|_| was_down) {
            assert!(at + method_timeout <= now + slack, "{name} is rebooted while it is booting");
        }
    }

    pub(super) fn check_ending(&mut self, sim: &Sim, name: &NodeName, repair: &Repair) {
        let (machine, status, now) = (&sim.machines[name], &repair.status, sim.now);
        let has_rebooted = machine.boot_id != self.repairs[&repair.id].old_boot;
        let was_delivered = !self.repairs[&repair.id].delivered.is_empty();
        // If the Node was slow to show a boot and the next method's shutdown hangs, that looks just like a cure.
        let looks_cured = has_rebooted && machine.hung_in.as_ref() == Some(&machine.boot_id) && machine.agent.is_none();
        let lasting = machine.faults.iter().filter(|(fault, it)| **fault != CNI && it.since < status.started_at);
        let uncured = lasting.filter(|_| !looks_cured);
        // Another fault than the repair's own may never have shown, if its alert has a `for` or Prometheus was away.
        let may_be_unseen = |fault: &FaultName| {
            *fault == READONLY && sim.monitoring.pending_for > Period::ZERO || sim.policy.alerts.prometheus.is_set()
        };
        let mut uncured =
            uncured.map(|(fault, _)| fault).filter(|fault| **fault == repair.fault || !may_be_unseen(fault));
        if status.phase == Phase::Succeeded && repair.action != Step::Drain {
            assert!(has_rebooted, "{name} succeeded without a reboot");
            // A probe's last false pass stands until the agent has probed again.
            let probe_lies =
                machine.flicker.is_some() || machine.flicker_ended_at.is_some_and(|at| now < at + AGENT_NOTICES_IN);
            assert!(uncured.next().is_none() || probe_lies, "{name} succeeded with its fault");
        }
        if status.phase == Phase::Failed {
            self.failures.entry(pool_object(&repair.pool)).or_default().push(now);
            self.check_failure(sim, name, repair, has_rebooted);
            let history = self.history(sim, name);
            history.uncured =
                uncured.find(|fault| **fault == repair.fault).filter(|_| history.unmarked.0.is_none()).cloned();
        }
        let was_marked = repair.marks.seen_at.is_some() && repair.status.attempts.is_empty();
        if status.message.ends_with("the fault cleared before the reboot") && was_marked {
            let slack = self.slack;
            let is_unwell = self.history(sim, name).not_ready.has_lasted(slack, now);
            assert!(!is_unwell, "{name} is not Ready, and its repair is cancelled as cleared");
        }
        let is_drain_on_request = repair.action == Step::Drain && repair.request.is_some();
        if status.phase != Phase::Cancelled && !is_drain_on_request || was_delivered && has_rebooted {
            self.history(sim, name).last_repair = Some(now);
        }
    }

    fn check_failure(&mut self, sim: &Sim, name: &NodeName, repair: &Repair, has_rebooted: bool) {
        let (now, slack, calm) = (sim.now, self.slack, self.calm);
        let prometheus_up = self.prometheus_up;
        let history = self.history(sim, name);
        let nothing_happened = !repair.may_have_acted() && !has_rebooted && repair.retry_of.is_none();
        // After a step that has failed, the repair would have failed with no pause too.
        let nothing_happened = nothing_happened && repair.status.time_of(&Transition::StepFailed).is_none();
        assert!(!(nothing_happened && history.paused.has_lasted(slack, now)), "a pause made {name}'s repair fail");
        let Some(ordered_at) = repair.earlier.ordered_at.filter(|_| has_rebooted) else { return };
        if repair.status.hooks.iter().any(|run| run.point == HookPoint::BeforeReturn) {
            return;
        }
        let deadline = ordered_at + sim.policy.base.step(repair.action).timeout;
        let in_time = |since: &Since| since.has_lasted(AGENT_NOTICES_IN, deadline.min(now));
        let has_recovered = [history.quiet, history.ready, prometheus_up].iter().all(in_time)
            && (!sim.machines[name].has_agent || in_time(&history.agent_in_touch));
        assert!(!(calm && has_recovered), "{name} recovered in time, and its repair failed");
    }
}

/// A machine that hangs on its way down can show no fault, and the next method is for just that case.
fn has_earlier_request(repair: &Repair) -> bool {
    let attempts = &repair.status.attempts;
    attempts.iter().rev().skip(1).any(|attempt| attempt.may_have_acted())
        || attempts
            .last()
            .is_some_and(|last| last.uncertain || last.method == Method::Agent && last.outcome == Outcome::Accepted)
}
