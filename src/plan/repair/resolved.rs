//! A repair whose fault has ended before the reboot, while something shows that the trouble goes on.
//!
//! Some alerts leave out cordoned nodes, so the repair's own cordon resolves them. Such a repair goes on to its reboot
//! if the node has not been Ready at any time since it began.

use super::recovery;
use crate::api::NodeHealthSpec;
use crate::model::{FaultName, NotReady, Reason, Repair, Stage};
use crate::plan::draft::Blocked;
use crate::plan::{NodeView, listed};
use crate::signals::ledger;

pub(super) fn at_start(node: &NodeView, spec: &NodeHealthSpec, fault: &FaultName) -> Option<NotReady> {
    (!node.facts.ready && ledger::firing(spec, fault).next().is_some()).then(NotReady::default)
}

pub(super) fn keep_track(node: &NodeView, repair: &mut Repair, has_open_fault: bool) {
    if matches!(
        repair.stage,
        Stage::Verifying { .. } | Stage::BeforeReturn | Stage::Parked { .. } | Stage::Failed(_) | Stage::Releasing
    ) {
        return;
    }
    // A fault also closes when an operator switches it off, and that must stop its repair.
    if node.facts.ready || !node.policy.reboot_worthy(&repair.fault) {
        repair.not_ready = None;
    }
    if let Some(NotReady { resolved_at }) = &mut repair.not_ready {
        *resolved_at = if has_open_fault { None } else { resolved_at.or(Some(node.now())) };
    }
}

/// Whether the Node's state stands in for the alert. A node that was really fixed gets time to become Ready first.
pub(super) fn goes_on_without_alert(node: &NodeView, repair: &Repair) -> bool {
    let resolved_at = repair.not_ready.as_ref().and_then(|not_ready| not_ready.resolved_at);
    repair.marks.seen_at.is_some()
        && !node.contradicts(&repair.fault)
        && resolved_at.is_some_and(|at| node.due(at + node.policy.verify.stable_for))
}

/// For a repair with no open fault.
pub fn check_trouble_is_over(node: &NodeView, repair: &Repair) -> Result<(), Blocked> {
    if repair.not_ready.is_some() && !node.contradicts(&repair.fault) {
        let message = format!(
            "its alert has resolved, perhaps because of the cordon; unless the node is Ready within {}, the repair goes on",
            node.policy.verify.stable_for
        );
        return Err(Blocked::because(Reason::Unconfirmed, message));
    }
    if !node.policy.reboot_worthy(&repair.fault) {
        return Ok(());
    }
    // The drain may have evicted Prometheus itself, and Alertmanager resolves the alerts that it stops sending.
    let is_blind = listed::prometheus(node).is_some_and(|listing| listing.complete_since.is_none());
    let doubt = if !node.facts.ready {
        Some("the node is not Ready")
    } else if is_blind && !node.contradicts(&repair.fault) {
        Some("alerts.prometheus does not answer")
    } else {
        recovery::sign_of_fault(node, repair)
    };
    doubt.map_or(Ok(()), |doubt| {
        Err(Blocked::because(Reason::BelowThreshold, format!("the fault has cleared, but {doubt}")))
    })
}
