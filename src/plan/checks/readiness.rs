//! Checks that the fault is real, and that all is known and in place for a reboot.

use jiff::Timestamp;

use super::{Cause, Question, steps};
use crate::model::{LookupError, Method, Pod, Reason, Stage, Step};
use crate::plan::draft::{Blocked, Need};
use crate::plan::repair::logs;
use crate::plan::repair::resolved;
use crate::plan::{faults, methods, witness};
use crate::policy::{BlockingPods, Selector};

pub(super) fn trouble_is_over(question: &Question) -> Result<(), Blocked> {
    match (question.cause, question.repair) {
        (Cause::Cleared, Some(repair)) => resolved::check_trouble_is_over(question.node, repair),
        _ => Ok(()),
    }
}

pub(super) fn fault_open(question: &Question) -> Result<(), Blocked> {
    match question.cause {
        Cause::Cleared => Err(Blocked::because(Reason::BelowThreshold, "the fault cleared before the reboot")),
        Cause::Fault(_) | Cause::Request(_) | Cause::NeedsNoFault | Cause::NotBack => Ok(()),
    }
}

pub(super) fn not_disputed(question: &Question) -> Result<(), Blocked> {
    question.fault().map_or(Ok(()), |fault| witness::check_not_disputed(question.node, fault))
}

pub(super) fn witnessed(question: &Question) -> Result<(), Blocked> {
    let Some(fault) = question.fault() else { return Ok(()) };
    witness::check_witnessed(question.node, &fault.name, steps::evidence_counts_from(question))
}

/// A fault that cleared and came back during the repair starts afresh.
pub(super) fn past_threshold(question: &Question) -> Result<(), Blocked> {
    let Question { node, repair, .. } = question;
    let Some(fault) = question.fault() else { return Ok(()) };
    let thresholds = &node.policy.faults[&fault.name];
    // Restarts stop at the mark, so a fault that came later cannot get the one that must come before a reboot.
    let had_restart = repair.is_some_and(|repair| repair.fault == fault.name)
        || fault.restart_skipped
        || thresholds.restart_after.0.is_none()
        || !node.policy.restart.enabled
        || node.probe(&fault.name).is_some_and(|probe| probe.restarts.is_some());
    if had_restart && node.due(faults::counts_from(fault) + thresholds.reboot_after.0.unwrap_or_default()) {
        return Ok(());
    }
    Err(Blocked::because(Reason::BelowThreshold, "the fault that is open now does not call for a reboot yet"))
}

/// A node is not drained if it cannot be rebooted, or if its reboot could not be seen.
pub(super) fn has_a_method(question: &Question) -> Result<(), Blocked> {
    let &Question { node, repair, action, .. } = question;
    if action == Step::Drain {
        return Ok(());
    }
    if node.facts.boot_id.is_empty() {
        let message = "the node reports no boot ID, so a reboot could not be verified";
        return Err(Blocked::because(Reason::NoRebootMethod, message));
    }
    let all = node.policy.step(action).methods;
    let finds_hypernode = |method: &&Method| {
        methods::lookup(node, action, **method).is_some_and(|it| it.instance == Err(LookupError::Hypernode))
    };
    if let Some(method) = all.iter().find(finds_hypernode) {
        let message = format!("{method} shows it to be part of a hypernode, so a person has to fix it");
        return Err(Blocked::because(Reason::Hypernode, message));
    }
    // Once the step is ordered, a method that cannot work is recorded as skipped, and the repair fails if all are.
    if repair.is_some_and(|repair| matches!(repair.stage, Stage::Rebooting { .. } | Stage::Operating { .. })) {
        return Ok(());
    }
    let fault = repair.map_or(question.fault_name(), |repair| &repair.fault);
    let obstacle =
        |method: &Method| methods::usable(node, action, *method, fault).err().map(|why| format!("{method}: {why}"));
    let Some(obstacles) = all.iter().map(obstacle).collect::<Option<Vec<_>>>() else { return Ok(()) };
    let message = format!("none of {action}.methods can work ({}); fix one, or add another", obstacles.join("; "));
    Err(Blocked::because(Reason::NoRebootMethod, message).needing(methods::lookups_due(node, action)))
}

pub(super) fn no_blocking_pod(&Question { node, .. }: &Question) -> Result<(), Blocked> {
    if let Some(error) = node.context.snapshot.pod_errors.get(node.name) {
        return Err(Blocked::because(Reason::BlockedByPod, error).needing([Need::Pods]));
    }
    let pods = node.pods().ok_or_else(|| Blocked::for_a_moment().needing([Need::Pods]))?;
    let is_blocking = |pod: &&Pod| node.policy.reboot.blocking_pods.iter().any(|rule| matches(rule, pod));
    let Some(pod) = pods.iter().find(is_blocking) else { return Ok(()) };
    let message = format!("pod {} matches reboot.blockingPods; let it finish, or delete it", pod.full_name());
    Err(Blocked::because(Reason::BlockedByPod, message).needing([Need::Pods]))
}

fn matches(rule: &BlockingPods, pod: &Pod) -> bool {
    let allows = |selector: &Option<Selector>, map| selector.as_ref().is_none_or(|selector| selector.matches(map));
    rule.namespace.as_ref().is_none_or(|namespace| *namespace == pod.namespace)
        && allows(&rule.selector, &pod.labels)
        && allows(&rule.annotations, &pod.annotations)
}

/// The clouds are asked only when it is the node's turn, so that a storm of faults is no storm of requests.
pub(super) fn instances_known(&Question { node, action, .. }: &Question) -> Result<(), Blocked> {
    let missing = methods::missing_lookups(node, action, Timestamp::MIN);
    if missing.is_empty() { Ok(()) } else { Err(Blocked::for_a_moment().needing(missing)) }
}

pub(super) fn logs_are_read(&Question { node, repair, .. }: &Question) -> Result<(), Blocked> {
    if repair.is_some_and(|repair| logs::are_awaited(node, repair)) { Err(Blocked::for_a_moment()) } else { Ok(()) }
}
