//! The `Rebooting` stage: goes from one request to the next until the boot ID changes. Every request, whether it is the
//! first, a repeat or another method's, is sent only in a pass in which the table of checks has passed.

use jiff::Timestamp;

use super::{Next, check, deadline, send};
use crate::model::time::Period;
use crate::model::{Attempt, FailureKind, FailureReason, Outcome, Reason, Repair, Stage, Step, Transition};
use crate::plan::checks::{self, Cause, Checkpoint, IfRepairing, Question, Refusal};
use crate::plan::draft::Need;
use crate::plan::{Draft, NodeView, methods};

const FIRST_RETRY: Period = Period::seconds(1);

/// What the last attempt calls for.
#[derive(PartialEq)]
enum Due {
    Nothing,
    Repeat,
    NextMethod,
}

pub(super) fn await_boot(node: &NodeView, draft: &mut Draft, repair: &mut Repair, ordered_at: Timestamp) -> Next {
    draft.set_all_waits(None);
    send::follow_last_request(node, draft, repair);
    if node.has_rebooted(repair) {
        draft.spec.booted_at = node.facts.booted_at.or(Some(node.now()));
        repair.log(node.now(), Transition::Rebooted, "the node has a new boot ID; verifying");
        return Next::Enter(Stage::Verifying { ordered_at, clear_since: None });
    }
    let recovery_deadline = deadline::for_recovery(node.context, node.policy, Step::Reboot, ordered_at);
    let is_late = node.due(recovery_deadline);
    let due = what_is_due(node, repair);
    let may_send_more = due == Due::Repeat || due == Due::NextMethod && next_attempt(node, repair).is_some();
    if may_send_more || send::agent_has_order(repair) || none_accepted(repair).is_some() {
        draft.needs.insert(Need::Pods);
        if let Err(refusal) = check_before_sending(node, draft, repair) {
            let time_is_up = is_late || due == Due::NextMethod;
            if let Some(next) = after_refusal(node, draft, repair, refusal, time_is_up, is_late) {
                return next;
            }
            if !is_late && (may_send_more || due == Due::Nothing) {
                return Next::Stay;
            }
        }
    }
    if is_late {
        let late = FailureKind::NotBack.because(format!("node not recovered in {}", node.policy.verify.timeout));
        return Next::FailStep(none_accepted(repair).unwrap_or(late));
    }
    match due {
        Due::Nothing => renew_agents_order(node, draft, repair, recovery_deadline),
        Due::Repeat => send::repeat(node, draft, repair),
        Due::NextMethod => return try_next_method(node, draft, repair),
    }
    Next::Stay
}

/// Puts back a claimed order that was withdrawn while a check failed, unless that would leave the next method no time.
fn renew_agents_order(node: &NodeView, draft: &mut Draft, repair: &mut Repair, recovery_deadline: Timestamp) {
    let was_withdrawn = send::agent_has_order(repair) && draft.spec.reboot_order.is_none();
    let Some(attempt) = repair.status.attempts.last().filter(|_| was_withdrawn) else { return };
    // The agent may act on it at once without a word, so the method's time counts from now.
    let renewed = Attempt { replied_at: Some(node.now()), ..attempt.clone() };
    let both_end_at = deadline::for_the_method(node, &renewed) + node.policy.reboot.method_timeout;
    if both_end_at <= recovery_deadline || !another_method_could_follow(node, repair) {
        send::put_agents_order_back(node, draft, repair, renewed);
    }
}

/// A method whose last lookup has failed does not count.
fn another_method_could_follow(node: &NodeView, repair: &Repair) -> bool {
    node.policy.reboot.methods.iter().any(|&method| {
        repair.status.attempts.iter().all(|earlier| earlier.method != method)
            && methods::usable(node, Step::Reboot, method, &repair.fault).is_ok()
    })
}

/// A witness that is on its way withdraws no order. So it must not hide a later check of the table, which would.
fn check_before_sending(node: &NodeView, draft: &mut Draft, repair: &Repair) -> Result<(), Refusal> {
    let Err(refusal) = check(Checkpoint::Send, node, draft, repair) else { return Ok(()) };
    if refusal.blocked.reason() != Some(Reason::Unconfirmed) {
        return Err(refusal);
    }
    let question = Question::of_repair(Checkpoint::Send, node, &draft.spec, Cause::NeedsNoFault, repair);
    let later = checks::run_from(refusal.row + 1, &question).err();
    Err(later.filter(|later| later.blocked.wait.is_some()).unwrap_or(refusal))
}

