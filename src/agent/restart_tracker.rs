//! When a component is restarted, and what came of it. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::clock::Moment;
use super::probe::{Component, Discovered, Reading, Verdict};
use super::state::{Memory, Tries};
use super::track::{Allowance, Track};
use crate::api::{NodeHealthSpec, Probe, ProbeState, RestartProgress, RestartReport};
use crate::model::FaultName;
use crate::model::Phase;
use crate::model::fault::{CRI, KUBELET};
use crate::model::time::Period;
use crate::policy::PoolPolicy;

/// A unit that stays healthy this long gets its attempts back.
const FORGIVE_AFTER: Period = Period::minutes(10);
/// Restarts are kept until the controller has recorded them, but not without bound.
const MAX_UNRECORDED: usize = 16;

/// A restart to be made.
#[derive(Debug, PartialEq)]
pub struct Restart {
    pub id: i64,
    pub component: Component,
    /// The run that the probe saw.
    pub run: Option<String>,
    /// The uptime of that probe. `None` for a component that keeps starting, where a new start changes nothing.
    pub spare_if_started_after: Option<Period>,
}

#[derive(Debug, PartialEq)]
pub enum RestartEnd {
    Made,
    Failed(String),
    /// The component was left alone, for this reason.
    CalledOff(&'static str),
}

#[derive(Default)]
pub struct RestartTracker {
    pub memory: Memory,
    tracks: BTreeMap<FaultName, Track>,
    /// The faults that the controller has open: each one's onset by its clock, and the uptime when that was first seen.
    opened: BTreeMap<FaultName, Moment>,
    /// The components whose restart job has not returned, by restart.
    running: BTreeMap<i64, String>,
}

/// What the healer is told of the cluster.
pub struct Situation<'a> {
    pub policy: &'a PoolPolicy,
    pub spec: &'a NodeHealthSpec,
    /// Whether nothing holds a restart for this fault.
    pub may_restart: &'a dyn Fn(&str) -> bool,
    pub now: Moment,
}

impl RestartTracker {
    pub fn new(memory: Memory) -> Self {
        Self { memory, ..Self::default() }
    }

    /// `at` is when the probe began. Returns the new state, if it changed.
    pub fn observe(&mut self, fault: &str, reading: Reading, allowed: Allowance, at: Moment) -> Option<ProbeState> {
        let track = self.tracks.entry(fault.into()).or_insert_with(|| Track::new(at));
        let before = track.state;
        track.observe(reading, allowed, at);
        (track.state != before).then_some(track.state)
    }

    /// Forgets the probes of faults that the policy no longer has, and says whether all the others have run.
    pub fn has_probed_all(&mut self, policy: &PoolPolicy) -> bool {
        self.tracks.retain(|fault, _| policy.fault(fault).is_some());
        policy.faults.iter().all(|(name, fault)| !fault.enabled || self.tracks.contains_key(name))
    }

    /// `None` for a fault that is not probed.
    pub fn state(&self, fault: &str) -> Option<ProbeState> {
        self.tracks.get(fault).map(|track| track.state)
    }

    pub fn is_faulty(&self, fault: &str) -> bool {
        self.state(fault) == Some(ProbeState::Faulty)
    }

    pub fn is_any_failing(&self) -> bool {
        self.tracks.values().any(|track| track.failures > 0)
    }

    /// Whether a container that stops now would stay down, since the kubelet or the runtime is.
    pub fn containers_cannot_start(&self) -> bool {
        [KUBELET, CRI].iter().any(|fault| self.tracks.get(*fault).is_some_and(Track::is_down))
    }

    /// Whether some restart has not been forgiven yet.
    pub fn counts_attempts(&self) -> bool {
        !self.memory.tries.is_empty()
    }

    /// The uptime of the last restart of the fault's component.
    pub fn restarted_at(&self, fault: &str) -> Option<Period> {
        self.tries(fault).filter(|tries| tries.count > 0).map(|tries| tries.last_at)
    }

    pub fn component(&self, fault: &str) -> Option<&Component> {
        self.memory.discovered.get(fault).and_then(Discovered::to_restart)
    }

    /// What the fault's restarts are counted under.
    fn subject<'a>(&'a self, fault: &'a str) -> &'a str {
        self.component(fault).map_or(fault, Component::name)
    }

    fn tries(&self, fault: &str) -> Option<&Tries> {
        self.memory.tries.get(self.subject(fault))
    }

    fn awaits_outcome(&self, id: i64) -> bool {
        self.memory.restarts.iter().any(|report| report.id == id && report.ended_at.is_none())
    }

    /// Since when the component has needed a restart: by its own probe, or else on the controller's order.
    fn onset(&self, fault: &str, situation: &Situation) -> Option<Moment> {
        let track = self.tracks.get(fault).filter(|track| track.last.verdict != Verdict::Masked)?;
        let ordered = situation.spec.fault(fault).is_some_and(|open| open.restart_ordered_at.is_some());
        match track.state {
            ProbeState::Faulty => Some(track.since),
            ProbeState::Healthy if !situation.policy.fault(fault)?.trust_alerts => None,
            _ => self.opened.get(fault).copied().filter(|_| ordered),
        }
    }

