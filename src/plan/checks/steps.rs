//! The guards of the steps beyond the reboot. Each passes for a reboot and for a drain.

use jiff::Timestamp;

use super::{Cause, Checkpoint, Question};
use crate::api::KEEP_DATA_LABEL;
use crate::model::text::{clock, some_of};
use crate::model::time::Period;
use crate::model::{Reason, Repair, Transition};
use crate::plan::draft::{Blocked, Need};
use crate::plan::slots::rebuilds;
use crate::plan::{breaker, methods, witness};

/// What a request rests on may be this old.
const FRESH_FOR: Period = Period::seconds(30);
/// While a step waits, the node's volumes are read again this often.
const VOLUMES_KNOWN_FOR: Period = Period::minutes(5);
/// As in EC2's `i-0123abcd`.
const SHORTEST_INSTANCE_ID: usize = 10;

pub(super) fn spares_control_plane(&Question { node, action, .. }: &Question) -> Result<(), Blocked> {
    if action.is_rebuild() && node.is_in_the_control_plane() {
        let message = format!("a control-plane node is never {}", action.participle());
        return Err(Blocked::because(Reason::ControlPlane, message));
    }
    Ok(())
}

pub(super) fn no_approval_is_awaited(&Question { node, slots, .. }: &Question) -> Result<(), Blocked> {
    let holders = slots.into_iter().flat_map(|slots| slots.pool(&node.facts.pool).slots());
    for other in holders.map(|slot| &slot.node) {
        let repair = node.context.snapshot.healths.get(other).and_then(|health| health.value.spec.repair.as_ref());
        if let Some(step) = repair.and_then(|repair| repair.awaited_approval()) {
            let message =
                format!("the {} of {other} waits for an approval; see `nodemend explain {other}`", step.noun());
            return Err(Blocked::because(Reason::PoolBlocked, message).for_the_pool());
        }
    }
    Ok(())
}

pub(super) fn within_rebuild_limit(&Question { node, action, repair, .. }: &Question) -> Result<(), Blocked> {
    let Some(pool) = node.context.snapshot.pool(node.pool()).filter(|_| action.is_rebuild()) else { return Ok(()) };
    let own = repair.filter(|repair| repair.failure().is_none()).map(|repair| action.key(&repair.id));
    let Some(until) = rebuilds::full_until(node, pool, &own.unwrap_or_default()) else { return Ok(()) };
    let message = format!(
        "limits.rebuildsPerPoolPerDay ({}) is reached until {}; suspect the node image before you raise that",
        node.policy.limits.rebuilds_per_pool_per_day,
        clock(until)
    );
    Err(Blocked::because(Reason::RebootLimitReached, message).for_the_pool())
}

pub(super) fn rebuild_is_counted(&Question { node, action, repair, .. }: &Question) -> Result<(), Blocked> {
    let Some(repair) = repair.filter(|_| action.is_rebuild()) else { return Ok(()) };
    let pool = node.context.snapshot.pool(&repair.pool);
    if pool.is_some_and(|pool| rebuilds::is_counted(node, pool, &action.key(&repair.id))) {
        return Ok(());
    }
    Err(Blocked::for_a_moment().needing([Need::CountedRebuild(action)]))
}

/// No report from before this time is evidence for the step: the last step, a boot or a long wait has come since.
pub(super) fn evidence_counts_from(&Question { spec, action, repair, .. }: &Question) -> Timestamp {
    let Some(repair) = repair.filter(|_| action.is_beyond_reboot()) else { return Timestamp::MIN };
    let times = [Transition::StepFailed, Transition::Approved].map(|it| repair.status.last_time_of(&it));
    times.into_iter().chain([spec.booted_at]).flatten().max().unwrap_or(Timestamp::MIN)
}

/// Where the node's silence is the only evidence, it must have lasted, and must not be the network's.
pub(super) fn has_not_come_back(question: &Question) -> Result<(), Blocked> {
    let &Question { node, action, .. } = question;
    let rests_on_silence = match question.cause {
        Cause::NotBack => true,
        Cause::Fault(fault) => node.policy.means_unreachable(&fault.name),
        Cause::Request(_) | Cause::Cleared | Cause::NeedsNoFault => false,
    };
    // Without a new boot ID, only its silence shows that a gentler step has reached the machine at all.
    let under_way = question.repair.filter(|_| question.at == Checkpoint::Send);
    let has_happened = |transition| under_way.is_some_and(|repair| repair.status.has_happened(&transition));
    let never_booted =
        action.is_rebuild() && has_happened(Transition::StepFailed) && !has_happened(Transition::Rebooted);
    if !action.is_beyond_reboot() || !(rests_on_silence || never_booted) {
        return Ok(());
    }
    if node.facts.ready {
        return Err(Blocked::because(Reason::Disputed, "the node is Ready, and no earlier step has made it boot"));
    }
    if node.facts.ready_changed_at.is_some_and(|at| !node.due(at + node.policy.verify.stable_for)) {
        return Err(Blocked::because(Reason::Unconfirmed, "the node has only just stopped being Ready"));
    }
    witness::check_agent_has_answered(node)?;
    if node.agent().is_some() {
        let message = "the node is not Ready, but its agent answers, so the machine is up; check the kubelet's log";
        return Err(Blocked::because(Reason::Disputed, message));
    }
    let not_ready = node.context.snapshot.nodes.values().filter(|other| !other.value.ready).count();
    if breaker::is_too_many(node.context, not_ready) {
        let message = "more nodes than limits.breaker allows are not Ready, so the network may be at fault";
        return Err(Blocked::because(Reason::BreakerOpen, message));
    }
    Ok(())
}

