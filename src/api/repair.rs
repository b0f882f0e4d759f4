//! `NodeRepair`, the record of a repair, and the working state of a reboot repair from which that record is copied.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Action, DrainMode, RepairStatus, is_default};

/// The record of one restart or reboot. It outlives its node. Editing or deleting it steers nothing.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodemend.io",
    version = "v1alpha1",
    kind = "NodeRepair",
    plural = "noderepairs",
    category = "nodemend",
    status = "RepairStatus"
)]
#[kube(printcolumn = r#"{"name":"Node","type":"string","jsonPath":".spec.node"}"#)]
#[kube(printcolumn = r#"{"name":"Pool","type":"string","jsonPath":".spec.pool"}"#)]
#[kube(printcolumn = r#"{"name":"Fault","type":"string","jsonPath":".spec.fault"}"#)]
#[kube(printcolumn = r#"{"name":"Action","type":"string","jsonPath":".spec.action"}"#)]
#[kube(printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".status.startedAt"}"#)]
#[kube(printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.message"}"#)]
#[serde(rename_all = "camelCase")]
pub struct NodeRepairSpec {
    /// The node's name.
    pub node: String,
    /// The node's UID.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_uid: String,
    /// The pool that the repair began in.
    pub pool: String,
    /// The fault that led to it.
    pub fault: String,
    /// What is done about the fault.
    pub action: Action,
}

/// The working state of a reboot repair.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Repair {
    /// The name of its `NodeRepair`, and the reboot's idempotency key.
    pub id: String,
    /// The pool that it began in.
    pub pool: String,
    /// The fault that led to it.
    pub fault: String,
    /// The boot that it is to end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub boot_id: String,
    /// The only version of the Node on which the marks may be put, so that a late write cannot mark it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mark_version: i64,
    /// When the marks were seen on the Node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marked_at: Option<Timestamp>,
    /// How pods are removed.
    pub drain_mode: DrainMode,
    /// When the time for the drain is up.
    pub drain_deadline: Timestamp,
    /// The drain is over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drained: bool,
    /// Since when the reboot has lacked a witness, or been held for another reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_since: Option<Timestamp>,
    /// Since when the node has shown no fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clear_since: Option<Timestamp>,
    /// When the reboot was first ordered. `verify.timeout` counts from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordered_at: Option<Timestamp>,
    /// The repair has been counted towards the node's daily limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counted: bool,
    /// This failed repair shows on its record, its pool and its Node, so nothing is lost if this object is deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub filed: bool,
    /// An operator freed the pool from this failed repair.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unblocked: bool,
    /// The repair is done with the node, and its marks are to be removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub released: bool,
    /// What the record shows.
    pub status: RepairStatus,
}

impl Repair {
    pub fn record_spec(&self, node: &str, node_uid: &str) -> NodeRepairSpec {
        let (pool, fault) = (self.pool.clone(), self.fault.clone());
        NodeRepairSpec { node: node.into(), node_uid: node_uid.into(), pool, fault, action: Action::Reboot }
    }
}
