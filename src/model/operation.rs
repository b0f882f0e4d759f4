//! Calls to an outside reboot method, and what comes back.

use jiff::Timestamp;
use serde::Serialize;

use super::{Attempt, BootId, FaultName, Node, NodeName, Outcome, PoolName, RepairId, Step, Uid};
use crate::model::time::Period;

/// How long one request to an outside method may take.
pub const CALL_TIMEOUT: Period = Period::seconds(10);

#[derive(Clone, Debug, PartialEq)]
pub struct ProviderRequest {
    pub target: Target,
    /// The attempt to make or to follow. One that has never been sent asks for the node's instance.
    pub attempt: Attempt,
}

/// The machine to reboot. This is also the body of the reboot webhook.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub id: RepairId,
    pub node: NodeName,
    pub node_uid: Uid,
    pub provider_id: String,
    #[serde(skip)]
    pub instance_id: String,
    pub boot_id: BootId,
    pub pool: PoolName,
    pub fault: FaultName,
    #[serde(skip)]
    pub action: Step,
}

impl Target {
    /// The machine alone, with no repair.
    pub fn of(name: &NodeName, node: &Node) -> Self {
        Self {
            node: name.clone(),
            node_uid: node.uid.clone(),
            provider_id: node.machine.provider_id.clone(),
            instance_id: node.instance_id.clone(),
            pool: node.pool.clone(),
            ..Self::default()
        }
    }
}

/// What a method says of a reboot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OperationStatus {
    pub outcome: Outcome,
    /// The reply to the request, or the cause of its failure.
    pub message: String,
    /// The latest news of the operation since that reply.
    pub progress: String,
    pub request_id: String,
    pub job: String,
    /// Asking again would tell no more.
    pub is_final: bool,
    /// The operation has failed, and may have set off a reboot all the same.
    pub may_have_acted: bool,
    /// The last words of a Job that has failed.
    pub log: Vec<String>,
}

impl OperationStatus {
    pub fn new(outcome: Outcome, message: impl Into<String>) -> Self {
        Self { outcome, message: message.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// Ties the reply to its request.
    pub sent_at: Timestamp,
    pub at: Timestamp,
    pub answer: OperationStatus,
}

/// Why a cloud cannot reboot a node.
#[derive(Clone, Debug, PartialEq)]
pub enum LookupError {
    Hypernode,
    Other(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    pub target: Target,
    pub first_at: Timestamp,
    pub at: Timestamp,
    pub instance: Result<String, LookupError>,
}

impl ProviderRequest {
    pub fn is_lookup(&self) -> bool {
        self.attempt.sends == 0
    }
}
