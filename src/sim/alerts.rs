//! Prometheus and Alertmanager: an alert for each fault of a machine that is up, repeated until it resolves.

use jiff::Timestamp;

use super::{Seen, Sim};
use crate::model::fault::{KUBELET, READONLY};
use crate::model::time::Period;
use crate::model::{FaultName, NodeName};
use crate::signals::ledger::Report;
use crate::signals::listing::ListedAlerts;

const REPEAT_EVERY: Period = Period::seconds(30);

/// The ways in which a user's monitoring may differ from the shipped rules.
#[derive(Default)]
pub struct Monitoring {
    /// The `for` of the alert on a read-only file system.
    pub pending_for: Period,
    /// The kubelet's alert leaves out cordoned nodes.
    pub skips_cordoned: bool,
    /// Prometheus is away, so no rule is evaluated.
    pub is_down: bool,
}

impl Sim {
    pub(super) fn fire(&mut self, node: &NodeName, fault: &FaultName) {
        let (now, machine) = (self.now, &self.machines[node]);
        let is_known = machine.firing.contains_key(fault) || machine.pending.contains_key(fault);
        if is_known || self.monitoring.is_down || *fault == KUBELET && self.is_skipped(node) {
            return;
        }
        if *fault != READONLY || self.monitoring.pending_for == Period::ZERO {
            return self.begin_firing(node, fault);
        }
        self.machine(node).pending.insert(fault.clone(), now);
        self.seen.push(Seen::MachineChanged { node: node.clone() });
        let fault = fault.clone();
        self.later_on(node, now + self.monitoring.pending_for, move |sim, node| {
            if sim.machine(node).pending.get(&fault) == Some(&now) {
                sim.machine(node).pending.remove(&fault);
                sim.begin_firing(node, &fault);
            }
        });
    }

    fn is_skipped(&self, node: &NodeName) -> bool {
        self.monitoring.skips_cordoned
            && self.store.snapshot.nodes.get(node).is_some_and(|node| node.value.marks.is_cordoned())
    }

    pub(super) fn follow_cordon(&mut self, node: &NodeName) {
        let Some(machine) = self.machines.get(node).filter(|_| self.monitoring.skips_cordoned) else { return };
        if self.is_skipped(node) {
            self.resolve(node, &KUBELET.into());
        } else if !machine.down && machine.faults.contains_key(KUBELET) {
            self.fire(node, &KUBELET.into());
        }
    }

    pub(super) fn list_alerts(&self, with_pending: bool) -> ListedAlerts {
        let mut listed = ListedAlerts { asked_at: self.now, is_complete: true, ..ListedAlerts::default() };
        for (node, machine) in &self.machines {
            let faults = machine.firing.keys().chain(machine.pending.keys().filter(|_| with_pending));
            listed.alerts.extend(faults.map(|fault| (node.clone(), fault.clone())));
        }
        listed
    }

    fn begin_firing(&mut self, node: &NodeName, fault: &FaultName) {
        let now = self.now;
        self.machine(node).firing.insert(fault.clone(), now);
        self.seen.push(Seen::MachineChanged { node: node.clone() });
        let first_start = now + self.machine(node).alerts_begin_ahead;
        self.notify(node, fault, first_start, None);
    }

    pub(super) fn resolve(&mut self, node: &NodeName, fault: &FaultName) {
        if self.machine(node).pending.remove(fault).is_some() {
            self.seen.push(Seen::MachineChanged { node: node.clone() });
        }
        if let Some(starts_at) = self.machine(node).firing.remove(fault) {
            self.seen.push(Seen::MachineChanged { node: node.clone() });
            self.notify(node, fault, starts_at, Some(self.now));
        }
    }

    /// The exporter has gone away.
    pub(super) fn resolve_all(&mut self, node: &NodeName) {
        self.machine(node).pending.clear();
        for fault in self.machine(node).firing.clone().keys() {
            self.resolve(node, fault);
        }
    }

    pub(super) fn repeat_alerts(&mut self) {
        let of_machine = |(node, machine): (&NodeName, &super::Machine)| {
            machine.firing.iter().map(|(fault, since)| (node.clone(), fault.clone(), *since)).collect::<Vec<_>>()
        };
        for (node, fault, starts_at) in self.machines.iter().flat_map(of_machine).collect::<Vec<_>>() {
            self.notify(&node, &fault, starts_at, None);
        }
        self.seen.push(Seen::Tick);
        self.at(self.now + REPEAT_EVERY, Self::repeat_alerts);
    }

    /// By mishap, a notification is lost, late or doubled.
    fn notify(&mut self, node: &NodeName, fault: &FaultName, starts_at: Timestamp, ends_at: Option<Timestamp>) {
        if self.silenced.contains(node) {
            self.machine(node).hidden_at = Some(self.now);
            return;
        }
        for _ in 0..if self.goes_wrong() { self.below(3) } else { 1 } {
            let (node, starts_at) = (node.clone(), Some(starts_at));
            let report =
                Report { key: fault.to_string(), fault: fault.clone(), summary: String::new(), starts_at, ends_at };
            self.soon(move |sim| sim.deliver(node, report));
        }
    }

    /// A resolve that nobody takes is sent again. A firing alert is repeated in any case.
    fn deliver(&mut self, node: NodeName, report: Report) {
        if let Some(machine) = self.machines.get_mut(&node).filter(|_| report.ends_at.is_none()) {
            machine.reported_at = Some(self.now);
            if report.starts_at > Some(self.now) && !machine.firing.contains_key(&report.fault) {
                machine.overtaken_at = Some(self.now);
            }
        }
        if !self.receive(&node, report.clone()) && report.ends_at.is_some() {
            self.at(self.now + REPEAT_EVERY, move |sim| sim.deliver(node, report));
        }
    }
}
