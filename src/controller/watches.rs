//! The watches that keep the cache current.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::Api;
use kube::runtime::watcher::{self, watcher};
use tokio::task::JoinSet;
use tracing::warn;

use super::Shared;
use super::cache::Listing;
use crate::api::{NodeHealth, NodeRepair, RepairCluster, RepairPool};
use crate::k8s::{self, Kind, NodeObject, timed};
use crate::model::time::Period;

/// A watch is renewed this often, and one that stays silent for longer is taken to be dead.
pub const WATCH_SECONDS: u32 = 30;
/// The version cannot be watched, and changes with an upgrade.
const REREAD_VERSION: Duration = Duration::from_secs(300);

pub fn spawn(shared: &Arc<Shared>, tasks: &mut JoinSet<()>) {
    tasks.spawn(watch::<NodeHealth>(shared.clone()));
    tasks.spawn(watch::<NodeRepair>(shared.clone()));
    tasks.spawn(watch::<RepairPool>(shared.clone()));
    tasks.spawn(watch::<RepairCluster>(shared.clone()));
    tasks.spawn(read_version(shared.clone()));
    let shared = shared.clone();
    tasks.spawn(async move {
        loop {
            tokio::select! {
                biased;
                () = shared.reread_nodes.notified() => {}
                () = watch::<NodeObject>(shared.clone()) => {}
            }
        }
    });
}

async fn watch<K: Kind>(shared: Arc<Shared>) {
    let config = watcher::Config::default().page_size(k8s::PAGE_SIZE).timeout(WATCH_SECONDS);
    let mut events = pin!(k8s::retrying(watcher(Api::<K>::all(shared.client.clone()), config), K::plural(&())));
    let mut listing = Listing::new(shared.policy());
    while let Some(event) = events.next().await {
        let news = shared.cache().follow(event, &mut listing);
        if news {
            shared.wake.notify_one();
        }
    }
}

async fn read_version(shared: Arc<Shared>) {
    let mut failures = 0;
    loop {
        let pause = match timed(shared.client.apiserver_version()).await {
            Ok(info) => {
                failures = 0;
                shared.cache().world.version =
                    if info.git_version.is_empty() { "unknown".into() } else { info.git_version };
                shared.wake.notify_one();
                REREAD_VERSION
            }
            Err(error) => {
                failures += 1;
                warn!(error = k8s::describe(&error), "cannot read the cluster's version");
                Period::millis(250).backoff(failures).std()
            }
        };
        tokio::time::sleep(pause).await;
    }
}
