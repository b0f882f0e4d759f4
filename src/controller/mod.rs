//! The controller: keeps a snapshot of the cluster, runs the planner when something changes, and carries out its steps.

mod alertmanager;
mod cache;
mod execute;
mod http;
mod leader;
mod metrics;
mod pages;
mod pods;
mod polling;
mod problems;
mod prometheus;
mod publish_status;
mod run_loop;
mod shared_reads;
mod status;
mod unlisted;
mod wake_agents;
mod watches;
mod webhook;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::Context as _;
use kube::Client;
use tokio::net::TcpListener;
use tokio::sync::{Notify, mpsc};
use tracing::{error, info};

use self::cache::Cache;
use self::metrics::Metrics;
use self::shared_reads::SharedReads;
use self::webhook::{MemoryBudget, Tokens};
use crate::api::ControllerStatus;
use crate::k8s::job::Jobs;
use crate::k8s::{Access, event};
use crate::net::server::{self, Tls};
use crate::plan::Event;
use crate::policy::{Policy, Watched};
use crate::service;

const EVENT_QUEUE: usize = 256;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("auth").required(true).args(["token_file", "insecure_no_auth"])))]
pub struct Options {
    /// The policy file; it is reloaded when it changes
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Where to serve the webhook, metrics and health checks
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:8080", value_parser = service::listen_address)]
    listen: SocketAddr,
    /// The namespace that holds the leader Lease [default: the kubeconfig's or the pod's]
    #[arg(long, value_name = "NS")]
    namespace: Option<String>,
    /// A file with the webhook's bearer token; while rotating, one token a line
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Take notifications from anyone who can reach the port
    #[arg(long)]
    insecure_no_auth: bool,
    /// Serve HTTPS with this PEM certificate chain; it is reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// That certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_key_file: Option<PathBuf>,
}

/// What the controller's tasks share.
struct Context {
    client: Client,
    namespace: String,
    cache: Mutex<Cache>,
    shared_reads: SharedReads,
    /// Wakes the planner.
    wake: Notify,
    /// Makes the Node watch start over, since what is kept of a Node depends on the policy.
    reread_nodes: Notify,
    leading: AtomicBool,
    /// No other replica holds the Lease either.
    is_unled: AtomicBool,
    /// Makes the election give up the Lease for a moment.
    hand_over: Notify,
    tokens: Tokens,
    memory_budget: MemoryBudget,
    metrics: Metrics,
    events: mpsc::Sender<Event>,
    /// What this replica would say of itself as the leader.
    own_status: Mutex<ControllerStatus>,
    first_notification_at: OnceLock<jiff::Timestamp>,
    status_pages: status::Pages,
    metrics_page: pages::SharedPage,
}

impl Context {
    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn own_status(&self) -> MutexGuard<'_, ControllerStatus> {
        self.own_status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn jobs(&self) -> Jobs {
        Jobs { client: self.client.clone(), own_namespace: self.namespace.clone() }
    }

    fn policy(&self) -> Arc<Policy> {
        self.cache().policy.clone()
    }
}

pub async fn run(options: Options, access: &Access) -> anyhow::Result<()> {
    let (policy_file, policy) = Watched::open(&options.config)?;
    let tokens = Tokens::open(options.token_file)?;
    let tls = options.tls_cert_file.zip(options.tls_key_file).map(|(cert, key)| Tls::open(cert, key)).transpose()?;
    let client = access.connect().await?;
    let listener =
        TcpListener::bind(options.listen).await.with_context(|| format!("cannot listen on {}", options.listen))?;
    let address = listener.local_addr()?;
    info!(%address, version = env!("CARGO_PKG_VERSION"), "controller started");

    let (events, queued_events) = mpsc::channel(EVENT_QUEUE);
    let namespace = options.namespace.unwrap_or_else(|| client.default_namespace().into());
    let own_status = ControllerStatus {
        version: env!("CARGO_PKG_VERSION").into(),
        namespace: namespace.clone(),
        policy: policy_file.outline(),
        agent_policy: policy_file.agents_part(),
        ..ControllerStatus::default()
    };
    let context = Arc::new(Context {
        namespace,
        client,
        cache: Mutex::new(Cache::new(policy)),
        shared_reads: SharedReads::default(),
        wake: Notify::new(),
        reread_nodes: Notify::new(),
        leading: AtomicBool::new(false),
        is_unled: AtomicBool::new(false),
        hand_over: Notify::new(),
        tokens,
        memory_budget: MemoryBudget::default(),
        metrics: Metrics::new()?,
        events,
        own_status: Mutex::new(own_status),
        first_notification_at: OnceLock::new(),
        status_pages: status::Pages::default(),
        metrics_page: pages::SharedPage::default(),
    });
    let election = leader::Election::new(context.clone(), address.port());

    // None of these ends. If one does, it has panicked, and a restart is safer than limping on.
    let mut tasks = tokio::task::JoinSet::new();
    watches::spawn(&context, &mut tasks);
    tasks.spawn(publish(context.clone(), queued_events));
    tasks.spawn(publish_status::run(context.clone()));
    tasks.spawn(wake_agents::run(context.clone()));
    tasks.spawn(polling::run(context.clone()));
    tasks.spawn(reload(context.clone(), policy_file));
    tasks.spawn(run_loop::run(context.clone()));
    tasks.spawn(server::serve(listener, http::routes(context.clone()), tls));
    tokio::select! {
        ended = tasks.join_next() => anyhow::bail!("a task of the controller stopped: {ended:?}"),
        () = election.run() => {}
        stopped = service::stop_signal() => stopped?,
    }
    tasks.shutdown().await;
    election.resign().await;
    info!("controller stopped");
    Ok(())
}

async fn publish(context: Arc<Context>, mut queue: mpsc::Receiver<Event>) {
    while let Some(next) = queue.recv().await {
        event::on_node(&context.client, next).await;
    }
}

async fn reload(context: Arc<Context>, mut file: Watched) {
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        context.tokens.reload();
        let Some(edit) = file.edited() else { continue };
        context.metrics.config_valid.set(edit.is_ok().into());
        let mut own = context.own_status();
        match edit {
            Ok(policy) => {
                own.policy = file.outline();
                own.agent_policy = file.agents_part();
                own.policy_error.clear();
                drop(own);
                info!("policy reloaded");
                context.cache().set_policy(policy);
                context.reread_nodes.notify_one();
            }
            Err(error) => {
                own.policy_error = crate::model::text::clip(&error.to_string(), 500);
                error!(%error, "the edited policy is refused; the last good one stays in force");
            }
        }
    }
}
