//! The command line.

mod token;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};
use tokio::runtime::{Builder, Runtime};
use tracing_subscriber::EnvFilter;

use crate::cluster::Access;
use crate::config::Policy;
use crate::sim::Scenario;
use crate::{agent, api, controller};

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
        crate::outbound::use_ring();
        let runtime = match self.command {
            Command::Controller(_) => Builder::new_multi_thread().worker_threads(2).enable_all().build(),
            _ => Builder::new_current_thread().enable_all().build(),
        };
        let run = |runtime: Runtime| {
            let result = runtime.block_on(self.dispatch());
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
        match self.command {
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
            Command::Crds => print(&api::definitions_yaml()?),
            Command::CheckConfig { file } => {
                print(&format!("{}: valid\n{}", file.display(), summary(&Policy::load(&file)?)))
            }
        }
    }
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<()> {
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
        let methods: Vec<_> = pool.reboot.methods.iter().map(ToString::to_string).collect();
        let reboots = if pool.reboot.enabled { format!("on ({})", methods.join(", then ")) } else { "off".into() };
        let restarts = if pool.restart.enabled { "on" } else { "off" };
        format!("{name}: restarts {restarts}, reboots {reboots}{}\n", if pool.dry_run { ", as a dry run" } else { "" })
    });
    lines.collect()
}
