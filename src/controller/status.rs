//! `GET /` and `GET /api/v1/status`. Neither needs a token, so their cost is bounded however often they are asked for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse};
use futures::future::join_all;
use kube::Api;

use super::Shared;
use crate::api::NodeRepair;
use crate::cli::status::{self, RECENT, Status};
use crate::k8s::timed;
use crate::model::time;

const REUSE_FOR: Duration = Duration::from_secs(2);
/// Even if some text escaped its element, it could run no script and fetch nothing.
const NOTHING_BUT_STYLE: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'";

#[derive(Default)]
pub struct Last(tokio::sync::Mutex<Option<(Instant, Arc<Status>)>>);

type Unready = (StatusCode, &'static str);

pub async fn ready(State(shared): State<Arc<Shared>>) -> Result<&'static str, Unready> {
    let unready = (StatusCode::SERVICE_UNAVAILABLE, "the cluster has not been read yet; the log says why\n");
    if shared.cache().ready() { Ok("ok\n") } else { Err(unready) }
}

pub async fn json(State(shared): State<Arc<Shared>>) -> Result<impl IntoResponse, Unready> {
    Ok(Json(current(&shared).await?))
}

pub async fn page(State(shared): State<Arc<Shared>>) -> Result<impl IntoResponse, Unready> {
    Ok(([(header::CONTENT_SECURITY_POLICY, NOTHING_BUT_STYLE)], Html(status::page(&*current(&shared).await?))))
}

async fn current(shared: &Arc<Shared>) -> Result<Arc<Status>, Unready> {
    ready(State(shared.clone())).await?;
    let mut last = shared.last_status.0.lock().await;
    if let Some((_, status)) = last.as_ref().filter(|(at, _)| at.elapsed() < REUSE_FOR) {
        return Ok(status.clone());
    }
    // The snapshot keeps only the times of records.
    let newest: Vec<String> = {
        let cache = shared.cache();
        let mut names: Vec<_> =
            cache.world.records.iter().map(|(name, record)| (record.value.started_at, name)).collect();
        names.sort_unstable();
        names.iter().rev().take(RECENT).map(|(_, name)| (*name).clone()).collect()
    };
    let api = Api::<NodeRepair>::all(shared.client.clone());
    let records = join_all(newest.iter().map(|name| timed(api.get(name)))).await.into_iter().flatten().collect();
    let warnings = status::warnings(Some(&shared.own_status()), Some(true));
    let cache = shared.cache();
    let status = Arc::new(Status::new(&cache.policy, &cache.world, &cache.index, records, warnings, time::now()));
    *last = Some((Instant::now(), status.clone()));
    Ok(status)
}
