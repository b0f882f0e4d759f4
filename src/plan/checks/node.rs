//! Checks that the node is nodemend's to act on. The agent applies the public ones too.

use jiff::Timestamp;

use super::Question;
use crate::api::{EXCLUDE_LABEL, pool_object};
use crate::model::text::clock;
use crate::model::{Additions, Node, PoolName, Reason, Repair, Step, Transition, Wait};
use crate::plan::draft::Blocked;
use crate::plan::repair::{marks, pods};
use crate::plan::{Key, pause};
use crate::policy::Policy;
use crate::signals::node::SHUT_DOWN;

pub(super) fn marks_intact(&Question { node, repair, action, .. }: &Question) -> Result<(), Blocked> {
    let Some(repair) = repair else { return Ok(()) };
    let marks = &node.facts.marks;
    // A reset makes its machine register again, and the next step may follow if no pod has landed on it.
    let is_empty = |on_node| pods::to_evict(on_node, pods::Tolerations::of(repair)).next().is_none();
    if repair.marks.lost_with_node && !(action.is_beyond_reboot() && node.pods().is_some_and(is_empty)) {
        return Err(Blocked::because(Reason::Paused, "the Node has registered again, and has not been drained since"));
    }
    if marks::are_intact(marks, repair) {
        return Ok(());
    }
    Err(Blocked::because(Reason::Paused, "someone uncordoned the node or removed the taint"))
}

pub fn check_eligible(node: &Node) -> Result<(), Wait> {
    let Some(reason) = node.ineligible else { return Ok(()) };
    let never = |labels| format!("it is never healed, so fix it by hand; if that is wrong, see its label {labels}");
    let message = match reason {
        Reason::BareMetal => never("node.kubernetes.io/baremetal or its older form, and unsupportedNodes.bareMetal"),
        Reason::Hypernode => never("volcano.sh/hypernode, and unsupportedNodes.hypernode"),
        _ => format!("the node has opted out; remove its label {EXCLUDE_LABEL}"),
    };
    Err(Wait::new(reason, message))
}

pub(super) fn eligible(question: &Question) -> Result<(), Blocked> {
    Ok(check_eligible(question.node.facts)?)
}

pub(super) fn unit_not_masked(question: &Question) -> Result<(), Blocked> {
    let Some(masked) = question.node.masked_cause(question.fault_name()) else { return Ok(()) };
    let message = format!("the unit behind {masked} is masked; `systemctl unmask` it to have the node healed");
    Err(Blocked::because(Reason::Excluded, message))
}

pub fn check_step_allowed(policy: &Policy, pool: &PoolName, step: Step) -> Result<(), Wait> {
    if policy.pool(pool).allows(step) {
        return Ok(());
    }
    let pool = policy.pool_entry(pool).map_or(pool, |(key, _)| key);
    let message = format!("{}s are off; set pools.{pool}.{step}.enabled to true", step.noun());
    Err(Wait::new(Reason::RebootDisabled, message))
}

/// The node's present pool, and the one that its repair began in.
fn pools<'a>(question: &Question<'a>) -> impl Iterator<Item = &'a PoolName> {
    [&question.node.facts.pool].into_iter().chain(question.repair.map(|repair| &repair.pool))
}

pub(super) fn action_allowed(question: &Question) -> Result<(), Blocked> {
    let &Question { node, spec, repair, action, .. } = question;
    // A dry run is admitted once for each fault, so that it is recorded only if every other check passes.
    let is_rehearsal =
        repair.is_none() && (question.requester().is_some() || spec.faults.iter().all(|fault| !fault.reboot_rehearsed));
    for pool in pools(question) {
        check_step_allowed(node.context.policy, pool, action).map_err(|wait| Blocked::from(wait).for_the_pool())?;
        if node.context.policy.pool(pool).dry_run && !is_rehearsal {
            let message = format!("the node would have been {}; set dryRun to false", action.participle());
            return Err(Blocked::because(Reason::DryRun, message));
        }
    }
    // A fault that may only lead to a drain must not keep a reboot going, and the other way round.
    let name = question.fault_name();
    let is_by_fault = question.fault().is_some() || repair.is_some_and(|repair| repair.request.is_none());
    if is_by_fault && node.policy.faults.contains_key(name) && !node.policy.has_step(name, action) {
        return Err(Blocked::because(Reason::RebootDisabled, format!("faults.{name}.steps has no `{action}`")));
    }
    Ok(())
}

