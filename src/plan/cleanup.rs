//! `nodemend cleanup` ends repairs and undoes them. It makes the same conditional writes as the controller does, so it
//! is safe whether or not one is running.

use jiff::Timestamp;

use super::context::Subject;
use super::{
    Change, Draft, Effect, Index, Key, NodeView, Plan, PlanContext, Slots, Snapshot, Write, admission, cordon, deleted,
    repair, requests, slots,
};
use crate::model::{Node, NodeName, Stage, Transition, Versioned};
use crate::policy::Policy;

/// Returns the next writes, for one node or for all. With none, the clean-up is complete.
pub fn clean_up(policy: &Policy, snapshot: &Snapshot, now: Timestamp, only: Option<&str>, by: &str) -> Vec<Write> {
    let index = Index::of(snapshot);
    let context = PlanContext::new(policy, snapshot, &index, now);
    let is_chosen = |name: &str| only.is_none_or(|only| only == name);
    let mut plan = Plan::default();
    let mut nodes = Vec::new();
    for subject in context.subjects() {
        match subject {
            Subject::Node(node) => nodes.push((node, Draft::open(&node))),
            Subject::Deleted(name, health) if is_chosen(name) => {
                deleted::give_up(&context, name, health, &mut plan.effects)
            }
            Subject::Deleted(..) => {}
        }
    }
    nodes.retain(|(node, draft)| slots::concern(node, draft));
    // Every stored pool counts as in use, since forgetting one is the controller's business.
    let pools = snapshot.pools.values().map(|pool| &pool.value.pool);
    let slots = Slots::reconcile(&context, &nodes, pools);
    nodes.retain(|(node, _)| is_chosen(node.name));
    for (node, draft) in &mut nodes {
        call_off(node, draft, by);
    }
    admission::give_back_unused_claims(&mut nodes);
    for (node, draft) in nodes {
        draft.close(&node, &mut plan);
    }
    slots.write(&mut plan.effects);
    requests::fail_stopped(&context, &mut plan.effects);
    let writes = plan
        .effects
        .into_iter()
        .filter_map(|effect| if let Effect::Write(write) = effect { Some(*write) } else { None });
    writes.chain(unmark(snapshot, |name| is_chosen(name) && snapshot.is_unreadable(name))).collect()
}

/// Takes the marks off the chosen nodes, and touches no other object.
pub fn unmark(snapshot: &Snapshot, is_chosen: impl Fn(&NodeName) -> bool) -> Vec<Write> {
    let marked = snapshot
        .nodes
        .iter()
        .filter(|(name, node)| (node.value.marks.any_is_ours() || node.value.marks.early_cordon) && is_chosen(name));
    let write = |name: &NodeName, node: &Versioned<Node>| {
        let (from, to) = (node.value.marks.clone(), repair::marks::without_ours(&node.value.marks));
        Write::plain(Key::Node(name.clone()), Some(node.version), Change::Marks { from, to })
    };
    marked.map(|(name, node)| write(name, node)).collect()
}

fn call_off(node: &NodeView, draft: &mut Draft, by: &str) {
    let message = format!("{by} ran `nodemend cleanup`");
    if node.facts.marks.early_cordon && !node.is_held_by_a_repair() {
        return cordon::lift(node, draft, &message);
    }
    let spec = &mut draft.spec;
    let Some(repair) = spec.repair.as_deref_mut().filter(|repair| repair.stage != Stage::Releasing) else {
        return repair::advance(node, draft);
    };
    // A reboot that has been ordered may go ahead all the same.
    if repair.ordered_at().is_some()
        || repair.next_step().is_some_and(|next| !next.is_first())
        || matches!(repair.stage, Stage::BeforeReturn | Stage::Unknown(_))
    {
        spec.cooldown_from = Some(node.now());
    }
    repair.call_off(node.now(), Transition::CleanedUp, &message);
    spec.reboot_order = None;
    spec.retry = false;
    draft.options.events.push(node.event(Transition::CleanedUp, message));
}
