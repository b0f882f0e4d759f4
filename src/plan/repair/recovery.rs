//! Whether a node has recovered. The absence of an alert is weak evidence, and is treated so.

use jiff::Timestamp;

use super::deadline;
use crate::api::{Alert, NodeHealthSpec, OpenFault, Probe, ProbeState};
use crate::model::Repair;
use crate::model::fault::PLEG;
use crate::plan::{Draft, NodeView, faults, witness};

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
    let needs_new_boot = repair.may_have_acted() || repair.failure().is_none();
    let is_clear = (node.has_rebooted(repair) || !needs_new_boot)
        && node.facts.ready
        && faults::reboot_worthy(node, spec).all(|fault| can_be_ignored(node, repair, fault))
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

/// Time alone never shows that the repair's own fault is over, so only another fault can be ignored as stale.
fn can_be_ignored(node: &NodeView, repair: &Repair, fault: &OpenFault) -> bool {
    node.contradicts(&fault.name) || fault.name != repair.fault && faults::is_stale(node, &fault.name)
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
    let verify = &node.policy.verify;
    let (recovery, until) = match node.probe_in(&repair.fault, ProbeState::Healthy) {
        // The kubelet takes three minutes to admit a PLEG fault, so a probe that passes sooner shows little.
        Some(_) if repair.fault == PLEG => (Recovery::Probed, clear_since + verify.quiet_for),
        Some(_) => (Recovery::Probed, clear_since + verify.stable_for),
        None => {
            // Quiet means nothing while nobody listened, so Alertmanager gets time to repeat itself.
            let listened = node.listening_since() + deadline::listening_time(node.context, node.policy);
            (Recovery::Inferred, listened.max(clear_since + verify.quiet_for))
        }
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
