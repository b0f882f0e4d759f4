//! The node agent: probes, restarts, and reboots on the controller's order. It talks only to the API server.

mod actions;
pub mod check;
mod cri;
mod healer;
mod host;
pub(crate) mod ladder;
pub(crate) mod mind;
pub(crate) mod probe;
mod report;
mod state;
mod systemd;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::routing::get;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::{Client, Resource};
use prometheus::{IntGaugeVec, Opts, TextEncoder};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{error, info, warn};

use self::healer::{Healer, Memory};
use self::host::Host;
use self::mind::Mind;
use self::probe::{Inputs, Prober, Reading};
use crate::api::{CLUSTER, NodeHealth, RepairCluster, RepairPool, pool_object};
use crate::cluster::{self, Access, Kind, NodeObject, watch};
use crate::config::{Policy, Watched};
use crate::fault::CRI;
use crate::period::{self, Period};
use crate::plan::Stored;
use crate::{server, service};

#[derive(clap::Args)]
pub struct Options {
    /// The policy file; it is reloaded when it changes
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The name of the Node that this runs on
    #[arg(long, value_name = "NAME")]
    node: String,
    /// Where to serve metrics and the health check
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:9797", value_parser = service::listen_address)]
    listen: SocketAddr,
    #[command(flatten)]
    host: HostRoot,
}

#[derive(clap::Args)]
struct HostRoot {
    /// The machine's root directory
    #[arg(long, value_name = "DIR", default_value = "/proc/1/root")]
    host_root: PathBuf,
}

impl HostRoot {
    fn readable(self) -> anyhow::Result<PathBuf> {
        let advice = || {
            format!(
                "cannot read {}; run as root, in a pod that is privileged and has hostPID",
                self.host_root.display()
            )
        };
        std::fs::read_dir(&self.host_root).with_context(advice)?;
        Ok(self.host_root)
    }
}

/// The end of something that ran in the background.
enum Done {
    Probe { fault: String, prober: Prober, reading: Reading, began: Timestamp },
    Restart { id: i64, result: Result<(), String> },
    Report(kube::Result<Box<NodeHealth>>),
    Rung,
}

struct Agent {
    name: String,
    client: Client,
    host: Host,
    policy: Policy,
    mind: Mind,
    saved: Memory,
    /// By fault: the probes that are not running, and when each is next due.
    resting: BTreeMap<String, (Prober, Timestamp)>,
    probing: BTreeSet<String>,
    reporting: report::Reporting,
    tasks: JoinSet<Done>,
    gauge: IntGaugeVec,
}

pub async fn run(options: Options, access: &Access) -> anyhow::Result<()> {
    let (policy_file, policy) = Watched::open(&options.config)?;
    let host = Host::new(&options.host.readable()?);
    let saved = state::load(&host);
    let mut agent = Agent {
        name: options.node,
        client: access.connect().await?,
        mind: Mind {
            boot_id: host.boot_id().context("cannot read the machine's boot ID")?,
            booted_at: host.booted_at(),
            healer: Healer::new(saved.clone()),
            ..Mind::default()
        },
        host,
        policy,
        saved,
        resting: BTreeMap::new(),
        probing: BTreeSet::new(),
        reporting: report::Reporting::default(),
        tasks: JoinSet::new(),
        gauge: IntGaugeVec::new(
            Opts::new("nodemend_agent_fault", "1 while the agent's probe finds the fault."),
            &["fault"],
        )?,
    };
    let registry = service::registry()?;
    registry.register(Box::new(agent.gauge.clone()))?;
    let scrape = async move || TextEncoder.encode_to_string(&registry.gather()).unwrap_or_default();
    let routes = Router::new().route("/metrics", get(scrape)).route("/healthz", get("ok\n"));
    let listener =
        TcpListener::bind(options.listen).await.with_context(|| format!("cannot listen on {}", options.listen))?;
    info!(node = agent.name, version = env!("CARGO_PKG_VERSION"), "agent started");
    service::never_block_on_logs();
    tokio::select! {
        () = server::serve(listener, routes, None) => Ok(()),
        ran = agent.run(edits(policy_file)) => ran,
        stopped = service::stop_signal() => Ok(stopped?),
    }
}

/// The file is read on a thread of its own, since its disk may be the one that has died.
fn edits(mut file: Watched) -> mpsc::Receiver<Policy> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(Duration::from_secs(1));
            match file.edited() {
                Some(Ok(policy)) => drop(sender.blocking_send(policy)),
                Some(Err(error)) => error!(%error, "the edited policy is refused; the last good one stays in force"),
                None => {}
            }
        }
    });
    receiver
}

