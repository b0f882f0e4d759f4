//! Publishes each step as an Event on its Node.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Event as EventObject, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tokio::sync::mpsc::Receiver;
use tracing::warn;

use super::Shared;
use crate::cluster::{self, timed};
use crate::period;
use crate::plan::Event;

pub const QUEUE: usize = 256;

pub async fn publish(shared: Arc<Shared>, mut queue: Receiver<Event>) {
    // Events about objects without a namespace live in `default`.
    let api = Api::<EventObject>::namespaced(shared.client.clone(), "default");
    while let Some(Event { node, node_uid, reason, message }) = queue.recv().await {
        let now = Some(Time(period::now()));
        let event = EventObject {
            metadata: ObjectMeta { generate_name: Some("nodemend-".into()), ..ObjectMeta::default() },
            involved_object: ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Node".into()),
                name: Some(node),
                uid: Some(node_uid),
                ..ObjectReference::default()
            },
            type_: Some(if reason.ends_with("Failed") { "Warning" } else { "Normal" }.into()),
            reason: Some(reason),
            message: Some(message),
            source: Some(EventSource { component: Some("nodemend".into()), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..EventObject::default()
        };
        if let Err(error) = timed(api.create(&PostParams::default(), &event)).await {
            warn!(error = cluster::describe(&error), "cannot publish an Event");
        }
    }
}