    fn progress(&self, fault: &str, situation: &Situation) -> Option<RestartProgress> {
        let track = self.tracks.get(fault)?;
        if track.last.verdict == Verdict::Masked {
            return Some(RestartProgress::Masked);
        }
        // Earlier restarts say nothing of a run that someone has begun since, and must not lead to its node's drain.
        if track.starting && track.state != ProbeState::Faulty {
            return None;
        }
        let onset = self.onset(fault, situation)?.uptime;
        let tries = self.tries(fault)?;
        let concluded = tries.unhealed_at == Some(tries.last_at) || tries.last_at < onset;
        if tries.count >= situation.policy.restart.attempts && concluded {
            return Some(RestartProgress::Spent);
        }
        tries.unhealed_at.filter(|at| *at >= onset).map(|_| RestartProgress::Unhealed)
    }

    pub fn probes(&self, situation: &Situation) -> Vec<Probe> {
        let probe = |(fault, track): (&FaultName, &Track)| {
            // A probe that has begun to fail has not been passing, though it makes no fault yet.
            let wavering = track.state == ProbeState::Healthy && track.failures > 0;
            // The controller needs to hear of the policy's refusal only when it has ordered a restart or awaits one.
            let refusal = self.onset(fault, situation).and_then(|_| refusal(situation.policy, fault));
            let message = if track.state == ProbeState::Healthy { "" } else { &track.last.message };
            Probe {
                fault: fault.clone(),
                state: track.state,
                since: if wavering { track.probed_at.wall } else { track.since.wall },
                message: message.into(),
                restarts: self.progress(fault, situation),
                cannot_restart: refusal.or(track.last.cannot_restart.as_deref()).unwrap_or_default().into(),
            }
        };
        self.tracks.iter().map(probe).collect()
    }

