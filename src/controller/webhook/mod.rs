//! `POST /webhook`. A 200 is sent only once everything usable in the body is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use tracing::warn;

use super::Shared;
use super::body::{Refusal, try_again};
use super::cache::Cache;
use crate::api::NodeHealthSpec;
use crate::cluster;
use crate::cluster::write::{self, Sink};
use crate::intake::{self, Alert, Identified, MAX_ALERTS, Miss, Notification};
use crate::ledger::{self, Report};
use crate::period;
use crate::plan::{Key, Version};
use crate::text::{clip, is_id};

/// What an alert takes up once it has been read, at most.
const BYTES_PER_ALERT: usize = 512;
const MAX_IGNORED_LISTED: usize = 1000;
/// This many alerts are read, and then matched under one hold of the snapshot's lock.
const BATCH: usize = 32;
const WRITES_AT_ONCE: usize = 16;
const TRIES: u32 = 10;
/// A node may be newer than the snapshot. This many unknown names in a notification are looked up.
const MAX_LOOKUPS: usize = 8;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    taken: usize,
    ignored: Vec<Ignored>,
    /// How many more were ignored than are listed.
    #[serde(skip_serializing_if = "crate::api::is_default")]
    more_ignored: usize,
}

#[derive(Serialize)]
struct Ignored {
    alert: String,
    reason: String,
}

pub async fn receive(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Json<Receipt>, (StatusCode, Json<Value>)> {
    let result = take(&shared, request).await;
    match &result {
        Ok(receipt) => {
            shared.first_notification_at.get_or_init(period::now);
            shared.metrics.count_alerts("taken", receipt.taken as u64);
            shared.metrics.count_alerts("ignored", (receipt.ignored.len() + receipt.more_ignored) as u64);
        }
        Err((status, error)) => {
            warn!(status = status.as_u16(), error, "a notification was refused");
            let result = match *status {
                StatusCode::UNAUTHORIZED => "unauthorized",
                StatusCode::SERVICE_UNAVAILABLE => {
                    shared.cache().world.listening_since = period::now();
                    "unavailable"
                }
                _ => "malformed",
            };
            shared.metrics.count_alerts(result, 1);
        }
    }
    result.map(Json).map_err(|(status, error)| (status, Json(json!({"error": error}))))
}

async fn take(shared: &Shared, request: Request) -> Result<Receipt, Refusal> {
    if !shared.tokens.admit(request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok())) {
        return Err((StatusCode::UNAUTHORIZED, "the bearer token is missing or wrong".into()));
    }
    if !shared.cache().ready() {
        return Err(try_again("the cluster has not been read yet"));
    }
    let (body, _held) = shared.room.read(request.into_body()).await?;
    let notification = Notification::parse(&body).map_err(|why| (StatusCode::BAD_REQUEST, why))?;
    if notification.count() > MAX_ALERTS {
        return Err((
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("it has over {MAX_ALERTS} alerts; group them more finely"),
        ));
    }
    let _also_held = shared.room.take(notification.count() * BYTES_PER_ALERT)?;
    if let left_out @ 1.. = notification.truncated() {
        warn!(left_out, "a notification was truncated; raise the receiver's max_alerts");
        shared.metrics.count_alerts("truncated", left_out.into());
    }

    let now = period::now();
    let mut sorted = sort(shared, &notification, now);
    if !sorted.unknown.is_empty() {
        let lookups = sorted.unknown.into_iter().map(|name| async { shared.refresh(&Key::Node(name)).await });
        let found = futures::future::join_all(lookups).await.into_iter().any(|found| matches!(found, Ok(Some(_))));
        sorted = if found { sort(shared, &notification, now) } else { Sorted { unknown: BTreeSet::new(), ..sorted } };
    }
    let mut receipt = Receipt { taken: sorted.repeats, ignored: sorted.ignored, ..Receipt::default() };
    let mut stores = stream::iter(sorted.by_node)
        .map(|(node, reports)| store(shared, node, reports, now))
        .buffer_unordered(WRITES_AT_ONCE);
    while let Some(part) = stores.try_next().await.map_err(try_again)? {
        receipt.taken += part.taken;
        receipt.ignored.extend(part.ignored);
    }
    receipt.more_ignored = receipt.ignored.len().saturating_sub(MAX_IGNORED_LISTED);
    receipt.ignored.truncate(MAX_IGNORED_LISTED);
    Ok(receipt)
}

#[derive(Default)]
struct Sorted {
    /// How many needed no write, and have been taken already.
    repeats: usize,
    /// One of those is the witness that a fault waits for.
    awaited: bool,
    by_node: BTreeMap<String, Vec<Report>>,
    ignored: Vec<Ignored>,
    unknown: BTreeSet<String>,
}

