//! Putting the marks on a node, keeping them in step with the repair, and taking exactly those off again.

use strum::IntoEnumIterator;

use super::check;
use crate::model::{Additions, DRAINED, DrainMode, FAILED, Hold, Marks, Pace, REPAIRING, Repair, Stage, TAINT, Taint};
use crate::plan::checks::Checkpoint;
use crate::plan::context::WriteOptions;
use crate::plan::{Change, Draft, Key, NodeView};

/// Marks that name no repair have lost their annotations, and belong to the node's repair.
pub fn are_owned_by(marks: &Marks, repair: &Repair) -> bool {
    match &marks.repair {
        Some(owner) => *owner == repair.id || Some(owner) == repair.retry_of.as_ref(),
        None => marks.any_is_ours(),
    }
}

/// Whether the node still takes no pods because of this repair.
pub fn are_intact(marks: &Marks, repair: &Repair) -> bool {
    are_owned_by(marks, repair) && marks.is_cordoned() && marks.has_taint()
}

/// Whether the write that puts the marks on has landed.
pub fn have_landed(node: &NodeView, repair: &Repair) -> bool {
    let marks = &node.facts.marks;
    // A retry finds the failed repair's marks there already.
    let is_taken_over = marks.repair.as_ref() == Some(&repair.id) && marks.state.as_deref() == Some(REPAIRING);
    are_owned_by(marks, repair) && (repair.retry_of.is_none() || is_taken_over)
}

/// What the repair has added to the node. The Node's own list counts, unless it has been lost.
pub fn additions(marks: &Marks, repair: &Repair) -> Additions {
    if !are_owned_by(marks, repair) {
        return Additions::default();
    }
    if !marks.added.is_empty() {
        return marks.added.clone();
    }
    // The repair has put only its name on the Node, so what it meant to add was never added.
    if repair.marks.seen_at.is_none() && marks.state.is_none() && !marks.has_taint() {
        return Additions::default();
    }
    let mut added = repair.marks.added.clone().unwrap_or_else(|| marks.presumed_additions());
    // A failed repair has given back everything but its cordon.
    if marks.state.as_deref() == Some(FAILED) {
        added.0.retain(|hold, _| *hold == Hold::Cordon);
    }
    added
}

/// Names the one version of the Node that may be marked.
pub fn choose_version(node: &NodeView, repair: &mut Repair) {
    repair.marks.added = Some(with_all_marks(node, repair).added);
    repair.marks.node_version = node.version;
}

pub fn put_on(node: &NodeView, draft: &mut Draft, repair: &mut Repair) {
    // Storing the version first proves that the repair still stands, which a stale snapshot could not prove.
    // CRDs that are too old to hold a repair drop `added`, so with those no node is marked.
    if repair.marks.node_version != node.version || repair.marks.added.is_none() {
        return choose_version(node, repair);
    }
    write(node, draft, with_all_marks(node, repair), WriteOptions::default());
}

fn with_all_marks(node: &NodeView, repair: &Repair) -> Marks {
    // The repair takes an early cordon over as one that it has added itself.
    let mut marks = without_early_cordon(node.facts.marks.clone());
    marks.added = additions(&marks, repair);
    for hold in Hold::iter() {
        if marks.holds.insert(hold) {
            marks.added.0.insert(hold, marks.other_values.remove(&hold));
        }
    }
    marks.taints.retain(|taint| taint.key != TAINT);
    marks.taints.push(Taint { key: TAINT.into(), ..Taint::default() });
    for_stage(marks, repair)
}

