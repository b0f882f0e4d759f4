//! The kinds of object that the snapshot holds, and what is kept of each.

use std::borrow::Borrow;
use std::fmt::Debug;

use kube::core::ClusterResourceScope;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::api::{
    CANCEL_ANNOTATION, NodeHealth, NodeRepair, REREAD_ANNOTATION, RepairCluster, RepairClusterSpec, RepairPool,
    RepairPoolSpec, RepairRequest,
};
use crate::model::text::clip;
use crate::model::{NodeName, RepairId, RequestName, Table};
use crate::plan::{Health, Key, NodeRequest, RecordState, Snapshot};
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

impl Kind for RepairRequest {
    type Name = RequestName;
    type Facts = NodeRequest;

    fn key(name: &str) -> Key {
        Key::Request(name.into())
    }

    fn table(snapshot: &mut Snapshot) -> &mut Table<RequestName, NodeRequest> {
        &mut snapshot.requests
    }

    fn facts(self, _: &Policy, _: Option<&NodeRequest>) -> NodeRequest {
        let by_annotation = self.annotations().get(CANCEL_ANNOTATION).map(|who| clip(who, 100));
        // Someone else's finalizer may keep a request that was deleted.
        let by_deletion = self.metadata.deletion_timestamp.as_ref().map(|_| "someone".into());
        let mut request = NodeRequest {
            uid: self.uid().unwrap_or_default().into(),
            created_at: self.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            has_generated_name: self.metadata.generate_name.is_some(),
            cancelled_by: by_annotation.or(by_deletion),
            spec: self.spec,
            ..NodeRequest::default()
        };
        request.spec.reason = clip(&request.spec.reason, 200);
        request.set_status(self.status.unwrap_or_default());
        request
    }
}
