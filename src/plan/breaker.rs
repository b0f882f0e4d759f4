//! When much of the cluster looks faulty at once, the likely cause is the network or the monitoring.

use std::collections::BTreeMap;

use super::case::Case;
use super::{Pass, Wait};
use crate::api::BreakerState;
use crate::fault::Reason;

pub fn assess(pass: &Pass, cases: &[Case]) -> BreakerState {
    let limit = &pass.policy.limits.breaker;
    let too_many =
        |nodes: usize| nodes > limit.nodes && nodes as f64 * 100.0 > limit.percent * pass.world.nodes.len() as f64;
    let mut by_fault = BTreeMap::<&str, usize>::new();
    for fault in cases.iter().flat_map(|case| &case.spec.faults) {
        *by_fault.entry(&fault.name).or_default() += 1;
    }
    let open = too_many(cases.iter().filter(|case| case.reboot_worthy().next().is_some()).count());
    let stored = pass.stored_breaker();
    let closing = !open && stored.is_some_and(|stored| stored.open);
    BreakerState {
        open,
        closed_at: if closing { Some(pass.now) } else { stored.and_then(|stored| stored.closed_at) },
        faults: by_fault.into_iter().filter(|(_, nodes)| too_many(*nodes)).map(|(fault, _)| fault.into()).collect(),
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
