//! Which faults are open on a node, since when, and which of them are silenced, disputed or stale.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::view::ANSWER_WITHIN;
use super::{Draft, Effect, NodeView, listed, requests, witness};
use crate::api::{NodeHealthSpec, OpenFault, ProbeState};
use crate::model::FaultName;
use crate::model::time::Period;
use crate::signals::ledger::{self, RENEW_AFTER};
use crate::signals::observation::{Observation, Source};

/// Alertmanager and Prometheus cannot be watched, so they are asked this often while their answers matter.
pub const ASK_EVERY: Period = Period::seconds(10);

/// Brings `spec.faults` into line with the sources.
pub fn update(node: &NodeView, draft: &mut Draft) {
    listed::resolve_unlisted(node, draft);
    listed::keep_asking_prometheus(node, draft);
    let spec = &mut draft.spec;
    // Time alone never shows a recovery, so the alerts of a node with a repair do not expire.
    if spec.repair.is_none() {
        let expiry = |alert: &_| ledger::last_heard(alert, node.heard()) + node.context.policy.alerts.expire_after;
        spec.alerts.retain(|alert| alert.ends_at.is_some() || !node.due(expiry(alert)));
    }
    let mut names: Vec<_> = node.observations(&spec.alerts).filter(|it| it.opens).map(|it| it.fault).collect();
    names.sort_unstable();
    names.dedup();
    names.retain(|name| node.policy.fault(name).is_some());
    spec.faults = names.into_iter().filter_map(|name| open_fault(node, spec, name)).collect();
    ledger::sort_faults(spec);
    if spec.retry && spec.faults.is_empty() && spec.repair.is_none() && !requests::any_wants(node) {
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
    // These times come from the node's clock, so they count no more than an alert's `startsAt` does.
    let believable = |since: Timestamp| match known {
        Some(known) if since > now => known.since,
        _ => since.min(now).max(opened_at - policy.alerts.max_backdate),
    };
    let from_node = node.observations(&[]).filter(|it| it.fault == name && it.opens).map(|it| believable(it.since));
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

pub fn keep_asking_alertmanager(node: &NodeView, draft: &mut Draft) {
    let is_old = || node.context.snapshot.alertmanager.as_ref().is_none_or(|view| node.due(view.at + ASK_EVERY));
    if !node.context.policy.alerts.alertmanagers.is_empty() && is_old() {
        draft.effects.push(Effect::AskAlertmanager);
    }
}

fn note_silences(node: &NodeView, draft: &mut Draft) {
    // After the reboot no silence matters, but an alert that one hides does.
    if !draft.spec.faults.is_empty() || draft.spec.repair.is_some() || draft.spec.retry {
        keep_asking_alertmanager(node, draft);
    }
    let (alerts, spec) = (&node.context.policy.alerts, &mut draft.spec);
    let asking = !alerts.alertmanagers.is_empty();
    let view = node.context.snapshot.alertmanager.as_ref();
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
    if node.policy.means_unreachable(fault) || node.probe_in(fault, ProbeState::Faulty).is_some() {
        return false;
    }
    let vouched_at = |report: Observation| match report.source {
        Source::Alert => report.observed_at.max(Some(node.listening_since())),
        Source::Condition | Source::Probe => report.observed_at,
    };
    node.reports(fault).filter_map(vouched_at).max().is_some_and(|at| node.due(at + stale_after(node)))
}

/// Another replica may be hearing an alert's repeats, and it stores one only every `RENEW_AFTER`.
pub fn stale_after(node: &NodeView) -> Period {
    let fresh_for = node.context.policy.alerts.fresh_for;
    RENEW_AFTER + fresh_for + fresh_for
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
    let observations = node.observations(&spec.alerts).filter(|it| it.fault == fault);
    // Two alerts that differ only in a label give the same line.
    let lines: BTreeSet<_> = observations.filter_map(|it| it.as_evidence()).collect();
    lines.into_iter().collect()
}
