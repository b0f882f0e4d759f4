//! The `Operating` stage, while the machine has a Node.
//!
//! A request that may have had an effect is sent again only if its provider shows that it had none, or has a key for it.
//! No other method follows it, and no other step begins while it may be running.

use jiff::Timestamp;

use super::{Next, check, count_in_daily_limit, marks, operation, pods, send};
use crate::model::time::Period;
use crate::model::{
    Attempt, Call, FailureKind, HookPoint, MarkProgress, Method, Outcome, Reason, Repair, Stage, Step, Transition,
};
use crate::plan::checks::{Checkpoint, IfRepairing};
use crate::plan::draft::Need;
use crate::plan::{Draft, Key, NodeView, methods};

const FIRST_RETRY: Period = Period::seconds(1);
/// Kubernetes takes up to a minute to find the node not Ready, and half of another to delete its pods.
const FENCE_FOR: Period = Period::minutes(3);
/// If the taint cannot be removed in this time, the machine is switched on all the same.
const UNFENCE_WITHIN: Period = Period::minutes(1);

/// The caller must have run the checks for [`Checkpoint::Send`].
pub(super) fn begin(node: &NodeView, draft: &mut Draft, repair: &mut Repair, step: Step) -> Next {
    draft.set_all_waits(None);
    count_in_daily_limit(&mut draft.spec, repair, node.now());
    repair.action = step;
    repair.old_boot.clone_from(&node.facts.boot_id);
    // What the hooks found after an earlier step says nothing of this one. The timeline keeps it.
    repair.status.hooks.retain(|run| run.point != HookPoint::BeforeReturn);
    repair.enter(Stage::Operating { ordered_at: node.now(), fenced_until: None });
    try_next_method(node, draft, repair)
}

pub(super) fn await_end(
    node: &NodeView,
    draft: &mut Draft,
    repair: &mut Repair,
    ordered_at: Timestamp,
    fenced_until: Option<Timestamp>,
) -> Next {
    draft.set_all_waits(None);
    let target = send::target(node, repair);
    let was_known_off = operation::seen_off_at(repair).is_some();
    operation::follow(node.context, &target, repair, &mut draft.effects);
    if let Some(cause) = operation::failure(repair) {
        return Next::FailStep(cause);
    }
    if let Some(off_at) = operation::seen_off_at(repair) {
        if !was_known_off {
            return note_off(node, repair, ordered_at, off_at);
        }
        if !is_fence_over(node, draft, repair, ordered_at, fenced_until) {
            return Next::Stay;
        }
        draft.options.then = operation::power_on(node.context, &target, repair);
        return Next::Stay;
    }
    let acting = operation::acting(repair).cloned();
    // A reset may wipe the marks off a Node that it does not delete.
    let has_lost_marks = repair.marks.seen_at.is_some() && !marks::are_owned_by(&node.facts.marks, repair);
    if has_lost_marks && acting.is_some() && repair.action == Step::Reset {
        repair.marks = MarkProgress { lost_with_node: true, ..MarkProgress::default() };
    }
    if acting.as_ref().is_some_and(|last| last.call != Call::Replace && operation::is_over(last))
        && node.has_rebooted(repair)
    {
        draft.spec.booted_at = node.facts.booted_at.or(Some(node.now()));
        repair.log(node.now(), Transition::Rebooted, "the node has a new boot ID; verifying");
        return Next::Enter(Stage::Verifying { ordered_at, clear_since: None });
    }
    if operation::is_late(node.context, repair, ordered_at) {
        let cause = operation::describe_timeout(node.context, repair);
        return if acting.is_some_and(|last| !last.finished) { Next::Fail(cause) } else { Next::FailStep(cause) };
    }
    draft.options.then = operation::power_on(node.context, &target, repair);
    send_more_if_due(node, draft, repair)
}

fn note_off(node: &NodeView, repair: &mut Repair, ordered_at: Timestamp, off_at: Timestamp) -> Next {
    let fences = node.policy.power_cycle.fence;
    let then = if fences { "; it is marked out of service, so that its pods and volumes move" } else { "" };
    repair.log(node.now(), Transition::PoweredOff, format!("the machine is off{then}"));
    // An earlier request may have booted it meanwhile.
    repair.old_boot.clone_from(&node.facts.boot_id);
    Next::Enter(Stage::Operating { ordered_at, fenced_until: fences.then(|| off_at + FENCE_FOR) })
}

