//! A fleet of idle agents in this process. Each has its own client, and so its own connections.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Api, Client,
    runtime::{WatchStreamExt, watcher},
};
use nodemend::{
    agent::{
        Sighting,
        link::{Link, News},
    },
    api::{CLUSTER, NodeHealth, RepairCluster, RepairPool},
    k8s::{Access, Kind, NodeObject},
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use testkit::net::Task;

use crate::{objects::node_name, scale::pool_name};

/// As when a DaemonSet rolls out.
const BETWEEN_STARTS: Duration = Duration::from_millis(20);
/// The first release's fleet holds 8,000 connections.
const OPEN_FILES: u64 = 10_000;

pub fn allow_enough_sockets() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    assert!(maximum.is_none_or(|limit| limit >= OPEN_FILES), "the fleet needs `ulimit -Hn` of {OPEN_FILES} or more");
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}

#[derive(Default)]
pub struct Counts {
    /// Agents that have their `NodeHealth`, and have not lost the API server since.
    pub connected: AtomicUsize,
    /// Objects that arrived in a version that their agent did not have yet.
    pub changes: AtomicUsize,
}

pub struct Agents {
    pub counts: Arc<Counts>,
    _tasks: Vec<Task>,
}

impl Agents {
    pub async fn start<F: Future<Output = ()> + Send + 'static>(
        nodes: impl Iterator<Item = usize>,
        kubeconfig: &Path,
        agent: fn(Client, usize, Arc<Counts>) -> F,
    ) -> Self {
        let (counts, mut tasks) = (Arc::<Counts>::default(), Vec::new());
        for index in nodes {
            let client = Access { kubeconfig: Some(kubeconfig.into()), context: None }.connect().await.unwrap();
            tasks.push(Task::spawn(agent(client, index, counts.clone())));
            tokio::time::sleep(BETWEEN_STARTS).await;
        }
        Self { counts, _tasks: tasks }
    }

    pub fn connected(&self) -> usize {
        self.counts.connected.load(Ordering::Relaxed)
    }
}

/// The agent's own [`Link`], on a node whose probes all pass.
pub async fn today(client: Client, index: usize, counts: Arc<Counts>) {
    let (mut link, mut is_connected) = (Link::open(&client, &node_name(index)), false);
    link.set_pool(&pool_name(index));
    let mut versions = [None, None, None, None];
    loop {
        let (place, version) = match link.next().await {
            News::Health(Sighting::Present(health)) => {
                counts.connected.fetch_add(usize::from(!is_connected), Ordering::Relaxed);
                is_connected = true;
                (0, health.metadata.resource_version)
            }
            News::Health(_) => {
                counts.connected.fetch_sub(usize::from(is_connected), Ordering::Relaxed);
                is_connected = false;
                continue;
            }
            News::Node(Sighting::Present(node)) => (1, kube::ResourceExt::resource_version(&*node)),
            News::Pool(Sighting::Present(pool)) => (2, pool.metadata.resource_version),
            News::Cluster(Sighting::Present(cluster)) => (3, cluster.metadata.resource_version),
            _ => continue,
        };
        counts.changes.fetch_add(usize::from(versions[place] != version), Ordering::Relaxed);
        versions[place] = version;
    }
}

/// The four watches that an agent of the first release holds.
pub async fn first_release(client: Client, index: usize, counts: Arc<Counts>) {
    async fn watch<K: Kind>(client: &Client, name: &str, counts: &Counts) {
        let config = watcher::Config::default().fields(&format!("metadata.name={name}")).timeout(120);
        let mut events = watcher(Api::<K>::all(client.clone()), config).default_backoff().boxed();
        while let Some(event) = events.next().await {
            let is_listed = matches!(event, Ok(watcher::Event::InitDone)) && K::kind(&()) == "NodeHealth";
            counts.connected.fetch_add(usize::from(is_listed), Ordering::Relaxed);
            counts.changes.fetch_add(usize::from(matches!(event, Ok(watcher::Event::Apply(_)))), Ordering::Relaxed);
        }
    }
    let (node, pool) = (node_name(index), pool_name(index));
    tokio::join!(
        watch::<NodeObject>(&client, &node, &counts),
        watch::<NodeHealth>(&client, &node, &counts),
        watch::<RepairPool>(&client, &pool, &counts),
        watch::<RepairCluster>(&client, CLUSTER, &counts),
    );
}
