//! Everything that the agent decides, with no I/O: what to restart, how to reboot, and what to report.

use jiff::Timestamp;

use super::clock::Moment;
use super::reboot::{MECHANISMS, RebootMechanism};
use super::restart_tracker::{Restart, RestartTracker, Situation};
use super::state::RebootProgress;
use super::view::View;
use crate::api::{Abilities, AgentReport, NodeHealthSpec, Probe, ProbeState};
use crate::model::BootId;
use crate::model::fault::SYSTEMD;
use crate::model::time::Period;
use crate::model::{LogExcerpt, Phase, Version, WantedLogs};
use crate::plan::ORDER_LIFE;
use crate::policy::Policy;

/// For this long after an order is given, its claim tells the controller when the first step is taken.
const FIRST_STEP_WITHIN: Period = Period::minutes(1);

#[derive(Default)]
pub struct AgentCore {
    pub boot_id: BootId,
    pub booted_at: Option<Timestamp>,
    /// The agent's pod does not allow these two ways to reboot.
    pub lacks_signal: bool,
    pub lacks_sysrq: bool,
    /// The CRD is older than the agent, so writing its abilities again would not store them.
    pub abilities_are_dropped: bool,
    /// Whether the file of `reboot.whenRequired` exists, if that is known.
    pub reboot_required: Option<bool>,
    /// What has been read for the node's repair.
    pub logs: Vec<LogExcerpt>,
    pub view: View,
    pub restart_tracker: RestartTracker,
}

/// What the reboot that the agent has taken on needs now.
enum RebootMove {
    /// This step must be stored before it is taken.
    Announce(u8),
    Take(RebootMechanism, String),
}

#[derive(Default)]
pub struct Decisions {
    pub restarts: Vec<Restart>,
    /// With the reason to give in the kernel log.
    pub mechanism: Option<(RebootMechanism, String)>,
    /// Asked for again each time, until it is stored.
    pub write: Option<Write>,
}

pub enum Write {
    Create(NodeHealthSpec),
    Report(Version, AgentReport),
}

impl AgentCore {
    /// `kernel_log` is read only when there is something to keep evidence of.
    pub fn decide(&mut self, policy: &Policy, now: Moment, kernel_log: impl Fn() -> Vec<String>) -> Decisions {
        let (pool, none) = (self.view.policy(policy), NodeHealthSpec::default());
        self.view.note_node(now);
        if self.view.node.is_none() || !self.restart_tracker.has_probed_all(pool) {
            return Decisions::default();
        }
        let may_restart = |fault: &str| self.view.may_restart(policy, fault, now);
        let situation =
            Situation { policy: pool, spec: self.view.spec().unwrap_or(&none), may_restart: &may_restart, now };
        let restarts = self.restart_tracker.decide(&situation, &kernel_log);
        let probes = self.restart_tracker.probes(&situation);
        let (mechanism, step) = match self.advance_reboot(policy, now) {
            Some(RebootMove::Take(mechanism, why)) => (Some((mechanism, why)), 0),
            Some(RebootMove::Announce(step)) => (None, step),
            None => (None, 0),
        };
        Decisions { restarts, mechanism, write: self.write(policy, probes, step, now.wall, kernel_log) }
    }

    /// Whether the agent needs to know of a pause, or of a change to its Node, the moment that it happens.
    pub fn may_soon_act(&self) -> bool {
        self.restart_tracker.is_any_failing()
            || self.view.node.as_ref().is_some_and(|node| !node.ready)
            || self.view.spec().is_some_and(|spec| !spec.faults.is_empty() || spec.repair.is_some())
    }

    /// What the record of the node's repair lacks.
    fn wanted_logs(&self) -> Vec<WantedLogs> {
        let repair = self.view.spec().and_then(|spec| spec.repair.as_ref());
        repair.map(|repair| repair.wanted_logs(&self.boot_id)).unwrap_or_default()
    }

