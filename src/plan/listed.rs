//! What follows from the alerts that Prometheus and Alertmanager list. They see what a silence or a `for` hides.
//!
//! A listing by Prometheus is never a witness for an action, because that would override a silence.

use super::faults::{self, ASK_EVERY};
use super::{Draft, Effect, NodeView};
use crate::api::Alert;
use crate::model::FaultName;
use crate::signals::ledger;
use crate::signals::listing::Listing;

/// `None` unless `alerts.prometheus` is set.
pub fn prometheus<'a>(node: &NodeView<'a>) -> Option<&'a Listing> {
    node.context.policy.alerts.prometheus.is_set().then_some(&node.context.snapshot.listed_by_prometheus)
}

fn alertmanager<'a>(node: &NodeView<'a>) -> Option<&'a Listing> {
    (!node.context.policy.alerts.alertmanagers.is_empty()).then_some(&node.context.snapshot.listed_by_alertmanager)
}

pub fn keep_asking_prometheus(node: &NodeView, draft: &mut Draft) {
    let Some(listing) = prometheus(node) else { return };
    let matters = draft.spec.repair.is_some() || draft.spec.alerts.iter().any(|alert| alert.ends_at.is_none());
    if matters && listing.asked_at.is_none_or(|at| node.due(at + ASK_EVERY)) {
        draft.effects.push(Effect::AskPrometheus);
    }
}

fn listings<'a>(node: &NodeView<'a>) -> impl Iterator<Item = &'a Listing> {
    prometheus(node).into_iter().chain(alertmanager(node))
}

/// Whether an alert for the fault is pending or firing, silenced or not.
pub fn is_listed(node: &NodeView, fault: &FaultName) -> bool {
    listings(node).any(|listing| listing.has(node.name, fault))
}

/// Ends each firing alert that is no longer listed, since its resolve may never be sent.
pub fn resolve_unlisted(node: &NodeView, draft: &mut Draft) {
    for alert in &mut draft.spec.alerts {
        if alert.ends_at.is_none() && is_gone(node, alert) {
            alert.ends_at = Some(node.now());
            alert.seen_at = node.now();
            alert.unlisted = true;
        }
    }
}

fn is_gone(node: &NodeView, alert: &Alert) -> bool {
    if is_listed(node, &alert.fault) {
        return false;
    }
    let (last_heard, fresh_for) = (ledger::last_heard(alert, node.heard()), node.context.policy.alerts.fresh_for);
    // A node that has rebooted cannot wait long. There a mistake is undone in time, since its quiet time has yet to pass.
    let has_rebooted = node.stored_repair().is_some_and(|repair| node.has_rebooted(repair));
    listings(node).filter(|listing| listing.is_complete_after(last_heard)).any(|listing| {
        match listing.last_listed(node.name, &alert.fault).filter(|at| *at >= alert.since) {
            Some(_) if has_rebooted => true,
            // A server that has restarted lists nothing for a minute.
            Some(listed_at) => {
                let absent_since = listed_at.max(last_heard).max(listing.complete_since.unwrap_or(listed_at));
                listing.is_complete_after(absent_since + fresh_for)
            }
            // An alert that was never listed may come from elsewhere, such as Grafana, so its repeats must have stopped.
            None => {
                let patience = if has_rebooted { fresh_for } else { faults::stale_after(node) };
                node.due(last_heard.max(node.listening_since()) + patience)
            }
        }
    })
}
