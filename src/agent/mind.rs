//! Everything that the agent decides, with no I/O: what to restart, how to reboot, and what to report.

use jiff::Timestamp;

use super::healer::{Healer, Restart, Situation};
use super::ladder::{LADDER, Rung};
use super::view::View;
use crate::api::{AgentReport, NodeHealthSpec, Phase, Probe, ProbeState};
use crate::config::Policy;
use crate::fault::SYSTEMD;
use crate::period::Period;
use crate::plan::Version;

#[derive(Default)]
pub struct Mind {
    pub boot_id: String,
    pub booted_at: Option<Timestamp>,
    pub view: View,
    pub healer: Healer,
    /// A step of the reboot ladder is under way.
    pub climbing: bool,
}

#[derive(Default)]
pub struct Decisions {
    pub restarts: Vec<Restart>,
    /// With the reason to give in the kernel log.
    pub rung: Option<(Rung, String)>,
    /// Asked for again each time, until it is stored.
    pub write: Option<Write>,
}

pub enum Write {
    Create(NodeHealthSpec),
    Report(Version, AgentReport),
}

impl Mind {
    /// `kernel_log` is read only when there is something to keep evidence of.
    pub fn decide(&mut self, policy: &Policy, now: Timestamp, kernel_log: impl Fn() -> Vec<String>) -> Decisions {
        let (pool, none) = (self.view.policy(policy), NodeHealthSpec::default());
        if self.view.node.is_none() || !self.healer.has_probed_all(pool) {
            return Decisions::default();
        }
        let may_restart = |fault: &str| self.view.may_restart(policy, fault, self.booted_at, now);
        let situation =
            Situation { policy: pool, spec: self.view.spec().unwrap_or(&none), may_restart: &may_restart, now };
        let restarts = self.healer.decide(&situation, &kernel_log);
        let probes = self.healer.probes(&situation);
        Decisions { restarts, rung: self.next_rung(policy, now), write: self.write(policy, probes, now, kernel_log) }
    }

    /// The next step for an order that the API server shows as claimed by this agent.
    fn next_rung(&mut self, policy: &Policy, now: Timestamp) -> Option<(Rung, String)> {
        let health = &self.view.own_health()?.value;
        let stored = health.spec.reboot_order.as_deref().filter(|_| !self.climbing)?;
        health.agent.as_ref().filter(|report| report.claimed == stored.repair)?;
        let ladder = &mut self.healer.memory.ladder;
        let taken = ladder.as_ref().filter(|(repair, _)| *repair == stored.repair).map(|(_, taken)| *taken);
        // An order's expiry bars only its first step.
        let as_of = if taken.is_some() { now.min(stored.expires_at - Period::millis(1)) } else { now };
        let order = self.view.valid_order(policy, &self.boot_id, as_of)?;
        let gentlest = if self.healer.is_faulty(SYSTEMD) { LADDER.len() - 1 } else { 0 };
        let step = taken.unwrap_or(0).max(gentlest);
        let rung = *LADDER.get(step)?;
        (self.healer.memory.ladder, self.climbing) = (Some((order.repair.clone(), step + 1)), true);
        Some((rung, format!("{} (NodeRepair {})", order.fault, order.repair)))
    }

    /// `None` while the stored report says the same and no answer is asked for.
    fn write(
        &mut self,
        policy: &Policy,
        probes: Vec<Probe>,
        now: Timestamp,
        kernel_log: impl Fn() -> Vec<String>,
    ) -> Option<Write> {
        let node = self.view.node.as_ref()?;
        if self.view.health.as_ref()?.is_none() {
            return Some(Write::Create(NodeHealthSpec { booted_at: None, ..node.blank_spec() }));
        }
        let (health, none) = (self.view.own_health()?, AgentReport::default());
        let (spec, stored) = (&health.value.spec, health.value.agent.as_ref().unwrap_or(&none));

        // Restarts from before a reboot are known only from what was stored.
        let restarts = &mut self.healer.memory.restarts;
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
            nonce: spec.ask.as_ref().map_or(stored.nonce, |ask| ask.nonce),
            probes,
            restarts: restarts.clone(),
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
            }
            None => {}
        }
        (!same(&report, stored)).then_some(Write::Report(health.version, report))
    }
}

/// Whether the two say the same. Messages and the times of passing probes change without being news.
fn same(a: &AgentReport, b: &AgentReport) -> bool {
    let onset = |probe: &Probe| (probe.state == ProbeState::Faulty).then_some(probe.since);
    let alike = |(a, b): (&Probe, &Probe)| {
        (&a.fault, a.state, a.restarts, onset(a)) == (&b.fault, b.state, b.restarts, onset(b))
    };
    (&a.node_uid, &a.boot_id, a.nonce, &a.restarts, &a.claimed)
        == (&b.node_uid, &b.boot_id, b.nonce, &b.restarts, &b.claimed)
        && a.probes.len() == b.probes.len()
        && a.probes.iter().zip(&b.probes).all(alike)
}
