//! The node agent: probes, restarts, and reboots on the controller's order. It talks only to the API server.

mod actions;
pub(crate) mod agent_core;
pub mod check;
pub(crate) mod clock;
mod cri;
mod dbus;
mod host;
mod journal;
mod policy;
pub(crate) mod probe;
mod probing;
pub(crate) mod reboot;
mod report;
mod reserve;
mod restart;
pub(crate) mod restart_tracker;
mod state;
mod systemd;
pub(crate) mod track;
mod view;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use axum::Router;
use axum::routing::get;
use futures::{StreamExt, stream};
use kube::{Client, Resource};
use prometheus::{IntGaugeVec, Opts, TextEncoder};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tracing::{info, warn};

use self::agent_core::AgentCore;
use self::clock::Moment;
use self::host::Host;
use self::policy::Source;
use self::probe::{ApiServer, Writer};
use self::probing::{Probed, Probing};
use self::reboot::RebootMechanism;
pub use self::reserve::runtime;
use self::restart_tracker::{RestartEnd, RestartTracker};
use self::state::Memory;
use crate::api::{CLUSTER, NodeHealth, RepairCluster, RepairPool, pool_object};
use crate::k8s::{self, Access, Kind, NodeObject, watch};
use crate::model::Versioned;
use crate::model::time::Period;
use crate::net::server;
use crate::policy::Policy;
use crate::service;

#[derive(clap::Args)]
pub struct Options {
    /// A policy file, which is reloaded when it changes [default: the policy that the controller publishes]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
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
    Probe(Box<Probed>),
    Restart { id: i64, end: RestartEnd, evidence: Vec<String> },
    Report { current: kube::Result<Box<NodeHealth>>, wrote: bool },
    RebootMechanism { mechanism: RebootMechanism, failed: bool },
}

struct Agent {
    name: String,
    client: Client,
    host: Host,
    writer: Writer,
    policy: Policy,
    /// Until this is true, `policy` is the built-in one and the agent does nothing.
    has_policy: bool,
    agent_core: AgentCore,
    saved: Memory,
    probing: Probing,
    reporting: report::Reporting,
    tasks: JoinSet<Done>,
    gauge: IntGaugeVec,
}

pub async fn run(options: Options, access: &Access) -> anyhow::Result<()> {
    let source = options.config.as_deref().map_or(Ok(Source::Controller(None)), Source::file)?;
    let host = Host::new(&options.host.readable()?);
    let saved = state::load(&host);
    let mut agent = Agent {
        name: options.node,
        client: access.connect().await?,
        agent_core: AgentCore {
            boot_id: host.boot_id().context("cannot read the machine's boot ID")?.into(),
            booted_at: host.booted_at(),
            lacks_signal: !host.allows_signal(),
            lacks_sysrq: !host.allows_sysrq(),
            restart_tracker: RestartTracker::new(saved.clone()),
            ..AgentCore::default()
        },
        host,
        writer: Writer::start().context("cannot start a thread")?,
        policy: Policy::built_in(),
        has_policy: false,
        saved,
        probing: Probing::default(),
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
        ran = agent.run(source) => ran,
        stopped = service::stop_signal() => Ok(stopped?),
    }
}

impl Agent {
    async fn run(&mut self, mut source: Source) -> anyhow::Result<()> {
        let mut nodes = watch::object::<NodeObject>(&self.client, &self.name);
        let mut healths = watch::object::<NodeHealth>(&self.client, &self.name);
        let mut clusters = watch::object::<RepairCluster>(&self.client, CLUSTER);
        let (mut pools, mut watched_pool) = (stream::pending::<Option<RepairPool>>().boxed(), None);
        let mut node_object = None;
        loop {
            // Thresholds are checked whenever a probe returns, and at least once a second while one is failing.
            let tick = if self.is_busy() { Period::seconds(1) } else { self.policy.probes.period };
            let next_probe = self.until_next_probe();
            tokio::select! {
                Some(node) = nodes.next() => {
                    if node.is_none() {
                        warn!(node = self.name, "there is no such Node, so the agent does nothing");
                    }
                    node_object = node;
                }
                Some(health) = healths.next() => self.take_health(health),
                Some(pool) = pools.next() => self.agent_core.view.pool = Some(pool.map(|pool| pool.spec).unwrap_or_default()),
                Some(cluster) = clusters.next() => {
                    if let Some(policy) = source.published(cluster.as_ref()) {
                        self.take_policy(policy);
                    }
                    self.agent_core.view.cluster = Some(cluster.map(|all| all.spec).unwrap_or_default());
                }
                Some(policy) = source.next_edit() => self.take_policy(policy),
                Some(done) = self.tasks.join_next() => self.take(done?),
                () = tokio::time::sleep(next_probe.unwrap_or(tick).min(tick).std()) => {}
            }
            if !self.has_policy {
                continue;
            }
            self.agent_core.view.node = node_object.clone().map(|node| node.facts(&self.policy, None));
            let pool = self.agent_core.view.node.as_ref().map(|node| pool_object(&node.pool));
            if let Some(name) = pool.as_ref().filter(|_| pool != watched_pool) {
                (pools, self.agent_core.view.pool, watched_pool) =
                    (watch::object(&self.client, name), None, pool.clone());
            }
            let now = Moment::now();
            self.start_probes(now);
            self.act(now);
        }
    }

    fn is_busy(&self) -> bool {
        let faults = &self.agent_core.view.policy(&self.policy).faults;
        self.reporting.is_behind()
            || self.agent_core.view.spec().is_some_and(|spec| !spec.faults.is_empty())
            || faults.keys().any(|fault| self.agent_core.restart_tracker.is_faulty(fault))
    }

    fn take_health(&mut self, health: Option<NodeHealth>) {
        let health = health
            .map(|health| Versioned { version: k8s::version(health.meta()), value: health.facts(&self.policy, None) });
        let known = self.agent_core.view.health.as_ref().and_then(Option::as_ref);
        // The reply to the agent's own write may have overtaken the watch.
        if health
            .as_ref()
            .zip(known)
            .is_none_or(|(new, old)| new.version > old.version || new.value.uid != old.value.uid)
        {
            self.agent_core.view.health = Some(health);
        }
    }

    fn take(&mut self, done: Done) {
        match done {
            Done::Probe(probed) => self.take_reading(*probed),
            Done::Restart { id, end, evidence } => {
                self.agent_core.restart_tracker.returned(id, end, evidence, Moment::now())
            }
            Done::Report { current, wrote } => self.reported(current, wrote),
            Done::RebootMechanism { mechanism, failed: true } => self.agent_core.mechanism_failed(mechanism),
            Done::RebootMechanism { .. } => {}
        }
    }

    fn api_server(&self) -> ApiServer {
        ApiServer(self.client.clone())
    }
}
