//! The planner: a pure function from the policy, a snapshot and the time to the next steps.
//!
//! It keeps nothing between calls. It assumes only that each write is a compare-and-swap, so it stays safe when the
//! snapshot is stale, when a write is lost, and when two controllers run it at once.

mod breaker;
mod call;
mod case;
mod cleanup;
mod cloud;
mod drain;
pub mod explain;
mod faults;
pub mod gates;
mod index;
mod marks;
mod queue;
mod reboot;
mod records;
mod repair;
mod restart;
pub mod silence;
mod slots;
mod step;
#[cfg(test)]
mod tests;
mod verify;
pub mod version;
mod witness;
mod world;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use jiff::Timestamp;

use self::case::Case;
pub use self::cleanup::clean_up;
pub use self::index::Index;
use self::slots::Slots;
pub use self::{call::*, step::*, world::*};
use crate::api::{BreakerState, Slot};
use crate::config::Policy;
use crate::ledger;

pub fn plan(policy: &Policy, world: &World, now: Timestamp) -> Plan {
    plan_indexed(policy, world, &Index::of(policy, world), now)
}

pub fn plan_indexed(policy: &Policy, world: &World, index: &Index, now: Timestamp) -> Plan {
    let pass = Pass::new(policy, world, now);
    let mut cases = pass.open_cases(index);
    cases.iter_mut().for_each(Case::list_faults);
    let breaker = breaker::assess(&pass, &cases);
    let mut slots = Slots::reconcile(&pass, &cases, index.pools.keys().map(String::as_str), breaker.clone());
    cases.iter_mut().for_each(|case| case.advance(&breaker));
    queue::serve(&mut cases, &mut slots, &breaker);

    let faults = cases.into_iter().flat_map(Case::close).collect();
    slots.write();
    records::prune(&pass, index);
    Plan {
        steps: pass.steps.into_inner(),
        faults,
        watch_pods: pass.watch_pods.into_inner(),
        wake_at: pass.wake_at.get(),
    }
}

/// The plan of a replica that does not lead: it only answers the leader's requests for a witness.
pub fn follow(policy: &Policy, world: &World, now: Timestamp) -> Plan {
    let asked = world.healths.iter().filter(|(_, health)| health.value.spec.ask.is_some());
    let answers = asked.filter_map(|(name, stored)| {
        let Stored { version, value } = &**stored;
        let heard = world.heard.get(&value.spec.node_uid)?;
        let mut spec = value.spec.clone();
        ledger::renew(&mut spec, heard, &policy.alerts, now);
        (spec != value.spec).then(|| Write::plain(Key::Health(name.clone()), Some(*version), Change::Health(spec)))
    });
    Plan { steps: answers.map(|write| Step::Write(Box::new(write))).collect(), ..Plan::default() }
}

/// The inputs of one call, and the output so far.
struct Pass<'a> {
    policy: &'a Policy,
    world: &'a World,
    now: Timestamp,
    /// Every stored slot.
    claims: Vec<&'a Slot>,
    wake_at: Cell<Option<Timestamp>>,
    steps: RefCell<Vec<Step>>,
    watch_pods: RefCell<BTreeSet<String>>,
}

impl<'a> Pass<'a> {
    fn new(policy: &'a Policy, world: &'a World, now: Timestamp) -> Self {
        let pool_slots = world.pools.values().flat_map(|pool| &pool.value.slot);
        let claims = pool_slots.chain(world.cluster().into_iter().flat_map(|cluster| &cluster.slots)).collect();
        let (wake_at, steps, watch_pods) = Default::default();
        Self { policy, world, now, claims, wake_at, steps, watch_pods }
    }

    /// The nodes that need thought. What is left of a deleted node is wound up here.
    fn open_cases(&'a self, index: &'a Index) -> Vec<Case<'a>> {
        let claimed = self.claims.iter().map(|slot| &slot.node);
        let mut names: Vec<_> = index.busy.iter().chain(claimed).collect();
        names.sort();
        names.dedup();
        let mut cases = Vec::with_capacity(names.len());
        for name in names {
            match (self.world.nodes.get(name), self.world.healths.get(name)) {
                (Some(node), health) if health.is_none_or(|health| health.value.spec.node_uid == node.value.uid) => {
                    cases.push(Case::open(self, name, node, health.map(Box::as_ref)));
                }
                (_, Some(health)) => repair::node_gone(self, name, health),
                (_, None) => {}
            }
        }
        cases
    }

    /// Whether `deadline` has come. If not, the planner asks to be woken then, so no deadline can be slept through.
    fn due(&self, deadline: Timestamp) -> bool {
        if self.now < deadline {
            self.wake_at.set(Some(self.wake_at.get().map_or(deadline, |at| at.min(deadline))));
        }
        self.now >= deadline
    }

    /// The node's pods, once they have been read.
    fn pods(&self, node: &str) -> Option<&'a [Pod]> {
        self.watch_pods.borrow_mut().insert(node.into());
        self.world.pods.get(node).map(Vec::as_slice)
    }

    fn push(&self, step: Step) {
        self.steps.borrow_mut().push(step);
    }

    fn as_seen(&self, keys: impl IntoIterator<Item = Key>) -> Confirm {
        keys.into_iter().map(|key| (key.clone(), self.world.version_of(&key))).collect()
    }

    fn write(&self, key: Key, change: Change, extras: Extras) {
        let Extras { confirm, events, then } = extras;
        let confirm = self.as_seen(confirm);
        let version = self.world.version_of(&key);
        self.push(Step::Write(Box::new(Write { key, version, change, confirm, events, then })));
    }

    fn stored_breaker(&self) -> Option<&'a BreakerState> {
        self.world.cluster().map(|cluster| &cluster.breaker)
    }
}

/// What goes with a write; see [`Write`].
#[derive(Default)]
struct Extras {
    confirm: BTreeSet<Key>,
    events: Vec<Event>,
    then: Option<Box<Call>>,
}

impl Extras {
    fn confirming(key: Key) -> Self {
        Self { confirm: [key].into(), ..Self::default() }
    }
}

/// Why a fault goes no further in this pass.
enum Stop {
    Wait(Wait),
    /// A read or a write is under way. It takes a moment, so the stored reason stands.
    Busy,
}

impl From<Wait> for Stop {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}
