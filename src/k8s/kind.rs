//! The kinds of object that the snapshot holds, and what is kept of each.

use std::fmt::Debug;

use kube::Resource;
use kube::core::ClusterResourceScope;
use serde::de::DeserializeOwned;

use crate::api::{NodeHealth, NodeRepair, RepairCluster, RepairClusterSpec, RepairPool, RepairPoolSpec};
use crate::plan::{Health, RecordState, Table, World};
use crate::policy::Policy;

pub trait Kind:
    Resource<DynamicType = (), Scope = ClusterResourceScope> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
    type Facts: PartialEq + Send;

    fn table(world: &mut World) -> &mut Table<Self::Facts>;

    fn facts(self, policy: &Policy, before: Option<&Self::Facts>) -> Self::Facts;
}

impl Kind for NodeHealth {
    type Facts = Health;

    fn table(world: &mut World) -> &mut Table<Health> {
        &mut world.healths
    }

    fn facts(mut self, _: &Policy, _: Option<&Health>) -> Health {
        self.spec.alerts.shrink_to_fit();
        self.spec.faults.shrink_to_fit();
        Health { uid: self.metadata.uid.unwrap_or_default(), spec: self.spec, agent: self.status }
    }
}

impl Kind for RepairPool {
    type Facts = RepairPoolSpec;

    fn table(world: &mut World) -> &mut Table<RepairPoolSpec> {
        &mut world.pools
    }

    fn facts(self, _: &Policy, _: Option<&RepairPoolSpec>) -> RepairPoolSpec {
        self.spec
    }
}

impl Kind for RepairCluster {
    type Facts = RepairClusterSpec;

    fn table(world: &mut World) -> &mut Table<RepairClusterSpec> {
        &mut world.clusters
    }

    fn facts(self, _: &Policy, _: Option<&RepairClusterSpec>) -> RepairClusterSpec {
        self.spec
    }
}

impl Kind for NodeRepair {
    type Facts = RecordState;

    fn table(world: &mut World) -> &mut Table<RecordState> {
        &mut world.records
    }

    fn facts(self, _: &Policy, _: Option<&RecordState>) -> RecordState {
        self.status.as_ref().map(RecordState::from).unwrap_or_default()
    }
}
