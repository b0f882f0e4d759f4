//! The planner: a pure function from the policy, a snapshot and the time to the next effects.
//!
//! It needs nothing from an earlier call. It assumes only that each write is a compare-and-swap, so it stays safe when the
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
mod resting;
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
pub use self::resting::{LEFT_OUT_FOR_AT_MOST, Resting};
use self::slots::Slots;
use self::view::NodeView;
pub use self::{effect::*, snapshot::*};
use crate::api::BreakerState;
use crate::policy::Policy;

pub fn plan(policy: &Policy, snapshot: &Snapshot, now: Timestamp) -> Plan {
    plan_indexed(policy, snapshot, &Index::of(snapshot), now)
}

pub fn plan_indexed(policy: &Policy, snapshot: &Snapshot, index: &Index, now: Timestamp) -> Plan {
    plan_for_all(PlanContext::new(policy, snapshot, index, now))
}

/// Like [`plan_indexed`], but it may leave out the nodes that were resting in the last plan.
pub fn plan_after(mut last: Findings, policy: &Policy, snapshot: &Snapshot, index: &Index, now: Timestamp) -> Plan {
    let mut context = PlanContext::new(policy, snapshot, index, now);
    // The breaker opens and closes only on a fresh count.
    if last.resting.leave_out(&context)
        && let Ok(plan) = plan_with_breaker(&context, &last.resting)
    {
        last.faults.retain(|fault| last.resting.has(&fault.node));
        last.faults.extend(plan.findings.faults);
        return Plan { findings: last, ..plan };
    }
    drop(last);
    context.finds_resting_nodes = true;
    plan_for_all(context)
}

fn plan_for_all(mut context: PlanContext) -> Plan {
    // Each node depends on the breaker, and the breaker depends on all nodes. It seldom changes, so its state is assumed
    // and then checked. That way most drafts are closed at once, and a storm's are never in memory together.
    loop {
        match plan_with_breaker(&context, &Resting::default()) {
            Ok(plan) => return plan,
            Err(found) => context.breaker = found,
        }
    }
}

/// The whole pipeline. The error is the breaker's true state, if that is not the assumed one.
fn plan_with_breaker(context: &PlanContext, left_out: &Resting) -> Result<Plan, BreakerState> {
    let mut plan = Plan::default();
    let mut tally = left_out.tally();
    let mut need_slots = Vec::new();
    let mut returning_blocks = Vec::new();
    let names = context.names_of_subjects().filter(|name| !left_out.has(name));
    for subject in names.filter_map(|name| context.subject(name)) {
        match subject {
            Subject::Node(node) => need_slots.extend(plan_node(node, &mut tally, &mut plan)),
            Subject::Deleted(name, health) => {
                deleted::advance(context, name, health, &mut plan.effects);
                returning_blocks.extend(deleted::returning_block(context, name, health).map(|repair| (name, repair)));
            }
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

/// Returns the node and its draft if the slots concern it. Any other draft is closed.
fn plan_node<'a>(node: NodeView<'a>, tally: &mut Tally, plan: &mut Plan) -> Option<(NodeView<'a>, Draft)> {
    let mut draft = Draft::open(&node);
    let (may_rest, deadline) = node.context.with_its_deadline(|| {
        faults::update(&node, &mut draft);
        resources::keep_track(&node, &mut draft);
        requests::keep_track(&node, &mut draft);
        let all_faults_count = tally.count(&node, &draft.spec);
        records::record_agent_restarts(&node, &mut draft);
        if node.is_held_by_a_repair() {
            repair::advance(&node, &mut draft);
            return false;
        }
        let is_cordon_due = cordon::evaluate(&node, &mut draft);
        evaluate::evaluate_faults(&node, &mut draft);
        // A cordon that is due waits for a place in its pool, which may come free at any time.
        all_faults_count && !is_cordon_due && draft.needs.is_empty()
    });
    if slots::concern(&node, &draft) {
        return Some((node, draft));
    }
    let (effects_before, faults_before) = (plan.effects.len(), plan.findings.faults.len());
    draft.close(&node, plan);
    if node.context.finds_resting_nodes && may_rest && plan.effects.len() == effects_before {
        let Findings { faults, resting } = &mut plan.findings;
        resting.offer(&node, &faults[faults_before..], deadline);
    }
    None
}
