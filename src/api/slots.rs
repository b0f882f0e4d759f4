//! `RepairPool` and `RepairCluster`: the slots that a repair must hold before it touches a node.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ControllerStatus, Pause, is_default};
use crate::model::ids::object_name;
use crate::model::{FaultName, NodeName, PoolName, RepairId, UnknownFields};

/// The name of the only `RepairCluster`.
pub const CLUSTER: &str = "cluster";

/// A node pool's slots for reboot repairs, and what blocks it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "nodemend.io", version = "v1alpha1", kind = "RepairPool", plural = "repairpools", category = "nodemend")]
#[kube(printcolumn = r#"{"name":"Pool","type":"string","jsonPath":".spec.pool"}"#)]
#[kube(printcolumn = r#"{"name":"Repairing","type":"string","jsonPath":".spec.slot.node"}"#)]
#[kube(printcolumn = r#"{"name":"Blocked by","type":"string","jsonPath":".spec.blocks[0].node"}"#)]
#[kube(printcolumn = r#"{"name":"Paused by","type":"string","jsonPath":".spec.pause.by"}"#)]
#[serde(rename_all = "camelCase")]
pub struct RepairPoolSpec {
    /// The pool's name, which need not be a valid object name.
    pub pool: PoolName,
    /// The repair that may mark a node. No timer ever frees this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<Slot>,
    /// The other such repairs, where `limits.concurrentPerPool` allows more than one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_slots: Vec<Slot>,
    /// The nodes that count towards `limits.cordonedPerPool`: each is cordoned early or left drained, or may soon be.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cordoned: Vec<NodeName>,
    /// Failed repairs that stop every reboot in the pool.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocks: Vec<Failure>,
    /// Recent failed repairs, for the daily limit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// Recent resets and replacements, for the daily limit. Each is entered just before it is ordered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rebuilds: Vec<Rebuild>,
    /// Holds every action in this pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown_fields: UnknownFields,
}

/// The limits that span all pools.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodemend.io",
    version = "v1alpha1",
    kind = "RepairCluster",
    plural = "repairclusters",
    category = "nodemend",
    status = "ControllerStatus"
)]
#[kube(printcolumn = r#"{"name":"Repairing","type":"string","jsonPath":".spec.slots[0].node"}"#)]
#[kube(printcolumn = r#"{"name":"Breaker open","type":"boolean","jsonPath":".spec.breaker.open"}"#)]
#[kube(printcolumn = r#"{"name":"Paused by","type":"string","jsonPath":".spec.pause.by"}"#)]
#[serde(rename_all = "camelCase")]
pub struct RepairClusterSpec {
    /// The reboot repairs that may run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slots: Vec<Slot>,
    /// Stops repairs when too many nodes look faulty at once.
    #[serde(default)]
    pub breaker: BreakerState,
    /// Holds every action in the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown_fields: UnknownFields,
}

/// One repair's right to go ahead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    /// The node's name.
    pub node: NodeName,
    /// The name of the `NodeRepair`.
    pub repair: RepairId,
    /// The node is part of the control plane.
    #[serde(default, skip_serializing_if = "is_default")]
    pub control_plane: bool,
}

/// One reset or replacement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rebuild {
    /// The idempotency key of the step, which begins with the name of its `NodeRepair`.
    pub key: String,
    /// When it was entered.
    pub at: Timestamp,
}

/// A reboot repair that failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    /// The node's name.
    pub node: NodeName,
    /// The name of the `NodeRepair`.
    pub repair: RepairId,
    /// The fault that it did not cure.
    pub fault: FaultName,
    /// When it failed.
    pub at: Timestamp,
}

/// The state of the breaker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BreakerState {
    /// No reboot starts.
    #[serde(default)]
    pub open: bool,
    /// When it last closed. Only a witness from after this counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed_at: Option<Timestamp>,
    /// When `open` or `faults` last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_at: Option<Timestamp>,
    /// Faults that are so widespread that their restarts wait too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<FaultName>,
}

impl RepairPoolSpec {
    /// Whether the object needs its finalizer.
    pub fn in_use(&self) -> bool {
        self.slots().next().is_some()
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> + Clone {
        self.slot.iter().chain(&self.more_slots)
    }

    pub fn has_slot_for(&self, repair: &RepairId) -> bool {
        self.slots().any(|slot| slot.repair == *repair)
    }

    pub fn add_slot(&mut self, slot: Slot) {
        if self.slot.is_none() {
            self.slot = Some(slot);
        } else {
            self.more_slots.push(slot);
        }
    }

    /// Returns the slots that were removed. The first release reads only `slot`, so that stays filled.
    pub fn remove_slots(&mut self, is_over: impl Fn(&Slot) -> bool) -> Vec<Slot> {
        let mut removed = Vec::new();
        for slot in self.slot.take().into_iter().chain(std::mem::take(&mut self.more_slots)) {
            if is_over(&slot) {
                removed.push(slot);
            } else if !self.has_slot_for(&slot.repair) {
                self.add_slot(slot);
            }
        }
        removed
    }
}

impl RepairClusterSpec {
    /// Whether the object needs its finalizer.
    pub fn in_use(&self) -> bool {
        !self.slots.is_empty()
    }
}

/// The name of a pool's `RepairPool`.
pub fn pool_object(pool: &str) -> String {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let valid = (1..=63).contains(&pool.len()) && pool.chars().all(plain) && pool.trim_matches('-') == pool;
    if valid { pool.into() } else { object_name(pool, [pool]) }
}
