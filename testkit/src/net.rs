//! Loopback ports, servers and clients.

use std::{
    hash::{BuildHasher, RandomState},
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpSocket},
    task::JoinHandle,
};

/// A TCP port kept for a child process, also while that process is down.
///
/// It lies below the ephemeral range, so no outgoing connection takes it. Holding the UDP port of
/// the same number keeps other labs off it, in this process or another.
pub struct Port {
    pub addr: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        (21000..30000).find_map(Self::claim).expect("a free port")
    }

    /// The port with this number, if it is free.
    pub fn claim(number: u16) -> Option<Self> {
        let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let _claim = UdpSocket::bind(addr).ok()?;
        let probe = TcpSocket::new_v4().ok()?;
        probe.set_reuseaddr(true).ok()?;
        probe.bind(addr).ok()?;
        Some(Self { addr, _claim })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.addr)
    }
}

/// A background task that ends with its owner.
pub struct Task(JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub async fn serve(routes: axum::Router) -> (SocketAddr, Task) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let addr = listener.local_addr().unwrap();
    let task = Task::spawn(async { axum::serve(listener, routes).await.unwrap() });
    (addr, task)
}

/// A client that trusts only `roots` and uses no proxy.
pub fn client(roots: Vec<reqwest::Certificate>) -> reqwest::Client {
    // Fails only when another test was first.
    #[allow(deprecated, reason = "ring is the provider that nodemend is built with")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().tls_certs_only(roots).no_proxy().timeout(Duration::from_secs(90)).build().unwrap()
}

/// The body of a successful GET.
pub async fn fetch(url: &str) -> Option<String> {
    let reply = client(vec![]).get(url).send().await.ok()?;
    reply.error_for_status().ok()?.text().await.ok()
}

/// For tokens and boot IDs.
pub fn random_id() -> String {
    let half = || RandomState::new().hash_one(());
    format!("{:016x}{:016x}", half(), half())
}
