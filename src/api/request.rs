//! `RepairRequest`: an operator's or another tool's wish to have nodes drained or rebooted.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::is_default;
use crate::model::ids::digest;
use crate::model::{Node, NodeName};

/// Asks for nodes to be drained, rebooted or rebuilt, within nodemend's limits. To cancel it, run `nodemend cancel` or delete it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodemend.io",
    version = "v1alpha1",
    kind = "RepairRequest",
    plural = "repairrequests",
    category = "nodemend",
    status = "RequestStatus"
)]
#[kube(printcolumn = r#"{"name":"Action","type":"string","jsonPath":".spec.action"}"#)]
#[kube(printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#)]
#[kube(printcolumn = r#"{"name":"Done","type":"integer","jsonPath":".status.done"}"#)]
#[kube(printcolumn = r#"{"name":"Total","type":"integer","jsonPath":".status.total"}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.message"}"#)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self == oldSelf",
    "message": "a request cannot be changed; cancel it, and make another",
}]))]
#[serde(rename_all = "camelCase")]
pub struct RepairRequestSpec {
    /// `drain`, `reboot`, `powerCycle`, `reset` or `replace`. A drained node stays out of service until the request is cancelled.
    pub action: String,
    /// The nodes, by name. Set exactly one of `nodes`, `pool` and `selector`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// Every node of this pool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pool: String,
    /// Every node that has these labels: text as for `kubectl -l`, or `matchLabels` and `matchExpressions`.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "any_value")]
    pub selector: Value,
    /// Why, for whoever finds a node marked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
    /// Do not wait for `reboot.windows` or `reboot.cooldown`. Every other limit holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub now: bool,
}

fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

/// How far a request has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestStatus {
    /// It is `Pending` until the first node's turn has come.
    pub phase: RequestPhase,
    /// How many of its nodes need nothing more. Above 100 nodes, this and the message may be a minute old.
    pub done: u32,
    /// How many nodes it is for.
    pub total: u32,
    /// How many more nodes its pool or selector has, which are excluded, bare metal or in the control plane.
    #[serde(skip_serializing_if = "is_default")]
    pub left_out: u32,
    /// What is happening, what it waits for, or how it ended.
    pub message: String,
    /// When its nodes were chosen. It is absent if the request was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted_at: Option<Timestamp>,
    /// When the first node's turn came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    /// When `done` last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_done_at: Option<Timestamp>,
    /// When this status was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_at: Option<Timestamp>,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    /// The nodes that were chosen, in order. Each name is followed by a digest of the Node's UID and one of its boot ID.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<Pin>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum RequestPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl RequestPhase {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

// It is one short string, so that 5,000 of them fit in an object with room to spare.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Pin(Box<str>);

impl Pin {
    pub fn of(name: &NodeName, node: &Node) -> Self {
        Self(format!("{name} {} {}", digest([node.uid.as_str()]), digest([node.boot_id.as_str()])).into())
    }

    fn part(&self, index: usize) -> &str {
        self.0.split(' ').nth(index).unwrap_or_default()
    }

    pub fn node(&self) -> &str {
        self.part(0)
    }

    pub fn is_same_node(&self, node: &Node) -> bool {
        self.part(1) == digest([node.uid.as_str()])
    }

    pub fn is_same_boot(&self, node: &Node) -> bool {
        self.part(2) == digest([node.boot_id.as_str()])
    }

    /// The bytes that it takes as JSON in a list.
    pub fn size(&self) -> usize {
        self.0.len() + 3
    }
}
