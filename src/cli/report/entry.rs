//! What the report needs of one record. There may be tens of thousands, so their timelines are not kept.

use jiff::Timestamp;

use crate::api::NodeRepairSpec;
use crate::model::time::Period;
use crate::model::{Action, FaultName, NodeName, Phase, PoolName, RepairId, RepairStatus, Transition};
use crate::plan::Snapshot;

/// A fault that begins again within this long of its cure has relapsed.
const RELAPSE_WITHIN: Period = Period::DAY;

pub struct Entry {
    name: RepairId,
    pub node: NodeName,
    pub pool: PoolName,
    pub fault: FaultName,
    pub action: String,
    pub phase: Phase,
    pub started_at: Timestamp,
    pub has_relapsed: bool,
    fault_since: Timestamp,
    is_for_a_fault: bool,
    is_a_restart: bool,
    is_a_retry: bool,
    cured_at: Option<Timestamp>,
    marked_at: Option<Timestamp>,
    /// When the node was last known to be held by this repair.
    held_until: Timestamp,
}

impl Entry {
    pub fn new(name: RepairId, spec: &NodeRepairSpec, status: &RepairStatus) -> Self {
        let is_a_retry = status.has_happened(&Transition::RetryAllowed);
        // A retry takes over the marks of the repair before it. A failure that was rebuilt from marks has them too.
        let had_marks = is_a_retry || status.phase == Phase::Failed && spec.action != Action::Restart;
        Self {
            name,
            node: spec.node.clone(),
            pool: spec.pool.clone(),
            fault: spec.fault.clone(),
            action: spec.action_name(),
            phase: status.phase,
            started_at: status.started_at,
            has_relapsed: false,
            fault_since: status.fault_since,
            is_for_a_fault: spec.is_for_a_fault(),
            is_a_restart: spec.action == Action::Restart,
            is_a_retry,
            cured_at: status.ended_at.filter(|_| spec.has_cured(status)),
            marked_at: status.time_of(&Transition::Marked).or(had_marks.then_some(status.started_at)),
            held_until: status.steps.last().map_or(status.started_at, |step| step.at),
        }
    }

    pub fn time_to_cure(&self) -> Option<Period> {
        self.cured_at.map(|at| Period::between(self.fault_since, at))
    }

    pub fn time_out_of_service(&self) -> Period {
        self.marked_at.map_or(Period::ZERO, |at| Period::between(at, self.held_until))
    }

    /// A restart that fails is followed by another try, and so is a repair that is cancelled.
    pub fn is_last_word_on_a_fault(&self) -> bool {
        let has_ended = self.phase == Phase::Succeeded || self.phase == Phase::Failed && !self.is_a_restart;
        self.is_for_a_fault && has_ended && !self.is_a_retry
    }
}

/// Fills in what only a node's later records and its present state can show.
pub fn add_what_followed(entries: &mut [Entry], snapshot: &Snapshot, now: Timestamp) {
    entries.sort_by(|a, b| (&a.node, a.started_at).cmp(&(&b.node, b.started_at)));
    for of_a_node in entries.chunk_by_mut(|a, b| a.node == b.node) {
        let health = snapshot.healths.get(&of_a_node[0].node).map(|health| &health.value.spec);
        let holding = health.filter(|spec| spec.node_deleted_at.is_none()).and_then(|spec| spec.repair.as_ref());
        for index in 0..of_a_node.len() {
            let (entry, later) = of_a_node[index..].split_first_mut().expect("the index is in range");
            if holding.is_some_and(|repair| repair.id == entry.name) {
                entry.held_until = now;
            } else if let Some(retry) = later.iter().find(|next| next.marked_at.is_some()).filter(|it| it.is_a_retry)
                && entry.phase == Phase::Failed
            {
                entry.held_until = retry.started_at;
            }
            // A fault that is back may have no record yet, as a cooldown holds its repair.
            let open = health.and_then(|spec| spec.fault(&entry.fault)).map(|fault| fault.since);
            let mut onsets =
                later.iter().filter(|next| next.fault == entry.fault).map(|next| next.fault_since).chain(open);
            entry.has_relapsed = entry.cured_at.is_some_and(|cured_at| {
                onsets.any(|onset| entry.started_at < onset && onset <= cured_at + RELAPSE_WITHIN)
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::RepairStep;

    #[test]
    fn a_repair_that_succeeded_is_not_charged_until_a_retry_of_another() {
        let minute = |minutes| Timestamp::UNIX_EPOCH + Period::minutes(minutes);
        let entry = |from, first, to| {
            let step = |at, name| RepairStep { at: minute(at), name, message: String::new() };
            let steps = vec![step(from, first), step(to, Transition::RepairSucceeded)];
            let status =
                RepairStatus { phase: Phase::Succeeded, started_at: minute(from), steps, ..Default::default() };
            Entry::new(RepairId::default(), &NodeRepairSpec::default(), &status)
        };
        // The record of the repair that failed between these two has been deleted.
        let mut entries = [entry(0, Transition::Marked, 5), entry(9000, Transition::RetryAllowed, 9007)];
        add_what_followed(&mut entries, &Snapshot::default(), minute(10_000));
        assert_eq!(entries.map(|entry| entry.time_out_of_service()), [5, 7].map(Period::minutes));
    }
}
