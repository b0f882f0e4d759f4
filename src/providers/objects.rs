//! What the methods that work through Kubernetes objects have in common.

use k8s_openapi::api::core::v1::Node;
use kube::core::{ObjectMeta, PartialObjectMeta};
use kube::{Api, Client};

use crate::k8s::{describe, status_code, timed};
use crate::model::{OperationStatus, Outcome, Target};

/// `what` completes "cannot".
pub fn failure(what: &str, error: &kube::Error) -> OperationStatus {
    let outcome = match status_code(error) {
        Some(408 | 429) => Outcome::Deferred,
        Some(400..500) => Outcome::Refused,
        _ => Outcome::Unknown,
    };
    OperationStatus::new(outcome, format!("cannot {what}: {}", describe(error)))
}

pub async fn node_metadata(client: &Client, target: &Target) -> Result<ObjectMeta, OperationStatus> {
    let node = timed(Api::<PartialObjectMeta<Node>>::all(client.clone()).get(&target.node)).await;
    Ok(node.map_err(|error| failure("read the Node", &error))?.metadata)
}
