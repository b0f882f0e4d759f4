//! What is kept of a Node.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{BootId, FaultName, MachineId, Marks, PoolName, Reason, Uid};

/// The few facts about a Node that decisions depend on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub uid: Uid,
    pub pool: PoolName,
    pub machine: MachineId,
    /// The annotation that names the cloud's instance, in place of the provider ID.
    pub instance_id: String,
    /// Without those that only repeat the node's name.
    pub addresses: Vec<String>,
    pub created_at: Timestamp,
    pub boot_id: BootId,
    /// When this replica saw the boot ID change.
    pub booted_at: Option<Timestamp>,
    pub ready: bool,
    /// When `ready` last changed, by the node's own account.
    pub ready_changed_at: Option<Timestamp>,
    pub role: Role,
    /// It has the label `nodemend.io/keep-data`.
    pub keeps_data: bool,
    pub has_attached_volumes: bool,
    /// `BareMetal`, `Hypernode` or `Excluded`.
    pub ineligible: Option<Reason>,
    /// The sign that another controller is working on the node.
    pub taken_by: Option<Box<str>>,
    /// The conditions that report a fault.
    pub conditions: Vec<Condition>,
    pub marks: Marks,
    /// Only the resources that `verify.resources` names, and that the node has.
    pub allocatable: Resources,
}

/// How many of each resource, by its name.
pub type Resources = BTreeMap<String, i64>;

/// What the node's labels say that it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    Worker,
    /// It runs an API server. It is also an etcd member, unless the cluster labels its etcd nodes.
    ControlPlane,
    Etcd,
    ControlPlaneAndEtcd,
}

impl Role {
    pub fn is_control_plane(self) -> bool {
        self != Self::Worker
    }

    pub fn serves_api(self) -> bool {
        matches!(self, Self::ControlPlane | Self::ControlPlaneAndEtcd)
    }

    pub fn is_labelled_etcd(self) -> bool {
        matches!(self, Self::Etcd | Self::ControlPlaneAndEtcd)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition {
    pub fault: FaultName,
    /// It is enough to open the fault.
    pub opens: bool,
    /// Whoever sets it cannot tell at present, so it shows neither the fault nor its end.
    pub is_unknown: bool,
    pub since: Timestamp,
    pub heartbeat: Timestamp,
    pub message: String,
}
