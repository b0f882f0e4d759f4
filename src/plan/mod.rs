//! The planner: a pure function from the policy, a snapshot and the time to the next steps.
//!
//! It keeps nothing between calls. It assumes only that each write is a compare-and-swap, so it stays safe when the
//! snapshot is stale, when a write is lost, and when two controllers run it at once.

mod breaker;
mod case;
mod cleanup;
mod cloud;
mod drain;
mod effect;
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
mod snapshot;
#[cfg(test)]
mod tests;
mod verify;
pub mod version;
mod witness;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use jiff::Timestamp;

use self::breaker::Tally;
use self::case::Case;
pub use self::cleanup::clean_up;
pub use self::index::Index;
use self::slots::Slots;
pub use self::{effect::*, snapshot::*};
use crate::api::{BreakerState, Slot};
use crate::model::{Pod, ProviderRequest, Versioned, Wait};
use crate::policy::Policy;
use crate::signals::ledger;

pub fn plan(policy: &Policy, snapshot: &Snapshot, now: Timestamp) -> Plan {
    plan_indexed(policy, snapshot, &Index::of(policy, snapshot), now)
}

pub fn plan_indexed(policy: &Policy, snapshot: &Snapshot, index: &Index, now: Timestamp) -> Plan {
    // Each case depends on the breaker, and the breaker on all of them. It seldom changes, so it is assumed and then
    // checked. That way a case can be closed before the next is opened, and a storm's are never in memory together.
    let mut breaker = snapshot.cluster().map(|cluster| cluster.breaker.clone()).unwrap_or_default();
    loop {
        match plan_under(&breaker, Pass::new(policy, snapshot, now), index) {
            Ok(plan) => return plan,
            Err(found) => breaker = found,
        }
    }
}

/// The error is the breaker's true state, if that is not the one given.
fn plan_under(breaker: &BreakerState, pass: Pass, index: &Index) -> Result<Plan, BreakerState> {
    let (mut tally, mut involved, mut faults) = (Tally::default(), Vec::new(), Vec::with_capacity(index.busy.len()));
    for mut case in pass.open_cases(index) {
        case.list_faults();
        tally.count(&case);
        case.advance(breaker);
        if case.is_involved() { involved.push(case) } else { case.close(&mut faults) }
    }
    let found = tally.assess(&pass);
    if found != *breaker {
        return Err(found);
    }
    let mut slots = Slots::reconcile(&pass, &involved, index.pools.keys().map(String::as_str), found);
    queue::serve(&mut involved, &mut slots, breaker);
    involved.into_iter().for_each(|case| case.close(&mut faults));
    slots.write();
    records::prune(&pass, index);
    let (steps, watch_pods) = (pass.steps.into_inner(), pass.watch_pods.into_inner());
    Ok(Plan { effects: steps, faults, watch_pods, wake_at: pass.wake_at.get() })
}

/// The plan of a replica that does not lead: it only answers the leader's requests for a witness.
pub fn follow(policy: &Policy, snapshot: &Snapshot, now: Timestamp) -> Plan {
    let asked = snapshot.healths.iter().filter(|(_, health)| health.value.spec.ask.is_some());
    let answers = asked.filter_map(|(name, stored)| {
        let Versioned { version, value } = &**stored;
        let heard = snapshot.heard.get(&value.spec.node_uid)?;
        let mut spec = value.spec.clone();
        ledger::renew(&mut spec, heard, &policy.alerts, now);
        (spec != value.spec).then(|| Write::plain(Key::Health(name.clone()), Some(*version), Change::Health(spec)))
    });
    Plan { effects: answers.map(|write| Effect::Write(Box::new(write))).collect(), ..Plan::default() }
}

/// The inputs of one call, and the output so far.
struct Pass<'a> {
    policy: &'a Policy,
    snapshot: &'a Snapshot,
    now: Timestamp,
    /// Every stored slot.
    claims: Vec<&'a Slot>,
    wake_at: Cell<Option<Timestamp>>,
    steps: RefCell<Vec<Effect>>,
    watch_pods: RefCell<BTreeSet<String>>,
}

impl<'a> Pass<'a> {
    fn new(policy: &'a Policy, snapshot: &'a Snapshot, now: Timestamp) -> Self {
        let pool_slots = snapshot.pools.values().flat_map(|pool| &pool.value.slot);
        let claims = pool_slots.chain(snapshot.cluster().into_iter().flat_map(|cluster| &cluster.slots)).collect();
        let (wake_at, steps, watch_pods) = Default::default();
        Self { policy, snapshot, now, claims, wake_at, steps, watch_pods }
    }

    /// The nodes that need thought. What is left of a deleted node is wound up here.
    fn open_cases(&'a self, index: &'a Index) -> impl Iterator<Item = Case<'a>> {
        let claimed: BTreeSet<_> = self.claims.iter().map(|slot| &slot.node).collect();
        let names = index.busy.iter().chain(claimed.into_iter().filter(|name| !index.busy.contains(*name)));
        names.filter_map(|name| match (self.snapshot.nodes.get(name), self.snapshot.healths.get(name)) {
            (Some(node), health) if health.is_none_or(|health| health.value.spec.node_uid == node.value.uid) => {
                Some(Case::open(self, name, node, health.map(Box::as_ref)))
            }
            (_, health) => {
                health.inspect(|health| repair::node_gone(self, name, health));
                None
            }
        })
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
        self.snapshot.pods.get(node).map(Vec::as_slice)
    }

    fn push(&self, step: Effect) {
        self.steps.borrow_mut().push(step);
    }

    fn as_seen(&self, keys: impl IntoIterator<Item = Key>) -> Preconditions {
        keys.into_iter().map(|key| (key.clone(), self.snapshot.version_of(&key))).collect()
    }

    fn write(&self, key: Key, change: Change, options: WriteOptions) {
        let WriteOptions { confirm, events, then } = options;
        let confirm = self.as_seen(confirm);
        let version = self.snapshot.version_of(&key);
        self.push(Effect::Write(Box::new(Write { key, version, change, confirm, events, then })));
    }

    fn stored_breaker(&self) -> Option<&'a BreakerState> {
        self.snapshot.cluster().map(|cluster| &cluster.breaker)
    }
}

/// What goes with a write; see [`Write`].
#[derive(Default)]
struct WriteOptions {
    confirm: BTreeSet<Key>,
    events: Vec<Event>,
    then: Option<Box<ProviderRequest>>,
}

impl WriteOptions {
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
