//! Reads the history a day at a time, and keeps only its episodes and its gaps.

use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;

use anyhow::{Context, bail};
use jiff::Timestamp;

use super::alerts::{self, AlertReader};
use super::cluster::Cluster;
use super::coverage::{self, Coverage, UP};
use super::episode::{self, Ending, Episode};
use super::queries::{Queries, Span, round_down};
use super::rules::{self, Rule, WINDOW};
use crate::model::text::clock;
use crate::model::time::Period;
use crate::net::prometheus::{Error, Series};
use crate::policy::Policy;

pub struct History {
    pub span: Span,
    /// In the order of their starts.
    pub episodes: Vec<Episode>,
    /// Of each metric that a rule in use rests on, and of `up`.
    pub coverage: Vec<Coverage>,
    /// By the alert's name: why the webhook would have ignored it.
    pub ignored: BTreeMap<String, String>,
}

/// By node and fault: the ends of the windows in which nodemend showed a failed repair.
type Failures = BTreeMap<(String, String), BTreeSet<Timestamp>>;

impl History {
    pub async fn read(queries: &Queries, policy: &Policy, cluster: &Cluster, [from, to]: Span) -> anyhow::Result<Self> {
        let mut rules = rules::shipped();
        rules.retain(|rule| policy.all_pools().any(|pool| pool.fault(&rule.fault).is_some()));
        let step = evaluation_step(policy);
        let span @ [_, to] = [from, round_down(to, step)];
        let metrics: BTreeSet<_> = rules.iter().map(|rule| rule.metric).chain([UP]).collect();
        let mut coverage: Vec<_> = metrics.into_iter().map(Coverage::new).collect();
        let (mut alerts, mut episodes, mut failures) = (AlertReader::new(policy, cluster), Vec::new(), Failures::new());

        let days = days(span);
        for (index, day @ [start, end]) in days.iter().copied().enumerate() {
            show_progress(&format!("Reading day {} of {}", index + 1, days.len()));
            let read = async {
                for source in &mut coverage {
                    if source.read(queries, day).await? {
                        for rule in rules.iter().filter(|rule: &&Rule| rule.metric == source.metric) {
                            rule.evaluate(queries, day, span, step, &mut episodes).await?;
                        }
                    }
                }
                alerts.read(queries, [start.max(from), end.min(to)], &mut episodes).await?;
                read_failures(queries, day, &mut failures).await
            };
            read.await.with_context(|| format!("cannot read the history from {}", clock(start)))?;
        }
        show_progress("The history has been read\n");

        if !alerts.has_found_any && coverage.iter().all(|source| source.metric == UP || source.is_empty()) {
            bail!(no_matching_series(&coverage));
        }
        episodes.iter_mut().for_each(|episode| episode.node = cluster.name_of(&episode.node));
        episode::join(&mut episodes);
        episodes.retain(|it| it.end >= from && policy.pool(cluster.pool_of(&it.node)).fault(&it.fault).is_some());
        episodes.sort_by_key(|episode| episode.start);
        let outages = coverage.iter().find(|it| it.metric == UP && !it.is_empty()).map(|up| up.gaps(span));
        for episode in &mut episodes {
            complete(episode, span, outages.as_deref().unwrap_or_default(), &failures);
        }
        Ok(Self { span, episodes, coverage, ignored: alerts.ignored })
    }

    /// How many nodes were scraped then. It is 0 if the history cannot tell.
    pub fn nodes_at(&self, time: Timestamp) -> usize {
        self.coverage.iter().map(|source| source.nodes_at(time)).max().unwrap_or(0)
    }
}

/// A tenth of the shortest threshold, as a whole number of seconds that divides a window.
fn evaluation_step(policy: &Policy) -> Period {
    let shortest = policy.shortest_threshold();
    let fits = |seconds: &u64| shortest.is_none_or(|shortest| Period::seconds(seconds * 10) <= shortest);
    Period::seconds([10, 5, 2].into_iter().find(fits).unwrap_or(1))
}

/// Whole windows that cover the span, a day at a time.
fn days([from, to]: Span) -> Vec<Span> {
    let end = round_down(to, WINDOW) + WINDOW;
    let starts = std::iter::successors(Some(round_down(from, WINDOW)), |start| Some(*start + Period::DAY));
    starts.take_while(|start| *start < end).map(|start| [start, end.min(start + Period::DAY)]).collect()
}

async fn read_failures(queries: &Queries, [start, end]: Span, failures: &mut Failures) -> Result<(), Error> {
    let series = format!("nodemend_node_waiting{{{}reason=\"RepairFailed\"}}", queries.matchers);
    let query = format!("max by (node, fault) (max_over_time({series}[{}s]))", WINDOW.std().as_secs());
    let take = |answer: Vec<Series>, _| {
        for Series { mut metric, values } in answer {
            let key = (metric.remove("node").unwrap_or_default(), metric.remove("fault").unwrap_or_default());
            failures.entry(key).or_default().extend(values.iter().map(|sample| sample.at));
        }
    };
    queries.range(&query, [start + WINDOW, end], WINDOW, take).await
}

/// Adds what only the whole history can tell. `outages` are the times in which Prometheus stored nothing.
fn complete(episode: &mut Episode, [from, to]: Span, outages: &[Span], failures: &Failures) {
    episode.start = episode.start.max(from);
    // A gap is noticed up to one step after it began.
    let next_outage = outages.get(outages.partition_point(|[_, end]| *end < episode.end));
    let meets_outage = next_outage.is_some_and(|[start, _]| *start <= episode.end + coverage::STEP);
    match episode.ending {
        Ending::Open if to <= episode.end + alerts::LONGEST_SILENCE => episode.end = to,
        // The next query did not find it again, so it ended where the last one did.
        Ending::Open => episode.ending = if meets_outage { Ending::InGap } else { Ending::Resolved },
        Ending::Resolved if meets_outage => episode.ending = Ending::InGap,
        Ending::Resolved | Ending::InGap => {}
    }
    let failed = failures.get(&(episode.node.to_string(), episode.fault.to_string()));
    episode.outlasts_reboot =
        failed.is_some_and(|ends| ends.range(episode.start..episode.end + WINDOW).next().is_some());
}

fn no_matching_series(coverage: &[Coverage]) -> String {
    let metrics: Vec<_> = coverage.iter().map(|source| source.metric).filter(|metric| *metric != UP).collect();
    let advice = match coverage.iter().find(|source| source.lacks_node_label) {
        Some(source) => format!("{} is there, but has no `node` label; add one where it is scraped", source.metric),
        None if coverage.iter().all(Coverage::is_empty) => {
            "it has no `up` either, so check the URL, --tenant and --match-label".into()
        }
        None => "check that it scrapes node-problem-detector, or that the policy's faults are named as your alerts are"
            .into(),
    };
    format!(
        "Prometheus has no matching series in that time, which does not show that the nodes were healthy. \
         It was asked for {}, and for the ALERTS of the policy's faults: {advice}",
        metrics.join(", ")
    )
}

fn show_progress(line: &str) {
    if std::io::stderr().is_terminal() {
        eprint!("\r\x1b[K{line}");
    } else {
        eprintln!("{}", line.trim_end());
    }
}
