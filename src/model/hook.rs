//! The operator's own steps around a repair, and the Jobs that nodemend makes.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ids::object_name;
use super::{RepairId, Step, is_default};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum HookPoint {
    BeforeDrain,
    BeforeReturn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
pub enum HookState {
    #[default]
    Running,
    Passed,
    Failed,
    /// Its time ran out, or the repair went on without it.
    Stopped,
}

impl HookState {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Stopped)
    }
}

/// The one run of a hook in a repair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HookRun {
    /// `beforeDrain` or `beforeReturn`.
    #[schemars(with = "String")]
    pub point: HookPoint,
    /// The hook's name in the policy.
    pub name: String,
    /// `Running`, `Passed`, `Failed`, or `Stopped` if it did not end by itself.
    #[schemars(with = "String")]
    pub state: HookState,
    /// When it began. Its timeout counts from here.
    pub started_at: Timestamp,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    /// Its Job, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobName>,
    /// The Job has been seen, so it is not made again if someone deletes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub job_seen: bool,
    /// What was last heard of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
}

impl HookRun {
    pub fn label(&self) -> String {
        format!("{} hook {}", self.point, self.name)
    }
}

/// What one call of a hook has found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HookStatus {
    pub state: HookState,
    pub message: String,
    pub job_seen: bool,
    /// The last words of a Job that has failed.
    pub log: Vec<String>,
}

impl HookStatus {
    pub fn new(state: HookState, message: impl Into<String>) -> Self {
        Self { state, message: message.into(), ..Self::default() }
    }
}

/// A Job that nodemend makes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct JobName {
    /// Its namespace.
    pub namespace: String,
    /// Its name. It follows from the repair, so that a crash cannot lead to a second Job.
    pub name: String,
}

impl JobName {
    /// `key` is that of the step which the hook belongs to.
    pub fn of_hook(namespace: &str, key: &str, point: HookPoint, hook: &str) -> Self {
        Self { namespace: namespace.into(), name: object_name(hook, [key, point.to_string().as_str(), hook]) }
    }

    pub fn of_step(namespace: &str, repair: &RepairId, step: Step) -> Self {
        Self { namespace: namespace.into(), name: object_name(&step.to_string(), [repair.as_str()]) }
    }
}

impl std::fmt::Display for JobName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Job {}/{}", self.namespace, self.name)
    }
}
