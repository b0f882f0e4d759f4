//! The reboot methods, and the stored account of one use of a method.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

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
    /// The latest news from the provider since that reply, such as how its job ended. It is absent while there is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress: String,
    /// When the reply, or the latest news, was heard.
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

    /// The reply and the latest news, as one text for people.
    pub fn summary(&self) -> String {
        if self.progress.is_empty() {
            self.message.clone()
        } else {
            format!("{}; since then, {}", self.message, self.progress)
        }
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

/// What a method can do. The planner reads this, and knows no provider by name.
pub struct MethodAbilities {
    /// It must look up the node's instance first, and can be asked what became of a request.
    pub uses_instance: bool,
    /// A forced reboot can follow the orderly one.
    pub hard_reboot: bool,
    /// Each request carries an idempotency key, so one that may have worked can be sent again.
    pub repeatable: bool,
}

impl Method {
    pub fn abilities(self) -> MethodAbilities {
        let none = MethodAbilities { uses_instance: false, hard_reboot: false, repeatable: false };
        match self {
            Self::Agent => none,
            Self::Webhook => MethodAbilities { repeatable: true, ..none },
            Self::Huawei => MethodAbilities { uses_instance: true, hard_reboot: true, ..none },
            // EC2 forces a reboot by itself if the orderly one hangs.
            Self::Aws => MethodAbilities { uses_instance: true, ..none },
        }
    }

    pub fn needs_lookup(self) -> bool {
        self.abilities().uses_instance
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
