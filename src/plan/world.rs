//! The snapshot that the planner reads. Any part of it may be out of date; writes are conditional for that reason.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::silence::Silence;
use super::{Lookup, Reply, gates};
use crate::api::{self, AgentReport, Method, NodeHealthSpec, Pause, RepairClusterSpec, RepairPoolSpec, RepairStatus};
use crate::model::fault::Reason;
use crate::model::time::Period;
use crate::policy::{Labels, Policy};
use crate::signals::ledger::Heard;

/// An object's `resourceVersion`. Those of one kind rise with time.
pub type Version = i64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored<T> {
    pub version: Version,
    pub value: T,
}

/// Objects of one kind, by name. They are boxed because a tree that is filled in order, as by a list, is half empty.
pub type Table<T> = BTreeMap<String, Box<Stored<T>>>;

#[derive(Clone, Debug, Default)]
pub struct World {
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

impl World {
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
        self.nodes.iter().filter(|(_, node)| node.value.off_limits.is_none()).filter_map(move |(name, node)| {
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

/// The few facts about a Node that decisions depend on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub uid: String,
    pub pool: String,
    pub provider_id: String,
    /// The annotation that overrides it.
    pub instance_id: String,
    pub addresses: Vec<String>,
    pub created_at: Timestamp,
    pub boot_id: String,
    /// When this replica saw the boot ID change.
    pub booted_at: Option<Timestamp>,
    pub ready: bool,
    /// When `ready` last changed, by the node's own account.
    pub ready_changed_at: Option<Timestamp>,
    pub control_plane: bool,
    /// `BareMetal`, `Hypernode` or `Excluded`.
    pub off_limits: Option<Reason>,
    /// The sign that another controller is taking the node away.
    pub taken_by: Option<&'static str>,
    /// The conditions that report a fault.
    pub conditions: Vec<Condition>,
    pub marks: Marks,
}

impl Node {
    /// The spec of a `NodeHealth` that has yet to be created.
    pub fn blank_spec(&self) -> NodeHealthSpec {
        let (node_uid, pool) = (self.uid.clone(), self.pool.clone());
        NodeHealthSpec { node_uid, pool, booted_at: self.booted_at, ..NodeHealthSpec::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub fault: String,
    pub since: Timestamp,
    pub heartbeat: Timestamp,
    pub message: String,
}

/// The parts of a Node that a repair changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// Which of these the Node has, whoever put them there.
    pub holds: BTreeSet<Hold>,
    /// Which of them the repair put there.
    pub added: BTreeSet<Hold>,
    /// Everyone's, since the list can only be written whole.
    pub taints: Vec<Taint>,
    pub state: Option<String>,
    /// The repair that owns the marks.
    pub repair: Option<String>,
}

/// Something that a repair needs on its node, and that others may set too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Hold {
    Cordon,
    ClusterAutoscaler,
    Karpenter,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Timestamp>,
}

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
