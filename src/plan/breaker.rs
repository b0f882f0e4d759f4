//! When much of the cluster looks faulty at once, the likely cause is the network or the monitoring.

use std::collections::BTreeMap;

use super::Pass;
use super::case::Case;
use crate::api::BreakerState;
use crate::model::{Reason, Wait};

/// How many nodes look faulty.
#[derive(Default)]
pub struct Tally {
    reboot_worthy: usize,
    by_fault: BTreeMap<String, usize>,
}

impl Tally {
    pub fn count(&mut self, case: &Case) {
        self.reboot_worthy += usize::from(case.reboot_worthy().next().is_some());
        case.spec.faults.iter().for_each(|fault| *self.by_fault.entry(fault.name.clone()).or_default() += 1);
    }

    pub fn assess(self, pass: &Pass) -> BreakerState {
        let limit = &pass.policy.limits.breaker;
        let too_many = |nodes: usize| {
            nodes > limit.nodes && nodes as f64 * 100.0 > limit.percent * pass.snapshot.nodes.len() as f64
        };
        let (open, stored) = (too_many(self.reboot_worthy), pass.stored_breaker());
        let closing = !open && stored.is_some_and(|stored| stored.open);
        BreakerState {
            open,
            closed_at: if closing { Some(pass.now) } else { stored.and_then(|stored| stored.closed_at) },
            faults: self.by_fault.into_iter().filter(|(_, nodes)| too_many(*nodes)).map(|(fault, _)| fault).collect(),
        }
    }
}

/// A breaker that is closing still holds, until the time after which witnesses count has been stored.
pub fn closed(pass: &Pass, breaker: &BreakerState) -> Result<(), Wait> {
    if breaker.open || pass.stored_breaker().is_some_and(|stored| stored.open) {
        let message = format!(
            "over {} nodes and {}% of all look faulty; check the network and the monitoring, and if the faults are real, raise limits.breaker.nodes to the number that `nodemend status` shows",
            pass.policy.limits.breaker.nodes, pass.policy.limits.breaker.percent
        );
        return Err(Wait::new(Reason::BreakerOpen, message));
    }
    Ok(())
}
