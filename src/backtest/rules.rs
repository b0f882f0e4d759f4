//! Evaluates the shipped rules over stored metrics, whether or not Prometheus ever had those rules.
//!
//! To evaluate a rule every few seconds for a month of every node would take hours. So a cheap query first finds the
//! windows in which a node may have had the fault, and the rule's own expression is then evaluated in those alone.

use std::collections::BTreeMap;

use jiff::Timestamp;
use regex::Regex;
use serde_json::Value;

use super::episode::{Ending, Episode};
use super::queries::{Queries, Span, round_down};
use crate::model::time::Period;
use crate::model::{FaultName, NodeName};
use crate::net::prometheus::{Error, Sample, Series};
use crate::signals::promql;

const FILE: &str = include_str!("../../rules/node-faults.yaml");
const PLEG_METRIC: &str = "kubelet_pleg_last_seen_seconds";
const METRICS: [&str; 3] = ["problem_gauge", PLEG_METRIC, "kube_node_status_condition"];

pub const WINDOW: Period = Period::minutes(10);
/// A window, and the three minutes before it. A rule goes on firing for up to two minutes after its last sample.
const LOOK_BACK: &str = "13m";
/// More names would make a URL that some proxies refuse.
const NODES_IN_A_QUERY: usize = 10;

pub struct Rule {
    pub fault: FaultName,
    /// What it rests on, as an exporter serves it.
    pub metric: &'static str,
    /// The rule's own matchers, each followed by a comma.
    matchers: String,
    /// The expression up to the series that it reads, and from the end of that series' range.
    around: [String; 2],
    range: String,
    /// The expression of that series, if it is a recorded one.
    recorded: Option<String>,
}

/// Every alert reads the last value of one series, and compares it with 1. A test holds the file to that.
pub fn shipped() -> Vec<Rule> {
    let file: Value = serde_saphyr::from_str(FILE).expect("the shipped rules are YAML");
    let rules = file["groups"][0]["rules"].as_array().expect("the shipped rules are in one group");
    let expression =
        |rule: &Value| rule["expr"].as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
    let shape = Regex::new(
        r"^(?<before>.*last_over_time\( ?)(?<series>[\w:]+)(\{(?<matchers>.*)\})?\[(?<range>\w+)\](?<after>.*) == 1$",
    )
    .expect("the pattern is fixed");
    let read = |rule: &Value| {
        let (fault, text) = (rule["alert"].as_str()?.into(), expression(rule));
        let parts = shape.captures(&text)?;
        let recorded = rules.iter().find(|other| other["record"] == parts["series"]).map(expression);
        let metric = METRICS.into_iter().find(|metric| recorded.as_ref().unwrap_or(&text).contains(metric))?;
        Some(Rule {
            fault,
            metric,
            matchers: parts.name("matchers").map(|it| format!("{},", it.as_str())).unwrap_or_default(),
            around: [parts["before"].into(), parts["after"].into()],
            range: parts["range"].into(),
            recorded,
        })
    };
    rules.iter().filter_map(read).collect()
}

impl Rule {
    /// Adds a piece of an episode for each run of the fault within `span`. None reaches past `until`.
    pub async fn evaluate(
        &self,
        queries: &Queries,
        span: Span,
        [from, until]: Span,
        step: Period,
        pieces: &mut Vec<Episode>,
    ) -> Result<(), Error> {
        for ([start, end], nodes) in self.suspects(queries, span).await? {
            let span @ [start, end] = [start.max(from), end.min(until)].map(|at| round_down(at, step));
            for nodes in nodes.chunks(NODES_IN_A_QUERY).filter(|_| start <= end) {
                let matchers = promql::one_of("node", nodes.iter().map(NodeName::as_str)) + &queries.matchers;
                let take = |answer: Vec<Series>, [_, end]: Span| {
                    for series in answer {
                        let node = series.metric.get("node").map_or("", String::as_str).into();
                        let runs = runs(&series.values, step, end);
                        pieces.extend(
                            runs.into_iter().map(|(run, ending)| Episode::new(&node, &self.fault, run, ending)),
                        );
                    }
                };
                queries.range(&self.verdicts(&matchers, step), span, step, take).await?;
            }
        }
        Ok(())
    }

