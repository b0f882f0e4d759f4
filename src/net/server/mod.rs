//! The HTTP server of the controller and the agent. Whatever a client does, it holds a bounded amount for a bounded time.

mod tls;

use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, header};
use futures::TryFutureExt;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tower_service::Service;

pub use self::tls::Tls;

const MAX_CONNECTIONS: usize = 512;
/// So that no one client can lock out the kubelet's probes.
const MAX_PER_CLIENT: usize = 128;
const MAX_HEAD: usize = 32 << 10;
/// For a TLS handshake, and then for the first request's head.
const HEAD_WITHIN: Duration = Duration::from_secs(10);
/// After this long, a reply says that it is the last. Closing between requests instead would race with the next one.
const LAST_REPLY_AFTER: Duration = Duration::from_secs(60);
const LIFETIME: Duration = Duration::from_secs(300);
const TOO_MANY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length: 33\r\n\r\n{\"error\": \"too many connections\"}";

type Open = Arc<Mutex<HashMap<IpAddr, usize>>>;

/// One connection's place among those that are open.
struct ConnectionPermit(Open, IpAddr);

impl ConnectionPermit {
    fn take(open: &Open, client: IpAddr) -> Option<Self> {
        let mut counts = open.lock().unwrap_or_else(PoisonError::into_inner);
        let free = counts.values().sum::<usize>() < MAX_CONNECTIONS && counts.get(&client) < Some(&MAX_PER_CLIENT);
        free.then(|| *counts.entry(client).or_default() += 1).map(|()| Self(open.clone(), client))
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        counts.entry(self.1).and_modify(|count| *count -= 1);
        counts.retain(|_, count| *count > 0);
    }
}

pub async fn serve(listener: TcpListener, routes: Router, mut tls: Option<Tls>) {
    let open = Open::default();
    loop {
        // An error here is a lack of file descriptors, or a client that has already gone.
        let Ok((stream, client)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let Some(permit) = ConnectionPermit::take(&open, client.ip()) else {
            refuse(stream, tls.is_none());
            continue;
        };
        stream.set_nodelay(true).ok();
        let (routes, acceptor) = (routes.clone(), tls.as_mut().map(Tls::acceptor));
        tokio::spawn(async move {
            let _seat = permit;
            match acceptor {
                None => serve_connection(stream, routes, Instant::now()).await,
                Some(acceptor) => {
                    if let Ok(Ok(stream)) = timeout(HEAD_WITHIN, acceptor.accept(stream)).await {
                        Box::pin(serve_connection(stream, routes, Instant::now())).await;
                    }
                }
            }
        });
    }
}

/// A new socket's buffer has room for this, so nothing waits. A TLS client would not understand it.
fn refuse(stream: TcpStream, in_words: bool) {
    if let (Ok(mut stream), true) = (stream.into_std(), in_words) {
        std::io::Write::write_all(&mut stream, TOO_MANY).ok();
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: Router,
    opened: Instant,
) {
    let used = AtomicBool::new(false);
    let service = hyper::service::service_fn(|request| {
        used.store(true, Ordering::Relaxed);
        routes.clone().call(request).map_ok(|mut reply| {
            if opened.elapsed() >= LAST_REPLY_AFTER {
                reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            reply
        })
    });
    let mut connection = pin!(
        http1::Builder::new()
            .max_buf_size(MAX_HEAD)
            .max_header_size(MAX_HEAD)
            .serve_connection(TokioIo::new(stream), service)
    );
    if timeout(HEAD_WITHIN, &mut connection).await.is_err() && used.load(Ordering::Relaxed) {
        timeout_at(opened + LIFETIME, connection).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_are_limited_for_each_client_and_in_all() {
        let open = Open::default();
        let fill = |client| {
            std::iter::from_fn(|| ConnectionPermit::take(&open, IpAddr::from([10, 0, 0, client]))).collect::<Vec<_>>()
        };
        let seats = [1, 2, 3, 4, 5].map(fill);
        assert_eq!(seats.each_ref().map(Vec::len), [128, 128, 128, 128, 0]);
        drop(seats);
        assert!(open.lock().unwrap().is_empty());
    }

    #[tokio::test]
    async fn a_head_is_refused_from_the_documented_32_kib() {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        for (size, status) in [(32 << 10, "404"), ((32 << 10) + 1, "431")] {
            let ((mut client, server), mut said) = (tokio::io::duplex(1 << 20), String::new());
            let (start, end) = ("GET / HTTP/1.1\r\nConnection: close\r\nPadding: ", "\r\n\r\n");
            let head = [start, &"x".repeat(size - start.len() - end.len()), end].concat();
            client.write_all(head.as_bytes()).await.unwrap();
            serve_connection(server, Router::new(), Instant::now()).await;
            client.read_to_string(&mut said).await.unwrap();
            assert!(said.starts_with(&format!("HTTP/1.1 {status}")), "{size}: {said}");
        }
    }

    #[tokio::test]
    async fn an_old_connection_is_ended_by_a_reply_that_says_so() {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        for (age, replies) in [(Duration::ZERO, 2), (LAST_REPLY_AFTER, 1)] {
            let ((mut client, server), mut said) = (tokio::io::duplex(1024), String::new());
            client.write_all(b"GET / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nConnection: close\r\n\r\n").await.unwrap();
            serve_connection(server, Router::new(), Instant::now() - age).await;
            client.read_to_string(&mut said).await.unwrap();
            assert_eq!(
                (said.matches("404").count(), said.matches("connection: close").count()),
                (replies, 1),
                "{said}"
            );
        }
    }
}
