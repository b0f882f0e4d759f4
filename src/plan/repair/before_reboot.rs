//! The stages before the reboot. Each runs the table of checks on every pass, and can be held or cancelled.

use super::hooks::{self, Hooks};
use super::{Next, check, count_in_daily_limit, deadline, drain as draining, marks, next_step, pods, reboot};
use crate::model::text::clock;
use crate::model::time::Period;
use crate::model::{FailureKind, HookPoint, Pace, Repair, Stage, Step, Transition, Uid};
use crate::plan::checks::{Checkpoint, IfRepairing, Refusal};
use crate::plan::draft::Need;
use crate::plan::{Draft, NodeView, methods};

/// What the checks allow in this pass.
enum Allowed {
    GoOn,
    /// Nothing is done now. The repair keeps its stage, at this pace.
    Wait(Pace),
    Leave(Next),
}

pub(super) fn mark(node: &NodeView, draft: &mut Draft, repair: &mut Repair, pace: Pace) -> Next {
    if marks::have_landed(node, repair) {
        let purpose = match repair.request {
            Some(_) => format!("a requested {}", repair.action.noun()),
            None => format!("repair of {}", repair.fault),
        };
        let message = format!("marked for {purpose}; pods to evict: {}", repair.status.pods.len());
        repair.marks.seen_at = Some(node.now());
        repair.log(node.now(), Transition::Marked, message);
        if repair.has_hooks_first {
            repair.enter(Stage::BeforeDrain { pace: Pace::Going });
            return run_hooks(node, draft, repair, Pace::Going);
        }
        repair.enter(Stage::Draining { pace: Pace::Going, recent_pods: None });
        return drain(node, draft, repair, Pace::Going, None);
    }
    if node.has_rebooted(repair) {
        return Next::Cancel("the node rebooted before it was marked".into());
    }
    if node.facts.marks.early_cordon && !node.facts.marks.is_cordoned() {
        return Next::Interrupt("someone uncordoned the node".into());
    }
    match allowed(Checkpoint::Mark, node, draft, repair, pace) {
        Allowed::GoOn if pace == Pace::Going => {
            marks::put_on(node, draft, repair);
            Next::Stay
        }
        Allowed::GoOn => Next::Enter(Stage::Marking { pace: Pace::Going }),
        Allowed::Wait(pace) => Next::Enter(Stage::Marking { pace }),
        Allowed::Leave(next) => next,
    }
}

pub(super) fn run_hooks(node: &NodeView, draft: &mut Draft, repair: &mut Repair, pace: Pace) -> Next {
    match allowed(Checkpoint::Evict, node, draft, repair, pace) {
        Allowed::GoOn => {}
        Allowed::Wait(pace) => return Next::Enter(Stage::BeforeDrain { pace }),
        Allowed::Leave(next) => return next,
    }
    match hooks::run(HookPoint::BeforeDrain, node, draft, repair) {
        Hooks::Running => Next::Enter(Stage::BeforeDrain { pace: Pace::Going }),
        // Nothing is known to be wrong with a node that was only asked for, so it goes back into service.
        Hooks::Failed(cause) if repair.request.is_some() => Next::GiveUp(cause),
        Hooks::Failed(cause) => Next::Fail(FailureKind::HookFailed.because(cause)),
        Hooks::Passed => {
            let (on_node, tolerations) = (node.pods().unwrap_or_default(), pods::Tolerations::of(repair));
            repair.drain_deadline = node.now() + pods::drain_time(&node.policy.drain, on_node, tolerations);
            Next::Enter(Stage::Draining { pace: Pace::Going, recent_pods: None })
        }
    }
}

pub(super) fn drain(
    node: &NodeView,
    draft: &mut Draft,
    repair: &mut Repair,
    pace: Pace,
    recent_pods: Option<Vec<Uid>>,
) -> Next {
    let allowed = allowed(Checkpoint::Evict, node, draft, repair, pace);
    // Time in which no pod could be evicted is not drain time.
    if let Pace::Held { since } | Pace::Clear { since } = pace
        && !matches!(allowed, Allowed::Wait(same) if same == pace)
    {
        repair.drain_deadline = repair.drain_deadline + Period::between(since, node.now());
    }
    match allowed {
        Allowed::GoOn => draining::evict_pods(node, draft, repair, recent_pods),
        Allowed::Wait(pace) => Next::Enter(Stage::Draining { pace, recent_pods }),
        Allowed::Leave(next) => next,
    }
}

