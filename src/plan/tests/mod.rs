//! The planner alone, with the real default durations, on a clock that jumps between its deadlines.

mod agent;
mod cloud;
mod constraints;
mod control_plane;
mod cordons;
mod deadlines;
mod doubts;
mod drain;
mod escalation;
mod explain;
mod failures;
mod hooks;
mod limits;
mod logs;
mod machines;
mod marks;
mod onsets;
mod operations;
mod other_releases;
mod own_alerts;
mod people;
mod pods;
mod races;
mod reboot;
mod records;
mod requests;
mod required;
mod restart;
mod resting;
mod retry;
mod sends;
mod steps;
mod troubles;
mod unreachable;
mod verify;
mod witness;

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::api::*;
use crate::model::fault;
use crate::model::time::Period;
use crate::model::*;
use crate::signals::ledger::{self, Report};
use crate::signals::listing::ListedAlerts;
use crate::signals::silence::AlertmanagerView;
use crate::sim::chaos::first_release;
use crate::sim::outside::{Outside, perform};
use crate::sim::store::Store;

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
const REBOOTS: &str = "reboot: {enabled: true, methods: [webhook], webhook: {url: 'http://bmc.test'}}\n";

type Edit = fn(&mut Bench);

/// A cluster whose nodes are named for their pool: `a1` and `a2` are in pool `a`.
struct Bench {
    policy: Policy,
    store: Store,
    now: Timestamp,
    /// Alerts that Alertmanager repeats every 30s, by node and fault.
    firing: BTreeMap<(String, String), Timestamp>,
    /// Alerts that Prometheus has besides those, pending or silenced. `None` while it is down.
    in_prometheus: Option<Vec<(&'static str, &'static str)>>,
    /// Nodes whose agent answers.
    live_agents: BTreeSet<String>,
    /// Pods that a budget protects.
    protected: BTreeSet<String>,
    /// How the reboot methods reply. `None`: the controller dies before it hears.
    reply: Option<Outcome>,
    /// What a cloud says of a node's instance, which job it begins, and what it says later.
    instance: Result<String, LookupError>,
    job: String,
    progress: Option<OperationStatus>,
    cloud_asked: Vec<u64>,
    /// Seconds and node.
    reboots: Vec<(u64, NodeName)>,
    /// Seconds, and each call for a step beyond the reboot.
    calls: Vec<(u64, Call)>,
    /// What is found of any node's local volumes.
    volumes: Result<Vec<String>, String>,
    /// Seconds and pod.
    evicted: Vec<(u64, Uid)>,
    /// What each hook answers, by its name. Any other is still running.
    hooks: BTreeMap<&'static str, HookState>,
    /// Seconds and hook.
    hook_calls: Vec<(u64, String)>,
    deleted_jobs: BTreeSet<JobName>,
    events: Vec<Event>,
    writes: usize,
}

impl Bench {
    fn new(policy: &str) -> Self {
        let mut bench = Self {
            policy: Policy::parse(policy.as_bytes()).unwrap(),
            store: Store::default(),
            now: START,
            firing: BTreeMap::new(),
            in_prometheus: Some(Vec::new()),
            live_agents: BTreeSet::new(),
            protected: BTreeSet::new(),
            reply: Some(Outcome::Accepted),
            instance: Ok("instance".into()),
            job: String::new(),
            progress: None,
            cloud_asked: Vec::new(),
            reboots: Vec::new(),
            calls: Vec::new(),
            volumes: Ok(Vec::new()),
            evicted: Vec::new(),
            hooks: BTreeMap::new(),
            hook_calls: Vec::new(),
            deleted_jobs: BTreeSet::new(),
            events: Vec::new(),
            writes: 0,
        };
        bench.store.through_json = true;
        bench.store.snapshot.version = "v1.34.1".into();
        ["a1", "a2", "a3", "b1", "b2"].into_iter().for_each(|name| bench.join(name));
        bench
    }

