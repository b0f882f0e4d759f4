//! Who asked for a repair, if no fault did.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FaultName, RequestName, Uid, is_default};

/// Stands where a fault's name would, for the repair of a `RepairRequest`.
pub static REQUESTED: LazyLock<FaultName> = LazyLock::new(|| "Requested".into());
/// The same, for a reboot that the file of `reboot.whenRequired` asks for.
pub static REBOOT_REQUIRED: LazyLock<FaultName> = LazyLock::new(|| "RebootRequired".into());

/// The request that a repair serves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServedRequest {
    /// The name of the `RepairRequest`. It is absent if the file of `reboot.whenRequired` asked for the repair.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: RequestName,
    /// Its UID.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: Uid,
    /// The node was put back in service because the repair could not go on, so the request fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub given_up: bool,
}

impl ServedRequest {
    pub fn is_by_file(&self) -> bool {
        self.name.is_empty()
    }
}
