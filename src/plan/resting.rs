//! The faulty nodes that have nothing to do yet, which a pass may leave out for a moment.
//!
//! A repair takes several passes in quick succession. Without this, each would look at every standing fault again.
//! Leaving a node out only puts off what would be done to it, except that the breaker must go on counting it.

use std::collections::HashSet;

use jiff::Timestamp;

use super::breaker::Tally;
use super::{FaultState, Key, NodeView, PlanContext};
use crate::model::time::Period;
use crate::model::{NodeName, Reason};

/// After a pass that leaves nodes out, one that looks at them all is due within this time.
pub const LEFT_OUT_FOR_AT_MOST: Period = Period::millis(100);

#[derive(Debug, Default)]
pub struct Resting {
    nodes: HashSet<NodeName>,
    /// What they add to the breaker's count.
    tally: Tally,
    /// When they must be looked at again.
    until: Option<Timestamp>,
}

impl Resting {
    /// To be called when an object has changed. After a change of policy, begin again with the default.
    pub fn note_change(&mut self, key: &Key) {
        let is_outdated = match key {
            Key::Node(name) | Key::Health(name) => self.has(name),
            // It may name one of the nodes.
            Key::Request(_) => true,
            Key::Pool(_) | Key::Cluster | Key::Record(_) => false,
        };
        if is_outdated {
            *self = Self::default();
        }
    }

    pub fn has(&self, node: &NodeName) -> bool {
        self.nodes.contains(node)
    }

    pub(super) fn tally(&self) -> Tally {
        self.tally.clone()
    }

    /// Takes in a node for which a pass has done and fetched nothing, unless one of its faults is held by something that
    /// may end at any time, such as a pause. That fault must not lose its place in the queue.
    ///
    /// The breaker must have counted all of its faults. Then, for as long as the node stays as it is, none is missed.
    pub(super) fn offer(&mut self, node: &NodeView, faults: &[FaultState], deadline: Option<Timestamp>) {
        let only_waits = |fault: &FaultState| {
            fault.wait.as_ref().is_some_and(|it| matches!(it.reason, Reason::BelowThreshold | Reason::RebootDisabled))
        };
        if !faults.is_empty() && faults.iter().all(only_waits) {
            self.nodes.insert(node.name.clone());
            self.tally.add(node, faults.iter().map(|state| &state.fault));
            self.until = self.until.into_iter().chain(deadline).min();
        }
    }

    /// Whether this pass may leave the nodes out. If so, it asks to be woken for a pass that will not.
    pub(super) fn leave_out(&mut self, context: &PlanContext) -> bool {
        // Another leader may have claimed a slot for one of them.
        if self.nodes.is_empty() || context.claimants.iter().any(|node| self.has(node)) {
            return false;
        }
        let at_the_latest = context.now + LEFT_OUT_FOR_AT_MOST;
        let until = self.until.map_or(at_the_latest, |until| until.min(at_the_latest));
        self.until = Some(until);
        !context.due(until)
    }
}