    /// With reboots on, and `more` policy.
    fn rebooting(more: &str) -> Self {
        Self::new(&format!("{REBOOTS}{more}"))
    }

    fn join(&mut self, name: &str) {
        let uid = format!("{name}-{}", self.store.version).into();
        *self.node(name) = Node { uid, pool: name[..1].into(), boot_id: "boot".into(), ready: true, ..Node::default() };
        self.store.snapshot.pods.insert(name.into(), Vec::new());
    }

    fn node(&mut self, name: &str) -> &mut Node {
        self.store.node(name)
    }

    fn seconds(&self) -> u64 {
        Period::between(START, self.now).std().as_secs()
    }

    fn pod(&mut self, node: &str, name: &str) -> &mut Pod {
        let pods = self.store.snapshot.pods.get_mut(node).unwrap();
        pods.push(Pod {
            namespace: "app".into(),
            name: name.into(),
            uid: name.into(),
            grace: Period::seconds(30),
            ..Pod::default()
        });
        pods.last_mut().unwrap()
    }

    fn notify(&mut self, node: &str, fault: &str, starts_at: Timestamp, ends_at: Option<Timestamp>) {
        let report = Report {
            key: fault.into(),
            fault: fault.into(),
            summary: fault.into(),
            starts_at: Some(starts_at),
            ends_at,
        };
        if !self.store.snapshot.healths.contains_key(node) {
            self.store.health(node);
        }
        let mut spec = self.spec(node).clone();
        let heard = self.store.snapshot.heard.entry(node.into()).or_default();
        ledger::record(&mut spec, heard, &[report], &self.policy.alerts, self.now);
        if spec != *self.spec(node) {
            self.store.health(node).spec = spec;
            self.writes += 1;
        }
    }

    fn fire(&mut self, node: &str, fault: &str) {
        self.firing.insert((node.into(), fault.into()), self.now);
        self.notify(node, fault, self.now, None);
    }

    fn resolve(&mut self, node: &str, fault: &str) {
        let since = self.firing.remove(&(node.into(), fault.into())).unwrap();
        self.notify(node, fault, since, Some(self.now));
    }

    fn boot(&mut self, name: &str) {
        let now = self.now;
        let node = self.node(name);
        (node.boot_id, node.booted_at, node.ready) = (format!("boot-{now}").into(), Some(now), true);
    }

    fn identify(&mut self, name: &str, provider_id: &str, system_uuid: &str) {
        self.node(name).machine = MachineId { provider_id: provider_id.into(), system_uuid: system_uuid.into() };
    }

    fn make_control_plane(&mut self, names: &[&str]) {
        names.iter().for_each(|name| self.node(name).role = Role::ControlPlane);
    }

    /// The controller learns of it at once.
    fn silence(&mut self, node: &str, fault: &str) {
        self.store.snapshot.alertmanager.get_or_insert_default().silenced.insert((node.into(), fault.into()));
    }

    fn lift_silences(&mut self) {
        self.store.snapshot.alertmanager.get_or_insert_default().silenced.clear();
    }

    /// No controller runs until then, and the new one has only what is stored.
    fn restart_controller_at(&mut self, seconds: u64) {
        self.now = START + Period::seconds(seconds);
        let snapshot = &mut self.store.snapshot;
        snapshot.leading_since = self.now;
        snapshot.evictions.clear();
        snapshot.heard.clear();
        self.repeat_alerts();
    }

    fn unblock(&mut self, pool: &str) {
        for block in self.store.snapshot.pool(pool).unwrap().blocks.clone() {
            let write = commands::unblock(&self.store.snapshot, &block).unwrap();
            self.take(Effect::Write(Box::new(write)));
        }
    }

    /// Makes a request from the YAML of its spec.
    fn request(&mut self, name: &str, spec: &str) {
        self.store.create_request(name, serde_saphyr::from_str(spec).unwrap(), self.now);
    }

