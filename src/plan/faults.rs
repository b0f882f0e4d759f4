//! Which faults are open on a node, since when, and which of them are silenced, disputed or stale.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::view::ANSWER_WITHIN;
use super::{Draft, Effect, NodeView, witness};
use crate::api::{NodeHealthSpec, OpenFault, ProbeState};
use crate::model::fault::UNREACHABLE;
use crate::model::time::Period;
use crate::model::{FaultName, Phase};
use crate::signals::ledger::{self, RENEW_AFTER};

/// Alertmanager cannot be watched, so it is asked this often while its silences matter.
pub const ASK_FOR_SILENCES_EVERY: Period = Period::seconds(10);

/// Brings `spec.faults` into line with the sources.
pub fn update(node: &NodeView, draft: &mut Draft) {
    let spec = &mut draft.spec;
    // Time alone never shows a recovery, so the alerts of a node with a repair do not expire.
    if spec.repair.is_none() {
        let expiry = |alert: &_| ledger::last_heard(alert, node.heard()) + node.context.policy.alerts.expire_after;
        spec.alerts.retain(|alert| alert.ends_at.is_some() || !node.due(expiry(alert)));
    }
    let alerted = spec.alerts.iter().map(|alert| &alert.fault);
    let probed = node.probes().iter().filter(|probe| probe.state == ProbeState::Faulty).map(|probe| &probe.fault);
    let conditions = node.facts.conditions.iter().map(|condition| &condition.fault);
    let mut names: Vec<_> = alerted.chain(probed).chain(conditions).collect();
    names.sort_unstable();
    names.dedup();
    names.retain(|name| node.policy.fault(name).is_some());
    spec.faults = names.into_iter().filter_map(|name| open_fault(node, spec, name)).collect();
    ledger::sort_faults(spec);
    if spec.faults.is_empty() && spec.repair.is_none() {
        spec.retry = false;
    }
    for fault in &mut spec.faults {
        note_dispute(node, fault);
        if node.contradicts(&fault.name) && node.agent().is_some() && node.due(fault.opened_at + ANSWER_WITHIN) {
            draft.needs.extend(witness::renew_dispute(node, fault));
        }
    }
    note_silences(node, draft);
}

fn open_fault(node: &NodeView, spec: &NodeHealthSpec, name: &FaultName) -> Option<OpenFault> {
    let (now, policy) = (node.now(), node.context.policy);
    let known = spec.fault(name);
    let opened_at = known.map_or(now, |fault| fault.opened_at);
    let probed = node.probe_in(name, ProbeState::Faulty).map(|probe| probe.since);
    let conditions = node.conditions(name).filter(|_| policy.opens_on_condition(name)).map(|condition| condition.since);
    // These times come from the node's clock, so they count no more than an alert's `startsAt` does.
    let believable = |since: Timestamp| match known {
        Some(known) if since > now => known.since,
        _ => since.min(now).max(opened_at - policy.alerts.max_backdate),
    };
    let from_node = probed.into_iter().chain(conditions).map(believable);
    let since = from_node.chain(ledger::onset(spec, name, node.heard(), &policy.alerts, now)).min()?;
    Some(match known {
        Some(known) if since <= known.since => OpenFault { since, ..known.clone() },
        // A later onset is a new run, which needs its own restart. A person's interruption stands.
        Some(known) => OpenFault { interrupted: known.interrupted, opened_at, ..OpenFault::new(name, since, now) },
        None => OpenFault::new(name, since, now),
    })
}

/// The stored report may be from an agent that has died, so a dispute begins only with an answer.
fn note_dispute(node: &NodeView, fault: &mut OpenFault) {
    if node.contradicts(&fault.name) {
        fault.disputed |= node.agent().is_some() && node.has_answered_since(fault.opened_at);
        return;
    }
    if fault.disputed {
        let now = node.now();
        let first_failure = node.probe_in(&fault.name, ProbeState::Faulty).map_or(now, |probe| probe.since);
        fault.disputed = false;
        fault.disputed_until = Some(first_failure.clamp(now - node.context.policy.alerts.max_backdate, now));
    }
}

fn note_silences(node: &NodeView, draft: &mut Draft) {
    let (alerts, spec) = (&node.context.policy.alerts, &mut draft.spec);
    let asking = !alerts.alertmanagers.is_empty();
    let view = node.context.snapshot.alertmanager.as_ref();
    let may_send = spec.repair.as_ref().is_some_and(|it| matches!(it.status.phase, Phase::Draining | Phase::Rebooting));
    let silences_matter = !spec.faults.is_empty() || may_send || spec.retry;
    if asking && silences_matter && view.is_none_or(|view| node.due(view.at + ASK_FOR_SILENCES_EVERY)) {
        draft.effects.push(Effect::AskAlertmanager);
    }
    for fault in &mut spec.faults {
        fault.silenced = match view {
            _ if !asking => false,
            Some(view) if view.covers(alerts, node.name, &fault.name) => true,
            // An Alertmanager that is away may hold a silence that an earlier leader stored, and this one has not seen.
            Some(view) => {
                let until = node.context.snapshot.leading_since + alerts.alertmanager_timeout;
                fault.silenced && view.is_partial && !node.due(until)
            }
            None => fault.silenced,
        };
    }
}

/// When the fault's thresholds begin to count. Time in which the agent disputed it does not count.
pub fn counts_from(fault: &OpenFault) -> Timestamp {
    fault.disputed_until.map_or(fault.since, |until| until.max(fault.since))
}

/// Whether no source has vouched for the fault in so long that it is probably left over from something else.
pub fn is_stale(node: &NodeView, fault: &FaultName) -> bool {
    // Nothing renews the condition of a silent node.
    if *fault == UNREACHABLE || node.probe_in(fault, ProbeState::Faulty).is_some() {
        return false;
    }
    // Another replica may be hearing the repeats, and it stores one only every `RENEW_AFTER`.
    let fresh_for = node.context.policy.alerts.fresh_for;
    let stale_after = RENEW_AFTER + fresh_for + fresh_for;
    let alert = node.last_alert(fault).map(|at| at.max(node.listening_since()));
    alert.max(node.last_heartbeat(fault)).is_some_and(|at| node.due(at + stale_after))
}

/// The open faults that can lead to a reboot, oldest first.
pub fn reboot_worthy<'s>(node: &NodeView, spec: &'s NodeHealthSpec) -> impl Iterator<Item = &'s OpenFault> {
    spec.faults.iter().filter(|fault| node.policy.reboot_worthy(&fault.name))
}

/// What the sources say of the open faults, for the record.
pub fn evidence(node: &NodeView, spec: &NodeHealthSpec) -> Vec<String> {
    let of_fault = |name| evidence_of(node, spec, name).into_iter().map(move |line| format!("{name}: {line}"));
    spec.faults.iter().flat_map(|fault| of_fault(&fault.name)).collect()
}

pub fn evidence_of(node: &NodeView, spec: &NodeHealthSpec, fault: &FaultName) -> Vec<String> {
    let alerts: BTreeSet<_> = ledger::firing(spec, fault).map(|alert| format!("alert {}", alert.summary)).collect();
    let conditions = node.conditions(fault).map(|condition| format!("condition {}", condition.message));
    let probe = node.probe(fault).map(|probe| format!("probe {} {}", probe.state, probe.message).trim_end().into());
    alerts.into_iter().chain(conditions).chain(probe).collect()
}
