//! When much of the cluster looks faulty at once, the likely cause is the network or the monitoring.

use std::collections::{BTreeMap, BTreeSet};

use super::{NodeView, PlanContext, faults};
use crate::api::{BreakerState, NodeHealthSpec, OpenFault};
use crate::model::FaultName;
use crate::model::time::Period;

/// For this long after a change, the breaker may only hold more, never less. While leadership changes hands, two
/// replicas can disagree about which faults are stale, and would otherwise undo each other's writes without pause.
const HOLD_AFTER_CHANGE: Period = Period::seconds(5);

pub fn is_too_many(context: &PlanContext, nodes: usize) -> bool {
    let (limit, all_nodes) = (&context.policy.limits.breaker, context.snapshot.nodes.len() as f64);
    nodes > limit.nodes && nodes as f64 * 100.0 > limit.percent * all_nodes
}

/// How many nodes look faulty.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    reboot_worthy: usize,
    by_fault: BTreeMap<FaultName, usize>,
}

impl Tally {
    /// A fault that nodemend would never act on may stay open for months. If it counted, a few such faults would hold
    /// every repair in the cluster.
    ///
    /// Returns whether all of the node's faults count.
    pub fn count(&mut self, node: &NodeView, spec: &NodeHealthSpec) -> bool {
        // A node that is down on request looks faulty, and is no sign of trouble unless its repair fails.
        let is_out_on_request = spec.repair.as_ref().is_some_and(|it| it.request.is_some() && it.failure().is_none());
        if node.facts.ineligible.is_some() || is_out_on_request {
            return false;
        }
        let counts = |fault: &&OpenFault| {
            !fault.disputed && node.masked_cause(&fault.name).is_none() && !faults::is_stale(node, &fault.name)
        };
        self.add(node, spec.faults.iter().filter(counts).map(|fault| &fault.name)) == spec.faults.len()
    }

    /// Adds a node with the faults that count, and returns how many those are.
    pub fn add<'a>(&mut self, node: &NodeView, faults: impl Iterator<Item = &'a FaultName>) -> usize {
        let (mut reboot_worthy, mut added) = (false, 0);
        for fault in faults {
            reboot_worthy |= node.policy.reboot_worthy(fault);
            *self.by_fault.entry(fault.clone()).or_default() += 1;
            added += 1;
        }
        self.reboot_worthy += usize::from(reboot_worthy);
        added
    }

    pub fn assess(self, context: &PlanContext) -> BreakerState {
        let too_many = |nodes| is_too_many(context, nodes);
        let stored = context.stored_breaker().cloned().unwrap_or_default();
        let mut open = too_many(self.reboot_worthy);
        let mut faults: BTreeSet<_> =
            self.by_fault.into_iter().filter(|(_, nodes)| too_many(*nodes)).map(|(fault, _)| fault).collect();
        // A time in the future is from a clock that was wrong, and would hold the breaker for as long.
        if stored.changed_at.is_some_and(|at| at <= context.now && !context.due(at + HOLD_AFTER_CHANGE)) {
            open |= stored.open;
            faults.extend(stored.faults.iter().cloned());
        }
        let faults = Vec::from_iter(faults);
        if open == stored.open && faults == stored.faults {
            return stored;
        }
        let closed_at = if stored.open && !open { Some(context.now) } else { stored.closed_at };
        BreakerState { open, closed_at, changed_at: Some(context.now), faults }
    }
}
