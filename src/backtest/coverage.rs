//! When a metric has data and for how many nodes, so that a time without data is not taken for a healthy one.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::queries::{Queries, Span, round_down};
use crate::model::time::Period;
use crate::net::prometheus::{Error, Sample, Series};

/// As far as Prometheus looks back for a sample, so no sample falls between two points.
pub const STEP: Period = Period::minutes(5);
/// The labels by which the Prometheus Operator, Thanos' examples and Mimir tell replicas apart.
const REPLICA_LABELS: &str = "prometheus_replica, replica, __replica__";
/// It is there whenever Prometheus scrapes anything, so it shows when alerts could have been stored.
pub const UP: &str = "up";

pub struct Coverage {
    pub metric: &'static str,
    /// At each point that has data: how many nodes have it.
    nodes: BTreeMap<Timestamp, usize>,
    pub has_replicas: bool,
    /// It has series, and none of them names a node.
    pub lacks_node_label: bool,
}

impl Coverage {
    pub fn new(metric: &'static str) -> Self {
        Self { metric, nodes: BTreeMap::new(), has_replicas: false, lacks_node_label: false }
    }

    /// Returns whether the metric has any data in `span`.
    pub async fn read(&mut self, queries: &Queries, span @ [start, _]: Span) -> Result<bool, Error> {
        let (metric, matchers) = (self.metric, &queries.matchers);
        let every_series = format!("count by ({REPLICA_LABELS}) ({metric}{{{matchers}}})");
        let every_node = format!(
            "count by ({REPLICA_LABELS}) (count by (node, {REPLICA_LABELS}) ({metric}{{{matchers}node!=\"\"}}))"
        );
        let take = |answer: Vec<Series>, _| {
            self.has_replicas |= answer.len() > 1;
            for Sample { at, value } in answer.into_iter().flat_map(|replica| replica.values) {
                let nodes = self.nodes.entry(at).or_default();
                *nodes = (value as usize).max(*nodes);
            }
        };
        queries.range(if metric == UP { &every_series } else { &every_node }, span, STEP, take).await?;
        if self.is_empty() && metric != UP && !self.lacks_node_label {
            queries.range(&every_series, span, STEP, |answer, _| self.lacks_node_label |= !answer.is_empty()).await?;
        }
        Ok(self.nodes.range(start..).next().is_some())
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn nodes_at(&self, time: Timestamp) -> usize {
        let near = self.nodes.range(time - STEP..=time + STEP);
        near.map(|(_, nodes)| *nodes).max().filter(|_| self.metric != UP).unwrap_or(0)
    }

    /// The times without data, to the nearest five minutes.
    pub fn gaps(&self, [from, to]: Span) -> Vec<Span> {
        let mut gaps: Vec<Span> = Vec::new();
        let mut at = round_down(from, STEP) + STEP;
        while at <= to {
            match gaps.last_mut() {
                _ if self.nodes.contains_key(&at) => {}
                Some([_, end]) if *end + STEP == at => *end = at,
                _ => gaps.push([(at - STEP).max(from), at]),
            }
            at = at + STEP;
        }
        gaps
    }
}
