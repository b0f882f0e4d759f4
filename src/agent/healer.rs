//! The agent's decisions: when failed probes make a fault (S2), and when a component is restarted (S3). Pure.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::probe::{Component, Learned, Reading, Verdict};
use crate::api::{NodeHealthSpec, Phase, Probe, ProbeState, RestartProgress, RestartReport};
use crate::config::PoolPolicy;
use crate::fault::{CRI, KUBELET};
use crate::period::Period;

/// A unit that stays healthy this long gets its attempts back.
const FORGIVE_AFTER: Period = Period::minutes(10);
/// systemd's own limit for a start. Some units have none.
const START_GRACE: Period = Period::seconds(90);
/// Restarts are kept until the controller has recorded them, but not without bound.
const MAX_UNRECORDED: usize = 16;

/// What outlives the agent's process. It is lost at a reboot, as it should be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// By fault.
    pub learned: BTreeMap<String, Learned>,
    /// By unit or container, since on k3s one unit stands behind two faults.
    attempts: BTreeMap<String, Attempts>,
    pub restarts: Vec<RestartReport>,
    /// The reboot order being carried out, and how many of the ladder's steps have been taken for it.
    pub ladder: Option<(String, usize)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Attempts {
    count: u32,
    last_at: Timestamp,
    /// When the latest attempt that did not heal began.
    unhealed_at: Option<Timestamp>,
    healthy_since: Option<Timestamp>,
}

/// The run of results of one probe.
#[derive(Debug)]
struct Track {
    last: Reading,
    state: ProbeState,
    /// The first probe of this run of failures, or of other results.
    since: Timestamp,
    failures: u32,
    /// When the verdict last changed.
    verdict_since: Timestamp,
    /// When the latest probe began.
    probed_at: Timestamp,
}

/// A restart to be made.
#[derive(Debug, PartialEq)]
pub struct Restart {
    pub id: i64,
    pub component: Component,
}

#[derive(Default)]
pub struct Healer {
    pub memory: Memory,
    tracks: BTreeMap<String, Track>,
    /// The components whose restart job has not returned, by restart.
    running: BTreeMap<i64, String>,
}

/// What the healer is told of the cluster.
pub struct Situation<'a> {
    pub policy: &'a PoolPolicy,
    pub spec: &'a NodeHealthSpec,
    /// Whether nothing holds a restart for this fault.
    pub may_restart: &'a dyn Fn(&str) -> bool,
    pub now: Timestamp,
}

impl Healer {
    pub fn new(memory: Memory) -> Self {
        Self { memory, ..Self::default() }
    }

    /// `at` is when the probe began. Returns the new state, if it changed.
    pub fn observe(&mut self, fault: &str, reading: Reading, needed: u32, at: Timestamp) -> Option<ProbeState> {
        let new = || Track {
            last: reading.clone(),
            state: ProbeState::Unknown,
            since: at,
            failures: 0,
            verdict_since: at,
            probed_at: at,
        };
        let track = self.tracks.entry(fault.into()).or_insert_with(new);
        let failed = matches!(reading.verdict, Verdict::Fail | Verdict::Starting);
        if reading.verdict != track.last.verdict {
            track.verdict_since = at;
            if !failed || track.failures == 0 {
                track.since = at;
            }
        }
        track.failures = if failed { track.failures.saturating_add(1) } else { 0 };
        let before = track.state;
        track.state = match reading.verdict {
            Verdict::Pass => ProbeState::Healthy,
            Verdict::Fail | Verdict::Starting if track.failures >= needed => ProbeState::Faulty,
            Verdict::Fail | Verdict::Starting => before,
            Verdict::Alive | Verdict::Masked | Verdict::Unknown => ProbeState::Unknown,
        };
        (track.last, track.probed_at) = (reading, at);
        (track.state != before).then_some(track.state)
    }

    /// Forgets the probes of faults that the policy no longer has, and says whether all the others have run.
    pub fn has_probed_all(&mut self, policy: &PoolPolicy) -> bool {
        self.tracks.retain(|fault, _| policy.fault(fault).is_some());
        policy.faults.iter().all(|(name, fault)| !fault.enabled || self.tracks.contains_key(name))
    }

