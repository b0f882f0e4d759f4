//! The providers of the steps beyond the reboot, and what those steps do to a machine.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::machine::{BOOT_TAKES, Cure, Machine};
use super::{Seen, Sim};
use crate::model::time::Period;
use crate::model::{
    Call, FaultName, Method, Node, NodeName, OperationStatus, Outcome, ProviderRequest, RepairId, Transition,
};
use crate::plan::{Key, commands};

const POWER_OFF_TAKES: Period = Period::seconds(10);
const RESET_TAKES: Period = Period::minutes(8);
const TERMINATION_TAKES: Period = Period::minutes(1);
const JOINING_TAKES: Period = Period::minutes(4);
const SILENCE_LASTS: Period = Period::seconds(90);

#[derive(Clone, Copy, PartialEq)]
enum Mishap {
    Refused,
    PutOff,
    RequestLost,
    ReplyLost,
    FailsLater,
    Slow,
}

#[derive(Clone, Copy)]
pub struct Operation {
    pub ends_at: Timestamp,
    pub fails: bool,
}

/// Trouble that lasts for a whole run. By chance alone, each would seldom come at the moment when it matters.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(test), expect(dead_code, reason = "a scenario has none"))]
pub enum Habit {
    /// As with a wrong key.
    RefusesReboots,
    /// A step may outlast its timeout.
    IsSlow,
    /// A step is taken, and its provider then says nothing for a while.
    FallsSilent,
    /// A local volume is made just after the node's volumes have been read.
    MakesVolumes,
}

#[derive(Default)]
pub struct Steps {
    pub habit: Option<Habit>,
    /// Until then, a provider does not say what has become of a step.
    silent_until: Timestamp,
    /// Every operation that a provider has begun, by its step's key.
    pub operations: BTreeMap<(String, Call), Operation>,
    /// By a step's key: when an operator first approved it.
    pub approved: BTreeMap<String, Timestamp>,
    /// When a shutdown hangs, the provider's job for that reboot never ends.
    pub reboot_jobs_hang: bool,
    /// The repairs whose last request for a reboot has such a job.
    pub hung_reboots: BTreeSet<RepairId>,
    /// A fault that every machine has once it has been reset, or has joined as a replacement.
    pub bad_image: Option<FaultName>,
    /// For this many more of the machines that are taken away, their pool adds none.
    pub missed_refills: u32,
    /// When each method was last asked which machine a node is.
    pub looked_up: BTreeMap<(NodeName, Method), Timestamp>,
}

impl Sim {
    pub(super) fn begin_step(&mut self, request: &ProviderRequest) -> OperationStatus {
        let ProviderRequest { target, attempt } = request;
        let is_there = self.machines.get(&target.node).is_some_and(|it| it.id.system_uuid == target.system_uuid);
        let mishap = self.pick_mishap(attempt.call);
        let (outcome, acts) = match mishap {
            _ if !is_there => (Outcome::Refused, false),
            _ if self.now < self.providers_busy_until && attempt.call != Call::PowerOn => (Outcome::Deferred, false),
            Some(Mishap::Refused) => (Outcome::Refused, false),
            Some(Mishap::PutOff) => (Outcome::Deferred, false),
            Some(Mishap::RequestLost) => (Outcome::Unknown, false),
            Some(Mishap::ReplyLost) => (Outcome::Unknown, true),
            Some(Mishap::FailsLater | Mishap::Slow) | None => (Outcome::Accepted, true),
        };
        let key = (target.key(), attempt.call);
        let is_known = self.steps.operations.contains_key(&key);
        let acts = acts && !(is_known && (attempt.method.abilities().repeatable || attempt.call == Call::PowerOn));
        self.seen.push(Seen::StepAsked { request: Box::new(request.clone()), acts });
        if acts {
            let mishap = mishap.filter(|_| attempt.call != Call::PowerOn);
            let (fails, is_slow) = (mishap == Some(Mishap::FailsLater), mishap == Some(Mishap::Slow));
            let starts_at = self.now + Period::seconds(if is_slow { self.below(2400) } else { 0 });
            let ends_at = starts_at + time_for(attempt.call);
            self.steps.operations.insert(key, Operation { ends_at, fails });
            if !fails {
                self.schedule(&target.node, attempt.call, starts_at, ends_at);
            }
        }
        OperationStatus::new(outcome, "")
    }

    fn pick_mishap(&mut self, call: Call) -> Option<Mishap> {
        use Mishap::*;
        let habit = self.steps.habit;
        match habit {
            Some(Habit::IsSlow) => Some(Slow),
            Some(Habit::FallsSilent) if call != Call::PowerOn => {
                self.steps.silent_until = self.now + SILENCE_LASTS;
                Some(ReplyLost)
            }
            _ if self.goes_wrong() => {
                Some([Refused, PutOff, RequestLost, ReplyLost, FailsLater, Slow][self.below(6) as usize])
            }
            _ => None,
        }
    }

