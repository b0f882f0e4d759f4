//! Stands between the guest's runtime and its clients, and can stall the list calls while all others pass.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::Result;
use axum::{
    body::Bytes,
    http::{Request, Response},
};
use h2::{RecvStream, SendStream, client::SendRequest, server::SendResponse};
use testkit::net::Task;
use tokio::net::{TcpListener, TcpStream};

use crate::network::HOST;

#[derive(Default)]
pub struct Calls {
    pub stall_lists: AtomicBool,
    /// Status calls that were answered while lists were stalled.
    pub statuses: AtomicUsize,
}

pub struct CriProxy {
    pub port: u16,
    pub calls: Arc<Calls>,
    _server: Task,
}

impl CriProxy {
    pub async fn start(runtime: SocketAddr) -> Self {
        let listener = TcpListener::bind((HOST, 0)).await.unwrap();
        let (port, calls) = (listener.local_addr().unwrap().port(), Arc::<Calls>::default());
        let shared = calls.clone();
        let _server = Task::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(connection(client, runtime, shared.clone()));
            }
        });
        Self { port, calls, _server }
    }
}

async fn connection(client: TcpStream, runtime: SocketAddr, calls: Arc<Calls>) -> Result<()> {
    let (runtime, driver) = h2::client::handshake(TcpStream::connect(runtime).await?).await?;
    let _driver = Task::spawn(async { drop(driver.await) });
    let mut client = h2::server::handshake(client).await?;
    while let Some((request, reply)) = client.accept().await.transpose()? {
        tokio::spawn(call(request, reply, runtime.clone(), calls.clone()));
    }
    Ok(())
}

async fn call(
    request: Request<RecvStream>,
    mut reply: SendResponse<Bytes>,
    runtime: SendRequest<Bytes>,
    calls: Arc<Calls>,
) -> Result<()> {
    let (path, stalled) = (request.uri().path().to_owned(), calls.stall_lists.load(Relaxed));
    if stalled && path.contains("RuntimeService/List") {
        std::future::poll_fn(|context| reply.poll_reset(context)).await?;
        return Ok(());
    }
    let (head, body) = request.into_parts();
    let (response, upstream) = runtime.ready().await?.send_request(Request::from_parts(head, ()), false)?;
    copy(body, upstream).await?;
    let (head, body) = response.await?.into_parts();
    let failed_at_once = head.headers.contains_key("grpc-status");
    let downstream = reply.send_response(Response::from_parts(head, ()), failed_at_once)?;
    if !failed_at_once {
        copy(body, downstream).await?;
        calls.statuses.fetch_add((stalled && path.ends_with("/Status")).into(), Relaxed);
    }
    Ok(())
}

async fn copy(mut from: RecvStream, mut to: SendStream<Bytes>) -> Result<()> {
    while let Some(chunk) = from.data().await.transpose()? {
        from.flow_control().release_capacity(chunk.len())?;
        to.send_data(chunk, false)?;
    }
    match from.trailers().await? {
        Some(trailers) => to.send_trailers(trailers)?,
        None => to.send_data(Bytes::new(), true)?,
    }
    Ok(())
}
