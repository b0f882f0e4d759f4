//! What is kept of a pod.

use jiff::Timestamp;
use serde::Deserialize;

use super::time::Period;
use super::{Labels, Uid};

/// A pod that has not finished.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: Uid,
    pub created_at: Timestamp,
    pub labels: Labels,
    pub annotations: Labels,
    /// The pod that owns it, as a virtual machine's pod owns that of a hot-plugged disk.
    pub owner: Option<Uid>,
    /// A DaemonSet's or a mirror pod, or the controller's own.
    pub stays: bool,
    pub tolerations: Vec<Toleration>,
    pub grace: Period,
    /// Its `deletionTimestamp`: the end of its grace period.
    pub deleted_by: Option<Timestamp>,
}

impl Pod {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
    pub toleration_seconds: Option<i64>,
}