    pub fn is_faulty(&self, fault: &str) -> bool {
        self.tracks.get(fault).is_some_and(|track| track.state == ProbeState::Faulty)
    }

    /// Whether some restart has not been forgiven yet.
    pub fn counts_attempts(&self) -> bool {
        !self.memory.attempts.is_empty()
    }

    fn component(&self, fault: &str) -> Option<&Component> {
        self.memory.learned.get(fault)?.component.as_ref()
    }

    /// Since when the component has needed a restart: by its own probe, or else on the controller's order.
    fn onset(&self, fault: &str, situation: &Situation) -> Option<Timestamp> {
        let track = self.tracks.get(fault).filter(|track| track.last.verdict != Verdict::Masked)?;
        let order = situation.spec.fault(fault).filter(|open| open.restart_ordered_at.is_some());
        match track.state {
            ProbeState::Faulty => Some(track.since),
            ProbeState::Healthy if !situation.policy.fault(fault)?.trust_alerts => None,
            _ => order.map(|open| open.since),
        }
    }

    fn progress(&self, fault: &str, situation: &Situation) -> Option<RestartProgress> {
        if self.tracks.get(fault)?.last.verdict == Verdict::Masked {
            return Some(RestartProgress::Masked);
        }
        let onset = self.onset(fault, situation)?;
        let name = self.component(fault).map_or(fault, Component::name);
        let attempts = self.memory.attempts.get(name)?;
        let concluded = attempts.unhealed_at == Some(attempts.last_at) || attempts.last_at < onset;
        if attempts.count >= situation.policy.restart.attempts && concluded {
            return Some(RestartProgress::Spent);
        }
        attempts.unhealed_at.filter(|at| *at >= onset).map(|_| RestartProgress::Unhealed)
    }

    pub fn probes(&self, situation: &Situation) -> Vec<Probe> {
        let probe = |(fault, track): (&String, &Track)| {
            // A probe that has begun to fail has not been passing, though it makes no fault yet.
            let wavering = track.state == ProbeState::Healthy && track.failures > 0;
            Probe {
                fault: fault.clone(),
                state: track.state,
                since: if wavering { track.probed_at } else { track.since },
                message: if track.state == ProbeState::Healthy { String::new() } else { track.last.message.clone() },
                restarts: self.progress(fault, situation),
            }
        };
        self.tracks.iter().map(probe).collect()
    }

    /// Settles earlier restarts, and returns the ones to make now. `evidence` is gathered only for those.
    pub fn decide(&mut self, situation: &Situation, evidence: impl Fn() -> Vec<String>) -> Vec<Restart> {
        self.settle(situation);
        self.forgive(situation);
        // The kubelet may be down only because the runtime is, so the runtime goes first.
        let mut faults: Vec<_> = self.tracks.keys().cloned().collect();
        faults.sort_by_key(|fault| fault != CRI);
        let mut restarts = Vec::new();
        for fault in faults {
            if let Some(onset) = self.due(&fault, situation) {
                restarts.extend(self.begin(&fault, onset, situation, evidence()));
            }
        }
        restarts
    }

    /// The fault's onset, if a restart is due for it.
    fn due(&self, fault: &str, situation: &Situation) -> Option<Timestamp> {
        let (policy, now, track) = (situation.policy, situation.now, &self.tracks[fault]);
        let onset = self.onset(fault, situation)?;
        let name = self.component(fault).map_or(fault, Component::name);
        let attempts = self.memory.attempts.get(name);
        let runtime_first = fault == KUBELET
            && self.tracks.get(CRI).is_some_and(|runtime| runtime.failures > 0)
            && policy.fault(CRI).is_some_and(|runtime| runtime.restart_after.0.is_some())
            && self.component(CRI) != self.component(KUBELET)
            && self.progress(CRI, situation).is_none();
        let due = now >= onset + policy.fault(fault)?.restart_after.0?
            && policy.restart.enabled
            && !policy.dry_run
            && (situation.may_restart)(fault)
            && !runtime_first
            && (track.last.verdict != Verdict::Starting || now >= track.verdict_since + START_GRACE)
            && !self.running.values().any(|busy| busy == name)
            && attempts.is_none_or(|old| {
                old.count < policy.restart.attempts && now >= old.last_at + policy.restart.retry_after
            });
        due.then_some(onset)
    }