    fn status_of(&self, request: &str) -> &RequestStatus {
        &self.store.snapshot.requests[request].value.status
    }

    /// As `nodemend cancel --node` does.
    fn cancel(&mut self, node: &str) {
        let write = commands::cancel(&self.store.snapshot, node, "ada", self.now).unwrap();
        self.take(Effect::Write(Box::new(write)));
    }

    /// As `nodemend approve` does.
    fn approve(&mut self, node: &str) {
        let step = commands::step_to_approve(&self.store.snapshot, node);
        let write = commands::approve(&self.store.snapshot, node, step, self.now).unwrap();
        self.take(Effect::Write(Box::new(write)));
    }

    fn set_pause(&mut self, pause: Option<Pause>) {
        let write = commands::set_pause(&self.store.snapshot, pause::Scope::Cluster, pause).unwrap();
        self.take(Effect::Write(Box::new(write)));
    }

    /// Runs to `seconds`, and boots each machine ten seconds after its reboot was asked for.
    fn with_boots_until(&mut self, seconds: u64) -> &mut Self {
        while self.seconds() < seconds {
            let now = self.until(self.seconds() + 1).seconds();
            for (_, node) in self.reboots.clone().into_iter().filter(|(at, _)| at + 10 == now) {
                self.boot(&node);
            }
        }
        self.until(seconds)
    }

    /// As `nodemend cleanup` does.
    fn clean_up(&mut self) {
        for _ in 0..10 {
            let writes = clean_up(&self.policy, &self.store.snapshot, self.now, None, "ada");
            writes.into_iter().for_each(|write| self.take(Effect::Write(Box::new(write))));
        }
    }

    fn repeat_alerts(&mut self) {
        for ((node, fault), since) in self.firing.clone() {
            self.notify(&node, &fault, since, None);
        }
    }

    /// Boots the node, which cures the fault.
    fn cure(&mut self, node: &str, fault: &str) {
        self.boot(node);
        self.resolve(node, fault);
    }

    /// Gives the node a live agent, whose probe for the fault says `state` from now on.
    fn probe(&mut self, name: &str, fault: &str, state: ProbeState) -> &mut Probe {
        self.live_agents.insert(name.into());
        let (node, since) = (self.store.snapshot.nodes[name].value.clone(), self.now);
        let report = self.store.health(name).agent.get_or_insert_default();
        (report.node_uid, report.boot_id) = (node.uid, node.boot_id);
        report.abilities.get_or_insert_default();
        report.probes.retain(|probe| probe.fault != fault);
        report.probes.push(Probe {
            fault: fault.into(),
            state,
            since,
            message: Default::default(),
            restarts: None,
            cannot_restart: Default::default(),
        });
        report.probes.last_mut().unwrap()
    }

    /// Plans and acts until nothing is left to do now, and returns the last plan.
    fn settle(&mut self) -> Plan {
        for _ in 0..100 {
            for name in self.live_agents.clone() {
                let nonce = self.spec(&name).ask.as_ref().map_or(0, |ask| ask.nonce);
                if self.store.snapshot.healths[name.as_str()].value.agent.as_ref().unwrap().nonce != nonce {
                    self.store.health(&name).agent.as_mut().unwrap().nonce = nonce;
                }
            }
            let plan = plan(&self.policy, &self.store.snapshot, self.now);
            if plan.effects.is_empty() {
                return plan;
            }
            plan.effects.into_iter().for_each(|step| self.take(step));
        }
        panic!("the planner does not settle: {:#?}", plan(&self.policy, &self.store.snapshot, self.now).effects);
    }

    /// Runs to just before `seconds`, and puts the clock there without planning.
    fn poised_at(&mut self, seconds: u64) -> &mut Self {
        self.until(seconds - 1).now = START + Period::seconds(seconds);
        self
    }

