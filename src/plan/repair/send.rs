//! One request to a method: storing the intent, sending it, and learning what came of it.

use jiff::Timestamp;

use crate::api::{RebootOrder, pool_object};
use crate::model::time::Period;
use crate::model::{Attempt, Call, Method, OperationStatus, Outcome, ProviderRequest, Repair, Reply, Target};
use crate::plan::methods::{ASK_CLOUD_EVERY, ORDER_LIFE};
use crate::plan::view::ANSWER_WITHIN;
use crate::plan::{Draft, Effect, Key, NodeView, requests};

/// With no reply by then, the controller that sent the request is gone.
pub(super) const REPLY_LOST: Period = Period::seconds(15);

/// The request goes out only if the write that stores this attempt succeeds.
pub(super) fn send(node: &NodeView, draft: &mut Draft, repair: &mut Repair, attempt: Attempt) {
    let attempt = store_intent(repair, attempt, node.now());
    confirm_afresh(node, draft, repair);
    if attempt.method == Method::Agent {
        draft.spec.reboot_order = Some(agents_order(node, repair, &attempt));
    } else {
        draft.spec.reboot_order = None;
        draft.options.then = Some(Box::new(ProviderRequest { target: target(node, repair), attempt }));
    }
}

pub(super) fn store_intent(repair: &mut Repair, attempt: Attempt, now: Timestamp) -> Attempt {
    let attempt =
        Attempt { sent_at: now, sends: attempt.sends + 1, outcome: Outcome::Sent, finished: false, ..attempt };
    repair.status.attempts.push(attempt.clone());
    attempt
}

pub(super) fn repeat(node: &NodeView, draft: &mut Draft, repair: &mut Repair) {
    if let Some(attempt) = repair.status.attempts.pop() {
        send(node, draft, repair, attempt);
    }
}

/// Nothing is rebooted on a stale snapshot: the boot ID, the marks, the pauses, the request and the peers are read again.
fn confirm_afresh(node: &NodeView, draft: &mut Draft, repair: &Repair) {
    let confirm = &mut draft.options.confirm;
    confirm.extend([Key::Node(node.name.clone()), Key::Cluster]);
    confirm.extend([&repair.pool, &node.facts.pool].map(|pool| Key::Pool(pool_object(pool))));
    confirm.extend(requests::key_of(repair));
    if node.facts.role.is_control_plane() {
        let peers = node.context.snapshot.nodes.iter().filter(|(_, peer)| peer.value.role.is_control_plane());
        confirm.extend(peers.map(|(name, _)| Key::Node(name.clone())));
    }
}

pub(super) fn target(node: &NodeView, repair: &Repair) -> Target {
    Target {
        id: repair.id.clone(),
        boot_id: repair.old_boot.clone(),
        pool: repair.pool.clone(),
        fault: repair.fault.clone(),
        ..Target::of(node.name, node.facts, repair.action)
    }
}

fn agents_order(node: &NodeView, repair: &Repair, attempt: &Attempt) -> Box<RebootOrder> {
    Box::new(RebootOrder {
        repair: repair.id.clone(),
        fault: repair.fault.clone(),
        node_uid: node.facts.uid.clone(),
        boot_id: repair.old_boot.clone(),
        expires_at: attempt.sent_at + ORDER_LIFE,
        announce_steps: agent_must_announce_steps(node),
    })
}

/// It must if another method may follow it.
pub(super) fn agent_must_announce_steps(node: &NodeView) -> bool {
    node.policy.reboot.methods.last() != Some(&Method::Agent)
}

/// An order goes on acting after it is given: the agent tries harder ways to reboot for as long as the order stands.
pub(super) fn agent_has_order(repair: &Repair) -> bool {
    let is_order =
        |last: &Attempt| last.method == Method::Agent && matches!(last.outcome, Outcome::Sent | Outcome::Accepted);
    repair.status.attempts.last().is_some_and(is_order)
}

/// The agent claims an order by a write to the same object, so an order that is withdrawn unclaimed has done nothing.
pub(super) fn withdraw_agents_order(node: &NodeView, draft: &mut Draft, repair: &mut Repair) {
    draft.spec.reboot_order = None;
    if repair.status.attempts.last().is_some_and(|last| last.method == Method::Agent && last.outcome == Outcome::Sent) {
        let answer = OperationStatus::new(Outcome::Refused, "the order was withdrawn before the agent took it");
        note_outcome(repair, answer, node.now());
    }
}

/// Puts back the order of the last attempt, which `renewed` replaces.
pub(super) fn put_agents_order_back(node: &NodeView, draft: &mut Draft, repair: &mut Repair, renewed: Attempt) {
    draft.spec.reboot_order = Some(agents_order(node, repair, &renewed));
    repair.status.attempts.pop();
    repair.status.attempts.push(renewed);
    confirm_afresh(node, draft, repair);
}

