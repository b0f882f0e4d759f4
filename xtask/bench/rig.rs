//! The cluster and the controller that are measured, and a reboot service that works at once.

use std::{
    fs,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use axum::{Json, Router, routing::post};
use futures::{StreamExt, stream};
use nodemend::k8s::watch::page_size;
use reqwest::{Client, Method};
use serde_json::{Value, json};
use testkit::{
    alerts::notification,
    api::{Api, HEALTHS, NODES, name, text},
    cluster::Cluster,
    controller::{Controller, metric_in},
    net::{self, Port, Task},
    wait::wait_until,
};

use crate::{objects, scale::pool_name};

/// As many writes as the controller makes at once for a notification.
pub const AT_ONCE: usize = 16;
/// A fault that is rebooted for after `THRESHOLD`; one that has no action; one whose reboot is an hour away.
pub const TIMED: &str = "Timed";
pub const STANDING: &str = "Standing";
pub const SUDDEN: &str = "Sudden";
pub const THRESHOLD: Duration = Duration::from_millis(200);
/// A pool whose reboots never happen, and fail after `VERIFY_TIMEOUT`.
pub const STUCK: &str = "stuck";
pub const VERIFY_TIMEOUT: Duration = Duration::from_secs(5);
const LONGER_THAN_A_WATCH_PAUSES: Duration = Duration::from_secs(6);

#[derive(Clone)]
pub struct Webhook {
    pub http: Client,
    pub url: String,
    pub token: String,
}

impl Webhook {
    pub async fn send(&self, alerts: &[Value]) {
        let reply =
            self.http.post(&self.url).bearer_auth(&self.token).json(&notification(alerts)).send().await.unwrap();
        let receipt: Value = reply.json().await.unwrap();
        assert_eq!(receipt["taken"], alerts.len(), "{receipt}");
    }
}

pub struct Rig {
    pub api: Api,
    pub webhook: Webhook,
    pub controller: Controller,
    rebooter: (Port, Task),
    /// How many reboots have been asked for.
    pub reboots: Arc<AtomicUsize>,
    pub cluster: Cluster,
}

pub async fn for_each<T>(items: impl IntoIterator<Item = T>, work: impl AsyncFn(T)) {
    stream::iter(items).for_each_concurrent(AT_ONCE, |item| work(item)).await;
}

impl Rig {
    pub async fn start() -> Self {
        let cluster = Cluster::start().await;
        cluster.install_crds().await;
        let controller = Controller::new(cluster.dir(), &cluster.kubeconfig, &cluster.dir().join("policy.yaml"));
        let webhook =
            Webhook { http: net::client(vec![]), url: controller.url("/webhook"), token: controller.token.clone() };
        let (port, api, alerts) = (Port::reserve(), cluster.api.clone(), webhook.clone());
        let reboots = Arc::new(AtomicUsize::new(0));
        let counter = reboots.clone();
        let reboot = async move |Json(request): Json<Value>| {
            counter.fetch_add(1, Ordering::Relaxed);
            if request["pool"] != STUCK {
                let (node, booted) =
                    (text(&request["node"]), json!({"status": {"nodeInfo": {"bootID": net::random_id()}}}));
                api.patch(NODES, &format!("{node}/status"), booted).await;
                if request["fault"] == TIMED {
                    alerts.send(&[objects::resolve(node, TIMED)]).await;
                }
            }
        };
        let listener = tokio::net::TcpListener::bind(port.addr).await.unwrap();
        let serving =
            Task::spawn(async { axum::serve(listener, Router::new().route("/", post(reboot))).await.unwrap() });
        Self { api: cluster.api.clone(), webhook, controller, rebooter: (port, serving), reboots, cluster }
    }

    /// Starts a controller, with `more` faults.
    pub async fn start_controller(&mut self, keep_history: &str, mut more: Value) {
        let millis = |time: Duration| format!("{}ms", time.as_millis());
        (more[TIMED], more[STANDING], more[SUDDEN]) =
            (json!({"rebootAfter": millis(THRESHOLD)}), json!({}), json!({"rebootAfter": "1h"}));
        let policy = json!({
            "startupGrace": "0s", "faults": more, "history": {"keep": keep_history},
            "reboot": {"enabled": true, "methods": ["webhook"], "webhook": {"url": self.rebooter.0.url()}},
            "verify": {"quietFor": "1ms"}, "pools": {STUCK: {"verify": {"timeout": millis(VERIFY_TIMEOUT)}}},
            "limits": {"concurrentReboots": 100, "breaker": {"nodes": 100}},
        });
        fs::write(self.cluster.dir().join("policy.yaml"), policy.to_string()).unwrap();
        self.controller.start().await;
        self.controller.wait_metric("nodemend_leader", &[], 1).await;
    }

    /// Adds the nodes with these numbers, each with an agent's report.
    pub async fn add_nodes(&self, numbers: Range<usize>) {
        for_each(numbers, async |index| {
            let pool = pool_name(index);
            let node = self.api.create(NODES, objects::node(index, &pool)).await;
            assert!((10_000..12_500).contains(&node.to_string().len()), "a Node has {} bytes", node.to_string().len());
            let (metadata, spec) =
                (json!({"name": name(&node)}), json!({"nodeUid": node["metadata"]["uid"], "pool": pool}));
            let health =
                json!({"apiVersion": "nodemend.io/v1alpha1", "kind": "NodeHealth", "metadata": metadata, "spec": spec});
            self.api.create(HEALTHS, health).await;
            let report = json!({"status": objects::agent_report(&node)});
            self.api.patch(HEALTHS, &format!("{}/status", name(&node)), report).await;
        })
        .await;
    }

    /// Does the agent's part, if it has been asked. Returns the node's `NodeHealth`.
    pub async fn answer(&self, node: &str) -> Value {
        let health = self.api.get(HEALTHS, node).await;
        let nonce = &health["spec"]["ask"]["nonce"];
        if nonce.is_null() || *nonce == health["status"]["nonce"] {
            return health;
        }
        self.api.patch(HEALTHS, &format!("{node}/status"), json!({"status": {"nonce": nonce}})).await
    }

    /// Answers for the agent until the `NodeHealth` is as wanted.
    pub async fn answer_until(&self, node: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        for _ in 0..5000 {
            match self.answer(node).await {
                health if wanted(&health) => return health,
                _ => tokio::time::sleep(Duration::from_millis(15)).await,
            }
        }
        panic!("{node} is stuck");
    }

    /// By the API server's own count: its requests with one of `verbs`, for one of `resources`.
    pub async fn requests(&self, verbs: &[&str], resources: &[&str]) -> u64 {
        let page = self.api.send(Method::GET, "/metrics", None).await.unwrap();
        let has = |line: &str, label, values: &[&str]| {
            values.iter().any(|value| line.contains(&format!(",{label}=\"{value}\"")))
        };
        let lines = text(&page).lines().filter(|line| line.starts_with("apiserver_request_total{"));
        let counted = lines.filter(|line| has(line, "verb", verbs) && has(line, "resource", resources));
        counted.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    /// Starts the API server once every watch of the controller has found it away. After a shorter break, a watch would
    /// go on where it was, with no new list.
    pub async fn bring_api_server_back(&mut self) {
        tokio::time::sleep(LONGER_THAN_A_WATCH_PAUSES).await;
        self.cluster.start_api_server().await;
        self.api = self.cluster.api.clone();
    }

    /// Waits until that many objects have been listed since the API server's start.
    pub async fn wait_for_list(&self, resource: &str, objects: usize) {
        wait_until(&format!("the {resource} to be listed again"), async || {
            tokio::time::sleep(Duration::from_secs(2)).await;
            self.requests(&["LIST"], &[resource]).await >= objects as u64 / u64::from(page_size(resource))
        })
        .await;
    }

    /// Every write that the controller's account allows, but for the Lease.
    pub async fn writes(&self) -> u64 {
        let resources = [
            "nodes",
            "pods",
            "events",
            "nodehealths",
            "noderepairs",
            "repairpools",
            "repairclusters",
            "repairrequests",
        ];
        self.requests(&["POST", "PUT", "PATCH", "APPLY", "DELETE"], &resources).await
    }

    /// The processor time that the controller has used.
    pub fn cpu(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.controller.pid())).unwrap();
        let used = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
        used.map(|used| Duration::from_nanos(used.split(' ').next().unwrap().parse().unwrap())).sum()
    }

    /// How many planning passes there have been, and their seconds in all.
    pub async fn plans(&self) -> (f64, f64) {
        let page = self.controller.metrics().await;
        let read = |name| metric_in(&page, name, &[]).unwrap();
        (read("nodemend_plan_seconds_count"), read("nodemend_plan_seconds_sum"))
    }

    /// Waits until the controller has made no pass for a second.
    pub async fn settle(&self) {
        loop {
            let before = self.plans().await;
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.plans().await == before {
                return;
            }
        }
    }
}
