//! A fake container runtime with one container. Its replies are protobuf, spelled out.

use axum::http::{HeaderMap, Response};
use prost::encoding::encode_varint;
use tokio::net::UnixStream;

use super::host::{Shared, State};

/// A length-delimited field.
fn field(tag: u8, content: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2, content.len().try_into().unwrap()], content].concat()
}

fn running_container(state: &State) -> Vec<u8> {
    let mut container = [field(1, state.container_id().as_bytes()), vec![6 << 3, 1, 7 << 3]].concat();
    encode_varint(state.container_created_at.as_nanosecond().try_into().unwrap(), &mut container);
    container
}

/// `None` for a call that is never answered.
fn reply(method: &str, asked: &str, state: &mut State) -> Option<Vec<u8>> {
    Some(match method {
        _ if state.hung.contains("runtime") => return None,
        "Status" => field(1, &field(1, &[field(1, b"RuntimeReady"), vec![2 << 3, 1]].concat())),
        "ListContainers" if asked.contains(state.container) => field(1, &running_container(state)),
        "StopContainer" if asked.contains(&state.container_id()) => {
            state.acts.push(format!("StopContainer {}", state.container));
            state.hung.remove(state.container);
            state.replace_container();
            Vec::new()
        }
        _ => Vec::new(),
    })
}

pub async fn serve(stream: UnixStream, shared: Shared) -> Result<(), h2::Error> {
    let mut connection = h2::server::handshake(stream).await?;
    let mut calls = tokio::task::JoinSet::new();
    while let Some((request, mut respond)) = connection.accept().await.transpose()? {
        let shared = shared.clone();
        calls.spawn(async move {
            let (head, mut body) = request.into_parts();
            let asked = String::from_utf8_lossy(&body.data().await.unwrap()?).into_owned();
            let method = head.uri.path().strip_prefix("/runtime.v1.RuntimeService/").unwrap();
            let reply = reply(method, &asked, &mut shared.lock().unwrap());
            let Some(reply) = reply else { return std::future::pending().await };
            let mut stream = respond.send_response(Response::new(()), false)?;
            stream.send_data([&[0, 0, 0, 0, reply.len().try_into().unwrap()], &reply[..]].concat().into(), false)?;
            stream.send_trailers(HeaderMap::from_iter([("grpc-status".try_into().unwrap(), 0.into())]))
        });
    }
    Ok(())
}
