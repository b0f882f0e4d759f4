//! Follows a power cycle, a reset or a replacement that has been ordered. Nothing here needs the machine's Node, which
//! such a step may well delete.

use jiff::Timestamp;

use super::{deadline, send};
use crate::model::time::Period;
use crate::model::{
    Attempt, Call, FailureKind, FailureReason, Node, NodeName, OperationStatus, Outcome, ProviderRequest, Repair,
    Stage, Target, Transition,
};
use crate::plan::methods::ASK_CLOUD_EVERY;
use crate::plan::{Effect, PlanContext};

/// A provider may take this long to show a request that it has received. Only then can it show that none arrived.
/// It is longer than `SEND_WITHIN` and `CALL_TIMEOUT` together.
pub(super) const SHOWS_WITHIN: Period = Period::seconds(20);
/// Switching on a machine that is on does no harm, so that is asked for until the machine is seen on.
const POWER_ON_EVERY: Period = Period::seconds(30);

/// Enters in the last attempt whatever has been heard of it, and asks its provider if there may be more to learn.
pub fn follow(context: &PlanContext, target: &Target, repair: &mut Repair, effects: &mut Vec<Effect>) {
    let Some(attempt) = repair.attempts().next_back().cloned() else { return };
    let reply = context.snapshot.replies.get(&target.node).filter(|reply| reply.sent_at == attempt.sent_at);
    match reply {
        _ if attempt.finished => {}
        Some(reply) if attempt.outcome == Outcome::Sent || send::is_news(reply, &attempt) => {
            send::note_outcome(repair, reply.answer.clone(), reply.at);
        }
        None if attempt.outcome == Outcome::Sent && !context.due(attempt.sent_at + send::REPLY_LOST) => {}
        None if attempt.outcome == Outcome::Sent => {
            send::note_outcome(repair, OperationStatus::new(Outcome::Unknown, "the reply was lost"), context.now);
        }
        _ if attempt.method.needs_lookup() && (attempt.may_have_acted() || attempt.call == Call::PowerOn) => {
            let patience = if attempt.outcome == Outcome::Accepted { Period::ZERO } else { SHOWS_WITHIN };
            let last_heard = reply.map_or(attempt.sent_at, |reply| reply.at);
            if context.due((last_heard + ASK_CLOUD_EVERY).max(attempt.sent_at + patience)) {
                effects.push(Effect::AskCloud(Box::new(ProviderRequest { target: target.clone(), attempt })));
            }
        }
        _ => {}
    }
}

/// The last attempt at the present step, if it may have had an effect. No other method is tried after such a one.
pub fn acting(repair: &Repair) -> Option<&Attempt> {
    repair.attempts().next_back().filter(|last| last.may_have_acted() || last.call == Call::PowerOn)
}

/// Whether the provider has nothing left to do. A webhook cannot be asked, so there the machine has to show it.
pub fn is_over(attempt: &Attempt) -> bool {
    attempt.call != Call::PowerOff && (attempt.finished || !attempt.method.needs_lookup())
}

/// Why the step has failed, if its provider says that it has.
pub fn failure(repair: &Repair) -> Option<FailureReason> {
    let failed = acting(repair).filter(|last| last.outcome == Outcome::Failed && last.call != Call::PowerOn);
    failed.map(|last| failure_of_a_method(repair, format!("{}: {}", last.label(), last.summary())))
}

/// A machine that may be off matters more than the method that failed last.
fn failure_of_a_method(repair: &Repair, message: String) -> FailureReason {
    if repair.may_be_switched_off() {
        FailureKind::StepUnfinished.because(format!("{message}; the machine may be off"))
    } else {
        FailureKind::MethodFailed.because(message)
    }
}

/// When the provider showed the machine to be off, while it has not been asked to switch it on.
pub fn seen_off_at(repair: &Repair) -> Option<Timestamp> {
    let last = acting(repair).filter(|last| last.call == Call::PowerOff && last.finished);
    last.filter(|last| last.outcome == Outcome::Accepted)?.replied_at
}

