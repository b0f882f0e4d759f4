//! The methods that act on a machine, and the stored account of one use of a method.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Call, Step, is_default};

/// The use of one method.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    #[serde(flatten, with = "stored_method")]
    #[schemars(with = "stored_method::StoredMethod")]
    pub method: Method,
    /// `powerOff`, `powerOn`, `powerCycle`, `reset` or `replace`. Without this, a reboot was asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub call: Call,
    /// This is the forced reboot that follows an orderly one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hard: bool,
    /// The cloud's name for the machine. For the `job` method, the namespace of its Job.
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
    /// The provider's job that carries it out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub job: String,
    /// The provider has shown that the operation is over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finished: bool,
}

impl Attempt {
    /// Whether it may have had an effect on the machine.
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
        let detail = match self.call {
            Call::Reboot if self.hard => ", hard",
            Call::Reboot => "",
            Call::PowerCycle => ", power cycle",
            Call::PowerOff => ", power off",
            Call::PowerOn => ", power on",
            Call::Reset => ", reset",
            Call::Replace => ", replace",
        };
        format!("{}{detail}", self.method)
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
    strum::EnumString,
    strum::EnumIter,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Method {
    #[default]
    Agent,
    Webhook,
    Huawei,
    Aws,
    Job,
    Redfish,
    Karpenter,
    ClusterApi,
}

/// What a method can do. The planner reads this, and knows no provider by name.
pub struct MethodAbilities {
    pub steps: &'static [Step],
    /// It must look up the node's instance first, and can be asked what became of a request.
    pub uses_instance: bool,
    /// A forced reboot can follow the orderly one.
    pub hard_reboot: bool,
    /// Each request carries an idempotency key, so one that may have worked can be sent again.
    pub repeatable: bool,
    /// It switches a machine off and on in two calls, and can show which it is.
    pub shows_power: bool,
    /// A machine that it switches off loses its local disks.
    pub power_off_wipes: bool,
    /// It may add no machine for one that it has taken away.
    pub may_not_refill: bool,
}

impl Method {
    pub fn abilities(self) -> MethodAbilities {
        use Step::*;
        let none = MethodAbilities {
            steps: &[Reboot, PowerCycle, Reset, Replace],
            uses_instance: false,
            hard_reboot: false,
            repeatable: false,
            shows_power: false,
            power_off_wipes: false,
            may_not_refill: false,
        };
        let cloud = MethodAbilities { uses_instance: true, shows_power: true, ..none };
        match self {
            Self::Agent => MethodAbilities { steps: &[Reboot], ..none },
            Self::Webhook => MethodAbilities { repeatable: true, ..none },
            Self::Huawei => MethodAbilities { hard_reboot: true, ..cloud },
            // EC2 forces a reboot by itself if the orderly one hangs.
            Self::Aws => MethodAbilities { steps: &[Reboot, PowerCycle, Replace], power_off_wipes: true, ..cloud },
            // Its lookup reads the CronJob, and the Job's name is its idempotency key.
            Self::Job => MethodAbilities { uses_instance: true, repeatable: true, ..none },
            Self::Redfish => MethodAbilities { steps: &[Reboot, PowerCycle], hard_reboot: true, ..cloud },
            // Karpenter adds a machine only for pods that are pending.
            Self::Karpenter => MethodAbilities { steps: &[Replace], uses_instance: true, may_not_refill: true, ..none },
            Self::ClusterApi => MethodAbilities { steps: &[Replace], uses_instance: true, ..none },
        }
    }

    pub fn needs_lookup(self) -> bool {
        self.abilities().uses_instance
    }

    pub fn is_known_to_the_first_release(self) -> bool {
        matches!(self, Self::Agent | Self::Webhook | Self::Huawei | Self::Aws)
    }
}

/// One unknown value of `method` would stop the first release, so a later method is stored beside it.
mod stored_method {
    use serde::{Deserializer, Serializer};

    use super::*;

    #[derive(Serialize, Deserialize, JsonSchema)]
    #[serde(rename_all = "camelCase")]
    pub struct StoredMethod {
        /// The method, unless `actualMethod` is set.
        #[schemars(extend("enum" = ["agent", "webhook", "huawei", "aws"]))]
        method: Method,
        /// `job`, `redfish`, `karpenter` or `clusterApi`, where that is the method.
        #[serde(default, skip_serializing_if = "is_default")]
        actual_method: String,
    }

    pub fn serialize<S: Serializer>(method: &Method, serializer: S) -> Result<S::Ok, S::Error> {
        let stored = if method.is_known_to_the_first_release() {
            StoredMethod { method: *method, actual_method: String::new() }
        } else {
            StoredMethod { method: Method::Webhook, actual_method: method.to_string() }
        };
        stored.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Method, D::Error> {
        let stored = StoredMethod::deserialize(deserializer)?;
        Ok(stored.actual_method.parse().unwrap_or(stored.method))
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
