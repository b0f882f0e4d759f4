//! `GET /` and `GET /api/v1/status`. Neither needs a token, so their cost is bounded however often they are asked for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse};
use futures::future::join_all;
use kube::Api;

use super::Context;
use super::pages::{Refusal, SharedPage};
use crate::api::{ControllerStatus, NodeRepair};
use crate::cli::status::{self, RECENT, Status};
use crate::k8s::timed;
use crate::model::RepairId;
use crate::model::time;

const REUSE_FOR: Duration = Duration::from_secs(2);
/// Even if some text escaped its element, it could run no script and fetch nothing.
const NOTHING_BUT_STYLE: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'";

#[derive(Default)]
pub struct Pages {
    last: tokio::sync::Mutex<Option<(Instant, Arc<Status>)>>,
    json: SharedPage,
    html: SharedPage,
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

pub async fn page(State(context): State<Arc<Context>>) -> Result<impl IntoResponse, Refusal> {
    let status = current(&context).await?;
    let page = context.status_pages.html.get(|| Ok(status::page(&status))).await?;
    Ok(([(header::CONTENT_SECURITY_POLICY, NOTHING_BUT_STYLE)], Html(page)))
}

async fn current(context: &Arc<Context>) -> Result<Arc<Status>, Refusal> {
    ready(State(context.clone())).await?;
    let mut last = context.status_pages.last.lock().await;
    if let Some((_, status)) = last.as_ref().filter(|(at, _)| at.elapsed() < REUSE_FOR) {
        return Ok(status.clone());
    }
    // The snapshot keeps only the times of records.
    let newest: Vec<RepairId> = {
        let cache = context.cache();
        let mut names: Vec<_> =
            cache.snapshot.records.iter().map(|(name, record)| (record.value.started_at, name)).collect();
        names.sort_unstable();
        names.iter().rev().take(RECENT).map(|(_, name)| (*name).clone()).collect()
    };
    let api = Api::<NodeRepair>::all(context.client.clone());
    let records = join_all(newest.iter().map(|name| timed(api.get(name)))).await.into_iter().flatten().collect();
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
