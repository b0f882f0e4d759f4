//! What becomes of a `NodeHealth` whose Node was deleted.
//!
//! Some clouds delete the Node of a machine that is rebooting, and its kubelet then registers again. So the repair and
//! the limits wait for the machine. If another machine takes the name, it inherits nothing.

use super::context::WriteOptions;
use super::repair::{self, deadline};
use super::{Change, Effect, Health, Key, PlanContext, records, slots};
use crate::api::NodeHealthSpec;
use crate::model::fault::failure_prefix;
use crate::model::time::Period;
use crate::model::{Ending, Likeness, MarkProgress, Node, NodeName, Repair, Stage};

/// A cloud's controller may add the provider ID only some time after the Node has registered.
const IDS_APPEAR_WITHIN: Period = Period::minutes(1);

/// Where the machine is.
#[derive(Clone, Copy)]
enum Machine<'a> {
    Returned(&'a Node),
    MayReturn,
    /// Another machine has its name, or it could not be told from one.
    Gone,
}

fn find_machine<'a>(context: &PlanContext<'a>, name: &NodeName, spec: &NodeHealthSpec) -> Machine<'a> {
    let Some(machine) = &spec.machine else { return Machine::Gone };
    let Some(node) = context.snapshot.nodes.get(name).map(|node| &node.value) else { return Machine::MayReturn };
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
        wind_up(context, name, health, Machine::Gone, effects);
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
    if let Some(repair) = spec.repair.take() {
        let record = records::of_repair(context, name, &spec.node_uid, &repair);
        let is_on_record = records::settle(context, record, effects) && repair::is_outcome_counted(context, &repair);
        spec.repair = advance_repair(context, &mut spec, repair, machine, is_on_record);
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
        Machine::Gone => false,
    };
    let change = match health.spec.repair {
        None if !is_needed => Change::Delete,
        _ if spec != health.spec => Change::Health(spec),
        _ => return,
    };
    effects.push(context.write(Key::Health(name.clone()), change, WriteOptions::confirming(Key::Node(name.clone()))));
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
        repair.end(context.now, Ending::Failed, message);
        spec.cooldown_from = Some(context.now);
        is_on_record = false;
    }
    let waits_until = match &mut repair.stage {
        Stage::Unknown(_) => return (!matches!(machine, Machine::Gone)).then_some(repair),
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
            Some(deadline::for_recovery(context, policy, *ordered_at))
        }
        Stage::Rebooting { ordered_at } if may_be_booting => Some(deadline::for_recovery(context, policy, *ordered_at)),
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
