//! The watches that keep the cache current.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::Api;
use kube::runtime::watcher::{self, watcher};
use tokio::task::JoinSet;
use tracing::warn;

use super::Context;
use super::cache::Listing;
use crate::api::{NodeHealth, NodeRepair, RepairCluster, RepairPool};
use crate::k8s::{self, Kind, NodeObject, timed};
use crate::model::time::Period;

/// A watch is renewed this often, and one that stays silent for longer is taken to be dead.
pub const WATCH_SECONDS: u32 = 30;
/// The version cannot be watched, and changes with an upgrade.
const REREAD_VERSION: Duration = Duration::from_secs(300);

pub fn spawn(context: &Arc<Context>, tasks: &mut JoinSet<()>) {
    tasks.spawn(watch::<NodeHealth>(context.clone()));
    tasks.spawn(watch::<NodeRepair>(context.clone()));
    tasks.spawn(watch::<RepairPool>(context.clone()));
    tasks.spawn(watch::<RepairCluster>(context.clone()));
    tasks.spawn(read_version(context.clone()));
    let context = context.clone();
    tasks.spawn(async move {
        loop {
            tokio::select! {
                biased;
                () = context.reread_nodes.notified() => {}
                () = watch::<NodeObject>(context.clone()) => {}
            }
        }
    });
}

async fn watch<K: Kind>(context: Arc<Context>) {
    let config = watcher::Config::default().page_size(k8s::PAGE_SIZE).timeout(WATCH_SECONDS);
    let mut events = pin!(k8s::retrying(watcher(Api::<K>::all(context.client.clone()), config), K::plural(&())));
    let mut listing = Listing::new(context.policy());
    while let Some(event) = events.next().await {
        let news = context.cache().follow(event, &mut listing);
        if news {
            context.wake.notify_one();
        }
    }
}

async fn read_version(context: Arc<Context>) {
    let mut failures = 0;
    loop {
        let pause = match timed(context.client.apiserver_version()).await {
            Ok(info) => {
                failures = 0;
                context.cache().snapshot.version =
                    if info.git_version.is_empty() { "unknown".into() } else { info.git_version };
                context.wake.notify_one();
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
