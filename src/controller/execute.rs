//! Carries out one step and puts the result into the snapshot. No decision is made here.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use tracing::{info, warn};

use super::{Context, alertmanager, prometheus};
use crate::k8s::{self, describe, job, lost_race, timed, write};
use crate::model::{Outcome, ProviderRequest, Version, time};
use crate::plan::{Change, Effect, Key, Preconditions, Request, Response, SpentJob};
use crate::providers;

/// Each read in flight takes a connection, and a write that frees many slots confirms two objects for each.
const CONFIRMED_AT_ONCE: usize = 6;

/// `Ok` means that the snapshot has moved on, whether by this step or by someone else's write.
pub async fn step(context: &Arc<Context>, step: Effect) -> Result<(), String> {
    for request in step.requests() {
        match request {
            Request::Confirm(confirm) if !confirmed(context, &confirm).await? => break,
            Request::Write { key, version, change } if !put(context, &key, version, &change).await? => break,
            Request::Confirm(_) | Request::Write { .. } => {}
            Request::Act(call) => drop(tokio::spawn(order(context.clone(), call))),
            Request::Publish(event) => {
                info!(node = %event.node, reason = %event.reason, "{}", event.message);
                // Events are a courtesy. The record has the same, so a full queue drops them.
                context.events.try_send(event).ok();
            }
            Request::Evict { namespace, name, uid } => {
                let refusal = k8s::evict(&context.client, &namespace, &name, &uid).await;
                let failure =
                    refusal.as_ref().filter(|refusal| !refusal.by_budget).map(|refusal| refusal.cause.clone());
                context.learn(Response::Eviction { pod: uid, refusal: refusal.map(|refusal| refusal.cause) });
                failure.map_or(Ok(()), Err)?;
            }
            Request::AskAlertmanager => context.learn(Response::Alertmanager(alertmanager::ask(context).await)),
            Request::AskPrometheus => context.learn(Response::Prometheus(prometheus::ask(context).await)),
            Request::AskCloud(call) => ask_cloud(context, call).await,
            Request::CallHook(call) => {
                let status = providers::hook::call(&call, &context.jobs()).await;
                context.learn(Response::Hook(call, status));
            }
            Request::FindBudget(pod) => {
                let budget = k8s::find_budget(&context.client, &pod).await.map_err(|error| describe(&error))?;
                context.learn(Response::Budget { pod: pod.uid, budget });
            }
            Request::FindLocalVolumes(node) => {
                let names = k8s::find_local_volumes(&context.client, &node).await;
                context.learn(Response::LocalVolumes { node, names });
            }
            Request::DeleteJob(spent) => drop(tokio::spawn(delete_job(context.clone(), spent))),
            Request::SelectNodes { request, selector } => {
                let nodes = k8s::select_nodes(&context.client, &selector).await.map_err(|error| describe(&error))?;
                context.learn(Response::Selection { request, nodes });
            }
        }
    }
    Ok(())
}

impl Context {
    pub(super) fn learn(&self, response: Response) {
        self.cache().snapshot.absorb(response, time::now());
        self.wake.notify_one();
    }
}

async fn confirmed(context: &Context, confirm: &Preconditions) -> Result<bool, String> {
    let reads: Vec<_> = confirm.iter().map(|(key, _)| Box::pin(fresh_version(context, key))).collect();
    let found = stream::iter(reads).buffered(CONFIRMED_AT_ONCE).try_collect::<Vec<_>>();
    let found = found.await.map_err(|error| describe(&error))?;
    Ok(confirm.iter().map(|(_, expected)| *expected).eq(found))
}

async fn fresh_version(context: &Context, key: &Key) -> kube::Result<Option<Version>> {
    let read = context.refresh(key);
    match key {
        // Each of its nodes needs it, and to read it can cost the API server as much as its list of nodes is long.
        // The wait counts towards the time limit, since the step's other reads grow old meanwhile.
        Key::Request(_) => timed(context.shared_reads.version_of(key, read)).await,
        _ => read.await,
    }
}

/// Returns whether this write won the race for the object.
async fn put(context: &Context, key: &Key, version: Option<Version>, change: &Change) -> Result<bool, String> {
    let had_ended =
        context.cache().snapshot.records.get(key.name()).is_some_and(|record| record.value.ended_at.is_some());
    let result = write::apply(&context.client, key, version, change, context).await;
    match (&result, change) {
        (Ok(()), Change::Record(spec, status)) if !had_ended => {
            context.metrics.count_if_ended(&context.cache(), spec, status)
        }
        (Err(error), _) if !lost_race(error) => return Err(describe(error)),
        _ => {}
    }
    if result.is_err() || *change == Change::Delete {
        context.refresh(key).await.map_err(|error| describe(&error))?;
    }
    if context.cache().snapshot.version_of(key) == version {
        return Err(result
            .map_or_else(|error| describe(&error), |()| "the write changed nothing; are the CRDs up to date?".into()));
    }
    Ok(result.is_ok())
}

async fn order(context: Arc<Context>, call: Box<ProviderRequest>) {
    let answer = match call.refusal_if_late(time::now()) {
        Some(refusal) => refusal,
        None => providers::send(&call, context.policy().pool(&call.target.pool), &context.jobs()).await,
    };
    if answer.outcome != Outcome::Accepted {
        let (node, method) = (call.target.node.as_str(), call.attempt.label());
        warn!(node, method, request = answer.request_id, error = answer.message, "the request was not accepted");
    }
    context.learn(Response::Operation(call, answer));
}

async fn delete_job(context: Arc<Context>, spent: SpentJob) {
    tokio::time::sleep(spent.delete_after.std()).await;
    job::delete(&context.client, &spent.name).await;
}

async fn ask_cloud(context: &Context, call: Box<ProviderRequest>) {
    let policy = context.policy();
    let settings = policy.pool(&call.target.pool);
    if call.is_lookup() {
        let instance = providers::locate(call.attempt.method, &call.target, settings, &context.jobs()).await;
        let mut cache = context.cache();
        // An edit of the policy may have pointed the method at another account.
        if Arc::ptr_eq(&policy, &cache.policy) {
            cache.snapshot.absorb(Response::Instance(call, instance), time::now());
        }
        context.wake.notify_one();
    } else {
        let answer = providers::follow(&call, settings, &context.jobs()).await;
        context.learn(Response::Operation(call, answer));
    }
}
