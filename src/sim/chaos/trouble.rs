//! What goes wrong by itself: faults, and the things that make them hard to see.

use jiff::Timestamp;

use super::{START, TROUBLE_LASTS};
use crate::model::fault::{CNI, CRI, KUBELET, READONLY, UNREACHABLE};
use crate::model::time::Period;
use crate::model::{FaultName, NodeName};
use crate::sim::machine::Cure;
use crate::sim::{Seen, Sim};

impl Sim {
    /// A time in the next twenty minutes.
    pub(super) fn later(&mut self) -> Timestamp {
        self.now + Period::seconds(self.below(1200))
    }

    /// A fault that ends by itself may flap.
    pub(super) fn afflict(&mut self, node: &NodeName) {
        let faults = [READONLY, READONLY, READONLY, READONLY, KUBELET, KUBELET, CRI, CNI, UNREACHABLE];
        let fault = FaultName::from(self.pick(&faults));
        let cure = self.pick(&[Cure::Restart, Cure::Reboot, Cure::Reboot, Cure::Nothing]);
        let lasts = (cure != Cure::Nothing && self.below(3) == 0).then(|| Period::seconds(self.below(400)));
        self.break_down(node, &fault, cure, lasts);
        let again = self.now + lasts.unwrap_or_default() + Period::seconds(self.below(90));
        if lasts.is_some() && self.below(2) == 0 && again < START + Period::seconds(TROUBLE_LASTS) {
            self.later_on(node, again, move |sim, node| sim.break_down(node, &fault, cure, lasts));
        }
    }

    pub(super) fn confuse(&mut self, node: &NodeName) {
        let until = self.later();
        match self.below(15) {
            12.. if self.policy.alerts.prometheus.is_set() => self.stop_prometheus(until),
            0 => self.cut_off_agent(node, until),
            1 => {
                let behind = Period::minutes(30);
                self.machine(node).agent.iter_mut().for_each(|agent| agent.clock_behind = behind);
            }
            2 => {
                self.machine(node).flicker = Some((READONLY.into(), until));
                self.agent_changed(node);
                self.later_on(node, until, move |sim, node| {
                    sim.machine(node).flicker.take_if(|(_, end)| *end == until);
                    sim.machine(node).flicker_ended_at = Some(until);
                    sim.agent_changed(node);
                });
            }
            3 | 4 => {
                self.raise_false_alert(node, until);
                if self.below(2) == 0 {
                    let lasts = Some(Period::seconds(self.below(300)));
                    let at = self.now + Period::between(self.now, until).half();
                    self.later_on(node, at, move |sim, node| {
                        sim.break_down(node, &READONLY.into(), Cure::Reboot, lasts)
                    });
                }
            }
            5 => {
                let with_agent = self.machines.iter().filter(|(_, machine)| machine.has_agent);
                for node in with_agent.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                    self.raise_false_alert(&node, until);
                }
            }
            6 | 7 => self.providers_busy_until = until,
            8 => (0..2).for_each(|replica| self.stop_replica(replica, 1800)),
            9 => self.go_down(node),
            _ => {
                for fault in self.machine(node).faults.clone().keys() {
                    self.fix(node, fault);
                }
            }
        }
    }

    /// Alertmanager resolves every alert that Prometheus stops sending, and each `for` begins again on its return.
    fn stop_prometheus(&mut self, until: Timestamp) {
        if std::mem::replace(&mut self.monitoring.is_down, true) {
            return;
        }
        for node in Vec::from_iter(self.machines.keys().cloned()) {
            self.resolve_all(&node);
        }
        self.at(until, |sim| {
            sim.monitoring.is_down = false;
            let up = sim.machines.iter().filter(|(_, machine)| !machine.down);
            let faults = up.flat_map(|(node, machine)| machine.faults.keys().map(|it| (node.clone(), it.clone())));
            for (node, fault) in Vec::from_iter(faults.filter(|(_, fault)| *fault != UNREACHABLE)) {
                sim.fire(&node, &fault);
            }
        });
    }

    fn cut_off_agent(&mut self, node: &NodeName, until: Timestamp) {
        let set = |sim: &mut Sim, node: &NodeName, cut_off| {
            sim.machine(node).agent.iter_mut().for_each(|agent| agent.cut_off = cut_off);
            sim.agent_changed(node);
        };
        set(self, node, true);
        self.later_on(node, until, move |sim, node| set(sim, node, false));
    }

    fn agent_changed(&mut self, node: &NodeName) {
        self.seen.push(Seen::MachineChanged { node: node.clone() });
        self.sync_agent(node);
    }

    fn raise_false_alert(&mut self, node: &NodeName, until: Timestamp) {
        if self.machine(node).down || self.machine(node).faults.contains_key(UNREACHABLE) {
            return;
        }
        self.fire(node, &READONLY.into());
        self.later_on(node, until, |sim, node| {
            if !sim.machine(node).faults.contains_key(READONLY) {
                sim.resolve(node, &READONLY.into());
            }
        });
    }
}