    /// An excerpt that is wanted, and has not been read.
    pub fn logs_to_read(&self) -> Option<WantedLogs> {
        self.wanted_logs().into_iter().find(|wanted| !self.logs.iter().any(|read| read.is(wanted)))
    }

    /// For an order that the API server shows as claimed by this agent.
    fn advance_reboot(&mut self, policy: &Policy, now: Moment) -> Option<RebootMove> {
        let health = &self.view.own_health()?.value;
        let stored = health.spec.reboot_order.as_deref()?;
        let report = health.agent.as_ref().filter(|report| report.claimed == stored.repair)?;
        let progress = self.restart_tracker.memory.reboot.as_ref().filter(|progress| progress.repair == stored.repair);
        if progress.is_some_and(|progress| now.uptime < progress.next_at) {
            return None;
        }
        // An order's expiry bars only its first step.
        let as_of = if progress.is_some() { now.wall.min(stored.expires_at - Period::millis(1)) } else { now.wall };
        let order = self.view.valid_order(policy, &self.boot_id, as_of)?;
        let gentlest = if self.restart_tracker.is_faulty(SYSTEMD) { MECHANISMS.len() - 1 } else { 0 };
        let index = progress.map_or(0, |progress| progress.taken).max(gentlest);
        let (mechanism, step) = (*MECHANISMS.get(index)?, index as u8 + 1);
        // The controller times the next method from the last step that it knows of.
        // The claim stands for the first, unless the agent has been away since.
        let is_late = now.wall + ORDER_LIFE > order.expires_at + FIRST_STEP_WITHIN;
        if (progress.is_some() || is_late) && order.announce_steps && report.reboot_step < step {
            return Some(RebootMove::Announce(step));
        }
        let next_at = now.uptime + self.view.policy(policy).reboot.method_timeout.third();
        self.restart_tracker.memory.reboot =
            Some(RebootProgress { repair: order.repair.clone(), taken: index + 1, next_at });
        Some(RebootMove::Take(mechanism, format!("{} (NodeRepair {})", order.fault, order.repair)))
    }

    /// A step that has failed needs no more time.
    pub fn mechanism_failed(&mut self, mechanism: RebootMechanism) {
        if let Some(progress) = &mut self.restart_tracker.memory.reboot
            && MECHANISMS[..progress.taken].last() == Some(&mechanism)
        {
            progress.next_at = Period::ZERO;
        }
    }

    /// Why the machine cannot be rebooted from here, whatever the policy says.
    fn reboot_obstacle(&self) -> Option<String> {
        let orderly = match self.restart_tracker.state(SYSTEMD) {
            None | Some(ProbeState::Healthy) => true,
            Some(ProbeState::Unknown) => !self.lacks_signal,
            Some(ProbeState::Faulty) => false,
        };
        (!orderly && self.lacks_sysrq).then(|| "it cannot reach systemd, and may not write to sysrq".into())
    }

