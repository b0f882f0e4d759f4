//! The places of `limits.cordonedPerPool`. Like a slot, a place is stored on the pool before it is used.

use super::Slots;
use crate::api::RepairPoolSpec;
use crate::model::{NodeName, Phase, Reason, Step, Wait};
use crate::plan::{Draft, Key, NodeView, Snapshot};

/// How a node uses a place.
#[derive(PartialEq)]
enum Use {
    None,
    /// This gives way if the pool is over its limit.
    EarlyCordon,
    Repair,
}

fn use_of(snapshot: &Snapshot, pool: &RepairPoolSpec, name: &NodeName) -> Use {
    let repair = snapshot.healths.get(name).and_then(|health| health.value.spec.repair.as_deref());
    let is_drain =
        repair.is_some_and(|it| it.pool == pool.pool && it.action == Step::Drain && it.status.phase != Phase::Failed);
    // A place that was claimed together with a slot lasts as long as that slot does.
    if is_drain || pool.slots().any(|slot| slot.node == *name) || snapshot.is_unreadable(name) {
        return Use::Repair;
    }
    match snapshot.nodes.get(name).map(|node| &node.value) {
        Some(node) if node.marks.early_cordon && node.pool == pool.pool => Use::EarlyCordon,
        _ => Use::None,
    }
}

impl<'a> Slots<'a> {
    /// Frees the places that no node uses or asks for, and gives one to each node that is out without one.
    pub(super) fn reconcile_places(&mut self, nodes: &[(NodeView<'a>, Draft)]) {
        let snapshot = self.context.snapshot;
        let asking: Vec<_> = nodes.iter().filter(|(_, it)| it.wants_place.is_some()).map(|(node, _)| node).collect();
        for (pool, options) in self.pools.values_mut() {
            for name in std::mem::take(&mut pool.cordoned) {
                let asks = || asking.iter().any(|node| *node.name == name && *node.pool() == pool.pool);
                if use_of(snapshot, pool, &name) != Use::None || asks() {
                    pool.cordoned.push(name);
                } else {
                    options.confirm.extend([Key::Health(name.clone()), Key::Node(name)]);
                }
            }
        }
        for (node, _) in nodes {
            let is_out = match node.stored_repair() {
                Some(repair) => repair.action == Step::Drain && repair.status.phase != Phase::Failed,
                None => node.facts.marks.early_cordon,
            };
            if is_out {
                self.take_place(node);
            }
        }
    }

    pub(super) fn take_place(&mut self, node: &NodeView<'a>) {
        let cordoned = &mut self.pool_mut(node.pool()).cordoned;
        if !cordoned.contains(node.name) {
            cordoned.push(node.name.clone());
        }
    }

    /// Returns whether the pool has room for the node.
    pub fn try_take_place(&mut self, node: &NodeView<'a>) -> bool {
        let has_room = self.check_room_for(node).is_ok();
        if has_room {
            self.take_place(node);
        } else if use_of(self.context.snapshot, self.pool(node.pool()), node.name) == Use::None {
            self.pool_mut(node.pool()).cordoned.retain(|name| name != node.name);
        }
        has_room
    }

    /// Those that came first keep their places, and so does every repair.
    pub fn check_room_for(&self, node: &NodeView) -> Result<(), Wait> {
        let pool = self.pool(node.pool());
        let own = pool.cordoned.iter().position(|name| name == node.name).unwrap_or(pool.cordoned.len());
        let later = pool.cordoned.iter().skip(own + 1);
        let ahead = own + later.filter(|name| use_of(self.context.snapshot, pool, name) == Use::Repair).count();
        let limit = node.cordon_limit();
        if ahead < limit {
            return Ok(());
        }
        let message = format!(
            "limits.cordonedPerPool ({limit}) is reached; put one of the nodes that `nodemend status` shows as cordoned back in service, or raise that"
        );
        Err(Wait::new(Reason::PoolBusy, message))
    }
}
