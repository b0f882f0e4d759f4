//! Alertmanager: an alert for each fault of a machine that is up, repeated until it resolves.

use jiff::Timestamp;

use super::{Seen, Sim};
use crate::model::time::Period;
use crate::model::{FaultName, NodeName};
use crate::signals::ledger::Report;

const REPEAT_EVERY: Period = Period::seconds(30);

impl Sim {
    pub(super) fn fire(&mut self, node: &NodeName, fault: &FaultName) {
        let now = self.now;
        if self.machine(node).firing.contains_key(fault) {
            return;
        }
        self.machine(node).firing.insert(fault.clone(), now);
        self.seen.push(Seen::MachineChanged { node: node.clone() });
        let first_start = now + self.machine(node).alerts_begin_ahead;
        self.notify(node, fault, first_start, None);
    }

    pub(super) fn resolve(&mut self, node: &NodeName, fault: &FaultName) {
        if let Some(starts_at) = self.machine(node).firing.remove(fault) {
            self.seen.push(Seen::MachineChanged { node: node.clone() });
            self.notify(node, fault, starts_at, Some(self.now));
        }
    }

    /// The exporter has gone away.
    pub(super) fn resolve_all(&mut self, node: &NodeName) {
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
        for _ in 0..if self.goes_wrong() { self.below(3) } else { 1 } {
            let (node, starts_at) = (node.clone(), Some(starts_at));
            let report =
                Report { key: fault.to_string(), fault: fault.clone(), summary: String::new(), starts_at, ends_at };
            self.soon(move |sim| sim.deliver(node, report));
        }
    }

    /// A resolve that nobody takes is sent again. A firing alert is repeated in any case.
    fn deliver(&mut self, node: NodeName, report: Report) {
        if !self.receive(&node, report.clone()) && report.ends_at.is_some() {
            self.at(self.now + REPEAT_EVERY, move |sim| sim.deliver(node, report));
        }
    }
}
