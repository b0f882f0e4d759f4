//! The machines: the truth about each node, which no controller sees.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::agent::Agent;
use super::{Seen, Sim};
use crate::model::fault::{CRI, KUBELET, PLEG, UNREACHABLE};
use crate::model::time::Period;
use crate::model::{Condition, Node, Outcome, Pod, ProviderRequest};
use crate::policy::Policy;

/// How long the control plane takes to notice that a kubelet has stopped.
const NOT_READY_AFTER: Period = Period::seconds(50);
const BOOT_TAKES: Period = Period::minutes(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cure {
    Restart,
    Reboot,
    #[default]
    Nothing,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Fault {
    pub since: Timestamp,
    /// The gentlest thing that ends it.
    pub cure: Cure,
}

#[derive(Default)]
pub struct Machine {
    pub uid: String,
    pub boot_id: String,
    pub booted_at: Option<Timestamp>,
    pub down: bool,
    pub faults: BTreeMap<String, Fault>,
    /// By fault: the `startsAt` of its alert.
    pub firing: BTreeMap<String, Timestamp>,
    pub has_agent: bool,
    /// A policy that its agent follows instead of the controller's.
    pub agents_policy: Option<Policy>,
    /// The agent, while it runs.
    pub agent: Option<Agent>,
    /// The pods that run here whenever the node takes pods.
    pub workload: Vec<Pod>,
    /// The idempotency keys that the reboot service has acted on.
    pub rebooted_for: Vec<String>,
    /// What others have put on the Node, and must find there in the end.
    #[cfg(test)]
    pub foreign_taints: usize,
    #[cfg(test)]
    pub cordoned_by_hand: bool,
}

impl Machine {
    pub fn kubelet_works(&self) -> bool {
        !self.down && !self.faults.contains_key(KUBELET) && !self.faults.contains_key(UNREACHABLE)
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
    pub(super) fn join(&mut self, name: &str, node: Node, machine: Machine) {
        let uid = format!("{name}-{}", self.store.version);
        *self.store.node(name) = Node { uid: uid.clone(), boot_id: uid.clone(), ready: true, ..node };
        self.store.snapshot.pods.insert(name.into(), Vec::new());
        self.machines.insert(name.into(), Machine { boot_id: uid.clone(), uid, ..machine });
        self.start_agent(name);
    }

    /// Something that happens later to the machine, unless it has left the cluster by then.
    pub(super) fn later_on(&mut self, node: &str, at: Timestamp, happening: impl FnOnce(&mut Sim, &str) + 'static) {
        let (node, uid) = (node.to_owned(), self.machines[node].uid.clone());
        self.at(at, move |sim| {
            if sim.machines.get(&node).is_some_and(|machine| machine.uid == uid) {
                happening(sim, &node);
            }
        });
    }

    pub(super) fn machine(&mut self, node: &str) -> &mut Machine {
        self.machines.get_mut(node).expect("the machine is in the cluster")
    }

    /// With `lasts`, the fault also ends by itself.
    pub(super) fn break_down(&mut self, node: &str, name: &str, cure: Cure, lasts: Option<Period>) {
        let (fault, name) = (Fault { since: self.now, cure }, name.to_owned());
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
                    sim.mend(node, &name);
                }
            });
        }
    }

    pub(super) fn mend(&mut self, node: &str, fault: &str) {
        self.machine(node).faults.remove(fault);
        self.seen.push(Seen::Mended { node: node.into(), fault: fault.into() });
        self.resolve(node, fault);
        self.changed(node);
    }

    /// Lets the kubelet, the agent and the control plane catch up with the machine.
    fn changed(&mut self, node: &str) {
        self.start_agent(node);
        self.report_status(node, false);
        self.later_on(node, self.now + NOT_READY_AFTER, |sim, node| sim.report_status(node, true));
    }

    /// Only a kubelet reports a boot ID, and a silent one is noticed only when it is `overdue`.
    fn report_status(&mut self, name: &str, overdue: bool) {
        let (now, machine, node) = (self.now, &self.machines[name], &self.store.snapshot.nodes[name].value);
        let ready = machine.is_ready() || node.ready && !overdue && !machine.kubelet_works();
        let boot_id = Some(machine.boot_id.clone()).filter(|id| machine.kubelet_works() && *id != node.boot_id);
        let silent = !ready && !machine.kubelet_works() && self.policy.pool(&node.pool).fault(UNREACHABLE).is_some();
        if ready != node.ready || boot_id.is_some() || silent == node.conditions.is_empty() {
            let node = self.store.node(name);
            let message = "the kubelet has stopped reporting".into();
            node.conditions = Vec::from_iter(silent.then(|| Condition {
                fault: UNREACHABLE.into(),
                since: now,
                heartbeat: now,
                message,
            }));
            (node.ready, node.ready_changed_at) = (ready, Some(now));
            if let Some(boot_id) = boot_id {
                (node.boot_id, node.booted_at) = (boot_id, Some(now));
            }
        }
        self.place_pods(name);
    }

    /// An outside reboot method. By mishap it refuses, errs after acting, or accepts and does nothing.
    pub(super) fn ask_for_reboot(&mut self, call: &ProviderRequest) -> Outcome {
        let target = &call.target;
        let (outcome, acts) = match if self.mishap() { self.below(5) } else { 5 } {
            0 => (Outcome::Refused, false),
            1 => (Outcome::Deferred, false),
            2 => (Outcome::Unknown, true),
            3 | 4 => (Outcome::Accepted, false),
            _ => (Outcome::Accepted, true),
        };
        self.seen.push(Seen::RebootAsked(Box::new(call.clone()), outcome));
        let Some(machine) = self.machines.get_mut(&target.node).filter(|machine| machine.uid == target.node_uid) else {
            return Outcome::Refused;
        };
        if acts && (call.attempt.method.is_cloud() || !machine.rebooted_for.contains(&target.id)) {
            machine.rebooted_for.push(target.id.clone());
            self.reboot(&target.node);
        } else if !acts && outcome == Outcome::Accepted {
            // The shutdown hangs, after it has stopped the exporter.
            self.resolve_all(&target.node);
        }
        outcome
    }

    pub(super) fn reboot(&mut self, node: &str) {
        if std::mem::replace(&mut self.machine(node).down, true) {
            return;
        }
        self.seen.push(Seen::WentDown { node: node.into() });
        self.machine(node).agent = None;
        self.resolve_all(node);
        self.changed(node);
        // A quick boot never shows as NotReady.
        let takes = if self.mishaps > 0 { Period::seconds(1 + self.below(200)) } else { BOOT_TAKES };
        self.later_on(node, self.now + takes, Self::boot);
    }

    fn boot(&mut self, node: &str) {
        let (now, machine) = (self.now, self.machine(node));
        (machine.down, machine.boot_id, machine.booted_at) =
            (false, format!("boot-{}", now.as_millisecond()), Some(now));
        for (name, fault) in machine.faults.clone() {
            match fault.cure {
                Cure::Nothing if name == UNREACHABLE => {}
                Cure::Nothing => self.fire(node, &name),
                Cure::Restart | Cure::Reboot => self.mend(node, &name),
            }
        }
        self.changed(node);
    }
}