impl Agent {
    async fn run(&mut self, mut edits: mpsc::Receiver<Policy>) -> anyhow::Result<()> {
        let mut nodes = watch::object::<NodeObject>(&self.client, &self.name);
        let mut healths = watch::object::<NodeHealth>(&self.client, &self.name);
        let mut clusters = watch::object::<RepairCluster>(&self.client, CLUSTER);
        let (mut pools, mut watched_pool) = (stream::pending::<Option<RepairPool>>().boxed(), None);
        let mut node_object = None;
        loop {
            // Thresholds are checked whenever a probe returns, and at least once a second while one is failing.
            let tick = if self.is_busy() { Period::seconds(1) } else { self.policy.probes.period };
            let next_probe = self.resting.values().map(|(_, due)| Period::between(period::now(), *due)).min();
            tokio::select! {
                Some(node) = nodes.next() => {
                    if node.is_none() {
                        warn!(node = self.name, "there is no such Node, so the agent does nothing");
                    }
                    node_object = node;
                }
                Some(health) = healths.next() => self.take_health(health),
                Some(pool) = pools.next() => self.mind.view.pool = Some(pool.map(|pool| pool.spec).unwrap_or_default()),
                Some(cluster) = clusters.next() => self.mind.view.cluster = Some(cluster.map(|all| all.spec).unwrap_or_default()),
                Some(policy) = edits.recv() => {
                    info!("policy reloaded");
                    self.policy = policy;
                    self.gauge.reset();
                }
                Some(done) = self.tasks.join_next() => self.take(done?),
                () = tokio::time::sleep(next_probe.unwrap_or(tick).min(tick).std()) => {}
            }
            self.mind.view.node = node_object.clone().map(|node| node.facts(&self.policy, None));
            let pool = self.mind.view.node.as_ref().map(|node| pool_object(&node.pool));
            if let Some(name) = pool.as_ref().filter(|_| pool != watched_pool) {
                (pools, self.mind.view.pool, watched_pool) = (watch::object(&self.client, name), None, pool.clone());
            }
            let now = period::now();
            self.start_probes(now);
            self.act(now);
        }
    }

    fn is_busy(&self) -> bool {
        let faults = &self.mind.view.policy(&self.policy).faults;
        self.reporting.is_behind()
            || self.mind.view.spec().is_some_and(|spec| !spec.faults.is_empty())
            || faults.keys().any(|fault| self.mind.healer.is_faulty(fault))
    }

    fn take_health(&mut self, health: Option<NodeHealth>) {
        let health = health
            .map(|health| Stored { version: cluster::version(health.meta()), value: health.facts(&self.policy, None) });
        let known = self.mind.view.health.as_ref().and_then(Option::as_ref);
        // The reply to the agent's own write may have overtaken the watch.
        if health
            .as_ref()
            .zip(known)
            .is_none_or(|(new, old)| new.version > old.version || new.value.uid != old.value.uid)
        {
            self.mind.view.health = Some(health);
        }
    }

    fn take(&mut self, done: Done) {
        match done {
            Done::Probe { fault, prober, reading, began } => {
                let message = reading.message.clone();
                if let Some(state) = self.mind.healer.observe(&fault, reading, self.policy.probes.failures, began) {
                    info!(fault, %state, "{message}");
                }
                self.gauge.with_label_values(&[&fault]).set(self.mind.healer.is_faulty(&fault).into());
                self.mind.healer.memory.learned.insert(fault.clone(), prober.learned.clone());
                self.probing.remove(&fault);
                self.resting.insert(fault, (prober, began + self.policy.probes.period));
            }
            Done::Restart { id, result } => self.mind.healer.returned(id, result, period::now()),
            Done::Report(result) => self.reported(result),
            Done::Rung => self.mind.climbing = false,
        }
    }

    fn start_probes(&mut self, now: Timestamp) {
        let (pool, period) = (self.mind.view.policy(&self.policy), self.policy.probes.period);
        self.resting.retain(|fault, _| pool.fault(fault).is_some());
        // Which units and endpoints to probe depends on the pool.
        for (fault, policy) in pool.faults.iter().filter(|(_, policy)| policy.enabled && self.mind.view.node.is_some())
        {
            // A time more than a period ahead means that the clock was set back.
            if self.resting.get(fault).is_some_and(|(_, due)| now < *due && *due <= now + period)
                || !self.probing.insert(fault.clone())
            {
                continue;
            }
            let learned = &self.mind.healer.memory.learned;
            let new = || Prober::new(learned.get(fault).cloned().unwrap_or_default());
            let mut prober = self.resting.remove(fault).map_or_else(new, |(prober, _)| prober);
            let inputs = Inputs {
                host: self.host.clone(),
                policy: policy.clone(),
                timeout: self.policy.probes.timeout,
                runtime: learned.get(CRI).and_then(|runtime| runtime.endpoint.clone()),
                node: self.mind.view.node.clone(),
            };
            let fault = fault.clone();
            self.tasks.spawn(async move {
                let reading = prober.probe(&fault, &inputs).await;
                Done::Probe { fault, prober, reading, began: now }
            });
        }
    }
}
