//! What the planner has decided about one node. It ends as at most one write of the node's `NodeHealth`.

use std::collections::{BTreeMap, BTreeSet};

use super::context::WriteOptions;
use super::repair::pods;
use super::{Change, Effect, FaultState, Key, NodeView, Plan};
use crate::api::{Ask, NodeHealthSpec, OpenFault};
use crate::model::{Attempt, FaultName, Method, ProviderRequest, Reason, Step, Target, Transition, Wait};

/// Reading pods ahead of a deadline saves time, but must not open a watch on every node in a storm.
const MAX_PODS_READ_AHEAD: usize = 16;

pub struct Draft {
    pub spec: NodeHealthSpec,
    /// What goes with the write of `spec`.
    pub options: WriteOptions,
    /// Effects on anything but the `NodeHealth`.
    pub effects: Vec<Effect>,
    pub needs: BTreeSet<Need>,
    /// Why each fault waits. `None` means that the node is being repaired. With no entry, the stored reason stands.
    waits: BTreeMap<FaultName, Option<Wait>>,
    /// Why the node asks to begin a reboot repair, if it does.
    pub candidacy: Option<Candidacy>,
    /// The node is about to begin a repair, so the slots that are claimed for it must stay.
    pub has_turn: bool,
    /// Why the node asks for a place among its pool's cordoned nodes, if it does.
    pub wants_place: Option<PlaceFor>,
}

pub enum Candidacy {
    /// These faults have come to a reboot. The oldest is first.
    Faults(Vec<OpenFault>),
    /// An operator has asked to try a failed repair again.
    Retry,
}

pub enum PlaceFor {
    EarlyCordon(FaultName),
    /// Its repair is to leave it drained if the reboot does not cure it.
    LaterDrain,
}

/// Something that has to be fetched before a decision can be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// A fresh word from the agent, and from the replicas that hear the alerts.
    Witness,
    Pods,
    /// The pods will be needed soon.
    PodsAhead,
    /// The cloud's name for the machine.
    Instance(Step, Method),
    LocalVolumes,
    /// The pool's object must count this reset or replacement before it is ordered.
    CountedRebuild(Step),
    /// The disruption budgets of the pods that are still on the node.
    Budgets,
}

/// Why something goes no further for now.
#[derive(Clone, Debug, Default)]
pub struct Blocked {
    /// `None` means that a read or a write is under way. That takes a moment, so the stored reason stands.
    pub wait: Option<Wait>,
    pub needs: Vec<Need>,
    /// Every other node of the pool would be refused too, so a request need not try them.
    pub concerns_pool: bool,
}

impl Blocked {
    pub fn because(reason: Reason, message: impl Into<String>) -> Self {
        Wait::new(reason, message).into()
    }

    pub fn for_a_moment() -> Self {
        Self::default()
    }

    pub fn needing(mut self, needs: impl IntoIterator<Item = Need>) -> Self {
        self.needs.extend(needs);
        self
    }

    pub fn for_the_pool(self) -> Self {
        Self { concerns_pool: true, ..self }
    }

    pub fn reason(&self) -> Option<Reason> {
        self.wait.as_ref().map(|wait| wait.reason)
    }
}

impl From<Wait> for Blocked {
    fn from(wait: Wait) -> Self {
        Self { wait: Some(wait), ..Self::default() }
    }
}

impl Draft {
    pub fn open(node: &NodeView) -> Self {
        let mut spec = node.stored.map_or_else(|| NodeHealthSpec::blank(node.facts), |health| health.spec.clone());
        spec.pool.clone_from(&node.facts.pool);
        spec.booted_at = spec.booted_at.max(node.facts.booted_at);
        Self {
            spec,
            options: WriteOptions::default(),
            effects: Vec::new(),
            needs: BTreeSet::new(),
            waits: BTreeMap::new(),
            candidacy: None,
            has_turn: false,
            wants_place: None,
        }
    }

    /// Notes why the fault waits, and what has to be fetched for it.
    pub fn block(&mut self, fault: &FaultName, blocked: Blocked) {
        self.needs.extend(blocked.needs);
        if let Some(wait) = blocked.wait {
            self.waits.insert(fault.clone(), Some(wait));
        }
    }

    /// `None` means that the faults are being repaired.
    pub fn set_all_waits(&mut self, wait: Option<&Wait>) {
        self.waits = self.spec.faults.iter().map(|fault| (fault.name.clone(), wait.cloned())).collect();
    }

