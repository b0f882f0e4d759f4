//! Remembers how many of each of `verify.resources` a node had before its fault.
//!
//! A device plugin often withdraws a broken device before any alert fires, so the count at the fault's onset is too late.

use super::{Draft, Health, NodeView};
use crate::api::{ExpectedResources, NodeHealthSpec};
use crate::model::Node;
use crate::model::time::Period;

/// A lower count that has lasted this long with no fault is taken to be meant, as after a GPU was partitioned anew.
const LOWER_COUNT_IS_NORMAL_AFTER: Period = Period::minutes(60);

pub fn are_as_expected(node: &Node, health: Option<&Health>) -> bool {
    match health.and_then(|health| health.spec.resources.as_deref()) {
        Some(expected) => expected.counts == node.allocatable && expected.low_since.is_none(),
        None => node.allocatable.is_empty(),
    }
}

pub fn keep_track(node: &NodeView, draft: &mut Draft) {
    let present = &node.facts.allocatable;
    let ExpectedResources { mut counts, low_since } = draft.spec.resources.take().map(|it| *it).unwrap_or_default();
    let listed = &node.context.policy.pool(&node.facts.pool).verify.resources;
    counts.retain(|name, _| listed.contains(name));
    for (name, count) in present {
        let highest = counts.entry(name.clone()).or_default();
        *highest = (*highest).max(*count);
    }
    let mut low_since = (counts != *present).then(|| low_since.unwrap_or(node.now()));
    let is_well = draft.spec.faults.is_empty() && draft.spec.repair.is_none() && node.facts.ready;
    if is_well && low_since.is_some_and(|since| node.due(since + LOWER_COUNT_IS_NORMAL_AFTER)) {
        counts.clone_from(present);
        low_since = None;
    }
    draft.spec.resources = (!counts.is_empty()).then(|| Box::new(ExpectedResources { counts, low_since }));
}

/// Says which resource has not come back, if one has not.
pub fn missing(node: &NodeView, spec: &NodeHealthSpec) -> Option<String> {
    spec.resources.iter().flat_map(|expected| &expected.counts).find_map(|(name, expected)| {
        let present = node.facts.allocatable.get(name).copied().unwrap_or(0);
        (present < *expected).then(|| format!("it has {present} of its {expected} {name}"))
    })
}
