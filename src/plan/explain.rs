//! The planner's reasons, for people. They are read as the leader stored them, since only it knows all that they rest on.

use jiff::Timestamp;
use serde::Serialize;

use super::context::Subject;
use super::repair::{deadline, hooks};
use super::{Draft, Index, Key, NodeView, PlanContext, Snapshot, evaluate};
use crate::api::{NodeHealthSpec, OpenFault, Problem};
use crate::model::text::clock;
use crate::model::{FaultName, NodeName, Pace, PoolName, Reason, Repair, Stage, Step};
use crate::policy::{OnTimeout, Policy, PoolPolicy};

/// Someone who has only the image has no repository, so this names the page and not its path.
pub const RUNBOOK: &str = "\"A repair failed\" in nodemend's runbook";

#[derive(Debug, Serialize)]
pub struct Fault {
    pub node: NodeName,
    pub pool: PoolName,
    pub fault: FaultName,
    pub since: Timestamp,
    /// `None` while its node is being repaired.
    pub reason: Option<Reason>,
    pub message: String,
    pub evidence: Vec<String>,
}

/// Every open fault, oldest first.
pub fn faults(policy: &Policy, snapshot: &Snapshot, index: &Index, now: Timestamp) -> Vec<Fault> {
    let context = PlanContext::new(policy, snapshot, index, now);
    let mut faults = Vec::new();
    for subject in context.subjects() {
        let Subject::Node(node @ NodeView { stored: Some(health), .. }) = subject else { continue };
        faults.extend(health.spec.faults.iter().map(|fault| Fault {
            node: node.name.clone(),
            pool: node.facts.pool.clone(),
            fault: fault.name.clone(),
            since: fault.since,
            reason: fault.reason,
            message: message(&node, fault),
            evidence: super::faults::evidence_of(&node, &health.spec, &fault.name),
        }));
    }
    faults.sort_by_key(|fault| fault.since);
    faults
}

pub fn unreadable_objects(snapshot: &Snapshot) -> impl Iterator<Item = Problem> {
    snapshot.unreadable.iter().map(|(key, error)| Problem {
        kind: "unreadable".into(),
        node: if let Key::Node(node) | Key::Health(node) = key { node.clone() } else { NodeName::default() },
        message: format!("{key} cannot be read, so it is left alone: {error}"),
    })
}

fn message(node: &NodeView, fault: &OpenFault) -> String {
    if fault.reason.is_some_and(|reason| reason != Reason::BelowThreshold) {
        return fault.message.clone();
    }
    if let Some(repair) = node.stored_repair() {
        return repair.status.message.clone();
    }
    // This one message is not stored, as that would cost each fault a write. So it is worked out again here.
    let evaluated =
        node.policy.fault(&fault.name).map(|_| evaluate::evaluate_fault(node, &mut Draft::open(node), fault));
    match evaluated.and_then(|result| result.err()?.wait) {
        Some(wait) if wait.reason == Reason::BelowThreshold => wait.message,
        _ => "the controller has yet to decide; if this lasts, run `nodemend doctor`".into(),
    }
}

