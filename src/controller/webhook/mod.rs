//! `POST /webhook`. A 200 is sent only once everything usable in the body is stored.

mod body;
mod sort;
mod store;
mod tokens;

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};
use tracing::warn;

pub use self::body::MemoryBudget;
use self::body::{Refusal, try_again};
pub use self::tokens::Tokens;
use super::Context;
use crate::model::{NodeName, time};
use crate::signals::intake::{MAX_ALERTS, Notification};

/// What an alert takes up once it has been read, at most.
const BYTES_PER_ALERT: usize = 512;
const MAX_IGNORED_LISTED: usize = 1000;
const WRITES_AT_ONCE: usize = 16;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    taken: usize,
    ignored: Vec<Ignored>,
    /// How many more were ignored than are listed.
    #[serde(skip_serializing_if = "crate::model::is_default")]
    more_ignored: usize,
    /// A node whose objects cannot be read, and for which there was a resolve.
    #[serde(skip)]
    lost_resolve: Option<NodeName>,
}

#[derive(Serialize)]
struct Ignored {
    alert: String,
    reason: String,
}

pub async fn receive(
    State(context): State<Arc<Context>>,
    request: Request,
) -> Result<Json<Receipt>, (StatusCode, Json<Value>)> {
    let result = take(&context, request).await;
    match &result {
        Ok(receipt) => {
            context.first_notification_at.get_or_init(time::now);
            context.metrics.count_alerts("taken", receipt.taken as u64);
            context.metrics.count_alerts("ignored", (receipt.ignored.len() + receipt.more_ignored) as u64);
        }
        Err((status, error)) => {
            warn!(status = status.as_u16(), error, "a notification was refused");
            let result = match *status {
                StatusCode::UNAUTHORIZED => "unauthorized",
                StatusCode::SERVICE_UNAVAILABLE => "unavailable",
                _ => "malformed",
            };
            context.metrics.count_alerts(result, 1);
        }
    }
    result.map(Json).map_err(|(status, error)| (status, Json(json!({"error": error}))))
}

/// Notes that a notification was turned away unread. It may have been about any node.
fn unread(context: &Context, refusal: Refusal) -> Refusal {
    if refusal.0 == StatusCode::SERVICE_UNAVAILABLE {
        context.cache().snapshot.listening_since = time::now();
    }
    refusal
}

fn has_repair(context: &Context, node: &NodeName) -> bool {
    context.cache().snapshot.healths.get(node).is_some_and(|health| health.value.spec.repair.is_some())
}

async fn take(context: &Context, request: Request) -> Result<Receipt, Refusal> {
    if !context.tokens.admit(request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok())) {
        return Err((StatusCode::UNAUTHORIZED, "the bearer token is missing or wrong".into()));
    }
    if !context.cache().ready() {
        return Err(unread(context, try_again("the cluster has not been read yet")));
    }
    let (body, _held) =
        context.memory_budget.read(request.into_body()).await.map_err(|refusal| unread(context, refusal))?;
    let notification = Notification::parse(&body).map_err(|why| (StatusCode::BAD_REQUEST, why))?;
    if notification.count() > MAX_ALERTS {
        return Err((
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("it has over {MAX_ALERTS} alerts; group them more finely"),
        ));
    }
    let _also_held = context
        .memory_budget
        .take(notification.count() * BYTES_PER_ALERT)
        .map_err(|refusal| unread(context, refusal))?;
    if let left_out @ 1.. = notification.truncated() {
        warn!(left_out, "a notification was truncated; raise the receiver's max_alerts");
        context.metrics.count_alerts("truncated", left_out.into());
    }

    let now = time::now();
    let sorted = sort::sort(context, &notification, now).await;
    let mut receipt = Receipt { taken: sorted.repeats, ignored: sorted.ignored, ..Receipt::default() };
    let mut unstored: BTreeSet<_> = sorted.by_node.keys().filter(|node| has_repair(context, node)).cloned().collect();
    let mut stores = stream::iter(sorted.by_node)
        .map(async |(node, reports)| (store::store(context, &node, reports, now).await, node))
        .buffer_unordered(WRITES_AT_ONCE);
    while let Some((result, node)) = stores.next().await {
        let part = match result {
            Ok(part) => part,
            Err(error) => {
                // Only these nodes may have missed an alert, so only their quiet is in doubt.
                context.cache().snapshot.turned_away.extend(unstored.into_iter().map(|node| (node, time::now())));
                return Err(try_again(error));
            }
        };
        unstored.remove(&node);
        receipt.taken += part.taken;
        receipt.ignored.extend(part.ignored);
        receipt.lost_resolve = receipt.lost_resolve.or(part.lost_resolve);
    }
    if let Some(node) = receipt.lost_resolve {
        return Err(try_again(format!(
            "the rest is stored, but not the resolve for {node}, whose objects cannot be read"
        )));
    }
    receipt.more_ignored = receipt.ignored.len().saturating_sub(MAX_IGNORED_LISTED);
    receipt.ignored.truncate(MAX_IGNORED_LISTED);
    Ok(receipt)
}
