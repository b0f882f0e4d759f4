//! The far end of the `webhook` method. It accepts every request, and the drill then does to QEMU what was asked.

use std::net::SocketAddrV4;

use axum::{Json, Router, http::StatusCode, routing::post};
use serde_json::Value;
use testkit::net::Task;
use tokio::{net::TcpListener, sync::mpsc};

use crate::{network::HOST, observe::eventually};

pub const ADDRESS: SocketAddrV4 = SocketAddrV4::new(HOST, 7002);

pub struct Hypervisor {
    requests: mpsc::UnboundedReceiver<Value>,
    _server: Task,
}

impl Hypervisor {
    pub async fn start() -> Self {
        let (asked, requests) = mpsc::unbounded_channel();
        let accept = async move |Json(request): Json<Value>| {
            asked.send(request).unwrap();
            StatusCode::ACCEPTED
        };
        let listener = TcpListener::bind(ADDRESS).await.unwrap();
        let _server =
            Task::spawn(async { axum::serve(listener, Router::new().route("/", post(accept))).await.unwrap() });
        Self { requests, _server }
    }

    pub async fn next_request(&mut self) -> Value {
        eventually("a request to the webhook", async || self.requests.try_recv().ok()).await
    }

    pub fn has_more_requests(&self) -> bool {
        !self.requests.is_empty()
    }
}