    /// Each run of windows in which the fault may show, with the nodes that it may show on.
    async fn suspects(&self, queries: &Queries, [start, end]: Span) -> Result<BTreeMap<Span, Vec<NodeName>>, Error> {
        let series = format!("{}{{{}{}node!=\"\"}}", self.metric, self.matchers, queries.matchers);
        let query = match self.metric {
            // The rule fires at an age of three minutes, so a look each minute sees at least two.
            PLEG_METRIC => {
                format!("max by (node) (max_over_time((timestamp({series}) - {series})[{LOOK_BACK}:1m])) > 110")
            }
            _ => format!("max by (node) (max_over_time({series}[{LOOK_BACK}])) > 0"),
        };
        let mut by_node = BTreeMap::<NodeName, Vec<Span>>::new();
        let take = |answer: Vec<Series>, _| {
            for series in answer {
                let spans = by_node.entry(series.metric.get("node").map_or("", String::as_str).into()).or_default();
                for Sample { at, .. } in series.values {
                    match spans.last_mut() {
                        Some([_, end]) if at <= *end + WINDOW => *end = at,
                        _ => spans.push([at - WINDOW, at]),
                    }
                }
            }
        };
        queries.range(&query, [start + WINDOW, end], WINDOW, take).await?;
        let mut by_span = BTreeMap::<_, Vec<_>>::new();
        for (node, spans) in by_node {
            spans.into_iter().for_each(|span| by_span.entry(span).or_default().push(node.clone()));
        }
        Ok(by_span)
    }

    /// The alert's expression without its comparison: 1 for the fault, 0 for health, and nothing where data is missing.
    fn verdicts(&self, more_matchers: &str, step: Period) -> String {
        let (Self { metric, range, around: [before, after], .. }, step) = (self, step.std().as_secs());
        let matchers = format!("{}{more_matchers}", self.matchers);
        let Some(recorded) = &self.recorded else { return format!("{before}{metric}{{{matchers}}}[{range}]{after}") };
        let selectors = recorded.split(metric).enumerate().map(|(index, rest)| match rest.strip_prefix('{') {
            _ if index == 0 => rest.to_owned(),
            Some(rest) => format!("{metric}{{{matchers}{rest}"),
            None => format!("{metric}{{{matchers}}}{rest}"),
        });
        format!("{before}({})[{range}:{step}s]{after}", selectors.collect::<String>())
    }
}

/// The runs of faulty verdicts in an answer that goes up to `end`.
fn runs(verdicts: &[Sample], step: Period, end: Timestamp) -> Vec<(Span, Ending)> {
    let (mut runs, mut start) = (Vec::new(), None);
    for (index, verdict) in verdicts.iter().enumerate().filter(|(_, verdict)| verdict.value == 1.0) {
        let (since, next_at) = (start.take().unwrap_or(verdict.at), verdict.at + step);
        match verdicts.get(index + 1).filter(|next| next.at <= next_at) {
            Some(next) if next.value == 1.0 => start = Some(since),
            Some(_) => runs.push(([since, next_at], Ending::Resolved)),
            None if next_at > end => runs.push(([since, verdict.at], Ending::Open)),
            None => runs.push(([since, next_at], Ending::InGap)),
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_alert_has_the_shape_that_is_expected() {
        let read: Vec<_> = shipped().into_iter().map(|rule| rule.fault).collect();
        assert_eq!(read.len(), FILE.matches("- alert:").count());
        assert_eq!(read, Vec::from_iter(crate::model::fault::BUILT_IN.iter().map(|fault| fault.name)));
    }
}
