//! The cluster as a command sees it: read once, with the policy that the controller has published.

use std::fmt::Debug;
use std::sync::OnceLock;

use anyhow::{Context, anyhow, bail};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::ListParams;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::write::{self, Sink};
use super::{Decoded, Kind, NodeObject, PAGE_SIZE, describe, lost_race, status_code, timed, version};
use crate::api::{CLUSTER, ControllerStatus, LEASE, NodeHealth, NodeRepair, RepairCluster, RepairPool, RepairRequest};
use crate::model::time::{self, Period};
use crate::model::{Version, Versioned};
use crate::plan::{Key, Snapshot, Write};
use crate::policy::Policy;

/// Several renewals, and some difference between the clocks.
const LEASE_IS_OLD: Period = Period::seconds(60);

/// Lists in pages, so that a large cluster costs little memory. Returns the version of the list.
pub async fn each<K: Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    mut params: ListParams,
    mut take: impl FnMut(K),
) -> kube::Result<Version> {
    params.limit.get_or_insert(PAGE_SIZE);
    loop {
        let page = timed(api.list(&params)).await?;
        page.items.into_iter().for_each(&mut take);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            let version = page.metadata.resource_version.and_then(|version| version.parse().ok());
            return version.ok_or_else(|| kube::Error::Service("the API server's list has no version".into()));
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
    /// Nothing has been read yet.
    pub fn blank(client: &Client) -> Self {
        let (snapshot, policy) = (Snapshot::default(), Policy::built_in());
        Self { client: client.clone(), snapshot, policy, controller: None, policy_unknown: None }
    }

    /// Reads what is not about any node. A policy that cannot be read must not keep anyone from pausing.
    pub async fn open(client: &Client) -> anyhow::Result<Self> {
        let mut cluster = None;
        let clusters = Api::<Decoded<RepairCluster>>::all(client.clone());
        each(&clusters, named(Some(CLUSTER)), |it| cluster = Some(it)).await.map_err(unreadable::<RepairCluster>)?;
        let controller = if let Some(Decoded::Whole(cluster)) = &mut cluster { cluster.status.take() } else { None };
        let read = Policy::parse(controller.as_ref().map_or("", |status| &status.policy).as_bytes());
        let policy_unknown = read.as_ref().err().cloned();
        let (policy, snapshot) = (read.unwrap_or_else(|_| Policy::built_in()), Snapshot::default());
        let mut reading = Self { client: client.clone(), snapshot, policy, controller, policy_unknown };
        cluster.into_iter().for_each(|cluster| reading.enter(cluster));
        reading.load::<RepairPool>(None).await?;
        Ok(reading)
    }

    /// With every node, or with only one.
    pub async fn with_nodes(client: &Client, only: Option<&str>) -> anyhow::Result<Self> {
        let mut reading = Self::open(client).await?;
        reading.load::<NodeHealth>(only).await?;
        reading.load::<NodeObject>(only).await?;
        reading.load_requests().await?;
        Ok(reading)
    }

    /// A role or an installation from before there were requests must go on working, so those see none.
    async fn load_requests(&mut self) -> anyhow::Result<()> {
        let api = Api::<Decoded<RepairRequest>>::all(self.client.clone());
        match each(&api, named(None), |request| self.enter(request)).await {
            Err(error) if !matches!(status_code(&error), Some(403 | 404)) => Err(unreadable::<RepairRequest>(error)),
            _ => Ok(()),
        }
    }

    pub async fn load<K: Kind>(&mut self, name: Option<&str>) -> anyhow::Result<()> {
        K::table(&mut self.snapshot).clear();
        let api = Api::<Decoded<K>>::all(self.client.clone());
        each(&api, named(name), |object| self.enter(object)).await.map(drop).map_err(unreadable::<K>)
    }

    fn enter<K: Kind>(&mut self, object: Decoded<K>) {
        let (name, version) = (object.name_any(), version(object.meta()));
        match object.into_result() {
            Ok(object) => {
                let value = object.facts(&self.policy, None);
                K::table(&mut self.snapshot).insert(name.into(), Box::new(Versioned { version, value }));
            }
            Err(error) => drop(self.snapshot.unreadable.insert(K::key(&name), error)),
        }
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
        self.each_record(keep).await?;
        Ok(newest)
    }

    /// Returns how many could not be decoded. The controller names those, and they must not hide the others.
    pub async fn each_record(&self, mut take: impl FnMut(NodeRepair)) -> anyhow::Result<usize> {
        let mut left_out = 0;
        let decode = |record: Decoded<NodeRepair>| match record.into_result() {
            Ok(record) => take(record),
            Err(_) => left_out += 1,
        };
        each(&Api::all(self.client.clone()), named(None), decode).await.map_err(unreadable::<NodeRepair>)?;
        Ok(left_out)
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
        if let Some(error) = self.snapshot.unreadable.get(&write.key) {
            bail!("{} cannot be read ({error}), so nothing acts on it; correct it with kubectl", write.key);
        }
        for (key, seen) in &write.confirm {
            let fresh = match key {
                Key::Node(name) | Key::Health(name) => Self::with_nodes(&self.client, Some(name)).await?,
                Key::Pool(_) | Key::Cluster | Key::Record(_) => Self::open(&self.client).await?,
                Key::Request(_) => {
                    let mut fresh = Self::blank(&self.client);
                    fresh.load_requests().await?;
                    fresh
                }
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
