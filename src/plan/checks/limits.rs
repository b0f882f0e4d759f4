//! Checks on how often, when and how many at a time. `nodemend retry` lifts the cooldown and the daily limits once.

use jiff::Timestamp;

use super::{Cause, Question};
use crate::api::{NodeHealthSpec, RepairPoolSpec};
use crate::model::text::clock;
use crate::model::time::Period;
use crate::model::{Likeness, Reason, Repair, Step};
use crate::plan::draft::Blocked;
use crate::plan::repair::deadline;
use crate::plan::requests::Requester;

/// When a daily limit next allows one more, if it has ever been reached. `times` are oldest first.
pub fn limit_reached_until(times: impl DoubleEndedIterator<Item = Timestamp>, limit: usize) -> Option<Timestamp> {
    times.rev().nth(limit - 1).map(|at| at + Period::DAY)
}

fn check_daily_limit(question: &Question, mut times: Vec<Timestamp>, limit: usize, key: &str) -> Result<(), Blocked> {
    times.sort_unstable();
    match limit_reached_until(times.into_iter(), limit) {
        Some(until) if !question.spec.retry && !question.node.due(until) => {
            let message = format!(
                "limits.{key} ({limit}) is reached until {}; look for the cause, then `nodemend retry {}` allows one more",
                clock(until),
                question.node.name
            );
            Err(Blocked::because(Reason::RebootLimitReached, message))
        }
        _ => Ok(()),
    }
}

/// The node's own record, and those that its machine has left under other names.
fn records<'a>(&Question { node, spec, .. }: &Question<'a>) -> impl Iterator<Item = &'a NodeHealthSpec> {
    let is_same = |absent: &&NodeHealthSpec| {
        absent.machine.as_ref().is_some_and(|machine| machine.compare(&node.facts.machine) == Likeness::Same)
    };
    node.context.absent.iter().copied().filter(is_same).chain([spec])
}

/// A step can fail just after its last request. Neither a retry nor the next step may strike the machine while it boots.
pub(super) fn last_request_is_over(&Question { node, repair, .. }: &Question) -> Result<(), Blocked> {
    let has_failed = |repair: &&Repair| repair.failure().is_some() || repair.next_step().is_some();
    match repair.filter(has_failed).and_then(|failed| deadline::for_the_last_request(node, failed)) {
        Some(until) if !node.due(until) => {
            let message = format!("the machine may be booting; its reboot.methodTimeout ends at {}", clock(until));
            Err(Blocked::because(Reason::Cooldown, message))
        }
        _ => Ok(()),
    }
}

pub(super) fn within_daily_limit(question: &Question) -> Result<(), Blocked> {
    let times = records(question).flat_map(|spec| spec.disruptions.iter().copied()).collect();
    let limit = question.node.context.policy.limits.reboots_per_node_per_day;
    check_daily_limit(question, times, limit, "rebootsPerNodePerDay")
}

fn is_urgent(question: &Question) -> bool {
    question.requester().is_some_and(Requester::is_urgent)
}

pub(super) fn cooled_down(question: &Question) -> Result<(), Blocked> {
    let node = question.node;
    let last_repair = records(question).filter_map(|spec| spec.cooldown_from).max();
    match last_repair.map(|ended_at| ended_at + node.policy.reboot.cooldown) {
        Some(until) if !question.spec.retry && !is_urgent(question) && !node.due(until) => {
            let message = format!(
                "the node was rebooted lately; reboot.cooldown ends at {}, or `nodemend retry {}` skips it",
                clock(until),
                node.name
            );
            Err(Blocked::because(Reason::Cooldown, message))
        }
        _ => Ok(()),
    }
}

/// While repairs are being admitted, the draft of the pool is newer than the stored one.
fn pool<'a>(&Question { node, repair, slots, .. }: &Question<'a>) -> Option<&'a RepairPoolSpec> {
    match slots {
        Some(slots) => Some(slots.pool(&node.facts.pool)),
        None => node.context.snapshot.pool(&repair?.pool),
    }
}

pub(super) fn pool_not_blocked(question: &Question) -> Result<(), Blocked> {
    let Some(pool) = pool(question) else { return Ok(()) };
    let Some(block) = pool.blocks.iter().find(|block| block.node != *question.node.name) else { return Ok(()) };
    let message = format!(
        "the repair of {} failed; fix or delete that node, or run `nodemend unblock {}`",
        block.node, pool.pool
    );
    Err(Blocked::because(Reason::PoolBlocked, message).for_the_pool())
}

pub(super) fn pool_within_daily_limit(question: &Question) -> Result<(), Blocked> {
    let times = pool(question).into_iter().flat_map(|pool| &pool.failures).map(|failure| failure.at).collect();
    let limit = question.node.context.policy.pool(&question.node.facts.pool).limits.failures_per_pool_per_day;
    check_daily_limit(question, times, limit, "failuresPerPoolPerDay").map_err(Blocked::for_the_pool)
}

pub(super) fn in_window(question: &Question) -> Result<(), Blocked> {
    let node = question.node;
    match node.policy.reboot.windows.iter().filter_map(|window| window.next_open(node.now())).min() {
        Some(opens) if !is_urgent(question) && !node.due(opens) => {
            let message = format!("the next of reboot.windows opens at {}", clock(opens));
            Err(Blocked::because(Reason::OutsideWindow, message).for_the_pool())
        }
        _ => Ok(()),
    }
}

/// An approval covers the faults that began before it. The retry of a failed repair is an operator's word in itself.
/// A request is not, because the right to make one must not be a way round the approval.
pub(super) fn approved(question: &Question) -> Result<(), Blocked> {
    let Question { node, spec, .. } = question;
    let covered = match question.cause {
        Cause::Fault(fault) => spec.approved_at.is_some_and(|at| at >= fault.since),
        Cause::Request(by) => spec.requests.as_ref().is_some_and(|it| it.approved == by.approval(node.facts)),
        Cause::Cleared | Cause::NeedsNoFault | Cause::NotBack => true,
    };
    // A later step must not be a way round this approval either. One that asks for its own needs no other.
    let has_its_own = question.action.is_beyond_reboot() && node.policy.step(question.action).approval;
    if covered || has_its_own || question.action == Step::Drain || !node.policy.reboot.approval || node.policy.dry_run {
        return Ok(());
    }
    let message = format!("reboot.approval is on; `nodemend approve {}` lets it go ahead", node.name);
    Err(Blocked::because(Reason::AwaitingApproval, message))
}

pub(super) fn place_free(&Question { node, slots, action, .. }: &Question) -> Result<(), Blocked> {
    match slots {
        Some(slots) if action == Step::Drain => Ok(slots.check_room_for(node)?),
        _ => Ok(()),
    }
}

pub(super) fn slots_free(question: &Question) -> Result<(), Blocked> {
    let Question { node, slots, .. } = question;
    let (slots, repair) = slots.zip(node.next_repair()).ok_or_else(|| Blocked::for_a_moment().for_the_pool())?;
    let mut free = slots.check_free_for(node, &repair);
    if question.requester().is_some() {
        free = free.and_then(|()| slots.check_none_is_ahead(node, &repair));
    }
    free.map_err(|wait| Blocked { concerns_pool: wait.reason != Reason::ControlPlane, ..wait.into() })
}
