//! The ledger: turns alerts that repeat, double up, arrive late or change labels into one clock per node and fault.
//!
//! Pure, like the planner. It works on a node's stored alerts and on what this replica has heard since.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::api::{Alert, NodeHealthSpec, OpenFault};
use crate::model::FaultName;
use crate::model::time::Period;
use crate::policy::Alerts;

/// A repeat is stored only this often, unless someone asks for a witness.
pub const RENEW_AFTER: Period = Period::minutes(10);
/// How long a resolve outranks older firing notifications. It cannot be forever: Alertmanager also resolves an alert
/// when it loses sight of Prometheus, and that alert comes back with its old `startsAt`.
const RESOLVE_MEMORY: Period = Period::minutes(3);
pub const MAX_ALERTS_PER_FAULT: usize = 16;

/// One alert of a notification, matched to its fault.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub key: String,
    pub fault: FaultName,
    pub summary: String,
    /// Without it, the report is taken to be about the occurrence that is already known.
    pub starts_at: Option<Timestamp>,
    /// Set if it has resolved.
    pub ends_at: Option<Timestamp>,
}

/// When this replica last heard each of a node's firing alerts, by key.
pub type Heard = BTreeMap<String, Timestamp>;

pub fn last_heard(alert: &Alert, heard: &Heard) -> Timestamp {
    heard.get(&alert.key).map_or(alert.seen_at, |at| alert.seen_at.max(*at))
}

pub fn firing<'a>(spec: &'a NodeHealthSpec, fault: &str) -> impl Iterator<Item = &'a Alert> {
    spec.alerts.iter().filter(move |alert| alert.fault == fault && alert.ends_at.is_none())
}

/// The earliest onset among the fault's fresh alerts. One that has gone quiet may have resolved unheard, so it lends
/// its onset to no other.
pub fn onset(spec: &NodeHealthSpec, fault: &str, heard: &Heard, policy: &Alerts, now: Timestamp) -> Option<Timestamp> {
    let fresh = firing(spec, fault).filter(|alert| now < last_heard(alert, heard) + policy.fresh_for);
    fresh.map(|alert| alert.since).min().or_else(|| firing(spec, fault).map(|alert| alert.since).max())
}

/// Enters a node's reports, and returns for each one why it was ignored, if it was. Plain repeats leave `spec` as it is.
pub fn record(
    spec: &mut NodeHealthSpec,
    heard: &mut Heard,
    reports: &[Report],
    policy: &Alerts,
    now: Timestamp,
) -> Vec<Result<(), &'static str>> {
    // Only a stored resolve ends what was heard, since the same reports are entered again if the write loses a race.
    heard.retain(|key, _| spec.alerts.iter().any(|alert| alert.key == *key && alert.ends_at.is_none()));
    let results = reports.iter().map(|report| enter(spec, heard, report, policy, now)).collect();
    hand_on_onsets(&mut spec.alerts);
    renew(spec, heard, policy, now);
    // The planner would open the fault too, but in a storm that would double the writes.
    for report in reports {
        if let (None, Some(since)) = (spec.fault(&report.fault), onset(spec, &report.fault, heard, policy, now)) {
            spec.faults.push(OpenFault::new(&report.fault, since, now));
            sort_faults(spec);
        }
    }
    results
}

/// The stored alert that this one repeats. A resolve is no repeat, and a later occurrence gets its own clock.
pub fn repeated<'a>(
    spec: &'a NodeHealthSpec,
    fault: &str,
    key: &str,
    starts_at: Option<Timestamp>,
    ends_at: Option<Timestamp>,
) -> Option<&'a Alert> {
    firing(spec, fault).find(|known| ends_at.is_none() && known.key == key && starts_at <= Some(known.starts_at))
}

/// A short cut for most alerts: takes a repeat of which [`record`] would store nothing, and says whether it did.
pub fn note_repeat(spec: &NodeHealthSpec, heard: &mut Heard, known: &Alert, policy: &Alerts, now: Timestamp) -> bool {
    let plain = !is_worth_storing(spec, known, now, policy, now) && spec.fault(&known.fault).is_some();
    heard.get_mut(&known.key).filter(|_| plain).map(|last| *last = now).is_some()
}

pub fn sort_faults(spec: &mut NodeHealthSpec) {
    spec.faults.sort_by(|a, b| (a.since, &a.name).cmp(&(b.since, &b.name)));
}

