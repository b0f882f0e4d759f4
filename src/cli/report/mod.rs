//! `nodemend report`: what the repairs of a period have cured, and what they have cost.

mod entry;
mod render;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::{Client, ResourceExt};
use serde::Serialize;

pub use self::entry::Entry;
use crate::api::NodeHealth;
use crate::k8s::Reading;
use crate::model::text::{count, in_days};
use crate::model::time::{self, Period};
use crate::model::{FaultName, NodeName, Phase, PoolName};
use crate::plan::Snapshot;

/// A node keeps failing if this many of its faults had to be repaired.
const KEEPS_FAILING_FROM: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// How far back to begin
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    since: Period,
    /// Only the repairs that began in this pool
    #[arg(long)]
    pool: Option<String>,
    /// How to print it
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub from: Timestamp,
    pub to: Timestamp,
    /// Reasons why it may not be the whole story.
    pub warnings: Vec<String>,
    pub summary: Totals,
    pub rows: Vec<Row>,
    /// The worst first.
    pub failing_nodes: Vec<FailingNode>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Row {
    pub fault: FaultName,
    pub action: String,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub repairs: usize,
    pub cured: usize,
    /// Of those that were cured.
    pub relapsed: usize,
    pub failed: usize,
    pub cancelled: usize,
    /// From a fault's onset to its cure.
    pub median_recovery_seconds: Option<u64>,
    pub node_hours: f64,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct FailingNode {
    pub node: NodeName,
    pub pool: PoolName,
    /// How often a fault had to be repaired.
    pub times: usize,
    pub faults: BTreeSet<FaultName>,
}

pub async fn run(client: &Client, Options { since, pool, output }: Options) -> anyhow::Result<String> {
    let mut reading = Reading::open(client).await?;
    reading.load::<NodeHealth>(None).await?;
    let mut entries = Vec::new();
    let unreadable = reading
        .each_record(|record| {
            if let Some(status) = &record.status {
                entries.push(Entry::new(record.name_any().into(), &record.spec, status));
            }
        })
        .await?;
    if let Some(pool) = &pool {
        let is_known = reading.snapshot.pool(pool).is_some() || entries.iter().any(|entry| entry.pool == **pool);
        anyhow::ensure!(is_known, "there is no pool {pool}, and no record of one; `nodemend status` lists the pools");
    }
    let now = time::now();
    let mut report = Report::new(entries, &reading.snapshot, pool.as_deref(), [now - since, now]);
    let keep = reading.policy.history.keep;
    if reading.policy_unknown.is_some() {
        report
            .warnings
            .push("The controller's policy cannot be read, so it is not known how long records are kept".into());
    } else if keep < since {
        let (keep, since) = (in_days(keep), in_days(since));
        report.warnings.push(format!("Records are kept for only {keep} (history.keep), not for the {since} asked for"));
    }
    if unreadable > 0 {
        report.warnings.push(format!("It leaves out {} that cannot be read", count(unreadable, "record")));
    }
    match output {
        Format::Text => Ok(report.to_string()),
        Format::Json => Ok(serde_json::to_string_pretty(&report)? + "\n"),
        Format::Csv => {
            report.warnings.iter().for_each(|warning| eprintln!("nodemend: {warning}"));
            render::csv(&report.rows)
        }
    }
}

impl Report {
    /// `entries` are those of every record. The snapshot shows the faults that are open and the repairs that hold a node.
    pub fn new(mut entries: Vec<Entry>, snapshot: &Snapshot, pool: Option<&str>, [from, to]: [Timestamp; 2]) -> Self {
        entry::add_what_followed(&mut entries, snapshot, to);
        entries.retain(|entry| entry.started_at >= from && pool.is_none_or(|pool| entry.pool == pool));
        let dry_runs = entries.iter().filter(|entry| entry.phase == Phase::DryRun).count();
        entries.retain(|entry| !matches!(entry.phase, Phase::DryRun | Phase::Skipped));

        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for entry in &entries {
            groups.entry((entry.fault.clone(), entry.action.clone())).or_default().push(entry);
        }
        let rows = groups.into_iter().map(|((fault, action), group)| Row { fault, action, totals: Totals::of(&group) });
        let warning = (dry_runs > 0).then(|| format!("It leaves out {}", count(dry_runs, "dry run")));
        Self {
            from,
            to,
            warnings: Vec::from_iter(warning),
            summary: Totals::of(&Vec::from_iter(&entries)),
            rows: rows.collect(),
            failing_nodes: failing_nodes(&entries),
        }
    }
}

impl Totals {
    fn of(entries: &[&Entry]) -> Self {
        let in_phase = |phase| entries.iter().filter(|entry| entry.phase == phase).count();
        let recoveries = Vec::from_iter(entries.iter().filter_map(|entry| entry.time_to_cure()));
        let seconds_out: u64 = entries.iter().map(|entry| entry.time_out_of_service().std().as_secs()).sum();
        Self {
            repairs: entries.len(),
            cured: recoveries.len(),
            relapsed: entries.iter().filter(|entry| entry.has_relapsed).count(),
            failed: in_phase(Phase::Failed),
            cancelled: in_phase(Phase::Cancelled),
            median_recovery_seconds: median_seconds(recoveries),
            node_hours: (seconds_out as f64 / 36.0).round() / 100.0,
        }
    }
}

fn median_seconds(mut periods: Vec<Period>) -> Option<u64> {
    periods.sort_unstable();
    let upper = periods.get(periods.len() / 2)?;
    let lower = periods[(periods.len() - 1) / 2];
    Some((lower.std() + upper.std()).as_secs() / 2)
}

fn failing_nodes(entries: &[Entry]) -> Vec<FailingNode> {
    let mut nodes = BTreeMap::new();
    for entry in entries.iter().filter(|entry| entry.is_last_word_on_a_fault()) {
        let (node, pool) = (entry.node.clone(), entry.pool.clone());
        let failing = nodes.entry(&entry.node).or_insert(FailingNode { node, pool, times: 0, faults: BTreeSet::new() });
        failing.times += 1;
        failing.faults.insert(entry.fault.clone());
    }
    let mut nodes = Vec::from_iter(nodes.into_values().filter(|node| node.times >= KEEPS_FAILING_FROM));
    nodes.sort_by_key(|node| std::cmp::Reverse(node.times));
    nodes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        for (seconds, median) in [(&[][..], None), (&[7], Some(7)), (&[59, 1], Some(30)), (&[9, 1, 2], Some(2))] {
            assert_eq!(median_seconds(seconds.iter().copied().map(Period::seconds).collect()), median);
        }
    }
}
