//! `NodeHealth`: everything about one node, in one object, so that one compare-and-swap orders every decision on it.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AgentReport, Pause, is_default};
use crate::model::{
    BootId, FaultName, MachineId, Node, PoolName, Reason, Repair, RepairId, Resources, Uid, UnknownFields,
};

/// A node's faults and the repair under way. The controller writes the spec and the node's agent writes the status.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodemend.io",
    version = "v1alpha1",
    kind = "NodeHealth",
    plural = "nodehealths",
    category = "nodemend",
    status = "AgentReport"
)]
#[kube(printcolumn = r#"{"name":"Pool","type":"string","jsonPath":".spec.pool"}"#)]
#[kube(printcolumn = r#"{"name":"Fault","type":"string","jsonPath":".spec.faults[0].name"}"#)]
#[kube(printcolumn = r#"{"name":"For","type":"date","jsonPath":".spec.faults[0].since"}"#)]
#[kube(printcolumn = r#"{"name":"Waiting","type":"string","jsonPath":".spec.faults[0].reason"}"#)]
#[kube(printcolumn = r#"{"name":"Repair","type":"string","jsonPath":".spec.repair.stage"}"#)]
#[kube(printcolumn = r#"{"name":"Last repair","type":"date","jsonPath":".spec.cooldownFrom"}"#)]
#[kube(printcolumn = r#"{"name":"Stage","type":"string","jsonPath":".spec.repair.stage","priority":1}"#)]
#[kube(printcolumn = r#"{"name":"Request waits","type":"string","jsonPath":".spec.requests.reason","priority":1}"#)]
#[kube(printcolumn = r#"{"name":"Why","type":"string","jsonPath":".spec.faults[0].message","priority":1}"#)]
#[serde(rename_all = "camelCase")]
pub struct NodeHealthSpec {
    /// The UID of the Node. A new machine under the same name inherits nothing.
    pub node_uid: Uid,
    /// The machine behind the Node, stored from its first reboot repair on. If its Node is deleted and it registers again, it keeps its repair and its limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<Box<MachineId>>,
    /// When the Node was found to be deleted. This object is then kept for as long as the machine has a repair or a limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_deleted_at: Option<Timestamp>,
    /// The node's pool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pool: PoolName,
    /// The open faults, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<OpenFault>,
    /// The alerts that are firing, and those that resolved lately.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alerts: Vec<Alert>,
    /// The latest request for a fresh witness.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ask: Option<Ask>,
    /// The reboot repair that is under way, or that failed and still holds the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Box<Repair>>,
    /// How many repairs were begun or given up. The next one's name follows from it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sequence: u32,
    /// An order for the agent to reboot the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboot_order: Option<Box<RebootOrder>>,
    /// When the last reboot repair ended. The cooldown counts from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cooldown_from: Option<Timestamp>,
    /// When recent repairs evicted pods or rebooted, for the daily limit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disruptions: Vec<Timestamp>,
    /// When the node was last seen to have booted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub booted_at: Option<Timestamp>,
    /// The last of the agent's restarts whose record is complete.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recorded_restart: i64,
    /// Holds every action on this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Box<Pause>>,
    /// When an operator approved a reboot. It covers one repair, of a fault that was open then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_at: Option<Timestamp>,
    /// Allows a failed node one more repair, whatever its cooldown and the daily limits say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry: bool,
    /// Where the node stands with the requests that name it, and with `reboot.whenRequired`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests: Option<Box<NodeRequests>>,
    /// What a repair must bring back, for `verify.resources`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Box<ExpectedResources>>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown_fields: UnknownFields,
}

/// A node's part in requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeRequests {
    /// Why the node cannot be drained or rebooted on request now. It is absent while the node only waits for its turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// What it waits for, and what would change that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// The UIDs of the requests that have no more to do here, even though the node has not rebooted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub done: Vec<Uid>,
    /// What an operator has approved: the UID of a request, or the boot that `reboot.whenRequired` is to end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approved: String,
    /// The last boot that `reboot.whenRequired` set out to end. In a later boot, its file counts only after it has been seen gone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub required_in_boot: BootId,
    /// A reboot for `reboot.whenRequired` was given up, and is not tried again before this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_required_at: Option<Timestamp>,
}

/// The node's allocatable resources from before its fault.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExpectedResources {
    /// How many of each the node had.
    pub counts: Resources,
    /// Since when it has had fewer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub low_since: Option<Timestamp>,
}

