//! The machines: the truth about each node, which no controller sees.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::agent::Agent;
use super::{Seen, Sim};
use crate::model::fault::{CRI, KUBELET, PLEG, UNREACHABLE};
use crate::model::time::Period;
use crate::model::{BootId, Condition, FaultName, MachineId, Node, NodeName, Pod, RepairId};
use crate::policy::Policy;

/// How long the control plane takes to notice that a kubelet has stopped.
const NOT_READY_AFTER: Period = Period::seconds(50);
pub(super) const BOOT_TAKES: Period = Period::minutes(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cure {
    Restart,
    Reboot,
    PowerCycle,
    Reset,
    Replace,
    #[default]
    Nothing,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Fault {
    pub since: Timestamp,
    /// The gentlest thing that ends it.
    pub cure: Cure,
}

#[derive(Clone, Copy, PartialEq)]
pub struct RequiredFile {
    pub survives_reboots: bool,
}

#[derive(Default)]
pub struct Machine {
    pub id: MachineId,
    /// What its kubelet registers as.
    pub registration: Node,
    pub boot_id: BootId,
    pub booted_at: Option<Timestamp>,
    pub down: bool,
    /// It is switched off or is being reset, so it stays down until its provider says otherwise.
    pub kept_down: bool,
    /// Its kubelet cannot reach the API server, as with an expired certificate. Nothing on the machine reports that.
    pub kubelet_is_locked_out: bool,
    /// The names of the PersistentVolumes on its own disks, and when each was made.
    pub local_volumes: BTreeMap<String, Timestamp>,
    pub faults: BTreeMap<FaultName, Fault>,
    /// By fault: the `startsAt` of its alert.
    pub firing: BTreeMap<FaultName, Timestamp>,
    /// By fault: since when its alert has been waiting out its `for`.
    pub pending: BTreeMap<FaultName, Timestamp>,
    /// The boot in which a shutdown has stopped its exporter and then hung.
    pub hung_in: Option<BootId>,
    /// When a notification of one of its firing alerts last reached a controller.
    pub reported_at: Option<Timestamp>,
    /// When a silence last kept one of its notifications from being sent.
    pub hidden_at: Option<Timestamp>,
    /// The first notification of each of its alerts has a `startsAt` that is this far ahead.
    pub alerts_begin_ahead: Period,
    /// When such a notification last arrived after its alert had resolved. It reads as a new occurrence.
    pub overtaken_at: Option<Timestamp>,
    /// Until then, its agent's probe for that fault passes and fails by turns.
    pub flicker: Option<(FaultName, Timestamp)>,
    #[cfg(test)]
    pub flicker_ended_at: Option<Timestamp>,
    /// The file of `reboot.whenRequired`, while it exists.
    pub required_file: Option<RequiredFile>,
    pub has_agent: bool,
    /// Its agent is the first release's, which neither reports its abilities nor announces its steps.
    pub agent_is_old: bool,
    /// A policy that its agent follows instead of the controller's.
    pub agents_policy: Option<Policy>,
    /// The agent, while it runs.
    pub agent: Option<Agent>,
    /// The pods that run here whenever the node takes pods.
    pub workload: Vec<Pod>,
    /// The idempotency keys that the reboot service has acted on.
    pub rebooted_for: Vec<RepairId>,
    #[cfg(test)]
    pub meddling: super::chaos::Meddling,
}

impl Machine {
    pub fn kubelet_works(&self) -> bool {
        let has_fault = self.faults.contains_key(KUBELET) || self.faults.contains_key(UNREACHABLE);
        !self.down && !has_fault && !self.kubelet_is_locked_out
    }

    pub fn runs_pods(&self) -> bool {
        self.kubelet_works() && !self.faults.contains_key(CRI)
    }

    fn is_ready(&self) -> bool {
        self.runs_pods() && !self.faults.contains_key(PLEG)
    }
}

impl Sim {
    /// A new machine joins, perhaps under the name of an earlier one.
    pub(super) fn join(&mut self, name: &NodeName, registration: Node, machine: Machine) {
        let serial = format!("{name}-{}", self.store.version);
        let id = MachineId { provider_id: format!("sim://{serial}"), system_uuid: serial.clone() };
        self.machines.insert(name.clone(), Machine { id, registration, boot_id: serial.into(), ..machine });
        self.register(name);
        self.start_agent(name);
    }

    fn register(&mut self, name: &NodeName) {
        let machine = &self.machines[name];
        let node = Node {
            uid: format!("{name}-{}", self.store.version).into(),
            machine: machine.id.clone(),
            boot_id: machine.boot_id.clone(),
            ready: machine.is_ready(),
            // The machines that are there at the start joined long ago.
            created_at: if self.store.snapshot.cluster().is_some() {
                self.now
            } else {
                machine.registration.created_at
            },
            ..machine.registration.clone()
        };
        *self.store.node(name) = node;
        self.store.snapshot.pods.insert(name.clone(), Vec::new());
    }

    /// Something that happens later to the machine, unless it has left the cluster by then.
    pub(super) fn later_on(
        &mut self,
        node: &NodeName,
        at: Timestamp,
        task: impl FnOnce(&mut Sim, &NodeName) + 'static,
    ) {
        let (node, serial) = (node.clone(), self.machines[node].id.system_uuid.clone());
        self.at(at, move |sim| {
            if sim.machines.get(&node).is_some_and(|machine| machine.id.system_uuid == serial) {
                task(sim, &node);
            }
        });
    }

    pub(super) fn machine(&mut self, node: &NodeName) -> &mut Machine {
        self.machines.get_mut(node).expect("the machine is in the cluster")
    }

    /// With `lasts`, the fault also ends by itself.
    pub(super) fn break_down(&mut self, node: &NodeName, name: &FaultName, cure: Cure, lasts: Option<Period>) {
        let (fault, name) = (Fault { since: self.now, cure }, name.clone());
        if self.machine(node).faults.contains_key(&name) {
            return;
        }
        self.machine(node).faults.insert(name.clone(), fault);
        self.seen.push(Seen::Broke { node: node.into(), fault: name.clone() });
        if name == UNREACHABLE {
            self.machine(node).agent = None;
        } else if !self.machine(node).down {
            self.fire(node, &name);
        }
        self.changed(node);
        if let Some(lasts) = lasts {
            self.later_on(node, self.now + lasts, move |sim, node| {
                if sim.machine(node).faults.get(&name) == Some(&fault) {
                    sim.fix(node, &name);
                }
            });
        }
    }

    pub(super) fn set_required_file(&mut self, node: &NodeName, file: Option<RequiredFile>) {
        self.machine(node).required_file = file;
        self.seen.push(Seen::MachineChanged { node: node.clone() });
        self.sync_agent(node);
    }

    pub(super) fn fix(&mut self, node: &NodeName, fault: &FaultName) {
        self.machine(node).faults.remove(fault);
        self.seen.push(Seen::Fixed { node: node.into(), fault: fault.into() });
        self.resolve(node, fault);
        self.changed(node);
    }

    /// Lets the kubelet, the agent and the control plane catch up with the machine.
    pub(super) fn changed(&mut self, node: &NodeName) {
        if self.machine(node).kubelet_works() && !self.store.snapshot.nodes.contains_key(node) {
            self.register(node);
        }
        self.start_agent(node);
        self.report_status(node, false);
        self.later_on(node, self.now + NOT_READY_AFTER, |sim, node| sim.report_status(node, true));
    }

    /// Only a kubelet reports a boot ID, and a silent one is noticed only when it is `overdue`.
    fn report_status(&mut self, name: &NodeName, overdue: bool) {
        let Some(node) = self.store.snapshot.nodes.get(name).map(|node| &node.value) else { return };
        let (now, machine) = (self.now, &self.machines[name]);
        let ready = machine.is_ready() || node.ready && !overdue && !machine.kubelet_works();
        let boot_id = Some(machine.boot_id.clone()).filter(|id| machine.kubelet_works() && *id != node.boot_id);
        let silent = !ready && !machine.kubelet_works() && self.policy.pool(&node.pool).fault(UNREACHABLE).is_some();
        if ready != node.ready || boot_id.is_some() || silent == node.conditions.is_empty() {
            let node = self.store.node(name);
            let message = "the kubelet has stopped reporting".into();
            let condition = Condition {
                fault: UNREACHABLE.into(),
                opens: true,
                is_unknown: false,
                since: now,
                heartbeat: now,
                message,
            };
            node.conditions = if silent { vec![condition] } else { Vec::new() };
            node.ready = ready;
            node.ready_changed_at = Some(now);
            if let Some(boot_id) = boot_id {
                node.boot_id = boot_id;
                node.booted_at = Some(now);
            }
        }
        self.place_pods(name);
    }

    pub(super) fn stop(&mut self, node: &NodeName) {
        self.machine(node).down = true;
        self.machine(node).agent = None;
        self.resolve_all(node);
        self.changed(node);
    }

    pub(super) fn go_down(&mut self, node: &NodeName) {
        if self.machine(node).down {
            return;
        }
        self.seen.push(Seen::WentDown { node: node.clone() });
        self.stop(node);
        let slow_boots = self.slow_boots;
        let takes = match slow_boots {
            0 => BOOT_TAKES,
            percent if self.below(100) < percent => Period::seconds(self.below(1200)),
            // A quick boot never shows as NotReady.
            _ => Period::seconds(1 + self.below(200)),
        };
        self.later_on(node, self.now + takes, |sim, node| sim.boot(node, Cure::Reboot));
    }

    /// Ends the faults that `cure` or something gentler ends.
    pub(super) fn boot(&mut self, node: &NodeName, cure: Cure) {
        let (now, machine) = (self.now, self.machine(node));
        if machine.kept_down || !machine.down {
            return;
        }
        machine.down = false;
        machine.boot_id = format!("boot-{}", now.as_millisecond()).into();
        machine.booted_at = Some(now);
        machine.required_file.take_if(|file| !file.survives_reboots);
        for (name, fault) in machine.faults.clone() {
            if fault.cure <= cure {
                self.fix(node, &name);
            } else if name != UNREACHABLE {
                self.fire(node, &name);
            }
        }
        self.changed(node);
    }
}
