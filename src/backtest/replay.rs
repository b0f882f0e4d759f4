//! Sends each episode's alert to the real ledger, and lets the real planner act on a model of the cluster.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use jiff::Timestamp;

use super::cluster::Cluster;
use super::episode::Ending;
use super::history::History;
use crate::api::NodeHealthSpec;
use crate::model::time::Period;
use crate::model::{
    Action, Condition, FaultName, HookStatus, LookupError, Method, Node, NodeName, OperationStatus, Outcome, Phase,
    ProviderRequest, Reason, RepairId, Uid,
};
use crate::plan::{self, Change, Event, HookCall, Index, Key, Plan, SpentJob};
use crate::policy::{Breaker, Policy};
use crate::signals::ledger::{self, Report};
use crate::signals::listing::ListedAlerts;
use crate::signals::silence::AlertmanagerView;
use crate::sim::outside::{Outside, perform};
use crate::sim::store::Store;

pub const BOOT_TAKES: Period = Period::minutes(2);
const NEVER: Period = Period::minutes(100 * 365 * 24 * 60);
const MOST_PASSES_AT_ONCE: usize = 1000;

#[derive(Default)]
pub struct Totals {
    pub reboots: usize,
    pub failed_repairs: BTreeSet<RepairId>,
    pub breaker_opened_at: Vec<Timestamp>,
}

/// The numbers are places in the list of episodes. Of two things at one time, the one that is listed first comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    Ends(usize),
    Boots(NodeName),
    Begins(usize),
    AlertsRepeat,
}

struct Replay<'a> {
    policy: Policy,
    /// The breaker's limits as the user wrote them.
    breaker: Breaker,
    cluster: &'a Cluster,
    /// The cluster's size, for a time of which the history cannot tell it.
    least_nodes: usize,
    history: &'a mut History,
    store: Store,
    index: Index,
    now: Timestamp,
    agenda: BTreeSet<(Timestamp, Happening)>,
    /// The episodes whose alert is firing.
    firing: BTreeMap<NodeName, BTreeMap<FaultName, usize>>,
    is_repeating: bool,
    is_breaker_open: bool,
    totals: Totals,
}

/// Fills in each episode's outcome.
pub fn run(policy: &Policy, cluster: &Cluster, history: &mut History) -> anyhow::Result<Totals> {
    let [now, end] = history.span;
    let starts = history.episodes.iter().enumerate().map(|(index, it)| (it.start, Happening::Begins(index)));
    let mut replay = Replay {
        policy: as_replayed(policy),
        breaker: policy.limits.breaker.clone(),
        cluster,
        least_nodes: cluster.nodes.len().max(BTreeSet::from_iter(history.episodes.iter().map(|it| &it.node)).len()),
        agenda: starts.collect(),
        history,
        store: Store::default(),
        index: Index::default(),
        now,
        firing: BTreeMap::new(),
        is_repeating: false,
        is_breaker_open: false,
        totals: Totals::default(),
    };
    // Whether one of these may be rebooted depends on the others.
    for (name, _) in cluster.nodes.iter().filter(|(_, node)| node.value.role.is_control_plane()) {
        replay.add_node(name);
    }
    let mut wake_at = None;
    while let Some(now) =
        replay.agenda.first().map(|(at, _)| *at).into_iter().chain(wake_at).min().filter(|at| *at <= end)
    {
        replay.now = now;
        let mut needs_plan = wake_at == Some(now);
        while replay.agenda.first().is_some_and(|(at, _)| *at == now) {
            let (_, happening) = replay.agenda.pop_first().expect("it has just been seen");
            needs_plan |= replay.handle(happening);
        }
        if needs_plan || !replay.store.changed.is_empty() {
            wake_at = replay.settle()?;
        }
    }
    Ok(replay.totals)
}

/// The policy without what history cannot tell: people's answers, the reboot methods' and the cluster's version.
fn as_replayed(policy: &Policy) -> Policy {
    let mut policy = policy.clone();
    policy.enforce_min_version = false;
    policy.alerts.alertmanagers.clear();
    policy.alerts.prometheus.url.clear();
    // The planner looks at every record that is kept, and none is needed afterwards.
    policy.history.keep = Period::minutes(1);
    for pool in policy.pools.values_mut().chain([&mut policy.base]) {
        // No agent could reboot such a node. Its fault keeps a threshold, so that it still counts for the breaker.
        if pool.reboot.methods == [Method::Agent] {
            for fault in pool.faults.values_mut().filter(|fault| fault.unreachable) {
                fault.reboot_after.0 = fault.reboot_after.0.map(|_| NEVER);
            }
        }
        // History does not say what a hook would have found. An early cordon changes no decision.
        pool.hooks = Default::default();
        pool.faults.values_mut().for_each(|fault| fault.cordon_after.0 = None);
        // Nor does it say whether a later step would have been approved, or have cured anything.
        (pool.power_cycle.enabled, pool.reset.enabled, pool.replace.enabled) = (false, false, false);
        pool.dry_run = false;
        pool.reboot.approval = false;
        pool.reboot.methods = vec![Method::Webhook];
    }
    policy
}

