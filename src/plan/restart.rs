//! The controller's side of a restart. The agent makes it; with no agent, it is recorded as skipped.

use super::Stop;
use super::case::Case;
use crate::api::{BreakerState, OpenFault, ProbeState, RestartProgress};
use crate::model::text::clip;
use crate::model::{Action, Phase, Reason, Wait};

impl Case<'_> {
    /// `Ok` once a restart has had its chance (S6), with what the fault waits as if no reboot follows.
    pub fn restart(&mut self, fault: &OpenFault, breaker: &BreakerState) -> Result<Wait, Stop> {
        let (name, policy) = (&fault.name, self.policy);
        let probe = self.probe(name);
        let pending = |what| {
            let message =
                format!("{what}; each restart gets {} to work (restart.retryAfter)", policy.restart.retry_after);
            Wait::new(Reason::RestartPending, message)
        };
        let restarting = || match probe.map(|probe| &probe.cannot_restart).filter(|why| !why.is_empty()) {
            Some(why) => Wait::new(Reason::RestartPending, format!("the agent cannot restart it: {}", clip(why, 300))),
            None => pending("the agent is restarting it"),
        };
        let probed = probe.is_some_and(|probe| probe.state == ProbeState::Faulty);
        // An order stands only for as long as its fault has a witness.
        if fault.restart_ordered_at.is_some() && !probed && !self.is_reported(name) {
            self.edit_fault(name, |fault| fault.restart_ordered_at = None);
        }
        match probe.and_then(|probe| probe.restarts) {
            _ if policy.dry_run && fault.restart_skipped => {
                return Ok(Wait::new(Reason::DryRun, "it would have been restarted; set dryRun to false"));
            }
            Some(RestartProgress::Spent) => {
                return Ok(Wait::new(
                    Reason::RestartsSpent,
                    format!("restarts did not heal it; mend it by hand, or set faults.{name}.rebootAfter"),
                ));
            }
            Some(RestartProgress::Unhealed) => {
                return Ok(pending("a restart did not heal it, so the agent will try again"));
            }
            _ if fault.restart_skipped && self.agent().is_none() => {
                return Ok(Wait::new(
                    Reason::RestartsSpent,
                    format!(
                        "no agent is there to restart it; start one, mend it by hand, or set faults.{name}.rebootAfter"
                    ),
                ));
            }
            _ => {}
        }
        if breaker.faults.contains(name) {
            let message = "it is open on too many nodes at once to be a fault of theirs; look for a shared cause, or raise limits.breaker.nodes";
            return Err(Wait::new(Reason::BreakerOpen, message).into());
        }
        if !policy.dry_run && self.agent().is_some() && (probed || fault.restart_ordered_at.is_some()) {
            // The agent needs nothing more. One that says nothing for this long must show that it is alive.
            let began = fault
                .restart_ordered_at
                .unwrap_or(fault.since + policy.faults[name].restart_after.0.unwrap_or_default());
            let last_asked = self.spec.ask.as_ref().map_or(began, |ask| ask.at.max(began));
            if self.pass.due(last_asked + policy.restart.retry_after) {
                self.answered_since(self.pass.now);
            }
            if !probed {
                self.witness(name)?;
            }
            return Err(restarting().into());
        }

        self.witness(name)?;
        let (phase, message) = match (policy.dry_run, self.agent()) {
            (true, Some(_)) => (Phase::DryRun, "dry run: the component would have been restarted"),
            (true, None) => {
                (Phase::DryRun, "dry run: a restart was due, and would have been skipped for lack of an agent")
            }
            (false, None) => (Phase::Skipped, "restart skipped: there is no agent on the node"),
            (false, Some(_)) => {
                let now = self.pass.now;
                self.edit_fault(name, |fault| fault.restart_ordered_at = Some(now));
                self.options
                    .events
                    .push(self.event("RestartOrdered", format!("the agent was told to restart for {name}")));
                return Err(restarting().into());
            }
        };
        if self.record_inaction(fault, Action::Restart, phase, message, Vec::new()) {
            self.edit_fault(name, |fault| fault.restart_skipped = true);
        }
        Err(Stop::Busy)
    }
}
