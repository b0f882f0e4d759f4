//! `GET /` and `GET /api/v1/status`. Neither needs a token, so their cost is bounded however often they are asked for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse};
use futures::future::join_all;
use kube::Api;

use super::Context;
use crate::api::NodeRepair;
use crate::cli::status::{self, RECENT, Status};
use crate::k8s::timed;
use crate::model::RepairId;
use crate::model::time;

const REUSE_FOR: Duration = Duration::from_secs(2);
/// Even if some text escaped its element, it could run no script and fetch nothing.
const NOTHING_BUT_STYLE: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'";

#[derive(Default)]
pub struct Last(tokio::sync::Mutex<Option<(Instant, Arc<Status>)>>);

type Unready = (StatusCode, &'static str);

pub async fn ready(State(context): State<Arc<Context>>) -> Result<&'static str, Unready> {
    let unready = (StatusCode::SERVICE_UNAVAILABLE, "the cluster has not been read yet; the log says why\n");
    if context.cache().ready() { Ok("ok\n") } else { Err(unready) }
}

pub async fn json(State(context): State<Arc<Context>>) -> Result<impl IntoResponse, Unready> {
    Ok(Json(current(&context).await?))
}

pub async fn page(State(context): State<Arc<Context>>) -> Result<impl IntoResponse, Unready> {
    Ok(([(header::CONTENT_SECURITY_POLICY, NOTHING_BUT_STYLE)], Html(status::page(&*current(&context).await?))))
}

async fn current(context: &Arc<Context>) -> Result<Arc<Status>, Unready> {
    ready(State(context.clone())).await?;
    let mut last = context.last_status.0.lock().await;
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
    let warnings = status::warnings(Some(&context.own_status()), Some(true));
    let cache = context.cache();
    let status = Arc::new(Status::new(&cache.policy, &cache.snapshot, &cache.index, records, warnings, time::now()));
    *last = Some((Instant::now(), status.clone()));
    Ok(status)
}
