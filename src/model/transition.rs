//! The things that can happen to a repair or a fault. Events, metrics and `explain` all read these.

use serde::{Deserialize, Serialize};

/// Its name is the reason of an Event, and the name of a step in a `NodeRepair`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(from = "String", into = "String")]
pub enum Transition {
    Waiting,
    DryRun,

    RestartOrdered,
    Restarted,
    RestartSucceeded,
    RestartFailed,
    RestartSkipped,

    CordonedEarly,
    Uncordoned,

    RetryAllowed,
    Marked,
    HookStarted,
    HookPassed,
    HookFailed,
    Drained,
    RebootOrdered,
    Rebooted,
    StepFailed,
    ApprovalNeeded,
    PowerCycleOrdered,
    PoweredOff,
    Fenced,
    ResetOrdered,
    ReplaceOrdered,
    RepairSucceeded,
    RepairFailed,
    RepairCancelled,
    Recovered,
    Returned,

    Paused,
    Resumed,
    Approved,
    Unblocked,
    RetryRequested,
    Cancelled,
    CleanedUp,

    /// A name that another release has stored.
    #[strum(default)]
    Other(String),
}

impl Transition {
    pub fn is_warning(&self) -> bool {
        matches!(
            self,
            Self::RestartFailed | Self::RepairFailed | Self::HookFailed | Self::StepFailed | Self::ApprovalNeeded
        )
    }
}

impl From<String> for Transition {
    fn from(name: String) -> Self {
        name.parse().unwrap_or(Self::Other(name))
    }
}

impl From<Transition> for String {
    fn from(transition: Transition) -> Self {
        transition.to_string()
    }
}
