//! Writes the `NodeRepair` records, and prunes old ones. Nothing is decided from them.
//!
//! A repair waits until its record is stored, unless the API server keeps refusing that record.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use jiff::Timestamp;

use super::context::WriteOptions;
use super::repair::Origin;
use super::{Change, Draft, Effect, Event, Key, NodeView, PlanContext, SerialKey, faults};
use crate::api::{NodeHealthSpec, NodeRepairSpec, RestartReport};
use crate::model::ids::object_name;
use crate::model::text::clip;
use crate::model::{
    Action, FaultName, NodeName, Phase, Repair, RepairId, RepairStatus, RepairStep, Step, Transition, Uid,
};

fn is_current(context: &PlanContext, name: &RepairId, status: &RepairStatus) -> bool {
    context.snapshot.records.get(name).is_some_and(|record| record.value.revision >= status.revision)
}

/// The write that a record needs, or `None` if it is up to date.
fn update(
    context: &PlanContext,
    name: RepairId,
    spec: NodeRepairSpec,
    status: RepairStatus,
    events: Vec<Event>,
) -> Option<Effect> {
    if is_current(context, &name, &status) || context.snapshot.unreadable.contains_key(&Key::Record(name.clone())) {
        return None;
    }
    let options = WriteOptions { events, ..WriteOptions::default() };
    Some(context.write(Key::Record(name), Change::Record(spec, status), options))
}

/// Adds the write to `effects`. Returns whether there is no need to wait for it.
pub fn settle(context: &PlanContext, write: Option<Effect>, effects: &mut Vec<Effect>) -> bool {
    let is_refused = |effect: &Effect| matches!(effect.serial_key(), SerialKey::Object(Key::Record(name)) if context.snapshot.refused_records.contains(&name));
    let is_settled = write.as_ref().is_none_or(is_refused);
    effects.extend(write);
    is_settled
}

pub fn of_repair(context: &PlanContext, node: &NodeName, node_uid: &Uid, repair: &Repair) -> Option<Effect> {
    // Copying the status in each pass would be most of what a repair that waits costs.
    if is_current(context, &repair.id, &repair.status) {
        return None;
    }
    let spec = NodeRepairSpec::of_reboot(node, node_uid, repair);
    update(context, repair.id.clone(), spec, repair.status.clone(), Vec::new())
}

/// `unique` tells the record from the node's others. Its last step is published as an Event.
fn of_fault(node: &NodeView, spec: NodeRepairSpec, unique: &str, status: RepairStatus) -> Option<Effect> {
    let NodeRepairSpec { fault, action, .. } = &spec;
    let name = object_name(node.name, [node.facts.uid.as_str(), fault, &action.to_string(), unique]);
    let event = status.steps.last().map(|step| node.event(step.name.clone(), format!("{fault}: {}", step.message)));
    update(node.context, name.into(), spec, status, Vec::from_iter(event))
}

fn spec_of(node: &NodeView, fault: &FaultName, action: Action) -> NodeRepairSpec {
    NodeRepairSpec {
        node: node.name.clone(),
        node_uid: node.facts.uid.clone(),
        pool: node.facts.pool.clone(),
        fault: fault.clone(),
        action,
        ..NodeRepairSpec::default()
    }
}

/// What the record shows of an action that was due and is not taken.
pub fn inaction(
    node: &NodeView,
    spec: &NodeHealthSpec,
    fault_since: Timestamp,
    phase: Phase,
    message: &str,
) -> RepairStatus {
    let now = node.now();
    let name = if phase == Phase::DryRun { Transition::DryRun } else { Transition::RestartSkipped };
    RepairStatus {
        phase,
        message: message.into(),
        fault_since,
        started_at: now,
        ended_at: Some(now),
        steps: vec![RepairStep { at: now, name, message: message.into() }],
        evidence: faults::evidence(node, spec),
        ..RepairStatus::default()
    }
}

/// There is one such record for each run of the fault.
pub fn of_inaction(node: &NodeView, fault: &FaultName, action: Action, status: RepairStatus) -> Option<Effect> {
    let unique = format!("{} {}", status.phase, status.fault_since);
    of_fault(node, spec_of(node, fault, action), &unique, status)
}

