//! What people and other tools do to a node meanwhile.

use super::cluster::POOL_WITHOUT_REBOOTS;
use crate::api::{Pause, pool_object};
use crate::model::time::Period;
use crate::model::{Additions, BootId, Hold, NodeName, Stage, Taint, Uid};
use crate::plan::{Change, Key, commands};
use crate::sim::machine::Cure;
use crate::sim::{Seen, Sim};

/// The key of other controllers' taints.
pub const FOREIGN: &str = "foreign";

/// What has been done to a machine's present Node.
#[derive(Default)]
pub struct Meddling {
    pub foreign_taints: usize,
    pub cordoned_by_hand: bool,
    pub lost_annotations: bool,
    pub changed_pool: bool,
    /// The boot in which a person last asked for a retry.
    pub last_retry: BootId,
    /// The `NodeHealth` that a person has asked to delete.
    pub deleted_health: Uid,
}

impl Meddling {
    pub fn forget_the_node(&mut self) {
        *self = Self { deleted_health: self.deleted_health.clone(), ..Self::default() };
    }
}

impl Sim {
    pub(super) fn meddle(&mut self, node: &NodeName) {
        let health = self.store.snapshot.healths.get(node).map(|health| health.value.clone());
        let repair = health.as_ref().and_then(|health| health.spec.repair.as_deref());
        let has_failed = repair.is_some_and(|repair| repair.failure().is_some());
        let facts = self.store.snapshot.nodes[node].value.clone();
        let until = self.later();
        match self.below(21) {
            0 => self.replace_machine(node),
            1 | 2 => self.delete_node(node),
            3 => {
                self.machine(node).meddling.cordoned_by_hand = false;
                self.store.node(node).marks.holds.remove(&Hold::Cordon);
            }
            4 if !facts.marks.any_is_ours() && !facts.marks.early_cordon => {
                self.machine(node).meddling.cordoned_by_hand = true;
                self.store.node(node).marks.holds.insert(Hold::Cordon);
            }
            5 => self.delete(Key::Pool(pool_object(&facts.pool))),
            6 => self.delete(repair.map_or(Key::Cluster, |repair| Key::Record(repair.id.clone()))),
            7 => {
                self.machine(node).meddling.deleted_health = health.map(|health| health.uid).unwrap_or_default();
                self.delete(Key::Health(node.clone()));
            }
            8..=10 if has_failed => {
                let Ok(write) = commands::retry(&self.store.snapshot, node) else { return };
                self.machine(node).meddling.last_retry = facts.boot_id;
                self.store.change(&write.key, write.change);
            }
            18 | 20 if has_failed => self.mend_by_hand(node),
            11 | 12 if has_failed => {
                if let Some(Stage::Failed(failure)) =
                    self.store.health(node).spec.repair.as_mut().map(|it| &mut it.stage)
                {
                    failure.unblocked = true;
                }
            }
            8 | 9 | 13 => {
                self.store.health(node).spec.pause = Some(Box::new(Pause { until: Some(until), ..Pause::default() }));
            }
            10 | 11 | 14 if !self.policy.alerts.alertmanagers.is_empty() => {
                self.set_silence(node, true);
                let node = node.clone();
                self.at(until, move |sim| sim.set_silence(&node, false));
            }
            15 if facts.pool != POOL_WITHOUT_REBOOTS => {
                self.machine(node).meddling.changed_pool = true;
                self.store.node(node).pool = POOL_WITHOUT_REBOOTS.into();
                self.later_on(node, until, |sim, node| {
                    sim.if_registered(node, |sim, node| sim.store.node(node).pool = facts.pool)
                });
            }
            16 => {
                self.store.node(node).taken_by = Some("another tool".into());
                self.later_on(node, until, |sim, node| {
                    sim.if_registered(node, |sim, node| sim.store.node(node).taken_by = None)
                });
            }
            17 => self.lose_annotations(node),
            _ => {
                self.machine(node).meddling.foreign_taints += 1;
                self.store.node(node).marks.taints.push(Taint { key: FOREIGN.into(), ..Taint::default() });
            }
        }
    }

    fn mend_by_hand(&mut self, node: &NodeName) {
        self.machine(node).faults.values_mut().for_each(|fault| fault.cure = Cure::Reboot);
        self.go_down(node);
    }

    fn set_silence(&mut self, node: &NodeName, silenced: bool) {
        self.silenced.retain(|other| other != node);
        self.silenced.extend(silenced.then(|| node.clone()));
        self.seen.push(Seen::MachineChanged { node: node.clone() });
    }

    fn lose_annotations(&mut self, node: &NodeName) {
        self.machine(node).meddling.lost_annotations = true;
        let marks = &mut self.store.node(node).marks;
        marks.repair = None;
        marks.added = Additions::default();
        marks.holds.retain(|hold| *hold == Hold::Cordon);
        marks.other_values.clear();
    }

    /// The machine stays, and registers again as soon as its kubelet can.
    pub(super) fn delete_node(&mut self, node: &NodeName) {
        self.machine(node).agent = None;
        self.remove_node(node);
        let at = self.now + self.pick(&[1, 20, 200].map(Period::seconds));
        self.later_on(node, at, Self::changed);
    }

    /// Another machine takes the name.
    fn replace_machine(&mut self, node: &NodeName) {
        let role = self.machine(node).registration.role;
        self.resolve_all(node);
        self.machines.remove(node);
        self.store.snapshot.pods.remove(node);
        self.store.force_delete(&Key::Node(node.clone()));
        let (name, gap) = (node.clone(), self.pick(&[1, 300]));
        self.within(gap, move |sim| sim.add_machine(&name, role));
    }

    fn delete(&mut self, key: Key) {
        if self.store.snapshot.version_of(&key).is_some() {
            self.store.change(&key, Change::Delete);
        }
    }
}
