//! The planner's reasons, for people. They are read as the leader stored them, since only it knows all that they rest on.

use jiff::Timestamp;
use serde::Serialize;

use super::{Index, Pass, Snapshot, Stop};
use crate::api::{BreakerState, Repair};
use crate::model::text::clock;
use crate::model::{Phase, Reason};
use crate::policy::{OnTimeout, Policy};

#[derive(Debug, Serialize)]
pub struct Fault {
    pub node: String,
    pub pool: String,
    pub fault: String,
    pub since: Timestamp,
    /// `None` while its node is being repaired.
    pub reason: Option<Reason>,
    pub message: String,
    pub evidence: Vec<String>,
}

/// Every open fault, oldest first.
pub fn faults(policy: &Policy, snapshot: &Snapshot, index: &Index, now: Timestamp) -> Vec<Fault> {
    let (pass, mut faults) = (Pass::new(policy, snapshot, now), Vec::new());
    for mut case in pass.open_cases(index) {
        for fault in case.spec.faults.clone() {
            let message = match (fault.reason, &case.spec.repair) {
                (None | Some(Reason::BelowThreshold), Some(repair)) => repair.status.message.clone(),
                // This one message is not stored, as that would cost each fault a write.
                (None | Some(Reason::BelowThreshold), None) => {
                    match case.policy.fault(&fault.name).map(|_| case.weigh(&fault, &BreakerState::default())) {
                        Some(Err(Stop::Wait(wait))) if wait.reason == Reason::BelowThreshold => wait.message,
                        _ => "the controller has yet to decide; if this lasts, run `nodemend doctor`".into(),
                    }
                }
                _ => fault.message.clone(),
            };
            let (node, pool, evidence) = (case.name.into(), case.node.pool.clone(), case.evidence_of(&fault.name));
            faults.push(Fault {
                node,
                pool,
                fault: fault.name,
                since: fault.since,
                reason: fault.reason,
                message,
                evidence,
            });
        }
    }
    faults.sort_by_key(|fault| fault.since);
    faults
}

/// What happens next in a repair, and when.
pub fn outlook(policy: &Policy, node: &str, repair: &Repair) -> String {
    let (policy, status) = (policy.pool(&repair.pool), &repair.status);
    let fails_at = clock(repair.ordered_at.unwrap_or(status.started_at) + policy.verify.timeout);
    match (status.phase, repair.clear_since, repair.held_since) {
        _ if repair.released => "its marks are being removed".into(),
        (Phase::Draining, Some(since), _) => {
            format!("if the fault stays clear, the repair is cancelled at {}", clock(since + policy.verify.stable_for))
        }
        (Phase::Draining, _, Some(since)) => {
            format!("if it is still held at {}, the repair is cancelled", clock(since + policy.drain.max_timeout))
        }
        (Phase::Draining, ..) => format!(
            "the reboot, once the pods have gone; at {} {}; `nodemend pause --node {node}` calls it off",
            clock(repair.drain_deadline),
            if policy.drain.on_timeout == OnTimeout::Fail {
                "the repair fails"
            } else {
                "it goes ahead even if some remain"
            },
        ),
        (Phase::Rebooting, ..) => {
            let gives_up =
                status.attempts.last().map_or(status.started_at, |last| last.at) + policy.reboot.method_timeout;
            format!(
                "with no new boot ID, any further method is tried at {}, and the repair fails at {fails_at}",
                clock(gives_up)
            )
        }
        (_, Some(since), _) => format!(
            "the node has been well since {}; its marks go {} after that if a probe shows it, or else {}",
            clock(since),
            policy.verify.stable_for,
            policy.verify.quiet_for
        ),
        (Phase::Verifying, ..) => format!("unless the node is Ready with no fault by {fails_at}, the repair fails"),
        _ => {
            format!("nothing until the node recovers or is deleted, or you run `nodemend retry {node}`; see {RUNBOOK}")
        }
    }
}

pub const RUNBOOK: &str = "docs/runbook.md#a-repair-failed";
