//! The controller's side of a restart. The agent makes it. With no agent, it is recorded as skipped.

use jiff::Timestamp;

use super::draft::Blocked;
use super::{Draft, NodeView, records, witness};
use crate::api::{OpenFault, ProbeState, RestartProgress};
use crate::model::text::clip;
use crate::model::{Action, Phase, Reason, Transition, Wait};

/// `Ok` means that a restart has had its chance. It holds what the fault waits for if no reboot follows.
pub fn advance(node: &NodeView, draft: &mut Draft, fault: &OpenFault, due_at: Timestamp) -> Result<Wait, Blocked> {
    let (name, policy) = (&fault.name, node.policy);
    let probed = node.probe_in(name, ProbeState::Faulty).is_some();
    // An order stands only for as long as its fault has a witness.
    if fault.restart_ordered_at.is_some() && !probed {
        let fresh_until = node.last_reported(name).map(|at| at + node.context.policy.alerts.fresh_for);
        if fresh_until.is_none_or(|until| node.due(until)) {
            draft.fault_mut(name).restart_ordered_at = None;
        }
    }
    if let Some(wait) = result_so_far(node, fault) {
        return Ok(wait);
    }
    if node.context.breaker.faults.contains(name) {
        let message = "it is open on too many nodes at once to be a fault of theirs; look for a shared cause, or raise limits.breaker.nodes";
        return Err(Blocked::because(Reason::BreakerOpen, message));
    }
    let check_witnessed =
        || witness::check_not_disputed(node, fault).and_then(|()| witness::check_witnessed(node, name, Timestamp::MIN));

    if !policy.dry_run && node.agent().is_some() && (probed || fault.restart_ordered_at.is_some()) {
        // The agent needs nothing more. If it says nothing for this long, it must show that it is alive.
        let began = fault.restart_ordered_at.unwrap_or(due_at);
        let last_asked = node.last_ask().map_or(began, |ask| ask.at.max(began));
        if node.due(last_asked + policy.restart.retry_after) {
            draft.needs.extend(witness::ask_unless_asked_since(node, node.now()));
        }
        if !probed {
            check_witnessed()?;
        }
        return Err(being_restarted(node, fault).into());
    }

    check_witnessed()?;
    let (phase, message) = match (policy.dry_run, node.agent()) {
        (true, Some(_)) => (Phase::DryRun, "dry run: the component would have been restarted"),
        (true, None) => (Phase::DryRun, "dry run: a restart was due, and would have been skipped for lack of an agent"),
        (false, None) => (Phase::Skipped, "restart skipped: there is no agent on the node"),
        (false, Some(_)) => {
            draft.fault_mut(name).restart_ordered_at = Some(node.now());
            let message = format!("the agent was told to restart for {name}");
            draft.options.events.push(node.event(Transition::RestartOrdered, message));
            return Err(being_restarted(node, fault).into());
        }
    };
    let status = records::inaction(node, &draft.spec, fault.since, phase, message);
    let record = records::of_inaction(node, &fault.name, Action::Restart, status);
    draft.fault_mut(name).restart_skipped = records::settle(node.context, record, &mut draft.effects);
    Err(Blocked::for_a_moment())
}

/// `None` until a restart has been tried or skipped.
fn result_so_far(node: &NodeView, fault: &OpenFault) -> Option<Wait> {
    let name = &fault.name;
    if node.policy.dry_run && fault.restart_skipped {
        return Some(Wait::new(Reason::DryRun, "it would have been restarted; set dryRun to false"));
    }
    let spent =
        |why| Wait::new(Reason::RestartsSpent, format!("{why} fix it by hand, or set faults.{name}.rebootAfter"));
    match node.probe(name).and_then(|probe| probe.restarts) {
        Some(RestartProgress::Spent) => Some(spent("restarts did not heal it;")),
        Some(RestartProgress::Unhealed) => {
            Some(pending(node, "a restart did not heal it, so the agent will try again"))
        }
        _ if fault.restart_skipped && node.agent().is_none() => {
            Some(spent("no agent is there to restart it; start one,"))
        }
        _ => None,
    }
}

fn being_restarted(node: &NodeView, fault: &OpenFault) -> Wait {
    match node.probe(&fault.name).map(|probe| &probe.cannot_restart).filter(|why| !why.is_empty()) {
        Some(why) => Wait::new(Reason::RestartPending, format!("the agent cannot restart it: {}", clip(why, 300))),
        None => pending(node, "the agent is restarting it"),
    }
}

fn pending(node: &NodeView, what: &str) -> Wait {
    let retry_after = node.policy.restart.retry_after;
    Wait::new(Reason::RestartPending, format!("{what}; each restart gets {retry_after} to work (restart.retryAfter)"))
}
