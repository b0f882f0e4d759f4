//! Writes the `NodeRepair` records, and prunes old ones. Nothing is decided from them.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use super::case::Case;
use super::{Change, Event, Index, Key, Pass, WriteOptions};
use crate::api::{NodeRepairSpec, OpenFault, Repair, RestartReport};
use crate::model::ids::object_name;
use crate::model::text::clip;
use crate::model::{Action, Phase, RepairStatus, RepairStep};

/// Writes the record unless it is up to date, and says whether it was.
fn put(pass: &Pass, name: &str, spec: NodeRepairSpec, status: RepairStatus, events: Vec<Event>) -> bool {
    let current = pass.snapshot.records.get(name).is_some_and(|record| record.value.revision >= status.revision);
    if !current {
        pass.write(
            Key::Record(name.into()),
            Change::Record(spec, status),
            WriteOptions { events, ..WriteOptions::default() },
        );
    }
    current
}

pub fn copy(pass: &Pass, node: &str, node_uid: &str, repair: &Repair) -> bool {
    put(pass, &repair.id, repair.record_spec(node, node_uid), repair.status.clone(), Vec::new())
}

pub fn prune(pass: &Pass, index: &Index) {
    let repairs = index.busy.iter().filter_map(|node| pass.snapshot.healths.get(node)?.value.spec.repair.as_ref());
    let in_use = LazyCell::new(|| repairs.map(|repair| &repair.id).collect::<BTreeSet<_>>());
    for (name, record) in &pass.snapshot.records {
        // A restart's record never ends if its agent never comes back.
        let old = pass.due(record.value.ended_at.unwrap_or(record.value.started_at) + pass.policy.history.keep);
        if old && !in_use.contains(name) {
            pass.write(Key::Record(name.clone()), Change::Delete, WriteOptions::default());
        }
    }
}

impl Case<'_> {
    /// `unique` tells the record from the node's others. Its last step is published as an Event.
    fn record(&self, fault: &str, action: Action, unique: &str, status: RepairStatus) -> bool {
        let (node_uid, pool) = (self.node.uid.clone(), self.node.pool.clone());
        let name = object_name(self.name, [node_uid.as_str(), fault, &action.to_string(), unique]);
        let events = status.steps.last().map(|step| self.event(&step.name, format!("{fault}: {}", step.message)));
        let spec = NodeRepairSpec { node: self.name.into(), node_uid, pool, fault: fault.into(), action };
        put(self.pass, &name, spec, status, events.into_iter().collect())
    }

    /// Records an action that was due and is not taken, once for each run of the fault. Says whether that is stored.
    pub fn record_inaction(
        &self,
        fault: &OpenFault,
        action: Action,
        phase: Phase,
        message: &str,
        pods: Vec<String>,
    ) -> bool {
        let now = self.pass.now;
        let name = if phase == Phase::DryRun { "DryRun" } else { "RestartSkipped" };
        let status = RepairStatus {
            phase,
            message: message.into(),
            fault_since: fault.since,
            started_at: now,
            ended_at: Some(now),
            steps: vec![RepairStep { at: now, name: name.into(), message: message.into() }],
            evidence: self.evidence(),
            pods,
            ..RepairStatus::default()
        };
        self.record(&fault.name, action, &format!("{phase} {}", fault.since), status)
    }

    pub fn record_agent_restarts(&mut self) {
        let mut all_complete = true;
        for restart in self.last_report().into_iter().flat_map(|report| &report.restarts) {
            if restart.id > self.spec.recorded_restart && self.policy.faults.contains_key(&restart.fault) {
                let stored =
                    self.record(&restart.fault, Action::Restart, &restart.id.to_string(), restart_status(restart));
                all_complete &= stored && restart.ended_at.is_some();
            }
            if all_complete {
                self.spec.recorded_restart = self.spec.recorded_restart.max(restart.id);
            }
        }
    }
}

fn restart_status(restart: &RestartReport) -> RepairStatus {
    let message = clip(&restart.message, 500);
    let began = RepairStep { at: restart.at, name: "Restarted".into(), message: message.clone() };
    let ended = restart.ended_at.map(|at| RepairStep {
        at,
        name: format!("Restart{}", restart.phase),
        message: message.clone(),
    });
    let began = match &ended {
        None => Some(began),
        Some(_) if restart.phase == Phase::Skipped => None,
        Some(_) => Some(RepairStep { message: "the agent began a restart".into(), ..began }),
    };
    RepairStatus {
        phase: restart.phase,
        message,
        fault_since: restart.fault_since,
        started_at: restart.at,
        ended_at: restart.ended_at,
        revision: ended.is_some().into(),
        steps: began.into_iter().chain(ended).collect(),
        evidence: restart.evidence.clone(),
        ..RepairStatus::default()
    }
}
