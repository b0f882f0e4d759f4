//! The steps of a repair, and the calls that carry them out.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Transition, is_default};

/// What is done to a node once it is marked. A repair takes its steps in this order.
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
    strum::EnumString,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Step {
    #[default]
    Reboot,
    PowerCycle,
    Reset,
    Replace,
    Drain,
}

impl Step {
    pub const BEYOND_REBOOT: [Self; 3] = [Self::PowerCycle, Self::Reset, Self::Replace];

    pub fn is_beyond_reboot(self) -> bool {
        Self::BEYOND_REBOOT.contains(&self)
    }

    /// Whether it destroys what is on the machine's disks.
    pub fn is_rebuild(self) -> bool {
        matches!(self, Self::Reset | Self::Replace)
    }

    /// As in "the power cycle has failed".
    pub fn noun(self) -> &'static str {
        match self {
            Self::Reboot => "reboot",
            Self::PowerCycle => "power cycle",
            Self::Reset => "reset",
            Self::Replace => "replacement",
            Self::Drain => "drain",
        }
    }

    /// As in "the node was power-cycled".
    pub fn participle(self) -> &'static str {
        match self {
            Self::Reboot => "rebooted",
            Self::PowerCycle => "power-cycled",
            Self::Reset => "reset",
            Self::Replace => "replaced",
            Self::Drain => "drained",
        }
    }

    /// The entry in a repair's timeline which shows that the step has begun.
    pub fn transition(self) -> Transition {
        match self {
            Self::Reboot => Transition::RebootOrdered,
            Self::PowerCycle => Transition::PowerCycleOrdered,
            Self::Reset => Transition::ResetOrdered,
            Self::Replace => Transition::ReplaceOrdered,
            Self::Drain => Transition::Drained,
        }
    }

    /// The idempotency key of this step of a repair.
    pub fn key(self, repair: &str) -> String {
        match self {
            Self::Reboot | Self::Drain => repair.into(),
            _ => format!("{repair}-{}", self.to_string().to_ascii_lowercase()),
        }
    }
}

/// What a method is asked to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Call {
    #[default]
    Reboot,
    /// The whole cycle, for a method that cannot show whether a machine is on.
    PowerCycle,
    PowerOff,
    PowerOn,
    Reset,
    Replace,
}

impl Call {
    pub fn step(self) -> Step {
        match self {
            Self::Reboot => Step::Reboot,
            Self::PowerCycle | Self::PowerOff | Self::PowerOn => Step::PowerCycle,
            Self::Reset => Step::Reset,
            Self::Replace => Step::Replace,
        }
    }
}

/// A step beyond the reboot that waits for its checks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NextStep {
    /// `powerCycle`, `reset` or `replace`.
    #[schemars(with = "String")]
    pub action: Step,
    /// Since when it has waited. An approval starts this again.
    pub since: Timestamp,
    /// How the step before it failed. It is absent if this is the repair's first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follows: String,
    /// It waits for `nodemend approve`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits_approval: bool,
    /// Since when the node has shown no fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clear_since: Option<Timestamp>,
}

impl NextStep {
    pub fn is_first(&self) -> bool {
        self.follows.is_empty()
    }
}
