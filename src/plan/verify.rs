//! Whether a rebooted node has recovered (S11, S12). The absence of an alert is weak evidence, and is treated so.

use super::case::Case;
use super::reboot::none_accepted;
use crate::api::{ProbeState, Repair};
use crate::model::fault::PLEG;
use crate::model::{Attempt, Outcome, Phase};

#[derive(PartialEq)]
pub enum Recovery {
    Probed,
    Inferred,
}

impl Case<'_> {
    pub fn after_order(&mut self, repair: &mut Repair) {
        let deadline = repair.ordered_at.unwrap_or(repair.status.started_at) + self.policy.verify.timeout;
        let rebooted = self.rebooted(repair);
        if let (true, Some(sent)) = (rebooted, repair.status.attempts.last().filter(|a| a.outcome == Outcome::Sent)) {
            self.take_reply(repair, &sent.clone());
        }
        if rebooted && repair.status.phase == Phase::Rebooting {
            repair.status.phase = Phase::Verifying;
            self.spec.booted_at = self.node.booted_at.or(Some(self.pass.now));
            self.log(repair, "Rebooted", "the node has a new boot ID; verifying");
        }
        if let Some(recovery) = self.recovery(repair) {
            repair.status.inferred = recovery == Recovery::Inferred;
            let message = match recovery {
                Recovery::Probed => "the node has recovered: the agent's probes pass".into(),
                Recovery::Inferred => {
                    format!("the node has recovered (inferred: no alert for {})", self.policy.verify.quiet_for)
                }
            };
            return self.finish(repair, Phase::Succeeded, &message);
        }
        // A wait for the node to prove stable may finish after the deadline.
        if repair.clear_since.is_none() && self.pass.due(deadline) {
            let late = format!("node not recovered in {}", self.policy.verify.timeout);
            return self.fail(repair, &none_accepted(repair).filter(|_| !rebooted).unwrap_or(late));
        }
        if repair.status.phase == Phase::Rebooting {
            self.follow_attempt(repair);
        }
    }

    fn rebooted(&self, repair: &Repair) -> bool {
        self.node.boot_id != repair.boot_id && !self.node.boot_id.is_empty()
    }

    /// Keeps `clear_since` up to date, and says how the recovery is known once the node has been clear long enough.
    pub fn recovery(&mut self, repair: &mut Repair) -> Option<Recovery> {
        let (now, verify) = (self.pass.now, &self.policy.verify);
        if !self.is_clear(repair) {
            repair.clear_since = None;
            return None;
        }
        let probe = self.probe(&repair.fault).filter(|probe| probe.state == ProbeState::Healthy);
        // A fault may have come and gone between two passes, or while no controller ran.
        let worthy = |fault: &str| self.policy.reboot_worthy(fault);
        let resolved =
            self.spec.alerts.iter().filter(|a| a.ends_at.is_some() && worthy(&a.fault) && !self.disputed(&a.fault));
        let passing = self.agent().into_iter().flat_map(|report| &report.probes).filter(|probe| worthy(&probe.fault));
        let changes = resolved
            .map(|alert| alert.seen_at)
            .chain(passing.map(|probe| probe.since))
            .chain(self.node.ready_changed_at);
        let since = changes.filter(|at| *at <= now).fold(repair.clear_since.unwrap_or(now), Ord::max);
        repair.clear_since = Some(since);

        // The kubelet takes three minutes to admit a PLEG fault, so a probe that passes sooner shows little.
        let until = since + if probe.is_none() || repair.fault == PLEG { verify.quiet_for } else { verify.stable_for };
        // Quiet means nothing while nobody listened, so Alertmanager gets time to repeat itself.
        let listened = self.pass.snapshot.listening_since + self.pass.policy.alerts.fresh_for.min(verify.quiet_for);
        let until = if probe.is_none() { until.max(listened) } else { until };
        let proven = self.pass.due(until) && (self.agent().is_none() || self.answered_since(until));
        proven.then_some(if probe.is_some() { Recovery::Probed } else { Recovery::Inferred })
    }

    fn is_clear(&self, repair: &Repair) -> bool {
        // If no reboot can have been set off, a person may mend the failed node without one.
        let ordered = repair.status.attempts.iter().any(Attempt::may_have_acted);
        let needs_boot = ordered || repair.status.phase != Phase::Failed;
        // An agent that found a fault and then fell silent has not shown a recovery. After a reboot the alerts' quiet
        // may stand in for it, but not for a fault that they never reported.
        let this_boot = self.last_report().is_some_and(|report| report.boot_id == self.node.boot_id);
        let alerted = |fault: &str| self.spec.alerts.iter().any(|alert| alert.fault == fault);
        let last_probes = self.last_report().into_iter().flat_map(|report| &report.probes);
        let mut faulty = last_probes.filter(|probe| {
            probe.state == ProbeState::Faulty && (this_boot || probe.fault == repair.fault && !alerted(&probe.fault))
        });
        (self.rebooted(repair) || !needs_boot)
            && self.node.ready
            && self.reboot_worthy().all(|fault| self.disputed(&fault.name))
            && !faulty.any(|probe| self.policy.reboot_worthy(&probe.fault))
    }
}
