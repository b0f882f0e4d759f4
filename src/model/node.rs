//! What is kept of a Node.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Reason;

/// The few facts about a Node that decisions depend on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub uid: String,
    pub pool: String,
    pub provider_id: String,
    /// The annotation that overrides it.
    pub instance_id: String,
    pub addresses: Vec<String>,
    pub created_at: Timestamp,
    pub boot_id: String,
    /// When this replica saw the boot ID change.
    pub booted_at: Option<Timestamp>,
    pub ready: bool,
    /// When `ready` last changed, by the node's own account.
    pub ready_changed_at: Option<Timestamp>,
    pub control_plane: bool,
    /// `BareMetal`, `Hypernode` or `Excluded`.
    pub ineligible: Option<Reason>,
    /// The sign that another controller is taking the node away.
    pub taken_by: Option<&'static str>,
    /// The conditions that report a fault.
    pub conditions: Vec<Condition>,
    pub marks: Marks,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub fault: String,
    pub since: Timestamp,
    pub heartbeat: Timestamp,
    pub message: String,
}

/// The parts of a Node that a repair changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// Which of these the Node has, whoever put them there.
    pub holds: BTreeSet<Hold>,
    /// Which of them the repair put there.
    pub added: BTreeSet<Hold>,
    /// Everyone's, since the list can only be written whole.
    pub taints: Vec<Taint>,
    pub state: Option<String>,
    /// The repair that owns the marks.
    pub repair: Option<String>,
}

/// Something that a repair needs on its node, and that others may set too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Hold {
    Cordon,
    ClusterAutoscaler,
    Karpenter,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Timestamp>,
}
