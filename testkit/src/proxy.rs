//! Stands between a controller and the API server, so that a test can stop or spoil a request, its reply or a watch.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{Method, StatusCode, header},
    response::Response,
};
use futures::stream;
use serde_json::json;
use tokio::sync::watch;

use super::{
    api::Api,
    cluster::Cluster,
    net::{self, Task},
    wait::wait_until,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Pass,
    /// The request waits for [`Proxy::release`].
    Hold,
    /// The request is carried out, and its reply waits.
    HoldReply,
    /// It gets a 403, as from RBAC.
    Refuse,
    /// It gets a 429, as from an API server that is overloaded.
    Throttle,
    /// It gets a 200, and then no body and no end.
    Silence,
    /// It is carried out, and its reply is replaced by a web page.
    Nonsense,
}

/// What a rule sees of a request.
pub struct Shown<'a> {
    pub method: &'a Method,
    pub path: &'a str,
    pub body: &'a str,
}

type Rule = Box<dyn FnMut(Shown) -> Fate + Send>;

#[derive(Default)]
struct Gate {
    rule: Mutex<Option<Rule>>,
    held: Mutex<usize>,
    version: Mutex<Option<&'static str>>,
    releases: watch::Sender<u32>,
    freezes: watch::Sender<&'static str>,
}

pub struct Proxy {
    pub kubeconfig: PathBuf,
    gate: Arc<Gate>,
    _server: Task,
}

impl Proxy {
    pub async fn start(cluster: &Cluster) -> Self {
        let gate = Arc::<Gate>::default();
        let (addr, _server) =
            net::serve(Router::new().fallback(forward).with_state((cluster.api.clone(), gate.clone()))).await;
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{addr}")}}],
        });
        let kubeconfig = cluster.dir().join(format!("proxy-{}.kubeconfig", addr.port()));
        fs::write(&kubeconfig, config.to_string()).unwrap();
        Self { kubeconfig, gate, _server }
    }

    /// The rule is shown the path of each write, other than to a Lease or an Event.
    pub fn set_rule(&self, mut rule: impl FnMut(&str) -> Fate + Send + 'static) {
        self.set_rule_for_all(move |Shown { method, path, .. }| {
            let counts = method != Method::GET && !path.contains("/leases") && !path.contains("/events");
            if counts { rule(path) } else { Fate::Pass }
        });
    }

    pub fn set_rule_for_all(&self, rule: impl FnMut(Shown) -> Fate + Send + 'static) {
        *self.gate.held.lock().unwrap() = 0;
        *self.gate.rule.lock().unwrap() = Some(Box::new(rule));
    }

    /// Makes the API server seem to be of this version.
    pub fn set_version(&self, version: &'static str) {
        *self.gate.version.lock().unwrap() = Some(version);
    }

    /// Whether the rule has held anything.
    pub fn has_held(&self) -> bool {
        *self.gate.held.lock().unwrap() > 0
    }

    pub async fn wait_held(&self) {
        wait_until("the proxy to hold a request", async || self.has_held()).await;
    }

    /// Drops the rule, and lets go of all that it held.
    pub fn release(&self) {
        *self.gate.rule.lock().unwrap() = None;
        self.gate.releases.send_modify(|count| *count += 1);
    }

    /// The watches of `collection` that are open now stay open, and never deliver again.
    pub fn freeze_watches(&self, collection: &'static str) {
        self.gate.freezes.send_replace(collection);
    }
}

fn failure(code: StatusCode, message: &str) -> Response {
    let status =
        json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code.as_u16(), "message": message});
    Response::builder().status(code).body(status.to_string().into()).unwrap()
}

async fn forward(State((api, gate)): State<(Api, Arc<Gate>)>, request: Request) -> Result<Response, StatusCode> {
    let (head, body) = request.into_parts();
    let (path, body) = (head.uri.to_string(), to_bytes(body, usize::MAX).await.map_err(|_| StatusCode::BAD_REQUEST)?);
    if let Some(version) = gate.version.lock().unwrap().filter(|_| path.starts_with("/version")) {
        return Ok(Response::new(json!({"gitVersion": version}).to_string().into()));
    }
    let (mut releases, freezes) = (gate.releases.subscribe(), gate.freezes.subscribe());
    let shown = Shown { method: &head.method, path: &path, body: &String::from_utf8_lossy(&body) };
    let fate = gate.rule.lock().unwrap().as_mut().map_or(Fate::Pass, |rule| rule(shown));
    match fate {
        Fate::Refuse => return Ok(failure(StatusCode::FORBIDDEN, "the proxy says no")),
        Fate::Throttle => {
            return Ok(failure(StatusCode::TOO_MANY_REQUESTS, "Too many requests, please try again later."));
        }
        Fate::Silence => return Ok(Response::new(Body::from_stream(stream::pending::<std::io::Result<String>>()))),
        _ => {}
    }
    let mut hold = async |when| {
        if fate == when {
            *gate.held.lock().unwrap() += 1;
            releases.changed().await.ok();
        }
    };

    hold(Fate::Hold).await;
    let mut request = api.http.request(head.method, format!("{}{path}", api.url)).bearer_auth(&api.token).body(body);
    if let Some(kind) = head.headers.get(header::CONTENT_TYPE) {
        request = request.header(header::CONTENT_TYPE, kind);
    }
    let reply = request.send().await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    hold(Fate::HoldReply).await;
    if fate == Fate::Nonsense {
        return Ok(Response::new("<html>Please sign in</html>\n".into()));
    }

    let response = Response::builder().status(reply.status());
    let chunks = stream::try_unfold((reply, freezes), |(mut reply, freezes)| async move {
        let chunk = reply.chunk().await;
        let is_watch = reply.url().query().is_some_and(|query| query.contains("watch=true"));
        if is_watch && freezes.has_changed().unwrap_or(false) && reply.url().path() == *freezes.borrow() {
            std::future::pending::<()>().await;
        }
        chunk.map(|chunk| chunk.map(|chunk| (chunk, (reply, freezes))))
    });
    Ok(response.body(Body::from_stream(chunks)).unwrap())
}