/// There is one such record for each run of a fault, for each request, and for each boot with the file.
pub fn of_dry_run(node: &NodeView, spec: &NodeHealthSpec, origin: Origin, pods: Vec<String>) -> Option<Effect> {
    let message = match origin.action {
        Step::Drain => "dry run: the node would have been marked and left drained".into(),
        step => format!("dry run: the node would have been marked, drained and {}", step.participle()),
    };
    let hooks: Vec<_> = node.policy.hooks.all().map(|(_, hook)| hook.name.as_str()).collect();
    let with_hooks = if hooks.is_empty() { String::new() } else { format!(", with the hooks {}", hooks.join(", ")) };
    let mut status = inaction(node, spec, origin.since, Phase::DryRun, &format!("{message}{with_hooks}"));
    status.pods = pods;
    let mut record = spec_of(node, origin.fault, Action::Reboot);
    record.last_action = NodeRepairSpec::last_action_of(origin.action);
    let mut unique = format!("{} {}", status.phase, status.fault_since);
    if let Some(requester) = origin.requester {
        status.evidence.insert(0, requester.describe());
        record.request = requester.served().name;
        unique = requester.approval(node.facts).into();
    }
    of_fault(node, record, &unique, status)
}

pub fn record_agent_restarts(node: &NodeView, draft: &mut Draft) {
    let mut all_complete = true;
    for restart in node.last_report().into_iter().flat_map(|report| &report.restarts) {
        if restart.id > draft.spec.recorded_restart && node.policy.faults.contains_key(&restart.fault) {
            let restart = &ended_if_abandoned(node, restart);
            let write = of_fault(
                node,
                spec_of(node, &restart.fault, Action::Restart),
                &restart.id.to_string(),
                restart_status(restart),
            );
            all_complete &= write.is_none() && restart.ended_at.is_some();
            draft.effects.extend(write);
        }
        if all_complete {
            draft.spec.recorded_restart = draft.spec.recorded_restart.max(restart.id);
        }
    }
}

/// An agent that never comes back leaves its restart open. Its record would be pruned and made again without end.
fn ended_if_abandoned(node: &NodeView, restart: &RestartReport) -> RestartReport {
    let mut restart = restart.clone();
    if restart.ended_at.is_none() && node.due(restart.at + node.context.policy.history.keep) {
        (restart.phase, restart.ended_at) = (Phase::Failed, Some(node.now()));
        restart.message += "; the agent never said how it ended";
    }
    restart
}

fn restart_status(restart: &RestartReport) -> RepairStatus {
    let message = clip(&restart.message, 500);
    let began = |message: &str| RepairStep { at: restart.at, name: Transition::Restarted, message: message.into() };
    let ended = |at, name| RepairStep { at, name, message: message.clone() };
    let steps = match (restart.ended_at, restart.phase) {
        (None, _) => vec![began(&message)],
        (Some(at), Phase::Skipped) => vec![ended(at, Transition::RestartSkipped)],
        (Some(at), Phase::Succeeded) => {
            vec![began("the agent began a restart"), ended(at, Transition::RestartSucceeded)]
        }
        (Some(at), _) => vec![began("the agent began a restart"), ended(at, Transition::RestartFailed)],
    };
    RepairStatus {
        phase: restart.phase,
        message,
        fault_since: restart.fault_since,
        started_at: restart.at,
        ended_at: restart.ended_at,
        revision: restart.ended_at.is_some().into(),
        steps,
        evidence: restart.evidence.clone(),
        ..RepairStatus::default()
    }
}

pub fn prune(context: &PlanContext, effects: &mut Vec<Effect>) {
    let snapshot = context.snapshot;
    let is_expired = |last_change| context.due(last_change + context.policy.history.keep);
    if !context.index.oldest_record.is_some_and(is_expired) {
        return;
    }
    let repairs = context.index.busy.iter().filter_map(|node| snapshot.healths.get(node)?.value.spec.repair.as_ref());
    let in_use = LazyCell::new(|| repairs.map(|repair| &repair.id).collect::<BTreeSet<_>>());
    for (name, record) in &snapshot.records {
        if is_expired(record.value.last_change()) && !in_use.contains(name) {
            effects.push(context.write(Key::Record(name.clone()), Change::Delete, WriteOptions::default()));
        }
    }
}
