//! Publishes Events.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tracing::warn;

use super::{describe, timed};
use crate::model::{Transition, time};
use crate::plan;

/// Events are a courtesy, so a failure is only logged.
pub async fn publish(client: &Client, involved_object: ObjectReference, reason: Transition, message: String) {
    let now = Some(Time(time::now()));
    let event = Event {
        metadata: ObjectMeta { generate_name: Some("nodemend-".into()), ..ObjectMeta::default() },
        involved_object,
        type_: Some(if reason.is_warning() { "Warning" } else { "Normal" }.into()),
        reason: Some(reason.to_string()),
        message: Some(message),
        source: Some(EventSource { component: Some("nodemend".into()), host: None }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    };
    // Events about objects without a namespace live in `default`.
    if let Err(error) = timed(Api::namespaced(client.clone(), "default").create(&PostParams::default(), &event)).await {
        warn!(error = describe(&error), "cannot publish an Event");
    }
}

pub async fn on_node(client: &Client, plan::Event { node, node_uid, reason, message }: plan::Event) {
    let (api_version, kind) = (Some("v1".into()), Some("Node".into()));
    let node = ObjectReference {
        api_version,
        kind,
        name: Some(node.to_string()),
        uid: Some(node_uid.to_string()),
        ..ObjectReference::default()
    };
    publish(client, node, reason, message).await;
}
