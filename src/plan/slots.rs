//! Who holds each pool's slots and the cluster's slots, and what blocks a pool.
//!
//! A slot is claimed before its repair is stored, under the name that the repair will have. It is freed only when a
//! fresh read shows that this repair has ended or can never start.

mod places;
pub mod rebuilds;

use std::collections::{BTreeMap, BTreeSet};

use super::context::WriteOptions;
use super::view::next_repair;
use super::{Change, Draft, Effect, Health, Key, NodeView, PlanContext, Snapshot, pause, requests};
use crate::api::{Failure, NodeHealthSpec, RepairClusterSpec, RepairPoolSpec, Slot, pool_object};
use crate::model::text::some_of;
use crate::model::time::Period;
use crate::model::{NodeName, Phase, PoolName, Reason, Repair, RepairId, Step, Wait};

/// Drafts of the `RepairPool`s and the `RepairCluster`.
pub struct Slots<'a> {
    context: &'a PlanContext<'a>,
    pools: BTreeMap<&'a PoolName, (RepairPoolSpec, WriteOptions)>,
    cluster: (RepairClusterSpec, WriteOptions),
    in_use: BTreeSet<&'a PoolName>,
    /// The nodes that are marked, or are about to claim a slot. They need not be the stored holders.
    reserved: BTreeMap<&'a PoolName, BTreeSet<&'a NodeName>>,
}

/// Whether the node wants a slot or a place, holds one, or should hold one.
pub fn concern(node: &NodeView, draft: &Draft) -> bool {
    draft.candidacy.is_some()
        || draft.wants_place.is_some()
        || node.is_held_by_a_repair()
        || node.facts.marks.early_cordon
        || node.context.claimants.contains(node.name)
        || requests::any_wants(node)
}

/// Whether a slot is held under the name of the node's next repair. That name derives from `sequence`, so raising
/// `sequence` means that no replica can start that repair, and its slots can be freed.
pub fn has_unused_claim(context: &PlanContext, node: &NodeName, health: &Health) -> bool {
    context.claims.iter().any(|slot| slot.node == *node && slot.repair == next_repair(node, health))
}

/// A failed repair must stay until its pool has counted it, which the pool does as it frees the slot.
pub fn is_failure_counted(snapshot: &Snapshot, repair: &Repair) -> bool {
    let has_slot = snapshot.pool(&repair.pool).is_some_and(|pool| pool.has_slot_for(&repair.id));
    repair.holds_slots() || !has_slot && !snapshot.unreadable.contains_key(&Key::Pool(pool_object(&repair.pool)))
}

