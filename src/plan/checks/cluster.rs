//! Checks on the cluster and its monitoring.

use super::{Checkpoint, Question};
use crate::model::Reason;
use crate::model::text::clock;
use crate::plan::draft::Blocked;
use crate::plan::faults::ASK_EVERY;
use crate::plan::version::{self, Support};

/// A restart is held by a silence on its own fault. A reboot is held by a silence on any fault of the node.
pub(super) fn not_silenced(question: &Question) -> Result<(), Blocked> {
    let Question { node, spec, .. } = question;
    let alerts = &node.context.policy.alerts;
    let silenced = match question.fault() {
        Some(fault) if question.at == Checkpoint::Restart => fault.silenced,
        _ => {
            // A silenced fault need not be open, and then only Alertmanager's last answer can tell.
            let view = node.context.snapshot.alertmanager.as_ref().filter(|_| !alerts.alertmanagers.is_empty());
            spec.faults.iter().any(|fault| fault.silenced)
                || view.is_some_and(|view| {
                    view.has_silenced_alert(node.name) || view.covers(alerts, node.name, question.fault_name())
                })
        }
    };
    if !silenced {
        return Ok(());
    }
    let message =
        "an Alertmanager silence covers it; find it in Alertmanager or with `amtool silence query`, and expire it";
    Err(Blocked::because(Reason::Silenced, message))
}

pub(super) fn silences_known(&Question { node, .. }: &Question) -> Result<(), Blocked> {
    if node.context.policy.alerts.alertmanagers.is_empty() {
        return Ok(());
    }
    let too_old_after = ASK_EVERY + ASK_EVERY;
    let recent = node.context.snapshot.alertmanager.as_ref().filter(|view| node.now() < view.at + too_old_after);
    let view = recent.ok_or_else(|| Blocked::for_a_moment().for_the_pool())?;
    let Some((error, down_since)) = view.error.as_ref().zip(view.down_since) else { return Ok(()) };
    // The only Alertmanager may run on the very node that needs the reboot.
    let until = down_since + node.context.policy.alerts.alertmanager_timeout;
    if node.due(until) {
        return Ok(());
    }
    let message = format!(
        "none of alerts.alertmanagers answers ({error}); from {}, the silences that were last known will do",
        clock(until)
    );
    Err(Blocked::because(Reason::Silenced, message).for_the_pool())
}

pub(super) fn version_supported(&Question { node, .. }: &Question) -> Result<(), Blocked> {
    let running = &node.context.snapshot.version;
    match version::support(running) {
        Support::TooOld(least) if node.context.policy.enforce_min_version => {
            let message = format!("the cluster is {running}; upgrade to {least}, or set enforceMinVersion to false");
            Err(Blocked::because(Reason::UnsupportedVersion, message).for_the_pool())
        }
        _ => Ok(()),
    }
}

/// A breaker that is closing still holds until its closing is stored, because only later witnesses count.
pub(super) fn breaker_closed(&Question { node, .. }: &Question) -> Result<(), Blocked> {
    let context = node.context;
    if !context.breaker.open && context.stored_breaker().is_none_or(|stored| !stored.open) {
        return Ok(());
    }
    let limit = &context.policy.limits.breaker;
    let message = format!(
        "over {} nodes and {}% of all look faulty; check the network and the monitoring, and if the faults are real, raise limits.breaker.nodes to the number that `nodemend status` shows",
        limit.nodes, limit.percent
    );
    Err(Blocked::because(Reason::BreakerOpen, message).for_the_pool())
}

/// A fault that leads to no reboot never opens the breaker, and may still be a sign of broken monitoring.
pub(super) fn not_widespread(question: &Question) -> Result<(), Blocked> {
    if !question.node.context.breaker.faults.contains(question.fault_name()) {
        return Ok(());
    }
    Err(Blocked::because(Reason::BreakerOpen, "the fault is open on too many nodes at once"))
}
