//! The emulated machines, and the HTTP server that stands for them.
//!
//! `GET /NODE/metrics` is the node's NPD. `POST /NODE/CONDITION` breaks or cures it.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{get, post},
};

use super::{
    api::{Api, NODES, text},
    kubelet::Kubelet,
    machine::{Condition, Machine},
    net::{self, Task},
};

#[derive(Clone, Default)]
pub struct Machines(Arc<Mutex<BTreeMap<String, (Machine, Task)>>>);

impl Machines {
    pub fn get(&self, node: &str) -> Option<Machine> {
        Some(self.0.lock().unwrap().get(node)?.0.clone())
    }

    async fn add(&self, api: &Api, node: &str, pool: &str, provider_id: &str) -> Machine {
        let machine = Machine::new();
        let kubelet = Kubelet::start(api, node, pool, provider_id, &machine).await;
        self.0.lock().unwrap().insert(node.into(), (machine.clone(), kubelet));
        machine
    }

    /// Takes the machine and its Node away, and adds `NODE-new` to its pool.
    pub async fn replace(&self, api: &Api, node: &str) {
        self.0.lock().unwrap().remove(node);
        let old = api.get(NODES, node).await;
        api.delete(NODES, node).await;
        // A Node's creation time is cut to the second, and must be later than the order.
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        let (new, pool) = (format!("{node}-new"), text(&old["metadata"]["labels"]["nodemend.io/pool"]));
        self.add(api, &new, pool, &format!("lab://{new}")).await;
    }

    pub fn names(&self) -> Vec<String> {
        self.0.lock().unwrap().keys().cloned().collect()
    }
}

pub struct Fleet {
    pub addr: SocketAddr,
    pub machines: Machines,
    pub(super) api: Api,
    _server: Task,
}

impl Fleet {
    pub async fn start(api: &Api) -> Self {
        let machines = Machines::default();
        let routes = Router::new()
            .route("/{node}/metrics", get(metrics))
            .route("/{node}/{condition}", post(set_condition))
            .with_state(machines.clone());
        let (addr, _server) = net::serve(routes).await;
        Self { addr, machines, api: api.clone(), _server }
    }

    /// Joins a healthy machine to the cluster.
    pub async fn add(&self, node: &str, pool: &str) -> Machine {
        self.add_instance(node, pool, &format!("lab://{node}")).await
    }

    /// Stops the machine's kubelet, and leaves its Node as it is.
    pub fn remove(&self, node: &str) {
        self.machines.0.lock().unwrap().remove(node);
    }

    pub async fn add_instance(&self, node: &str, pool: &str, provider_id: &str) -> Machine {
        self.machines.add(&self.api, node, pool, provider_id).await
    }
}

async fn metrics(State(machines): State<Machines>, Path(node): Path<String>) -> Result<&'static str, StatusCode> {
    let machine = machines.get(&node).ok_or(StatusCode::NOT_FOUND)?;
    machine.npd_metrics().ok_or(StatusCode::SERVICE_UNAVAILABLE)
}

async fn set_condition(
    State(machines): State<Machines>,
    Path((node, condition)): Path<(String, Condition)>,
) -> Result<String, (StatusCode, &'static str)> {
    let machine = machines.get(&node);
    let machine = machine.ok_or((StatusCode::NOT_FOUND, "no such node\n"))?;
    machine.set(condition);
    Ok(format!("{node} is now {condition:?}\n"))
}
