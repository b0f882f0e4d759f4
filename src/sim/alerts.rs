//! Alertmanager: an alert for each fault of a machine that is up, repeated until it resolves.

use jiff::Timestamp;

use super::Sim;
use crate::model::time::Period;
use crate::signals::ledger::Report;

const REPEAT_EVERY: Period = Period::seconds(30);

impl Sim {
    pub(super) fn fire(&mut self, node: &str, fault: &str) {
        let now = self.now;
        self.machine(node).firing.insert(fault.into(), now);
        self.notify(node, fault, now, None);
    }

    pub(super) fn resolve(&mut self, node: &str, fault: &str) {
        if let Some(starts_at) = self.machine(node).firing.remove(fault) {
            self.notify(node, fault, starts_at, Some(self.now));
        }
    }

    /// The exporter has gone away.
    pub(super) fn resolve_all(&mut self, node: &str) {
        self.machine(node).firing.clone().keys().for_each(|fault| self.resolve(node, fault));
    }

    pub(super) fn repeat_alerts(&mut self) {
        let of_machine = |(node, machine): (&String, &super::Machine)| {
            machine.firing.iter().map(|(fault, since)| (node.clone(), fault.clone(), *since)).collect::<Vec<_>>()
        };
        for (node, fault, starts_at) in self.machines.iter().flat_map(of_machine).collect::<Vec<_>>() {
            self.notify(&node, &fault, starts_at, None);
        }
        self.at(self.now + REPEAT_EVERY, Self::repeat_alerts);
    }

    /// By mishap, a notification is lost, late or doubled.
    fn notify(&mut self, node: &str, fault: &str, starts_at: Timestamp, ends_at: Option<Timestamp>) {
        for _ in 0..if self.mishap() { self.below(3) } else { 1 } {
            let (node, starts_at) = (node.to_owned(), Some(starts_at));
            let report = Report { key: fault.into(), fault: fault.into(), summary: String::new(), starts_at, ends_at };
            self.soon(move |sim| sim.receive(&node, report));
        }
    }
}
