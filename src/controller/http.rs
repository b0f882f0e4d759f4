//! The controller's routes.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};

use super::{Context, metrics, status, webhook};

pub fn routes(context: Arc<Context>) -> Router {
    Router::new()
        .route("/webhook", post(webhook::receive))
        .route("/metrics", get(scrape))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(status::ready))
        .route("/", get(status::page))
        .route("/api/v1/status", get(status::json))
        .with_state(context)
}

async fn scrape(State(context): State<Arc<Context>>) -> impl IntoResponse {
    let render = || metrics::render(&context).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
    let text = context.metrics_page.get(render).await;
    text.map(|text| ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}
