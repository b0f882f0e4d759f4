//! `nodemend backtest`: finds the faults in Prometheus' history, and replays them through the real planner.

mod alerts;
mod cluster;
mod coverage;
mod episode;
mod history;
mod queries;
mod replay;
mod report;
mod rules;

use std::path::PathBuf;

use anyhow::{Context, ensure};

use self::cluster::Cluster;
use self::history::History;
use self::queries::Queries;
pub use self::report::Report;
use crate::k8s::Access;
use crate::model::ids::is_label_name;
use crate::model::time::{self, Period};
use crate::policy::{Policy, Prometheus};

#[derive(clap::Args)]
pub struct Options {
    /// The policy file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Prometheus, Thanos, Mimir or VictoriaMetrics, with any path that comes before /api/v1
    #[arg(long, value_name = "URL")]
    prometheus: String,
    /// How far back to begin
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    since: Period,
    /// A file that holds its bearer token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A PEM file of the authorities to trust for it, in place of the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The tenant, for Mimir or Thanos
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Where it holds several clusters: a label that this cluster's series have; it may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    match_label: Vec<(String, String)>,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| is_label_name(name));
    let (name, value) = pair.ok_or("write one like `cluster=prod`")?;
    Ok((name.into(), value.trim_matches('"').into()))
}

pub async fn run(options: Options, access: &Access) -> anyhow::Result<Report> {
    let Options { config, prometheus: url, since, token_file, ca_file, tenant, match_label } = options;
    ensure!(since >= Period::minutes(1), "--since is under a minute; write one like `30d`");
    let policy = Policy::load(&config)?;
    // The policy's own settings are the controller's. Its token must not go to whichever server is named here.
    let (tenant, match_labels) = (tenant.unwrap_or_default(), match_label.into_iter().collect());
    let settings = Prometheus { url, token_file, ca_file, tenant, match_labels };
    let queries = Queries::open(&settings).await.context("cannot use --prometheus")?;
    let cluster = Cluster::read(access, &policy).await?;

    let now = time::now();
    let mut history = History::read(&queries, &policy, &cluster, [now - since, now]).await?;
    let totals = replay::run(&policy, &cluster, &mut history)?;
    Ok(Report::new(&policy, &cluster, history, totals))
}
