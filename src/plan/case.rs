//! One node that needs thought. The other modules edit its draft `NodeHealth`, which is written once if it changed.

use std::collections::BTreeMap;

use super::{Change, Event, FaultState, Health, Key, Pass, Stop, WriteOptions};
use crate::api::{AgentReport, BreakerState, NodeHealthSpec, OpenFault, Repair};
use crate::model::ids::object_name;
use crate::model::{Node, Reason, Version, Versioned, Wait};
use crate::policy::PoolPolicy;

pub struct Case<'a> {
    pub pass: &'a Pass<'a>,
    pub name: &'a str,
    pub node: &'a Node,
    pub node_version: Version,
    pub stored: Option<&'a Health>,
    /// Of the pool that the repair began in, or else of the node's pool.
    pub policy: &'a PoolPolicy,
    pub spec: NodeHealthSpec,
    pub options: WriteOptions,
    /// By fault name. `None` while the node is being repaired; missing if the stored reason stands.
    pub waits: BTreeMap<String, Option<Wait>>,
    /// The faults that call for a reboot now, oldest first.
    pub due: Vec<OpenFault>,
}

impl<'a> Case<'a> {
    pub fn open(
        pass: &'a Pass<'a>,
        name: &'a str,
        node: &'a Versioned<Node>,
        health: Option<&'a Versioned<Health>>,
    ) -> Self {
        let stored = health.map(|health| &health.value);
        let mut spec = stored.map_or_else(|| NodeHealthSpec::blank(&node.value), |health| health.spec.clone());
        spec.pool.clone_from(&node.value.pool);
        spec.booted_at = spec.booted_at.max(node.value.booted_at);
        Self {
            pass,
            name,
            node: &node.value,
            node_version: node.version,
            stored,
            policy: pass.policy.pool(spec.repair.as_ref().map_or(&spec.pool, |repair| &repair.pool)),
            spec,
            options: WriteOptions::default(),
            waits: BTreeMap::new(),
            due: Vec::new(),
        }
    }

    /// Takes everything forward that needs no slot.
    pub fn advance(&mut self, breaker: &BreakerState) {
        self.record_agent_restarts();
        self.note_silences();
        if let Some(repair) = self.spec.repair.take() {
            self.spec.repair = self.continue_repair(repair, breaker);
        } else if !self.adopt_marks() {
            self.weigh_faults(breaker);
        }
    }

    pub fn stop(&mut self, fault: &str, stop: Stop) {
        if let Stop::Wait(wait) = stop {
            self.waits.insert(fault.into(), Some(wait));
        }
    }

    pub fn all_wait(&mut self, wait: Option<&Wait>) {
        self.waits = self.spec.faults.iter().map(|fault| (fault.name.clone(), wait.cloned())).collect();
    }

    pub fn edit_fault(&mut self, name: &str, edit: impl FnOnce(&mut OpenFault)) {
        self.spec.faults.iter_mut().find(|fault| fault.name == name).map(edit);
    }

    pub fn event(&self, reason: &str, message: impl Into<String>) -> Event {
        Event {
            node: self.name.into(),
            node_uid: self.node.uid.clone(),
            reason: reason.into(),
            message: message.into(),
        }
    }

    pub fn stored_repair(&self) -> Option<&'a Repair> {
        self.stored?.spec.repair.as_deref()
    }

    /// What this node's agent last wrote, however long ago.
    pub fn last_report(&self) -> Option<&'a AgentReport> {
        self.stored?.agent.as_ref().filter(|report| report.node_uid == self.node.uid)
    }

    /// Stores the draft, and reports the open faults.
    pub fn close(mut self, states: &mut Vec<FaultState>) {
        let mut faults = std::mem::take(&mut self.spec.faults);
        states.extend(faults.iter_mut().map(|fault| self.settle(fault)));
        self.spec.faults = faults;
        let changed = self.spec.repair.as_deref() != self.stored_repair();
        if let (true, Some(repair)) = (changed, &mut self.spec.repair) {
            repair.status.revision += 1;
        }
        if self.stored.is_none_or(|health| health.spec != self.spec) {
            self.pass.write(Key::Health(self.name.into()), Change::Health(self.spec), self.options);
        }
    }

    /// Writes on the fault what it waits for.
    fn settle(&mut self, fault: &mut OpenFault) -> FaultState {
        let stored = || fault.reason.map(|reason| Wait::new(reason, &fault.message));
        let wait = self.waits.remove(&fault.name).unwrap_or_else(stored);
        let told = wait.as_ref().filter(|wait| wait.reason != Reason::BelowThreshold);
        if let Some(wait) = told.filter(|wait| fault.reason != Some(wait.reason)) {
            let message = format!("{} waits as {}: {}", fault.name, wait.reason, wait.message);
            self.options.events.push(self.event("Waiting", message));
        }
        fault.reason = wait.as_ref().map(|wait| wait.reason);
        told.map_or("", |wait| &wait.message).clone_into(&mut fault.message);
        let (node, pool) = (self.name.into(), self.node.pool.clone());
        FaultState { node, pool, fault: fault.name.clone(), since: fault.since, wait }
    }
}

/// The name that the node's next repair will have. It can be known ahead, so that slots are claimed before it starts.
pub fn next_repair(node: &str, health: &Health) -> String {
    object_name(node, [health.uid.as_str(), &health.spec.sequence.to_string()])
}
