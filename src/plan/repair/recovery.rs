//! Whether a node has recovered. The absence of an alert is weak evidence, and is treated so.

use jiff::Timestamp;

use super::hooks::{self, Hooks};
use super::{deadline, operation};
use crate::api::{Alert, NodeHealthSpec, OpenFault, Probe, ProbeState};
use crate::model::Repair;
use crate::model::Transition;
use crate::plan::{Draft, NodeView, faults, listed, resources, witness};
use crate::signals::ledger;

pub(super) enum Recovery {
    Probed,
    Inferred,
}

/// Since when the node has shown no fault, if it shows none. `before` is the last answer to that.
pub(super) fn clear_since(
    node: &NodeView,
    spec: &NodeHealthSpec,
    repair: &Repair,
    before: Option<Timestamp>,
) -> Option<Timestamp> {
    // If every reboot request was refused or never sent, a person can fix a failed node in place.
    let needs_new_boot = repair.needs_a_new_boot() || repair.status.phase.is_active();
    let is_clear = (has_had_its_boot(node, spec, repair) || !needs_new_boot)
        && node.facts.ready
        && faults::reboot_worthy(node, spec).all(|fault| can_be_ignored(node, repair, fault))
        && sign_of_fault(node, repair).is_none()
        && !another_fault_is_listed(node)
        && resources::missing(node, spec).is_none()
        && !agent_last_saw_a_fault(node, spec, repair);
    if !is_clear {
        return None;
    }
    // A fault may have come and gone between two passes, or while no controller ran.
    let matters = |fault: &str| node.policy.reboot_worthy(fault);
    let resolved =
        spec.alerts.iter().filter(|it| it.ends_at.is_some() && matters(&it.fault) && !node.contradicts(&it.fault));
    let probes = node.agent().into_iter().flat_map(|report| &report.probes).filter(|probe| matters(&probe.fault));
    let changes =
        resolved.map(|alert| alert.seen_at).chain(probes.map(|probe| probe.since)).chain(node.facts.ready_changed_at);
    Some(changes.filter(|at| *at <= node.now()).fold(before.unwrap_or(node.now()), Ord::max))
}

/// A later step that every method has refused leaves the machine in the boot that an earlier step gave it, which counts.
/// It does not count if another request may have acted on the machine since that boot.
pub(super) fn has_had_its_boot(node: &NodeView, spec: &NodeHealthSpec, repair: &Repair) -> bool {
    let last_act = repair.status.attempts.iter().rfind(|attempt| attempt.may_have_acted());
    let booted_at = repair.status.last_time_of(&Transition::Rebooted).max(spec.booted_at);
    let has_booted = booted_at > Some(last_act.map_or(repair.status.started_at, |attempt| attempt.at));
    node.has_rebooted(repair) || repair.action.is_beyond_reboot() && operation::acting(repair).is_none() && has_booted
}

/// Time alone never shows that the repair's own fault is over, so only another fault can be ignored as stale.
fn can_be_ignored(node: &NodeView, repair: &Repair, fault: &OpenFault) -> bool {
    node.contradicts(&fault.name) || fault.name != repair.fault && faults::is_stale(node, &fault.name)
}

/// What suggests that the repair's fault goes on, even though it is not open. A probe that passes outweighs these.
pub(super) fn sign_of_fault(node: &NodeView, repair: &Repair) -> Option<&'static str> {
    if node.contradicts(&repair.fault) {
        None
    } else if listed::is_listed(node, &repair.fault) {
        Some("an alert for it is still pending or firing")
    } else {
        let is_unknown = node.facts.conditions.iter().any(|it| it.fault == repair.fault && it.is_unknown);
        is_unknown.then_some("its Node condition is Unknown")
    }
}

/// Any fault that calls for a reboot keeps the node from recovering, even while a `for` or a silence hides its alert.
fn another_fault_is_listed(node: &NodeView) -> bool {
    let mut faults = node.policy.faults.keys().filter(|fault| listed::is_listed(node, fault));
    faults.any(|fault| node.policy.reboot_worthy(fault) && !node.contradicts(fault))
}

/// An agent that found a fault and then fell silent has not shown a recovery. After a reboot the quiet of the alerts can
/// stand in for the agent, but only if they reported this very occurrence.
fn agent_last_saw_a_fault(node: &NodeView, spec: &NodeHealthSpec, repair: &Repair) -> bool {
    // The report may be from before the machine's Node registered again.
    let Some(report) = node.stored.and_then(|health| health.agent.as_ref()) else { return false };
    let is_this_occurrence = |alert: &Alert| {
        alert.fault == repair.fault && (alert.ends_at.is_none() || alert.seen_at >= repair.status.fault_since)
    };
    let still_counts = |probe: &Probe| {
        report.boot_id == node.facts.boot_id
            || probe.fault == repair.fault && !spec.alerts.iter().any(is_this_occurrence)
    };
    let mut faulty = report.probes.iter().filter(|probe| probe.state == ProbeState::Faulty);
    faulty.any(|probe| node.policy.reboot_worthy(&probe.fault) && still_counts(probe))
}