    fn begin(
        &mut self,
        fault: &str,
        onset: Timestamp,
        situation: &Situation,
        kernel_log: Vec<String>,
    ) -> Option<Restart> {
        let (now, component, most) = (situation.now, self.component(fault).cloned(), situation.policy.restart.attempts);
        let last_id = self.memory.restarts.last().map_or(0, |last| last.id).max(situation.spec.recorded_restart);
        let id = now.as_millisecond().max(last_id + 1);
        let attempts =
            self.memory.attempts.entry(component.as_ref().map_or(fault, Component::name).into()).or_default();
        (attempts.count, attempts.last_at, attempts.healthy_since) = (attempts.count + 1, now, None);
        let (phase, message) = match &component {
            Some(component) => {
                (Phase::Verifying, format!("restarted {} (attempt {} of {most})", component.name(), attempts.count))
            }
            None => {
                (attempts.count, attempts.unhealed_at) = (most, Some(now));
                (Phase::Skipped, "restart skipped: the agent finds no such component on the node".into())
            }
        };
        let evidence = [vec![format!("{fault}: {}", self.tracks[fault].last.message)], kernel_log].concat();
        let ended_at = component.is_none().then_some(now);
        let restarts = &mut self.memory.restarts;
        restarts.push(RestartReport {
            id,
            fault: fault.into(),
            fault_since: onset,
            at: now,
            ended_at,
            phase,
            message,
            evidence,
        });
        restarts.drain(..restarts.len().saturating_sub(MAX_UNRECORDED));
        let component = component?;
        self.running.insert(id, component.name().into());
        Some(Restart { id, component })
    }

    /// Takes the result of a restart job.
    pub fn returned(&mut self, id: i64, result: Result<(), String>, now: Timestamp) {
        self.running.remove(&id);
        if let Err(error) = result {
            self.conclude(id, Phase::Failed, &format!("it failed: {error}"), now);
        }
    }

    fn conclude(&mut self, id: i64, phase: Phase, what: &str, now: Timestamp) {
        let Some(report) = self.memory.restarts.iter_mut().find(|report| report.id == id && report.ended_at.is_none())
        else {
            return;
        };
        (report.phase, report.ended_at, report.message) = (phase, Some(now), format!("{}; {what}", report.message));
        for attempts in
            self.memory.attempts.values_mut().filter(|attempts| attempts.last_at == report.at && phase == Phase::Failed)
        {
            attempts.unhealed_at = Some(report.at);
        }
    }

    fn settle(&mut self, situation: &Situation) {
        let (now, limit) = (situation.now, situation.policy.restart.retry_after);
        self.memory.restarts.retain(|report| report.id > situation.spec.recorded_restart);
        for report in self.memory.restarts.clone().iter().filter(|report| report.ended_at.is_none()) {
            let up = self.tracks.get(&report.fault).is_some_and(|track| {
                track.probed_at > report.at && matches!(track.last.verdict, Verdict::Pass | Verdict::Alive)
            });
            if up && self.onset(&report.fault, situation).is_none() {
                self.conclude(report.id, Phase::Succeeded, "that healed it", now);
            } else if now >= report.at + limit {
                self.conclude(report.id, Phase::Failed, &format!("not healed in {limit}"), now);
            }
        }
    }

    fn forgive(&mut self, situation: &Situation) {
        let troubled = |fault: &&String| self.tracks[*fault].failures > 0 || self.onset(fault, situation).is_some();
        let names = self
            .tracks
            .keys()
            .filter(troubled)
            .map(|fault| self.component(fault).map_or(fault.as_str(), Component::name));
        let troubled: Vec<String> = names.map(String::from).collect();
        self.memory.attempts.retain(|name, attempts| {
            attempts.healthy_since =
                (!troubled.contains(name)).then(|| attempts.healthy_since.unwrap_or(situation.now));
            attempts.healthy_since.is_none_or(|since| situation.now < since + FORGIVE_AFTER)
        });
    }
}

#[cfg(test)]
mod tests;