    /// Stores why the node cannot be drained or rebooted on request.
    pub fn set_request_wait(&mut self, wait: Option<&Wait>) {
        self.spec.edit_requests(|requests| {
            requests.reason = wait.map(|wait| wait.reason);
            requests.message = wait.map(|wait| wait.message.clone()).unwrap_or_default();
        });
    }

    pub fn fault_mut(&mut self, name: &FaultName) -> &mut OpenFault {
        self.spec.faults.iter_mut().find(|fault| fault.name == *name).expect("the fault is one of the draft's")
    }

    /// Adds to the plan what was decided, and the state of each open fault.
    pub fn close(mut self, node: &NodeView, plan: &mut Plan) {
        plan.effects.append(&mut self.effects);
        for need in std::mem::take(&mut self.needs) {
            self.fetch(need, node, plan);
        }
        for index in 0..self.spec.faults.len() {
            plan.findings.faults.push(self.store_wait_reason(index, node));
        }
        // The machine's IDs are stored only once there is something that must outlive its Node.
        let has_history =
            self.spec.repair.is_some() || self.spec.machine.is_some() || self.spec.cooldown_from.is_some();
        if has_history && !node.facts.machine.is_empty() {
            self.spec.machine = Some(Box::new(node.facts.machine.clone()));
        }
        if let Some(repair) = self.spec.repair.as_deref_mut()
            && node.stored_repair() != Some(repair)
        {
            repair.status.revision += 1;
        }
        if node.stored.is_none_or(|health| health.spec != self.spec) {
            let key = Key::Health(node.name.clone());
            plan.effects.push(node.context.write(key, Change::Health(self.spec), self.options));
        }
    }

    fn fetch(&mut self, need: Need, node: &NodeView, plan: &mut Plan) {
        match need {
            Need::Witness => self.spec.ask = Some(next_ask(node)),
            Need::PodsAhead if plan.watch_pods.len() >= MAX_PODS_READ_AHEAD => {}
            Need::Pods | Need::PodsAhead => {
                plan.watch_pods.insert(node.name.clone());
            }
            Need::Budgets => {
                let unknown =
                    pods::still_running(node).filter(|pod| !node.context.snapshot.budgets.contains_key(&pod.uid));
                plan.effects.extend(unknown.map(|pod| Effect::FindBudget(Box::new(pod.clone()))));
            }
            Need::LocalVolumes => plan.effects.push(Effect::FindLocalVolumes(node.name.clone())),
            // `Slots` has seen to it.
            Need::CountedRebuild(_) => {}
            Need::Instance(step, method) => {
                let target = Target::of(node.name, node.facts, step);
                let attempt = Attempt { method, ..Attempt::default() };
                plan.effects.push(Effect::AskCloud(Box::new(ProviderRequest { target, attempt })));
            }
        }
    }

    /// Writes on the fault what it waits for, and publishes an Event if that is news.
    fn store_wait_reason(&mut self, index: usize, node: &NodeView) -> FaultState {
        let fault = &mut self.spec.faults[index];
        let stored = || fault.reason.map(|reason| Wait::new(reason, &fault.message));
        let wait = self.waits.remove(&fault.name).unwrap_or_else(stored);
        // Every fault begins below its threshold. Storing a message for that would cost each fault one more write.
        let worth_telling = wait.as_ref().filter(|wait| wait.reason != Reason::BelowThreshold);
        if let Some(wait) = worth_telling.filter(|wait| fault.reason != Some(wait.reason)) {
            let message = format!("{} is waiting: {}: {}", fault.name, wait.reason, wait.message);
            self.options.events.push(node.event(Transition::Waiting, message));
        }
        fault.reason = wait.as_ref().map(|wait| wait.reason);
        worth_telling.map_or("", |wait| &wait.message).clone_into(&mut fault.message);
        FaultState {
            node: node.name.clone(),
            pool: node.facts.pool.clone(),
            fault: fault.name.clone(),
            since: fault.since,
            wait,
        }
    }
}

fn next_ask(node: &NodeView) -> Ask {
    let now = node.now();
    // Asking an absent agent again must not bring its old reports back to life, so an open request keeps its nonce.
    if let Some(open) = node.unanswered() {
        return Ask { at: now, ..open.clone() };
    }
    let last = node.last_ask().map(|ask| ask.nonce).max(node.last_report().map(|report| report.nonce));
    Ask { nonce: last.unwrap_or(0).wrapping_add(1), at: now, since: now }
}
