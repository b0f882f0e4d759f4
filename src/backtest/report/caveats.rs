//! What the history lacks, and what was assumed in its place.

use std::collections::BTreeSet;

use super::text::length;
use crate::backtest::cluster::Cluster;
use crate::backtest::coverage::{Coverage, UP};
use crate::backtest::episode::Ending;
use crate::backtest::history::History;
use crate::backtest::replay::BOOT_TAKES;
use crate::model::text::{clip, clock, count, some_of};
use crate::model::time::Period;
use crate::model::{Step, fault};
use crate::policy::Policy;

pub fn warnings(policy: &Policy, cluster: &Cluster, history: &History) -> Vec<String> {
    let mut warnings: Vec<_> = history.coverage.iter().filter_map(|source| missing_data(source, history)).collect();
    let cut_short = history.episodes.iter().filter(|episode| episode.ending == Ending::InGap).count();
    if cut_short > 0 {
        let episodes = count(cut_short, "episode");
        warnings.push(format!("The data stops during {episodes}, which may have lasted longer; none counts as a blip"));
    }
    if history.coverage.iter().any(|source| source.has_replicas) {
        warnings.push(
            "The series come from several replicas of Prometheus, so each fault is counted once for all of them".into(),
        );
    }
    for (alert, reason) in &history.ignored {
        warnings.push(format!("The alert {alert} would have been ignored: {reason}"));
    }
    let seen: BTreeSet<_> = history.episodes.iter().map(|episode| &episode.fault).collect();
    let own = policy.all_pools().flat_map(|pool| pool.faults.iter().filter(|(_, fault)| fault.enabled));
    let unseen: BTreeSet<_> =
        own.map(|(name, _)| name).filter(|it| fault::built_in(it).is_none() && !seen.contains(it)).collect();
    if !unseen.is_empty() {
        warnings.push(format!(
            "No alert fired for {}; that shows health only if a rule for it was loaded",
            some_of(unseen)
        ));
    }
    let nodes = history.episodes.iter().map(|episode| &episode.node);
    let gone: BTreeSet<_> = nodes.filter(|node| !cluster.nodes.contains_key(*node)).collect();
    if cluster.error.is_some() && history.episodes.iter().any(|episode| history.nodes_at(episode.start) == 0) {
        warnings.push("The cluster's size is not known, so the breaker counts only the nodes that had a fault, and may open too soon".into());
    }
    match &cluster.error {
        Some(error) => warnings.push(format!("Every node is taken to be in the pool `default` ({})", clip(error, 200))),
        None if gone.is_empty() => {}
        None => warnings.push(format!("The cluster no longer has {}, so the pool `default` is assumed", some_of(gone))),
    }
    warnings
}

fn missing_data(source: &Coverage, history: &History) -> Option<String> {
    let metric = source.metric;
    if source.is_empty() {
        return Some(match metric {
            UP => "There is no series `up`, so a time in which Prometheus stored no alerts cannot be noticed".into(),
            _ if source.lacks_node_label => {
                format!("{metric} has no `node` label, so the faults that it shows are not known")
            }
            _ => format!("There is no series {metric}, so the faults that it shows are not known"),
        });
    }
    let gaps = source.gaps(history.span);
    let total = gaps.iter().fold(Period::ZERO, |sum, [start, end]| sum + Period::between(*start, *end));
    let [start, end] = gaps.iter().max_by_key(|[start, end]| Period::between(*start, *end))?;
    let subject = if metric == UP { "Prometheus" } else { metric };
    let longest = if gaps.len() > 1 { format!(" in {} gaps, the longest", gaps.len()) } else { String::new() };
    Some(format!(
        "{subject} has no data for {},{longest} from {} to {}; what happened then is not known",
        length(total),
        clock(*start),
        clock(*end)
    ))
}

pub fn assumptions(policy: &Policy, history: &History) -> Vec<String> {
    let has_failures = history.episodes.iter().any(|episode| episode.outlasts_reboot);
    let except = if has_failures { ", except where nodemend's own metrics show that one failed" } else { "" };
    let mut assumptions = vec![
        format!("History cannot tell what a reboot would have cured. Each is taken to end its fault within {}{except}", length(BOOT_TAKES)),
        "No restart is taken to cure anything, and an episode counts one restart however often the agent would try".into(),
        "Drains take no time, every reboot method works, and nothing is paused, silenced or cordoned".into(),
        "Faults that only the agent or a Node condition would show are not seen, nor those of a node that was not scraped".into(),
    ];
    if policy.all_pools().any(|pool| pool.dry_run || pool.reboot.approval) {
        assumptions.push("`dryRun` is taken to be off, and each approval to be given at once".into());
    }
    if policy.all_pools().any(|pool| Step::BEYOND_REBOOT.into_iter().any(|step| pool.allows(step))) {
        assumptions.push("`powerCycle`, `reset` and `replace` are taken to be off".into());
    }
    assumptions
}