/// The taint comes off before the machine is switched on, so that it never stands on a machine that runs.
fn is_fence_over(
    node: &NodeView,
    draft: &mut Draft,
    repair: &mut Repair,
    ordered_at: Timestamp,
    fenced_until: Option<Timestamp>,
) -> bool {
    let Some(until) = fenced_until else {
        draft.options.confirm.insert(Key::Node(node.name.clone()));
        let trying_since =
            repair.status.last_time_of(&Transition::Fenced).max(Some(node.context.snapshot.leading_since));
        return !node.facts.marks.has_fence() || trying_since.is_some_and(|since| node.due(since + UNFENCE_WITHIN));
    };
    draft.needs.insert(Need::Pods);
    let have_left = |on_node| pods::to_evict(on_node, pods::Tolerations::Honoured).next().is_none();
    let message = if node.has_rebooted(repair) {
        "the machine has been switched on by someone else".into()
    } else if node.facts.marks.has_fence() && node.pods().is_some_and(have_left) && !node.facts.has_attached_volumes {
        "its pods and volumes have been released".into()
    } else if node.due(until) {
        format!("not all of its pods and volumes were released in {FENCE_FOR}")
    } else {
        return false;
    };
    repair.log(node.now(), Transition::Fenced, message);
    repair.enter(Stage::Operating { ordered_at, fenced_until: None });
    false
}

/// Repeats the last request, or goes on to the next method.
fn send_more_if_due(node: &NodeView, draft: &mut Draft, repair: &mut Repair) -> Next {
    let Some(last) = repair.attempts().next_back().cloned().filter(|last| last.call != Call::PowerOn) else {
        return Next::Stay;
    };
    let has_time = !node.due(last.at + node.policy.reboot.method_timeout);
    let repeat_after = match last.outcome {
        Outcome::Deferred => Some(FIRST_RETRY.backoff(last.sends)),
        // A provider that can be asked says so if the request never arrived, and the outcome is then `Deferred`.
        Outcome::Unknown if !last.method.needs_lookup() => Some(operation::SHOWS_WITHIN.backoff(last.sends)),
        _ => None,
    };
    let repeat_at = repeat_after.filter(|_| has_time).map(|after| last.sent_at + after);
    let has_acted = last.may_have_acted();
    let is_due = match repeat_at {
        Some(at) => node.due(at) && !(has_acted && node.has_rebooted(repair)),
        None => !has_acted,
    };
    if !is_due {
        return Next::Stay;
    }
    draft.needs.insert(Need::Pods);
    if let Err(refusal) = check(Checkpoint::Send, node, draft, repair) {
        let Some(wait) = refusal.blocked.wait else { return Next::Stay };
        if has_acted || wait.reason == Reason::Unconfirmed {
            return Next::Stay;
        }
        let follows_a_step = repair.status.has_happened(&Transition::StepFailed);
        return match refusal.if_repairing {
            _ if follows_a_step => {
                let message = format!("the {} was called off: {}", repair.action.noun(), wait.message);
                Next::Fail(FailureKind::CalledOff.because(message))
            }
            IfRepairing::Interrupt => Next::Interrupt(wait.message),
            IfRepairing::Cancel => Next::Cancel(wait.message),
            IfRepairing::GiveUp | IfRepairing::CancelIfStable | IfRepairing::Hold => Next::GiveUp(wait.message),
        };
    }
    if repeat_at.is_none() {
        return try_next_method(node, draft, repair);
    }
    // The fresh lookup must still find the very machine that the first request was for.
    if methods::usable(node, repair.action, last.method, &repair.fault) == Ok(last.instance) {
        send::repeat(node, draft, repair);
    } else {
        draft.needs.extend(methods::lookups_due(node, repair.action));
    }
    Next::Stay
}

fn untried_method(node: &NodeView, repair: &Repair) -> Option<Method> {
    let mut methods = node.policy.step(repair.action).methods.iter().copied();
    methods.find(|method| repair.attempts().all(|earlier| earlier.method != *method))
}

fn try_next_method(node: &NodeView, draft: &mut Draft, repair: &mut Repair) -> Next {
    let (step, now) = (repair.action, node.now());
    while let Some(method) = untried_method(node, repair) {
        let call = match step {
            Step::Reset => Call::Reset,
            Step::Replace => Call::Replace,
            _ if method.abilities().shows_power => Call::PowerOff,
            _ => Call::PowerCycle,
        };
        let attempt = Attempt { method, call, at: now, sent_at: now, ..Attempt::default() };
        match methods::usable(node, step, method, &repair.fault) {
            Err(message) => repair.status.attempts.push(Attempt { outcome: Outcome::Skipped, message, ..attempt }),
            Ok(instance) => {
                repair.log(now, step.transition(), format!("{} ordered through {method}", step.noun()));
                send::send(node, draft, repair, Attempt { instance, ..attempt });
                return Next::Stay;
            }
        }
    }
    Next::FailStep(operation::describe_refusals(repair))
}
