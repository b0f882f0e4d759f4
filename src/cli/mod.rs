//! The command line.

mod check_config;
mod cleanup;
mod control;
pub mod doctor;
mod inspect;
pub mod report;
mod request;
pub mod status;
mod token;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use tokio::runtime::{Builder, Runtime};
use tracing_subscriber::EnvFilter;

use self::control::Operator;
use self::inspect::Output;
use crate::agent;
use crate::api;
use crate::backtest;
use crate::controller;
use crate::k8s::Access;
use crate::model::text;
use crate::model::time::Period;
use crate::policy::Policy;
use crate::sim::Scenario;

/// Heals broken Kubernetes nodes
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How log lines are written; RUST_LOG sets the level
    #[arg(long, global = true, value_enum, default_value = "plain")]
    log_format: LogFormat,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Plain,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Show the pools, the open faults and the repairs
    Status {
        /// Show it again every few seconds
        #[arg(short, long)]
        watch: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Say why a node was repaired or why it has not been, and what happens next
    Explain {
        #[arg(value_parser = node_name)]
        node: String,
        /// Show the kernel's and the unit's last lines, from before each step
        #[arg(long)]
        evidence: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Say what the repairs of a period have cured, what they have cost, and which nodes keep failing
    Report(report::Options),
    /// Check the whole chain from NPD to the reboot methods, and say how to fix each break
    Doctor {
        #[command(flatten)]
        monitoring: doctor::Monitoring,
        #[command(flatten)]
        output: Output,
    },
    /// Drain, reboot, power-cycle, reset or replace nodes, a few at a time and within every limit
    Request(request::Options),
    /// Cancel a request, or put a node back in service
    Cancel(request::CancelOptions),
    /// Hold every action, and call off repairs that have not reached their reboot
    Pause {
        #[command(flatten)]
        scope: control::Scope,
        /// End the pause after this long, such as 2h
        #[arg(long = "for", value_name = "DURATION")]
        duration: Option<Period>,
        /// Why, for whoever finds it paused
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// End a pause
    Resume(control::Scope),
    /// Free a pool from a failed repair; the failed node stays marked
    Unblock { pool: String },
    /// Allow a node one more repair after a failure, whatever its cooldown and the daily limits say
    Retry {
        #[arg(value_parser = node_name)]
        node: String,
    },
    /// Let a node's reboot, or the later step that it waits at, go ahead
    Approve {
        #[arg(value_parser = node_name)]
        node: String,
    },
    /// Pause, end every repair, withdraw its orders and remove its marks; it needs no controller
    Cleanup {
        /// Only this node
        #[arg(long, value_parser = node_name)]
        node: Option<String>,
        /// Only say what would be done
        #[arg(long)]
        dry_run: bool,
    },
    /// Take alerts, and repair nodes
    Controller(controller::Options),
    /// Probe this node, and restart what has failed
    Agent(agent::Options),
    /// Run the agent's probes once on this machine
    Check(agent::check::Options),
    /// Print the CustomResourceDefinitions as YAML
    Crds,
    /// Check a policy file, and name the key, the line and the fix of a mistake
    CheckConfig(check_config::Options),
    /// Show what a policy would do about the faults in a scenario, with no cluster
    Simulate {
        /// The policy file
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// A YAML file of pools, faults and what cures each
        scenario: PathBuf,
    },
    /// Show what a policy would have done about the faults in Prometheus' history; it changes nothing
    Backtest {
        #[command(flatten)]
        options: backtest::Options,
        #[command(flatten)]
        output: Output,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Put a random webhook token in a Secret that has none
    #[command(hide = true)]
    InitToken(token::Options),
}

impl Cli {
    pub fn run(self) -> ExitCode {
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,kube=off,nodemend=info".into());
        let log = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        match self.log_format {
            LogFormat::Plain => log.with_ansi(std::io::stderr().is_terminal()).init(),
            LogFormat::Json => log.json().flatten_event(true).init(),
        }
        crate::net::outbound::use_ring();
        crate::service::return_freed_memory();
        let runtime = match self.command {
            Command::Controller(_) => Builder::new_multi_thread().worker_threads(2).enable_all().build(),
            Command::Agent(_) => agent::runtime(),
            _ => Builder::new_current_thread().enable_all().build(),
        };
        let run = |runtime: Runtime| {
            let result = runtime.block_on(Box::pin(self.dispatch()));
            // A write that is stuck on a dead disk must not keep the process from ending.
            runtime.shutdown_background();
            result
        };
        match runtime.map_err(Into::into).and_then(run) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                eprintln!("nodemend: {error:#}");
                ExitCode::FAILURE
            }
        }
    }

    async fn dispatch(self) -> anyhow::Result<()> {
        let client = self.access.connect();
        match self.command {
            Command::Status { watch, output } => inspect::status(&client.await?, watch, output).await,
            Command::Explain { node, evidence, output } => {
                inspect::explain(&client.await?, &node, evidence, output).await
            }
            Command::Report(options) => print(&report::run(&client.await?, options).await?),
            Command::Doctor { monitoring, output } => inspect::doctor(&client.await?, monitoring, output).await,
            Command::Pause { scope, duration, reason } => {
                Operator::new(client.await?).await.pause(&scope, duration, reason).await
            }
            Command::Request(options) => request::request(&Operator::new(client.await?).await, options).await,
            Command::Cancel(options) => request::cancel(&Operator::new(client.await?).await, options).await,
            Command::Resume(scope) => Operator::new(client.await?).await.resume(&scope).await,
            Command::Unblock { pool } => Operator::new(client.await?).await.unblock(&pool).await,
            Command::Retry { node } => Operator::new(client.await?).await.retry(&node).await,
            Command::Approve { node } => Operator::new(client.await?).await.approve(&node).await,
            Command::Cleanup { node, dry_run } => {
                cleanup::run(&Operator::new(client.await?).await, node, dry_run).await
            }
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "nodemend", &mut script);
                print(&String::from_utf8(script)?)
            }
            Command::Controller(options) => controller::run(options, &self.access).await,
            Command::Agent(options) => agent::run(options, &self.access).await,
            Command::Check(options) => {
                let (table, failed) = agent::check::run(options).await?;
                print(&table)?;
                anyhow::ensure!(!failed, "a probe failed");
                Ok(())
            }
            Command::InitToken(options) => token::run(options, &self.access).await,
            Command::Simulate { config, scenario } => {
                let policy = Policy::load(&config)?;
                print(&Scenario::load(&scenario, &policy)?.run(policy))
            }
            Command::Backtest { options, output } => {
                print(&output.render(&backtest::run(options, &self.access).await?)?)
            }
            Command::Crds => print(&api::definitions_yaml()?),
            Command::CheckConfig(options) => print(&check_config::run(options)?),
        }
    }
}

/// Also as `kubectl get -o name` prints it.
fn node_name(text: &str) -> Result<String, &'static str> {
    let name = text.strip_prefix("node/").unwrap_or(text).to_ascii_lowercase();
    if crate::model::ids::is_node_name(&name) { Ok(name) } else { Err("write a name that `kubectl get nodes` shows") }
}

/// Text from the cluster stays text. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    let text = text.replace(|c| text::steers(c) && c != '\n', " ");
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
