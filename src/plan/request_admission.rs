//! Gives the slots that no fault needs to the nodes at the front of the requests' queues.

use std::collections::BTreeSet;

use super::admission::{self, Turn};
use super::checks::{self, Cause, Checkpoint, Question};
use super::context::Subject;
use super::repair::Origin;
use super::requests::{self, FirstWaits, Queue, Requester};
use super::{Draft, NodeView, PlanContext, Slots, faults};
use crate::model::{PoolName, Reason, Transition, Wait};

#[derive(Default)]
struct Admission<'a> {
    waits: FirstWaits,
    /// No further node of that pool can begin for that queue in this pass.
    exhausted: BTreeSet<(Queue, &'a PoolName)>,
}

/// `nodes` are those that the planner is looking at already. The nodes that are tried besides are added to them.
pub fn admit<'a>(
    context: &'a PlanContext<'a>,
    nodes: &mut Vec<(NodeView<'a>, Draft)>,
    slots: &mut Slots<'a>,
) -> FirstWaits {
    let mut admission = Admission::default();
    let mut known: Vec<_> = nodes.iter_mut().filter(|(_, draft)| !draft.has_turn).collect();
    known.sort_by_key(|(node, _)| !context.claimants.contains(node.name));
    for (node, draft) in known {
        admission.try_node(node, draft, slots);
    }

    let mut queues: Vec<_> = context.index.queues.iter().collect();
    queues.sort_by_key(|(queue, _)| Requester::of(context.snapshot, queue).map(Requester::rank));
    let mut tried = BTreeSet::new();
    for (queue, pools) in queues {
        for (pool, names) in pools {
            // Nothing can begin in a full pool, and one reason to wait is all that a request shows.
            if slots.is_full(pool) && admission.waits.contains_key(queue) {
                continue;
            }
            let key = (queue.clone(), pool);
            for name in names {
                if admission.exhausted.contains(&key) {
                    break;
                }
                if context.is_subject(name) || !tried.insert(name) {
                    continue;
                }
                let Some(Subject::Node(node)) = context.subject(name) else { continue };
                let mut draft = Draft::open(&node);
                admission.try_node(&node, &mut draft, slots);
                nodes.push((node, draft));
            }
        }
    }
    admission.waits
}

impl<'a> Admission<'a> {
    /// The first requester that passes every check gets the node.
    fn try_node(&mut self, node: &NodeView<'a>, draft: &mut Draft, slots: &mut Slots<'a>) {
        let requesters = requests::of_node(node.context.snapshot, node.name);
        if requesters.is_empty() {
            return;
        }
        if node.is_held_by_a_repair() {
            let wait = held_by_a_repair(node);
            return requesters.into_iter().for_each(|requester| self.note_wait(node, requester, &wait));
        }
        faults::keep_asking_alertmanager(node, draft);
        let mut turn = Turn::Waiting;
        let mut first_wait = None;
        for requester in requesters {
            let question = Question::new(Checkpoint::Admit, node, &draft.spec, Cause::Request(requester));
            let Err(refusal) = checks::run(&Question { slots: Some(slots), ..question }) else {
                let turn = begin(node, draft, requester, slots);
                return admission::keep_turn(node, draft, turn, slots);
            };
            let blocked = refusal.blocked;
            turn = admission::best_turn(turn, node, &blocked);
            if blocked.concerns_pool {
                self.exhausted.insert((requester.queue(), &node.facts.pool));
            }
            draft.needs.extend(blocked.needs);
            if let Some(wait) = blocked.wait {
                self.note_wait(node, requester, &wait);
                first_wait.get_or_insert(wait);
            }
        }
        admission::keep_turn(node, draft, turn, slots);
        if let Some(wait) = first_wait {
            store_wait(node, draft, &wait);
        }
    }

    fn note_wait(&mut self, node: &NodeView, requester: Requester, wait: &Wait) {
        self.waits.entry(requester.queue()).or_insert_with(|| (node.name.clone(), wait.clone()));
    }
}

fn held_by_a_repair(node: &NodeView) -> Wait {
    let name = node.name;
    match node.stored_repair() {
        Some(repair) if repair.is_parked() => {
            Wait::new(Reason::Cordoned, format!("it is left drained; `nodemend cancel --node {name}` ends that"))
        }
        Some(repair) if repair.failure().is_some() => {
            Wait::new(Reason::RepairFailed, format!("its last repair failed; see `nodemend explain {name}`"))
        }
        _ => Wait::new(Reason::PoolBusy, "it has a repair already"),
    }
}

fn begin<'a>(node: &NodeView<'a>, draft: &mut Draft, requester: Requester, slots: &mut Slots<'a>) -> Turn {
    let (fault, action) = (requester.fault_name(), requester.action());
    let origin = Origin { fault, since: node.now(), action, requester: Some(requester) };
    if !node.policy.dry_run {
        return admission::begin(node, draft, origin, slots);
    }
    if admission::rehearse(node, draft, origin) {
        requests::mark_done(node.context.snapshot, &mut draft.spec, &requester.served(), node.now());
    }
    Turn::Pending
}

/// Waiting for its turn is the usual state of a queued node. Storing that would cost a write at each turn of another.
fn store_wait(node: &NodeView, draft: &mut Draft, wait: &Wait) {
    let stored = draft.spec.requests.as_ref().and_then(|requests| requests.reason);
    if !matches!(wait.reason, Reason::PoolBusy | Reason::ClusterBusy | Reason::Unconfirmed) {
        if stored != Some(wait.reason) {
            let message = format!("a request is waiting: {}: {}", wait.reason, wait.message);
            draft.options.events.push(node.event(Transition::Waiting, message));
        }
        draft.set_request_wait(Some(wait));
    } else if stored != Some(Reason::BlockedByPod) {
        // Pods are read only on the node's turn, so the last word on them stands until the next.
        draft.set_request_wait(None);
    }
}
