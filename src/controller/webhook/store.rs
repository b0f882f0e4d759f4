//! Enters one node's reports in its `NodeHealth`, trying again when the write loses a race.

use std::time::Duration;

use jiff::Timestamp;

use super::{Ignored, Receipt};
use crate::api::NodeHealthSpec;
use crate::controller::Context;
use crate::k8s;
use crate::k8s::write::{self, Sink};
use crate::model::{NodeName, Version};
use crate::plan::Key;
use crate::signals::ledger::{self, Report};

const TRIES: u32 = 10;

pub async fn store(
    context: &Context,
    node: &NodeName,
    reports: Vec<Report>,
    now: Timestamp,
) -> Result<Receipt, String> {
    let unstored = |error| format!("cannot store the alerts of {node}: {}", k8s::describe(&error));
    for tries in 0..TRIES {
        let stale = match enter(context, node, &reports, now) {
            Some((receipt, None)) => return Ok(receipt),
            Some((receipt, Some((version, spec)))) => {
                match write::health(&context.client, (node, version), &spec).await {
                    Ok(stored) => {
                        context.absorb(stored);
                        return Ok(receipt);
                    }
                    Err(error) if k8s::lost_race(&error) => Key::Health(node.clone()),
                    Err(error) => return Err(unstored(error)),
                }
            }
            None => Key::Node(node.clone()),
        };
        tokio::time::sleep(Duration::from_millis(10) * tries * tries).await;
        context.refresh(&stale).await.map_err(unstored)?;
    }
    Err(format!("cannot store the alerts of {node}: its NodeHealth keeps changing, or is still an earlier Node's"))
}

type Pending = Option<(Option<Version>, NodeHealthSpec)>;

/// Runs the ledger, and returns what has to be written. `None` while the record of an earlier machine is in the way.
fn enter(context: &Context, node: &NodeName, reports: &[Report], now: Timestamp) -> Option<(Receipt, Pending)> {
    let cache = &mut *context.cache();
    let mut receipt = Receipt::default();
    let ignore = |report: &Report, reason: &str| Ignored { alert: report.summary.clone(), reason: reason.into() };
    if cache.snapshot.is_unreadable(node) {
        // A firing alert is sent again anyway. A resolve is sent only until it is taken.
        receipt.lost_resolve = reports.iter().any(|report| report.ends_at.is_some()).then(|| node.clone());
        receipt.ignored = reports.iter().map(|report| ignore(report, "its node's objects cannot be read")).collect();
        return Some((receipt, None));
    }
    let Some(facts) = cache.snapshot.nodes.get(node).map(|stored| &stored.value) else {
        receipt.ignored = reports.iter().map(|report| ignore(report, "its node was deleted")).collect();
        return Some((receipt, None));
    };
    let stored = cache.snapshot.healths.get(node);
    let mut spec = stored.map_or_else(|| NodeHealthSpec::blank(facts), |stored| stored.value.spec.clone());
    if spec.node_uid != facts.uid {
        return None;
    }
    let heard = cache.snapshot.heard.entry(node.clone()).or_default();
    for (report, result) in reports.iter().zip(ledger::record(&mut spec, heard, reports, &cache.policy.alerts, now)) {
        match result {
            Ok(()) => receipt.taken += 1,
            Err(reason) => receipt.ignored.push(ignore(report, reason)),
        }
    }
    if heard.is_empty() {
        cache.snapshot.heard.remove(node);
    }
    if spec.awaits_witness() {
        context.wake.notify_one();
    }
    let changed = stored.is_none_or(|stored| stored.value.spec != spec);
    Some((receipt, changed.then(|| (stored.map(|stored| stored.version), spec))))
}
