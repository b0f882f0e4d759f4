//! What becomes of a `NodeHealth` whose Node was deleted.
//!
//! Some clouds delete the Node of a machine that is rebooting, and its kubelet then registers again. So the repair and
//! the limits wait for the machine. If another machine takes the name, it inherits nothing.

use super::context::WriteOptions;
use super::repair::{self, deadline, operation};
use super::{Change, Effect, Health, Key, PlanContext, records, slots};
use crate::api::NodeHealthSpec;
use crate::model::fault::failure_prefix;
use crate::model::time::Period;
use crate::model::{
    Ending, FailureKind, Likeness, MachineId, MarkProgress, Node, NodeName, ProviderRequest, Repair, Stage, Step,
    Target,
};

/// A cloud's controller may add the provider ID only some time after the Node has registered.
const IDS_APPEAR_WITHIN: Period = Period::minutes(1);

/// Where the machine is.
#[derive(Clone, Copy)]
enum Machine<'a> {
    Returned(&'a Node),
    MayReturn,
    /// Another machine has its name, or it could not be told from one.
    Gone,
    /// `nodemend cleanup` waits for no machine.
    GivenUp,
}

fn find_machine<'a>(context: &PlanContext<'a>, name: &NodeName, spec: &NodeHealthSpec) -> Machine<'a> {
    let Some(machine) = &spec.machine else { return Machine::Gone };
    let Some(node) = context.snapshot.nodes.get(name).map(|node| &node.value) else { return Machine::MayReturn };
    // A reset may give the machine another provider ID, and leaves its firmware's UUID as it is.
    let is_being_reset = spec.repair.as_ref().is_some_and(|it| it.action == Step::Reset && it.may_have_acted());
    if is_being_reset
        && !machine.system_uuid.is_empty()
        && machine.system_uuid.eq_ignore_ascii_case(&node.machine.system_uuid)
    {
        return Machine::Returned(node);
    }
    match machine.compare(&node.machine) {
        Likeness::Partial | Likeness::Unknown if !context.due(node.created_at + IDS_APPEAR_WITHIN) => {
            Machine::MayReturn
        }
        Likeness::Same | Likeness::Partial => Machine::Returned(node),
        Likeness::Different | Likeness::Unknown => Machine::Gone,
    }
}

pub fn advance(context: &PlanContext, name: &NodeName, health: &Health, effects: &mut Vec<Effect>) {
    wind_up(context, name, health, find_machine(context, name, &health.spec), effects);
}

/// The failed repair of a machine that has just registered again, if it blocks the pool.
pub fn returning_block<'a>(context: &PlanContext, name: &NodeName, health: &'a Health) -> Option<&'a Repair> {
    let repair = health.spec.repair.as_deref().filter(|repair| repair.failure().is_some_and(|it| !it.unblocked))?;
    matches!(find_machine(context, name, &health.spec), Machine::Returned(_)).then_some(repair)
}

/// For `nodemend cleanup`, which waits for no machine.
pub fn give_up(context: &PlanContext, name: &NodeName, health: &Health, effects: &mut Vec<Effect>) {
    if health.spec.repair.is_some() || slots::has_unused_claim(context, name, health) {
        wind_up(context, name, health, Machine::GivenUp, effects);
    }
}

fn wind_up(context: &PlanContext, name: &NodeName, health: &Health, machine: Machine, effects: &mut Vec<Effect>) {
    let mut spec = health.spec.clone();
    // An alert cannot be matched to a Node that is missing, so these may have resolved unheard.
    spec.alerts.clear();
    spec.faults.clear();
    spec.reboot_order = None;
    spec.node_deleted_at.get_or_insert(context.now);
    if slots::has_unused_claim(context, name, health) {
        spec.sequence += 1;
    }
    let mut options = WriteOptions::confirming(Key::Node(name.clone()));
    if let Some(mut repair) = spec.repair.take() {
        let record = records::of_repair(context, name, &spec.node_uid, &repair);
        let is_on_record = records::settle(context, record, effects) && repair::is_outcome_counted(context, &repair);
        let was_active = repair.status.phase.is_active();
        options.then = follow_step(context, name, &spec, &mut repair, machine, effects);
        spec.repair = if was_active && !repair.status.phase.is_active() {
            spec.cooldown_from = Some(context.now);
            Some(repair)
        } else {
            advance_repair(context, &mut spec, repair, machine, is_on_record)
        };
    }
    if let Machine::Returned(node) = machine {
        spec.node_uid = node.uid.clone();
        spec.node_deleted_at = None;
    }
    if let Some(repair) = &mut spec.repair
        && health.spec.repair.as_ref() != Some(repair)
    {
        repair.status.revision += 1;
    }
    let is_needed = match machine {
        Machine::Returned(_) => true,
        Machine::MayReturn => has_limits(context, &spec),
        Machine::Gone | Machine::GivenUp => false,
    };
    let change = match health.spec.repair {
        None if !is_needed => Change::Delete,
        _ if spec != health.spec => Change::Health(spec),
        _ => return,
    };
    effects.push(context.write(Key::Health(name.clone()), change, options));
}

