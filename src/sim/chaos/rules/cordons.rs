//! When a node may be cordoned early, and how many of a pool may be out of service.

use std::collections::BTreeMap;

use super::{Rules, repair_of};
use crate::model::{NodeName, PoolName};
use crate::sim::Sim;

/// A pool has at most this many nodes, so a percentage never allows more than it would of these.
pub const LARGEST_POOL: usize = 4;

/// By pool: the nodes that are cordoned early or left drained. One that a person has moved is the person's doing.
fn out_of_service(sim: &Sim) -> BTreeMap<&PoolName, usize> {
    let mut pools = BTreeMap::new();
    for (name, node) in sim.store.snapshot.nodes.iter().map(|(name, node)| (name, &node.value)) {
        let parked = repair_of(sim, name).filter(|repair| repair.is_parked()).map(|repair| &repair.pool);
        let early = (node.marks.early_cordon && !sim.machines[name].meddling.changed_pool).then_some(&node.pool);
        if let Some(pool) = parked.or(early) {
            *pools.entry(pool).or_default() += 1;
        }
    }
    pools
}

impl Rules {
    /// With mishaps a cordon may land late, after its place has gone to another node. It must then be lifted soon.
    pub(super) fn watch_cordons(&mut self, sim: &Sim) {
        let is_over =
            |(pool, out): (&PoolName, usize)| out > sim.policy.pool(pool).limits.cordoned_per_pool.of(LARGEST_POOL);
        let is_over = out_of_service(sim).into_iter().any(is_over);
        assert!(!(self.calm && is_over), "a pool has more nodes out of service than its limit");
        self.too_many_out.set(is_over, sim.now);
    }

    pub(super) fn check_early_cordon(&mut self, sim: &Sim, name: &NodeName) {
        let Some(node) = sim.store.snapshot.nodes.get(name).map(|node| &node.value) else { return };
        let (now, slack, machine) = (sim.now, self.slack, &sim.machines[name]);
        let breaker_is_open = self.breaker_should_be_open.has_lasted(slack, now);
        let history = self.history(sim, name);
        if std::mem::replace(&mut history.has_early_cordon, node.marks.early_cordon) || !node.marks.early_cordon {
            return;
        }
        assert!(!sim.policy.pool(&node.pool).dry_run, "{name} is cordoned in a dry run");
        assert!(node.ineligible.is_none(), "{name} is bare metal, and is cordoned");
        assert!(!machine.meddling.cordoned_by_hand, "a person's cordon on {name} is taken for nodemend's");
        assert!(!history.paused.has_lasted(slack, now), "{name} is paused, and is cordoned");
        assert!(!breaker_is_open, "{name} is cordoned with the breaker open");
        self.early_cordons += 1;
    }
}
