//! The API server, as the planner's plain types: reading objects into facts, and writing changes back.

pub mod event;
mod node;
mod pod;
mod snapshot;
pub mod watch;
pub mod write;

use std::fmt::{Debug, Display};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use futures::{Stream, StreamExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::{ClusterResourceScope, ObjectMeta};
use kube::runtime::watcher;
use kube::{Client, Config, Resource};
use serde::de::DeserializeOwned;
use tracing::{error, warn};

pub use self::node::NodeObject;
pub use self::pod::{evict, pod_facts};
pub use self::snapshot::{Snapshot, each};
use crate::api::{NodeHealth, NodeRepair, RepairCluster, RepairClusterSpec, RepairPool, RepairPoolSpec};
use crate::config::Policy;
use crate::period::Period;
use crate::plan::{Health, RecordState, Table, Version, World};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Larger pages cost memory and gain little.
pub const PAGE_SIZE: u32 = 50;

/// Finds the cluster as kubectl does.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Cluster")]
pub struct Access {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
}

impl Access {
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config: anyhow::Result<Config> = async {
            Ok(match (&self.kubeconfig, &self.context) {
                (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
                (None, Some(_)) => Config::from_kubeconfig(&options).await?,
                (None, None) => Config::infer().await?,
            })
        }
        .await;
        let mut config = config.context("cannot find the cluster; pass --kubeconfig or set KUBECONFIG")?;
        // The client's own retries would sit on a refused eviction for minutes, and repeat writes blindly.
        config.default_retry = false;
        Ok(config.try_into()?)
    }
}

/// Gives a request the time limit that the client lacks.
pub async fn timed<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let late = |_| kube::Error::Service(format!("no answer from the API server in {REQUEST_TIMEOUT:?}").into());
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.map_err(late)?
}

pub fn status_code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// The object changed or went away since it was read.
pub fn lost_race(error: &kube::Error) -> bool {
    matches!(status_code(error), Some(404 | 409))
}

/// The error without the client's debugging detail.
pub fn describe(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error { status.message.clone() } else { error.to_string() }
}

pub fn version(meta: &ObjectMeta) -> Version {
    meta.resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

/// A kind of object that the snapshot holds.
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

/// A watch that logs its errors and backs off from them.
pub fn retrying<K>(
    events: impl Stream<Item = watcher::Result<watcher::Event<K>>>,
    what: impl Display,
) -> impl Stream<Item = watcher::Event<K>> {
    let mut failures = 0;
    events.filter_map(move |event| {
        let mut pause = None;
        match &event {
            // Each try at listing begins with this, so it shows no success.
            Ok(watcher::Event::Init) => {}
            Ok(_) => failures = 0,
            Err(error) => {
                failures += 1;
                pause = Some(Period::millis(250).backoff(failures).min(Period::seconds(5)));
                match error {
                    watcher::Error::InitialListFailed(error) if status_code(error) == Some(404) => {
                        error!(%what, "the CRD is missing; run `nodemend crds | kubectl apply -f -`");
                    }
                    _ => warn!(%what, %error, "watch interrupted"),
                }
            }
        }
        async move {
            if let Some(pause) = pause {
                tokio::time::sleep(pause.std()).await;
            }
            event.ok()
        }
    })
}
