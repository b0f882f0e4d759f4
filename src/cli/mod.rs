//! The command line.

mod cleanup;
mod control;
pub mod doctor;
mod inspect;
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
use crate::model::time::Period;
use crate::model::{Method, Step, text};
use crate::policy::{Policy, Share};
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
        #[command(flatten)]
        output: Output,
    },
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
    CheckConfig { file: PathBuf },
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
            Command::Explain { node, output } => inspect::explain(&client.await?, &node, output).await,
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
            Command::CheckConfig { file } => {
                print(&format!("{}: valid\n{}", file.display(), summary(&Policy::load(&file)?)))
            }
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

/// What the policy allows where, so that its author can see that it says what was meant.
fn summary(policy: &Policy) -> String {
    let rest = if policy.pools.is_empty() { "all pools" } else { "other pools" };
    let pools =
        policy.pools.iter().map(|(name, pool)| (format!("pool {name}"), pool)).chain([(rest.into(), &policy.base)]);
    let lines = pools.map(|(name, pool)| {
        let reboots =
            if pool.reboot.enabled { format!("on ({})", in_turn(&pool.reboot.methods)) } else { "off".into() };
        let restarts = if pool.restart.enabled { "on" } else { "off" };
        let mut line = format!("{name}: restarts {restarts}, reboots {reboots}");
        for step in Step::BEYOND_REBOOT.into_iter().filter(|step| pool.allows(*step)) {
            let settings = pool.step(step);
            let approval = if settings.approval { "after an approval" } else { "with no approval" };
            line += &format!(", {step} on ({}) {approval}", in_turn(settings.methods));
        }
        if pool.limits.concurrent_per_pool != Share::Nodes(1) {
            line += &format!(", {} at a time", pool.limits.concurrent_per_pool);
        }
        if pool.reboot.when_required.enabled {
            line += &format!(", also for {}", pool.reboot.when_required.file.display());
        }
        for (point, hook) in pool.hooks.all() {
            line += &format!(", {point} hook {}", hook.name);
        }
        line + if pool.dry_run { ", as a dry run\n" } else { "\n" }
    });
    lines.collect()
}

fn in_turn(methods: &[Method]) -> String {
    Vec::from_iter(methods.iter().map(ToString::to_string)).join(", then ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_of_a_policy_names_each_later_step_and_whether_it_asks_first() {
        let text = "replace: {enabled: true, methods: [karpenter]}\npools: {a: {replace: {approval: false}}}";
        assert_eq!(
            summary(&Policy::parse(text.as_bytes()).unwrap()),
            "pool a: restarts on, reboots off, replace on (karpenter) with no approval\n\
             other pools: restarts on, reboots off, replace on (karpenter) after an approval\n"
        );
    }
}
