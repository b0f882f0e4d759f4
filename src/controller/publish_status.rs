//! Keeps the controller's own status on the `RepairCluster`, and answers `nodemend doctor` there.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tracing::warn;

use super::Context;
use crate::api::{CHECKUP_ANNOTATION, CLUSTER, ControllerStatus, RepairCluster};
use crate::cli::doctor::ControllerChecks;
use crate::k8s::watch::Event;
use crate::k8s::{self, Decoded, write};
use crate::model::time;

/// Also the least time between two writes, should two leaders disagree.
const LOOK_EVERY: Duration = Duration::from_millis(500);
const AFTER_FAILURE: Duration = Duration::from_secs(10);
const MOST_PROBLEMS: usize = 20;

type Latest = watch::Sender<Option<Arc<RepairCluster>>>;

pub async fn run(context: Arc<Context>) {
    let latest = watch::Sender::new(None);
    let take = |event| match event {
        Event::Listed(object) | Event::Changed(object) => note(&context, &latest, Decoded::into_result(object).ok()),
        Event::Deleted(_) => note(&context, &latest, None),
        _ => {}
    };
    let watching = k8s::watch::all(Api::all(context.client.clone()), Some(format!("metadata.name={CLUSTER}")), take);
    tokio::join!(watching, keep_current(&context, &latest));
}

fn note(context: &Context, latest: &Latest, cluster: Option<RepairCluster>) {
    let cache = &mut *context.cache();
    let status = cluster.as_ref().and_then(|cluster| cluster.status.as_ref());
    if let Some(status) = status.filter(|status| status.agent_policy != cache.published_agent_policy) {
        cache.published_agent_policy.clone_from(&status.agent_policy);
        cache.changes.shared = true;
    }
    cache.published_ignored = status.map(|status| status.ignored_alerts.clone()).unwrap_or_default();
    latest.send_replace(cluster.map(Arc::new));
}

async fn keep_current(context: &Context, latest: &Latest) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let Some(cluster) = latest.borrow().clone() else { continue };
        // The last failure is not itself published, or an outdated CRD would keep it going.
        let note = |result| context.cache().problems.note_chore("publish the controller's status", result);
        note(Ok(()));
        let result = publish(context, &cluster, latest).await;
        note(result.clone());
        if let Err(error) = result {
            warn!(error, "cannot publish the controller's status");
            tokio::time::sleep(AFTER_FAILURE).await;
        }
    }
}

async fn publish(context: &Context, cluster: &RepairCluster, latest: &Latest) -> Result<(), String> {
    let (stored, wanted) = (cluster.status.clone().unwrap_or_default(), wanted(context, cluster).await);
    if wanted == stored {
        return Ok(());
    }
    // Only what differs is sent, so that a follower cannot put back an old part of the leader's.
    let (stored, mut patch) = (json!(stored), json!(wanted));
    patch.as_object_mut().into_iter().for_each(|fields| fields.retain(|key, value| stored[key] != *value));
    let written = write::note_on_cluster(&context.client, json!({"status": patch})).await;
    let written = written.map_err(|error| k8s::describe(&error))?;
    // An outdated CRD drops the fields that it does not know.
    let was_kept = |status: &ControllerStatus| {
        (wanted.agent_policy.is_empty() || !status.agent_policy.is_empty())
            && (wanted.problems.is_empty() || !status.problems.is_empty())
            && (wanted.ignored_alerts.is_empty() || !status.ignored_alerts.is_empty())
    };
    if !written.status.as_ref().is_some_and(was_kept) {
        return Err("the CRDs are out of date".into());
    }
    note(context, latest, Some(written));
    Ok(())
}

async fn wanted(context: &Context, cluster: &RepairCluster) -> ControllerStatus {
    let mut status = cluster.status.clone().unwrap_or_default();
    status.first_notification_at = status.first_notification_at.or(context.first_notification_at.get().copied());
    status.ignored_alerts = context.cache().ignored.merged_with(&status.ignored_alerts, time::now());
    let is_leading = context.leading.load(Ordering::Relaxed);
    let mut problems = context.cache().problems();
    problems.truncate(MOST_PROBLEMS);
    // If no replica can lead, the first to find that says why. They might not agree on the words.
    let explains_no_leader = context.is_unled.load(Ordering::Relaxed) && status.problems.is_empty();
    if is_leading || explains_no_leader {
        status.problems = problems;
    }
    if !is_leading || !context.cache().fit_to_plan() {
        return status;
    }
    if let Some(asked) = cluster.annotations().get(CHECKUP_ANNOTATION).filter(|asked| **asked != status.checkup) {
        let policy = context.policy();
        let checkup = ControllerChecks::new(&policy, &context.cache().snapshot, context.jobs());
        (status.checkup, status.findings) = (asked.clone(), Box::pin(checkup.run()).await);
    }
    let ControllerStatus { version, namespace, policy, agent_policy, policy_error, .. } = context.own_status().clone();
    ControllerStatus { version, namespace, policy, agent_policy, policy_error, ..status }
}
