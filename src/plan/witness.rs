//! An alert is a claim about the past. Before each action, something must say that the fault is there now.

use jiff::Timestamp;

use super::case::Case;
use crate::api::{AgentReport, Ask, Probe, ProbeState};
use crate::model::fault::UNREACHABLE;
use crate::model::text::clock;
use crate::model::time::Period;
use crate::model::{Reason, Wait};
use crate::signals::ledger;

/// An agent that takes longer to answer counts as absent.
pub const ANSWER_WITHIN: Period = Period::seconds(30);
const USUAL_ANSWER: Period = Period::seconds(1);
/// Reading pods ahead of a deadline saves time, but must not open a watch on every node in a storm.
const MAX_PODS_READ_AHEAD: usize = 16;

impl<'a> Case<'a> {
    /// The request that the agent has yet to answer.
    fn unanswered(&self) -> Option<&Ask> {
        let report = self.last_report()?;
        self.spec.ask.as_ref().filter(|ask| ask.nonce != report.nonce)
    }

    /// The agent's report, unless there is no agent or it has stopped answering.
    pub fn agent(&self) -> Option<&'a AgentReport> {
        self.last_report().filter(|_| self.unanswered().is_none_or(|ask| !self.pass.due(ask.since + ANSWER_WITHIN)))
    }

    /// The agent's probes, in the node's present boot.
    pub fn probes(&self) -> &'a [Probe] {
        self.agent().filter(|report| report.boot_id == self.node.boot_id).map_or(&[], |report| &report.probes)
    }

    pub fn probe(&self, fault: &str) -> Option<&'a Probe> {
        self.probes().iter().find(|probe| probe.fault == fault)
    }

    pub fn disputed(&self, fault: &str) -> bool {
        if fault == UNREACHABLE {
            return self.conditions(fault).next().is_none() || self.agent().is_some();
        }
        self.probe(fault).is_some_and(|probe| probe.state == ProbeState::Healthy)
            && self.policy.fault(fault).is_some_and(|policy| !policy.trust_alerts)
    }

    /// Whether the agent has answered a request made at `floor` or later. If not, it is asked.
    pub fn answered_since(&mut self, floor: Timestamp) -> bool {
        if self.unanswered().is_some() {
            return false;
        }
        let answered = self.spec.ask.as_ref().is_some_and(|ask| ask.at >= floor);
        if !answered {
            self.ask();
        }
        answered
    }

    /// Whether a request is so recent that its answer is probably on its way.
    pub fn awaits_answer(&self) -> bool {
        self.spec.ask.as_ref().is_some_and(|ask| !self.pass.due(ask.at + USUAL_ANSWER))
    }

    fn ask(&mut self) {
        let now = self.pass.now;
        let last = self.spec.ask.as_ref().map(|ask| ask.nonce).max(self.last_report().map(|report| report.nonce));
        // Asking an absent agent again must not bring its old reports back to life.
        self.spec.ask = Some(match self.unanswered() {
            Some(open) => Ask { at: now, ..open.clone() },
            None => Ask { nonce: last.unwrap_or(0) + 1, at: now, since: now },
        });
    }

    /// When an alert or a Node condition last vouched for the fault.
    fn last_reported(&self, fault: &str) -> Option<Timestamp> {
        let alerts = ledger::firing(&self.spec, fault).map(|alert| ledger::last_heard(alert, self.heard()));
        // A heartbeat far in the future would be fresh forever.
        let horizon = self.pass.now + self.pass.policy.alerts.fresh_for;
        alerts.chain(self.conditions(fault).map(|condition| condition.heartbeat).filter(|at| *at < horizon)).max()
    }

    /// Whether an alert or a condition is fresh. If so, the planner wakes when it no longer would be.
    pub fn is_reported(&self, fault: &str) -> bool {
        self.last_reported(fault).is_some_and(|at| !self.pass.due(at + self.pass.policy.alerts.fresh_for))
    }

    /// Gets the witnesses and the pods ready shortly before `deadline`, so that no time is lost then.
    pub fn prepare(&mut self, fault: &str, deadline: Timestamp) {
        let fresh_for = self.pass.policy.alerts.fresh_for;
        let from = deadline - ANSWER_WITHIN.min(fresh_for.half());
        if self.pass.now >= deadline || !self.pass.due(from) {
            return;
        }
        let will_be_stale = self.last_reported(fault).is_none_or(|at| at + fresh_for <= deadline);
        if (will_be_stale || self.agent().is_some()) && self.spec.ask.as_ref().is_none_or(|ask| ask.at < from) {
            self.ask();
        }
        if self.pass.watch_pods.borrow().len() < MAX_PODS_READ_AHEAD {
            self.pass.pods(self.name);
        }
    }

    fn ask_every(&mut self, period: Period) {
        self.answered_since(self.pass.now - period + Period::millis(1));
        self.spec.ask.as_ref().map(|ask| self.pass.due(ask.at + period));
    }

    /// Only the Node can show that a machine is silent, and an agent that answers shows that it is not.
    fn witness_silence(&mut self, breaker_closed: Option<Timestamp>) -> Result<(), Wait> {
        let fresh_for = self.pass.policy.alerts.fresh_for;
        if self.conditions(UNREACHABLE).next().is_none() {
            return Err(Wait::new(
                Reason::Disputed,
                "the Node's Ready condition is not Unknown; check the alert's rule",
            ));
        }
        if self.agent().is_some() {
            self.ask_every(fresh_for);
            let message = "the agent answered when last asked, so the machine is up; check the kubelet's log";
            return Err(Wait::new(Reason::Disputed, message));
        }
        // After a network outage nodes come back one by one, and the last must not be taken for dead.
        match breaker_closed.map(|at| at + fresh_for) {
            Some(until) if !self.pass.due(until) => {
                let message = format!("the breaker has just closed, so the node has until {} to return", clock(until));
                Err(Wait::new(Reason::Unconfirmed, message))
            }
            _ => Ok(()),
        }
    }

    pub fn witness(&mut self, fault: &str) -> Result<(), Wait> {
        let pass = self.pass;
        let breaker_closed = pass.stored_breaker().and_then(|breaker| breaker.closed_at);
        if fault == UNREACHABLE {
            return self.witness_silence(breaker_closed);
        }
        let oldest_fresh = pass.now - pass.policy.alerts.fresh_for + Period::millis(1);
        let floor = oldest_fresh.max(breaker_closed.unwrap_or(Timestamp::MIN));
        let reported = self.last_reported(fault).is_some_and(|at| at >= floor);
        let asked =
            || Wait::new(Reason::Unconfirmed, format!("the agent has been asked, and has {ANSWER_WITHIN} to answer"));

        if self.disputed(fault) {
            // The report may be that of an agent that has died, so a dispute begins only with an answer.
            let open = self.spec.fault(fault).filter(|open| open.reason != Some(Reason::Disputed));
            if open.map(|open| open.opened_at).is_some_and(|opened_at| !self.answered_since(floor.max(opened_at))) {
                return Err(asked());
            }
            self.ask_every(pass.policy.alerts.fresh_for);
            let message =
                format!("the agent finds it healthy; to act on the alert alone, set faults.{fault}.trustAlerts");
            return Err(Wait::new(Reason::Disputed, message));
        }
        let probed = self.probe(fault).is_some_and(|probe| probe.state == ProbeState::Faulty);
        if (probed || reported) && self.agent().is_some() && !self.answered_since(floor) {
            return Err(asked());
        }
        if probed || reported {
            return Ok(());
        }
        // A replica stores what it hears of an alert for as long as the request is newer than the alert's `seenAt`.
        let asked_at = self.spec.ask.as_ref().map(|ask| ask.at);
        if ledger::firing(&self.spec, fault)
            .any(|alert| asked_at.is_none_or(|at| at <= alert.seen_at) && alert.seen_at < pass.now)
        {
            self.ask();
        }
        let message = "it needs a fresh report; if none comes, check that Alertmanager's repeat_interval is below alerts.freshFor";
        Err(Wait::new(Reason::Unconfirmed, message))
    }
}
