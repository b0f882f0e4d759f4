//! When each stage must end. Only `Failed` and `Parked` have no deadline, because they wait for a person.

use jiff::Timestamp;

use super::send;
use crate::api::NodeHealthSpec;
use crate::model::time::Period;
use crate::model::{Attempt, HookState, Method, NextStep, Pace, Repair, Step};
use crate::plan::view::ANSWER_WITHIN;
use crate::plan::{NodeView, PlanContext};
use crate::policy::PoolPolicy;

/// Time for the writes and the witnesses around a drain.
const MARGIN: Period = Period::minutes(5);

/// By this time the reboot is ordered or the repair is cancelled, however often it was held or its fault flickered.
/// It leaves room for the hooks, the longest drain and the longest hold.
pub fn for_the_order(policy: &PoolPolicy, repair: &Repair) -> Timestamp {
    let after_hooks = policy.hooks.before_drain.iter().fold(repair.status.started_at, |at, hook| at + hook.timeout);
    after_hooks + policy.drain.max_timeout + policy.drain.max_timeout + MARGIN
}

/// When the time of the hook that is running is up.
pub fn for_the_hook(policy: &PoolPolicy, repair: &Repair) -> Option<Timestamp> {
    let run = repair.status.hooks.iter().find(|run| run.state == HookState::Running)?;
    Some(run.started_at + policy.hooks.at(run.point).iter().find(|hook| hook.name == run.name)?.timeout)
}

/// When a repair that is not moving is cancelled, unless it moves again first.
pub fn for_a_standstill(policy: &PoolPolicy, pace: Pace) -> Option<Timestamp> {
    match pace {
        Pace::Going => None,
        Pace::Held { since } => Some(since + policy.drain.max_timeout),
        Pace::Clear { since } => Some(since + policy.verify.stable_for),
    }
}

/// By this time a step beyond the reboot is ordered or given up.
pub fn for_the_next_step(policy: &PoolPolicy, next: &NextStep) -> Timestamp {
    let checks_take = policy.drain.max_timeout + policy.reboot.method_timeout;
    next.since + if next.awaits_approval { Period::DAY } else { checks_take }
}

/// When the attempt's time is up.
pub fn for_the_method(node: &NodeView, attempt: &Attempt) -> Timestamp {
    last_act(node, attempt) + node.policy.reboot.method_timeout
}

/// When the method may last have set off a reboot. Its time counts from there, so that the next method does not strike
/// a machine that is booting.
fn last_act(node: &NodeView, attempt: &Attempt) -> Timestamp {
    if !attempt.may_have_acted() {
        return attempt.at;
    }
    if attempt.method != Method::Agent {
        return attempt.sent_at;
    }
    // An older agent does not announce its steps.
    let can_announce = node.last_report().is_some_and(|report| report.abilities.is_some());
    if can_announce { last_heard(attempt) } else { last_unannounced_step(node, attempt) }
}

fn last_heard(attempt: &Attempt) -> Timestamp {
    attempt.replied_at.unwrap_or(attempt.sent_at)
}

/// An agent that does not announce its steps takes them all within one `methodTimeout`.
fn last_unannounced_step(node: &NodeView, attempt: &Attempt) -> Timestamp {
    last_heard(attempt) + node.policy.reboot.method_timeout
}

/// Until when a request of the step that has failed may still be rebooting the machine.
pub fn for_the_last_request(node: &NodeView, failed: &Repair) -> Option<Timestamp> {
    // The requests of a repair that was rebuilt from its marks are not known. The last may have gone out just before.
    if failed.is_rebuilt() {
        return Some(failed.status.started_at + node.policy.reboot.method_timeout);
    }
    let unanswered = failed.attempts().filter(|it| it.may_have_acted() && !node.has_rebooted(failed));
    let is_over_at = |attempt: &Attempt| {
        if attempt.method == Method::Agent && !send::agent_must_announce_steps(node) {
            last_unannounced_step(node, attempt) + node.policy.reboot.method_timeout
        } else {
            for_the_method(node, attempt)
        }
    };
    unanswered.map(is_over_at).max()
}

/// How long a controller must have listened before the absence of a notification means anything.
pub fn listening_time(context: &PlanContext, policy: &PoolPolicy) -> Period {
    context.policy.alerts.fresh_for.min(policy.verify.quiet_for)
}

/// By this time the node must be back and show no fault. A controller that took over meanwhile listens before it judges,
/// because the node may have recovered while nobody could hear it.
pub fn for_recovery(context: &PlanContext, policy: &PoolPolicy, step: Step, ordered_at: Timestamp) -> Timestamp {
    let deadline = ordered_at + policy.step(step).timeout;
    match context.snapshot.leading_since {
        took_over if took_over > ordered_at => deadline.max(took_over + listening_time(context, policy)),
        _ => deadline,
    }
}

/// The longest quiet time among the faults that the reboot was to cure: its own, and any whose alert fired meanwhile.
pub fn quiet_time(policy: &PoolPolicy, spec: &NodeHealthSpec, repair: &Repair) -> Period {
    let during_the_repair = spec.alerts.iter().filter(|alert| alert.seen_at >= repair.status.started_at);
    let others =
        during_the_repair.filter_map(|alert| policy.fault(&alert.fault).filter(|it| it.reboot_after.0.is_some()));
    others.filter_map(|fault| fault.quiet_for).fold(policy.quiet_for(&repair.fault), Ord::max)
}

/// A node that was clear in time has until then to prove that it stays so.
pub fn for_the_proof(
    context: &PlanContext,
    policy: &PoolPolicy,
    quiet_time: Period,
    recovery_deadline: Timestamp,
) -> Timestamp {
    let longest_wait = quiet_time.max(policy.verify.stable_for);
    recovery_deadline + longest_wait + listening_time(context, policy) + ANSWER_WITHIN
}
