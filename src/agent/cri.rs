//! The four calls of the container runtime interface that the agent needs, as gRPC over a Unix socket.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, ensure};
use axum::http::{HeaderMap, Request};
use jiff::Timestamp;
use prost::Message;
use tokio::net::UnixStream;

const RUNNING: i32 = 1;
/// How long a container gets to stop before it is killed.
const STOP_SECONDS: i64 = 10;

#[derive(Clone, PartialEq, Message)]
struct StatusResponse {
    #[prost(message, optional, tag = 1)]
    status: Option<RuntimeStatus>,
}

#[derive(Clone, PartialEq, Message)]
struct RuntimeStatus {
    #[prost(message, repeated, tag = 1)]
    conditions: Vec<RuntimeCondition>,
}

#[derive(Clone, PartialEq, Message)]
struct RuntimeCondition {
    #[prost(string, tag = 1)]
    kind: String,
    #[prost(bool, tag = 2)]
    status: bool,
    #[prost(string, tag = 4)]
    message: String,
}

#[derive(Clone, PartialEq, Message)]
struct ListContainersRequest {
    #[prost(message, optional, tag = 1)]
    filter: Option<ContainerFilter>,
}

#[derive(Clone, PartialEq, Message)]
struct ContainerFilter {
    #[prost(map = "string, string", tag = 4)]
    labels: HashMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
struct ListContainersResponse {
    #[prost(message, repeated, tag = 1)]
    containers: Vec<Container>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Container {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(int32, tag = 6)]
    state: i32,
    #[prost(int64, tag = 7)]
    created_at: i64,
}

#[derive(Clone, PartialEq, Message)]
struct StopContainerRequest {
    #[prost(string, tag = 1)]
    id: String,
    #[prost(int64, tag = 2)]
    timeout: i64,
}

impl Container {
    pub fn is_running(&self) -> bool {
        self.state == RUNNING
    }

    pub fn created_at(&self) -> Timestamp {
        Timestamp::from_nanosecond(self.created_at.into()).unwrap_or_default()
    }
}

pub struct Runtime {
    requests: h2::client::SendRequest<axum::body::Bytes>,
    /// Dropping it closes the connection, also to a runtime that never answers.
    _connection: tokio::task::JoinSet<Result<(), h2::Error>>,
}

impl Runtime {
    pub async fn connect(socket: &Path) -> anyhow::Result<Self> {
        let (requests, connection) = h2::client::handshake(UnixStream::connect(socket).await?).await?;
        Ok(Self { requests, _connection: [connection].into_iter().collect() })
    }

    pub async fn ready(&self) -> anyhow::Result<()> {
        let conditions = self.call::<StatusResponse>("Status", &()).await?.status.unwrap_or_default().conditions;
        let ready = conditions.into_iter().find(|condition| condition.kind == "RuntimeReady").unwrap_or_default();
        ensure!(ready.status, "the runtime says that it is not ready: {}", ready.message);
        Ok(())
    }

    /// The calls that the kubelet's PLEG depends on.
    pub async fn relist(&self) -> anyhow::Result<()> {
        self.call::<()>("ListPodSandbox", &()).await?;
        self.call("ListContainers", &()).await
    }

    /// The running or else the newest container that is called `namespace/name`.
    pub async fn container(&self, name: &str) -> anyhow::Result<Option<Container>> {
        let (namespace, name) = name.split_once('/').context("a container is named as namespace/name")?;
        let labels = [("io.kubernetes.pod.namespace", namespace), ("io.kubernetes.container.name", name)];
        let filter = Some(ContainerFilter { labels: labels.map(|(key, value)| (key.into(), value.into())).into() });
        let listed: ListContainersResponse = self.call("ListContainers", &ListContainersRequest { filter }).await?;
        Ok(listed.containers.into_iter().max_by_key(|container| (container.is_running(), container.created_at)))
    }

    /// The kubelet then starts the container again.
    pub async fn stop(&self, container: Container) -> anyhow::Result<()> {
        self.call("StopContainer", &StopContainerRequest { id: container.id, timeout: STOP_SECONDS }).await
    }

    async fn call<R: Message + Default>(&self, method: &str, request: &impl Message) -> anyhow::Result<R> {
        let head = Request::post(format!("http://localhost/runtime.v1.RuntimeService/{method}"));
        let head = head.header("content-type", "application/grpc").header("te", "trailers").body(())?;
        let (response, mut stream) = self.requests.clone().ready().await?.send_request(head, false)?;
        // A gRPC message is a compression flag, a length and the content.
        let length = u32::try_from(request.encoded_len())?.to_be_bytes();
        stream.send_data([&[0][..], &length, &request.encode_to_vec()].concat().into(), true)?;

        let (head, mut body) = response.await?.into_parts();
        let mut reply = Vec::new();
        while let Some(chunk) = body.data().await.transpose()? {
            body.flow_control().release_capacity(chunk.len())?;
            // The lists are asked for only to see that they come, and may be large.
            if size_of::<R>() > 0 {
                reply.extend(chunk);
            }
        }
        // A call that fails at once has its status in the head.
        let ending: HeaderMap = body.trailers().await?.unwrap_or(head.headers);
        let field = |name| ending.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        ensure!(
            field("grpc-status") == "0",
            "{method} failed with gRPC status {}: {}",
            field("grpc-status"),
            field("grpc-message")
        );
        Ok(R::decode(reply.get(5..).unwrap_or_default())?)
    }
}