    /// `None` while the stored report says the same and no answer is asked for. `step` is one to announce, or 0.
    fn write(
        &mut self,
        policy: &Policy,
        probes: Vec<Probe>,
        step: u8,
        now: Timestamp,
        kernel_log: impl Fn() -> Vec<String>,
    ) -> Option<Write> {
        let cannot_reboot = self.reboot_obstacle().or(self.view.reboot_refusal(policy)).unwrap_or_default();
        if self.view.spec().is_some() {
            let wanted = self.wanted_logs();
            self.logs.retain(|read| wanted.iter().any(|wanted| read.is(wanted)));
        }
        let node = self.view.node.as_ref()?;
        if self.view.health.as_ref()?.is_none() {
            // The object may have gone because the Node has.
            let blank = NodeHealthSpec { booted_at: None, ..NodeHealthSpec::blank(node) };
            return (!self.view.is_catching_up).then_some(Write::Create(blank));
        }
        let (health, none) = (self.view.own_health()?, AgentReport::default());
        let (spec, stored) = (&health.value.spec, health.value.agent.as_ref().unwrap_or(&none));

        // Restarts from before a reboot are known only from what was stored.
        let restarts = &mut self.restart_tracker.memory.restarts;
        let earlier =
            stored.restarts.iter().filter(|old| old.id > spec.recorded_restart && stored.boot_id != self.boot_id);
        for mut restart in earlier.cloned() {
            if restart.ended_at.is_none() {
                (restart.phase, restart.ended_at) = (Phase::Failed, Some(now));
                restart.message += "; the node rebooted before it was seen to heal";
            }
            if let Err(place) = restarts.binary_search_by_key(&restart.id, |known| known.id) {
                restarts.insert(place, restart);
            }
        }

        let mut report = AgentReport {
            node_uid: node.uid.clone(),
            boot_id: self.boot_id.clone(),
            booted_at: self.booted_at,
            written_at: Some(now),
            abilities: Some(Abilities { cannot_reboot, reads_logs: true }),
            reboot_required: self.reboot_required,
            nonce: spec.ask.as_ref().map_or(stored.nonce, |ask| ask.nonce),
            probes,
            restarts: restarts.clone(),
            logs: self.logs.clone(),
            ..AgentReport::default()
        };
        // The write names the version in which the order was seen, so a withdrawn order cannot be claimed.
        match self.view.valid_order(policy, &self.boot_id, now).filter(|order| order.repair != stored.claimed) {
            Some(order) => {
                let unwell = report.probes.iter().filter(|probe| probe.state == ProbeState::Faulty);
                report.evidence =
                    unwell.map(|probe| format!("{}: {}", probe.fault, probe.message)).chain(kernel_log()).collect();
                report.claimed.clone_from(&order.repair);
            }
            None if spec.repair.as_ref().is_some_and(|repair| repair.id == stored.claimed) => {
                (report.claimed, report.evidence) = (stored.claimed.clone(), stored.evidence.clone());
                report.reboot_step = stored.reboot_step.max(step);
            }
            None => {}
        }
        // The controller holds reboots while the stored time is far ahead, so it must hear that the clock was put right.
        let clock_went_back = stored.written_at.is_some_and(|at| at > now + Period::minutes(1));
        let is_news = clock_went_back
            || !same(&report, stored)
            || !self.abilities_are_dropped && !same_abilities(&report, stored);
        is_news.then_some(Write::Report(health.version, report))
    }
}

/// Whether the two say the same. Messages and the times of passing probes change without being news.
fn same(a: &AgentReport, b: &AgentReport) -> bool {
    // A probe that cannot tell begins a new run when its cause changes, as when a start has had its time.
    let onset = |probe: &Probe| (probe.state != ProbeState::Healthy).then_some(probe.since);
    let alike = |(a, b): (&Probe, &Probe)| {
        (&a.fault, a.state, a.restarts, onset(a)) == (&b.fault, b.state, b.restarts, onset(b))
    };
    (&a.node_uid, &a.boot_id, a.nonce, &a.restarts, &a.claimed, a.reboot_step)
        == (&b.node_uid, &b.boot_id, b.nonce, &b.restarts, &b.claimed, b.reboot_step)
        && a.probes.len() == b.probes.len()
        && a.probes.iter().zip(&b.probes).all(alike)
}

/// Whether they agree in the fields that an outdated CRD drops.
fn same_abilities(a: &AgentReport, b: &AgentReport) -> bool {
    let alike = |(a, b): (&Probe, &Probe)| a.cannot_restart.is_empty() == b.cannot_restart.is_empty();
    (&a.abilities, a.reboot_required, &a.logs) == (&b.abilities, b.reboot_required, &b.logs)
        && a.probes.iter().zip(&b.probes).all(alike)
}

#[cfg(test)]
mod tests;
