//! Two controllers that may both lead. By mishap their views lag, their requests fail in every way, and they crash.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::{Discriminant, discriminant};

use jiff::Timestamp;

use super::Sim;
use super::outside::perform;
use crate::api::NodeHealthSpec;
use crate::model::time::Period;
use crate::model::{CALL_TIMEOUT, Call, NodeName, Table, Version};
use crate::plan::{self, Change, Findings, Index, Key, Request, Response, SerialKey, Snapshot};
use crate::signals::ledger::{self, Report};

const LEASE_LASTS: Period = Period::seconds(15);
const PASSES_IN_A_FIGHT: u32 = 500;

#[derive(Default)]
pub struct Replica {
    /// Rises with each crash. A request that is under way may still land, but its reply is lost.
    life: u32,
    up: bool,
    leading: bool,
    view: Snapshot,
    /// The state of the API server that each object in the view was read from.
    read_at: BTreeMap<Key, Version>,
    /// Each kind's watch delivers in order.
    watch_until: HashMap<Discriminant<Key>, Timestamp>,
    busy: BTreeSet<SerialKey>,
    findings: Findings,
    wake_at: Option<Timestamp>,
    /// Since when its passes with effects are being counted, and how many there have been.
    busy_passes: (Timestamp, u32),
}

/// Returns whether more than the object's version has changed.
fn copy(from: &Snapshot, to: &mut Snapshot, key: &Key) -> bool {
    fn entry<Name, T>(from: &Table<Name, T>, to: &mut Table<Name, T>, name: &str) -> bool
    where
        Name: Ord + Clone + Borrow<str>,
        T: Clone + PartialEq,
    {
        let before = to.remove(name);
        to.extend(from.get_key_value(name).map(|(name, stored)| (name.clone(), stored.clone())));
        before.as_ref().map(|stored| &stored.value) != to.get(name).map(|stored| &stored.value)
    }
    match key {
        Key::Node(name) => entry(&from.nodes, &mut to.nodes, name),
        Key::Health(name) => entry(&from.healths, &mut to.healths, name),
        Key::Pool(name) => entry(&from.pools, &mut to.pools, name),
        Key::Cluster => entry(&from.clusters, &mut to.clusters, key.name()),
        Key::Record(name) => entry(&from.records, &mut to.records, name),
        Key::Request(name) => entry(&from.requests, &mut to.requests, name),
    }
}

/// A replica, in one of its lives.
type Who = (usize, u32);

impl Sim {
    fn alive(&mut self, (index, life): Who) -> Option<&mut Replica> {
        Some(&mut self.replicas[index]).filter(|replica| replica.up && replica.life == life)
    }

    pub(super) fn start_replica(&mut self, index: usize) {
        let view = Snapshot { leading_since: self.now, ..self.store.snapshot.clone() };
        let leading = index == 0 || self.mishaps > 0 && self.below(2) == 0;
        self.replicas[index] =
            Replica { life: self.replicas[index].life + 1, up: true, leading, view, ..Replica::default() };
        self.wake(index, self.now);
    }

    fn maybe_crash(&mut self, who: Who) {
        if self.goes_wrong() && self.below(3) == 0 && self.alive(who).is_some() {
            let longest = if self.below(4) == 0 { 1200 } else { 20 };
            self.stop_replica(who.0, longest);
        }
    }

    /// It starts again within that many seconds.
    pub(super) fn stop_replica(&mut self, index: usize, seconds: u64) {
        if std::mem::take(&mut self.replicas[index].up) {
            self.within(seconds, move |sim| sim.start_replica(index));
        }
    }

    /// Since when a controller has led without a break, if one leads.
    #[cfg(test)]
    pub(super) fn led_since(&self) -> Option<Timestamp> {
        let leaders = self.replicas.iter().filter(|replica| replica.up && replica.leading);
        leaders.map(|replica| replica.view.leading_since).min()
    }

    pub(super) fn tell_replicas(&mut self, key: &Key) {
        for index in 0..2 {
            if !self.replicas[index].up {
                continue;
            }
            let at = self.now + self.lag();
            let replica = &mut self.replicas[index];
            let (who, at) = (
                (index, replica.life),
                *replica.watch_until.entry(discriminant(key)).and_modify(|t| *t = at.max(*t)).or_insert(at),
            );
            let deliver = self.read(who, key.clone());
            self.at(at, deliver);
        }
    }

    /// Reads the object now, and returns the arrival of the reply.
    fn read(&self, who: Who, key: Key) -> impl FnOnce(&mut Sim) + use<> {
        let (mut reply, version) = (Snapshot::default(), self.store.version);
        let known = self.replicas[who.0].view.version_of(&key);
        let news = known != self.store.snapshot.version_of(&key) || known.is_none();
        if news {
            copy(&self.store.snapshot, &mut reply, &key);
        }
        move |sim| {
            let Some(replica) = sim.alive(who).filter(|replica| news && replica.read_at.get(&key) <= Some(&version))
            else {
                return;
            };
            if replica.view.version_of(&key) != reply.version_of(&key) {
                if copy(&reply, &mut replica.view, &key) {
                    replica.findings.resting.note_change(&key);
                }
                replica.read_at.insert(key, version);
                sim.wake(who.0, sim.now);
            } else {
                replica.read_at.insert(key, version);
            }
        }
    }

