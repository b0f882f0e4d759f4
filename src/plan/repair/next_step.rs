//! The `BeforeStep` stage: which step follows one that has failed, and the wait until its checks pass.

use super::{Next, check, deadline, open_faults, operate, recovery, resolved, verify};
use crate::api::NodeHealthSpec;
use crate::model::{FailureKind, FailureReason, NextStep, Outcome, Reason, Repair, Stage, Step, Transition, Wait};
use crate::plan::checks::{Cause, Checkpoint, IfRepairing, Refusal};
use crate::plan::draft::Need;
use crate::plan::{Draft, NodeView, methods};

pub(super) fn enter(node: &NodeView, action: Step, follows: String) -> Next {
    Next::Enter(Stage::BeforeStep(NextStep { action, since: node.now(), follows, ..NextStep::default() }))
}

pub(super) fn after_failure(node: &NodeView, repair: &mut Repair, failure: FailureReason) -> Next {
    let Some(step) = step_after(node, repair, repair.action) else { return Next::Fail(failure) };
    let cause = failure.message;
    repair.stop_hooks(node.now());
    let message = format!("the {} did not cure it ({cause}); a {} is next", repair.action.noun(), step.noun());
    repair.log(node.now(), Transition::StepFailed, message);
    enter(node, step, cause)
}

fn step_after(node: &NodeView, repair: &Repair, last: Step) -> Option<Step> {
    // The first release drops what it does not know of a repair, but keeps the timeline.
    let has_lost_track = Step::BEYOND_REBOOT
        .into_iter()
        .any(|step| step > repair.action && repair.status.has_happened(&step.transition()));
    if repair.request.is_some()
        || !repair.status.has_happened(&Transition::Drained)
        || has_lost_track
        || is_rebooting(node, repair)
    {
        return None;
    }
    // A wrong key or a broken webhook must not be the reason why a machine is destroyed.
    let was_accepted = repair.status.attempts.iter().any(|attempt| attempt.outcome == Outcome::Accepted);
    let gentler_step_was_tried = repair.status.has_happened(&Transition::Rebooted) || was_accepted && !node.facts.ready;
    let may_rebuild = gentler_step_was_tried && !node.is_in_the_control_plane();
    let mut later = node.policy.steps_of(&repair.fault).filter(|step| *step > last && step.is_beyond_reboot());
    later.find(|step| may_rebuild || !step.is_rebuild())
}

/// Whether the provider's last job for the reboot may still be running, whatever became of later requests.
fn is_rebooting(node: &NodeView, repair: &Repair) -> bool {
    let with_a_job = repair.status.attempts.iter().rfind(|attempt| !attempt.job.is_empty());
    let is_unfinished = with_a_job.is_some_and(|last| last.outcome == Outcome::Accepted && !last.finished);
    is_unfinished && repair.action == Step::Reboot && !node.has_rebooted(repair)
}

/// Unlike a reboot, a later step never rests on a person's retry or on an earlier request alone.
pub(super) fn causes<'s>(node: &NodeView, spec: &'s NodeHealthSpec, repair: &Repair) -> Vec<Cause<'s>> {
    if repair.request.is_some() || repair.retry_of.is_some() && !node.policy.faults.contains_key(&repair.fault) {
        return vec![Cause::NeedsNoFault];
    }
    let follows_a_step = repair.status.has_happened(&Transition::StepFailed) || repair.retry_of.is_some();
    let is_away = !node.facts.ready && (follows_a_step || resolved::goes_on_without_alert(node, repair));
    let silence = (is_away && node.policy.reboot_worthy(&repair.fault)).then_some(Cause::NotBack);
    let causes: Vec<_> = open_faults(node, spec, repair).map(Cause::Fault).chain(silence).collect();
    if causes.is_empty() { vec![Cause::Cleared] } else { causes }
}

