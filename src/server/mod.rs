//! The HTTP server of the controller and the agent. Whatever a client does, it holds a bounded amount for a bounded time.

mod tls;

use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tower_service::Service;

pub use self::tls::Tls;

const MAX_CONNECTIONS: usize = 512;
/// So that no one client can lock out the kubelet's probes.
const MAX_PER_CLIENT: usize = 128;
const MAX_HEAD: usize = 32 << 10;
/// For a TLS handshake and for a request's head, and so also for a connection that is idle.
const HEAD_WITHIN: Duration = Duration::from_secs(10);
/// A connection is asked to end after this long, and is cut after as long again, in case its client never reads.
const LIFETIME: Duration = Duration::from_secs(150);
const TOO_MANY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length: 33\r\n\r\n{\"error\": \"too many connections\"}";

type Open = Arc<Mutex<HashMap<IpAddr, usize>>>;

/// One connection's place among those that are open.
struct Seat(Open, IpAddr);

impl Seat {
    fn take(open: &Open, client: IpAddr) -> Option<Self> {
        let mut counts = open.lock().unwrap_or_else(PoisonError::into_inner);
        let free = counts.values().sum::<usize>() < MAX_CONNECTIONS && counts.get(&client) < Some(&MAX_PER_CLIENT);
        free.then(|| *counts.entry(client).or_default() += 1).map(|()| Self(open.clone(), client))
    }
}

impl Drop for Seat {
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
        let Some(seat) = Seat::take(&open, client.ip()) else {
            refuse(stream, tls.is_none());
            continue;
        };
        stream.set_nodelay(true).ok();
        let (routes, acceptor) = (routes.clone(), tls.as_mut().map(Tls::acceptor));
        tokio::spawn(async move {
            let _seat = seat;
            match acceptor {
                None => converse(stream, routes).await,
                Some(acceptor) => {
                    if let Ok(Ok(stream)) = timeout(HEAD_WITHIN, acceptor.accept(stream)).await {
                        Box::pin(converse(stream, routes)).await;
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

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, routes: Router) {
    let service = hyper::service::service_fn(move |request| routes.clone().call(request));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN).max_buf_size(MAX_HEAD);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    if timeout(LIFETIME, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        timeout(LIFETIME, connection).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_are_limited_for_each_client_and_in_all() {
        let open = Open::default();
        let fill =
            |client| std::iter::from_fn(|| Seat::take(&open, IpAddr::from([10, 0, 0, client]))).collect::<Vec<_>>();
        let seats = [1, 2, 3, 4, 5].map(fill);
        assert_eq!(seats.each_ref().map(Vec::len), [128, 128, 128, 128, 0]);
        drop(seats);
        assert!(open.lock().unwrap().is_empty());
    }
}
