//! Keeps the controller's own status on the `RepairCluster`, and answers `nodemend doctor` there.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use kube::ResourceExt;
use serde_json::json;
use tracing::warn;

use super::Context;
use crate::api::{CHECKUP_ANNOTATION, CLUSTER, ControllerStatus, RepairCluster};
use crate::cli::doctor::ControllerChecks;
use crate::k8s::{self, watch, write};

/// Also the least time between two writes, should two leaders disagree.
const LOOK_EVERY: Duration = Duration::from_millis(500);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

pub async fn run(context: Arc<Context>) {
    let (mut changes, mut object) = (watch::object::<RepairCluster>(&context.client, CLUSTER), None);
    let mut ticks = tokio::time::interval(LOOK_EVERY);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(change) = changes.next() => { object = change; continue }
            _ = ticks.tick() => {}
        }
        let Some(cluster) = &object else { continue };
        let (stored, wanted) = (cluster.status.clone().unwrap_or_default(), wanted(&context, cluster).await);
        if wanted == stored {
            continue;
        }
        // Only what differs is sent, so that a follower cannot put back an old part of the leader's.
        let (stored, mut patch) = (json!(stored), json!(wanted));
        patch.as_object_mut().into_iter().for_each(|fields| fields.retain(|key, value| stored[key] != *value));
        // An outdated CRD drops the fields that it does not know.
        let was_kept = |status: &ControllerStatus| wanted.agent_policy.is_empty() || !status.agent_policy.is_empty();
        match write::note_on_cluster(&context.client, json!({"status": patch})).await {
            Ok(written) if written.status.as_ref().is_some_and(was_kept) => object = Some(written),
            failed => {
                let error = failed.map_or_else(|error| k8s::describe(&error), |_| "the CRDs are out of date".into());
                warn!(error, "cannot publish the controller's status");
                tokio::time::sleep(AFTER_FAILURE).await;
            }
        }
    }
}

async fn wanted(context: &Context, cluster: &RepairCluster) -> ControllerStatus {
    let mut status = cluster.status.clone().unwrap_or_default();
    status.first_notification_at = status.first_notification_at.or(context.first_notification_at.get().copied());
    if !context.leading.load(Ordering::Relaxed) || !context.cache().fit_to_plan() {
        return status;
    }
    if let Some(asked) = cluster.annotations().get(CHECKUP_ANNOTATION).filter(|asked| **asked != status.checkup) {
        let policy = context.policy();
        let checkup = ControllerChecks::new(&policy, &context.cache().snapshot);
        (status.checkup, status.findings) = (asked.clone(), Box::pin(checkup.run()).await);
    }
    let ControllerStatus { version, namespace, policy, agent_policy, policy_error, .. } = context.own_status().clone();
    ControllerStatus { version, namespace, policy, agent_policy, policy_error, ..status }
}
