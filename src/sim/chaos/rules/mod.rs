//! The rules, checked against the machines and the API server's true state while the trouble goes on.
//!
//! None of the planner's code is used.

mod bounds;
mod cordons;
mod drain;
mod ending;
mod history;
mod hooks;
mod limits;
mod reboot;
mod requests;
mod step_evidence;
mod steps;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

pub use self::ending::is_settled;
use self::history::{History, Since};
use super::first_release;
use crate::model::time::Period;
use crate::model::{
    BootId, HookPoint, Method, NodeName, Phase, PoolName, Repair, RepairId, Stage, Step, Transition, Uid,
};
use crate::plan::Key;
use crate::sim::{Seen, Sim};

/// How many kinds [`Rules::endings`] gives in a few hundred seeds: three endings each for reboots and drains, for faults
/// and on request, and for the requests themselves; and the early cordon. A drain on request cannot fail.
pub const KINDS_OF_ENDING: usize = 15;

/// What has been seen of one repair.
#[derive(Default)]
struct Progress {
    old_boot: BootId,
    is_retry: bool,
    /// The UID of its request, which is empty for the file.
    request: Option<Uid>,
    action: Step,
    first_action: Step,
    /// Its Node had the label `keep-data` at the start, and the machine has not been reset since.
    keeps_data: bool,
    /// The boot in which a provider last accepted a step beyond the reboot.
    last_step_in: Option<BootId>,
    has_returned: bool,
    marked_at: Option<Timestamp>,
    evicted: BTreeSet<String>,
    drained: bool,
    has_order: bool,
    /// The ways to reboot that may have worked: the method, and whether it was hard.
    delivered: BTreeSet<(Method, bool)>,
    /// The last of those, and when it was used.
    last_delivery: Option<((Method, bool), Timestamp)>,
    ended: Option<Phase>,
}

#[derive(Default)]
pub struct Rules {
    /// No request or notification is lost or late, so a controller that runs knows all that has been said.
    calm: bool,
    /// How old a view may be when it is acted on: a watch and a few requests, each as late as it can be.
    slack: Period,
    repairs: BTreeMap<RepairId, Progress>,
    /// By system UUID.
    machines: BTreeMap<String, History>,
    /// By the name of the pool's object: when each repair failed that held one of its slots.
    failures: BTreeMap<String, Vec<Timestamp>>,
    /// Since when each of the cluster's slots has been held for a repair that is not stored.
    unused_slots: BTreeMap<RepairId, Timestamp>,
    requests: BTreeMap<Uid, requests::Asked>,
    /// The keys of the steps beyond the reboot that a provider has carried out.
    steps_taken: BTreeSet<String>,
    /// By the name of the pool's object: when each reset or replacement began.
    rebuilds: BTreeMap<String, Vec<Timestamp>>,
    /// By pool: the Nodes that have joined it since the start, and how many replacements have succeeded.
    refills: BTreeMap<PoolName, (BTreeSet<Uid>, usize)>,
    early_cordons: usize,
    too_many_out: Since,
    too_many_not_ready: Since,
    prometheus_up: Since,
    breaker_should_be_open: Since,
    breaker_open_without_cause: Since,
}

/// The repair that is stored for the machine which now has this name.
fn repair_of<'a>(sim: &'a Sim, name: &NodeName) -> Option<&'a Repair> {
    let (spec, machine) = (&sim.store.snapshot.healths.get(name)?.value.spec, sim.machines.get(name)?);
    spec.repair.as_deref().filter(|_| spec.machine.as_deref() == Some(&machine.id))
}

fn has_failed(sim: &Sim, name: &NodeName) -> bool {
    repair_of(sim, name).is_some_and(|repair| repair.status.phase == Phase::Failed)
}

impl Rules {
    pub fn new(sim: &Sim) -> Self {
        let calm = sim.mishaps == 0;
        Self { calm, slack: Period::seconds(if calm { 1 } else { 120 }), ..Self::default() }
    }

    pub fn endings(&self) -> impl Iterator<Item = String> {
        let repairs = self.repairs.values().filter_map(|Progress { action, request, ended, .. }| {
            Some(format!("{action} {}: {}", if request.is_some() { "on request" } else { "for a fault" }, (*ended)?))
        });
        let requests = self.requests.values().filter_map(|asked| Some(format!("request: {}", asked.ended?)));
        repairs.chain(requests).chain(std::iter::repeat_n("early cordon".into(), self.early_cordons))
    }

    fn history(&mut self, sim: &Sim, name: &NodeName) -> &mut History {
        let uuid = &sim.machines[name].id.system_uuid;
        if !self.machines.contains_key(uuid) {
            self.machines.insert(uuid.clone(), History::default());
        }
        self.machines.get_mut(uuid).unwrap()
    }

    /// Brings the machine's history up to date. Returns `None` if no machine has the name.
    fn look_at(&mut self, sim: &Sim, name: &NodeName) -> Option<&mut History> {
        let machine = sim.machines.get(name)?;
        let history = self.history(sim, name);
        history.update(sim, name, machine);
        Some(history)
    }

