//! Reads the alerts that Prometheus has fired, from the `ALERTS` series that it stores at each evaluation.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::cluster::Cluster;
use super::episode::{Ending, Episode};
use super::queries::{Queries, Span};
use crate::model::text::clip;
use crate::model::time::Period;
use crate::model::{FaultName, NodeName};
use crate::net::prometheus::{Error, Sample, Series};
use crate::policy::Policy;
use crate::signals::intake::{self, AlertLabels};
use crate::signals::promql;

/// A series with no sample for this long has ended, by Prometheus' own rule.
const LONGEST_INTERVAL: Period = Period::minutes(5);
/// Two and a half such intervals. After that, no alert is taken to go on.
pub const LONGEST_SILENCE: Period = Period::seconds(750);
/// Prometheus' default, for when no series has two samples to show it.
const USUAL_INTERVAL: Period = Period::minutes(1);

pub struct AlertReader<'a> {
    policy: &'a Policy,
    cluster: &'a Cluster,
    /// By the alert's name: why the webhook would have ignored it.
    pub ignored: BTreeMap<String, String>,
    pub has_found_any: bool,
}

impl<'a> AlertReader<'a> {
    pub fn new(policy: &'a Policy, cluster: &'a Cluster) -> Self {
        Self { policy, cluster, ignored: BTreeMap::new(), has_found_any: false }
    }

    /// An instant query would stretch each alert by up to five minutes, so this reads the samples themselves.
    pub async fn read(&mut self, queries: &Queries, span: Span, pieces: &mut Vec<Episode>) -> Result<(), Error> {
        for selector in promql::alert_selectors(self.policy, &format!("alertstate=\"firing\",{}", queries.matchers)) {
            queries.samples(&selector, span, LONGEST_INTERVAL, |answer, part| self.take(&answer, part, pieces)).await?;
        }
        Ok(())
    }

    fn take(&mut self, answer: &[Series], [start, end]: Span, pieces: &mut Vec<Episode>) {
        let of_any = answer.iter().filter_map(|series| interval(&series.values)).min();
        for series in answer {
            self.has_found_any = true;
            let Some((node, fault)) = self.identify(&AlertLabels::of(&series.metric)) else { continue };
            let interval = interval(&series.values).or(of_any).unwrap_or(USUAL_INTERVAL);
            // One evaluation may be missed.
            let may_go_on = |last: Timestamp, next: Timestamp| next < last + interval + interval + interval.half();
            for run in series.values.chunk_by(|a, b| may_go_on(a.at, b.at)) {
                let (first, last) = (run[0].at, run[run.len() - 1].at);
                // A run that ended before this part began was whole in the part before it.
                if may_go_on(last, end) {
                    pieces.push(Episode::new(&node, &fault, [first, last], Ending::Open));
                } else if may_go_on(last, start) {
                    pieces.push(Episode::new(&node, &fault, [first, last + interval], Ending::Resolved));
                }
            }
        }
    }

    fn identify(&mut self, labels: &AlertLabels) -> Option<(NodeName, FaultName)> {
        if !intake::is_about_a_node(labels) {
            return None;
        }
        match self.cluster.node_of(labels, self.policy) {
            Ok(node) => {
                let (fault, _) = intake::fault_of(labels, self.policy.pool(self.cluster.pool_of(&node)))?;
                Some((node, fault.clone()))
            }
            Err(miss) => {
                self.ignored.insert(clip(labels.name(), 100), miss.reason());
                None
            }
        }
    }
}

/// How often the series' rule is evaluated.
fn interval(samples: &[Sample]) -> Option<Period> {
    let gaps = samples.windows(2).map(|pair| Period::between(pair[0].at, pair[1].at));
    let mut gaps: Vec<_> = gaps.filter(|gap| *gap > Period::ZERO && *gap <= LONGEST_INTERVAL).collect();
    gaps.sort_unstable();
    gaps.get(gaps.len().saturating_sub(1) / 2).copied()
}
