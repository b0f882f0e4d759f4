//! `GET /` and `GET /api/v1/status`. Neither needs a token, so their cost is bounded however often they are asked for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse};
use futures::future::join_all;
use kube::Api;

use super::Context;
use super::pages::{Refusal, SharedPage};
use crate::api::{ControllerStatus, NodeRepair};
use crate::cli::status::{self, Explanation, Fleet, RECENT, Status};
use crate::k8s::timed;
use crate::model::ids::{DIGEST_IN_A_NAME, object_prefix};
use crate::model::text::clip;
use crate::model::{RepairId, time};

const REUSE_FOR: Duration = Duration::from_secs(2);
const LONGEST_FILTER: usize = 300;
/// Even if some text escaped its element, it could run no script and fetch nothing.
const NOTHING_BUT_STYLE: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'";

#[derive(Default)]
pub struct Pages {
    last: tokio::sync::Mutex<Option<(Instant, Arc<Status>)>>,
    json: SharedPage,
    html: SharedPage,
    /// Filtered views, and the nodes' pages.
    chosen: SharedPage,
}

pub async fn ready(State(context): State<Arc<Context>>) -> Result<&'static str, Refusal> {
    let cache = context.cache();
    match cache.problems.blindness() {
        Some(error) => Err((StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n"))),
        None if cache.ready() => Ok("ok\n"),
        None => Err((StatusCode::SERVICE_UNAVAILABLE, "the cluster has not been read yet; the log says why\n".into())),
    }
}

pub async fn json(State(context): State<Arc<Context>>) -> Result<impl IntoResponse, Refusal> {
    let status = current(&context).await?;
    let encode = || serde_json::to_string(&status).map_err(|it| (StatusCode::INTERNAL_SERVER_ERROR, it.to_string()));
    Ok(([(header::CONTENT_TYPE, "application/json")], context.status_pages.json.get(encode).await?))
}

pub async fn page(
    State(context): State<Arc<Context>>,
    RawQuery(query): RawQuery,
) -> Result<impl IntoResponse, Refusal> {
    let parameter = |name| {
        let mut pairs = form_urlencoded::parse(query.as_deref().unwrap_or_default().as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| clip(&value, LONGEST_FILTER)).unwrap_or_default()
    };
    let (node, filter, pages) = (parameter("node"), parameter("q"), &context.status_pages);
    ready(State(context.clone())).await?;
    // A reader that waits for its turn must hold no status meanwhile, as each would keep another one alive.
    let page = if !node.is_empty() {
        pages.chosen.get_own(node_page(&context, &node)).await?
    } else if !filter.is_empty() {
        pages.chosen.get_own(async { Ok(overview(&context, &*current(&context).await?, &filter)) }).await?
    } else {
        let status = current(&context).await?;
        pages.html.get(|| Ok(overview(&context, &status, ""))).await?
    };
    Ok(([(header::CONTENT_SECURITY_POLICY, NOTHING_BUT_STYLE)], Html(page)))
}

fn overview(context: &Context, status: &Status, filter: &str) -> String {
    let fleet = {
        let cache = context.cache();
        Fleet::new(&cache.policy, &cache.snapshot, status.at)
    };
    status::page::overview(status, &fleet, filter)
}

async fn node_page(context: &Context, node: &str) -> Result<String, Refusal> {
    let prefix = object_prefix(node);
    let is_its = |name: &str| name.strip_prefix(&prefix).is_some_and(|digest| digest.len() == DIGEST_IN_A_NAME);
    let mut records = newest_records(context, is_its).await;
    // Long names can begin alike.
    records.retain(|record| record.spec.node == node);
    let cache = context.cache();
    let snapshot = cache.snapshot.of_node(node);
    if snapshot.nodes.is_empty() && records.is_empty() {
        return Err((StatusCode::NOT_FOUND, "there is no such node, and no record of one\n".into()));
    }
    let problems = ControllerStatus { problems: cache.problems(), ..ControllerStatus::default() };
    let warnings = status::warnings(Some(&problems), Some(true), &snapshot, Some(node));
    Ok(status::page::node(&Explanation::new(node, &cache.policy, &snapshot, records, warnings, time::now())))
}

/// The snapshot keeps only the names and times of records, so these are read from the API server.
async fn newest_records(context: &Context, is_wanted: impl Fn(&str) -> bool) -> Vec<NodeRepair> {
    let newest: Vec<RepairId> = {
        let cache = context.cache();
        let wanted = cache.snapshot.records.iter().filter(|(name, _)| is_wanted(name));
        let mut names: Vec<_> = wanted.map(|(name, record)| (record.value.started_at, name)).collect();
        names.sort_unstable();
        names.iter().rev().take(RECENT).map(|(_, name)| (*name).clone()).collect()
    };
    let api = Api::<NodeRepair>::all(context.client.clone());
    join_all(newest.iter().map(|name| timed(api.get(name)))).await.into_iter().flatten().collect()
}

async fn current(context: &Arc<Context>) -> Result<Arc<Status>, Refusal> {
    ready(State(context.clone())).await?;
    let mut last = context.status_pages.last.lock().await;
    if let Some((_, status)) = last.as_ref().filter(|(at, _)| at.elapsed() < REUSE_FOR) {
        return Ok(status.clone());
    }
    let records = newest_records(context, |_| true).await;
    let own_status = context.own_status().clone();
    let cache = context.cache();
    let own_status = ControllerStatus { problems: cache.problems(), ..own_status };
    let warnings = status::warnings(Some(&own_status), Some(true), &cache.snapshot, None);
    let mut status = Status::new(&cache.policy, &cache.snapshot, &cache.index, records, warnings, time::now());
    status.ignored_alerts = cache.ignored.merged_with(&cache.published_ignored, status.at);
    let status = Arc::new(status);
    *last = Some((Instant::now(), status.clone()));
    Ok(status)
}
