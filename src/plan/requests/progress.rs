//! Writes each request's status: its acceptance, how far it has come, and its end.

use std::collections::BTreeMap;

use super::{NodeRequest, Queue, choose_nodes, selector_of};
use crate::api::{Pin, RequestPhase, RequestStatus};
use crate::model::text::{clip, clock, count, some_of};
use crate::model::time::Period;
use crate::model::{NodeName, Repair, RequestName, Stage, Step, Wait};
use crate::plan::context::WriteOptions;
use crate::plan::repair::deadline;
use crate::plan::{Change, Effect, Key, PlanContext};

/// Each write of a request costs as much as its list of nodes is long. So one with more nodes than this is written
/// only for each tenth of them, and once a minute.
const LARGE_REQUEST: u32 = 100;
const LARGE_REQUEST_WRITTEN_EVERY: Period = Period::minutes(1);
const PARTS: u32 = 10;

/// For each queue, the first of its nodes that could not begin in this pass, and why.
pub type FirstWaits = BTreeMap<Queue, (NodeName, Wait)>;

pub fn report(context: &PlanContext, waits: &FirstWaits, effects: &mut Vec<Effect>) {
    for (name, request) in context.snapshot.requests.iter().map(|(name, request)| (name, &request.value)) {
        if let Some(ended_at) = request.status.ended_at {
            let is_expired = request.has_generated_name && context.due(ended_at + context.policy.history.keep);
            // Deleting a request would put the nodes that it has drained back in service.
            if is_expired && repairs_of(context, request).next().is_none() {
                effects.push(context.write(Key::Request(name.clone()), Change::Delete, WriteOptions::default()));
            }
            continue;
        }
        let status = match (&request.cancelled_by, request.status.accepted_at) {
            (Some(who), _) => Some(ended(context, request, RequestPhase::Cancelled, format!("{who} cancelled it"))),
            (None, None) => accept(context, request, effects),
            // A later release has accepted it.
            (None, Some(_)) if request.action().is_none() => None,
            (None, Some(_)) => failure(context, name, request).or_else(|| progress(context, name, request, waits)),
        };
        effects.extend(status.map(|status| write(context, name, status)));
    }
}

/// For `nodemend cleanup`, which accepts no request.
pub fn fail_stopped(context: &PlanContext, effects: &mut Vec<Effect>) {
    for (name, request) in context.snapshot.requests.iter().filter(|(_, it)| !it.value.status.phase.has_ended()) {
        effects.extend(failure(context, name, &request.value).map(|status| write(context, name, status)));
    }
}

fn write(context: &PlanContext, name: &RequestName, status: RequestStatus) -> Effect {
    let status = RequestStatus { updated_at: Some(context.now), message: clip(&status.message, 1000), ..status };
    context.write(Key::Request(name.clone()), Change::Request(status), WriteOptions::default())
}

fn ended(context: &PlanContext, request: &NodeRequest, phase: RequestPhase, message: String) -> RequestStatus {
    RequestStatus { phase, message, ended_at: Some(context.now), ..request.status.clone() }
}

/// `None` while the selector's nodes are being read.
fn accept(context: &PlanContext, request: &NodeRequest, effects: &mut Vec<Effect>) -> Option<RequestStatus> {
    let choose = |selected| choose_nodes(context.policy, context.snapshot, context.index, &request.spec, selected);
    let choice = match (selector_of(&request.spec), context.snapshot.selections.get(&request.uid)) {
        (Err(why), _) => Err(why),
        (Ok(None), _) => choose(&[]),
        (Ok(Some(_)), Some(Ok(selected))) => choose(selected),
        (Ok(Some(_)), Some(Err(why))) => Err(why.clone()),
        (Ok(Some(selector)), None) => {
            effects.push(Effect::SelectNodes { request: request.uid.clone(), selector });
            return None;
        }
    };
    Some(match choice {
        Err(why) => ended(context, request, RequestPhase::Failed, format!("refused: {why}")),
        Ok(choice) => RequestStatus {
            total: choice.targets.len() as u32,
            message: "accepted".into(),
            accepted_at: Some(context.now),
            left_out: choice.left_out.len() as u32,
            targets: choice.targets,
            ..RequestStatus::default()
        },
    })
}

fn repairs_of<'a>(
    context: &PlanContext<'a>,
    request: &'a NodeRequest,
) -> impl Iterator<Item = (&'a NodeName, &'a Repair)> + use<'a> {
    let healths = &context.snapshot.healths;
    let repairs =
        context.index.busy.iter().filter_map(|name| Some((name, healths.get(name)?.value.spec.repair.as_deref()?)));
    repairs.filter(|(_, repair)| request.is_served_by(repair))
}

/// How many of the request's nodes are waiting for it, or are being worked on. One that cannot be read counts too.
fn remaining(context: &PlanContext, name: &RequestName, request: &NodeRequest) -> u32 {
    let (snapshot, queues, queue) = (context.snapshot, &context.index.queues, Queue::Request(name.clone()));
    let is_queued =
        |node: &NodeName| snapshot.nodes.get(node).is_some_and(|it| queues.has(&queue, &it.value.pool, node));
    let under_way = repairs_of(context, request).filter(|(node, repair)| is_under_way(repair) && !is_queued(node));
    let is_target = |key: &&Key| matches!(key, Key::Node(node) if request.targets.binary_search_by(|pin| pin.node().cmp(node)).is_ok());
    (queues.len_of(&queue) + under_way.count() + snapshot.unreadable.keys().filter(is_target).count()) as u32
}