    /// A replica's webhook. It retries a write that loses a race, so it is modelled as reading the truth.
    /// Returns whether any replica was there to answer.
    pub(super) fn receive(&mut self, node: &NodeName, report: Report) -> bool {
        let first = self.below(2) as usize;
        let Some(index) = [first, 1 - first].into_iter().find(|index| self.replicas[*index].up) else { return false };
        let Some(facts) = self.store.snapshot.nodes.get(node).map(|node| &node.value) else { return true };
        let stored = self.store.snapshot.healths.get(node).map(|health| &health.value.spec);
        let mut spec = stored.cloned().unwrap_or_else(|| NodeHealthSpec::blank(facts));
        if spec.node_uid != facts.uid {
            return false;
        }
        if self.policy.pool(&facts.pool).fault(&report.fault).is_some() {
            let heard = self.replicas[index].view.heard.entry(node.clone()).or_default();
            ledger::record(&mut spec, heard, &[report], &self.policy.alerts, self.now);
            let awaited = spec.awaits_witness();
            if stored != Some(&spec) {
                self.store.change(&Key::Health(node.into()), Change::Health(spec));
            } else if awaited {
                self.wake(index, self.now);
            }
        }
        true
    }

    pub(super) fn wake_replicas(&mut self) {
        (0..2).for_each(|index| self.wake(index, self.now));
    }

    fn wake(&mut self, index: usize, at: Timestamp) {
        let replica = &mut self.replicas[index];
        if replica.up && replica.wake_at.is_none_or(|planned| at < planned) {
            replica.wake_at = Some(at);
            let who = (index, replica.life);
            self.at(at, move |sim| {
                if sim.alive(who).is_some_and(|replica| replica.wake_at.take_if(|planned| *planned == at).is_some()) {
                    sim.run_planner(who);
                }
            });
        }
    }

    fn run_planner(&mut self, who: Who) {
        let (replica, pods) = (&mut self.replicas[who.0], &mut self.store.snapshot.pods);
        let last = std::mem::take(&mut replica.findings);
        // Pods are seen as they are, with no lag.
        std::mem::swap(&mut replica.view.pods, pods);
        let plan = if replica.leading {
            plan::plan_after(last, &self.policy, &replica.view, &Index::of(&replica.view), self.now)
        } else {
            plan::replica::follow(&self.policy, &replica.view, self.now)
        };
        std::mem::swap(&mut replica.view.pods, pods);
        replica.findings = plan.findings;
        if who.0 == 1 && self.replicas[0].up && !plan.effects.is_empty() {
            self.step_down_if_fighting();
        }
        for effect in plan.effects {
            let key = effect.serial_key();
            if self.replicas[who.0].busy.insert(key.clone()) {
                self.carry_on(who, key, effect.requests().into_iter(), true);
            }
        }
        if let Some(at) = plan.wake_at {
            self.wake(who.0, at);
        }
    }

    /// Two leaders that have heard different alerts can undo each other's writes without pause. The Lease would part them
    /// within its duration. Two that do not fight are left to lead together, which is harder than a real cluster is.
    fn step_down_if_fighting(&mut self) {
        let (now, second) = (self.now, &mut self.replicas[1]);
        if second.busy_passes.0 + LEASE_LASTS <= now {
            second.busy_passes = (now, 0);
        }
        second.busy_passes.1 += 1;
        second.leading &= second.busy_passes.1 < PASSES_IN_A_FIGHT;
    }

    /// Sends the effect's next request. One that has been sent lands even if its sender crashes.
    fn carry_on(&mut self, who: Who, key: SerialKey, mut requests: std::vec::IntoIter<Request>, all_well: bool) {
        let now = self.now;
        let Some(replica) = self.alive(who) else { return };
        let Some(request) = requests.next().filter(|_| all_well) else {
            replica.busy.remove(&key);
            return self.wake(who.0, self.now + Period::millis(1));
        };
        match request {
            Request::Confirm(confirm) if confirm.is_empty() => self.carry_on(who, key, requests, true),
            Request::Publish(_) => {
                self.land(who, request);
                self.carry_on(who, key, requests, true);
            }
            Request::Act(act) if let Some(refusal) = act.refusal_if_late(now) => {
                replica.view.absorb(Response::Operation(act, refusal), now);
                self.carry_on(who, key, requests, true);
            }
            request => {
                let is_a_later_step = matches!(&request, Request::Act(act) if act.attempt.call != Call::Reboot);
                let lag = if is_a_later_step { self.lag().min(CALL_TIMEOUT) } else { self.lag() };
                self.at(now + lag, move |sim| {
                    let all_well = sim.land(who, request);
                    sim.carry_on(who, key, requests, all_well);
                });
            }
        }
    }

    /// Returns whether the replica learns that the request has succeeded.
    fn land(&mut self, who: Who, request: Request) -> bool {
        let (is_write, is_reboot) = (matches!(request, Request::Write { .. }), matches!(request, Request::Act(_)));
        let objects: Vec<Key> = match &request {
            Request::Confirm(preconditions) => preconditions.iter().map(|(key, _)| key.clone()).collect(),
            Request::Write { key, .. } => vec![key.clone()],
            _ => Vec::new(),
        };
        let is_lost = is_write && self.goes_wrong();
        let result = if is_lost { None } else { perform(self, request).ok() };
        if is_write || is_reboot {
            self.maybe_crash(who);
        }
        // A write may succeed and still report a failure.
        if is_write && self.goes_wrong() {
            return false;
        }
        for key in objects {
            self.read(who, key)(self);
        }
        let (now, Some(response)) = (self.now, result) else { return false };
        if let (Some(response), Some(replica)) = (response, self.alive(who)) {
            replica.view.absorb(response, now);
        }
        true
    }
}
