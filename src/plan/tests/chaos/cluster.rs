//! What happens to the machines, and what Alertmanager, the reboot service and people do.

use jiff::Timestamp;

use super::{Sim, TROUBLE_LASTS};
use crate::api::{Outcome, Phase};
use crate::fault::{CNI, KUBELET, READONLY, Reason};
use crate::ledger::Report;
use crate::period::Period;
use crate::plan::{Change, Hold, Key, Node, Pod, Taint, Target};

#[derive(Clone, Copy, PartialEq)]
pub struct Fault {
    pub name: &'static str,
    pub since: Timestamp,
    pub survives_reboot: bool,
}

/// The truth about a node, which no controller sees.
#[derive(Default)]
pub struct Machine {
    pub fault: Option<Fault>,
    /// The `startsAt` of its alert. An exporter that is down has none.
    firing: Option<Timestamp>,
    down: bool,
    /// The idempotency keys that the reboot service has acted on.
    rebooted_for: Vec<String>,
    pub foreign_taints: usize,
    pub cordoned_by_hand: bool,
}

impl Sim {
    pub(super) fn populate(&mut self) {
        for pool in &["a", "b", "c"][..=self.below(3) as usize] {
            (0..2 + self.below(3)).for_each(|index| self.join(&format!("{pool}{index}")));
        }
        for (most, trouble) in [(12, Self::break_down as fn(&mut Sim, String)), (14, Self::interfere)] {
            for _ in 0..=self.below(most) {
                let index = self.below(self.machines.len() as u64) as usize;
                let node = self.machines.keys().nth(index).unwrap().clone();
                self.within(TROUBLE_LASTS, move |sim| trouble(sim, node));
            }
        }
        self.repeat_alerts();
    }

    fn join(&mut self, name: &str) {
        let (uid, off_limits) =
            (format!("{name}-{}", self.scheduled), (self.below(12) == 0).then_some(Reason::BareMetal));
        let (pool, boot_id) = (name[..1].into(), uid.clone());
        *self.store.node(name) =
            Node { uid: uid.clone(), pool, boot_id, ready: true, off_limits, created_at: self.now, ..Node::default() };
        let grace = Period::seconds(self.below(120));
        let pod = |kind: &str| Pod {
            name: kind.into(),
            uid: format!("{kind}-{uid}"),
            stays: kind == "daemon",
            grace,
            ..Pod::default()
        };
        let kinds = &["daemon", "web", "budgeted"][..=self.below(3) as usize];
        self.store.world.pods.insert(name.into(), kinds.iter().copied().map(pod).collect());
        self.machines.insert(name.into(), Machine::default());
    }

    fn machine(&mut self, node: &str) -> &mut Machine {
        self.machines.get_mut(node).unwrap()
    }

    fn break_down(&mut self, node: String) {
        let name = [READONLY, READONLY, KUBELET, CNI][self.below(4) as usize];
        let fault = Fault { name, since: self.now, survives_reboot: self.below(4) == 0 };
        if self.machine(&node).fault.is_some() || self.machine(&node).down {
            return;
        }
        self.machine(&node).fault = Some(fault);
        self.set_alert(&node, true);
        if !fault.survives_reboot && self.below(3) == 0 {
            self.within(400, move |sim| {
                if sim.machine(&node).fault == Some(fault) {
                    sim.set_alert(&node, false);
                    sim.machine(&node).fault = None;
                }
            });
        }
    }

    fn set_alert(&mut self, node: &str, firing: bool) {
        let now = self.now;
        let machine = self.machine(node);
        let Some(fault) = machine.fault else { return };
        let before = std::mem::replace(&mut machine.firing, firing.then_some(now));
        if let Some(starts_at) = if firing { Some(now) } else { before } {
            self.notify(node, fault.name, starts_at, (!firing).then_some(now));
        }
    }

    fn repeat_alerts(&mut self) {
        let firing = self
            .machines
            .iter()
            .filter_map(|(node, machine)| Some((node.clone(), machine.fault?.name, machine.firing?)));
        for (node, fault, starts_at) in firing.collect::<Vec<_>>() {
            self.notify(&node, fault, starts_at, None);
        }
        self.at(self.now + Period::seconds(30), Self::repeat_alerts);
    }

