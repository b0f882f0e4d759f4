//! Watches the pods of the few nodes that the planner asks about.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, ResourceExt};
use tokio::task::AbortHandle;

use super::Context;
use super::watches::WATCH_SECONDS;
use crate::k8s;
use crate::model::NodeName;
use crate::service;

#[derive(Default)]
pub struct PodWatches(BTreeMap<NodeName, AbortHandle>);

impl PodWatches {
    pub fn follow(&mut self, context: &Arc<Context>, nodes: BTreeSet<NodeName>) {
        self.0.extract_if(.., |node, _| !nodes.contains(node)).for_each(|(_, watch)| watch.abort());
        let snapshot = &mut context.cache().snapshot;
        snapshot.pods.retain(|node, _| self.0.contains_key(node));
        snapshot.evictions.retain(|uid, _| snapshot.pods.values().flatten().any(|pod| pod.uid == *uid));
        for node in nodes {
            self.0
                .entry(node)
                .or_insert_with_key(|node| tokio::spawn(watch(context.clone(), node.clone())).abort_handle());
        }
    }
}

async fn watch(context: Arc<Context>, node: NodeName) {
    let config = watcher::Config::default().fields(&format!("spec.nodeName={node}")).timeout(WATCH_SECONDS);
    let mut events = pin!(k8s::retrying(watcher(Api::<Pod>::all(context.client.clone()), config), "pods"));
    let (mut pods, mut listing) = (BTreeMap::new(), true);
    while let Some(event) = events.next().await {
        match event {
            Event::Init => (pods, listing) = (BTreeMap::new(), true),
            Event::InitDone => listing = false,
            Event::InitApply(pod) | Event::Apply(pod) => {
                // A controller never evicts itself. If another takes over, that one may.
                let own = pod.name_any() == service::own_name();
                if own {
                    context.cache().own_node = Some(node.clone());
                }
                let id = (pod.namespace(), pod.name_any());
                pods.insert(id, k8s::pod_facts(pod).map(|pod| crate::model::Pod { stays: pod.stays || own, ..pod }));
            }
            Event::Delete(pod) => drop(pods.remove(&(pod.namespace(), pod.name_any()))),
        }
        if !listing {
            context.cache().snapshot.pods.insert(node.clone(), pods.values().flatten().cloned().collect());
            context.wake.notify_one();
        }
    }
}