/// A node chooses its own provider ID and addresses, and could copy another's to have that machine destroyed.
pub(super) fn machine_is_its_own(&Question { node, action, .. }: &Question) -> Result<(), Blocked> {
    let own = &node.facts.machine.provider_id;
    if !action.is_beyond_reboot() || own.is_empty() {
        return Ok(());
    }
    // Some clouds' IDs end in a mere number. In the others, what comes before the last part, such as a zone, can differ.
    let instance = own.rsplit('/').next().filter(|last| last.len() >= SHORTEST_INSTANCE_ID).unwrap_or(own);
    let names_it = |provider_id: &str| provider_id == own || provider_id.rsplit('/').next() == Some(instance);
    let mut others = node.context.snapshot.nodes.iter().filter(|(name, _)| *name != node.name);
    let Some((other, _)) = others.find(|(_, other)| names_it(&other.value.machine.provider_id)) else { return Ok(()) };
    let message = format!("the provider ID of {other} names the same machine; delete the Node that is wrong");
    Err(Blocked::because(Reason::Disputed, message))
}

/// The node's local volumes, if the step would destroy them.
fn volumes_at_risk<'a>(
    &Question { node, action, .. }: &Question<'a>,
    max_age: Period,
) -> Result<&'a [String], Blocked> {
    if !node.policy.destroys_data(action) {
        return Ok(&[]);
    }
    let read_again = || Blocked::for_a_moment().needing([Need::LocalVolumes]);
    let found = node.context.snapshot.local_volumes.get(node.name).ok_or_else(read_again)?;
    match &found.names {
        Ok(names) if !node.due(found.at + max_age) => Ok(names),
        Ok(_) => Err(read_again()),
        Err(why) => {
            let again = node.due(found.at + FRESH_FOR).then_some(Need::LocalVolumes);
            Err(Blocked::because(Reason::Unconfirmed, why).needing(again))
        }
    }
}

/// Otherwise the node would be drained for a step that is then held.
pub(super) fn volumes_are_known(question: &Question) -> Result<(), Blocked> {
    volumes_at_risk(question, VOLUMES_KNOWN_FOR).map(drop)
}

/// After a reset, there is no data left to hide.
fn may_hide_data(repair: &Repair) -> bool {
    let reset_at = repair.status.time_of(&Transition::ResetOrdered);
    let was_reset = reset_at.is_some() && reset_at < repair.status.last_time_of(&Transition::Rebooted);
    repair.marks.lost_with_node && !was_reset
}

pub(super) fn approved(question: &Question) -> Result<(), Blocked> {
    let &Question { node, action, repair, .. } = question;
    let Some(repair) = repair.filter(|_| action.is_beyond_reboot()) else { return Ok(()) };
    if repair.approved == Some(action) {
        return Ok(());
    }
    let volumes = volumes_at_risk(question, VOLUMES_KNOWN_FOR)?;
    let destroys_data = node.policy.destroys_data(action);
    let why = if !volumes.is_empty() {
        format!("it would destroy the local volumes {}", some_of(volumes))
    } else if node.facts.keeps_data && destroys_data {
        format!("the node has the label {KEEP_DATA_LABEL}")
    } else if may_hide_data(repair) && destroys_data {
        "its Node has registered again, and may have lost the labels that show its data".into()
    } else if node.policy.step(action).approval {
        format!("{action}.approval is on")
    } else if repair.retry_of.is_some() && destroys_data {
        // It knows nothing of labels that the Node lost during the failed repair, and may have no fault to justify it.
        "it is part of a retry".into()
    } else {
        return Ok(());
    };
    let message =
        format!("the {} needs an approval, as {why}; `nodemend approve {}` gives it", action.noun(), node.name);
    Err(Blocked::because(Reason::AwaitingApproval, message))
}

pub(super) fn looked_up_afresh(question: &Question) -> Result<(), Blocked> {
    let &Question { node, action, repair, .. } = question;
    if !action.is_beyond_reboot() {
        return Ok(());
    }
    let mut needs = methods::missing_lookups(node, action, node.now() - FRESH_FOR);
    if repair.is_none_or(|repair| repair.approved != Some(action)) {
        needs.extend(volumes_at_risk(question, FRESH_FOR).err().map(|_| Need::LocalVolumes));
    }
    if needs.is_empty() { Ok(()) } else { Err(Blocked::for_a_moment().needing(needs)) }
}
