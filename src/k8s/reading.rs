//! The cluster as a command sees it: read once, with the policy that the controller has published.

use std::fmt::Debug;
use std::sync::OnceLock;

use anyhow::{Context, anyhow};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;

use super::write::{self, Sink};
use super::{Kind, NodeObject, PAGE_SIZE, describe, lost_race, status_code, timed, version};
use crate::api::{CLUSTER, ControllerStatus, LEASE, NodeHealth, NodeRepair, RepairCluster, RepairPool};
use crate::model::time::{self, Period};
use crate::model::{Table, Versioned};
use crate::plan::{Key, Snapshot, Write};
use crate::policy::Policy;

/// Several renewals, and some difference between the clocks.
const LEASE_IS_OLD: Period = Period::seconds(60);

/// Lists in pages, so that a large cluster costs little memory.
pub async fn each<K: Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    params: ListParams,
    mut take: impl FnMut(K),
) -> kube::Result<()> {
    let mut params = params.limit(PAGE_SIZE);
    loop {
        let page = timed(api.list(&params)).await?;
        page.items.into_iter().for_each(&mut take);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

fn unreadable<K: Kind>(error: kube::Error) -> anyhow::Error {
    let why = match status_code(&error) {
        Some(404) => "nodemend is not installed here; its CRDs are missing".into(),
        _ => describe(&error),
    };
    anyhow!("cannot read the {}: {why}", K::plural(&()))
}

fn named(name: Option<&str>) -> ListParams {
    ListParams { field_selector: name.map(|name| format!("metadata.name={name}")), ..ListParams::default() }
}

fn entry<K: Kind>(object: K, policy: &Policy) -> (K::Name, Box<Versioned<K::Facts>>) {
    (
        object.name_any().into(),
        Box::new(Versioned { version: version(object.meta()), value: object.facts(policy, None) }),
    )
}

pub struct Reading {
    pub client: Client,
    pub snapshot: Snapshot,
    /// The built-in one, until a controller's has been read.
    pub policy: Policy,
    /// `None` if no controller has run.
    pub controller: Option<ControllerStatus>,
    /// Why the controller's policy could not be read.
    pub policy_unknown: Option<String>,
}

impl Sink for OnceLock<ObjectReference> {
    fn absorb<K: Kind>(&self, object: K) {
        self.set(object.object_ref(&())).ok();
    }
}

impl Reading {
    /// Reads what is not about any node. A policy that cannot be read must not keep anyone from pausing.
    pub async fn open(client: &Client) -> anyhow::Result<Self> {
        let mut cluster = None;
        let clusters = Api::<RepairCluster>::all(client.clone());
        each(&clusters, named(Some(CLUSTER)), |it| cluster = Some(it)).await.map_err(unreadable::<RepairCluster>)?;
        let controller = cluster.as_mut().and_then(|cluster| cluster.status.take());
        let read = Policy::parse(controller.as_ref().map_or("", |status| &status.policy).as_bytes());
        let policy_unknown = read.as_ref().err().cloned();
        let (policy, mut snapshot) = (read.unwrap_or_else(|_| Policy::built_in()), Snapshot::default());
        snapshot.clusters.extend(cluster.map(|cluster| entry(cluster, &policy)));
        let mut reading = Self { client: client.clone(), snapshot, policy, controller, policy_unknown };
        reading.load::<RepairPool>(None).await?;
        Ok(reading)
    }

    /// With every node, or with only one.
    pub async fn with_nodes(client: &Client, only: Option<&str>) -> anyhow::Result<Self> {
        let mut reading = Self::open(client).await?;
        reading.load::<NodeHealth>(only).await?;
        reading.load::<NodeObject>(only).await?;
        Ok(reading)
    }

    pub async fn load<K: Kind>(&mut self, name: Option<&str>) -> anyhow::Result<()> {
        let mut table = Table::new();
        let put = |object: K| table.extend([entry(object, &self.policy)]);
        each(&Api::<K>::all(self.client.clone()), named(name), put).await.map_err(unreadable::<K>)?;
        *K::table(&mut self.snapshot) = table;
        Ok(())
    }

    /// The newest records, of one node or of all.
    pub async fn records(&self, node: Option<&str>, most: usize) -> anyhow::Result<Vec<NodeRepair>> {
        let mut newest = Vec::new();
        let keep = |record: NodeRepair| {
            newest.extend(node.is_none_or(|node| record.spec.node == node).then_some(record));
            newest.sort_by_key(|record: &NodeRepair| {
                std::cmp::Reverse(record.status.as_ref().map(|status| status.started_at))
            });
            newest.truncate(most);
        };
        each(&Api::all(self.client.clone()), named(None), keep).await.map_err(unreadable::<NodeRepair>)?;
        Ok(newest)
    }

    /// Whether a controller leads. `None` if the Lease may not be read.
    pub async fn is_led(&self) -> Option<bool> {
        let Some(controller) = &self.controller else { return Some(false) };
        let lease =
            timed(Api::<Lease>::namespaced(self.client.clone(), &controller.namespace).get_opt(LEASE)).await.ok()?;
        Some(
            lease
                .and_then(|lease| lease.spec?.renew_time)
                .is_some_and(|renewed| time::now() < renewed.0 + LEASE_IS_OLD),
        )
    }

    /// Returns the object that was written, or `None` if something that the write was decided on has changed.
    pub async fn write(&self, write: &Write) -> anyhow::Result<Option<ObjectReference>> {
        for (key, seen) in &write.confirm {
            let fresh = match key {
                Key::Node(name) | Key::Health(name) => Self::with_nodes(&self.client, Some(name)).await?,
                _ => Self::open(&self.client).await?,
            };
            if fresh.snapshot.version_of(key) != *seen {
                return Ok(None);
            }
        }
        let written = OnceLock::new();
        match write::apply(&self.client, &write.key, write.version, &write.change, &written).await {
            Err(error) if lost_race(&error) => Ok(None),
            Err(error) => Err(anyhow!(describe(&error))).with_context(|| format!("cannot change {}", write.key.name())),
            Ok(()) => Ok(Some(written.into_inner().unwrap_or_default())),
        }
    }
}