pub(super) fn order_reboot(node: &NodeView, draft: &mut Draft, repair: &mut Repair, pace: Pace) -> Next {
    if repair.action == Step::Drain {
        return Next::Park("the node is left drained".into());
    }
    if repair.action.is_beyond_reboot() {
        return next_step::enter(node, repair.action, String::new());
    }
    match allowed(Checkpoint::Send, node, draft, repair, pace) {
        Allowed::GoOn => {
            count_in_daily_limit(&mut draft.spec, repair, node.now());
            repair.enter(Stage::Rebooting { ordered_at: node.now() });
            reboot::try_next_method(node, draft, repair)
        }
        Allowed::Wait(pace) => Next::Enter(Stage::Drained { pace }),
        Allowed::Leave(next) => next,
    }
}

fn allowed(at: Checkpoint, node: &NodeView, draft: &mut Draft, repair: &mut Repair, pace: Pace) -> Allowed {
    let now = node.now();
    draft.needs.insert(Need::Pods);
    draft.needs.extend(methods::lookups_due(node, repair.action));
    let refusal = check(at, node, draft, repair).err();
    let interrupted = refusal.as_ref().is_some_and(|refusal| refusal.if_repairing == IfRepairing::Interrupt);
    if node.has_rebooted(repair) && !interrupted && repair.action == Step::Reboot {
        repair.stop_hooks(now);
        count_in_daily_limit(&mut draft.spec, repair, now);
        repair.log(now, Transition::Rebooted, "the node rebooted by itself, so no reboot is ordered");
        return Allowed::Leave(Next::Enter(Stage::Verifying { ordered_at: now, clear_since: None }));
    }
    let allowed = match refusal {
        Some(refusal) => after_refusal(node, draft, repair, pace, refusal),
        None => {
            draft.set_all_waits(None);
            Allowed::GoOn
        }
    };
    let limit = deadline::for_the_order(node.policy, repair);
    if !matches!(allowed, Allowed::Leave(_)) && node.due(limit) {
        return Allowed::Leave(Next::GiveUp(format!("it had not reached its reboot by {}", clock(limit))));
    }
    allowed
}

fn after_refusal(node: &NodeView, draft: &mut Draft, repair: &mut Repair, pace: Pace, refusal: Refusal) -> Allowed {
    let Some(wait) = refusal.blocked.wait else { return Allowed::Wait(pace) };
    let (pace, cause) = match refusal.if_repairing {
        IfRepairing::Interrupt => return Allowed::Leave(Next::Interrupt(wait.message)),
        IfRepairing::Cancel => return Allowed::Leave(Next::Cancel(wait.message)),
        IfRepairing::GiveUp => return Allowed::Leave(Next::GiveUp(wait.message)),
        // Nothing is gained by watching a node that has not been marked.
        IfRepairing::CancelIfStable if repair.marks.seen_at.is_none() => {
            return Allowed::Leave(Next::Cancel(wait.message));
        }
        IfRepairing::CancelIfStable => {
            repair.status.message = "the fault has cleared; evictions have stopped".into();
            let since = if let Pace::Clear { since } = pace { since } else { node.now() };
            (Pace::Clear { since }, wait.message)
        }
        IfRepairing::Hold => {
            repair.status.message = format!("held: {}: {}", wait.reason, wait.message);
            draft.set_all_waits(Some(&wait));
            let since = if let Pace::Held { since } = pace { since } else { node.now() };
            (Pace::Held { since }, format!("it was held for {}: {}", node.policy.drain.max_timeout, wait.reason))
        }
    };
    match deadline::for_a_standstill(node.policy, pace) {
        Some(limit) if node.due(limit) => Allowed::Leave(Next::GiveUp(cause)),
        _ => Allowed::Wait(pace),
    }
}
