//! `cordonAfter`: keeps new pods off a faulty node while it waits for its repair. Nothing is evicted.

use super::checks::{self, Cause, Checkpoint, Question};
use super::context::WriteOptions;
use super::draft::PlaceFor;
use super::repair::marks;
use super::{Change, Draft, Key, NodeView, Slots, faults};
use crate::api::{OpenFault, pool_object};
use crate::model::{FaultName, Hold, Marks, Transition};

/// For a node that has no repair. It lifts a cordon that has lost its cause, or asks for a place in the pool.
///
/// Returns whether some fault is old enough for a cordon.
pub fn evaluate(node: &NodeView, draft: &mut Draft) -> bool {
    let due = due_faults(node, draft);
    match (node.facts.marks.early_cordon, node.facts.marks.is_cordoned()) {
        (true, true) => keep_or_lift(node, draft, &due),
        (true, false) => leave_to_the_person(node, draft),
        (false, false) => consider(node, draft, &due),
        // The cordon is someone else's, and must never be lifted as nodemend's.
        (false, true) => {}
    }
    !due.is_empty()
}

fn due_faults(node: &NodeView, draft: &Draft) -> Vec<OpenFault> {
    let is_due = |fault: &&OpenFault| {
        let after = node.policy.faults[&fault.name].cordon_after.0;
        after.is_some_and(|after| node.due(faults::counts_from(fault) + after) && !faults::is_stale(node, &fault.name))
    };
    draft.spec.faults.iter().filter(is_due).cloned().collect()
}

fn consider(node: &NodeView, draft: &mut Draft, due: &[OpenFault]) {
    // A node that is not Ready takes no pods as it is. And the usual alerts for it leave out cordoned nodes, so a cordon
    // would end the fault before its repair.
    if !node.facts.ready {
        return;
    }
    for fault in due {
        // Asking for a witness costs writes, which is wasted while the pool has no room.
        let places = node.context.snapshot.pool(node.pool()).map_or(&[][..], |pool| &pool.cordoned);
        let limit = node.cordon_limit();
        if fault.cordon_rehearsed && node.policy.dry_run || places.len() >= limit && !places.contains(node.name) {
            continue;
        }
        match checks::run(&Question::new(Checkpoint::Cordon, node, &draft.spec, Cause::Fault(fault))) {
            Err(refusal) => draft.needs.extend(refusal.blocked.needs),
            Ok(()) if node.policy.dry_run => {
                draft.fault_mut(&fault.name).cordon_rehearsed = true;
                let message = format!("dry run: the node would have been cordoned for {}", fault.name);
                draft.options.events.push(node.event(Transition::DryRun, message));
            }
            Ok(()) => {
                draft.wants_place = Some(PlaceFor::EarlyCordon(fault.name.clone()));
                return;
            }
        }
    }
}

fn keep_or_lift(node: &NodeView, draft: &mut Draft, due: &[OpenFault]) {
    if node.policy.dry_run {
        return lift(node, draft, "the policy is a dry run");
    }
    let mut why = "no fault calls for the cordon any longer".to_owned();
    for fault in due {
        let Err(refusal) = checks::run(&Question::new(Checkpoint::KeepCordon, node, &draft.spec, Cause::Fault(fault)))
        else {
            draft.wants_place = Some(PlaceFor::EarlyCordon(fault.name.clone()));
            return;
        };
        why = refusal.blocked.wait.map_or(why, |wait| format!("{}: {}", wait.reason, wait.message));
    }
    lift(node, draft, &why);
}

/// The label is the only sign of what the person did, so it stays until the faults show that too.
fn leave_to_the_person(node: &NodeView, draft: &mut Draft) {
    draft.spec.interrupt_faults();
    draft.options.confirm.insert(Key::Node(node.name.clone()));
    if node.stored.is_none_or(|health| health.spec.faults == draft.spec.faults) {
        lift(node, draft, "someone uncordoned the node, so its faults are left to them");
    }
}

/// Gives the pools' places to the nodes that ask for one, oldest fault first, and cordons those that have theirs.
pub fn grant_places<'a>(nodes: &mut [(NodeView<'a>, Draft)], slots: &mut Slots<'a>) {
    let mut asking: Vec<_> = nodes.iter_mut().filter(|(_, draft)| draft.wants_place.is_some()).collect();
    asking.sort_by_key(|(_, draft)| draft.spec.faults.first().map(|fault| fault.since));
    for (node, draft) in asking {
        let has_room = slots.try_take_place(node);
        let Some(PlaceFor::EarlyCordon(fault)) = draft.wants_place.take() else { continue };
        match (node.facts.marks.early_cordon, has_room) {
            (true, false) => lift(node, draft, "its pool is over limits.cordonedPerPool"),
            (false, true) if node.has_stored_place() => put_on(node, draft, &fault),
            _ => {}
        }
    }
}

fn put_on(node: &NodeView, draft: &mut Draft, fault: &FaultName) {
    let mut to = Marks { early_cordon: true, ..node.facts.marks.clone() };
    to.holds.insert(Hold::Cordon);
    let message = format!("cordoned for {fault} (faults.{fault}.cordonAfter); no pod is evicted");
    let options = WriteOptions {
        confirm: [Key::Health(node.name.clone()), Key::Pool(pool_object(node.pool())), Key::Cluster].into(),
        events: vec![node.event(Transition::CordonedEarly, message)],
        then: None,
    };
    write(node, draft, to, options);
}

pub fn lift(node: &NodeView, draft: &mut Draft, why: &str) {
    let mut options = WriteOptions::confirming(Key::Health(node.name.clone()));
    options.events.push(node.event(Transition::Uncordoned, format!("the early cordon has ended: {why}")));
    write(node, draft, marks::without_early_cordon(node.facts.marks.clone()), options);
}

fn write(node: &NodeView, draft: &mut Draft, to: Marks, options: WriteOptions) {
    let change = Change::Marks { from: node.facts.marks.clone(), to };
    draft.effects.push(node.context.write(Key::Node(node.name.clone()), change, options));
}
