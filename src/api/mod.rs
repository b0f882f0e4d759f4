//! The custom resources, which hold all of nodemend's state. Field comments become `kubectl explain`.
//!
//! Objects that an earlier release stored must stay readable: give a new field a default, and rename nothing.

mod agent;
mod bounds;
mod controller;
mod health;
mod repair;
mod request;
mod slots;
mod stored_repair;

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{agent::*, controller::*, health::*, repair::*, request::*, slots::*};
use crate::model::is_default;

/// `repairing`, `drained` or `failed`.
pub const STATE_LABEL: &str = "nodemend.io/state";
/// On a node that nodemend has cordoned for a fault, before any repair.
pub const EARLY_CORDON_LABEL: &str = "nodemend.io/cordoned-early";
/// On a `RepairRequest`: cancels it, and says who did.
pub const CANCEL_ANNOTATION: &str = "nodemend.io/cancelled-by";
pub const EXCLUDE_LABEL: &str = "nodemend.io/exclude";
/// On a Node: its data is destroyed only with an approval.
pub const KEEP_DATA_LABEL: &str = "nodemend.io/keep-data";
/// Names the repair that owns a node's marks.
pub const REPAIR_ANNOTATION: &str = "nodemend.io/repair";
/// Lists what that repair added, so that only this is undone.
pub const ADDED_ANNOTATION: &str = "nodemend.io/added";
/// Names a node's cloud instance, in place of its provider ID.
pub const INSTANCE_ANNOTATION: &str = "nodemend.io/instance-id";
/// On the `RepairCluster`: a new value asks the controller for its part of `nodemend doctor`.
pub const CHECKUP_ANNOTATION: &str = "nodemend.io/checkup";
/// On a `NodeHealth`: a new value makes the node's agent read its policy, the pauses and its Node again.
pub const REREAD_ANNOTATION: &str = "nodemend.io/reread";
/// The name of the leader's Lease.
pub const LEASE: &str = "nodemend";
/// Keeps an object that a running repair depends on from being deleted under it.
pub const FINALIZER: &str = "nodemend.io/repair-in-progress";

/// An operator's order to take no action.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pause {
    /// Who paused.
    #[serde(default)]
    pub by: String,
    /// Why.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// When the pause began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// When it ends by itself. Without this, it lasts until it is removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

pub fn definitions() -> [CustomResourceDefinition; 5] {
    // A status is a subresource only where it and the spec have different writers.
    let whole = |mut crd: CustomResourceDefinition| {
        crd.spec.versions.iter_mut().for_each(|version| version.subresources = None);
        crd
    };
    [NodeHealth::crd(), whole(NodeRepair::crd()), RepairPool::crd(), whole(RepairCluster::crd()), RepairRequest::crd()]
        .map(bounds::tighten)
}

/// The definitions as one YAML stream.
pub fn definitions_yaml() -> anyhow::Result<String> {
    let documents = definitions().map(|crd| serde_saphyr::to_string(&crd).map(|yaml| format!("---\n{yaml}")));
    Ok(documents.into_iter().collect::<Result<_, _>>()?)
}
