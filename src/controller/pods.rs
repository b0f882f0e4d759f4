//! Watches the pods of the few nodes that the planner asks about.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::{Api, ResourceExt};
use tokio::task::AbortHandle;

use super::Context;
use crate::k8s::watch::{self, Event};
use crate::k8s::{self, Decoded, PodObject};
use crate::model::{NodeName, Pod};
use crate::service;

/// Pods that cannot be read hold a repair, and can cancel one. An API server that restarts must not do that.
const TOLERATE_FAILURES: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct PodWatches(BTreeMap<NodeName, AbortHandle>);

impl PodWatches {
    pub fn follow(&mut self, context: &Arc<Context>, nodes: BTreeSet<NodeName>) {
        self.0.extract_if(.., |node, _| !nodes.contains(node)).for_each(|(_, watch)| watch.abort());
        let snapshot = &mut context.cache().snapshot;
        snapshot.pods.retain(|node, _| self.0.contains_key(node));
        snapshot.pod_errors.retain(|node, _| self.0.contains_key(node));
        snapshot.evictions.retain(|uid, _| snapshot.pods.values().flatten().any(|pod| pod.uid == *uid));
        snapshot.budgets.retain(|uid, _| snapshot.pods.values().flatten().any(|pod| pod.uid == *uid));
        for node in nodes {
            self.0
                .entry(node)
                .or_insert_with_key(|node| tokio::spawn(watch(context.clone(), node.clone())).abort_handle());
        }
    }
}

async fn watch(context: Arc<Context>, node: NodeName) {
    let (mut pods, mut listing, mut failing_since) = (BTreeMap::new(), true, None);
    let id = |pod: &Decoded<PodObject>| format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
    let take = |event| {
        let cache = &mut *context.cache();
        let mut failure = None;
        match event {
            Event::Listing => (pods, listing) = (BTreeMap::new(), true),
            Event::ListDone => listing = false,
            Event::Watching => failing_since = None,
            Event::Listed(pod) | Event::Changed(pod) => {
                // A controller never evicts itself. If another takes over, that one may.
                let own = pod.name_any() == service::own_name();
                if own {
                    cache.own_node = Some(node.clone());
                }
                let facts = |pod| k8s::pod_facts(pod).map(|pod| Pod { stays: pod.stays || own, ..pod });
                pods.insert(id(&pod), pod.into_result().map(facts));
            }
            Event::Deleted(pod) => drop(pods.remove(&id(&pod))),
            Event::Failed(error) if failing_since.get_or_insert_with(Instant::now).elapsed() >= TOLERATE_FAILURES => {
                failure = Some(error);
            }
            Event::Failed(_) => return,
        }
        if listing && failure.is_none() {
            return;
        }
        // A pod that cannot be decoded may be a blocking one, and could not be evicted.
        let unreadable =
            |(id, pod): (_, &Result<_, String>)| Some(format!("cannot read pod {id}: {}", pod.as_ref().err()?));
        match failure.or_else(|| pods.iter().find_map(unreadable)) {
            Some(error) => cache.snapshot.pod_errors.insert(node.clone(), error),
            None => cache.snapshot.pod_errors.remove(&node),
        };
        if !listing {
            cache.snapshot.pods.insert(node.clone(), pods.values().flatten().flatten().cloned().collect());
        }
        context.wake.notify_one();
    };
    watch::all(Api::all(context.client.clone()), Some(format!("spec.nodeName={node}")), take).await
}
