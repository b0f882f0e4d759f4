//! The kinds of object that the snapshot holds, and what is kept of each.

use std::borrow::Borrow;
use std::fmt::Debug;

use kube::core::ClusterResourceScope;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::api::{
    NodeHealth, NodeRepair, REREAD_ANNOTATION, RepairCluster, RepairClusterSpec, RepairPool, RepairPoolSpec,
};
use crate::model::{NodeName, RepairId, Table};
use crate::plan::{Health, Key, RecordState, Snapshot};
use crate::policy::Policy;

pub trait Kind:
    Resource<DynamicType = (), Scope = ClusterResourceScope> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
    type Name: Ord + Borrow<str> + From<String> + Send;
    type Facts: PartialEq + Send;

    fn key(name: &str) -> Key;

    fn table(snapshot: &mut Snapshot) -> &mut Table<Self::Name, Self::Facts>;

    fn facts(self, policy: &Policy, before: Option<&Self::Facts>) -> Self::Facts;
}

impl Kind for NodeHealth {
    type Name = NodeName;
    type Facts = Health;

    fn key(name: &str) -> Key {
        Key::Health(name.into())
    }

    fn table(snapshot: &mut Snapshot) -> &mut Table<NodeName, Health> {
        &mut snapshot.healths
    }

    fn facts(mut self, _: &Policy, _: Option<&Health>) -> Health {
        self.spec.alerts.shrink_to_fit();
        self.spec.faults.shrink_to_fit();
        self.status.iter_mut().for_each(|report| report.probes.shrink_to_fit());
        let woken_for = self.annotations().get(REREAD_ANNOTATION).and_then(|digest| digest.parse().ok()).unwrap_or(0);
        Health { woken_for, uid: self.metadata.uid.unwrap_or_default().into(), spec: self.spec, agent: self.status }
    }
}

impl Kind for RepairPool {
    type Name = String;
    type Facts = RepairPoolSpec;

    fn key(name: &str) -> Key {
        Key::Pool(name.into())
    }

    fn table(snapshot: &mut Snapshot) -> &mut Table<String, RepairPoolSpec> {
        &mut snapshot.pools
    }

    fn facts(self, _: &Policy, _: Option<&RepairPoolSpec>) -> RepairPoolSpec {
        self.spec
    }
}

impl Kind for RepairCluster {
    type Name = String;
    type Facts = RepairClusterSpec;

    fn key(_: &str) -> Key {
        Key::Cluster
    }

    fn table(snapshot: &mut Snapshot) -> &mut Table<String, RepairClusterSpec> {
        &mut snapshot.clusters
    }

    fn facts(self, _: &Policy, _: Option<&RepairClusterSpec>) -> RepairClusterSpec {
        self.spec
    }
}

impl Kind for NodeRepair {
    type Name = RepairId;
    type Facts = RecordState;

    fn key(name: &str) -> Key {
        Key::Record(name.into())
    }

    fn table(snapshot: &mut Snapshot) -> &mut Table<RepairId, RecordState> {
        &mut snapshot.records
    }

    fn facts(self, _: &Policy, _: Option<&RecordState>) -> RecordState {
        self.status.as_ref().map(RecordState::from).unwrap_or_default()
    }
}