pub(super) fn await_checks(node: &NodeView, draft: &mut Draft, repair: &mut Repair, mut next: NextStep) -> Next {
    draft.needs.insert(Need::Pods);
    if next.awaits_approval && repair.approved == Some(next.action) {
        repair.log(node.now(), Transition::Approved, format!("the {} is approved", next.action.noun()));
        return Next::Enter(Stage::BeforeStep(NextStep { since: node.now(), awaits_approval: false, ..next }));
    }
    let is_late = node.due(deadline::for_the_next_step(node.policy, &next));
    if !next.is_first() {
        next.clear_since = recovery::clear_since(node, &draft.spec, repair, next.clear_since);
        if let Some(since) = next.clear_since {
            draft.set_all_waits(None);
            return match verify::finish_if_proven(node, draft, repair, since) {
                Some(ending) => ending,
                None if is_late => {
                    fail(&next, FailureKind::Unconfirmed, "the node looks well, but that cannot be confirmed")
                }
                None => Next::Enter(Stage::BeforeStep(next)),
            };
        }
    }
    // The checks must wait until a Node that has registered again is marked, and its pods have been read.
    if repair.marks.lost_with_node && (repair.marks.seen_at.is_none() || node.pods().is_none()) {
        return if is_late {
            give_up(&next, "its Node has registered again, and could not be marked")
        } else {
            Next::Stay
        };
    }
    match check(Checkpoint::Send, node, draft, repair) {
        Ok(()) => operate::begin(node, draft, repair, next.action),
        Err(refusal) => after_refusal(node, draft, repair, next, refusal, is_late),
    }
}

fn after_refusal(
    node: &NodeView,
    draft: &mut Draft,
    repair: &mut Repair,
    mut next: NextStep,
    refusal: Refusal,
    is_late: bool,
) -> Next {
    let Some(wait) = refusal.blocked.wait else {
        return if is_late {
            give_up(&next, "a lookup has not finished")
        } else {
            Next::Enter(Stage::BeforeStep(next))
        };
    };
    match refusal.if_repairing {
        IfRepairing::Interrupt if next.is_first() => return Next::Interrupt(wait.message),
        IfRepairing::Cancel if next.is_first() => return Next::Cancel(wait.message),
        IfRepairing::Interrupt | IfRepairing::Cancel | IfRepairing::GiveUp => return give_up(&next, &wait.message),
        IfRepairing::CancelIfStable if next.is_first() => {
            if node.due(*next.clear_since.get_or_insert(node.now()) + node.policy.verify.stable_for) {
                return Next::GiveUp(wait.message);
            }
        }
        IfRepairing::CancelIfStable | IfRepairing::Hold => next.clear_since = None,
    }
    if wait.reason == Reason::AwaitingApproval && !next.awaits_approval {
        next.awaits_approval = true;
        repair.log(node.now(), Transition::ApprovalNeeded, &wait.message);
    } else if is_late {
        return give_up(&next, &wait.message);
    }
    if let Some(skip) = skip_unless_possible(node, repair, &next, &wait) {
        return skip;
    }
    // Asking for a witness again and again would otherwise hide what a person has to do.
    if !next.awaits_approval || wait.reason != Reason::Unconfirmed {
        repair.status.message = format!("held: {}: {}", wait.reason, wait.message);
        draft.set_all_waits(Some(&wait));
    }
    Next::Enter(Stage::BeforeStep(next))
}

/// Passes over a step that no method can ever take for this machine, such as a power cycle in an Auto Scaling group.
fn skip_unless_possible(node: &NodeView, repair: &mut Repair, next: &NextStep, wait: &Wait) -> Option<Next> {
    let is_impossible =
        wait.reason == Reason::NoRebootMethod && !next.is_first() && methods::is_impossible(node, next.action);
    let step = step_after(node, repair, next.action).filter(|_| is_impossible)?;
    let message = format!("the {} is left out ({}); a {} is next", next.action.noun(), wait.message, step.noun());
    repair.log(node.now(), Transition::StepFailed, message);
    Some(enter(node, step, next.follows.clone()))
}

/// A node that an earlier step has failed to cure must not go back into service.
fn give_up(next: &NextStep, why: &str) -> Next {
    if next.is_first() {
        return Next::GiveUp(why.into());
    }
    fail(next, FailureKind::CalledOff, why)
}

fn fail(next: &NextStep, kind: FailureKind, why: &str) -> Next {
    Next::Fail(kind.because(format!("{}; no {} followed: {why}", next.follows, next.action.noun())))
}
