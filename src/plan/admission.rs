//! Decides which of the nodes that ask for a repair may begin it.

use super::checks::{self, Cause, Checkpoint, Question};
use super::draft::{Blocked, Candidacy, Need};
use super::repair::{self, Origin, pods};
use super::view::ANSWER_WITHIN;
use super::{Draft, NodeView, Slots, methods, records, slots};
use crate::api::OpenFault;
use crate::model::time::Period;
use crate::model::{Reason, Stage, Step};

/// An agent that is alive usually answers within this time.
const USUAL_ANSWER: Period = Period::seconds(1);

/// How a node's turn has ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    /// Its repair has begun, or will as soon as its slots are stored.
    Admitted,
    /// Something is being read or written for it, so no other node in its pool goes first.
    Pending,
    /// It has asked for a witness a moment ago. It keeps its place, but not its slots.
    Asking,
    /// Its witness may still come. Other faults go first, and requests do not.
    AwaitingWitness,
    Waiting,
}

pub fn admit_repairs<'a>(nodes: &mut [(NodeView<'a>, Draft)], slots: &mut Slots<'a>) {
    let mut queue: Vec<_> = nodes.iter_mut().collect();
    // A retry goes first, and then the oldest fault.
    queue.sort_by_key(|(_, draft)| match &draft.candidacy {
        Some(Candidacy::Faults(due)) => due.first().map(|fault| fault.since),
        Some(Candidacy::Retry) | None => None,
    });
    let mut awaiting_witness = Vec::new();
    for (node, draft) in queue {
        let turn = match draft.candidacy.take() {
            Some(Candidacy::Faults(due)) => try_admit(node, draft, &due, slots),
            Some(Candidacy::Retry) => try_admit_retry(node, draft, slots),
            None => Turn::Waiting,
        };
        keep_turn(node, draft, turn, slots);
        if turn == Turn::AwaitingWitness {
            awaiting_witness.push(*node);
        }
    }
    awaiting_witness.iter().for_each(|node| slots.reserve(node));
}

pub(super) fn keep_turn<'a>(node: &NodeView<'a>, draft: &mut Draft, turn: Turn, slots: &mut Slots<'a>) {
    draft.has_turn = matches!(turn, Turn::Admitted | Turn::Pending);
    if draft.has_turn || turn == Turn::Asking {
        slots.reserve(node);
        draft.needs.insert(Need::Pods);
        draft.needs.extend(methods::lookups_due(node, Step::Reboot));
    }
}

pub fn give_back_unused_claims(nodes: &mut [(NodeView, Draft)]) {
    for (node, draft) in nodes.iter_mut().filter(|(_, draft)| !draft.has_turn) {
        if node.stored.is_some_and(|health| slots::has_unused_claim(node.context, node.name, health)) {
            draft.spec.sequence += 1;
        }
    }
}

/// The first fault that passes every check is the one that is repaired. Each one before it waits for its own reason.
fn try_admit<'a>(node: &NodeView<'a>, draft: &mut Draft, due: &[OpenFault], slots: &mut Slots<'a>) -> Turn {
    let mut turn = Turn::Waiting;
    for fault in due {
        let question = Question::new(Checkpoint::Admit, node, &draft.spec, Cause::Fault(fault));
        let origin = Origin { fault: &fault.name, since: fault.since, action: question.action, requester: None };
        let Err(refusal) = checks::run(&Question { slots: Some(slots), ..question }) else {
            if node.policy.dry_run {
                draft.fault_mut(&fault.name).reboot_rehearsed = rehearse(node, draft, origin);
                return Turn::Pending;
            }
            return begin(node, draft, origin, slots);
        };
        turn = best_turn(turn, node, &refusal.blocked);
        draft.block(&fault.name, refusal.blocked);
    }
    turn
}

/// The better of a turn so far and the one that follows from this refusal.
pub(super) fn best_turn(so_far: Turn, node: &NodeView, blocked: &Blocked) -> Turn {
    let has_asked_within = |period| node.last_ask().is_some_and(|ask| !node.due(ask.at + period));
    match blocked.reason() {
        _ if so_far == Turn::Pending => so_far,
        None => Turn::Pending,
        Some(Reason::Unconfirmed) if blocked.needs.contains(&Need::Witness) || has_asked_within(USUAL_ANSWER) => {
            Turn::Asking
        }
        Some(Reason::Unconfirmed) if so_far == Turn::Waiting && has_asked_within(ANSWER_WITHIN) => {
            Turn::AwaitingWitness
        }
        Some(_) => so_far,
    }
}

/// Records what a dry run would have done. Returns whether that record is stored.
pub(super) fn rehearse(node: &NodeView, draft: &mut Draft, origin: Origin) -> bool {
    let pods = pods::names_to_evict(node.pods().unwrap_or_default(), origin.tolerations());
    let record = records::of_dry_run(node, &draft.spec, origin, pods);
    records::settle(node.context, record, &mut draft.effects)
}

pub(super) fn begin<'a>(node: &NodeView<'a>, draft: &mut Draft, origin: Origin, slots: &mut Slots<'a>) -> Turn {
    if let Some(id) = slots.claim(node, origin.action) {
        repair::start(node, draft, id, origin);
    }
    Turn::Admitted
}

fn try_admit_retry<'a>(node: &NodeView<'a>, draft: &mut Draft, slots: &mut Slots<'a>) -> Turn {
    let Some(failed) = node.stored_repair() else { return Turn::Waiting };
    let (fault, since) = (&failed.fault, failed.status.fault_since);
    // A repair that had gone beyond its reboot is tried again from its gentlest step.
    let starts_over = failed.action.is_beyond_reboot() && node.policy.first_step(fault).is_some();
    let action = if starts_over { methods::first_step(node, fault) } else { failed.action };
    let question = Question::of_repair(Checkpoint::Admit, node, &draft.spec, Cause::NeedsNoFault, failed);
    let Err(refusal) = checks::run(&Question { action, slots: Some(slots), ..question }) else {
        return begin(node, draft, Origin { fault, since, action, requester: None }, slots);
    };
    draft.needs.extend(refusal.blocked.needs);
    let Some(wait) = refusal.blocked.wait else { return Turn::Pending };
    draft.set_all_waits(Some(&wait));
    if let Some(Stage::Failed(failure)) = draft.spec.repair.as_mut().map(|repair| &mut repair.stage) {
        failure.retry_waits_for = format!("{}: {}", wait.reason, wait.message);
    }
    Turn::Waiting
}
