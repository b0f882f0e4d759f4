//! What this replica cannot read or do. The metrics, the status and the election all take it from here.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kube::Resource;

use crate::api::{NodeRepair, Problem, RepairRequest};
use crate::model::NodeName;
use crate::plan::{Snapshot, explain};

pub const KINDS: [&str; 5] = ["alertmanager", "prometheus", "request", "unreadable", "watch"];
/// A replica that has not been able to read the cluster for this long is not ready, and does not lead.
const BLIND_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Problems {
    /// The reads that the planner needs and that are failing: since when, and the last error.
    reads: BTreeMap<String, (Instant, String)>,
    /// The planner's steps that keep failing.
    pub steps: Vec<Problem>,
    /// The last error of each of the controller's own chores, such as renewing its Lease.
    chores: BTreeMap<&'static str, String>,
    pub alertmanagers: Vec<String>,
    pub prometheus: Option<String>,
}

pub fn problem(kind: &str, node: &NodeName, message: impl Into<String>) -> Problem {
    Problem { kind: kind.into(), node: node.clone(), message: message.into() }
}

impl Problems {
    pub fn note_read(&mut self, what: &str, result: Result<(), String>) {
        let before = self.reads.remove(what);
        if let Err(error) = result {
            self.reads.insert(what.into(), (before.map_or_else(Instant::now, |(since, _)| since), error));
        }
    }

    pub fn note_chore(&mut self, what: &'static str, result: Result<(), String>) {
        match result {
            Ok(()) => self.chores.remove(what),
            Err(error) => self.chores.insert(what, format!("cannot {what}: {error}")),
        };
    }

    /// Why this replica cannot plan, if it has not been able to for a while.
    pub fn blindness(&self) -> Option<&str> {
        // Nothing is decided from the records, and faults are repaired whether or not requests can be read.
        let optional = [NodeRepair::plural(&()), RepairRequest::plural(&())];
        let mut needed =
            self.reads.iter().filter(|(what, _)| optional.iter().all(|kind| kind != *what)).map(|(_, read)| read);
        needed.find(|(since, _)| since.elapsed() >= BLIND_AFTER).map(|(_, error)| error.as_str())
    }

    /// Those that concern the whole cluster come first.
    pub fn all(&self, snapshot: &Snapshot) -> Vec<Problem> {
        let nowhere = &NodeName::default();
        let mut all: Vec<_> = (self.reads.values().map(|(_, error)| problem("watch", nowhere, error)))
            .chain(self.chores.values().map(|error| problem("request", nowhere, error)))
            .chain(self.alertmanagers.iter().map(|error| problem("alertmanager", nowhere, error)))
            .chain(self.prometheus.iter().map(|error| problem("prometheus", nowhere, error)))
            .chain(snapshot.pod_errors.iter().map(|(node, error)| problem("watch", node, error)))
            .chain(self.steps.iter().cloned())
            .chain(explain::unreadable_objects(snapshot))
            .collect();
        all.sort_by_key(|problem| !problem.node.is_empty());
        all
    }
}
