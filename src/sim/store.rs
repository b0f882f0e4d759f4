//! A model of the API server: versions, compare-and-swap and finalizers.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::api::{NodeHealthSpec, NodeRepairSpec, RepairRequestSpec};
use crate::model::{Node, RepairId, RepairStatus, Table, Version, Versioned};
use crate::plan::{Change, Health, Key, NodeRequest, Preconditions, RecordState, Snapshot};

#[derive(Default)]
pub struct Store {
    /// The truth. A controller's snapshot is a copy of its tables.
    pub snapshot: Snapshot,
    /// Each record as last written, in order of creation.
    pub records: Vec<(RepairId, NodeRepairSpec, RepairStatus)>,
    pub version: Version,
    /// What the watches have yet to be told of.
    pub changed: Vec<Key>,
    /// Each `NodeHealth` is encoded and decoded again, as by a real API server. That is slow.
    pub through_json: bool,
    /// Deleted, but kept by their finalizer.
    terminating: BTreeSet<Key>,
}

impl Store {
    pub fn confirms(&self, confirm: &Preconditions) -> bool {
        confirm.iter().all(|(key, version)| self.snapshot.version_of(key) == *version)
    }

    /// Returns whether the object had that version.
    pub fn write(&mut self, key: &Key, version: Option<Version>, change: &Change) -> bool {
        let current = self.snapshot.version_of(key) == version;
        if current {
            self.change(key, change.clone());
        }
        current
    }

    pub fn change(&mut self, key: &Key, change: Change) {
        self.bump(key.clone());
        let (name, version, snapshot) = (key.name(), self.version, &mut self.snapshot);
        match change {
            Change::Marks { to, .. } => touch(&mut snapshot.nodes, name, version).marks = to,
            Change::Health(spec) => {
                let health = touch(&mut snapshot.healths, name, version);
                health.spec = if self.through_json { encode_and_decode(&spec) } else { spec };
                if health.uid.is_empty() {
                    health.uid = format!("health-{version}").into();
                }
            }
            Change::Pool(spec) => *touch(&mut snapshot.pools, name, version) = spec,
            Change::Cluster(spec) => *touch(&mut snapshot.clusters, name, version) = spec,
            Change::Record(spec, status) => {
                *touch(&mut snapshot.records, name, version) = RecordState::from(&status);
                match self.records.iter_mut().find(|(known, ..)| *known == name) {
                    Some((_, known_spec, known_status)) => {
                        known_spec.last_action = spec.last_action;
                        *known_status = status;
                    }
                    None => self.records.push((name.into(), spec, status)),
                }
            }
            Change::Request(status) => touch(&mut snapshot.requests, name, version).set_status(status),
            Change::Delete => drop(self.terminating.insert(key.clone())),
        }
        if self.terminating.contains(key) && !self.has_finalizer(key) {
            self.force_delete(key);
        }
    }

    fn bump(&mut self, key: Key) {
        self.version += 1;
        self.changed.push(key);
    }

    fn has_finalizer(&self, key: &Key) -> bool {
        let snapshot = &self.snapshot;
        match key {
            Key::Health(name) => snapshot.healths.get(name).is_some_and(|health| health.value.spec.in_use()),
            Key::Pool(name) => snapshot.pools.get(name).is_some_and(|pool| pool.value.in_use()),
            Key::Cluster => snapshot.cluster().is_some_and(|cluster| cluster.in_use()),
            Key::Node(_) | Key::Record(_) | Key::Request(_) => false,
        }
    }

    pub fn force_delete(&mut self, key: &Key) {
        self.terminating.remove(key);
        self.bump(key.clone());
        let (name, snapshot) = (key.name(), &mut self.snapshot);
        match key {
            Key::Node(_) => drop(snapshot.nodes.remove(name)),
            Key::Health(_) => drop(snapshot.healths.remove(name)),
            Key::Pool(_) => drop(snapshot.pools.remove(name)),
            Key::Cluster => drop(snapshot.clusters.remove(name)),
            Key::Record(_) => drop(snapshot.records.remove(name)),
            Key::Request(_) => drop(snapshot.requests.remove(name)),
        }
    }

    /// For a write by someone else. The Node is created if it is missing.
    pub fn node(&mut self, name: &str) -> &mut Node {
        self.bump(Key::Node(name.into()));
        touch(&mut self.snapshot.nodes, name, self.version)
    }

    pub fn create_request(&mut self, name: &str, spec: RepairRequestSpec, now: Timestamp) {
        let uid = format!("{name}-{}", self.version).into();
        *self.request(name) = NodeRequest { uid, created_at: now, spec, ..NodeRequest::default() };
    }

    /// For a write by someone else.
    pub fn request(&mut self, name: &str) -> &mut NodeRequest {
        self.bump(Key::Request(name.into()));
        touch(&mut self.snapshot.requests, name, self.version)
    }

    /// For a write by someone else. The `NodeHealth` is created if it is missing.
    pub fn health(&mut self, name: &str) -> &mut Health {
        let stored = self.snapshot.healths.get(name).map(|health| health.value.spec.clone());
        let spec =
            stored.or_else(|| Some(NodeHealthSpec::blank(&self.snapshot.nodes.get(name)?.value))).unwrap_or_default();
        self.change(&Key::Health(name.into()), Change::Health(spec));
        touch(&mut self.snapshot.healths, name, self.version)
    }
}

fn encode_and_decode(spec: &NodeHealthSpec) -> NodeHealthSpec {
    let decoded = serde_json::to_vec(spec).and_then(|json| serde_json::from_slice::<NodeHealthSpec>(&json));
    let decoded = decoded.expect("a spec can be stored");
    let stage = |spec: &NodeHealthSpec| spec.repair.as_ref().map(|repair| repair.stage.clone());
    assert_eq!(stage(&decoded), stage(spec), "the stored form loses a part of the stage");
    decoded
}

fn touch<'a, 'n, Name: Ord + From<&'n str>, T: Default>(
    table: &'a mut Table<Name, T>,
    name: &'n str,
    version: Version,
) -> &'a mut T {
    let stored: &mut Versioned<T> = table.entry(name.into()).or_default();
    stored.version = version;
    &mut stored.value
}
