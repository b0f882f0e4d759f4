//! A fake container runtime with one container, `kube-system/kube-proxy`. Its replies are protobuf, spelled out.

use axum::http::{HeaderMap, Response};
use tokio::net::UnixStream;

use super::host::Shared;

/// A length-delimited field.
fn field(tag: u8, content: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2, content.len().try_into().unwrap()], content].concat()
}

pub async fn serve(stream: UnixStream, shared: Shared) -> Result<(), h2::Error> {
    let mut connection = h2::server::handshake(stream).await?;
    let mut calls = tokio::task::JoinSet::new();
    while let Some((request, mut respond)) = connection.accept().await.transpose()? {
        let shared = shared.clone();
        calls.spawn(async move {
            let (head, mut body) = request.into_parts();
            let asked = String::from_utf8_lossy(&body.data().await.unwrap()?).into_owned();
            let reply = match head.uri.path().strip_prefix("/runtime.v1.RuntimeService/").unwrap() {
                "Status" => field(1, &field(1, &[field(1, b"RuntimeReady"), vec![2 << 3, 1]].concat())),
                "ListContainers" if asked.contains("kube-proxy") => {
                    field(1, &[field(1, b"c0ffee"), vec![6 << 3, 1]].concat())
                }
                "StopContainer" if asked.contains("c0ffee") => {
                    let mut state = shared.lock().unwrap();
                    state.acts.push("StopContainer kube-proxy".into());
                    state.hung.remove("kube-proxy");
                    Vec::new()
                }
                _ => Vec::new(),
            };
            let mut stream = respond.send_response(Response::new(()), false)?;
            stream.send_data([&[0, 0, 0, 0, reply.len().try_into().unwrap()], &reply[..]].concat().into(), false)?;
            stream.send_trailers(HeaderMap::from_iter([("grpc-status".try_into().unwrap(), 0.into())]))
        });
    }
    Ok(())
}
