//! The planner: a pure function from the policy, a snapshot and the time to the next effects.
//!
//! It keeps nothing between calls. It assumes only that each write is a compare-and-swap, so it stays safe when the
//! snapshot is stale, when a write is lost, and when two controllers run it at once.

mod admission;
mod breaker;
pub mod checks;
mod cleanup;
pub mod commands;
mod context;
mod cordon;
mod deleted;
mod draft;
mod effect;
mod evaluate;
pub mod explain;
mod faults;
mod index;
mod listed;
mod methods;
pub mod pause;
mod records;
mod repair;
pub mod replica;
mod request_admission;
pub mod requests;
mod resources;
mod restart;
mod slots;
mod snapshot;
#[cfg(test)]
mod tests;
pub mod version;
mod view;
mod witness;

use jiff::Timestamp;

use self::breaker::Tally;
pub use self::cleanup::{clean_up, unmark};
use self::context::{PlanContext, Subject};
use self::draft::Draft;
pub use self::index::Index;
pub use self::methods::ORDER_LIFE;
pub use self::requests::NodeRequest;
use self::slots::Slots;
use self::view::NodeView;
pub use self::{effect::*, snapshot::*};
use crate::api::BreakerState;
use crate::policy::Policy;

pub fn plan(policy: &Policy, snapshot: &Snapshot, now: Timestamp) -> Plan {
    plan_indexed(policy, snapshot, &Index::of(snapshot), now)
}

pub fn plan_indexed(policy: &Policy, snapshot: &Snapshot, index: &Index, now: Timestamp) -> Plan {
    // Each node depends on the breaker, and the breaker depends on all nodes. It seldom changes, so its state is assumed
    // and then checked. That way most drafts are closed at once, and a storm's are never in memory together.
    let mut context = PlanContext::new(policy, snapshot, index, now);
    loop {
        match plan_with_breaker(&context) {
            Ok(plan) => return plan,
            Err(found) => context.breaker = found,
        }
    }
}

/// The whole pipeline. The error is the breaker's true state, if that is not the assumed one.
fn plan_with_breaker(context: &PlanContext) -> Result<Plan, BreakerState> {
    let mut plan = Plan::default();
    let mut tally = Tally::default();
    let mut need_slots = Vec::new();
    let mut returning_blocks = Vec::new();
    for subject in context.subjects() {
        let node = match subject {
            Subject::Node(node) => node,
            Subject::Deleted(name, health) => {
                deleted::advance(context, name, health, &mut plan.effects);
                returning_blocks.extend(deleted::returning_block(context, name, health).map(|repair| (name, repair)));
                continue;
            }
        };
        let mut draft = Draft::open(&node);
        faults::update(&node, &mut draft);
        resources::keep_track(&node, &mut draft);
        requests::keep_track(&node, &mut draft);
        tally.count(&node, &draft.spec);
        records::record_agent_restarts(&node, &mut draft);
        if node.is_held_by_a_repair() {
            repair::advance(&node, &mut draft);
        } else {
            cordon::evaluate(&node, &mut draft);
            evaluate::evaluate_faults(&node, &mut draft);
        }
        if slots::concern(&node, &draft) {
            need_slots.push((node, draft));
        } else {
            draft.close(&node, &mut plan);
        }
    }
    let breaker = tally.assess(context);
    if breaker != context.breaker {
        return Err(breaker);
    }

    let mut slots = Slots::reconcile(context, &need_slots, context.index.pools.keys());
    returning_blocks.into_iter().for_each(|(name, repair)| slots.block(name, repair));
    admission::admit_repairs(&mut need_slots, &mut slots);
    let waits = request_admission::admit(context, &mut need_slots, &mut slots);
    cordon::grant_places(&mut need_slots, &mut slots);
    slots.count_rebuilds(&need_slots);
    admission::give_back_unused_claims(&mut need_slots);
    for (node, draft) in need_slots {
        draft.close(&node, &mut plan);
    }
    slots.write(&mut plan.effects);
    requests::report(context, &waits, &mut plan.effects);
    records::prune(context, &mut plan.effects);
    plan.wake_at = context.wake_at();
    Ok(plan)
}
