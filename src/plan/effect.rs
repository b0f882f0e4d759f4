//! What the planner returns.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Key;
use crate::api::{NodeHealthSpec, NodeRepairSpec, RepairClusterSpec, RepairPoolSpec};
use crate::model::{
    FaultName, LookupError, Marks, Method, NodeName, OperationStatus, PoolName, ProviderRequest, RepairStatus,
    Transition, Uid, Version, Wait,
};
use crate::signals::listing::ListedAlerts;
use crate::signals::silence::AlertmanagerView;

#[derive(Debug, Default)]
pub struct Plan {
    /// These are independent of each other. An effect that is still under way is listed again by the next plan.
    pub effects: Vec<Effect>,
    /// Every open fault.
    pub faults: Vec<FaultState>,
    /// The nodes whose pods the planner needs to see.
    pub watch_pods: BTreeSet<NodeName>,
    /// When to plan again if nothing changes first.
    pub wake_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FaultState {
    pub node: NodeName,
    pub pool: PoolName,
    pub fault: FaultName,
    pub since: Timestamp,
    /// `None` while its node is being repaired.
    pub wait: Option<Wait>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Write(Box<Write>),
    Evict {
        namespace: String,
        name: String,
        uid: Uid,
        confirm: Preconditions,
    },
    AskAlertmanager,
    AskPrometheus,
    /// A question that changes nothing.
    AskCloud(Box<ProviderRequest>),
}

/// Objects to read afresh before an effect. The effect is dropped unless they are as the planner saw them.
pub type Preconditions = Vec<(Key, Option<Version>)>;

/// One compare-and-swap.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub key: Key,
    /// The version that the object must still have. `None`: it must not exist.
    pub version: Option<Version>,
    pub change: Change,
    pub confirm: Preconditions,
    /// To be published once the write has succeeded.
    pub events: Vec<Event>,
    /// To be sent once the write, which stores the intent, has succeeded.
    pub then: Option<Box<ProviderRequest>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Marks { from: Marks, to: Marks },
    Health(NodeHealthSpec),
    Pool(RepairPoolSpec),
    Cluster(RepairClusterSpec),
    Record(NodeRepairSpec, RepairStatus),
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub node: NodeName,
    pub node_uid: Uid,
    pub reason: Transition,
    pub message: String,
}

impl Write {
    pub fn plain(key: Key, version: Option<Version>, change: Change) -> Self {
        Self { key, version, change, confirm: Vec::new(), events: Vec::new(), then: None }
    }
}

/// Effects that have the same key run one at a time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SerialKey {
    Object(Key),
    Pod(Uid),
    Alertmanager,
    Prometheus,
    Cloud(NodeName, Method),
}

/// One thing that an executor asks of the outside.
pub enum Request {
    Confirm(Preconditions),
    Write { key: Key, version: Option<Version>, change: Box<Change> },
    Reboot(Box<ProviderRequest>),
    Publish(Event),
    Evict { namespace: String, name: String, uid: Uid },
    AskAlertmanager,
    AskPrometheus,
    AskCloud(Box<ProviderRequest>),
}

/// What a request has found out, besides the objects that it read or wrote. `Snapshot::absorb` takes it in.
pub enum Response {
    Operation(Box<ProviderRequest>, OperationStatus),
    Instance(Box<ProviderRequest>, Result<String, LookupError>),
    Eviction { pod: Uid, refusal: Option<String> },
    Alertmanager(AlertmanagerView),
    Prometheus(ListedAlerts),
}

impl Effect {
    pub fn serial_key(&self) -> SerialKey {
        match self {
            Self::Write(write) => SerialKey::Object(write.key.clone()),
            Self::Evict { uid, .. } => SerialKey::Pod(uid.clone()),
            Self::AskAlertmanager => SerialKey::Alertmanager,
            Self::AskPrometheus => SerialKey::Prometheus,
            Self::AskCloud(call) => SerialKey::Cloud(call.target.node.clone(), call.attempt.method),
        }
    }

    /// In the order that makes a crash safe. Each is made only if all before it are known to have succeeded.
    pub fn requests(self) -> Vec<Request> {
        match self {
            Self::Write(write) => {
                let Write { key, version, change, confirm, events, then } = *write;
                let intent = [Request::Confirm(confirm), Request::Write { key, version, change: Box::new(change) }];
                let act = then.map(Request::Reboot);
                intent.into_iter().chain(act).chain(events.into_iter().map(Request::Publish)).collect()
            }
            Self::Evict { namespace, name, uid, confirm } => {
                vec![Request::Confirm(confirm), Request::Evict { namespace, name, uid }]
            }
            Self::AskAlertmanager => vec![Request::AskAlertmanager],
            Self::AskPrometheus => vec![Request::AskPrometheus],
            Self::AskCloud(call) => vec![Request::AskCloud(call)],
        }
    }
}
