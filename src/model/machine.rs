//! What tells one machine from another, whatever happens to its Node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// What a Node says of the machine behind it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineId {
    /// The Node's `spec.providerID`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider_id: String,
    /// The Node's `status.nodeInfo.systemUUID`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub system_uuid: String,
}

/// How a Node compares with a machine that is known from before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Likeness {
    Same,
    /// One of the two IDs is the same, and the Node lacks the other.
    Partial,
    /// The Node has none of the IDs to compare.
    Unknown,
    Different,
}

impl MachineId {
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }

    /// Only the IDs that the known machine had are compared.
    pub fn compare(&self, node: &MachineId) -> Likeness {
        let (mut equal, mut missing) = (false, false);
        for (known, found) in [(&self.provider_id, &node.provider_id), (&self.system_uuid, &node.system_uuid)] {
            match (known.is_empty(), found.is_empty()) {
                (true, _) => {}
                (false, true) => missing = true,
                (false, false) if known.eq_ignore_ascii_case(found) => equal = true,
                (false, false) => return Likeness::Different,
            }
        }
        match (equal, missing) {
            (true, false) => Likeness::Same,
            (true, true) => Likeness::Partial,
            (false, true) => Likeness::Unknown,
            (false, false) => Likeness::Different,
        }
    }
}
