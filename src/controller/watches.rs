//! The watches that keep the cache current.

use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use tokio::task::JoinSet;
use tracing::warn;

use super::Context;
use super::cache::Listing;
use crate::api::{NodeHealth, NodeRepair, RepairCluster, RepairPool, RepairRequest};
use crate::k8s::{self, Kind, NodeObject, timed};
use crate::model::time::Period;

/// The version cannot be watched, and changes with an upgrade.
const REREAD_VERSION: Duration = Duration::from_secs(300);

pub fn spawn(context: &Arc<Context>, tasks: &mut JoinSet<()>) {
    tasks.spawn(watch::<NodeHealth>(context.clone()));
    tasks.spawn(watch::<NodeRepair>(context.clone()));
    tasks.spawn(watch::<RepairPool>(context.clone()));
    tasks.spawn(watch::<RepairCluster>(context.clone()));
    tasks.spawn(watch::<RepairRequest>(context.clone()));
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
    let mut listing = Listing::new(context.policy());
    let take = |event| {
        if context.cache().follow::<K>(event, &mut listing) {
            context.wake.notify_one();
        }
    };
    k8s::watch::all(Api::all(context.client.clone()), None, take).await
}

async fn read_version(context: Arc<Context>) {
    let mut failures = 0;
    loop {
        let pause = match timed(context.client.apiserver_version()).await {
            Ok(info) => {
                failures = 0;
                let mut cache = context.cache();
                cache.snapshot.version = if info.git_version.is_empty() { "unknown".into() } else { info.git_version };
                cache.problems.note_read("version", Ok(()));
                context.wake.notify_one();
                REREAD_VERSION
            }
            Err(error) => {
                failures += 1;
                let error = format!("cannot read the cluster's version: {}", k8s::describe(&error));
                warn!(error, "the version is asked for again");
                let mut cache = context.cache();
                // A version that was read before is good enough to plan with.
                if cache.snapshot.version.is_empty() {
                    cache.problems.note_read("version", Err(error));
                }
                Period::millis(250).backoff(failures).min(Period::seconds(10)).std()
            }
        };
        tokio::time::sleep(pause).await;
    }
}
