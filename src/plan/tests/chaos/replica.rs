//! Two controllers that may both lead. Their views lag, their requests fail in every way, and they crash.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::{Discriminant, discriminant};

use jiff::Timestamp;

use super::Sim;
use crate::api::NodeHealthSpec;
use crate::ledger::{self, Report};
use crate::period::Period;
use crate::plan::{Change, Confirm, Eviction, Key, RebootCall, Reply, Step, Table, Version, World, Write, plan};

#[derive(Default)]
pub struct Replica {
    /// Rises with each crash. A request that is under way may still land, but its reply is lost.
    life: u32,
    up: bool,
    leading: bool,
    view: World,
    /// The state of the API server that each object in the view was read from.
    read_at: BTreeMap<Key, Version>,
    /// Each kind's watch delivers in order.
    watch_until: HashMap<Discriminant<Key>, Timestamp>,
    busy: BTreeSet<String>,
    wake_at: Option<Timestamp>,
}

fn copy(from: &World, to: &mut World, key: &Key) {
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

    pub(super) fn start(&mut self, index: usize) {
        let view = World { listening_since: self.now, ..self.store.world.clone() };
        let leading = index == 0 || !self.calm() && self.below(2) == 0;
        self.replicas[index] =
            Replica { life: self.replicas[index].life + 1, up: true, leading, view, ..Replica::default() };
        self.wake(index, self.now);
    }

    fn maybe_crash(&mut self, who: Who) {
        if self.mishap() && self.below(3) == 0 && self.alive(who).is_some() {
            self.replicas[who.0].up = false;
            let longest = if self.below(4) == 0 { 1200 } else { 20 };
            self.within(longest, move |sim| sim.start(who.0));
        }
    }

    pub(super) fn tell_watches(&mut self, key: &Key) {
        for index in 0..2 {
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
        let (mut reply, version) = (World::default(), self.store.version);
        copy(&self.store.world, &mut reply, &key);
        move |sim| {
            if let Some(replica) = sim.alive(who).filter(|replica| replica.read_at.get(&key) <= Some(&version)) {
                copy(&reply, &mut replica.view, &key);
                replica.read_at.insert(key, version);
                sim.wake(who.0, sim.now);
            }
        }
    }

    pub(super) fn receive(&mut self, node: &str, report: Report) {
        let first = self.below(2) as usize;
        let Some(index) = [first, 1 - first].into_iter().find(|index| self.replicas[*index].up) else { return };
        let facts = &self.store.world.nodes[node].value;
        let stored = self.store.world.healths.get(node).map(|health| &health.value.spec);
        let fresh = || NodeHealthSpec { node_uid: facts.uid.clone(), pool: facts.pool.clone(), ..Default::default() };
        let mut spec = stored.cloned().unwrap_or_else(fresh);
        if spec.node_uid == facts.uid {
            let heard = self.replicas[index].view.heard.entry(facts.uid.clone()).or_default();
            ledger::record(&mut spec, heard, &[report], &self.policy.alerts, self.now);
            if stored != Some(&spec) {
                self.store.change(&Key::Health(node.into()), Change::Health(spec));
            }
        }
    }

    pub(super) fn wake(&mut self, index: usize, at: Timestamp) {
        let replica = &mut self.replicas[index];
        if replica.leading && replica.wake_at.is_none_or(|planned| at < planned) {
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
        let replica = &mut self.replicas[who.0];
        replica.view.pods.clone_from(&self.store.world.pods);
        let plan = plan(&self.policy, &replica.view, self.now);
        for step in plan.steps {
            let (lane, confirm) = match &step {
                Step::Write(write) => (format!("{:?}", write.key), write.confirm.clone()),
                Step::Evict { uid, confirm, .. } => (uid.clone(), confirm.clone()),
                Step::AskAlertmanager => unreachable!("the policy names no Alertmanager"),
            };
            if self.replicas[who.0].busy.insert(lane.clone()) {
                self.soon(move |sim| sim.confirm(who, lane, confirm, step));
            }
        }
        if let Some(at) = plan.wake_at {
            self.wake(who.0, at);
        }
    }

    fn confirm(&mut self, who: Who, lane: String, confirm: Confirm, step: Step) {
        let go = self.alive(who).is_some() && self.store.confirms(&confirm);
        confirm.into_iter().for_each(|(key, _)| self.read(who, key)(self));
        self.soon(move |sim| {
            match step {
                Step::Write(write) if go => sim.commit(who, *write),
                Step::Evict { uid, .. } if go => {
                    let eviction = Eviction { at: sim.now, refusal: sim.evict(uid.clone()) };
                    sim.alive(who).map(|replica| replica.view.evictions.insert(uid, eviction));
                }
                _ => {}
            }
            sim.alive(who).map(|replica| replica.busy.remove(&lane));
            sim.wake(who.0, sim.now + Period::millis(1));
        });
    }

    fn commit(&mut self, who: Who, write: Write) {
        let written = !self.mishap() && self.store.write(&write);
        self.maybe_crash(who);
        // A write may succeed and still report a failure.
        if !self.mishap() && self.alive(who).is_some() {
            self.read(who, write.key)(self);
            if let Some(call) = write.then.filter(|_| written) {
                self.call(who, call);
            }
        }
    }

    fn call(&mut self, who: Who, RebootCall { sent_at, target, .. }: RebootCall) {
        self.check_reboot(&target);
        let reply = Reply { sent_at, outcome: self.ask_for_reboot(&target), message: String::new() };
        self.maybe_crash(who);
        self.soon(move |sim| {
            sim.alive(who).map(|replica| replica.view.replies.insert(target.node, reply));
            sim.wake(who.0, sim.now);
        });
    }
}
