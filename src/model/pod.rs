//! What is kept of a pod.

use jiff::Timestamp;
use serde::Deserialize;

use super::Labels;
use super::time::Period;

/// A pod that has not finished.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    /// A DaemonSet's or a mirror pod, or the controller's own.
    pub stays: bool,
    pub tolerations: Vec<Toleration>,
    pub grace: Period,
    /// Its `deletionTimestamp`: the end of its grace period.
    pub deleted_by: Option<Timestamp>,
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