/// Returns how the repair ends, if the refusal ends it.
fn after_refusal(
    node: &NodeView,
    draft: &mut Draft,
    repair: &mut Repair,
    refusal: Refusal,
    time_is_up: bool,
    is_late: bool,
) -> Option<Next> {
    let wait = refusal.blocked.wait?;
    // A witness is asked for again and again, and it takes a moment to come.
    if wait.reason == Reason::Unconfirmed && !is_late {
        return None;
    }
    send::withdraw_agents_order(node, draft, repair);
    // A request with no answer has probably done nothing if the node is still Ready after the method's time.
    let stayed_up = time_is_up && node.facts.ready && none_accepted(repair).is_some();
    // A node whose fault has cleared is not released before its time is up, unless it is Ready.
    let is_held = refusal.if_repairing == IfRepairing::Hold && wait.reason == Reason::BelowThreshold;
    if repair.may_have_acted() && !stayed_up || is_held && !node.facts.ready && !is_late {
        draft.set_all_waits(Some(&wait));
        return None;
    }
    Some(match refusal.if_repairing {
        IfRepairing::Interrupt => Next::Interrupt(wait.message),
        IfRepairing::Cancel => Next::Cancel(wait.message),
        IfRepairing::GiveUp | IfRepairing::CancelIfStable | IfRepairing::Hold => Next::GiveUp(wait.message),
    })
}

fn what_is_due(node: &NodeView, repair: &Repair) -> Due {
    let Some(attempt) = repair.status.attempts.last() else { return Due::NextMethod };
    let method_timeout = node.policy.reboot.method_timeout;
    let repeatable = match attempt.outcome {
        Outcome::Sent => return Due::Nothing,
        Outcome::Refused | Outcome::Skipped | Outcome::Failed if !attempt.uncertain => return Due::NextMethod,
        Outcome::Deferred => true,
        Outcome::Unknown => attempt.method.abilities().repeatable,
        Outcome::Accepted | Outcome::Refused | Outcome::Skipped | Outcome::Failed => false,
    };
    if node.due(deadline::for_the_method(node, attempt)) {
        return Due::NextMethod;
    }
    let may_repeat = repeatable && !node.due(attempt.at + method_timeout);
    if may_repeat && node.due(attempt.sent_at + FIRST_RETRY.backoff(attempt.sends)) {
        Due::Repeat
    } else {
        Due::Nothing
    }
}

/// The first way to reboot that has not been tried.
fn next_attempt(node: &NodeView, repair: &Repair) -> Option<Attempt> {
    node.policy.reboot.methods.iter().find_map(|&method| {
        let hard = match repair.status.attempts.iter().rfind(|earlier| earlier.method == method) {
            None => false,
            // What refused an orderly reboot would refuse a forced one too.
            Some(soft) if method.abilities().hard_reboot && !soft.hard && soft.may_have_acted() => true,
            Some(_) => return None,
        };
        Some(Attempt { method, hard, at: node.now(), sent_at: node.now(), ..Attempt::default() })
    })
}

/// The caller must have run the checks for [`Checkpoint::Send`], unless no method is left.
pub(super) fn try_next_method(node: &NodeView, draft: &mut Draft, repair: &mut Repair) -> Next {
    while let Some(attempt) = next_attempt(node, repair) {
        if methods::is_lookup_due(node, Step::Reboot, attempt.method) {
            draft.needs.insert(Need::Instance(Step::Reboot, attempt.method));
            return Next::Stay;
        }
        match methods::usable(node, Step::Reboot, attempt.method, &repair.fault) {
            Err(message) => repair.status.attempts.push(Attempt { outcome: Outcome::Skipped, message, ..attempt }),
            Ok(instance) => {
                let message = format!("reboot ordered through {}", attempt.label());
                repair.log(node.now(), Transition::RebootOrdered, message);
                send::send(node, draft, repair, Attempt { instance, ..attempt });
                return Next::Stay;
            }
        }
    }
    // A node that went silent after a request with no answer is probably booting.
    let may_be_booting = repair.may_have_acted() && !node.facts.ready;
    none_accepted(repair).filter(|_| !may_be_booting).map_or(Next::Stay, Next::FailStep)
}

/// Each method's cause of failure, unless one of them has accepted.
fn none_accepted(repair: &Repair) -> Option<FailureReason> {
    let cause = |attempt: &Attempt| {
        (attempt.outcome != Outcome::Accepted).then(|| format!("{}: {}", attempt.label(), attempt.summary()))
    };
    let causes = repair.status.attempts.iter().map(cause).collect::<Option<Vec<_>>>()?;
    Some(FailureKind::MethodFailed.because(format!("no reboot method accepted ({})", causes.join("; "))))
}
