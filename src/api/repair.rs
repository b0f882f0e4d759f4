//! `NodeRepair`, the record of a repair, and the working state of a reboot repair from which that record is copied.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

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

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
pub enum Action {
    Restart,
    #[default]
    Reboot,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
)]
pub enum Phase {
    #[default]
    Draining,
    Rebooting,
    Verifying,
    Succeeded,
    Failed,
    Cancelled,
    Skipped,
    DryRun,
}

impl Phase {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Draining | Self::Rebooting | Self::Verifying)
    }
}

/// How a repair has gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairStatus {
    /// Where the repair stands.
    pub phase: Phase,
    /// What is happening, or how it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// The fault's onset.
    pub fault_since: Timestamp,
    /// When the repair began.
    pub started_at: Timestamp,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    /// Each step, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<RepairStep>,
    /// What showed the fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<String>,
    /// The pods to be evicted, as `namespace/name`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<String>,
    /// The pods that were still there when the drain ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods_left: Vec<PodLeft>,
    /// Each way of rebooting that was tried.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempt>,
    /// The recovery was inferred from the absence of alerts, not seen by a probe.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inferred: bool,
    /// Rises with each change, so that an older copy never replaces a newer one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u32,
}

/// One step of a repair. It is also an Event on the Node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairStep {
    /// When it was taken.
    pub at: Timestamp,
    /// The Event's reason.
    pub name: String,
    /// What happened.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
}

/// A pod that outlasted the drain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodLeft {
    /// As `namespace/name`.
    pub pod: String,
    /// What kept it, such as a disruption budget.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
}

/// The use of one reboot method.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// The method.
    pub method: Method,
    /// This is the forced reboot that follows an orderly one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hard: bool,
    /// The cloud's name for the machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: String,
    /// When it was first used.
    pub at: Timestamp,
    /// When the request was last sent.
    pub sent_at: Timestamp,
    /// How often it was sent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sends: u32,
    /// The last step that the agent announced after it took the order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent_step: u8,
    /// What came of the last request.
    pub outcome: Outcome,
    /// Some request may have rebooted the machine without saying so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uncertain: bool,
    /// The reply, or the cause of the failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// When that was heard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replied_at: Option<Timestamp>,
    /// The provider's ID for the last request, which its support will ask for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request_id: String,
    /// The provider's job that carries out the reboot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub job: String,
}

impl Attempt {
    /// Whether it may have set off a reboot.
    pub fn may_have_acted(&self) -> bool {
        self.uncertain || matches!(self.outcome, Outcome::Sent | Outcome::Accepted | Outcome::Failed)
    }

    pub fn label(&self) -> String {
        format!("{}{}", self.method, if self.hard { ", hard" } else { "" })
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Method {
    #[default]
    Agent,
    Webhook,
    Huawei,
    Aws,
}

impl Method {
    /// Whether it must look up the node's instance first.
    pub fn is_cloud(self) -> bool {
        !matches!(self, Self::Agent | Self::Webhook)
    }

    /// Whether a forced reboot can follow the orderly one. EC2 does that by itself.
    pub fn has_hard_reboot(self) -> bool {
        self == Self::Huawei
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
pub enum Outcome {
    /// The intent is stored, and no reply is.
    #[default]
    Sent,
    Accepted,
    /// Nothing happened, and a later try may work.
    Deferred,
    /// The request may or may not have had its effect.
    Unknown,
    /// Nothing happened, and trying again cannot help.
    Refused,
    /// The method cannot work for this node.
    Skipped,
    /// The provider accepted the request, and its job then failed.
    Failed,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "lowercase")]
pub enum DrainMode {
    #[default]
    Evict,
    Taint,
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
