//! The main loop: plan, start the steps that are not under way yet, and sleep until there is something new.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures::FutureExt;
use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::task::{JoinError, JoinSet};
use tracing::warn;

use super::pods::PodWatches;
use super::problems::problem;
use super::{Context, execute};
use crate::api::Problem;
use crate::model::NodeName;
use crate::model::time::{self, Period};
use crate::plan::{self, Change, Effect, Index, Key, Plan, Resting, SerialKey, Write, replica};

/// Bookkeeping shares this many requests, so that in a storm it cannot delay a repair.
const BOOKKEEPING_AT_ONCE: usize = 8;
/// More would only go stale in the queue. The next plan lists the rest again.
const BOOKKEEPING_QUEUED: usize = 256;
/// Each request in flight takes a connection, and a few nodes can have a thousand pods.
const EVICTIONS_AT_ONCE: usize = 16;
/// Likewise for the writes of repairs, of which a large request has many under way.
const REPAIR_WRITES_AT_ONCE: usize = 8;
/// A step that has failed this many times in a row is a problem to tell of.
const FAILURES_OF_NOTE: u32 = 3;
/// A repair goes on without its record after this many failures in a row, which take about half a minute.
const FAILURES_OF_A_RECORD: u32 = 9;
/// A failed step that the planner has not asked for again by then is no longer needed.
const FORGET_FAILURE_AFTER: Period = Period::seconds(15);
/// A pass that takes less is not worth a pause.
const QUICK_PASS: Duration = Duration::from_millis(5);
/// With more repairs than this under way, some step is always ending. A pass for each would cost more than the steps do.
const MANY_REPAIRS: usize = 16;
const BETWEEN_PASSES_FOR_MANY: Duration = Duration::from_millis(200);

#[derive(Default)]
struct KeyState {
    busy: bool,
    /// Whether the last plan has a step with this key.
    is_planned: bool,
    failures: u32,
    retry_at: Timestamp,
    /// Of the last failure.
    problem: Option<Problem>,
}

pub async fn run(context: Arc<Context>) {
    let mut keys = HashMap::<SerialKey, KeyState>::new();
    let mut running = JoinSet::new();
    let mut pods = PodWatches::default();
    let bookkeeping = Arc::new(Semaphore::new(BOOKKEEPING_AT_ONCE));
    let evictions = Arc::new(Semaphore::new(EVICTIONS_AT_ONCE));
    let repair_writes = Arc::new(Semaphore::new(REPAIR_WRITES_AT_ONCE));
    loop {
        // This pass will see whatever has happened so far.
        context.wake.notified().now_or_never();
        let (now, began) = (time::now(), Instant::now());
        let Plan { effects: steps, watch_pods, mut wake_at, .. } = next_plan(&context, now);
        pods.follow(&context, watch_pods);
        keys.retain(|_, state| state.busy || now < state.retry_at + FORGET_FAILURE_AFTER);
        if report_failures(&context, &keys) {
            context.wake.notify_one();
        }
        let forget_at = keys.values().filter(|state| !state.busy).map(|state| state.retry_at + FORGET_FAILURE_AFTER);
        wake_at = forget_at.chain(wake_at).min();
        keys.values_mut().for_each(|state| state.is_planned = false);
        let mut has_backlog = false;
        for step in steps {
            if running.len() >= BOOKKEEPING_QUEUED && is_bookkeeping(&step) {
                has_backlog = true;
                continue;
            }
            let id = step.serial_key();
            let state = keys.entry(id.clone()).or_default();
            state.is_planned = true;
            if !state.busy && now < state.retry_at {
                wake_at = Some(wake_at.map_or(state.retry_at, |at| at.min(state.retry_at)));
            } else if !std::mem::replace(&mut state.busy, true) {
                let queue = match &step {
                    Effect::Evict { .. } => Some(evictions.clone()),
                    _ if is_bookkeeping(&step) => Some(bookkeeping.clone()),
                    Effect::Write(write) if cannot_wait(&context, write) => None,
                    Effect::Write(_) => Some(repair_writes.clone()),
                    _ => None,
                };
                let context = context.clone();
                running.spawn(async move {
                    let _turn = match &queue {
                        Some(queue) => queue.acquire().await.ok(),
                        None => None,
                    };
                    let (node, purpose) = purpose(&step);
                    let result = Box::pin(execute::step(&context, step)).await;
                    (id, result.map_err(|error| problem("request", &node, format!("cannot {purpose}: {error}"))))
                });
            }
        }

        // In a storm, planning leaves the snapshot to the other tasks: for half of the time at least, and for longer
        // unless a deadline comes or a step ends.
        let pause = Some(began.elapsed()).filter(|took| *took > QUICK_PASS);
        let rest = async |times| {
            if let Some(pause) = pause {
                tokio::time::sleep(pause * times).await;
            }
        };
        rest(1).await;
        if context.cache().snapshot.cluster().is_some_and(|cluster| cluster.slots.len() > MANY_REPAIRS) {
            tokio::time::sleep(BETWEEN_PASSES_FOR_MANY).await;
        }
        let sleep =
            wake_at.map_or(Period::DAY.std(), |at| Timestamp::now().duration_until(at).try_into().unwrap_or_default());
        tokio::select! {
            () = async { rest(8).await; context.wake.notified().await } => {}
            () = tokio::time::sleep(sleep) => {}
            () = wait_for_step(&mut running, &mut keys, has_backlog) => {}
        }
        while let Some(ended) = running.try_join_next() {
            note_end(&mut keys, ended);
        }
    }
}