/// Makes the marks show the repair's stage, and puts back annotations that the Node has lost.
pub fn keep_in_step(node: &NodeView, draft: &mut Draft, repair: &mut Repair) {
    let mut marks = node.facts.marks.clone();
    let is_marking = matches!(repair.stage, Stage::Marking { .. });
    let is_releasing = repair.stage == Stage::Releasing;
    if !are_owned_by(&marks, repair) {
        if is_releasing && node.version == repair.marks.node_version {
            // A mark that is conditional on this version may still be in flight. Any write to the Node makes it fail.
            write(node, draft, Marks { repair: Some(repair.id.clone()), ..marks }, WriteOptions::default());
        } else if !is_releasing && !is_marking && repair.marks.seen_at.is_none() {
            mark_again(node, draft, repair);
        }
        return;
    }
    if let Stage::Marking { pace } = repair.stage {
        // After a rollback, the first release would take marks in the failed repair's name for a person's.
        if pace != Pace::Going {
            let options = WriteOptions::confirming(Key::Health(node.name.clone()));
            write(node, draft, Marks { repair: Some(repair.id.clone()), ..marks }, options);
        }
        return;
    }
    if !is_releasing {
        repair.marks.seen_at.get_or_insert(node.now());
    }
    marks.added = additions(&marks, repair);
    if marks.repair.is_none() {
        marks.holds.extend(marks.added.0.keys().filter(|hold| **hold != Hold::Cordon));
    }
    marks.set_fence(matches!(repair.stage, Stage::Operating { fenced_until: Some(until), .. } if !node.due(until)));
    // A replica with an old view of the repair must not bring back a taint that evicts.
    write(node, draft, for_stage(marks, repair), WriteOptions::confirming(Key::Health(node.name.clone())));
}

fn mark_again(node: &NodeView, draft: &mut Draft, repair: &mut Repair) {
    if check(Checkpoint::MarkAgain, node, draft, repair).is_ok() {
        put_on(node, draft, repair);
    }
}

/// Whether the marks are off the node, and no write that is still in flight can put them back.
pub fn are_gone_for_good(node: &NodeView, repair: &Repair) -> bool {
    !are_owned_by(&node.facts.marks, repair) && node.version > repair.marks.node_version
}

/// The Node's marks without nodemend's, going by the Node alone. It is for when the repair cannot be read.
pub fn without_ours(marks: &Marks) -> Marks {
    without_early_cordon(taken_off(Marks { added: marks.presumed_additions(), ..marks.clone() }))
}

pub fn without_early_cordon(mut marks: Marks) -> Marks {
    if std::mem::take(&mut marks.early_cordon) {
        marks.holds.remove(&Hold::Cordon);
    }
    marks
}

fn taken_off(mut marks: Marks) -> Marks {
    give_back(&mut marks, |_| true);
    marks.taints.retain(|taint| taint.key != TAINT);
    marks.set_fence(false);
    Marks { state: None, repair: None, ..marks }
}

fn for_stage(mut marks: Marks, repair: &Repair) -> Marks {
    if repair.stage == Stage::Releasing {
        return taken_off(marks);
    }
    let failed = repair.failure().is_some();
    // A failed node stays cordoned, but autoscalers may replace it.
    if failed {
        give_back(&mut marks, |hold| hold != Hold::Cordon);
    }
    for taint in marks.taints.iter_mut().filter(|taint| taint.key == TAINT) {
        taint.effect = if evicts_by_taint(repair) { "NoExecute" } else { "NoSchedule" }.into();
    }
    let state = match repair.stage {
        Stage::Failed(_) => FAILED,
        Stage::Parked { .. } => DRAINED,
        _ => REPAIRING,
    };
    Marks { state: Some(state.into()), repair: Some(repair.id.clone()), ..marks }
}

/// `NoExecute` makes Kubernetes delete pods, so it stands only while the drain is going. Afterwards it would keep out
/// pods that the node needs in order to recover, such as its network's.
fn evicts_by_taint(repair: &Repair) -> bool {
    let is_draining = match repair.stage {
        Stage::Marking { pace } => pace == Pace::Going && !repair.has_hooks_first,
        Stage::Draining { pace, .. } => pace == Pace::Going,
        _ => false,
    };
    repair.drain_mode == DrainMode::Taint && is_draining
}

pub fn have_evicting_taint(marks: &Marks) -> bool {
    marks.taints.iter().any(|taint| taint.key == TAINT && taint.effect == "NoExecute")
}

fn give_back(marks: &mut Marks, is_chosen: impl Fn(Hold) -> bool) {
    for (hold, before) in marks.added.0.extract_if(.., |hold, _| is_chosen(*hold)) {
        // If someone has changed the annotation since, their value stays.
        if let (true, Some(before)) = (marks.holds.remove(&hold), before) {
            marks.other_values.insert(hold, before);
        }
    }
}

fn write(node: &NodeView, draft: &mut Draft, to: Marks, options: WriteOptions) {
    if to != node.facts.marks {
        let change = Change::Marks { from: node.facts.marks.clone(), to };
        draft.effects.push(node.context.write(Key::Node(node.name.clone()), change, options));
    }
}
