//! The commands that only look: `status`, `explain` and `doctor`.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use kube::Client;
use serde::Serialize;

use super::print;
use crate::cli::doctor;
use crate::cli::status::{self, Explanation, RECENT, Status};
use crate::k8s::Reading;
use crate::model::time;
use crate::plan::{Index, Key};

const WATCH_EVERY: Duration = Duration::from_secs(2);
const REPAIRS_EXPLAINED: usize = 5;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// How to print it
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Output {
    pub fn render(self, shown: &(impl Display + Serialize)) -> anyhow::Result<String> {
        Ok(if self.output == Format::Json { serde_json::to_string_pretty(shown)? + "\n" } else { shown.to_string() })
    }
}

async fn warnings(reading: &Reading, node: Option<&str>) -> Vec<String> {
    let mut warnings = status::warnings(reading.controller.as_ref(), reading.is_led().await, &reading.snapshot, node);
    let unknown = |why| {
        format!(
            "The defaults are assumed, as the controller's policy cannot be read ({why}); use its version of nodemend"
        )
    };
    warnings.extend(reading.policy_unknown.as_ref().map(unknown));
    warnings
}

pub async fn status(client: &Client, watch: bool, output: Output) -> anyhow::Result<()> {
    let read = async || {
        let reading = Reading::with_nodes(client, None).await?;
        let (records, warnings) = (reading.records(None, RECENT).await?, warnings(&reading, None).await);
        let (policy, snapshot) = (&reading.policy, &reading.snapshot);
        let mut status = Status::new(policy, snapshot, &Index::of(snapshot), records, warnings, time::now());
        status.ignored_alerts = reading.controller.map(|it| it.ignored_alerts).unwrap_or_default();
        output.render(&status)
    };
    if !watch {
        return print(&read().await?);
    }
    loop {
        let (began, shown, mut out) = (Instant::now(), read().await, std::io::stdout());
        let clear = out.is_terminal() && output.output == Format::Text;
        match shown {
            Ok(_) if out.write_all(if clear { b"\x1b[H\x1b[2J" } else { b"\n" }).is_err() => return Ok(()),
            Ok(shown) => print(&shown)?,
            Err(error) => eprintln!("nodemend: {error:#}"),
        }
        // A large cluster is read less often, so that watching it is no load.
        tokio::time::sleep(WATCH_EVERY.max(began.elapsed() * 5)).await;
    }
}

pub async fn explain(client: &Client, node: &str, with_logs: bool, output: Output) -> anyhow::Result<()> {
    let reading = Reading::with_nodes(client, Some(node)).await?;
    let (records, warnings) =
        (reading.records(Some(node), REPAIRS_EXPLAINED).await?, warnings(&reading, Some(node)).await);
    if let Some(error) = reading.snapshot.unreadable.get(&Key::Node(node.into())) {
        bail!("Node {node} cannot be read, so it is left alone: {error}");
    }
    ensure!(!reading.snapshot.nodes.is_empty() || !records.is_empty(), "there is no node {node}, and no record of one");
    let explanation = Explanation::new(node, &reading.policy, &reading.snapshot, records, warnings, time::now());
    print(&output.render(&Explanation { with_logs, ..explanation })?)
}

pub async fn doctor(client: &Client, monitoring: doctor::Monitoring, output: Output) -> anyhow::Result<()> {
    let diagnosis = doctor::run(client, monitoring).await?;
    print(&output.render(&diagnosis)?)?;
    ensure!(diagnosis.problems == 0, "problems found: {}", diagnosis.problems);
    Ok(())
}
