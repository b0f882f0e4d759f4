//! `NodeRepair`, the record of a repair.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Action, FaultName, NodeName, PoolName, Repair, RepairStatus, Uid, is_default};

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
    pub node: NodeName,
    /// The node's UID.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_uid: Uid,
    /// The pool that the repair began in.
    pub pool: PoolName,
    /// The fault that led to it.
    pub fault: FaultName,
    /// What is done about the fault.
    pub action: Action,
}

impl NodeRepairSpec {
    pub fn of_reboot(node: &NodeName, node_uid: &Uid, repair: &Repair) -> Self {
        Self {
            node: node.clone(),
            node_uid: node_uid.clone(),
            pool: repair.pool.clone(),
            fault: repair.fault.clone(),
            action: Action::Reboot,
        }
    }
}
