//! Which pauses are in force. The planner, the agent, the metrics and the command line all ask here.

use std::fmt;

use jiff::Timestamp;

use crate::api::{NodeHealthSpec, Pause, RepairClusterSpec, RepairPoolSpec};
use crate::model::text::{clip, clock};

/// What a pause applies to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope<'a> {
    Cluster,
    Pool(&'a str),
    Node(&'a str),
}

impl<'a> Scope<'a> {
    pub const KINDS: [&'static str; 3] = ["cluster", "pool", "node"];

    pub fn kind(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Pool(_) => "pool",
            Self::Node(_) => "node",
        }
    }

    /// The cluster has an empty name.
    pub fn name(self) -> &'a str {
        match self {
            Self::Cluster => "",
            Self::Pool(name) | Self::Node(name) => name,
        }
    }

    /// Says who paused, why, and how to undo it.
    pub fn describe(self, pause: &Pause) -> String {
        let why = if pause.reason.is_empty() { String::new() } else { format!(" ({})", clip(&pause.reason, 200)) };
        let until = pause.until.map(|until| format!(" until {}", clock(until))).unwrap_or_default();
        let flag = if self == Self::Cluster { String::new() } else { format!(" --{self}") };
        format!("{} paused {self}{until}{why}; `nodemend resume{flag}` ends that", clip(&pause.by, 100))
    }
}

impl fmt::Display for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("the cluster"),
            _ => write!(f, "{} {}", self.kind(), self.name()),
        }
    }
}

/// The pauses that are in force on these objects, widest first.
pub fn in_force<'a>(
    cluster: Option<&'a RepairClusterSpec>,
    pools: impl IntoIterator<Item = &'a RepairPoolSpec>,
    nodes: impl IntoIterator<Item = (&'a str, &'a NodeHealthSpec)>,
    now: Timestamp,
) -> impl Iterator<Item = (Scope<'a>, &'a Pause)> {
    let cluster = cluster.and_then(|cluster| Some((Scope::Cluster, cluster.pause.as_ref()?)));
    let pools = pools.into_iter().filter_map(|pool| Some((Scope::Pool(&pool.pool), pool.pause.as_ref()?)));
    let nodes = nodes.into_iter().filter_map(|(name, spec)| Some((Scope::Node(name), spec.pause.as_deref()?)));
    cluster.into_iter().chain(pools).chain(nodes).filter(move |(_, pause)| pause.until.is_none_or(|until| now < until))
}
