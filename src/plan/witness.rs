//! An alert is a claim about the past. Before each action, something must say that the fault is there now.

use jiff::Timestamp;

use super::NodeView;
use super::draft::{Blocked, Need};
use super::view::ANSWER_WITHIN;
use crate::api::{OpenFault, ProbeState};
use crate::model::text::clock;
use crate::model::time::Period;
use crate::model::{FaultName, Reason};
use crate::signals::ledger::{self, RENEW_AFTER};

/// Asks the agent, unless it has been asked since `floor` or has yet to answer an earlier request.
pub fn ask_unless_asked_since(node: &NodeView, floor: Timestamp) -> Option<Need> {
    (node.unanswered().is_none() && !node.has_answered_since(floor)).then_some(Need::Witness)
}

/// A dispute lasts only while the agent lives, so the agent is asked again and again. Each request costs two writes, so
/// they become rarer as the fault grows old.
pub fn renew_dispute(node: &NodeView, fault: &OpenFault) -> Option<Need> {
    let fresh_for = node.context.policy.alerts.fresh_for;
    let is_recent = |at: Timestamp| {
        let tenth_of_age = Period::from(Period::between(fault.opened_at, at).std() / 10);
        at >= fault.opened_at && !node.due(at + tenth_of_age.min(RENEW_AFTER).max(fresh_for))
    };
    let asked_lately = node.last_ask().is_some_and(|ask| is_recent(ask.at));
    (!asked_lately && node.unanswered().is_none()).then_some(Need::Witness)
}

/// Gets the witnesses and the pods ready shortly before `deadline`, so that no time is lost then.
pub fn prepare(node: &NodeView, fault: &FaultName, deadline: Timestamp) -> Vec<Need> {
    let fresh_for = node.context.policy.alerts.fresh_for;
    let from = deadline - ANSWER_WITHIN.min(fresh_for.half());
    if node.now() >= deadline || !node.due(from) {
        return Vec::new();
    }
    let will_be_stale = node.last_reported(fault).is_none_or(|at| at + fresh_for <= deadline);
    if (will_be_stale || node.agent().is_some()) && node.last_ask().is_none_or(|ask| ask.at < from) {
        return vec![Need::Witness, Need::PodsAhead];
    }
    vec![Need::PodsAhead]
}

fn waiting_for_the_agent(node: &NodeView, floor: Timestamp) -> Blocked {
    let message = format!("the agent has been asked, and has {ANSWER_WITHIN} to answer");
    Blocked::because(Reason::Unconfirmed, message).needing(ask_unless_asked_since(node, floor))
}

/// It passes if there is no agent, or if the agent has not answered in its time.
pub fn check_agent_has_answered(node: &NodeView) -> Result<(), Blocked> {
    let floor = node.now() - node.context.policy.alerts.fresh_for;
    if node.agent().is_some() && !node.has_answered_since(floor) {
        return Err(waiting_for_the_agent(node, floor));
    }
    Ok(())
}

pub fn check_not_disputed(node: &NodeView, fault: &OpenFault) -> Result<(), Blocked> {
    let name = &fault.name;
    if !node.contradicts(name) {
        return Ok(());
    }
    let message = if !node.policy.means_unreachable(name) {
        format!("the agent finds it healthy; to act on the alert alone, set faults.{name}.trustAlerts")
    } else if node.is_shown_silent(name) {
        "the agent answered when last asked, so the machine is up; check the kubelet's log".into()
    } else {
        let message = "the Node's Ready condition is not Unknown; check the alert's rule";
        return Err(Blocked::because(Reason::Disputed, message));
    };
    if !fault.disputed {
        return Err(waiting_for_the_agent(node, fault.opened_at));
    }
    Err(Blocked::because(Reason::Disputed, message))
}

/// The fault must have passed [`check_not_disputed`]. No report from before `not_before` counts.
pub fn check_witnessed(node: &NodeView, fault: &FaultName, not_before: Timestamp) -> Result<(), Blocked> {
    let (now, fresh_for) = (node.now(), node.context.policy.alerts.fresh_for);
    let breaker_closed = node.context.stored_breaker().and_then(|breaker| breaker.closed_at);
    if node.policy.means_unreachable(fault) {
        // After a network outage nodes come back one by one, and the last of them must not be taken for dead.
        return match breaker_closed.map(|at| at + fresh_for) {
            Some(until) if !node.due(until) => {
                let message = format!("the breaker has just closed, so the node has until {} to return", clock(until));
                Err(Blocked::because(Reason::Unconfirmed, message))
            }
            _ => Ok(()),
        };
    }
    let oldest_fresh = now - fresh_for + Period::millis(1);
    let floor = oldest_fresh.max(breaker_closed.unwrap_or(Timestamp::MIN)).max(not_before);
    let reported = node.last_reported(fault).is_some_and(|at| at >= floor);
    if reported || node.probe_in(fault, ProbeState::Faulty).is_some() {
        if node.agent().is_some() && !node.has_answered_since(floor) {
            return Err(waiting_for_the_agent(node, floor));
        }
        return Ok(());
    }
    // Another replica may hear the alert. It stores what it hears for as long as the request is newer than `seenAt`.
    let asked_at = node.last_ask().map(|ask| ask.at);
    let mut alerts = node.stored.into_iter().flat_map(|health| ledger::firing(&health.spec, fault));
    let worth_asking = alerts.any(|alert| asked_at.is_none_or(|at| at <= alert.seen_at) && alert.seen_at < now);
    let message =
        "it needs a fresh report; if none comes, check that Alertmanager's repeat_interval is below alerts.freshFor";
    Err(Blocked::because(Reason::Unconfirmed, message).needing(worth_asking.then_some(Need::Witness)))
}
