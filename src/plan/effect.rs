//! What the planner returns.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Key, Resting};
use crate::api::{NodeHealthSpec, NodeRepairSpec, RepairClusterSpec, RepairPoolSpec, RequestStatus};
use crate::model::time::Period;
use crate::model::{
    FaultName, HookRun, HookState, HookStatus, JobName, LookupError, Marks, Method, NodeName, OperationStatus, Pod,
    PoolName, ProviderRequest, Repair, RepairStatus, Target, Transition, Uid, Version, Wait,
};
use crate::policy::Hook;
use crate::signals::listing::ListedAlerts;
use crate::signals::silence::AlertmanagerView;

#[derive(Debug, Default)]
pub struct Plan {
    /// These are independent of each other. An effect that is still under way is listed again by the next plan.
    pub effects: Vec<Effect>,
    pub findings: Findings,
    /// The nodes whose pods the planner needs to see.
    pub watch_pods: BTreeSet<NodeName>,
    /// When to plan again if nothing changes first.
    pub wake_at: Option<Timestamp>,
}

/// What a controller keeps of a plan until it makes the next.
#[derive(Debug, Default)]
pub struct Findings {
    /// Every open fault.
    pub faults: Vec<FaultState>,
    pub resting: Resting,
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
    /// Starts a hook whose run is stored, or asks how it is going. Doing this twice does no harm.
    CallHook {
        call: Box<HookCall>,
        confirm: Preconditions,
    },
    /// Asks which disruption budget covers the pod, if any does.
    FindBudget(Box<Pod>),
    /// Asks which PersistentVolumes live on the node's own disks.
    FindLocalVolumes(NodeName),
    /// Asks which nodes a request's selector matches. The snapshot keeps no labels, to save memory.
    SelectNodes {
        request: Uid,
        selector: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct HookCall {
    pub target: Target,
    pub hook: Hook,
    pub run: HookRun,
    pub at: Timestamp,
}

impl HookCall {
    /// The hook's time is up, so this call only fetches its result, and makes no Job.
    pub fn is_last(&self) -> bool {
        self.at >= self.run.started_at + self.hook.timeout
    }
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
    /// To be deleted once the write has succeeded. Each also has a time limit of its own, in case this is lost.
    pub spent_jobs: Vec<SpentJob>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SpentJob {
    pub name: JobName,
    pub delete_after: Period,
}

impl SpentJob {
    /// A call that another leader began before the write may still look for the Job, and would make it again.
    const FINISHED_ONE_STAYS_FOR: Period = Period::seconds(30);

    pub fn of(repair: &Repair, name: JobName) -> Self {
        let run = repair.status.hooks.iter().find(|run| run.job.as_ref() == Some(&name));
        let has_finished = run.is_some_and(|run| matches!(run.state, HookState::Passed | HookState::Failed));
        Self { name, delete_after: if has_finished { Self::FINISHED_ONE_STAYS_FOR } else { Period::ZERO } }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Marks {
        from: Marks,
        to: Marks,
    },
    Health(NodeHealthSpec),
    Pool(RepairPoolSpec),
    Cluster(RepairClusterSpec),
    Record(NodeRepairSpec, RepairStatus),
    /// With no targets, the stored ones stay.
    Request(RequestStatus),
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
        Self { key, version, change, confirm: Vec::new(), events: Vec::new(), then: None, spent_jobs: Vec::new() }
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
    Hook(NodeName),
    Volumes(NodeName),
    Selection(Uid),
}

/// One thing that an executor asks of the outside.
pub enum Request {
    Confirm(Preconditions),
    Write {
        key: Key,
        version: Option<Version>,
        change: Box<Change>,
    },
    /// Asks a method to reboot the machine, or to take a later step.
    Act(Box<ProviderRequest>),
    Publish(Event),
    Evict {
        namespace: String,
        name: String,
        uid: Uid,
    },
    AskAlertmanager,
    AskPrometheus,
    AskCloud(Box<ProviderRequest>),
    CallHook(Box<HookCall>),
    DeleteJob(SpentJob),
    FindBudget(Box<Pod>),
    FindLocalVolumes(NodeName),
    SelectNodes {
        request: Uid,
        selector: String,
    },
}

/// What a request has found out, besides the objects that it read or wrote. `Snapshot::absorb` takes it in.
pub enum Response {
    Operation(Box<ProviderRequest>, OperationStatus),
    Instance(Box<ProviderRequest>, Result<String, LookupError>),
    Hook(Box<HookCall>, HookStatus),
    LocalVolumes { node: NodeName, names: Result<Vec<String>, String> },
    Budget { pod: Uid, budget: Option<String> },
    Selection { request: Uid, nodes: Result<Vec<NodeName>, String> },
    Eviction { pod: Uid, refusal: Option<String> },
    Alertmanager(AlertmanagerView),
    Prometheus(ListedAlerts),
}

impl Effect {
    pub fn serial_key(&self) -> SerialKey {
        match self {
            Self::Write(write) => SerialKey::Object(write.key.clone()),
            Self::Evict { uid, .. } => SerialKey::Pod(uid.clone()),
            Self::FindBudget(pod) => SerialKey::Pod(pod.uid.clone()),
            Self::FindLocalVolumes(node) => SerialKey::Volumes(node.clone()),
            Self::AskAlertmanager => SerialKey::Alertmanager,
            Self::AskPrometheus => SerialKey::Prometheus,
            Self::AskCloud(call) => SerialKey::Cloud(call.target.node.clone(), call.attempt.method),
            Self::CallHook { call, .. } => SerialKey::Hook(call.target.node.clone()),
            Self::SelectNodes { request, .. } => SerialKey::Selection(request.clone()),
        }
    }

    /// In the order that makes a crash safe. Each is made only if all before it are known to have succeeded.
    pub fn requests(self) -> Vec<Request> {
        match self {
            Self::Write(write) => {
                let Write { key, version, change, confirm, events, then, spent_jobs } = *write;
                let intent = [Request::Confirm(confirm), Request::Write { key, version, change: Box::new(change) }];
                let act = then.map(Request::Act);
                let events = events.into_iter().map(Request::Publish);
                intent
                    .into_iter()
                    .chain(act)
                    .chain(events)
                    .chain(spent_jobs.into_iter().map(Request::DeleteJob))
                    .collect()
            }
            Self::Evict { namespace, name, uid, confirm } => {
                vec![Request::Confirm(confirm), Request::Evict { namespace, name, uid }]
            }
            Self::FindBudget(pod) => vec![Request::FindBudget(pod)],
            Self::FindLocalVolumes(node) => vec![Request::FindLocalVolumes(node)],
            Self::AskAlertmanager => vec![Request::AskAlertmanager],
            Self::AskPrometheus => vec![Request::AskPrometheus],
            Self::AskCloud(call) => vec![Request::AskCloud(call)],
            Self::CallHook { call, confirm } => vec![Request::Confirm(confirm), Request::CallHook(call)],
            Self::SelectNodes { request, selector } => vec![Request::SelectNodes { request, selector }],
        }
    }
}