    pub(super) fn add_local_volume(&mut self, node: &NodeName) {
        let now = self.now;
        self.machine(node).local_volumes.entry(format!("{node}-data")).or_insert(now);
    }

    fn schedule(&mut self, node: &NodeName, call: Call, starts_at: Timestamp, ends_at: Timestamp) {
        self.later_on(node, starts_at, move |sim, node| {
            sim.seen.push(Seen::StepTaken { node: node.clone(), call });
            if call != Call::PowerOn {
                sim.machine(node).kept_down = true;
                sim.stop(node);
            }
            if call == Call::Reset {
                sim.wipe(node);
            }
        });
        self.later_on(node, ends_at, move |sim, node| match call {
            Call::Reboot | Call::PowerOff => {}
            Call::PowerOn | Call::PowerCycle => sim.switch_on(node, Cure::PowerCycle),
            Call::Reset => sim.switch_on(node, Cure::Reset),
            Call::Replace => sim.terminate(node),
        });
    }

    fn switch_on(&mut self, node: &NodeName, cure: Cure) {
        self.later_on(node, self.now + BOOT_TAKES, move |sim, node| {
            sim.machine(node).kept_down = false;
            sim.boot(node, cure);
            if cure == Cure::Reset {
                sim.install_image(node);
            }
        });
    }

    /// Some resets delete the Node, and some leave it for the new kubelet to adopt.
    fn wipe(&mut self, node: &NodeName) {
        self.machine(node).local_volumes.clear();
        if self.mishaps > 0 && self.below(2) == 0 {
            self.remove_node(node);
        }
    }

    pub(super) fn remove_node(&mut self, node: &NodeName) {
        #[cfg(test)]
        self.machine(node).meddling.forget_the_node();
        if self.store.snapshot.pods.remove(node).is_some() {
            self.store.force_delete(&Key::Node(node.clone()));
        }
    }

    fn terminate(&mut self, node: &NodeName) {
        self.remove_node(node);
        let old = self.machines.remove(node).expect("the machine is in the cluster");
        if self.steps.missed_refills > 0 {
            self.steps.missed_refills -= 1;
            return;
        }
        let name = NodeName::from(format!("{node}-new"));
        self.at(self.now + JOINING_TAKES, move |sim| {
            let registration = Node { pool: old.registration.pool, ..Node::default() };
            sim.join(
                &name,
                registration,
                Machine { has_agent: old.has_agent, workload: old.workload, ..Machine::default() },
            );
            sim.install_image(&name);
        });
    }

    fn install_image(&mut self, node: &NodeName) {
        if let Some(fault) = self.steps.bad_image.clone() {
            self.break_down(node, &fault, Cure::Nothing, None);
        }
    }

    /// An operator looks every half minute, and approves each step that has waited for that long.
    pub(super) fn keep_approving(&mut self, after: Period) {
        let repairs =
            self.store.snapshot.healths.iter().filter_map(|(node, it)| Some((node, it.value.spec.repair.as_ref()?)));
        let waiting = repairs.filter(|(_, repair)| repair.awaited_approval().is_some());
        for (node, repair) in Vec::from_iter(waiting.map(|(node, repair)| (node.clone(), repair.clone()))) {
            let asked_at = repair.status.last_time_of(&Transition::ApprovalNeeded);
            let is_due = asked_at.is_some_and(|at| at + after <= self.now);
            let Some(step) = repair.awaited_approval().filter(|_| is_due) else { continue };
            if let Ok(write) = commands::approve(&self.store.snapshot, &node, step, self.now) {
                self.steps.approved.entry(step.key(&repair.id)).or_insert(self.now);
                self.store.change(&write.key, write.change);
            }
        }
        self.at(self.now + Period::seconds(30), move |sim| sim.keep_approving(after));
    }

    pub(super) fn poll_step(&mut self, ProviderRequest { target, attempt }: &ProviderRequest) -> OperationStatus {
        let (outcome, is_final) = match self.steps.operations.get(&(target.key(), attempt.call)).copied() {
            _ if self.goes_wrong() || self.now < self.steps.silent_until => (attempt.outcome, false),
            None => (Outcome::Deferred, false),
            Some(operation) if self.now < operation.ends_at => (Outcome::Accepted, false),
            Some(operation) => (if operation.fails { Outcome::Failed } else { Outcome::Accepted }, true),
        };
        OperationStatus { is_final, ..OperationStatus::new(outcome, "") }
    }
}

fn time_for(call: Call) -> Period {
    match call {
        Call::Reboot | Call::PowerOn => Period::seconds(1),
        Call::PowerOff | Call::PowerCycle => POWER_OFF_TAKES,
        Call::Reset => RESET_TAKES,
        Call::Replace => TERMINATION_TAKES,
    }
}
