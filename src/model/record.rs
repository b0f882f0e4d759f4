//! What the record of a repair shows. These types are stored as they are, so their comments become `kubectl explain`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Attempt, HookRun, LogExcerpt, Transition, is_default};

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
    /// Why a repair that marked its node has failed: `NotCured`, `NotBack`, `MethodFailed`, `StepUnfinished`, `DrainFailed`, `HookFailed`, `Unconfirmed`, `CalledOff` or `Unknown`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: String,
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
    /// What showed the fault, and the last words of any Job that failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<String>,
    /// What the node's agent read in its logs around each step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<LogExcerpt>,
    /// The pods to be evicted, as `namespace/name`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<String>,
    /// The pods that were still there when the drain ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods_left: Vec<PodLeft>,
    /// Each use of a method.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempt>,
    /// Each hook that has begun.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<HookRun>,
    /// The recovery was inferred from the absence of alerts, not seen by a probe.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inferred: bool,
    /// Rises with each change, so that an older copy never replaces a newer one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u32,
}

impl RepairStatus {
    pub fn has_happened(&self, transition: &Transition) -> bool {
        self.time_of(transition).is_some()
    }

    /// When the transition first happened.
    pub fn time_of(&self, transition: &Transition) -> Option<Timestamp> {
        self.steps.iter().find(|step| step.name == *transition).map(|step| step.at)
    }

    pub fn last_time_of(&self, transition: &Transition) -> Option<Timestamp> {
        self.steps.iter().rfind(|step| step.name == *transition).map(|step| step.at)
    }
}

/// One step of a repair. It is also an Event on the Node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairStep {
    /// When it was taken.
    pub at: Timestamp,
    /// The Event's reason.
    #[schemars(with = "String")]
    pub name: Transition,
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

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "lowercase")]
pub enum DrainMode {
    #[default]
    Evict,
    Taint,
}
