//! Decides which of the nodes that ask for a reboot repair may begin it.

use super::checks::{self, Cause, Checkpoint, Question};
use super::draft::{Blocked, Candidacy, Need};
use super::repair::{self, pods};
use super::{Draft, NodeView, Slots, methods, records, slots};
use crate::api::OpenFault;
use crate::model::time::Period;
use crate::model::{Action, Phase, Reason, RepairStatus, Stage};

/// An agent that is alive usually answers within this time.
const USUAL_ANSWER: Period = Period::seconds(1);

/// How a node's turn has ended.
#[derive(PartialEq)]
enum Turn {
    /// Its repair has begun, or will as soon as its slots are stored.
    Admitted,
    /// Something is being read or written for it, so no other node in its pool goes first.
    Pending,
    /// It has asked for a witness a moment ago. It keeps its place, but not its slots.
    Asking,
    Waiting,
}

pub fn admit_repairs<'a>(nodes: &mut [(NodeView<'a>, Draft)], slots: &mut Slots<'a>) {
    let mut queue: Vec<_> = nodes.iter_mut().collect();
    // A retry goes first, and then the oldest fault.
    queue.sort_by_key(|(_, draft)| match &draft.candidacy {
        Some(Candidacy::Faults(due)) => due.first().map(|fault| fault.since),
        Some(Candidacy::Retry) | None => None,
    });
    for (node, draft) in queue {
        let turn = match draft.candidacy.take() {
            Some(Candidacy::Faults(due)) => try_admit(node, draft, &due, slots),
            Some(Candidacy::Retry) => try_admit_retry(node, draft, slots),
            None => Turn::Waiting,
        };
        if turn != Turn::Waiting {
            slots.reserve(node);
            draft.needs.insert(Need::Pods);
            draft.needs.extend(methods::lookups_due(node));
        }
        let has_claim = node.stored.is_some_and(|health| slots::has_unused_claim(node.context, node.name, health));
        if has_claim && matches!(turn, Turn::Asking | Turn::Waiting) {
            draft.spec.sequence += 1;
        }
    }
}

/// The first fault that passes every check is the one that is repaired. Each one before it waits for its own reason.
fn try_admit<'a>(node: &NodeView<'a>, draft: &mut Draft, due: &[OpenFault], slots: &mut Slots<'a>) -> Turn {
    let mut turn = Turn::Waiting;
    for fault in due {
        let question = Question::new(Checkpoint::Admit, node, &draft.spec, Cause::Fault(fault));
        let Err(refusal) = checks::run(&Question { slots: Some(slots), ..question }) else {
            return begin(node, draft, fault, slots);
        };
        if turn != Turn::Pending {
            turn = turn_after(node, &refusal.blocked).unwrap_or(turn);
        }
        draft.block(&fault.name, refusal.blocked);
    }
    turn
}

/// `None` if the node loses its place.
fn turn_after(node: &NodeView, blocked: &Blocked) -> Option<Turn> {
    let just_asked = || {
        blocked.needs.contains(&Need::Witness) || node.last_ask().is_some_and(|ask| !node.due(ask.at + USUAL_ANSWER))
    };
    match blocked.reason() {
        None => Some(Turn::Pending),
        Some(Reason::Unconfirmed) if just_asked() => Some(Turn::Asking),
        Some(_) => None,
    }
}

fn begin<'a>(node: &NodeView<'a>, draft: &mut Draft, fault: &OpenFault, slots: &mut Slots<'a>) -> Turn {
    if node.policy.dry_run {
        let message = "dry run: the node would have been marked, drained and rebooted";
        let status = records::inaction(node, &draft.spec, fault, Phase::DryRun, message);
        let status = RepairStatus { pods: pods::names_to_evict(node.pods().unwrap_or_default()), ..status };
        let record = records::of_inaction(node, &fault.name, Action::Reboot, status);
        draft.fault_mut(&fault.name).reboot_rehearsed = records::settle(node.context, record, &mut draft.effects);
        return Turn::Pending;
    }
    if let Some(id) = slots.claim(node) {
        repair::start(node, draft, id, &fault.name, fault.since);
    }
    Turn::Admitted
}

fn try_admit_retry<'a>(node: &NodeView<'a>, draft: &mut Draft, slots: &mut Slots<'a>) -> Turn {
    let Some(failed) = node.stored_repair() else { return Turn::Waiting };
    let question = Question::new(Checkpoint::Admit, node, &draft.spec, Cause::NeedsNoFault);
    let Err(refusal) = checks::run(&Question { repair: Some(failed), slots: Some(slots), ..question }) else {
        if let Some(id) = slots.claim(node) {
            repair::start(node, draft, id, &failed.fault, failed.status.fault_since);
        }
        return Turn::Admitted;
    };
    draft.needs.extend(refusal.blocked.needs);
    let Some(wait) = refusal.blocked.wait else { return Turn::Pending };
    draft.set_all_waits(Some(&wait));
    if let Some(Stage::Failed(failure)) = draft.spec.repair.as_mut().map(|repair| &mut repair.stage) {
        failure.retry_waits_for = format!("{}: {}", wait.reason, wait.message);
    }
    Turn::Waiting
}