/// Says how the recovery is known, once the node has been clear for long enough.
pub(super) fn prove(node: &NodeView, draft: &mut Draft, repair: &Repair, clear_since: Timestamp) -> Option<Recovery> {
    let quiet_until = clear_since + deadline::quiet_time(node.policy, &draft.spec, repair);
    let is_slow_to_show = node.policy.fault(&repair.fault).is_some_and(|fault| fault.slow_to_show);
    let (recovery, until) = match is_probed(node, &draft.spec, repair) {
        true if is_slow_to_show => (Recovery::Probed, quiet_until),
        true => (Recovery::Probed, clear_since + node.policy.verify.stable_for),
        false => (Recovery::Inferred, inferred_at(node, quiet_until)?),
    };
    if !node.due(until) {
        return None;
    }
    if node.agent().is_some() && !node.has_answered_since(until) {
        draft.needs.extend(witness::ask_unless_asked_since(node, until));
        return None;
    }
    Some(recovery)
}

/// Whether the agent's probes can show the recovery. A request has no fault of its own, so they can if they cover every
/// fault that an alert has reported meanwhile.
fn is_probed(node: &NodeView, spec: &NodeHealthSpec, repair: &Repair) -> bool {
    let passes = |fault| node.probe_in(fault, ProbeState::Healthy).is_some();
    if repair.request.is_none() {
        return passes(&repair.fault);
    }
    let shows_at_once = |fault| passes(fault) && node.policy.fault(fault).is_some_and(|it| !it.slow_to_show);
    let meanwhile = spec.alerts.iter().filter(|alert| alert.seen_at >= repair.status.started_at);
    let mut reported = meanwhile.map(|alert| &alert.fault).filter(|fault| node.policy.reboot_worthy(fault));
    node.probes().iter().any(|probe| probe.state == ProbeState::Healthy) && reported.all(shows_at_once)
}

/// For a node whose repair has ended and still holds it: whether it has recovered, and has passed its hooks.
pub(super) fn may_return(
    node: &NodeView,
    draft: &mut Draft,
    repair: &mut Repair,
    clear_since: Option<Timestamp>,
) -> bool {
    let Some(since) = clear_since else {
        repair.stop_hooks(node.now());
        return false;
    };
    prove(node, draft, repair, since).is_some()
        && matches!(hooks::run_before_return(node, draft, repair), Hooks::Passed)
}

/// When the absence of alerts shows a recovery. It is `None` until Prometheus, if there is one, has answered after that.
fn inferred_at(node: &NodeView, quiet_until: Timestamp) -> Option<Timestamp> {
    // Quiet means nothing while nobody listened, so Alertmanager gets time to repeat itself.
    let listening_time = deadline::listening_time(node.context, node.policy);
    let until = quiet_until.max(node.listening_since() + listening_time);
    let Some(prometheus) = listed::prometheus(node) else { return Some(until) };
    // A Prometheus that has just started has no alerts until it has scraped its targets and evaluated its rules.
    let until = until.max(prometheus.complete_since? + listening_time);
    prometheus.is_complete_after(until).then_some(until)
}

/// Why [`prove`] has had no result in all its time.
pub(super) fn obstacle(node: &NodeView, repair: &Repair) -> &'static str {
    let is_inferred = node.probe_in(&repair.fault, ProbeState::Healthy).is_none();
    let since_the_boot = repair.status.time_of(&Transition::Rebooted);
    let was_away =
        listed::prometheus(node).is_some_and(|it| it.complete_since.is_none_or(|at| Some(at) > since_the_boot));
    if is_inferred && was_away { "alerts.prometheus does not answer" } else { "notifications are turned away" }
}

/// Whether the fault is open only for an alert that has been neither repeated nor resolved since the reboot.
pub(super) fn may_have_lost_resolve(node: &NodeView, spec: &NodeHealthSpec, repair: &Repair) -> bool {
    let Some(rebooted_at) = repair.status.time_of(&Transition::Rebooted) else { return false };
    let can_ask = listed::prometheus(node).is_some() || !node.context.policy.alerts.alertmanagers.is_empty();
    !can_ask
        && node.facts.ready
        && ledger::firing(spec, &repair.fault).next().is_some()
        && node.reports(&repair.fault).all(|report| report.observed_at.is_some_and(|at| at <= rebooted_at))
}
