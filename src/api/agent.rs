//! What a node's agent reports, as the status of its `NodeHealth`.

use arcstr::ArcStr;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{BootId, FaultName, LogExcerpt, Phase, RepairId, Uid, is_default};

/// The agent's view of its node. It is written only when something changes, or in answer to `spec.ask`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentReport {
    /// The UID of the Node that the agent runs on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_uid: Uid,
    /// The boot in which this was written.
    #[serde(default, skip_serializing_if = "is_default")]
    pub boot_id: BootId,
    /// When that boot began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub booted_at: Option<Timestamp>,
    /// When this was written, by the node's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written_at: Option<Timestamp>,
    /// What the agent is able and allowed to do. An older agent leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abilities: Option<Abilities>,
    /// Whether the file of `reboot.whenRequired` exists. It is absent while the agent does not look for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboot_required: Option<bool>,
    /// The last request that the agent has answered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nonce: u32,
    /// The result of each probe.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<Probe>,
    /// Restarts that the controller has yet to finish recording.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restarts: Vec<RestartReport>,
    /// The repair whose reboot order the agent has taken.
    #[serde(default, skip_serializing_if = "is_default")]
    pub claimed: RepairId,
    /// The last step of that reboot that the agent has announced: 2 is the signal to PID 1, and 3 is sysrq.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reboot_step: u8,
    /// What the agent saw just before that reboot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<String>,
    /// Lines of the node's logs that the controller has yet to copy to a repair's record.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<LogExcerpt>,
}

/// What the agent would do with an order, by its own policy and its rights on the machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Abilities {
    /// Why it would not reboot the node. Absent if it would.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cannot_reboot: String,
    /// It reads the node's logs for each step of a repair.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reads_logs: bool,
}

/// The state of one component.
// The controller holds eight of these for each node, so each text is one pointer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    /// The fault that is probed for.
    pub fault: FaultName,
    /// `Unknown` means that the probe cannot tell, which is never a fault.
    pub state: ProbeState,
    /// The first probe of the present run of failures or passes.
    pub since: Timestamp,
    /// What the probe saw.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub message: ArcStr,
    /// How far restarts have come for this fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarts: Option<RestartProgress>,
    /// Why the agent could not restart the component, or is not allowed to.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub cannot_restart: ArcStr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum ProbeState {
    Healthy,
    Faulty,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum RestartProgress {
    /// A restart failed or did not heal the fault in time, and more will be tried.
    Unhealed,
    /// No more restarts will be tried.
    Spent,
    /// The unit is masked, so someone means it to be down.
    Masked,
}

/// One restart by the agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RestartReport {
    /// Rises with each restart on this node.
    pub id: i64,
    /// The fault that it was for.
    pub fault: FaultName,
    /// That fault's onset.
    pub fault_since: Timestamp,
    /// When the restart began.
    pub at: Timestamp,
    /// When its outcome was known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    /// `Verifying` until the outcome is known.
    pub phase: Phase,
    /// What was restarted, and what came of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// What the agent saw just before.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<String>,
}