fn sort(shared: &Shared, notification: &Notification, now: Timestamp) -> Sorted {
    let (mut sorted, mut alerts) = (Sorted::default(), notification.alerts(now).enumerate().peekable());
    while alerts.peek().is_some() {
        let batch: Vec<_> = alerts.by_ref().take(BATCH).collect();
        let cache = &mut *shared.cache();
        for (index, alert) in &batch {
            match alert {
                Ok(alert) => sorted.add(alert, cache, now),
                Err(why) => sorted.ignored.push(Ignored { alert: format!("alerts[{index}]"), reason: why.clone() }),
            }
        }
    }
    if sorted.awaited {
        shared.wake.notify_one();
    }
    sorted
}

impl Sorted {
    fn add(&mut self, alert: &Alert, Cache { policy, world, addresses, .. }: &mut Cache, now: Timestamp) {
        let Identified { name, node, report } = match intake::identify(alert, policy, &world.nodes, addresses) {
            Ok(found) => found,
            Err(miss) => return self.miss(alert, miss),
        };
        // A repeat does not overtake an earlier report on its node.
        if let (Some(health), Some(heard)) = (world.healths.get(name), world.heard.get_mut(&node.uid))
            && health.value.spec.node_uid == node.uid
            && !self.by_node.contains_key(name)
            && ledger::note_repeat(&health.value.spec, heard, &report, &policy.alerts, now)
        {
            self.repeats += 1;
            self.awaited |= health.value.spec.awaits_witness();
        } else {
            self.by_node.entry(name.into()).or_insert_with(|| Vec::with_capacity(1)).push(report);
        }
    }

    fn miss(&mut self, alert: &Alert, miss: Miss) {
        if let Miss::NoSuchNode(name) = &miss
            && name.len() < 254
            && name.split('.').all(is_id)
            && self.unknown.len() < MAX_LOOKUPS
        {
            self.unknown.insert(name.clone());
        }
        self.ignored.push(Ignored { alert: clip(alert.labels.name(), 100), reason: miss.reason() });
    }
}

async fn store(shared: &Shared, node: String, reports: Vec<Report>, now: Timestamp) -> Result<Receipt, String> {
    let unstored = |error| format!("cannot store the alerts of {node}: {}", cluster::describe(&error));
    for tries in 0..TRIES {
        let stale = match enter(shared, &node, &reports, now) {
            Some((receipt, None)) => return Ok(receipt),
            Some((receipt, Some((version, spec)))) => {
                match write::health(&shared.client, (&node, version), &spec).await {
                    Ok(stored) => {
                        shared.absorb(stored);
                        return Ok(receipt);
                    }
                    Err(error) if cluster::lost_race(&error) => Key::Health(node.clone()),
                    Err(error) => return Err(unstored(error)),
                }
            }
            None => Key::Node(node.clone()),
        };
        tokio::time::sleep(Duration::from_millis(10) * tries * tries).await;
        shared.refresh(&stale).await.map_err(unstored)?;
    }
    Err(format!("cannot store the alerts of {node}: its NodeHealth keeps changing, or is still an earlier machine's"))
}

type Pending = Option<(Option<Version>, NodeHealthSpec)>;

/// Runs the ledger, and returns what has to be written. `None` while the record of an earlier machine is in the way.
fn enter(shared: &Shared, node: &str, reports: &[Report], now: Timestamp) -> Option<(Receipt, Pending)> {
    let cache = &mut *shared.cache();
    let mut receipt = Receipt::default();
    let ignore = |report: &Report, reason: &str| Ignored { alert: report.summary.clone(), reason: reason.into() };
    let Some(facts) = cache.world.nodes.get(node).map(|stored| &stored.value) else {
        receipt.ignored = reports.iter().map(|report| ignore(report, "its node was deleted")).collect();
        return Some((receipt, None));
    };
    let stored = cache.world.healths.get(node);
    let mut spec = stored.map_or_else(|| facts.blank_spec(), |stored| stored.value.spec.clone());
    if spec.node_uid != facts.uid {
        return None;
    }
    let heard = cache.world.heard.entry(facts.uid.clone()).or_default();
    for (report, result) in reports.iter().zip(ledger::record(&mut spec, heard, reports, &cache.policy.alerts, now)) {
        match result {
            Ok(()) => receipt.taken += 1,
            Err(reason) => receipt.ignored.push(ignore(report, reason)),
        }
    }
    if heard.is_empty() {
        cache.world.heard.remove(&facts.uid);
    }
    if spec.awaits_witness() {
        shared.wake.notify_one();
    }
    let changed = stored.is_none_or(|stored| stored.value.spec != spec);
    Some((receipt, changed.then(|| (stored.map(|stored| stored.version), spec))))
}
