//! The snapshot that the planner reads. Any part of it may be out of date; writes are conditional for that reason.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;

use super::pause::{self, Scope};
use super::{HookCall, NodeRequest, Response, checks};
use crate::api::{self, AgentReport, NodeHealthSpec, Pause, RepairClusterSpec, RepairPoolSpec};
use crate::model::{
    HookStatus, LocalVolumes, Lookup, Method, Node, NodeName, Phase, Pod, RepairId, RepairStatus, Reply, RequestName,
    Step, Table, Uid, Version,
};
use crate::policy::Policy;
use crate::signals::ledger::Heard;
use crate::signals::listing::Listing;
use crate::signals::silence::AlertmanagerView;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub nodes: Table<NodeName, Node>,
    pub healths: Table<NodeName, Health>,
    pub pools: Table<String, RepairPoolSpec>,
    pub clusters: Table<String, RepairClusterSpec>,
    pub records: Table<RepairId, RecordState>,
    pub requests: Table<RequestName, NodeRequest>,
    /// By the UID of a request that has yet to be accepted: the nodes that its selector matches, or what is wrong with it.
    pub selections: BTreeMap<Uid, Result<Vec<NodeName>, String>>,
    /// The objects that exist and cannot be decoded, each with the cause. They are in none of the tables.
    pub unreadable: BTreeMap<Key, String>,
    /// The records that the API server keeps refusing to store.
    pub refused_records: BTreeSet<RepairId>,
    /// The API server's `gitVersion`.
    pub version: String,
    /// The pods of the nodes that the last plan asked about.
    pub pods: BTreeMap<NodeName, Vec<Pod>>,
    /// Why the pods of such a node cannot be read.
    pub pod_errors: BTreeMap<NodeName, String>,
    /// When this replica took the Lease.
    pub leading_since: Timestamp,
    /// When this replica last turned a notification away without reading which nodes it was about.
    pub listening_since: Timestamp,
    /// When this replica last failed to store an alert, for the nodes that have a repair.
    pub turned_away: BTreeMap<NodeName, Timestamp>,
    pub heard: HashMap<NodeName, Heard>,
    /// The last answer to each pod's eviction.
    pub evictions: BTreeMap<Uid, Eviction>,
    /// For each pod that was asked about: the name of a disruption budget that covers it.
    pub budgets: BTreeMap<Uid, Option<String>>,
    /// The latest word on each node's last reboot request.
    pub replies: BTreeMap<NodeName, Reply>,
    /// The last call of a hook for each node, with its answer.
    pub hook_replies: BTreeMap<NodeName, (Box<HookCall>, HookStatus)>,
    /// What each cloud said of a faulty node's instance.
    pub lookups: BTreeMap<NodeName, BTreeMap<(Step, Method), Lookup>>,
    /// For the nodes whose next step would destroy data.
    pub local_volumes: BTreeMap<NodeName, LocalVolumes>,
    pub alertmanager: Option<AlertmanagerView>,
    pub listed_by_alertmanager: Listing,
    pub listed_by_prometheus: Listing,
}

/// Names an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Node(NodeName),
    Health(NodeName),
    /// By the name of the object, which need not be that of the pool.
    Pool(String),
    Cluster,
    Record(RepairId),
    Request(RequestName),
}

impl Snapshot {
    pub fn version_of(&self, key: &Key) -> Option<Version> {
        match key {
            Key::Node(name) => self.nodes.get(name).map(|stored| stored.version),
            Key::Health(name) => self.healths.get(name).map(|stored| stored.version),
            Key::Pool(name) => self.pools.get(name).map(|stored| stored.version),
            Key::Cluster => self.clusters.get(api::CLUSTER).map(|stored| stored.version),
            Key::Record(name) => self.records.get(name).map(|stored| stored.version),
            Key::Request(name) => self.requests.get(name).map(|stored| stored.version),
        }
    }

    /// The objects that explain one node.
    pub fn of_node(&self, name: &str) -> Self {
        fn only<T: Clone>(table: &Table<NodeName, T>, name: &str) -> Table<NodeName, T> {
            Table::from_iter(table.get_key_value(name).map(|(name, stored)| (name.clone(), stored.clone())))
        }
        Self {
            nodes: only(&self.nodes, name),
            healths: only(&self.healths, name),
            pools: self.pools.clone(),
            clusters: self.clusters.clone(),
            requests: self.requests.clone(),
            ..Self::default()
        }
    }

    pub fn pool(&self, pool: &str) -> Option<&RepairPoolSpec> {
        self.pools.get(&api::pool_object(pool)).map(|stored| &stored.value)
    }

    pub fn cluster(&self) -> Option<&RepairClusterSpec> {
        self.clusters.get(api::CLUSTER).map(|stored| &stored.value)
    }

