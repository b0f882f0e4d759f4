//! What the controller says of itself, as the status of the `RepairCluster`. The command line reads it from there.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::model::NodeName;

/// The leading controller's account of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ControllerStatus {
    /// Its version.
    pub version: String,
    /// The namespace of its Lease.
    pub namespace: String,
    /// The policy in force, as JSON, with every URL hidden.
    pub policy: String,
    /// The part of that policy that the agents follow, as JSON.
    pub agent_policy: String,
    /// Why the latest edit of the policy was refused.
    pub policy_error: String,
    /// When a notification first arrived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_notification_at: Option<Timestamp>,
    /// The last request of `nodemend doctor` that it has answered.
    pub checkup: String,
    /// Its answer: the checks that need its credentials or its network.
    pub findings: Vec<Finding>,
    /// What it cannot read or do, and why. Only the first twenty are listed.
    pub problems: Vec<Problem>,
    /// The latest alerts of the past day that no replica could use: up to ten, one of each name.
    pub ignored_alerts: Vec<IgnoredAlert>,
}

/// An alert that reached the webhook and could not be used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct IgnoredAlert {
    /// Its name.
    pub alert: String,
    /// Its other labels.
    pub labels: String,
    /// Why it was ignored.
    pub reason: String,
    /// When it arrived. Repeats renew this every ten minutes.
    pub at: Timestamp,
}

/// Something that the controller cannot read or do.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Problem {
    /// `unreadable`, `watch`, `request`, `alertmanager` or `prometheus`.
    pub kind: String,
    /// The node, if it concerns only one.
    #[serde(skip_serializing_if = "is_default")]
    pub node: NodeName,
    /// What fails, in the words of the server that refused it.
    pub message: String,
}

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// What was checked.
    pub check: String,
    /// A `Note` is something to know, or that could not be checked.
    pub level: Level,
    /// What was found.
    pub message: String,
    /// How to fix it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Level {
    Ok,
    Note,
    Problem,
}
