//! Putting the marks on a node (S7), and taking off exactly those again (S11).

use strum::IntoEnumIterator;

use super::case::Case;
use super::{Change, Key, WriteOptions};
use crate::api::{Repair, TAINT};
use crate::model::{DrainMode, Hold, Marks, Phase, Taint};

impl Case<'_> {
    pub fn owns_marks(&self, repair: &Repair) -> bool {
        self.node.marks.repair.as_ref() == Some(&repair.id)
    }

    pub fn marks_intact(&self, repair: &Repair) -> bool {
        let marks = &self.node.marks;
        self.owns_marks(repair)
            && marks.holds.contains(&Hold::Cordon)
            && marks.taints.iter().any(|taint| taint.key == TAINT)
    }

    pub fn mark(&mut self, repair: &mut Repair) {
        // Storing the version first proves that the repair still stands, which a stale snapshot could not.
        if repair.mark_version != self.node_version {
            repair.mark_version = self.node_version;
            return;
        }
        let mut marks = self.node.marks.clone();
        marks.added = Hold::iter().filter(|hold| marks.holds.insert(*hold)).collect();
        marks.taints.retain(|taint| taint.key != TAINT);
        marks.taints.push(Taint { key: TAINT.into(), effect: effect(repair).into(), ..Taint::default() });
        (marks.state, marks.repair) = (Some("repairing".into()), Some(repair.id.clone()));
        self.write_marks(marks);
    }

    /// Keeps the marks in step with the repair. Returns whether they are gone and can never come back.
    pub fn sync_marks(&self, repair: &Repair) -> bool {
        let mut marks = self.node.marks.clone();
        if !self.owns_marks(repair) {
            if repair.released && self.node_version == repair.mark_version {
                // The mark may still be on its way. Any write to the Node makes it miss.
                self.write_marks(Marks { repair: Some(repair.id.clone()), ..marks });
            }
            return self.node_version > repair.mark_version;
        }
        let failed = repair.status.phase == Phase::Failed;
        // A failed node stays cordoned, but autoscalers may replace it.
        let undone = |hold: &Hold| repair.released || failed && *hold != Hold::Cordon;
        for hold in marks.added.extract_if(.., undone) {
            marks.holds.remove(&hold);
        }
        if repair.released {
            marks.taints.retain(|taint| taint.key != TAINT);
            (marks.state, marks.repair) = (None, None);
        } else if failed {
            marks.state = Some("failed".into());
        } else if repair.status.phase == Phase::Draining {
            marks
                .taints
                .iter_mut()
                .filter(|taint| taint.key == TAINT)
                .for_each(|taint| taint.effect = effect(repair).into());
        }
        self.write_marks(marks);
        false
    }

    fn write_marks(&self, to: Marks) {
        if to != self.node.marks {
            let change = Change::Marks { from: self.node.marks.clone(), to };
            self.pass.write(Key::Node(self.name.into()), change, WriteOptions::default());
        }
    }
}

/// `NoExecute` makes Kubernetes delete pods, so it is lifted while the fault is clear.
fn effect(repair: &Repair) -> &'static str {
    if repair.drain_mode == DrainMode::Taint && repair.clear_since.is_none() { "NoExecute" } else { "NoSchedule" }
}
