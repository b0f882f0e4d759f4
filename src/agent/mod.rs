//! The node agent: probes, restarts, and reboots on the controller's order. It talks only to the API server.

mod actions;
pub(crate) mod agent_core;
pub mod check;
pub(crate) mod clock;
mod cri;
mod dbus;
mod feed;
mod host;
mod journal;
pub mod link;
mod logs;
mod policy;
pub(crate) mod probe;
mod probing;
pub(crate) mod reboot;
mod report;
mod required;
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
use kube::{Client, Resource};
use prometheus::{IntGaugeVec, Opts, TextEncoder};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tracing::{info, warn};

use self::agent_core::AgentCore;
use self::clock::Moment;
pub use self::feed::Sighting;
use self::host::Host;
use self::link::{Link, News};
use self::policy::Source;
use self::probe::{ApiServer, Writer};
use self::probing::{Probed, Probing};
use self::reboot::RebootMechanism;
pub use self::reserve::runtime;
use self::restart_tracker::{RestartEnd, RestartTracker};
use self::state::Memory;
use crate::api::{AgentReport, NodeHealth, RepairCluster, pool_object};
use crate::k8s::{self, Access, Kind, NodeObject};
use crate::model::time::Period;
use crate::model::{LogExcerpt, Versioned};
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
    Report { current: kube::Result<Box<NodeHealth>>, written: Option<Box<AgentReport>> },
    RebootMechanism { mechanism: RebootMechanism, failed: bool },
    RequiredFile(Option<bool>),
    Logs(Box<LogExcerpt>),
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
    looking: required::Looking,
    is_reading_logs: bool,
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
        looking: required::Looking::default(),
        is_reading_logs: false,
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
        let mut link = Link::open(&self.client, &self.name);
        let mut node_object = None;
        loop {
            // Thresholds are checked whenever a probe returns, and at least once a second while one is failing.
            let tick = if self.is_busy() { Period::seconds(1) } else { self.policy.probes.period };
            let next_probe = self.until_next_probe();
            tokio::select! {
                news = link.next() => self.take_news(news, &mut node_object, &mut source),
                Some(policy) = source.next_edit() => self.take_policy(policy),
                Some(done) = self.tasks.join_next() => self.take(done?),
                () = tokio::time::sleep(next_probe.unwrap_or(tick).min(tick).std()) => {}
            }
            let view = &mut self.agent_core.view;
            view.node = node_object.clone().filter(|_| self.has_policy).map(|node| node.facts(&self.policy, None));
            if view.node.as_ref().is_some_and(|node| link.set_pool(&pool_object(&node.pool))) {
                view.pool = None;
            }
            // Without its Node, its policy or its pauses, the agent watches for them to come.
            let has_all = view.node.is_some() && view.pool.is_some() && view.cluster.is_some();
            let is_lacking = !has_all && !link.is_catching_up();
            link.set_alert(is_lacking || self.agent_core.may_soon_act());
            self.agent_core.view.is_catching_up = link.is_catching_up();
            if self.has_policy {
                let now = Moment::now();
                self.start_probes(now);
                self.look_for_required_file(now);
                self.read_logs();
                self.act(now);
            }
        }
    }

    /// An object that cannot be decoded counts as not read, and the agent then does nothing.
    fn take_news(&mut self, news: News, node_object: &mut Option<NodeObject>, source: &mut Source) {
        use Sighting::{Absent, NoAnswer, Present, Unreadable};
        let view = &mut self.agent_core.view;
        match news {
            News::Node(NoAnswer) | News::Health(NoAnswer) | News::Pool(NoAnswer) | News::Cluster(NoAnswer) => {}
            News::Node(Present(node)) => *node_object = Some(*node),
            News::Node(Unreadable) => *node_object = None,
            News::Node(Absent) => {
                warn!(node = self.name, "there is no such Node, so the agent does nothing");
                *node_object = None;
            }
            News::Health(Present(health)) if self.reporting.has_overtaken(&health) => {}
            News::Health(Present(health)) => self.take_health(*health),
            News::Health(Absent) => view.health = Some(None),
            News::Health(Unreadable) => view.health = None,
            News::Pool(Present(pool)) => view.pool = Some(pool.spec),
            News::Pool(Absent) => view.pool = Some(Default::default()),
            News::Pool(Unreadable) => view.pool = None,
            News::Cluster(Present(cluster)) => self.take_cluster(Some(*cluster), source),
            News::Cluster(Absent) => self.take_cluster(None, source),
            News::Cluster(Unreadable) => view.cluster = None,
        }
    }

    fn take_cluster(&mut self, cluster: Option<RepairCluster>, source: &mut Source) {
        if let Some(policy) = source.published(cluster.as_ref()) {
            self.take_policy(policy);
        }
        self.agent_core.view.cluster = Some(cluster.map(|cluster| cluster.spec).unwrap_or_default());
    }

    fn is_busy(&self) -> bool {
        let faults = &self.agent_core.view.policy(&self.policy).faults;
        self.reporting.is_behind()
            || self.agent_core.view.spec().is_some_and(|spec| !spec.faults.is_empty())
            || faults.keys().any(|fault| self.agent_core.restart_tracker.is_faulty(fault))
    }

    fn take_health(&mut self, health: NodeHealth) {
        let health = Versioned { version: k8s::version(health.meta()), value: health.facts(&self.policy, None) };
        self.agent_core.view.health = Some(Some(health));
    }

    fn take(&mut self, done: Done) {
        match done {
            Done::Probe(probed) => self.take_reading(*probed),
            Done::Restart { id, end, evidence } => {
                self.agent_core.restart_tracker.returned(id, end, evidence, Moment::now())
            }
            Done::Report { current, written } => self.reported(current, written),
            Done::RebootMechanism { mechanism, failed: true } => self.agent_core.mechanism_failed(mechanism),
            Done::RebootMechanism { .. } => {}
            Done::RequiredFile(exists) => self.take_required_file(exists),
            Done::Logs(excerpt) => self.take_logs(*excerpt),
        }
    }

    fn api_server(&self) -> ApiServer {
        ApiServer(self.client.clone())
    }
}