/// For a machine that has been seen off. No check holds this: whatever has happened since, it must not stay off.
pub fn power_on(context: &PlanContext, target: &Target, repair: &mut Repair) -> Option<Box<ProviderRequest>> {
    let (last, now) = (acting(repair)?.clone(), context.now);
    let attempt = if seen_off_at(repair).is_some() {
        // The machine has its whole time to recover, however long it took to go off.
        repair.enter(Stage::Operating { ordered_at: now, fenced_until: None });
        Attempt { method: last.method, call: Call::PowerOn, instance: last.instance, at: now, ..Attempt::default() }
    } else if last.call == Call::PowerOn && !last.finished && context.due(last.sent_at + POWER_ON_EVERY) {
        repair.status.attempts.pop()?
    } else {
        return None;
    };
    Some(Box::new(ProviderRequest { target: target.clone(), attempt: send::store_intent(repair, attempt, now) }))
}

/// Whether the step's time is up. A controller that has just taken over first asks the provider how things stand.
pub fn is_late(context: &PlanContext, repair: &Repair, ordered_at: Timestamp) -> bool {
    let deadline = deadline::for_recovery(context, context.policy.pool(&repair.pool), repair.action, ordered_at);
    let took_over = context.snapshot.leading_since;
    context.due(if took_over > ordered_at { deadline.max(took_over + POWER_ON_EVERY) } else { deadline })
}

/// Why a step whose time is up has failed.
pub fn describe_timeout(context: &PlanContext, repair: &Repair) -> FailureReason {
    use FailureKind::{NotBack, StepUnfinished};
    let (step, timeout) = (repair.action.noun(), context.policy.pool(&repair.pool).step(repair.action).timeout);
    let Some(last) = acting(repair) else { return describe_refusals(repair) };
    let said = format!("{}: {}", last.label(), last.summary());
    if repair.may_be_switched_off() {
        StepUnfinished
            .because(format!("the power cycle has not finished in {timeout}, and the machine may be off ({said})"))
    } else if !last.finished {
        StepUnfinished.because(format!("the {step} has not finished in {timeout}, and may still be running ({said})"))
    } else if last.call == Call::Replace {
        NotBack.because(format!("no new node has taken its place in {timeout} ({said})"))
    } else {
        NotBack.because(format!("node not recovered in {timeout}"))
    }
}

pub(super) fn describe_refusals(repair: &Repair) -> FailureReason {
    let each = repair.attempts().map(|attempt| format!("{}: {}", attempt.method, attempt.summary()));
    let causes = each.collect::<Vec<_>>().join("; ");
    failure_of_a_method(repair, format!("no method accepted the {} ({causes})", repair.action.noun()))
}

/// For a replacement whose old Node is gone. Says how it has succeeded, if it has.
pub fn replacement(context: &PlanContext, repair: &Repair) -> Option<String> {
    let last = acting(repair).filter(|last| last.call == Call::Replace && is_over(last))?;
    match new_node(context, repair) {
        Some(name) => Some(format!("the machine is gone, and {name} has joined its pool and is Ready")),
        None => last.method.abilities().may_not_refill.then(|| "the machine is gone".into()),
    }
}

/// A Ready node that has taken the machine's place.
///
/// Nothing says which machine a new node is for. So there must be as many new nodes as the pool had replacements
/// under way when the last of them joined.
fn new_node<'a>(context: &PlanContext<'a>, repair: &Repair) -> Option<&'a NodeName> {
    let ordered_at = |it: &Repair| it.status.time_of(&Transition::ReplaceOrdered);
    let (snapshot, since) = (context.snapshot, ordered_at(repair)?);
    let is_new = |node: &Node| node.pool == repair.pool && node.ready && node.created_at > since;
    let new_nodes = snapshot.nodes.iter().filter(|(_, node)| is_new(&node.value));
    let mut new_nodes = Vec::from_iter(new_nodes.map(|(name, node)| (node.value.created_at, name)));
    new_nodes.sort_unstable();

    let repairs = context.claimants.iter().filter_map(|name| snapshot.healths.get(*name)?.value.spec.repair.as_deref());
    let others = repairs.filter(|it| it.id != repair.id && it.pool == repair.pool && it.status.phase.is_active());
    let others = Vec::from_iter(others.filter_map(ordered_at));
    // A Node's creation time is cut to the second.
    let others_before = |joined_at: Timestamp| others.iter().filter(|at| **at < joined_at + Period::seconds(1)).count();
    let mut counted = new_nodes.into_iter().enumerate();
    counted.find(|(earlier, (joined_at, _))| *earlier >= others_before(*joined_at)).map(|(_, (_, name))| name)
}
