//! How a repair comes to exist: it is started for a fault or a request, or made for marks that have lost theirs.

use jiff::Timestamp;

use super::pods::{self, Tolerations};
use super::{Next, apply, count_in_daily_limit, marks, publish_steps, recovery, resolved};
use crate::model::{DrainMode, FailureKind, FaultName, MarkProgress, Repair, RepairId, RepairStatus, Step, Transition};
use crate::plan::requests::{self, Requester};
use crate::plan::{Draft, Key, NodeView, faults};

/// What a repair begins from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub fault: &'a FaultName,
    pub since: Timestamp,
    pub action: Step,
    pub requester: Option<Requester<'a>>,
}

impl Origin<'_> {
    pub fn tolerations(self) -> Tolerations {
        if self.requester.is_some() { Tolerations::Ignored } else { Tolerations::Honoured }
    }
}

/// Begins a repair whose slots are stored. A failed repair that is still there hands its marks to the new one.
pub fn start(node: &NodeView, draft: &mut Draft, id: RepairId, origin: Origin) {
    let Origin { fault, since: fault_since, action, requester } = origin;
    let now = node.now();
    let on_node = node.pods().unwrap_or_default();
    let awaits_a_boot =
        |failed: &Repair| failed.needs_a_new_boot() && !recovery::has_had_its_boot(node, &draft.spec, failed);
    let mut repair = Box::new(Repair {
        id,
        pool: node.facts.pool.clone(),
        fault: fault.clone(),
        request: requester.map(Requester::served),
        action,
        retry_of: node.stored_repair().map(|failed| failed.id.clone()),
        follows_a_request: node.stored_repair().is_some_and(awaits_a_boot),
        old_boot: node.facts.boot_id.clone(),
        marks: MarkProgress { added: node.stored_repair().and_then(|it| it.marks.added.clone()), ..Default::default() },
        not_ready: resolved::at_start(node, &draft.spec, fault),
        has_hooks_first: !node.policy.hooks.before_drain.is_empty(),
        // A taint deletes pods whatever their budgets say, which a request must never do.
        drain_mode: if requester.is_some() { DrainMode::Evict } else { node.policy.drain.mode },
        drain_deadline: now + pods::drain_time(&node.policy.drain, on_node, origin.tolerations()),
        status: RepairStatus {
            message: "marking the node".into(),
            fault_since,
            started_at: now,
            evidence: requester
                .map(Requester::describe)
                .into_iter()
                .chain(faults::evidence(node, &draft.spec))
                .collect(),
            pods: pods::names_to_evict(on_node, origin.tolerations()),
            ..RepairStatus::default()
        },
        ..Repair::default()
    });
    marks::choose_version(node, &mut repair);
    if repair.retry_of.is_some() {
        repair.log(now, Transition::RetryAllowed, "an operator allowed one more repair");
    }
    // The taint alone deletes pods, perhaps before the mark is ever seen.
    if repair.drain_mode == DrainMode::Taint {
        count_in_daily_limit(&mut draft.spec, &mut repair, now);
    }
    publish_steps(node, draft, &repair, 0);
    draft.options.confirm.extend(requests::key_of(&repair));
    draft.set_request_wait(None);
    draft.spec.edit_requests(|requests| {
        requests.approved.clear();
        if matches!(requester, Some(Requester::File)) {
            requests.required_in_boot.clone_from(&node.facts.boot_id);
        }
    });
    draft.spec.repair = Some(repair);
    draft.spec.sequence += 1;
    draft.spec.approved_at = None;
    draft.spec.retry = false;
    draft.set_all_waits(None);
}

/// Nothing is known of the repair that put the marks there, so it counts as failed.
pub fn adopt_marks(node: &NodeView, draft: &mut Draft) {
    let (now, marks) = (node.now(), &node.facts.marks);
    let Some(id) = marks.repair.clone().or(node.next_repair()).filter(|_| marks.any_is_ours()) else { return };
    if marks.repair.is_none() {
        draft.spec.sequence += 1;
    }
    let revision = node.context.snapshot.records.get(&id).map_or(0, |record| record.value.revision);
    let mut repair = Box::new(Repair {
        id,
        pool: node.facts.pool.clone(),
        fault: faults::reboot_worthy(node, &draft.spec).next().map_or("Unknown".into(), |fault| fault.name.clone()),
        marks: MarkProgress { seen_at: Some(now), ..MarkProgress::default() },
        status: RepairStatus { fault_since: now, started_at: now, revision, ..RepairStatus::default() },
        ..Repair::default()
    });
    let failure = FailureKind::Unknown.because("the NodeHealth that held its state was deleted");
    apply(node, draft, &mut repair, Next::Fail(failure));
    publish_steps(node, draft, &repair, 0);
    draft.options.confirm.insert(Key::Node(node.name.clone()));
    draft.spec.repair = Some(repair);
}
