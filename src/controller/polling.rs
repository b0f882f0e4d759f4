//! Keeps what is known of Alertmanager and Prometheus recent, on a follower too.

use std::sync::Arc;
use std::time::Duration;

use super::{Context, alertmanager, prometheus};
use crate::plan::Response;

/// The planner asks only while a fault is open, and by then the server may have gone down with the node.
const ASK_AT_LEAST_EVERY: Duration = Duration::from_secs(60);

pub async fn run(context: Arc<Context>) {
    loop {
        tokio::time::sleep(ASK_AT_LEAST_EVERY).await;
        tokio::join!(ask_alertmanagers(&context), ask_prometheus(&context));
    }
}

async fn ask_alertmanagers(context: &Context) {
    let view = alertmanager::ask(context).await;
    let is_asked_for = !context.policy().alerts.alertmanagers.is_empty();
    if is_asked_for {
        context.learn(Response::Alertmanager(view));
    } else {
        context.cache().snapshot.alertmanager = None;
    }
}

async fn ask_prometheus(context: &Context) {
    if context.policy().alerts.prometheus.is_set() {
        context.learn(Response::Prometheus(prometheus::ask(context).await));
    }
}
