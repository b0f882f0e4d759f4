//! Calls to an outside method, and what comes back.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Attempt, BootId, Call, FaultName, Node, NodeName, Outcome, PoolName, RepairId, Step, Uid};
use crate::model::time::Period;

/// How long one request to an outside method may take.
pub const CALL_TIMEOUT: Period = Period::seconds(10);
/// A step beyond the reboot is sent within this long of its decision, or not at all.
pub const SEND_WITHIN: Period = Period::seconds(5);

#[derive(Clone, Debug, PartialEq)]
pub struct ProviderRequest {
    pub target: Target,
    /// The attempt to make or to follow. One that has never been sent asks for the node's instance.
    pub attempt: Attempt,
}

impl ProviderRequest {
    /// The answer to give in place of sending it, if it is too old.
    ///
    /// A later leader asks the provider whether this request arrived, and sends it again if it has not. So one that a
    /// stalled leader sent after that would be taken twice.
    pub fn refusal_if_late(&self, now: Timestamp) -> Option<OperationStatus> {
        // A reboot is never sent again on such grounds, and switching on twice does no harm.
        let is_exempt = matches!(self.attempt.call, Call::Reboot | Call::PowerOn);
        let is_late = !is_exempt && now > self.attempt.sent_at + SEND_WITHIN;
        let message = format!("it was not sent, as the API server took over {SEND_WITHIN} to store it");
        is_late.then(|| OperationStatus::new(Outcome::Deferred, message))
    }
}

/// The machine to act on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    pub id: RepairId,
    pub node: NodeName,
    pub node_uid: Uid,
    pub provider_id: String,
    pub system_uuid: String,
    pub addresses: Vec<String>,
    pub instance_id: String,
    pub boot_id: BootId,
    pub pool: PoolName,
    pub fault: FaultName,
    pub action: Step,
}

impl Target {
    /// The machine alone, with no repair. A kubelet can write the annotation that names an instance, so that counts only
    /// for a reboot.
    pub fn of(name: &NodeName, node: &Node, action: Step) -> Self {
        let is_for_reboot = !action.is_beyond_reboot();
        Self {
            node: name.clone(),
            node_uid: node.uid.clone(),
            provider_id: node.machine.provider_id.clone(),
            system_uuid: node.machine.system_uuid.clone(),
            addresses: node.addresses.clone(),
            instance_id: if is_for_reboot { node.instance_id.clone() } else { String::new() },
            pool: node.pool.clone(),
            action,
            ..Self::default()
        }
    }

    pub fn key(&self) -> String {
        self.action.key(&self.id)
    }

    /// What a webhook is sent.
    pub fn body(&self) -> Value {
        json!({
            "id": self.key(),
            "action": self.action,
            "node": self.node,
            "nodeUid": self.node_uid,
            "providerId": self.provider_id,
            "bootId": self.boot_id,
            "pool": self.pool,
            "fault": self.fault,
        })
    }
}

/// What a method says of an operation.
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
    /// The provider has said that there is no such thing.
    pub is_not_found: bool,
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

/// Why a method cannot act on a node.
#[derive(Clone, Debug, PartialEq)]
pub enum LookupError {
    Hypernode,
    /// The machine is of a kind for which the method can never take this step.
    Impossible(String),
    Other(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    pub target: Target,
    pub first_at: Timestamp,
    pub at: Timestamp,
    pub instance: Result<String, LookupError>,
}

/// The PersistentVolumes that live on a node's own disks.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalVolumes {
    pub at: Timestamp,
    pub names: Result<Vec<String>, String>,
}

impl ProviderRequest {
    pub fn is_lookup(&self) -> bool {
        self.attempt.sends == 0
    }
}
