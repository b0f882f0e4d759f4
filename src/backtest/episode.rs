//! An episode is one unbroken run of one fault on one node.

use jiff::Timestamp;

use crate::model::time::Period;
use crate::model::{FaultName, NodeName, Reason};

/// Two sources of the same fault may see its end this far apart, since the rules bridge a gap for two minutes.
const SAME_END_WITHIN: Period = Period::seconds(150);

#[derive(Clone, Debug, PartialEq)]
pub struct Episode {
    pub node: NodeName,
    pub fault: FaultName,
    pub start: Timestamp,
    pub end: Timestamp,
    pub ending: Ending,
    /// nodemend was running then, and its repair of this fault failed.
    pub outlasts_reboot: bool,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Resolved,
    /// The data stopped, so the fault may have gone on.
    InGap,
    /// It was still there at the end of the time that was read.
    Open,
}

/// What the replay did about it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub restarted: bool,
    pub left_drained: bool,
    pub rebooted_at: Option<Timestamp>,
    /// The last thing that it waited for, other than a threshold.
    pub waited_for: Option<Reason>,
}

impl Episode {
    pub fn new(node: &NodeName, fault: &FaultName, [start, end]: [Timestamp; 2], ending: Ending) -> Self {
        let (node, fault) = (node.clone(), fault.clone());
        Self { node, fault, start, end, ending, outlasts_reboot: false, outcome: Outcome::default() }
    }

    pub fn length(&self) -> Period {
        Period::between(self.start, self.end)
    }
}

/// Joins the pieces that touch. They come from neighbouring queries, from two replicas, or from a rule and its alert.
pub fn join(pieces: &mut Vec<Episode>) {
    pieces.sort_by(|a, b| (&a.node, &a.fault, a.start).cmp(&(&b.node, &b.fault, b.start)));
    pieces.dedup_by(|next, whole| {
        let touches = next.node == whole.node && next.fault == whole.fault && next.start <= whole.end;
        if touches {
            let mut ends = [(whole.end, whole.ending), (next.end, next.ending)];
            ends.sort_by_key(|(end, ending)| (*end, *ending != Ending::Open));
            let [(earlier, earlier_ending), (end, ending)] = ends;
            // An alert that resolves cannot tell that its data has stopped, but its rule can.
            let is_in_gap =
                earlier_ending == Ending::InGap && ending == Ending::Resolved && end <= earlier + SAME_END_WITHIN;
            whole.end = end;
            whole.ending = if is_in_gap { Ending::InGap } else { ending };
        }
        touches
    });
}
