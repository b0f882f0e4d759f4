//! The `drain` step's end: the node stays marked, with no slot, until its fault ends or a person takes it back.

use jiff::Timestamp;

use super::{Next, hooks, marks, operation, recovery};
use crate::model::{FailureKind, Reason, Repair, Stage, Step, Transition, Wait};
use crate::plan::draft::{Need, PlaceFor};
use crate::plan::requests::{self, Standing};
use crate::plan::{Draft, Key, NodeView};

pub(super) fn stay_drained(
    node: &NodeView,
    draft: &mut Draft,
    repair: &mut Repair,
    clear_since: Option<Timestamp>,
) -> Next {
    let message = format!("the node is left drained; `nodemend cancel --node {}` puts it back in service", node.name);
    draft.set_all_waits(Some(&Wait::new(Reason::Cordoned, message)));
    if repair.marks.seen_at.is_some() && !marks::are_intact(&node.facts.marks, repair) {
        draft.spec.interrupt_faults();
        draft.options.confirm.insert(Key::Node(node.name.clone()));
        repair.call_off(node.now(), Transition::Returned, "someone uncordoned the node or removed the taint");
        return Next::Stay;
    }
    if let Some(served) = &repair.request {
        if let Standing::Withdrawn(why) = requests::standing(node, served) {
            draft.options.confirm.extend(requests::key_of(repair));
            repair.call_off(node.now(), Transition::Returned, &format!("{why}, so the node is put back in service"));
        }
        return Next::Stay;
    }
    let clear_since = recovery::clear_since(node, &draft.spec, repair, clear_since);
    if recovery::may_return(node, draft, repair, clear_since) {
        repair.log(node.now(), Transition::Recovered, "the fault is over, so the node is put back in service");
        return Next::Enter(Stage::Releasing);
    }
    if let Some(cause) = hooks::failure_before_return(&node.policy.hooks.before_return, repair) {
        // The repair ends a second time, so that the failure is on its record and blocks its pool.
        repair.status.ended_at = None;
        return Next::Fail(FailureKind::HookFailed.because(cause));
    }
    Next::Enter(Stage::Parked { clear_since })
}

fn drain_follows(node: &NodeView, repair: &Repair) -> bool {
    repair.action != Step::Drain && repair.request.is_none() && node.policy.has_step(&repair.fault, Step::Drain)
}

/// The place is asked for from the start, so that it is stored by the time that the reboot has failed.
pub(super) fn prepare_to_follow_reboot(node: &NodeView, draft: &mut Draft, repair: &Repair) {
    if repair.status.phase.is_active() && drain_follows(node, repair) {
        draft.wants_place = Some(PlaceFor::LaterDrain);
        draft.needs.insert(Need::Pods);
    }
}

/// Whether a reboot that has not cured the node can end with the node left drained, and not with a failure.
pub(super) fn can_follow_reboot(node: &NodeView, repair: &Repair) -> bool {
    let was_left = |name: String| repair.status.pods_left.iter().any(|left| left.pod == name);
    let is_empty = repair.status.pods_left.is_empty()
        || node
            .pods()
            .is_some_and(|pods| pods.iter().all(|pod| pod.deleted_by.is_some() || !was_left(pod.full_name())));
    let may_be_running =
        matches!(repair.stage, Stage::Operating { .. }) && operation::acting(repair).is_some_and(|last| !last.finished);
    drain_follows(node, repair)
        && repair.status.has_happened(&Transition::Drained)
        && is_empty
        && !may_be_running
        && !repair.may_be_switched_off()
        && !repair.marks.lost_with_node
        && marks::are_intact(&node.facts.marks, repair)
        && node.has_stored_place()
}
