//! The snapshot that the planner reads. Any part of it may be out of date; writes are conditional for that reason.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;

use super::gates;
use super::silence::Silence;
use crate::api::{self, AgentReport, NodeHealthSpec, Pause, RepairClusterSpec, RepairPoolSpec};
use crate::model::{
    Lookup, LookupError, Method, Node, OperationStatus, Pod, ProviderRequest, RepairStatus, Reply, Table, Version,
};
use crate::policy::Policy;
use crate::signals::ledger::Heard;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub nodes: Table<Node>,
    pub healths: Table<Health>,
    pub pools: Table<RepairPoolSpec>,
    pub clusters: Table<RepairClusterSpec>,
    pub records: Table<RecordState>,
    /// The API server's `gitVersion`.
    pub version: String,
    /// By node name, for the nodes whose pods the last plan asked for.
    pub pods: BTreeMap<String, Vec<Pod>>,
    /// Before this, alerts may have been sent and not taken: no controller ran, or it could not store them.
    pub listening_since: Timestamp,
    /// By node UID.
    pub heard: HashMap<String, Heard>,
    /// The last answer to an eviction, by pod UID.
    pub evictions: BTreeMap<String, Eviction>,
    /// The latest word on the last reboot request, by node name.
    pub replies: BTreeMap<String, Reply>,
    /// What each cloud said of a faulty node's instance, by node name.
    pub lookups: BTreeMap<String, BTreeMap<Method, Lookup>>,
    pub alertmanager: Option<AlertmanagerView>,
}

/// Names an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Node(String),
    Health(String),
    Pool(String),
    Cluster,
    Record(String),
}

impl Snapshot {
    pub fn version_of(&self, key: &Key) -> Option<Version> {
        match key {
            Key::Node(name) => self.nodes.get(name).map(|stored| stored.version),
            Key::Health(name) => self.healths.get(name).map(|stored| stored.version),
            Key::Pool(name) => self.pools.get(name).map(|stored| stored.version),
            Key::Cluster => self.clusters.get(api::CLUSTER).map(|stored| stored.version),
            Key::Record(name) => self.records.get(name).map(|stored| stored.version),
        }
    }

    pub fn pool(&self, pool: &str) -> Option<&RepairPoolSpec> {
        self.pools.get(&api::pool_object(pool)).map(|stored| &stored.value)
    }

    pub fn cluster(&self) -> Option<&RepairClusterSpec> {
        self.clusters.get(api::CLUSTER).map(|stored| &stored.value)
    }

    /// The pauses in force, each with its scope and the name of its pool or node.
    pub fn pauses(&self, now: Timestamp) -> impl Iterator<Item = (&'static str, &str, &Pause)> {
        let cluster = self.cluster().and_then(|cluster| Some(("cluster", "", cluster.pause.as_ref()?)));
        let pools =
            self.pools.values().filter_map(|pool| Some(("pool", pool.value.pool.as_str(), pool.value.pause.as_ref()?)));
        let nodes = self
            .healths
            .iter()
            .filter_map(|(name, health)| Some(("node", name.as_str(), health.value.spec.pause.as_deref()?)));
        cluster.into_iter().chain(pools).chain(nodes).filter(move |(.., pause)| pause.holds(now))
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
                (self.report(name), now >= gates::grace_ends(policy, &node.value, node.value.booted_at));
            (report.is_some() || started).then_some((name.as_str(), report))
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// Of the `NodeHealth` itself.
    pub uid: String,
    pub spec: NodeHealthSpec,
    pub agent: Option<AgentReport>,
}

/// All that is kept of a `NodeRepair`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecordState {
    pub revision: u32,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}

impl From<&RepairStatus> for RecordState {
    fn from(status: &RepairStatus) -> Self {
        Self { revision: status.revision, started_at: status.started_at, ended_at: status.ended_at }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub at: Timestamp,
    pub refusal: Option<String>,
}

/// What the configured Alertmanagers said when last asked.
#[derive(Clone, Debug, Default)]
pub struct AlertmanagerView {
    pub at: Timestamp,
    /// Why none answered. The rest is then what was last known.
    pub error: Option<String>,
    /// Node and fault of each alert that a silence covers.
    pub silenced: BTreeSet<(String, String)>,
    pub silences: Vec<Silence>,
}

impl Key {
    pub fn name(&self) -> &str {
        match self {
            Self::Node(name) | Self::Health(name) | Self::Pool(name) | Self::Record(name) => name,
            Self::Cluster => api::CLUSTER,
        }
    }
}

impl Snapshot {
    /// The answer about an earlier request may come late, and must not replace that to a later one.
    pub fn note_answer(&mut self, call: ProviderRequest, answer: OperationStatus, at: Timestamp) {
        let (node, sent_at) = (call.target.node, call.attempt.sent_at);
        if self.replies.get(&node).is_none_or(|known| known.sent_at <= sent_at) {
            self.replies.insert(node, Reply { sent_at, at, answer });
        }
    }

    pub fn note_lookup(
        &mut self,
        ProviderRequest { target, attempt }: ProviderRequest,
        instance: Result<String, LookupError>,
        at: Timestamp,
    ) {
        let lookups = self.lookups.entry(target.node.clone()).or_default();
        let first_at = lookups.get(&attempt.method).filter(|old| old.target == target).map_or(at, |old| old.first_at);
        lookups.insert(attempt.method, Lookup { target, first_at, at, instance });
    }
}
