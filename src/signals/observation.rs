//! Alerts, Node conditions and probes in one form, so that the planner need not know which is which.

use jiff::Timestamp;

use super::ledger::{self, Heard};
use crate::api::{Alert, Probe, ProbeState};
use crate::model::{Condition, FaultName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Source {
    Alert,
    Condition,
    Probe,
}

/// What one source says of one fault.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub source: Source,
    pub fault: &'a FaultName,
    /// `Unknown` shows neither the fault nor its end.
    pub state: ProbeState,
    pub since: Timestamp,
    /// When the source last said so. A probe has no such time, because it stands for as long as its agent answers.
    pub observed_at: Option<Timestamp>,
    /// It is enough to open the fault. Otherwise it can only confirm one that is open.
    pub opens: bool,
    pub message: &'a str,
}

impl<'a> Observation<'a> {
    /// A resolve is no proof of health, since an alert also resolves when its exporter goes away.
    pub fn of_alert(alert: &'a Alert, heard: &Heard) -> Self {
        let is_firing = alert.ends_at.is_none();
        Self {
            source: Source::Alert,
            fault: &alert.fault,
            state: if is_firing { ProbeState::Faulty } else { ProbeState::Unknown },
            since: alert.since,
            observed_at: Some(ledger::last_heard(alert, heard)),
            opens: is_firing,
            message: &alert.summary,
        }
    }

    pub fn of_condition(condition: &'a Condition) -> Self {
        Self {
            source: Source::Condition,
            fault: &condition.fault,
            state: if condition.is_unknown { ProbeState::Unknown } else { ProbeState::Faulty },
            since: condition.since,
            observed_at: Some(condition.heartbeat),
            opens: condition.opens,
            message: &condition.message,
        }
    }

    pub fn of_probe(probe: &'a Probe) -> Self {
        Self {
            source: Source::Probe,
            fault: &probe.fault,
            state: probe.state,
            since: probe.since,
            observed_at: None,
            opens: probe.state == ProbeState::Faulty,
            message: &probe.message,
        }
    }

    pub fn is_faulty(&self) -> bool {
        self.state == ProbeState::Faulty
    }

    /// A line for the record. A probe is shown in every state, and the others only while they report the fault.
    pub fn as_evidence(&self) -> Option<String> {
        let Self { source, state, message, .. } = self;
        match source {
            Source::Probe => Some(format!("{source} {state} {message}").trim_end().into()),
            Source::Alert | Source::Condition => self.is_faulty().then(|| format!("{source} {message}")),
        }
    }
}