/// `added` is what nodemend has put on the node.
pub fn check_no_other_owner(policy: &Policy, node: &Node, added: &Additions) -> Result<(), Wait> {
    if let Some(sign) = &node.taken_by {
        let message = format!(
            "another controller is at work on the node ({sign}); let it finish, or if it has, remove that from the Node's taints, annotations or finalizers"
        );
        return Err(Wait::new(Reason::OtherController, message));
    }
    check_no_other_cordon(policy, node, added)
}

fn check_no_other_cordon(policy: &Policy, node: &Node, added: &Additions) -> Result<(), Wait> {
    let is_own_cordon = added.has_cordon() || node.marks.early_cordon;
    if node.marks.is_cordoned() && !is_own_cordon && !policy.limits.cordoned_nodes {
        return Err(Wait::new(Reason::Cordoned, "someone cordoned the node; uncordon it, or set limits.cordonedNodes"));
    }
    Ok(())
}

pub(super) fn no_other_owner(&Question { node, spec, repair, .. }: &Question) -> Result<(), Blocked> {
    let added = repair.map(|repair| marks::additions(&node.facts.marks, repair)).unwrap_or_default();
    // The cloud's controller taints a machine that a power cycle has stopped, and leaves that until it is Ready again.
    // Once the machine has booted, the taint shows that someone else has stopped it.
    let was_switched_off = |repair: &Repair| {
        let last = |transition| repair.status.last_time_of(&transition);
        let was_off_before_the_retry = repair.retry_of.is_some()
            && last(Transition::Rebooted).is_none()
            && !node.facts.ready
            && node.facts.ready_changed_at <= Some(repair.status.started_at);
        last(Transition::PoweredOff) > last(Transition::Rebooted).max(spec.booted_at) || was_off_before_the_retry
    };
    if node.facts.taken_by.as_deref() == Some(SHUT_DOWN)
        && node.policy.power_cycle.enabled
        && repair.is_some_and(was_switched_off)
    {
        return Ok(check_no_other_cordon(node.context.policy, node.facts, &added)?);
    }
    Ok(check_no_other_owner(node.context.policy, node.facts, &added)?)
}

pub(super) fn not_paused(question: &Question) -> Result<(), Blocked> {
    let Question { node, spec, .. } = question;
    let snapshot = node.context.snapshot;
    let pools = pools(question).filter_map(|pool| snapshot.pool(pool));
    let Some((scope, pause)) =
        pause::in_force(snapshot.cluster(), pools, [(node.name.as_str(), *spec)], node.now()).next()
    else {
        return Ok(());
    };
    if let Some(until) = pause.until {
        node.due(until);
    }
    let concerns_pool = !matches!(scope, pause::Scope::Node(_));
    Err(Blocked { concerns_pool, ..Blocked::because(Reason::Paused, scope.describe(pause)) })
}

pub(super) fn pauses_known(question: &Question) -> Result<(), Blocked> {
    let unreadable = &question.node.context.snapshot.unreadable;
    let mut keys = pools(question).map(|pool| Key::Pool(pool_object(pool))).chain([Key::Cluster]);
    let Some(key) = keys.find(|key| unreadable.contains_key(key)) else { return Ok(()) };
    let message = format!("{key} cannot be read, and may hold a pause; correct it with kubectl");
    Err(Blocked::because(Reason::Paused, message).for_the_pool())
}

pub(super) fn not_interrupted(question: &Question) -> Result<(), Blocked> {
    if question.fault().is_none_or(|fault| !fault.interrupted) {
        return Ok(());
    }
    let name = question.node.name;
    let message =
        format!("someone removed its repair's marks, so it is left to them; `nodemend resume --node {name}` ends that");
    Err(Blocked::because(Reason::Paused, message))
}

/// When a node that has joined or booted is no longer left alone.
pub fn startup_grace_ends(policy: &Policy, node: &Node, booted_at: Option<Timestamp>) -> Timestamp {
    booted_at.map_or(node.created_at, |at| at.max(node.created_at)) + policy.pool(&node.pool).startup_grace
}

pub(super) fn past_startup_grace(&Question { node, spec, .. }: &Question) -> Result<(), Blocked> {
    // A node's clock may run ahead, and a boot in the future would hold it for good.
    let reported = node.last_report().and_then(|report| report.booted_at).filter(|at| *at <= node.now());
    let until = startup_grace_ends(node.context.policy, node.facts, reported.max(spec.booted_at));
    if node.due(until) {
        return Ok(());
    }
    let message = format!("the node has just joined or booted; startupGrace ends at {}", clock(until));
    Err(Blocked::because(Reason::StartingUp, message))
}
