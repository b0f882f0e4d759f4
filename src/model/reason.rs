//! The reasons for which a fault may wait.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a fault is not being acted on.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
pub enum Reason {
    BelowThreshold,
    RestartPending,
    RestartsSpent,
    RebootDisabled,
    NoRebootMethod,
    Unconfirmed,
    Disputed,
    RepairFailed,
    PoolBusy,
    PoolBlocked,
    Cooldown,
    RebootLimitReached,
    ClusterBusy,
    BreakerOpen,
    BareMetal,
    Hypernode,
    ControlPlane,
    Excluded,
    Cordoned,
    BlockedByPod,
    StartingUp,
    UnsupportedVersion,
    OtherController,
    Paused,
    Silenced,
    OutsideWindow,
    AwaitingApproval,
    DryRun,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub reason: Reason,
    /// What it waits for, and what would change that. It is stored, so it must not change as time passes.
    pub message: String,
}

impl Wait {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}