fn is_under_way(repair: &Repair) -> bool {
    repair.holds_slots() || repair.fails_its_request()
}

fn failure(context: &PlanContext, name: &RequestName, request: &NodeRequest) -> Option<RequestStatus> {
    let (node, repair) = repairs_of(context, request).find(|(_, repair)| repair.fails_its_request())?;
    let done = request.status.total.saturating_sub(remaining(context, name, request));
    let mut message = format!("{node}: {}", repair.status.message);
    if request.action() == Some(Step::Drain) && done > 0 {
        message +=
            &format!("; the nodes that were drained before it stay out of service until `nodemend cancel {name}`");
    }
    Some(RequestStatus { done, ..ended(context, request, RequestPhase::Failed, message) })
}

/// `None` if there is nothing to write now.
fn progress(
    context: &PlanContext,
    name: &RequestName,
    request: &NodeRequest,
    waits: &FirstWaits,
) -> Option<RequestStatus> {
    let stored = &request.status;
    let done = stored.total.saturating_sub(remaining(context, name, request));
    if done == stored.total {
        let message = summary(context, name, request);
        return Some(RequestStatus { done, ..ended(context, request, RequestPhase::Succeeded, message) });
    }
    let mut status = RequestStatus { done, ..stored.clone() };
    if done != stored.done {
        status.last_done_at = Some(context.now);
    }
    let under_way: Vec<_> = repairs_of(context, request).filter(|(_, repair)| is_under_way(repair)).collect();
    if !under_way.is_empty() {
        status.phase = RequestPhase::Running;
        status.started_at.get_or_insert(context.now);
    }
    let is_milestone = status.phase != stored.phase || done.abs_diff(stored.done) >= stored.total / PARTS;
    let is_old = || stored.updated_at.is_none_or(|at| context.due(at + LARGE_REQUEST_WRITTEN_EVERY));
    if stored.total > LARGE_REQUEST && !is_milestone && !is_old() {
        return None;
    }
    if !under_way.is_empty() {
        status.message = some_of(under_way.into_iter().map(|(node, repair)| describe(context, node, repair)));
    } else if let Some((node, wait)) = waits.get(&Queue::Request(name.clone())) {
        status.message = clip(&format!("{node} is waiting: {}: {}", wait.reason, wait.message), 1000);
    }
    (status != *stored).then_some(status)
}

/// It changes only with the stage, so that it causes few writes.
fn describe(context: &PlanContext, node: &NodeName, repair: &Repair) -> String {
    let policy = context.policy.pool(&repair.pool);
    let (what, until) = match repair.stage {
        Stage::BeforeDrain { .. } | Stage::BeforeReturn => ("running a hook", deadline::for_the_hook(policy, repair)),
        Stage::Marking { .. } | Stage::Draining { .. } | Stage::Drained { .. } => {
            ("draining", Some(repair.drain_deadline))
        }
        Stage::Rebooting { ordered_at } => ("rebooting", Some(ordered_at + policy.verify.timeout)),
        Stage::BeforeStep(_) => return format!("{node} is drained; {}", repair.status.message),
        Stage::Operating { ordered_at, .. } => {
            let until = clock(ordered_at + policy.step(repair.action).timeout);
            return format!("{node} is being {} (its time is up at {until})", repair.action.participle());
        }
        Stage::Verifying { ordered_at, .. } => {
            ("being verified", Some(ordered_at + policy.step(repair.action).timeout))
        }
        Stage::Parked { .. } | Stage::Failed(_) | Stage::Releasing | Stage::Unknown(_) => ("finishing", None),
    };
    match (repair.is_held(), until) {
        (true, _) => format!("{node} is {}", repair.status.message),
        (false, Some(until)) => format!("{node} is {what} (its time is up at {})", clock(until)),
        (false, None) => format!("{node} is {what}"),
    }
}

/// Says what became of the nodes, since a node may also be done because it is gone or was passed over.
fn summary(context: &PlanContext, name: &RequestName, request: &NodeRequest) -> String {
    let (snapshot, action) = (context.snapshot, request.action().unwrap_or_default());
    let is_drain = action == Step::Drain;
    let acted_on = if is_drain {
        repairs_of(context, request).filter(|(_, repair)| repair.is_parked()).count()
    } else {
        let has_changed = |pin: &&Pin| match snapshot.nodes.get(pin.node()) {
            Some(node) => !pin.is_same_boot(&node.value),
            None => action == Step::Replace,
        };
        request.targets.iter().filter(has_changed).count()
    };
    let mut message = format!("{} {}", count(acted_on, "node"), action.participle());
    if action.is_beyond_reboot() && acted_on > 0 {
        message += ", counting any that had rebooted or gone before its turn";
    }
    if is_drain && acted_on > 0 {
        message += &format!(", and out of service until `nodemend cancel {name}`");
    }
    let passed_over = request.targets.len().saturating_sub(acted_on);
    if passed_over > 0 {
        message += &format!("; {passed_over} passed over, as deleted, cancelled or in a dry run");
    }
    if request.status.left_out > 0 {
        message += &format!("; {} left out, as excluded, bare metal or in the control plane", request.status.left_out);
    }
    message
}