impl<'a> Slots<'a> {
    /// `in_use` are the pools that have nodes.
    pub fn reconcile(
        context: &'a PlanContext<'a>,
        nodes: &[(NodeView<'a>, Draft)],
        in_use: impl Iterator<Item = &'a PoolName>,
    ) -> Self {
        let stored = context.snapshot.cluster().cloned().unwrap_or_default();
        let mut slots = Self {
            context,
            pools: BTreeMap::new(),
            cluster: (RepairClusterSpec { breaker: context.breaker.clone(), ..stored }, WriteOptions::default()),
            in_use: in_use.collect(),
            reserved: BTreeMap::new(),
        };
        let stored = context.snapshot.pools.iter().filter(|(name, stored)| **name == pool_object(&stored.value.pool));
        for pool in stored.map(|(_, stored)| &stored.value.pool).chain(slots.in_use.clone()) {
            slots.pool_mut(pool);
        }
        slots.free_what_is_over();
        for (node, _) in nodes {
            match node.stored_repair() {
                Some(repair) => slots.restore(node, repair),
                None if node.facts.marks.any_is_ours() => slots.reserve(node),
                None => {}
            }
        }
        slots.reconcile_places(nodes);
        slots
    }

    pub fn pool(&self, pool: &PoolName) -> &RepairPoolSpec {
        &self.pools[pool].0
    }

    fn pool_mut(&mut self, pool: &'a PoolName) -> &mut RepairPoolSpec {
        let stored = || self.context.snapshot.pool(pool).cloned().unwrap_or_default();
        let blank = || (RepairPoolSpec { pool: pool.clone(), ..stored() }, WriteOptions::default());
        &mut self.pools.entry(pool).or_insert_with(blank).0
    }

    fn free_what_is_over(&mut self) {
        let (snapshot, now) = (self.context.snapshot, self.context.now);
        let proof = |slot: &Slot| [Key::Health(slot.node.clone()), Key::Node(slot.node.clone())];
        let (cluster, options) = &mut self.cluster;
        for slot in cluster.slots.extract_if(.., |slot| !is_needed(snapshot, slot)) {
            options.confirm.extend(proof(&slot));
        }
        for (pool, options) in self.pools.values_mut() {
            for slot in pool.remove_slots(|slot| !is_needed(snapshot, slot)) {
                options.confirm.extend(proof(&slot));
                // One write swaps a failed repair's slot for its block, so no other node can slip in between.
                let repair = find_repair(snapshot, &slot.node, &slot.repair).map(|(_, repair)| repair);
                if let Some(repair) = repair.filter(|repair| repair.status.phase == Phase::Failed) {
                    pool.failures.retain(|old| old.repair != repair.id && now < old.at + Period::DAY);
                    pool.failures.push(failure(&slot.node, repair));
                }
            }
            let stands = |block: &Failure| {
                snapshot.is_unreadable(&block.node)
                    || find_repair(snapshot, &block.node, &block.repair).is_some_and(|(spec, _)| spec.blocks_pool())
            };
            for block in pool.blocks.extract_if(.., |block| !stands(block)) {
                options.confirm.insert(Key::Health(block.node));
            }
        }
    }

    /// Gives a repair what it should hold. A slot is missing only if someone removed it by hand.
    fn restore(&mut self, node: &NodeView<'a>, repair: &'a Repair) {
        self.in_use.insert(&repair.pool);
        if node.stored.is_some_and(|health| health.spec.blocks_pool()) {
            self.block(node.name, repair);
        }
        if repair.holds_slots() {
            self.take(node, &repair.pool, &repair.id);
            self.reserve(node);
        }
    }

    /// Has the failed repair block its pool, unless it does already.
    pub fn block(&mut self, node: &NodeName, repair: &'a Repair) {
        let blocks = &mut self.pool_mut(&repair.pool).blocks;
        if blocks.iter().all(|block| block.repair != repair.id) {
            blocks.push(failure(node, repair));
        }
    }

    fn take(&mut self, node: &NodeView, pool: &'a PoolName, repair: &RepairId) {
        let control_plane = node.facts.role.is_control_plane();
        let slot = Slot { node: node.name.clone(), repair: repair.clone(), control_plane };
        if !is_held_by(&self.cluster.0.slots, repair) {
            self.cluster.0.slots.push(slot.clone());
        }
        if !self.pool_mut(pool).has_slot_for(repair) {
            self.pool_mut(pool).add_slot(slot);
        }
    }

    /// Keeps the node's turn while something is being read or written for it.
    pub fn reserve(&mut self, node: &NodeView<'a>) {
        self.reserved.entry(node.pool()).or_default().insert(node.name);
    }

    fn limit_of(&self, pool: &PoolName) -> usize {
        self.context.policy.pool(pool).limits.concurrent_per_pool.of(self.context.pool_size(pool))
    }

    pub fn is_full(&self, pool: &PoolName) -> bool {
        self.pool(pool).slots().count() >= self.limit_of(pool)
    }

    pub fn check_free_for(&self, node: &NodeView, repair: &RepairId) -> Result<(), Wait> {
        let pool = &node.facts.pool;
        let holders = self.pool(pool).slots().filter(|slot| slot.repair != *repair).map(|slot| &slot.node);
        let reserved = self.reserved.get(pool).into_iter().flatten().copied().filter(|other| *other != node.name);
        let others: BTreeSet<_> = holders.clone().chain(reserved).collect();
        let limit = self.limit_of(pool);
        if let Some(other) = holders.chain(others.first().copied()).next().filter(|_| others.len() >= limit) {
            let message = match limit {
                1 => format!(
                    "{other} is being repaired, and a pool repairs one node at a time; see `nodemend explain {other}`"
                ),
                _ => format!("limits.concurrentPerPool ({limit}) is reached, by {}", some_of(others)),
            };
            return Err(Wait::new(Reason::PoolBusy, message));
        }
        let slots = &self.cluster.0.slots;
        if node.facts.role.is_control_plane() && slots.iter().any(|slot| slot.control_plane && slot.repair != *repair) {
            return Err(Wait::new(Reason::ControlPlane, "another control-plane node is being repaired"));
        }
        self.check_cluster_has_room(repair, slots.len())
    }

    /// A request also leaves a slot for each node that is about to claim one, so that real faults go first.
    pub fn check_none_is_ahead(&self, node: &NodeView, repair: &RepairId) -> Result<(), Wait> {
        let reserved = self.reserved.values().flatten().copied().filter(|other| *other != node.name);
        let others: BTreeSet<_> = self.cluster.0.slots.iter().map(|slot| &slot.node).chain(reserved).collect();
        self.check_cluster_has_room(repair, others.len())
    }

    fn check_cluster_has_room(&self, repair: &RepairId, taken: usize) -> Result<(), Wait> {
        let limit = self.context.policy.limits.concurrent_reboots;
        if !is_held_by(&self.cluster.0.slots, repair) && taken >= limit {
            let message = format!("limits.concurrentReboots ({limit}) is reached; let a repair end, or raise that");
            return Err(Wait::new(Reason::ClusterBusy, message));
        }
        Ok(())
    }

    /// Claims both slots for the node's next repair, and a place if it is a drain. Returns that repair's name once all
    /// of those are stored.
    pub fn claim(&mut self, node: &NodeView<'a>, action: Step) -> Option<RepairId> {
        let repair = node.next_repair()?;
        self.take(node, &node.facts.pool, &repair);
        if action == Step::Drain {
            self.take_place(node);
        }
        let snapshot = self.context.snapshot;
        let stored = snapshot.pool(&node.facts.pool).is_some_and(|pool| pool.has_slot_for(&repair))
            && (action != Step::Drain || node.has_stored_place())
            && snapshot.cluster().is_some_and(|cluster| is_held_by(&cluster.slots, &repair));
        stored.then_some(repair)
    }

    pub fn write(self, effects: &mut Vec<Effect>) {
        let context = self.context;
        for (name, (pool, options)) in self.pools {
            let key = Key::Pool(pool_object(name));
            if context.snapshot.unreadable.contains_key(&key) {
                continue;
            }
            if context.snapshot.pool(name) != Some(&pool) {
                effects.push(context.write(key, Change::Pool(pool), options));
            } else if !self.in_use.contains(name) && holds_nothing(context, &pool) {
                effects.push(context.write(key, Change::Delete, options));
            }
        }
        let (cluster, options) = self.cluster;
        if context.snapshot.cluster() != Some(&cluster) && !context.snapshot.unreadable.contains_key(&Key::Cluster) {
            effects.push(context.write(Key::Cluster, Change::Cluster(cluster), options));
        }
    }
}

fn holds_nothing(context: &PlanContext, pool: &RepairPoolSpec) -> bool {
    let mut pauses = pause::in_force(None, [pool], [], context.now);
    !pool.in_use()
        && pool.cordoned.is_empty()
        && pool.blocks.is_empty()
        && pauses.all(|(_, pause)| pause.until.is_some_and(|until| context.due(until)))
        && pool.rebuilds.iter().all(|rebuild| context.due(rebuild.at + Period::DAY))
        && pool.failures.iter().all(|failure| context.due(failure.at + Period::DAY))
}

fn find_repair<'a>(snapshot: &'a Snapshot, node: &NodeName, id: &RepairId) -> Option<(&'a NodeHealthSpec, &'a Repair)> {
    let spec = &snapshot.healths.get(node)?.value.spec;
    Some((spec, spec.repair.as_deref().filter(|repair| repair.id == *id)?))
}

/// Whether the slot's repair still needs it, or could still start.
fn is_needed(snapshot: &Snapshot, slot: &Slot) -> bool {
    match find_repair(snapshot, &slot.node, &slot.repair) {
        _ if snapshot.is_unreadable(&slot.node) => true,
        Some((_, repair)) => repair.holds_slots(),
        None => snapshot.healths.get(&slot.node).is_some_and(|it| slot.repair == next_repair(&slot.node, &it.value)),
    }
}

fn is_held_by(slots: &[Slot], repair: &RepairId) -> bool {
    slots.iter().any(|slot| slot.repair == *repair)
}

fn failure(node: &NodeName, repair: &Repair) -> Failure {
    let at = repair.status.ended_at.unwrap_or(repair.status.started_at);
    Failure { node: node.clone(), repair: repair.id.clone(), fault: repair.fault.clone(), at }
}