    /// Settles earlier restarts, and returns the ones to make now. `evidence` is gathered only for those.
    pub fn decide(&mut self, situation: &Situation, evidence: impl Fn() -> Vec<String>) -> Vec<Restart> {
        self.note_open_faults(situation);
        self.settle(situation);
        self.reset_attempts(situation);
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

    fn note_open_faults(&mut self, Situation { spec, now, .. }: &Situation) {
        // A later onset is a new run of the fault.
        self.opened.retain(|name, opened| spec.fault(name).is_some_and(|open| open.since <= opened.wall));
        for open in &spec.faults {
            self.opened.entry(open.name.clone()).or_insert(Moment { wall: open.since, uptime: now.uptime });
        }
    }

    /// The fault's onset, if a restart is due for it.
    fn due(&self, fault: &str, situation: &Situation) -> Option<Moment> {
        let (policy, now, track) = (situation.policy, situation.now.uptime, &self.tracks[fault]);
        let onset = self.onset(fault, situation)?;
        let lasted = match track.state {
            ProbeState::Faulty => now >= onset.uptime + policy.fault(fault)?.restart_after.0?,
            // The controller gives its order only once the threshold has passed. But a probe that has begun to fail
            // can see the fault itself, and an order must not cut short the time that it gives the component.
            _ => track.failures == 0,
        };
        let has_a_try_left = self.tries(fault).is_none_or(|old| {
            old.count < policy.restart.attempts
                && now >= old.last_at + policy.restart.retry_after
                && !self.awaits_outcome(old.last_id)
        });
        let due = lasted
            && has_a_try_left
            && refusal(policy, fault).is_none()
            && (situation.may_restart)(fault)
            && !track.starting
            && !self.waits_for_another(fault, situation)
            && !self.running.values().any(|busy| busy == self.subject(fault));
        due.then_some(onset)
    }

    /// Whether something that the component depends on is down, so that a restart would not help or would do harm.
    fn waits_for_another(&self, fault: &str, situation: &Situation) -> bool {
        let runtime_first = fault == KUBELET
            && self
                .tracks
                .get(CRI)
                .is_some_and(|runtime| runtime.failures > 0 || runtime.starting && runtime.is_down())
            && situation.policy.fault(CRI).is_some_and(|runtime| runtime.restart_after.0.is_some())
            && self.component(CRI) != self.component(KUBELET)
            && self.progress(CRI, situation).is_none();
        let is_container = matches!(self.component(fault), Some(Component::Container(_)));
        runtime_first
            || self.tracks[fault].last.verdict == Verdict::Excused
            || is_container && self.containers_cannot_start()
    }

    fn begin(&mut self, fault: &str, onset: Moment, situation: &Situation, kernel_log: Vec<String>) -> Option<Restart> {
        let (now, component, most) = (situation.now, self.component(fault).cloned(), situation.policy.restart.attempts);
        let last_id = self.memory.restarts.last().map_or(0, |last| last.id).max(situation.spec.recorded_restart);
        let id = now.wall.as_millisecond().max(last_id + 1);
        let subject = self.subject(fault).to_owned();
        let tries = self.memory.tries.entry(subject.clone()).or_default();
        *tries = Tries { count: tries.count + 1, last_id: id, last_at: now.uptime, healthy_since: None, ..*tries };
        let (phase, message) = if component.is_some() {
            (Phase::Verifying, format!("restarted {subject} (attempt {} of {most})", tries.count))
        } else {
            (tries.count, tries.unhealed_at) = (most, Some(now.uptime));
            (Phase::Skipped, "restart skipped: the agent finds no such component on the node".into())
        };
        let track = &self.tracks[fault];
        let restarts = &mut self.memory.restarts;
        restarts.push(RestartReport {
            id,
            fault: fault.into(),
            fault_since: onset.wall,
            at: now.wall,
            ended_at: component.is_none().then_some(now.wall),
            phase,
            message,
            evidence: [vec![format!("{fault}: {}", track.last.message)], kernel_log].concat(),
        });
        restarts.drain(..restarts.len().saturating_sub(MAX_UNRECORDED));
        let component = component?;
        self.running.insert(id, subject);
        let run = self.memory.discovered[fault].run.as_ref().map(|run| run.id.clone());
        let spare_if_started_after = (!track.start_is_overdue()).then_some(track.probed_at.uptime);
        self.tracks.get_mut(fault)?.restarted();
        Some(Restart { id, component, run, spare_if_started_after })
    }

    /// Takes the result of a restart job, and what it found out beforehand.
    pub fn returned(&mut self, id: i64, end: RestartEnd, evidence: Vec<String>, now: Moment) {
        let subject = self.running.remove(&id).unwrap_or_default();
        let Some(report) = self.memory.restarts.iter_mut().find(|report| report.id == id) else { return };
        report.evidence.extend(evidence);
        match end {
            RestartEnd::Made => {}
            RestartEnd::Failed(error) => self.conclude(id, Phase::Failed, &format!("it failed: {error}"), now),
            RestartEnd::CalledOff(why) => {
                report.message = format!("did not restart {subject}");
                self.conclude(id, Phase::Skipped, why, now);
            }
        }
    }

    fn conclude(&mut self, id: i64, phase: Phase, what: &str, now: Moment) {
        let Some(report) = self.memory.restarts.iter_mut().find(|report| report.id == id && report.ended_at.is_none())
        else {
            return;
        };
        report.phase = phase;
        report.ended_at = Some(now.wall.max(report.at));
        report.message += &format!("; {what}");
        let Some(tries) = self.memory.tries.values_mut().find(|tries| tries.last_id == id) else { return };
        match phase {
            Phase::Failed => tries.unhealed_at = Some(tries.last_at),
            Phase::Skipped => tries.count = tries.count.saturating_sub(1),
            _ => {}
        }
    }

    /// Concludes the restarts that have healed their fault, or have had their time.
    fn settle(&mut self, situation: &Situation) {
        let (now, limit) = (situation.now, situation.policy.restart.retry_after);
        self.memory.restarts.retain(|report| report.id > situation.spec.recorded_restart);
        let open = self.memory.restarts.iter().filter(|report| report.ended_at.is_none());
        for (id, fault) in open.map(|report| (report.id, report.fault.clone())).collect::<Vec<_>>() {
            let tries = self.memory.tries.values().find(|tries| tries.last_id == id);
            let began = tries.map_or(Period::ZERO, |tries| tries.last_at);
            let track = self.tracks.get(&fault);
            let up = track.is_some_and(|track| {
                track.probed_at.uptime > began && matches!(track.last.verdict, Verdict::Pass | Verdict::Alive)
            });
            if up && !self.running.contains_key(&id) && self.onset(&fault, situation).is_none() {
                self.conclude(id, Phase::Succeeded, "that healed it", now);
            } else if now.uptime >= began + limit && !track.is_some_and(|track| track.starting) {
                self.conclude(id, Phase::Failed, &format!("not healed in {limit}"), now);
            }
        }
    }

    fn reset_attempts(&mut self, situation: &Situation) {
        let troubled = |fault: &&FaultName| self.tracks[*fault].failures > 0 || self.onset(fault, situation).is_some();
        let troubled: BTreeSet<String> =
            self.tracks.keys().filter(troubled).map(|fault| self.subject(fault).into()).collect();
        let now = situation.now.uptime;
        self.memory.tries.retain(|name, tries| {
            tries.healthy_since = (!troubled.contains(name)).then(|| tries.healthy_since.unwrap_or(now));
            tries.healthy_since.is_none_or(|since| now < since + FORGIVE_AFTER)
        });
    }
}

/// Why the agent's policy allows no restart for the fault.
fn refusal(policy: &PoolPolicy, fault: &str) -> Option<&'static str> {
    if policy.dry_run {
        Some("its policy is a dry run")
    } else if !policy.restart.enabled || policy.fault(fault).is_none_or(|fault| fault.restart_after.0.is_none()) {
        Some("its policy has no restart for this fault")
    } else {
        None
    }
}

#[cfg(test)]
mod tests;