/// Enters in the last attempt whatever has been heard of it.
pub(super) fn follow_last_request(node: &NodeView, draft: &mut Draft, repair: &mut Repair) {
    let Some(attempt) = repair.status.attempts.last().cloned() else { return };
    if attempt.method == Method::Agent {
        return follow_agent(node, draft, repair, &attempt);
    }
    let reply = node.context.snapshot.replies.get(node.name).filter(|reply| reply.sent_at == attempt.sent_at);
    match reply {
        Some(reply) if attempt.outcome == Outcome::Sent || is_news(reply, &attempt) => {
            note_outcome(repair, reply.answer.clone(), reply.at);
        }
        None if attempt.outcome == Outcome::Sent && node.due(attempt.sent_at + REPLY_LOST) => {
            note_outcome(repair, OperationStatus::new(Outcome::Unknown, "the reply was lost"), node.now());
        }
        _ if attempt.method.needs_lookup() => poll(node, draft, repair, attempt, reply),
        _ => {}
    }
}

pub(super) fn is_news(reply: &Reply, attempt: &Attempt) -> bool {
    let OperationStatus { outcome, message, progress, is_final, .. } = &reply.answer;
    Some(reply.at) > attempt.replied_at
        && (outcome, message, progress, is_final)
            != (&attempt.outcome, &attempt.message, &attempt.progress, &attempt.finished)
}

fn follow_agent(node: &NodeView, draft: &mut Draft, repair: &mut Repair, attempt: &Attempt) {
    // The report may be from before the Node registered again, and its claim still counts.
    let report = node.stored.and_then(|health| health.agent.as_ref()).filter(|report| report.claimed == repair.id);
    match report {
        Some(report) if attempt.outcome == Outcome::Sent => {
            repair.status.evidence.extend(report.evidence.iter().cloned());
            note_outcome(repair, OperationStatus::new(Outcome::Accepted, "the agent took the order"), node.now());
        }
        Some(report) if report.reboot_step > attempt.agent_step => {
            repair.status.attempts.pop();
            let announced = Attempt { agent_step: report.reboot_step, replied_at: Some(node.now()), ..attempt.clone() };
            repair.status.attempts.push(announced);
        }
        None if attempt.outcome == Outcome::Sent && node.due(attempt.sent_at + ANSWER_WITHIN) => {
            draft.spec.reboot_order = None;
            let message = format!("the agent did not take the order within {ANSWER_WITHIN}");
            note_outcome(repair, OperationStatus::new(Outcome::Refused, message), node.now());
        }
        _ => {}
    }
}

/// A cloud has no idempotency key, so a request is followed through its job or its instance, and is never repeated.
fn poll(node: &NodeView, draft: &mut Draft, repair: &Repair, attempt: Attempt, reply: Option<&Reply>) {
    let is_open =
        attempt.outcome == Outcome::Unknown || attempt.outcome == Outcome::Accepted && !attempt.job.is_empty();
    let may_learn_more = is_open && reply.is_none_or(|reply| !reply.answer.is_final);
    if may_learn_more && node.due(reply.map_or(attempt.sent_at, |reply| reply.at) + ASK_CLOUD_EVERY) {
        draft.effects.push(Effect::AskCloud(Box::new(ProviderRequest { target: target(node, repair), attempt })));
    }
}

pub(super) fn note_outcome(repair: &mut Repair, answer: OperationStatus, at: Timestamp) {
    let Some(attempt) = repair.status.attempts.last_mut() else { return };
    attempt.uncertain |= answer.outcome == Outcome::Unknown || answer.may_have_acted;
    attempt.outcome = answer.outcome;
    attempt.message = answer.message;
    attempt.progress = answer.progress;
    attempt.replied_at = Some(at);
    attempt.request_id = answer.request_id;
    attempt.job = answer.job;
    attempt.finished = answer.is_final;
    let (call, step) = (attempt.call, attempt.call.step());
    let said = format!("{}: {}", attempt.label(), attempt.summary());
    repair.status.evidence.extend(answer.log.iter().map(|line| format!("{step} Job: {line}")));
    let awaited = match call {
        Call::Reboot | Call::PowerCycle | Call::PowerOn => "a new boot ID",
        Call::PowerOff => "the machine to be off",
        Call::Reset => "the machine to join again",
        Call::Replace => "a new node to take its place",
    };
    repair.status.message =
        if answer.outcome == Outcome::Accepted { format!("waiting for {awaited} ({said})") } else { said };
}