    pub fn see(&mut self, sim: &Sim, seen: &Seen) {
        self.prometheus_up.set(!sim.monitoring.is_down, sim.now);
        match seen {
            Seen::Changed(key) => self.object_changed(sim, key),
            Seen::Restarted { node, fault } => self.check_restart(sim, node, fault),
            Seen::PodDeleted { node, pod } => self.check_pod_deletion(sim, node, pod),
            Seen::RebootAsked { request, outcome, acts, was_down } => {
                self.check_reboot(sim, request, *outcome, *acts, *was_down);
            }
            Seen::StepAsked { request, acts } => self.check_step(sim, request, *acts),
            Seen::WentDown { node } | Seen::StepTaken { node, .. } => {
                self.look_at(sim, node).into_iter().for_each(|it| it.restarts.clear())
            }
            Seen::Broke { node, fault } => drop(self.look_at(sim, node).map(|it| it.restarts.remove(fault))),
            Seen::Fixed { node, fault } => drop(self.look_at(sim, node).map(|it| it.uncured.take_if(|it| it == fault))),
            Seen::MachineChanged { node } => drop(self.look_at(sim, node)),
            Seen::HookStarted { call, is_repeat } => self.check_hook_start(sim, call, *is_repeat),
            Seen::Tick => self.check_bounds(sim),
            Seen::Published(_) => {}
        }
        if matches!(
            seen,
            Seen::Changed(Key::Node(_) | Key::Health(_) | Key::Cluster) | Seen::MachineChanged { .. } | Seen::Tick
        ) {
            self.watch_breaker(sim);
        }
    }

    fn object_changed(&mut self, sim: &Sim, key: &Key) {
        if sim.store.through_json {
            first_release::assert_readable(&sim.store, key);
        }
        match key {
            Key::Node(name) => {
                self.look_at(sim, name);
                for (peer, _) in sim.machines.iter().filter(|(_, peer)| peer.registration.role.is_control_plane()) {
                    self.look_at(sim, peer);
                }
                self.check_marks(sim, name);
                self.note_new_node(sim, name);
                self.watch_readiness(sim);
                self.check_fence(sim, name);
                self.check_early_cordon(sim, name);
                self.watch_cordons(sim);
            }
            Key::Health(name) => {
                self.check_replacement(sim, name);
                self.health_changed(sim, name);
                self.watch_cordons(sim);
            }
            Key::Request(name) => self.request_changed(sim, name),
            // Deleting the object is documented to forget the count.
            Key::Pool(pool) if !sim.store.snapshot.pools.contains_key(pool) => {
                self.failures.remove(pool);
                self.rebuilds.remove(pool);
            }
            Key::Pool(_) | Key::Cluster | Key::Record(_) => {}
        }
    }

    fn health_changed(&mut self, sim: &Sim, name: &NodeName) {
        let Some(history) = self.look_at(sim, name) else { return };
        let Some(health) = sim.store.snapshot.healths.get(name).map(|health| &health.value) else {
            // A person who deletes the object is told that this forgets these.
            if history.health == sim.machines[name].meddling.deleted_health {
                (history.last_repair, history.disruptions, history.uncured) = Default::default();
                history.rebooted_for_file = None;
            }
            return;
        };
        history.health.clone_from(&health.uid);
        if !std::mem::replace(&mut history.retry_is_stored, health.spec.retry) && health.spec.retry {
            history.retry = Some(history.boot.0.clone());
        }
        // A repair that is rebuilt from its marks has failed from the start.
        let Some(repair) = repair_of(sim, name).filter(|repair| !repair.old_boot.is_empty()) else { return };
        if !self.repairs.contains_key(&repair.id) {
            self.check_start(sim, name, repair);
            self.check_no_approval_is_awaited(sim, name, repair);
            let progress = Progress {
                old_boot: repair.old_boot.clone(),
                is_retry: repair.retry_of.is_some(),
                first_action: repair.action,
                keeps_data: sim.store.snapshot.nodes.get(name).is_some_and(|node| node.value.keeps_data),
                request: repair.request.as_ref().map(|served| served.uid.clone()),
                ..Progress::default()
            };
            self.repairs.insert(repair.id.clone(), progress);
        }
        let progress = self.repairs.get_mut(&repair.id).unwrap();
        progress.action = repair.action;
        let has_step = |transition| repair.status.time_of(&transition).is_some();
        let has_succeeded = repair.status.phase == Phase::Succeeded && repair.action != Step::Drain;
        let returns = has_succeeded || has_step(Transition::Recovered) && progress.drained;
        let newly_returns = returns && !std::mem::replace(&mut progress.has_returned, true);
        let has_had_no_boot = progress.last_step_in.as_ref() == Some(&sim.machines[name].boot_id);
        assert!(
            !(has_step(Transition::Recovered) && has_had_no_boot),
            "{name} returns with no boot since its last step"
        );
        let is_drained = matches!(repair.stage, Stage::Drained { .. });
        let newly_drained = is_drained && !std::mem::replace(&mut progress.drained, true);
        let had_order = std::mem::replace(&mut progress.has_order, health.spec.reboot_order.is_some());
        let newly_ordered = progress.has_order && !had_order;
        let newly_ended = !repair.status.phase.is_active() && progress.ended.replace(repair.status.phase).is_none();
        if newly_drained {
            self.check_drain(sim, name, repair);
        }
        let slack = self.slack;
        let history = self.history(sim, name);
        if repair.stage == Stage::Releasing
            && repair.status.steps.iter().any(|step| step.message.contains("`nodemend cancel`"))
        {
            history.uncured = None;
        }
        if newly_returns && history.fully_marked.has_lasted(slack, sim.now) {
            let last_step = repair.status.attempts.last().map_or(Step::Reboot, |attempt| attempt.call.step());
            let keys = [repair.action, last_step].map(|step| step.key(&repair.id));
            self.check_hooks_passed(sim, name, &keys, HookPoint::BeforeReturn);
        }
        if newly_ordered {
            self.check_send(sim, name, &repair.id);
        }
        if newly_ended {
            self.check_ending(sim, name, repair);
        }
    }
}