type Ending = (SerialKey, Result<(), Problem>);

/// Waits until the end of a step calls for another pass.
async fn wait_for_step(running: &mut JoinSet<Ending>, keys: &mut HashMap<SerialKey, KeyState>, has_backlog: bool) {
    while let Some(ended) = running.join_next().await {
        if note_end(keys, ended) || has_backlog {
            return;
        }
    }
    std::future::pending().await
}

/// Returns whether to plan again. There is no need if a pass has seen the step's write already, and asks for no other.
fn note_end(keys: &mut HashMap<SerialKey, KeyState>, ended: Result<Ending, JoinError>) -> bool {
    let (id, result) = ended.expect("a step does not panic");
    let state = keys.remove(&id).unwrap_or_default();
    let Err(problem) = result else { return state.is_planned || state.failures > 0 };
    warn!(error = problem.message, "a step failed and will be tried again");
    let failures = state.failures + 1;
    let retry_at = time::now() + Period::millis(200).backoff(failures).min(Period::seconds(10));
    keys.insert(id, KeyState { failures, retry_at, problem: Some(problem), ..KeyState::default() });
    true
}

/// Returns whether the planner has anything new to see.
fn report_failures(context: &Context, keys: &HashMap<SerialKey, KeyState>) -> bool {
    let failing = keys.iter().filter(|(_, state)| state.failures >= FAILURES_OF_NOTE);
    let records =
        keys.iter().filter(|(_, state)| state.failures >= FAILURES_OF_A_RECORD).filter_map(|(id, _)| match id {
            SerialKey::Object(Key::Record(name)) => Some(name.clone()),
            _ => None,
        });
    let cache = &mut *context.cache();
    cache.problems.steps = failing.filter_map(|(_, state)| state.problem.clone()).collect();
    cache.problems.steps.sort();
    let before = std::mem::replace(&mut cache.snapshot.refused_records, records.collect());
    before != cache.snapshot.refused_records
}

/// The node that the step is about, if any, and what it does.
fn purpose(step: &Effect) -> (NodeName, String) {
    let node_of = |key: &Key| if let Key::Node(node) | Key::Health(node) = key { Some(node.clone()) } else { None };
    let (node, purpose) = match step {
        Effect::Write(write) => match &write.change {
            Change::Record(spec, _) => (Some(spec.node.clone()), format!("write {}", write.key)),
            Change::Marks { .. } => (node_of(&write.key), format!("change the marks on {}", write.key)),
            Change::Delete => (node_of(&write.key), format!("delete {}", write.key)),
            _ => (node_of(&write.key), format!("write {}", write.key)),
        },
        Effect::Evict { namespace, name, confirm, .. } => {
            (confirm.iter().find_map(|(key, _)| node_of(key)), format!("evict {namespace}/{name}"))
        }
        Effect::CallHook { call, .. } => (Some(call.target.node.clone()), format!("call the {}", call.run.label())),
        Effect::FindBudget(pod) => (None, format!("read the disruption budgets in {}", pod.namespace)),
        Effect::FindLocalVolumes(node) => (Some(node.clone()), "list the volumes".into()),
        Effect::SelectNodes { .. } => (None, "list the nodes of a request's selector".into()),
        Effect::AskAlertmanager | Effect::AskPrometheus | Effect::AskCloud(_) => (None, "ask".into()),
    };
    (node.unwrap_or_default(), purpose)
}

fn next_plan(context: &Context, now: Timestamp) -> Plan {
    let mut cache = context.cache();
    if !cache.fit_to_plan() {
        cache.findings.resting = Resting::default();
        return Plan::default();
    }
    let own_node = cache.own_node.as_ref().and_then(|name| cache.snapshot.nodes.get(name));
    let trouble = own_node.and_then(|node| replica::reason_to_hand_over(&node.value));
    if trouble.is_some() && trouble != cache.offered_for && context.leading.swap(false, Ordering::Relaxed) {
        cache.offered_for = trouble;
        context.hand_over.notify_one();
    }
    let last = std::mem::take(&mut cache.findings);
    if !context.leading.load(Ordering::Relaxed) {
        return replica::follow(&cache.policy, &cache.snapshot, now);
    }
    debug_assert_eq!(cache.index, Index::of(&cache.snapshot));
    let _timer = context.metrics.planning.start_timer();
    let mut plan = plan::plan_after(last, &cache.policy, &cache.snapshot, &cache.index, now);
    cache.findings = std::mem::take(&mut plan.findings);
    plan
}

/// The checks before a mark or a reboot must not grow old in a queue, and an order must be taken back at once.
fn cannot_wait(context: &Context, write: &Write) -> bool {
    match (&write.key, &write.change) {
        (Key::Health(node), Change::Health(spec)) => {
            let had_order =
                context.cache().snapshot.healths.get(node).is_some_and(|it| it.value.spec.reboot_order.is_some());
            had_order || spec.reboot_order.is_some() || write.then.is_some()
        }
        // Every repair waits for the cluster's slots.
        (key, change) => *key == Key::Cluster || matches!(change, Change::Marks { .. }),
    }
}

fn is_bookkeeping(step: &Effect) -> bool {
    let Effect::Write(write) = step else { return false };
    match &write.change {
        Change::Health(spec) => spec.repair.is_none(),
        Change::Record(_, status) => !status.phase.is_active(),
        Change::Delete => true,
        Change::Marks { .. } | Change::Pool(_) | Change::Cluster(_) | Change::Request(_) => false,
    }
}