    /// A notification may be lost, late or doubled.
    fn notify(&mut self, node: &str, fault: &str, starts_at: Timestamp, ends_at: Option<Timestamp>) {
        for _ in 0..if self.mishap() { self.below(3) } else { 1 } {
            let report = Report {
                key: fault.into(),
                fault: fault.into(),
                summary: String::new(),
                starts_at: Some(starts_at),
                ends_at,
            };
            let node = node.to_owned();
            self.soon(move |sim| sim.receive(&node, report));
        }
    }

    /// The reboot service. It may refuse, err after acting, or accept and do nothing.
    pub(super) fn ask_for_reboot(&mut self, target: &Target) -> Outcome {
        let (outcome, acts) = match if self.mishap() { self.below(5) } else { 5 } {
            0 => (Outcome::Refused, false),
            1 => (Outcome::Deferred, false),
            2 => (Outcome::Unknown, true),
            3 | 4 => (Outcome::Accepted, false),
            _ => (Outcome::Accepted, true),
        };
        let same_machine = self.store.world.nodes[&target.node].value.uid == target.node_uid;
        if acts && same_machine && !self.machine(&target.node).rebooted_for.contains(&target.id) {
            self.machine(&target.node).rebooted_for.push(target.id.clone());
            self.reboot(target.node.clone());
        } else if !acts && same_machine && outcome == Outcome::Accepted {
            // The shutdown hangs, after it has stopped the exporter.
            self.set_alert(&target.node, false);
        }
        outcome
    }

    fn reboot(&mut self, node: String) {
        if std::mem::replace(&mut self.machine(&node).down, true) {
            return;
        }
        self.set_alert(&node, false);
        self.machine(&node).fault.take_if(|fault| !fault.survives_reboot);
        if self.below(2) == 0 {
            self.store.node(&node).ready = false;
        }
        self.within(200, move |sim| {
            if std::mem::take(&mut sim.machine(&node).down) {
                let (now, facts) = (sim.now, sim.store.node(&node));
                (facts.boot_id, facts.booted_at, facts.ready) = (now.to_string(), Some(now), true);
                sim.set_alert(&node, true);
            }
        });
    }

    /// Returns why the eviction is refused, if it is.
    pub(super) fn evict(&mut self, uid: String) -> Option<String> {
        let now = self.now;
        let pod = self.store.world.pods.values_mut().flatten().find(|pod| pod.uid == uid)?;
        assert!(!pod.stays, "S8: {uid} was evicted");
        if pod.name == "budgeted" {
            return Some("its budget".into());
        }
        let gone_at = *pod.deleted_by.get_or_insert(now + pod.grace);
        self.at(gone_at, move |sim| {
            sim.store.world.pods.values_mut().for_each(|pods| pods.retain(|pod| pod.uid != uid));
            (0..2).for_each(|replica| sim.wake(replica, sim.now));
        });
        None
    }

    fn interfere(&mut self, node: String) {
        let repair = self.store.world.healths.get(&node).and_then(|health| health.value.spec.repair.clone());
        let failed = repair.as_ref().is_some_and(|repair| repair.status.phase == Phase::Failed);
        let marked = self.store.world.nodes[&node].value.marks.repair.is_some();
        match self.below(10) {
            0 => {
                self.set_alert(&node, false);
                self.join(&node);
            }
            1 => self.reboot(node),
            2 => {
                self.machine(&node).cordoned_by_hand = false;
                self.store.node(&node).marks.holds.remove(&Hold::Cordon);
            }
            3 if !marked => {
                self.machine(&node).cordoned_by_hand = true;
                self.store.node(&node).marks.holds.insert(Hold::Cordon);
            }
            4 => self.delete(Key::Pool(node[..1].into())),
            5 => self.delete(repair.map_or(Key::Cluster, |repair| Key::Record(repair.id))),
            6 if failed => self.store.health(&node).spec.retry = true,
            7 if failed => self.store.health(&node).spec.repair.as_mut().unwrap().unblocked = true,
            _ => {
                self.machine(&node).foreign_taints += 1;
                self.store.node(&node).marks.taints.push(Taint { key: "foreign".into(), ..Taint::default() });
            }
        }
    }

    fn delete(&mut self, key: Key) {
        if self.store.world.version_of(&key).is_some() {
            self.store.change(&key, Change::Delete);
        }
    }
}