    /// Takes one pass after another, and returns the first step that `wanted` picks, untaken.
    fn next_step(&mut self, wanted: impl Fn(&Effect) -> bool) -> Effect {
        loop {
            match plan(&self.policy, &self.store.snapshot, self.now).effects.into_iter().find(&wanted) {
                Some(step) => return step,
                None => self.one_pass(),
            }
        }
    }

    /// Plans once, and takes those steps.
    fn one_pass(&mut self) {
        let steps = plan(&self.policy, &self.store.snapshot, self.now).effects;
        assert!(!steps.is_empty(), "the planner has nothing to do");
        steps.into_iter().for_each(|step| self.take(step));
    }

    fn take(&mut self, effect: Effect) {
        for request in effect.requests() {
            let is_write = matches!(request, Request::Write { .. });
            let Ok(response) = perform(self, request) else { return };
            self.writes += usize::from(is_write);
            if let Some(response) = response {
                self.store.snapshot.absorb(response, self.now);
            }
            for key in std::mem::take(&mut self.store.changed) {
                first_release::assert_readable(&self.store, &key);
            }
        }
    }

    /// Runs to `seconds` after the start. The planner runs only at the deadlines that it names, and when the world changes.
    fn until(&mut self, seconds: u64) -> &mut Self {
        let end = START + Period::seconds(seconds);
        let mut wake_at = self.settle().wake_at;
        while self.now < end {
            let repeat = START + Period::seconds((self.seconds() / 30 + 1) * 30);
            let repeat = if self.firing.is_empty() { Timestamp::MAX } else { repeat };
            let snapshot = &mut self.store.snapshot;
            let mut with_kubelet: Vec<_> = snapshot
                .pods
                .iter_mut()
                .filter(|(node, _)| snapshot.nodes.get(*node).is_some_and(|n| n.value.ready))
                .collect();
            let stop = with_kubelet.iter().flat_map(|(_, pods)| pods.iter().filter_map(|pod| pod.deleted_by)).min();
            self.now = [wake_at, stop, Some(repeat)].into_iter().flatten().fold(end, Ord::min).max(self.now);
            with_kubelet
                .iter_mut()
                .for_each(|(_, pods)| pods.retain(|pod| pod.deleted_by.is_none_or(|at| at > self.now)));
            let writes = self.writes;
            if self.now == repeat {
                self.repeat_alerts();
            }
            if [wake_at, stop].contains(&Some(self.now)) || self.writes != writes {
                wake_at = self.settle().wake_at;
            }
        }
        self
    }

    fn spec(&self, node: &str) -> &NodeHealthSpec {
        &self.store.snapshot.healths[node].value.spec
    }

    /// Why the node's oldest fault waits.
    fn reason(&self, node: &str) -> Option<Reason> {
        self.spec(node).faults[0].reason
    }

    fn message(&self, node: &str) -> &str {
        &self.spec(node).faults[0].message
    }

    fn marks(&self, node: &str) -> &Marks {
        &self.store.snapshot.nodes[node].value.marks
    }

    fn marked(&self) -> Vec<&str> {
        self.store.snapshot.nodes.keys().map(NodeName::as_str).filter(|node| self.marks(node).state.is_some()).collect()
    }

    fn records(&self, node: &str, action: Action) -> Vec<&RepairStatus> {
        let records = self.store.records.iter().filter(|(_, spec, _)| spec.node == node && spec.action == action);
        records.map(|(_, _, status)| status).collect()
    }

    /// The node's last reboot repair.
    fn repair(&self, node: &str) -> &RepairStatus {
        self.records(node, Action::Reboot).pop().expect("the node has had a repair")
    }

    fn reboots(&self) -> Vec<(u64, &str)> {
        self.reboots.iter().map(|(at, node)| (*at, node.as_str())).collect()
    }

    fn evicted(&self) -> Vec<(u64, &str)> {
        self.evicted.iter().map(|(at, pod)| (*at, pod.as_str())).collect()
    }
}

impl Outside for Bench {
    fn store(&mut self) -> &mut Store {
        &mut self.store
    }