/// Follows a step beyond the reboot, and ends the repair if the step has ended. Returns a request to send.
fn follow_step(
    context: &PlanContext,
    name: &NodeName,
    spec: &NodeHealthSpec,
    repair: &mut Repair,
    machine: Machine,
    effects: &mut Vec<Effect>,
) -> Option<Box<ProviderRequest>> {
    let Stage::Operating { ordered_at, .. } = repair.stage else { return None };
    if operation::acting(repair).is_none() || matches!(machine, Machine::Returned(_) | Machine::GivenUp) {
        return None;
    }
    let MachineId { provider_id, system_uuid } = spec.machine.as_deref().cloned().unwrap_or_default();
    let target = Target {
        id: repair.id.clone(),
        node: name.clone(),
        node_uid: spec.node_uid.clone(),
        provider_id,
        system_uuid,
        pool: repair.pool.clone(),
        action: repair.action,
        ..Target::default()
    };
    operation::follow(context, &target, repair, effects);
    let is_lost = matches!(machine, Machine::Gone) && repair.action != Step::Replace && !repair.may_be_switched_off();
    let failure = if let Some(failure) = operation::failure(repair) {
        failure
    } else if let Some(message) = operation::replacement(context, repair) {
        repair.end(context.now, Ending::Succeeded, message);
        return None;
    } else if is_lost {
        FailureKind::NotBack.because("its Node was deleted, and the machine cannot be recognised again")
    } else if operation::seen_off_at(repair).is_none() && operation::is_late(context, repair, ordered_at) {
        operation::describe_timeout(context, repair)
    } else {
        return operation::power_on(context, &target, repair);
    };
    let message = repair::describe_failure(repair, &failure.message);
    repair.end(context.now, Ending::Failed(failure.kind), message);
    None
}

/// Returns the repair, unless it can be forgotten.
fn advance_repair(
    context: &PlanContext,
    spec: &mut NodeHealthSpec,
    mut repair: Box<Repair>,
    machine: Machine,
    mut is_on_record: bool,
) -> Option<Box<Repair>> {
    let policy = context.policy.pool(&repair.pool);
    let may_be_booting = repair.may_have_acted() || matches!(repair.stage, Stage::Verifying { .. });
    // A hook that has not passed must keep the machine out of service if it registers again.
    repair.stop_hooks(context.now);
    if repair.stage == Stage::BeforeReturn {
        let message = format!("{}: the Node was deleted during its beforeReturn hooks", failure_prefix(&repair.fault));
        repair.end(context.now, Ending::Failed(FailureKind::HookFailed), message);
        spec.cooldown_from = Some(context.now);
        is_on_record = false;
    }
    let (step, is_acting) = (repair.action, operation::acting(&repair).is_some());
    let waits_until = match &mut repair.stage {
        Stage::Unknown(_) => return (!matches!(machine, Machine::Gone | Machine::GivenUp)).then_some(repair),
        // `follow_step` sees to its end.
        Stage::Operating { .. } if is_acting && matches!(machine, Machine::MayReturn | Machine::Gone) => {
            return Some(repair);
        }
        Stage::Operating { ordered_at, .. } | Stage::Rebooting { ordered_at } if may_be_booting => {
            Some(deadline::for_recovery(context, policy, step, *ordered_at))
        }
        Stage::BeforeStep(next) if !next.is_first() => {
            next.clear_since = None;
            spec.node_deleted_at.map(|at| at + policy.verify.timeout)
        }
        Stage::BeforeStep(_) | Stage::Operating { .. } => None,
        Stage::Failed(failure) => {
            failure.recorded |= is_on_record;
            failure.clear_since = None;
            spec.node_deleted_at.map(|at| at + Period::DAY)
        }
        Stage::Parked { clear_since } => {
            *clear_since = None;
            spec.node_deleted_at.map(|at| at + Period::DAY)
        }
        Stage::Verifying { ordered_at, clear_since } => {
            *clear_since = None;
            Some(deadline::for_recovery(context, policy, step, *ordered_at))
        }
        Stage::Marking { .. } | Stage::Draining { .. } | Stage::Drained { .. } | Stage::Rebooting { .. } => None,
        Stage::BeforeDrain { .. } | Stage::BeforeReturn | Stage::Releasing => None,
    };
    match (machine, waits_until) {
        (Machine::Returned(_), Some(_)) => repair.marks = MarkProgress { lost_with_node: true, ..Default::default() },
        (Machine::MayReturn, Some(until)) if !context.due(until) => {}
        _ if repair.status.phase.is_active() => {
            repair.end(context.now, Ending::Cancelled, "cancelled: the node was deleted".into());
            if may_be_booting {
                spec.cooldown_from = Some(context.now);
            }
        }
        _ if is_on_record => return None,
        _ => {}
    }
    Some(repair)
}

/// Whether a cooldown or a daily count would still apply to the machine.
fn has_limits(context: &PlanContext, spec: &NodeHealthSpec) -> bool {
    let cooldown_ends = spec.cooldown_from.map(|from| from + context.policy.pool(&spec.pool).reboot.cooldown);
    let count_ends = spec.disruptions.iter().max().map(|last| *last + Period::DAY);
    cooldown_ends.max(count_ends).is_some_and(|until| !context.due(until))
}
