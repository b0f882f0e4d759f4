//! Takes each fault of a node that has no repair through its thresholds: first to a restart, and then to a reboot.

use jiff::Timestamp;

use super::checks::{self, Cause, Checkpoint, Question};
use super::draft::{Blocked, Candidacy};
use super::{Draft, NodeView, faults, restart, witness};
use crate::api::OpenFault;
use crate::model::text::clock;
use crate::model::{Reason, Step};

pub fn evaluate_faults(node: &NodeView, draft: &mut Draft) {
    let mut due = Vec::new();
    for fault in draft.spec.faults.clone() {
        match evaluate_fault(node, draft, &fault) {
            Ok(()) => due.push(fault),
            Err(blocked) => draft.block(&fault.name, blocked),
        }
    }
    if !due.is_empty() {
        draft.candidacy = Some(Candidacy::Faults(due));
    }
}

/// `Ok` means that the fault calls for its first step now.
pub fn evaluate_fault(node: &NodeView, draft: &mut Draft, fault: &OpenFault) -> Result<(), Blocked> {
    let check = |at, draft: &Draft| checks::run(&Question::new(at, node, &draft.spec, Cause::Fault(fault)));
    check(Checkpoint::Consider, draft)?;
    let name = &fault.name;
    let thresholds = &node.policy.faults[name];
    let from = faults::counts_from(fault);
    let restart_at = thresholds.restart_after.0.filter(|_| node.policy.restart.enabled).map(|after| from + after);
    let reboot_at = thresholds.reboot_after.0.map(|after| from + after);
    let first_step = node.policy.first_step(name);
    let reboots_on = first_step.is_some();
    if let Some(at) = reboot_at.filter(|_| reboots_on && !node.context.breaker.open) {
        draft.needs.extend(witness::prepare(node, name, at));
    }

    if let Some(at) = restart_at {
        wait_until(node, at, || format!("a restart is due at {} (faults.{name}.restartAfter)", clock(at)))?;
        check(Checkpoint::Restart, draft)?;
        let after_restart = restart::advance(node, draft, fault, at)?;
        let more_to_try = after_restart.reason == Reason::RestartPending;
        let reboot_comes_next = reboot_at.is_some_and(|at| !more_to_try || reboots_on && node.due(at));
        if !reboot_comes_next {
            return Err(after_restart.into());
        }
    }

    let Some(at) = reboot_at else {
        let message =
            format!("no action is switched on for it; set restart.enabled to true, or faults.{name}.rebootAfter");
        return Err(Blocked::because(Reason::RebootDisabled, message));
    };
    let but = if reboots_on { "" } else { ", but reboot.enabled is false" };
    let step = first_step.unwrap_or(Step::Reboot);
    wait_until(node, at, || format!("a {} is due at {} (faults.{name}.rebootAfter){but}", step.noun(), clock(at)))?;
    // The table of checks asks this too. Asking it here keeps the node out of the queue for a slot.
    Ok(checks::check_step_allowed(node.context.policy, &node.facts.pool, step)?)
}

fn wait_until(node: &NodeView, at: Timestamp, what_is_due: impl Fn() -> String) -> Result<(), Blocked> {
    if node.due(at) {
        return Ok(());
    }
    Err(Blocked::because(Reason::BelowThreshold, format!("if it lasts, {}", what_is_due())))
}