/// What happens next in a repair, and when.
pub fn describe_next_step(policy: &Policy, node: &str, spec: &NodeHealthSpec, repair: &Repair) -> String {
    let policy = policy.pool(&repair.pool);
    let verify = &policy.verify;
    let timeout = policy.step(repair.action).timeout;
    let later_step = policy.steps_of(&repair.fault).find(|step| *step > repair.action && step.is_beyond_reboot());
    let failure = later_step.map_or("the repair fails".into(), |step| format!("a {} is considered", step.noun()));
    let clear = |since| {
        format!(
            "the node has been well since {}; its marks go {} after that if a probe shows it, or else {}",
            clock(since),
            verify.stable_for,
            deadline::quiet_time(policy, spec, repair)
        )
    };
    let hook_ends = deadline::for_the_hook(policy, repair).map(clock);
    let failed_hook = hooks::failure_before_return(&policy.hooks.before_return, repair);
    match &repair.stage {
        Stage::Unknown(_) => {
            "nothing, as a later release began this repair; run that release, or `nodemend cleanup`".into()
        }
        Stage::Releasing => "its marks are being removed".into(),
        Stage::Operating { ordered_at, .. } => {
            let goal = match repair.action {
                Step::Replace => "its Node is gone and a new one is Ready",
                _ => "the node is back and has recovered",
            };
            let (step, at) = (repair.action.noun(), clock(*ordered_at + timeout));
            format!("the {step} has failed unless {goal} by {at}")
        }
        _ if spec.node_deleted_at.is_some() => {
            "its Node was deleted; if the machine registers again, it is marked again".into()
        }
        Stage::BeforeDrain { pace: Pace::Going } => {
            let at = hook_ends.map(|at| format!(", for which the present one has until {at}")).unwrap_or_default();
            format!("the drain, once the hooks have passed{at}; `nodemend cancel --node {node}` calls it off")
        }
        Stage::BeforeReturn | Stage::Parked { .. } | Stage::Failed(_) if hook_ends.is_some() => {
            format!(
                "its marks go once the hooks have passed; the present one has until {}",
                hook_ends.unwrap_or_default()
            )
        }
        Stage::BeforeReturn => "its marks go once the hooks have passed".into(),
        Stage::Parked { .. } => match &repair.request {
            Some(served) => {
                format!("nothing until `nodemend cancel {}` or `nodemend cancel --node {node}`", served.name)
            }
            None => format!("nothing until its fault ends, or you run `nodemend cancel --node {node}`"),
        },
        Stage::Marking { pace }
        | Stage::BeforeDrain { pace }
        | Stage::Draining { pace, .. }
        | Stage::Drained { pace } => describe_drain(policy, node, repair, *pace),
        Stage::Rebooting { ordered_at } => {
            let last_attempt = repair.status.attempts.last().map_or(*ordered_at, |last| last.at);
            format!(
                "with no new boot ID, any further method is tried at {} or later, and {failure} at {}",
                clock(last_attempt + policy.reboot.method_timeout),
                clock(*ordered_at + verify.timeout)
            )
        }
        Stage::BeforeStep(next) => {
            let (step, at) = (next.action.noun(), clock(deadline::for_the_next_step(policy, next)));
            let once = if next.awaits_approval {
                format!("you run `nodemend approve {node}`")
            } else {
                "its checks pass".into()
            };
            let then = if next.is_first() { "is cancelled" } else { "fails" };
            format!(
                "a {step}, once {once}; at {at} the repair {then}; `nodemend cancel --node {node}` puts the node back in service"
            )
        }
        Stage::Verifying { clear_since: Some(since), .. } => clear(*since),
        Stage::Verifying { ordered_at, .. } => {
            format!("unless the node is Ready with no fault by {}, {failure}", clock(*ordered_at + timeout))
        }
        Stage::Failed(failure) if !failure.retry_waits_for.is_empty() => {
            format!("the retry is waiting: {}", failure.retry_waits_for)
        }
        Stage::Failed(_) if failed_hook.is_some() => format!(
            "nothing, as a hook has not passed; `nodemend retry {node}` reboots it and runs the hooks again, and `nodemend cancel --node {node}` puts it back in service"
        ),
        Stage::Failed(failure) => failure.clear_since.map_or_else(
            || {
                format!(
                    "nothing until the node recovers or is deleted, or you run `nodemend retry {node}`; see {RUNBOOK}"
                )
            },
            clear,
        ),
    }
}

fn describe_drain(policy: &PoolPolicy, node: &str, repair: &Repair, pace: Pace) -> String {
    let Some(cancelled_at) = deadline::for_a_standstill(policy, pace) else {
        let then = match policy.drain.on_timeout {
            _ if repair.request.is_some() => "it is put back in service and the request fails",
            _ if repair.action == Step::Drain => "the repair fails",
            OnTimeout::Fail => "the repair fails",
            OnTimeout::Continue => "it goes ahead even if some remain",
        };
        let at = clock(repair.drain_deadline);
        let next = if repair.action == Step::Drain {
            "it is left drained".into()
        } else {
            format!("the {}", repair.action.noun())
        };
        return format!("{next}, once the pods have gone; at {at} {then}; `nodemend pause --node {node}` calls it off");
    };
    let at = clock(cancelled_at.min(deadline::for_the_order(policy, repair)));
    match pace {
        Pace::Clear { .. } => format!("if the fault stays clear, the repair is cancelled at {at}"),
        Pace::Held { .. } | Pace::Going => format!("if it is still held at {at}, the repair is cancelled"),
    }
}
