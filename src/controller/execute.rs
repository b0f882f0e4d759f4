//! Carries out one step and puts the result into the snapshot. No decision is made here.

use std::sync::Arc;

use futures::future::try_join_all;
use tracing::{info, warn};

use super::{Shared, alertmanager};
use crate::api::Outcome;
use crate::k8s::{self, describe, lost_race, write};
use crate::model::time;
use crate::plan::{Call, Change, Confirm, Eviction, Key, Request, Step, Version};
use crate::providers;

/// `Ok` means that the snapshot has moved on, whether by this step or by someone else's write.
pub async fn step(shared: &Arc<Shared>, step: Step) -> Result<(), String> {
    for request in step.requests() {
        match request {
            Request::Confirm(confirm) if !confirmed(shared, &confirm).await? => break,
            Request::Write { key, version, change } if !put(shared, &key, version, &change).await? => break,
            Request::Confirm(_) | Request::Write { .. } => {}
            Request::Reboot(call) => drop(tokio::spawn(order_reboot(shared.clone(), *call))),
            Request::Publish(event) => {
                info!(node = event.node, reason = event.reason, "{}", event.message);
                // Events are a courtesy. The record has the same, so a full queue drops them.
                shared.events.try_send(event).ok();
            }
            Request::Evict { namespace, name, uid } => {
                let refusal = k8s::evict(&shared.client, &namespace, &name, &uid).await;
                shared.cache().world.evictions.insert(uid, Eviction { at: time::now(), refusal });
            }
            Request::AskAlertmanager => alertmanager::ask(shared).await,
            Request::AskCloud(call) => ask_cloud(shared, *call).await,
        }
    }
    Ok(())
}

async fn confirmed(shared: &Shared, confirm: &Confirm) -> Result<bool, String> {
    let found =
        try_join_all(confirm.iter().map(|(key, _)| shared.refresh(key))).await.map_err(|error| describe(&error))?;
    Ok(confirm.iter().map(|(_, expected)| *expected).eq(found))
}

/// Returns whether this write won the race for the object.
async fn put(shared: &Shared, key: &Key, version: Option<Version>, change: &Change) -> Result<bool, String> {
    let had_ended = shared.cache().world.records.get(key.name()).is_some_and(|record| record.value.ended_at.is_some());
    let result = write::apply(&shared.client, key, version, change, shared).await;
    match (&result, change) {
        (Ok(()), Change::Record(spec, status)) if !had_ended => {
            shared.metrics.count_if_ended(&shared.cache().world, spec, status)
        }
        (Err(error), _) if !lost_race(error) => return Err(describe(error)),
        _ => {}
    }
    if result.is_err() || *change == Change::Delete {
        shared.refresh(key).await.map_err(|error| describe(&error))?;
    }
    if shared.cache().world.version_of(key) == version {
        return Err(result
            .map_or_else(|error| describe(&error), |()| "the write changed nothing; are the CRDs up to date?".into()));
    }
    Ok(result.is_ok())
}

async fn order_reboot(shared: Arc<Shared>, call: Call) {
    let answer = providers::send(&call, &shared.policy().pool(&call.target.pool).reboot).await;
    if answer.outcome != Outcome::Accepted {
        let (node, method) = (&call.target.node, call.attempt.label());
        warn!(node, method, request = answer.request_id, error = answer.message, "the reboot was not accepted");
    }
    shared.cache().world.note_answer(call, answer, time::now());
    shared.wake.notify_one();
}

async fn ask_cloud(shared: &Shared, call: Call) {
    let policy = shared.policy();
    let settings = &policy.pool(&call.target.pool).reboot;
    if call.is_lookup() {
        let instance = providers::locate(call.attempt.method, &call.target, settings).await;
        let mut cache = shared.cache();
        // An edit of the policy may have pointed the method at another account.
        if Arc::ptr_eq(&policy, &cache.policy) {
            cache.world.note_lookup(call, instance, time::now());
        }
    } else {
        let answer = providers::follow(&call, settings).await;
        shared.cache().world.note_answer(call, answer, time::now());
    }
}