/// Stores what this replica has heard.
pub fn renew(spec: &mut NodeHealthSpec, heard: &Heard, policy: &Alerts, now: Timestamp) {
    for index in 0..spec.alerts.len() {
        let (alert, at) = (&spec.alerts[index], last_heard(&spec.alerts[index], heard));
        if alert.ends_at.is_none() && is_worth_storing(spec, alert, at, policy, now) {
            spec.alerts[index].seen_at = at;
        }
    }
}

/// That an alert was heard `at` that time is stored if it was asked for, or the stored time has grown old.
fn is_worth_storing(spec: &NodeHealthSpec, alert: &Alert, at: Timestamp, policy: &Alerts, now: Timestamp) -> bool {
    spec.ask.as_ref().is_some_and(|ask| alert.seen_at < ask.at) && now < at + policy.fresh_for
        || alert.seen_at + RENEW_AFTER.min(policy.expire_after.half()) <= at
}

fn enter(
    spec: &mut NodeHealthSpec,
    heard: &mut Heard,
    report: &Report,
    policy: &Alerts,
    now: Timestamp,
) -> Result<(), &'static str> {
    let forgotten = |alert: &Alert| alert.ends_at.is_some() && alert.seen_at + RESOLVE_MEMORY <= now;
    let same = |alert: &Alert| alert.key == report.key && alert.fault == report.fault;
    // An end that was only inferred from a listing gives way to any word that the alert fires.
    let is_overruled = |alert: &Alert| alert.unlisted && report.ends_at.is_none();
    let known = spec.alerts.iter_mut().find(|alert| same(alert) && !forgotten(alert) && !is_overruled(alert));
    let ongoing = known.as_ref().filter(|known| known.ends_at.is_none() || report.ends_at.is_some());
    let starts_at = report.starts_at.or(ongoing.map(|known| known.starts_at)).unwrap_or(now);

    match (known, report.ends_at) {
        (Some(known), None) if known.ends_at.is_some_and(|end| covers(known.starts_at, end, starts_at)) => {
            return Err("it has already resolved");
        }
        (Some(known), None) if starts_at <= known.starts_at => {
            heard.insert(report.key.clone(), now);
            return Ok(());
        }
        // A start that was still in the future when the alert was last heard was a mistake, and proves no later occurrence.
        (Some(known), Some(end)) if known.starts_at <= known.seen_at && !covers(starts_at, end, known.starts_at) => {
            return Err("it resolves an earlier occurrence");
        }
        (Some(known), Some(end)) if starts_at <= known.starts_at => {
            if known.ends_at.is_none() {
                if last_heard(known, heard) + policy.fresh_for <= now {
                    known.since = now;
                }
                if known.starts_at > known.seen_at {
                    known.starts_at = starts_at;
                }
                known.seen_at = now;
            }
            known.ends_at = known.ends_at.max(Some(end));
            return Ok(());
        }
        // A later start is a new occurrence, even if the resolve between the two never came.
        _ => {}
    }

    // A repair's recovery is judged by the alerts that it has seen resolve.
    let has_repair = spec.repair.is_some();
    spec.alerts.retain(|alert| !same(alert) && (has_repair || !forgotten(alert)));
    let of_fault = || spec.alerts.iter().enumerate().filter(|(_, alert)| alert.fault == report.fault);
    if of_fault().count() >= MAX_ALERTS_PER_FAULT {
        let spare =
            of_fault().find(|(_, old)| old.ends_at.is_some() || last_heard(old, heard) + policy.fresh_for <= now);
        let (index, _) = spare.filter(|_| report.ends_at.is_none()).ok_or("this fault already has too many alerts")?;
        spec.alerts.remove(index);
    }
    spec.alerts.push(Alert {
        key: report.key.clone(),
        fault: report.fault.clone(),
        summary: report.summary.clone(),
        starts_at,
        ends_at: report.ends_at,
        since: starts_at.clamp(now - policy.max_backdate, now),
        seen_at: now,
        unlisted: false,
    });
    Ok(())
}

/// Whether the resolve of the occurrence from `start` to `end` also ends one that started at `other`.
fn covers(start: Timestamp, end: Timestamp, other: Timestamp) -> bool {
    other <= start || other < end
}

/// When a label changes, one alert ends as the next begins, and the fault's clock runs on.
fn hand_on_onsets(alerts: &mut [Alert]) {
    let lends = |from: &Alert, to: &Alert| {
        from.fault == to.fault && from.since < to.since && from.ends_at.is_some_and(|end| to.starts_at <= end)
    };
    while let Some((index, since)) =
        (0..alerts.len()).find_map(|index| Some((index, alerts.iter().find(|from| lends(from, &alerts[index]))?.since)))
    {
        alerts[index].since = since;
    }
}

#[cfg(test)]
mod tests;