    /// Whether the Node or its `NodeHealth` cannot be decoded. Such a node is left alone, and keeps what it holds.
    pub fn is_unreadable(&self, node: &NodeName) -> bool {
        let is_its = |key: &Key| matches!(key, Key::Node(name) | Key::Health(name) if name == node);
        self.unreadable.keys().any(is_its)
    }

    /// Every pause that is in force.
    pub fn pauses(&self, now: Timestamp) -> impl Iterator<Item = (Scope<'_>, &Pause)> {
        let pools = self.pools.values().map(|pool| &pool.value);
        let nodes = self.healths.iter().map(|(name, health)| (name.as_str(), &health.value.spec));
        pause::in_force(self.cluster(), pools, nodes, now)
    }

    /// What the node's agent has reported in the node's present boot.
    pub fn report(&self, name: &str) -> Option<&AgentReport> {
        let (node, report) = (&self.nodes.get(name)?.value, self.healths.get(name)?.value.agent.as_ref()?);
        (report.node_uid == node.uid && report.boot_id == node.boot_id).then_some(report)
    }

    /// The nodes that may be healed, each with its report. One that is still starting and has none is left out.
    pub fn agents(&self, policy: &Policy, now: Timestamp) -> impl Iterator<Item = (&str, Option<&AgentReport>)> {
        self.nodes.iter().filter(|(_, node)| node.value.ineligible.is_none()).filter_map(move |(name, node)| {
            let (report, started) =
                (self.report(name), now >= checks::startup_grace_ends(policy, &node.value, node.value.booted_at));
            (report.is_some() || started).then_some((name.as_str(), report))
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// Of the `NodeHealth` itself.
    pub uid: Uid,
    pub spec: NodeHealthSpec,
    pub agent: Option<AgentReport>,
    /// A digest of what the agent was last told to read again. The planner has no use for it.
    pub woken_for: u64,
}

/// All that is kept of a `NodeRepair`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecordState {
    pub revision: u32,
    pub phase: Phase,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}

impl RecordState {
    /// A restart's record never ends if its agent never comes back, so its start has to do.
    pub fn last_change(&self) -> Timestamp {
        self.ended_at.unwrap_or(self.started_at)
    }
}

impl From<&RepairStatus> for RecordState {
    fn from(status: &RepairStatus) -> Self {
        Self {
            revision: status.revision,
            phase: status.phase,
            started_at: status.started_at,
            ended_at: status.ended_at,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub at: Timestamp,
    pub refusal: Option<String>,
}

impl Key {
    pub fn name(&self) -> &str {
        match self {
            Self::Node(name) | Self::Health(name) => name,
            Self::Pool(name) => name,
            Self::Record(name) => name,
            Self::Request(name) => name,
            Self::Cluster => api::CLUSTER,
        }
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = match self {
            Self::Node(_) => "Node",
            Self::Health(_) => "NodeHealth",
            Self::Pool(_) => "RepairPool",
            Self::Cluster => "RepairCluster",
            Self::Record(_) => "NodeRepair",
            Self::Request(_) => "RepairRequest",
        };
        write!(f, "{kind} {}", self.name())
    }
}

impl Snapshot {
    /// Takes in what a request has found out at that time. The controller, the simulation and the tests all use this.
    pub fn absorb(&mut self, response: Response, at: Timestamp) {
        match response {
            Response::Operation(request, answer) => {
                let sent_at = request.attempt.sent_at;
                // The answer about an earlier request may come late, and must not replace the answer to a later one.
                if self.replies.get(&request.target.node).is_none_or(|known| known.sent_at <= sent_at) {
                    self.replies.insert(request.target.node, Reply { sent_at, at, answer });
                }
            }
            Response::Instance(request, instance) => {
                let (key, target) = ((request.target.action, request.attempt.method), request.target);
                let lookups = self.lookups.entry(target.node.clone()).or_default();
                let first_at = lookups.get(&key).filter(|old| old.target == target).map_or(at, |old| old.first_at);
                lookups.insert(key, Lookup { target, first_at, at, instance });
            }
            Response::Hook(call, status) => {
                self.hook_replies.insert(call.target.node.clone(), (call, status));
            }
            Response::LocalVolumes { node, names } => {
                self.local_volumes.insert(node, LocalVolumes { at, names });
            }
            Response::Budget { pod, budget } => {
                self.budgets.insert(pod, budget);
            }
            Response::Selection { request, nodes } => {
                self.selections.insert(request, nodes);
            }
            Response::Eviction { pod, refusal } => {
                self.evictions.insert(pod, Eviction { at, refusal });
            }
            Response::Prometheus(listed) => self.listed_by_prometheus.absorb(listed),
            Response::Alertmanager(mut view) => {
                self.listed_by_alertmanager.absorb(std::mem::take(&mut view.listed));
                let down_since = self.alertmanager.as_ref().and_then(|old| old.down_since).or(Some(at));
                let down_since = down_since.filter(|_| view.error.is_some());
                self.alertmanager = Some(AlertmanagerView { at, down_since, ..view });
            }
        }
    }
}
