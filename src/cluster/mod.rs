//! The API server, as the planner's plain types: reading objects into facts, and writing changes back.

pub mod event;
mod kind;
mod node;
mod pod;
mod snapshot;
pub mod watch;
pub mod write;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::ObjectMeta;
use kube::{Client, Config};

pub use self::kind::Kind;
pub use self::node::NodeObject;
pub use self::pod::{evict, pod_facts};
pub use self::snapshot::{Snapshot, each};
pub use self::watch::retrying;
use crate::plan::Version;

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