impl Replay<'_> {
    /// Returns whether the planner has something new to see, besides a changed object.
    fn handle(&mut self, happening: Happening) -> bool {
        match happening {
            Happening::Begins(index) => self.begin(index),
            Happening::Ends(index) => self.end(index),
            Happening::Boots(node) => self.boot(&node),
            Happening::AlertsRepeat => {
                self.is_repeating = false;
                let mut is_awaited = false;
                for index in Vec::from_iter(self.firing.values().flat_map(|faults| faults.values().copied())) {
                    is_awaited |= self.notify(index, None);
                }
                return is_awaited;
            }
        }
        false
    }

    /// The node is taken to have been well, with no mark of anyone's, whatever it is today.
    fn add_node(&mut self, name: &NodeName) {
        if self.store.snapshot.nodes.contains_key(name) {
            return;
        }
        let today = self.cluster.nodes.get(name).map(|node| &node.value);
        *self.store.node(name) = Node {
            uid: name.as_str().into(),
            pool: self.cluster.pool_of(name).into(),
            role: today.map(|node| node.role).unwrap_or_default(),
            ineligible: today.and_then(|node| node.ineligible),
            boot_id: "first".into(),
            ready: true,
            ..Node::default()
        };
        self.store.snapshot.pods.insert(name.clone(), Vec::new());
        self.index.enter(&self.store.snapshot, name);
    }

    fn begin(&mut self, index: usize) {
        let episode = self.history.episodes[index].clone();
        self.add_node(&episode.node);
        if episode.ending != Ending::Open {
            self.agenda.insert((episode.end, Happening::Ends(index)));
        }
        self.firing.entry(episode.node.clone()).or_default().insert(episode.fault, index);
        self.notify(index, None);
        self.show_silence(&episode.node);

        // The model has only the nodes that have had a fault, so the breaker's share is turned into a number.
        let nodes = Some(self.history.nodes_at(self.now)).filter(|nodes| *nodes > 0);
        let nodes = nodes.unwrap_or(self.least_nodes);
        let share = (nodes as f64 * self.breaker.percent / 100.0) as usize;
        self.policy.limits.breaker = Breaker { nodes: share.max(self.breaker.nodes), percent: 0.0 };
    }

    fn end(&mut self, index: usize) {
        let episode = &self.history.episodes[index];
        let (node, Some(faults)) = (episode.node.clone(), self.firing.get_mut(&episode.node)) else { return };
        if faults.remove(&episode.fault).is_none() {
            return;
        }
        if faults.is_empty() {
            self.firing.remove(&node);
        }
        self.notify(index, Some(self.now));
        self.show_silence(&node);
    }

    fn boot(&mut self, name: &NodeName) {
        let node = self.store.node(name);
        node.boot_id = self.now.to_string().into();
        node.booted_at = Some(self.now);
        for index in self.episodes_on(name) {
            let episode = &self.history.episodes[index];
            if episode.outcome.rebooted_at.is_some() && !episode.outlasts_reboot {
                self.end(index);
            }
        }
    }

    fn episodes_on(&self, node: &NodeName) -> Vec<usize> {
        self.firing.get(node).into_iter().flat_map(|faults| faults.values().copied()).collect()
    }

    /// A fault that means that the node cannot be reached is believed only if the Node says so too.
    fn show_silence(&mut self, name: &NodeName) {
        let (now, pool) = (self.now, self.policy.pool(self.cluster.pool_of(name)));
        let faults = self.firing.get(name).into_iter().flat_map(BTreeMap::keys).filter(|it| pool.means_unreachable(it));
        let condition =
            |fault: &FaultName| Condition { fault: fault.clone(), since: now, heartbeat: now, ..Default::default() };
        let conditions: Vec<_> = faults.map(condition).collect();
        if conditions.len() != self.store.snapshot.nodes[name].value.conditions.len() {
            let node = self.store.node(name);
            node.ready = conditions.is_empty();
            node.conditions = conditions;
        }
    }

    /// As the webhook does. Returns whether a fault was waiting for this witness.
    fn notify(&mut self, index: usize, ends_at: Option<Timestamp>) -> bool {
        let (episode, snapshot) = (&self.history.episodes[index], &mut self.store.snapshot);
        let (node, fault, starts_at) = (&episode.node, episode.fault.clone(), Some(episode.start));
        let report = Report { key: fault.to_string(), fault, summary: String::new(), starts_at, ends_at };
        let stored = snapshot.healths.get(node).map(|health| &health.value.spec);
        let mut spec = stored.cloned().unwrap_or_else(|| NodeHealthSpec::blank(&snapshot.nodes[node].value));
        ledger::record(
            &mut spec,
            snapshot.heard.entry(node.clone()).or_default(),
            &[report],
            &self.policy.alerts,
            self.now,
        );
        let is_awaited = spec.awaits_witness();
        if stored != Some(&spec) {
            self.store.change(&Key::Health(node.clone()), Change::Health(spec));
        }
        if !std::mem::replace(&mut self.is_repeating, true) {
            let repeat_after = self.policy.alerts.fresh_for.third().max(Period::seconds(1));
            self.agenda.insert((self.now + repeat_after, Happening::AlertsRepeat));
        }
        is_awaited
    }

    /// Plans and acts until nothing is left to do now. Returns when to plan again.
    fn settle(&mut self) -> anyhow::Result<Option<Timestamp>> {
        for _ in 0..MOST_PASSES_AT_ONCE {
            for key in std::mem::take(&mut self.store.changed) {
                match key {
                    Key::Node(name) | Key::Health(name) => {
                        self.index.forget(&self.store.snapshot, &name);
                        self.index.enter(&self.store.snapshot, &name);
                    }
                    // What the record was before is not known here, so it is taken to have been the oldest.
                    Key::Record(name) => self.index.enter_record(&self.store.snapshot, &name, self.index.oldest_record),
                    Key::Pool(_) | Key::Cluster | Key::Request(_) => {}
                }
            }
            let plan = plan::plan_indexed(&self.policy, &self.store.snapshot, &self.index, self.now);
            if plan.effects.is_empty() {
                self.take_notes(&plan);
                return Ok(plan.wake_at);
            }
            for effect in plan.effects {
                for request in effect.requests() {
                    match perform(self, request) {
                        Ok(Some(response)) => self.store.snapshot.absorb(response, self.now),
                        Ok(None) => {}
                        Err(_) => break,
                    }
                }
            }
        }
        bail!("the planner does not come to rest at {}; this is a bug in nodemend", self.now)
    }

    fn take_notes(&mut self, plan: &Plan) {
        let place = |node: &NodeName, fault: &FaultName| self.firing.get(node)?.get(fault).copied();
        for state in &plan.findings.faults {
            // No agent runs in the model, so every restart seems to be spent.
            let reason = state.wait.as_ref().map(|wait| wait.reason);
            let reason = reason.filter(|it| !matches!(it, Reason::BelowThreshold | Reason::RestartsSpent));
            if let (Some(index), Some(_)) = (place(&state.node, &state.fault), reason) {
                self.history.episodes[index].outcome.waited_for = reason;
            }
        }
        for (name, spec, status) in self.store.records.drain(..) {
            if let (Action::Restart, Some(index)) = (spec.action, place(&spec.node, &spec.fault)) {
                self.history.episodes[index].outcome.restarted = true;
            } else if status.phase == Phase::Failed {
                self.totals.failed_repairs.insert(name);
            } else if let (Phase::Succeeded, Some(index)) = (status.phase, place(&spec.node, &spec.fault)) {
                self.history.episodes[index].outcome.left_drained |= !spec.last_action.is_empty();
            }
        }
        let is_open = self.store.snapshot.cluster().is_some_and(|cluster| cluster.breaker.open);
        if !std::mem::replace(&mut self.is_breaker_open, is_open) && is_open {
            self.totals.breaker_opened_at.push(self.now);
        }
    }
}