/// A fault that some source reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpenFault {
    /// The fault's name.
    pub name: FaultName,
    /// Its onset, from which the thresholds count.
    pub since: Timestamp,
    /// When the controller first learned of it.
    pub opened_at: Timestamp,
    /// Why it is not being acted on. Absent while its node is being repaired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// What it waits for, and what would change that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// When the agent was ordered to restart the component.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_ordered_at: Option<Timestamp>,
    /// The restart was recorded and not made: there is no agent, or this is a dry run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart_skipped: bool,
    /// A dry run has recorded the reboot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reboot_rehearsed: bool,
    /// A dry run has told of the early cordon.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cordon_rehearsed: bool,
    /// A person interrupted this fault's repair, so it waits until it ends or is resumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interrupted: bool,
    /// An Alertmanager silence covers it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub silenced: bool,
    /// The agent has answered that it finds the node healthy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disputed: bool,
    /// When the last such dispute ended. The thresholds count from no earlier than this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disputed_until: Option<Timestamp>,
}

/// One report of a fault by Alertmanager.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Alert {
    /// A digest of the alert's labels.
    pub key: String,
    /// The fault that it reports.
    pub fault: FaultName,
    /// Its name and summary.
    #[serde(default, skip_serializing_if = "is_default")]
    pub summary: String,
    /// Its `startsAt`, by the sender's clock.
    pub starts_at: Timestamp,
    /// Its `endsAt`, once it has resolved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ends_at: Option<Timestamp>,
    /// The onset that it vouches for.
    pub since: Timestamp,
    /// When it was last heard. Repeats renew this only on request, or after ten minutes.
    pub seen_at: Timestamp,
    /// No resolve was sent. It ended because Prometheus or Alertmanager no longer lists it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unlisted: bool,
}

/// A request for a fresh witness, to the agent and to every controller replica.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ask {
    /// The agent answers by copying this to `status.nonce`.
    pub nonce: u32,
    /// When the request was last made.
    pub at: Timestamp,
    /// When this nonce was first asked for.
    pub since: Timestamp,
}

/// Valid for one machine, one boot and a short time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RebootOrder {
    /// The repair that gives the order. The agent claims it by copying this to `status.claimed`.
    pub repair: RepairId,
    /// The fault to be cured.
    pub fault: FaultName,
    /// The UID of the Node.
    pub node_uid: Uid,
    /// The boot to be ended.
    pub boot_id: BootId,
    /// After this, the order is void.
    pub expires_at: Timestamp,
    /// Another method may follow, so the agent stores each further step in `status.rebootStep` before it takes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub announce_steps: bool,
}

impl NodeHealthSpec {
    /// The spec of a `NodeHealth` that has yet to be created.
    pub fn blank(node: &Node) -> Self {
        Self { node_uid: node.uid.clone(), pool: node.pool.clone(), booted_at: node.booted_at, ..Self::default() }
    }

    /// Whether the object needs its finalizer. A failed repair may last for good, and its marks are enough to rebuild it.
    pub fn in_use(&self) -> bool {
        self.repair.as_ref().is_some_and(|repair| repair.failure().is_none_or(|failure| !failure.recorded))
    }

    /// Whether a failed repair stops every reboot in its pool.
    pub fn blocks_pool(&self) -> bool {
        let failure = self.repair.as_ref().and_then(|repair| repair.failure());
        self.node_deleted_at.is_none() && failure.is_some_and(|failure| !failure.unblocked)
    }

    /// Whether a repeated alert, which is not stored, could let a fault go ahead.
    pub fn awaits_witness(&self) -> bool {
        self.faults.iter().any(|fault| fault.reason == Some(Reason::Unconfirmed))
    }

    /// Changes the node's part in requests. Nothing is stored of a part that is empty.
    pub fn edit_requests(&mut self, edit: impl FnOnce(&mut NodeRequests)) {
        let mut requests = self.requests.as_deref().cloned().unwrap_or_default();
        edit(&mut requests);
        self.requests = (!is_default(&requests)).then(|| Box::new(requests));
    }

    /// Leaves the open faults to the person who has taken the node back.
    pub fn interrupt_faults(&mut self) {
        for fault in &mut self.faults {
            fault.interrupted = true;
        }
    }

    pub fn fault(&self, name: &str) -> Option<&OpenFault> {
        self.faults.iter().find(|fault| fault.name == name)
    }
}

impl OpenFault {
    pub fn new(name: &str, since: Timestamp, now: Timestamp) -> Self {
        Self {
            name: name.into(),
            since,
            opened_at: now,
            reason: Some(Reason::BelowThreshold),
            message: String::new(),
            restart_ordered_at: None,
            restart_skipped: false,
            reboot_rehearsed: false,
            cordon_rehearsed: false,
            interrupted: false,
            silenced: false,
            disputed: false,
            disputed_until: None,
        }
    }
}
