//! Who holds each pool's slot and the cluster's, and what blocks a pool (S14, S15).
//!
//! A slot is claimed before its repair is stored, under the name that the repair will have. It is freed only when a
//! fresh read shows that this repair has ended or can never start.

use std::collections::{BTreeMap, BTreeSet};

use super::case::{Case, next_repair};
use super::{Change, Key, Pass, WriteOptions};
use crate::api::{BreakerState, Failure, Repair, RepairClusterSpec, RepairPoolSpec, Slot, pool_object};
use crate::model::time::Period;
use crate::model::{Phase, Reason, Wait};

/// Drafts of the `RepairPool`s and the `RepairCluster`.
pub struct Slots<'a> {
    pass: &'a Pass<'a>,
    /// By pool name.
    pools: BTreeMap<&'a str, (RepairPoolSpec, WriteOptions)>,
    cluster: (RepairClusterSpec, WriteOptions),
    in_use: BTreeSet<&'a str>,
    /// By pool: a node that is marked, or is about to claim the slot, without being its holder.
    reserved: BTreeMap<&'a str, &'a str>,
}

impl<'a> Slots<'a> {
    pub fn reconcile(
        pass: &'a Pass<'a>,
        cases: &[Case<'a>],
        in_use: impl Iterator<Item = &'a str>,
        breaker: BreakerState,
    ) -> Self {
        let cluster = RepairClusterSpec { breaker, ..pass.snapshot.cluster().cloned().unwrap_or_default() };
        let cluster = (cluster, WriteOptions::default());
        let mut slots =
            Self { pass, pools: BTreeMap::new(), cluster, in_use: in_use.collect(), reserved: BTreeMap::new() };
        let stored = pass.snapshot.pools.iter().filter(|(name, stored)| **name == pool_object(&stored.value.pool));
        for pool in stored.map(|(_, stored)| stored.value.pool.as_str()).chain(slots.in_use.clone()) {
            slots.pool(pool);
        }
        slots.free_what_is_over();
        for case in cases {
            match case.stored_repair() {
                Some(repair) => slots.restore(case, repair),
                None if case.node.marks.repair.is_some() => slots.reserve(case),
                None => {}
            }
        }
        slots
    }

    fn pool(&mut self, pool: &'a str) -> &mut RepairPoolSpec {
        let stored = || self.pass.snapshot.pool(pool).cloned().unwrap_or_default();
        &mut self
            .pools
            .entry(pool)
            .or_insert_with(|| (RepairPoolSpec { pool: pool.into(), ..stored() }, WriteOptions::default()))
            .0
    }

    fn free_what_is_over(&mut self) {
        let snapshot = self.pass.snapshot;
        let repair_named =
            |node: &str, id: &str| snapshot.healths.get(node)?.value.spec.repair.as_deref().filter(|r| r.id == id);
        let keeps = |slot: &Slot, options: &mut WriteOptions| {
            let holds = match (repair_named(&slot.node, &slot.repair), snapshot.healths.get(&slot.node)) {
                (Some(repair), _) => repair.status.phase != Phase::Failed,
                (None, Some(health)) => slot.repair == next_repair(&slot.node, &health.value),
                (None, None) => false,
            };
            if !holds {
                options.confirm.extend([Key::Health(slot.node.clone()), Key::Node(slot.node.clone())]);
            }
            holds
        };
        let (cluster, options) = &mut self.cluster;
        cluster.slots.retain(|slot| keeps(slot, options));

        for (pool, options) in self.pools.values_mut() {
            // One write swaps a failed repair's slot for its block, so no other node can slip in between.
            if let Some(slot) = pool.slot.take_if(|slot| !keeps(slot, options))
                && let Some(repair) = repair_named(&slot.node, &slot.repair)
            {
                pool.failures.retain(|old| old.repair != repair.id && self.pass.now < old.at + Period::DAY);
                pool.failures.push(failure(&slot.node, repair));
            }
            pool.blocks.retain(|block| {
                let stands = repair_named(&block.node, &block.repair).is_some_and(|r| !r.unblocked && !r.released);
                if !stands {
                    options.confirm.insert(Key::Health(block.node.clone()));
                }
                stands
            });
        }
    }

    /// Gives a repair what it should hold. A slot is missing only if someone removed it by hand.
    fn restore(&mut self, case: &Case<'a>, repair: &'a Repair) {
        self.in_use.insert(&repair.pool);
        let pool = self.pool(&repair.pool);
        if repair.status.phase == Phase::Failed {
            if !repair.unblocked && !repair.released && pool.blocks.iter().all(|block| block.repair != repair.id) {
                pool.blocks.push(failure(case.name, repair));
            }
        } else {
            self.take(case, &repair.pool, &repair.id);
            self.reserved.insert(&repair.pool, case.name);
        }
    }

    fn take(&mut self, case: &Case, pool: &'a str, repair: &str) {
        let slot = Slot { node: case.name.into(), repair: repair.into(), control_plane: case.node.control_plane };
        if !holds(&self.cluster.0.slots, repair) {
            self.cluster.0.slots.push(slot.clone());
        }
        self.pool(pool).slot.get_or_insert(slot);
    }

    /// Keeps the node's turn while something is being read or written for it.
    pub fn reserve(&mut self, case: &Case<'a>) {
        self.reserved.entry(&case.node.pool).or_insert(case.name);
    }

    pub fn unblocked(&self, case: &Case) -> Result<(), Wait> {
        let (pool, _) = &self.pools[case.node.pool.as_str()];
        if let Some(Failure { node, .. }) = pool.blocks.first() {
            let message = format!(
                "the repair of {node} failed; mend or delete that node, or run `nodemend unblock {}`",
                pool.pool
            );
            return Err(Wait::new(Reason::PoolBlocked, message));
        }
        let limit = self.pass.policy.limits.failures_per_pool_per_day;
        case.within_daily_limit(pool.failures.iter().map(|failure| failure.at), limit, "failuresPerPoolPerDay")
    }

    pub fn free_for(&self, case: &Case, repair: &str) -> Result<(), Wait> {
        let pool = case.node.pool.as_str();
        let holder =
            self.pools[pool].0.slot.as_ref().filter(|slot| slot.repair != repair).map(|slot| slot.node.as_str());
        if let Some(other) = holder.or(self.reserved.get(pool).copied()) {
            return Err(Wait::new(
                Reason::PoolBusy,
                format!(
                    "{other} is being repaired, and a pool repairs one node at a time; see `nodemend explain {other}`"
                ),
            ));
        }
        let slots = &self.cluster.0.slots;
        if case.node.control_plane && slots.iter().any(|slot| slot.control_plane && slot.repair != repair) {
            return Err(Wait::new(Reason::ControlPlane, "another control-plane node is being repaired"));
        }
        let limit = self.pass.policy.limits.concurrent_reboots;
        if !holds(slots, repair) && slots.len() >= limit {
            return Err(Wait::new(
                Reason::ClusterBusy,
                format!("limits.concurrentReboots ({limit}) is used up; let a repair end, or raise that"),
            ));
        }
        Ok(())
    }

    /// Claims both slots, and says whether both claims are stored.
    pub fn claim(&mut self, case: &Case<'a>, repair: &str) -> bool {
        self.take(case, &case.node.pool, repair);
        let snapshot = self.pass.snapshot;
        snapshot.pool(&case.node.pool).is_some_and(|pool| holds(pool.slot.as_slice(), repair))
            && snapshot.cluster().is_some_and(|cluster| holds(&cluster.slots, repair))
    }

    pub fn write(self) {
        let pass = self.pass;
        for (name, (pool, options)) in self.pools {
            let (key, stored) = (Key::Pool(pool_object(name)), pass.snapshot.pool(name));
            let unused = !self.in_use.contains(name)
                && pool.slot.is_none()
                && pool.blocks.is_empty()
                && pool.pause.as_ref().is_none_or(|pause| pause.until.is_some_and(|until| pass.due(until)))
                && pool.failures.iter().all(|failure| pass.due(failure.at + Period::DAY));
            if stored != Some(&pool) {
                pass.write(key, Change::Pool(pool), options);
            } else if unused {
                pass.write(key, Change::Delete, options);
            }
        }
        let (cluster, options) = self.cluster;
        if pass.snapshot.cluster() != Some(&cluster) {
            pass.write(Key::Cluster, Change::Cluster(cluster), options);
        }
    }
}

pub fn holds(slots: &[Slot], repair: &str) -> bool {
    slots.iter().any(|slot| slot.repair == repair)
}

fn failure(node: &str, repair: &Repair) -> Failure {
    let at = repair.status.ended_at.unwrap_or(repair.status.started_at);
    Failure { node: node.into(), repair: repair.id.clone(), fault: repair.fault.clone(), at }
}
