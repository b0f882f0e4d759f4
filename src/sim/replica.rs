//! Two controllers that may both lead. By mishap their views lag, their requests fail in every way, and they crash.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::{Discriminant, discriminant};

use jiff::Timestamp;

use super::{Seen, Sim};
use crate::api::NodeHealthSpec;
use crate::model::time::Period;
use crate::model::{LookupError, OperationStatus, Outcome, Table, Version};
use crate::plan::{self, AlertmanagerView, Change, Eviction, Key, Request, SerialKey, Snapshot};
use crate::signals::ledger::{self, Report};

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
    wake_at: Option<Timestamp>,
}

fn copy(from: &Snapshot, to: &mut Snapshot, key: &Key) {
    fn entry<T: Clone>(from: &Table<T>, to: &mut Table<T>, name: &str) {
        to.remove(name);
        to.extend(from.get(name).map(|stored| (name.into(), stored.clone())));
    }
    match key {
        Key::Node(name) => entry(&from.nodes, &mut to.nodes, name),
        Key::Health(name) => entry(&from.healths, &mut to.healths, name),
        Key::Pool(name) => entry(&from.pools, &mut to.pools, name),
        Key::Cluster => entry(&from.clusters, &mut to.clusters, key.name()),
        Key::Record(name) => entry(&from.records, &mut to.records, name),
    }
}

/// A replica, in one of its lives.
type Who = (usize, u32);

impl Sim {
    fn alive(&mut self, (index, life): Who) -> Option<&mut Replica> {
        Some(&mut self.replicas[index]).filter(|replica| replica.up && replica.life == life)
    }

    pub(super) fn start_replica(&mut self, index: usize) {
        let view = Snapshot { listening_since: self.now, ..self.store.snapshot.clone() };
        let leading = index == 0 || self.mishaps > 0 && self.below(2) == 0;
        self.replicas[index] =
            Replica { life: self.replicas[index].life + 1, up: true, leading, view, ..Replica::default() };
        self.wake(index, self.now);
    }

    fn maybe_crash(&mut self, who: Who) {
        if self.mishap() && self.below(3) == 0 && self.alive(who).is_some() {
            self.replicas[who.0].up = false;
            let longest = if self.below(4) == 0 { 1200 } else { 20 };
            self.within(longest, move |sim| sim.start_replica(who.0));
        }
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
                copy(&reply, &mut replica.view, &key);
                replica.read_at.insert(key, version);
                sim.wake(who.0, sim.now);
            } else {
                replica.read_at.insert(key, version);
            }
        }
    }

    /// A replica's webhook. It retries a write that loses a race, so it is modelled as reading the truth.
    pub(super) fn receive(&mut self, node: &str, report: Report) {
        let first = self.below(2) as usize;
        let Some(index) = [first, 1 - first].into_iter().find(|index| self.replicas[*index].up) else { return };
        let Some(facts) = self.store.snapshot.nodes.get(node).map(|node| &node.value) else { return };
        let stored = self.store.snapshot.healths.get(node).map(|health| &health.value.spec);
        let mut spec = stored.cloned().unwrap_or_else(|| NodeHealthSpec::blank(facts));
        if spec.node_uid == facts.uid && self.policy.pool(&facts.pool).fault(&report.fault).is_some() {
            let heard = self.replicas[index].view.heard.entry(facts.uid.clone()).or_default();
            ledger::record(&mut spec, heard, &[report], &self.policy.alerts, self.now);
            let awaited = spec.awaits_witness();
            if stored != Some(&spec) {
                self.store.change(&Key::Health(node.into()), Change::Health(spec));
            } else if awaited {
                self.wake(index, self.now);
            }
        }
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
                    sim.think(who);
                }
            });
        }
    }

    fn think(&mut self, who: Who) {
        let (replica, pods) = (&mut self.replicas[who.0], &mut self.store.snapshot.pods);
        let planner = if replica.leading { plan::plan } else { plan::follow };
        // Pods are seen as they are, with no lag.
        std::mem::swap(&mut replica.view.pods, pods);
        let plan = planner(&self.policy, &replica.view, self.now);
        std::mem::swap(&mut replica.view.pods, pods);
        for step in plan.effects {
            let lane = step.serial_key();
            if self.replicas[who.0].busy.insert(lane.clone()) {
                self.carry_on(who, lane, step.requests().into_iter(), true);
            }
        }
        if let Some(at) = plan.wake_at {
            self.wake(who.0, at);
        }
    }

    /// Sends the step's next request. One that has been sent lands even if its sender crashes.
    fn carry_on(&mut self, who: Who, lane: SerialKey, mut requests: std::vec::IntoIter<Request>, all_well: bool) {
        let Some(replica) = self.alive(who) else { return };
        let Some(request) = requests.next().filter(|_| all_well) else {
            replica.busy.remove(&lane);
            return self.wake(who.0, self.now + Period::millis(1));
        };
        match request {
            Request::Confirm(confirm) if confirm.is_empty() => self.carry_on(who, lane, requests, true),
            Request::Publish(event) => {
                self.seen.push(Seen::Published(event));
                self.carry_on(who, lane, requests, true);
            }
            request => self.soon(move |sim| {
                let all_well = sim.land(who, request);
                sim.carry_on(who, lane, requests, all_well);
            }),
        }
    }

    /// Returns whether the replica learns that the request has succeeded.
    fn land(&mut self, who: Who, request: Request) -> bool {
        let now = self.now;
        match request {
            Request::Confirm(confirm) => {
                confirm.iter().for_each(|(key, _)| self.read(who, key.clone())(self));
                return self.store.confirms(&confirm);
            }
            Request::Write { key, version, change } => {
                let written = !self.mishap() && self.store.write(&key, version, &change);
                self.maybe_crash(who);
                // A write may succeed and still report a failure.
                let answered = !self.mishap();
                if answered {
                    self.read(who, key)(self);
                }
                return written && answered;
            }
            Request::Reboot(call) => {
                let answer = OperationStatus::new(self.ask_for_reboot(&call), "");
                self.maybe_crash(who);
                self.alive(who)
                    .into_iter()
                    .for_each(|replica| replica.view.note_answer((*call).clone(), answer.clone(), now));
            }
            Request::AskCloud(call) if call.is_lookup() => {
                let instance = if self.mishap() {
                    Err(LookupError::Other("no reply".into()))
                } else {
                    Ok(call.target.node.clone())
                };
                self.replicas[who.0].view.note_lookup(*call, instance, now);
            }
            Request::AskCloud(call) => {
                let down = self.machines.get(&call.target.node).is_some_and(|machine| machine.down);
                let outcome = if down { Outcome::Accepted } else { call.attempt.outcome };
                self.replicas[who.0].view.note_answer(*call, OperationStatus::new(outcome, ""), now);
            }
            Request::Evict { uid, .. } => {
                let eviction = Eviction { at: now, refusal: self.evict(&uid) };
                self.alive(who).map(|replica| replica.view.evictions.insert(uid, eviction));
            }
            Request::AskAlertmanager => {
                self.replicas[who.0].view.alertmanager = Some(AlertmanagerView { at: now, ..Default::default() });
            }
            Request::Publish(_) => {}
        }
        true
    }
}