    fn act(&mut self, request: &ProviderRequest) -> Option<OperationStatus> {
        match request.attempt.call {
            Call::Reboot => self.reboots.push((self.seconds(), request.target.node.clone())),
            call => self.calls.push((self.seconds(), call)),
        }
        Some(OperationStatus { job: self.job.clone(), ..OperationStatus::new(self.reply?, "its reply") })
    }

    fn locate(&mut self, _: &ProviderRequest) -> Result<String, LookupError> {
        self.cloud_asked.push(self.seconds());
        self.instance.clone()
    }

    fn poll(&mut self, request: &ProviderRequest) -> OperationStatus {
        self.cloud_asked.push(self.seconds());
        let no_news = OperationStatus::new(request.attempt.outcome, &request.attempt.message);
        OperationStatus { job: self.job.clone(), ..self.progress.clone().unwrap_or(no_news) }
    }

    fn find_local_volumes(&mut self, _: &NodeName) -> Result<Vec<String>, String> {
        self.volumes.clone()
    }

    fn call_hook(&mut self, call: &HookCall) -> HookStatus {
        self.hook_calls.push((self.seconds(), call.hook.name.clone()));
        let state = self.hooks.get(call.hook.name.as_str()).copied().unwrap_or_default();
        let log = if state == HookState::Failed { vec!["its last words".into()] } else { Vec::new() };
        HookStatus { log, ..HookStatus::new(state, "its reply") }
    }

    fn delete_job(&mut self, job: SpentJob) {
        self.deleted_jobs.insert(job.name);
    }

    fn evict(&mut self, uid: &Uid) -> Option<String> {
        if self.protected.contains(uid.as_str()) {
            return Some("budget db".into());
        }
        self.evicted.push((self.seconds(), uid.clone()));
        let pod = self.store.snapshot.pods.values_mut().flatten().find(|pod| pod.uid == *uid).unwrap();
        pod.deleted_by = Some(self.now + pod.grace);
        None
    }

    /// Alertmanager goes on saying what the test has put in the snapshot, and lists the alerts that Prometheus has.
    fn ask_alertmanager(&mut self) -> AlertmanagerView {
        AlertmanagerView {
            listed: self.ask_prometheus(),
            ..self.store.snapshot.alertmanager.clone().unwrap_or_default()
        }
    }

    fn ask_prometheus(&mut self) -> ListedAlerts {
        let Some(unsent) = &self.in_prometheus else {
            return ListedAlerts { asked_at: self.now, ..Default::default() };
        };
        let alerts =
            self.firing.keys().map(|(node, fault)| (node.as_str(), fault.as_str())).chain(unsent.iter().copied());
        let alerts = alerts.map(|(node, fault)| (node.into(), fault.into())).collect();
        ListedAlerts { asked_at: self.now, alerts, is_complete: true }
    }

    fn publish(&mut self, event: Event) {
        self.events.push(event);
    }
}

/// A Node condition that is enough to open the fault.
fn condition(fault: &str, since: Timestamp, heartbeat: Timestamp) -> Condition {
    Condition { fault: fault.into(), opens: true, since, heartbeat, ..Condition::default() }
}

/// A bench on which `a1`'s file system has just gone read-only.
fn readonly(more: &str) -> Bench {
    let mut bench = Bench::rebooting(more);
    bench.fire("a1", fault::READONLY);
    bench
}

/// The same at 200s, with the drain held up by a budget.
fn draining(more: &str) -> Bench {
    let mut bench = readonly(more);
    bench.pod("a1", "db");
    bench.protected.insert("db".into());
    assert_eq!(bench.until(200).marked(), ["a1"]);
    bench
}

/// The same, run until that repair has failed, at 1080s.
fn failed(more: &str) -> Bench {
    let mut bench = readonly(more);
    bench.until(200).boot("a1");
    assert_eq!(bench.until(1080).repair("a1").phase, Phase::Failed);
    bench
}
