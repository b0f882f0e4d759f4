//! What the backtest says. These types are its JSON.

mod caveats;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::cluster::Cluster;
use super::episode::{Ending, Episode};
use super::history::History;
use super::replay::Totals;
use crate::model::time::Period;
use crate::model::{FaultName, NodeName, Reason};
use crate::policy::Policy;

#[derive(Serialize)]
pub struct Report {
    from: Timestamp,
    to: Timestamp,
    summary: Summary,
    /// Reasons to doubt the rest.
    warnings: Vec<String>,
    assumptions: Vec<String>,
    faults: Vec<Lengths>,
    episodes: Vec<Decided>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    episodes: usize,
    nodes: usize,
    blips: usize,
    restarts: usize,
    reboots: usize,
    failed_repairs: usize,
    breaker_opened_at: Vec<Timestamp>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Decided {
    node: NodeName,
    fault: FaultName,
    start: Timestamp,
    /// `None` if it has not ended.
    end: Option<Timestamp>,
    /// Its data stopped, so it may have gone on.
    ended_in_gap: bool,
    decision: Decision,
    /// What kept it from a reboot, other than its threshold.
    reason: Option<Reason>,
    rebooted_at: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Decision {
    /// It ended before its first threshold.
    Blip,
    Restart,
    Reboot,
    Drain,
    /// A limit or a setting kept nodemend from acting.
    Held,
    /// The data stops before its first threshold.
    Unknown,
}

/// How long the episodes of one fault lasted, in the pools that have these thresholds for it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Lengths {
    fault: FaultName,
    episodes: usize,
    median: Period,
    p90: Period,
    longest: Period,
    restart_after: Option<Period>,
    reached_restart: usize,
    reboot_after: Option<Period>,
    reached_reboot: usize,
}

/// Those of a restart and of a reboot.
type Thresholds = [Option<Period>; 2];

impl Report {
    pub(super) fn new(policy: &Policy, cluster: &Cluster, history: History, totals: Totals) -> Self {
        let (mut lengths, mut episodes) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for episode in &history.episodes {
            let pool = policy.pool(cluster.pool_of(&episode.node));
            let fault = &pool.faults[&episode.fault];
            let thresholds = [fault.restart_after.0.filter(|_| pool.restart.enabled), fault.reboot_after.0];
            lengths.entry((&episode.fault, thresholds)).or_default().push(episode.length());
            episodes.push(Decided::new(episode, thresholds));
        }
        let summary = Summary {
            episodes: episodes.len(),
            nodes: BTreeSet::from_iter(episodes.iter().map(|episode| &episode.node)).len(),
            blips: episodes.iter().filter(|episode| episode.decision == Decision::Blip).count(),
            restarts: history.episodes.iter().filter(|episode| episode.outcome.restarted).count(),
            reboots: totals.reboots,
            failed_repairs: totals.failed_repairs.len(),
            breaker_opened_at: totals.breaker_opened_at,
        };
        let [from, to] = history.span;
        Self {
            from,
            to,
            summary,
            warnings: caveats::warnings(policy, cluster, &history),
            assumptions: caveats::assumptions(policy, &history),
            faults: lengths
                .into_iter()
                .map(|((fault, thresholds), all)| Lengths::new(fault, thresholds, all))
                .collect(),
            episodes,
        }
    }
}

impl Decided {
    fn new(episode: &Episode, thresholds: Thresholds) -> Self {
        let Episode { ending, outcome, .. } = episode;
        let is_short = thresholds.into_iter().flatten().min().is_some_and(|first| episode.length() <= first);
        let decision = match ending {
            _ if outcome.rebooted_at.is_some() => Decision::Reboot,
            _ if outcome.left_drained => Decision::Drain,
            _ if outcome.restarted => Decision::Restart,
            _ if !is_short => Decision::Held,
            Ending::Resolved => Decision::Blip,
            Ending::InGap | Ending::Open => Decision::Unknown,
        };
        Self {
            node: episode.node.clone(),
            fault: episode.fault.clone(),
            start: episode.start,
            end: (*ending != Ending::Open).then_some(episode.end),
            ended_in_gap: *ending == Ending::InGap,
            decision,
            reason: outcome.waited_for.filter(|_| matches!(decision, Decision::Restart | Decision::Held)),
            rebooted_at: outcome.rebooted_at,
        }
    }
}

impl Lengths {
    fn new(fault: &FaultName, [restart_after, reboot_after]: Thresholds, mut all: Vec<Period>) -> Self {
        all.sort_unstable();
        let percentile = |percent: usize| Period::seconds(all[(all.len() * percent).div_ceil(100) - 1].std().as_secs());
        let reaching =
            |threshold: Option<Period>| all.iter().filter(|it| threshold.is_some_and(|at| **it > at)).count();
        Self {
            fault: fault.clone(),
            episodes: all.len(),
            median: percentile(50),
            p90: percentile(90),
            longest: percentile(100),
            restart_after,
            reached_restart: reaching(restart_after),
            reboot_after,
            reached_reboot: reaching(reboot_after),
        }
    }
}