impl Outside for Replay<'_> {
    fn store(&mut self) -> &mut Store {
        &mut self.store
    }

    fn act(&mut self, request: &ProviderRequest) -> Option<OperationStatus> {
        let (node, policy) = (&request.target.node, self.policy.pool(&request.target.pool));
        // A policy with a short time to recover must be for machines that boot quickly.
        let mut boots_at = self.now + BOOT_TAKES.min(policy.verify.timeout.third());
        for index in self.episodes_on(node) {
            let episode = &mut self.history.episodes[index];
            if policy.reboot_worthy(&episode.fault) {
                episode.outcome.rebooted_at.get_or_insert(self.now);
                boots_at = boots_at.min(episode.end);
            }
        }
        self.agenda.insert((boots_at.max(self.now + Period::seconds(1)), Happening::Boots(node.clone())));
        self.totals.reboots += 1;
        Some(OperationStatus::new(Outcome::Accepted, ""))
    }

    fn locate(&mut self, _: &ProviderRequest) -> Result<String, LookupError> {
        unreachable!("the replay's policy has no cloud")
    }

    fn poll(&mut self, _: &ProviderRequest) -> OperationStatus {
        unreachable!("the replay's policy has no cloud")
    }

    fn find_local_volumes(&mut self, _: &NodeName) -> Result<Vec<String>, String> {
        unreachable!("the replay's policy destroys no data")
    }

    fn call_hook(&mut self, _: &HookCall) -> HookStatus {
        unreachable!("the replay's policy has no hooks")
    }

    fn delete_job(&mut self, _: SpentJob) {
        unreachable!("the replay makes no Job")
    }

    fn evict(&mut self, _: &Uid) -> Option<String> {
        unreachable!("the replay has no pods")
    }

    fn ask_alertmanager(&mut self) -> AlertmanagerView {
        unreachable!("the replay's policy has no Alertmanager")
    }

    fn ask_prometheus(&mut self) -> ListedAlerts {
        unreachable!("the replay's policy has no Prometheus")
    }

    fn publish(&mut self, _: Event) {}
}
