//! The inputs of one call of the planner, and its clock.

use std::cell::Cell;
use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Change, Effect, Event, Health, Index, Key, NodeView, Preconditions, Snapshot, SpentJob, Write};
use crate::api::{BreakerState, NodeHealthSpec, Slot};
use crate::model::{NodeName, PoolName, ProviderRequest};
use crate::policy::Policy;

pub struct PlanContext<'a> {
    pub policy: &'a Policy,
    pub snapshot: &'a Snapshot,
    pub index: &'a Index,
    pub now: Timestamp,
    /// The breaker's state as of this call. It may not be stored yet.
    pub breaker: BreakerState,
    /// Every stored slot.
    pub claims: Vec<&'a Slot>,
    /// The nodes that are stored as holding a slot, or a place among a pool's cordoned nodes.
    pub claimants: BTreeSet<&'a NodeName>,
    /// What is kept of the machines whose Node is gone.
    pub absent: Vec<&'a NodeHealthSpec>,
    /// Whether a later pass will ask which nodes it may leave out.
    pub finds_resting_nodes: bool,
    wake_at: Cell<Option<Timestamp>>,
}

/// Something that the planner has to look at.
pub enum Subject<'a> {
    Node(NodeView<'a>),
    /// A `NodeHealth` whose Node was deleted. Another Node may have its name by now.
    Deleted(&'a NodeName, &'a Health),
}

/// What goes with a write. [`Write`] explains each part.
#[derive(Default)]
pub struct WriteOptions {
    pub confirm: BTreeSet<Key>,
    pub events: Vec<Event>,
    pub then: Option<Box<ProviderRequest>>,
}

impl WriteOptions {
    pub fn confirming(key: Key) -> Self {
        Self { confirm: [key].into(), ..Self::default() }
    }
}

impl<'a> PlanContext<'a> {
    pub fn new(policy: &'a Policy, snapshot: &'a Snapshot, index: &'a Index, now: Timestamp) -> Self {
        let pool_slots = snapshot.pools.values().flat_map(|pool| pool.value.slots());
        let cluster_slots = snapshot.cluster().into_iter().flat_map(|cluster| &cluster.slots);
        let claims: Vec<_> = pool_slots.chain(cluster_slots).collect();
        let cordoned = snapshot.pools.values().flat_map(|pool| &pool.value.cordoned);
        Self {
            policy,
            snapshot,
            index,
            now,
            breaker: snapshot.cluster().map(|cluster| cluster.breaker.clone()).unwrap_or_default(),
            claimants: claims.iter().map(|slot| &slot.node).chain(cordoned).collect(),
            claims,
            absent: index.absent.iter().map(|name| &snapshot.healths[name].value.spec).collect(),
            finds_resting_nodes: false,
            wake_at: Cell::new(None),
        }
    }

    pub fn subjects(&'a self) -> impl Iterator<Item = Subject<'a>> {
        self.names_of_subjects().filter_map(|name| self.subject(name))
    }

    pub fn names_of_subjects(&self) -> impl Iterator<Item = &NodeName> {
        let only_claimed = self.claimants.iter().copied().filter(|name| !self.index.busy.contains(*name));
        self.index.busy.iter().chain(only_claimed)
    }

    /// Whether [`Self::subjects`] includes the node.
    pub fn is_subject(&self, name: &NodeName) -> bool {
        self.index.busy.contains(name) || self.claimants.contains(name)
    }

    /// `None` if there is no such node, or if it cannot be read.
    pub fn subject(&'a self, name: &'a NodeName) -> Option<Subject<'a>> {
        let health = self.snapshot.healths.get(name).map(|health| &health.value);
        match self.snapshot.nodes.get(name) {
            _ if self.snapshot.is_unreadable(name) => None,
            Some(node) if health.is_none_or(|health| health.spec.node_uid == node.value.uid) => {
                Some(Subject::Node(NodeView::new(self, name, node, health)))
            }
            _ => Some(Subject::Deleted(name, health?)),
        }
    }

    pub fn pool_size(&self, pool: &PoolName) -> usize {
        self.index.pools.get(pool).copied().unwrap_or(0)
    }

    /// Whether `deadline` has come. If not, the planner asks to be woken then, so it cannot sleep through a deadline.
    pub fn due(&self, deadline: Timestamp) -> bool {
        if self.now < deadline {
            self.wake_at.set(Some(self.wake_at.get().map_or(deadline, |at| at.min(deadline))));
        }
        self.now >= deadline
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.wake_at.get()
    }

    /// Does the work, and also returns the first deadline that it has asked to be woken for.
    pub fn with_its_deadline<T>(&self, work: impl FnOnce() -> T) -> (T, Option<Timestamp>) {
        let of_others = self.wake_at.take();
        let (result, its_own) = (work(), self.wake_at.get());
        self.wake_at.set(of_others.into_iter().chain(its_own).min());
        (result, its_own)
    }

    pub fn stored_breaker(&self) -> Option<&'a BreakerState> {
        self.snapshot.cluster().map(|cluster| &cluster.breaker)
    }

    /// The versions that these objects have in the snapshot.
    pub fn as_seen(&self, keys: impl IntoIterator<Item = Key>) -> Preconditions {
        keys.into_iter().map(|key| (key.clone(), self.snapshot.version_of(&key))).collect()
    }

    /// A write that succeeds only if the object is still as the snapshot has it.
    pub fn write(&self, key: Key, change: Change, options: WriteOptions) -> Effect {
        let WriteOptions { confirm, events, then } = options;
        let version = self.snapshot.version_of(&key);
        let spent_jobs = self.jobs_spent_by(&key, &change);
        let confirm = self.as_seen(confirm);
        Effect::Write(Box::new(Write { key, version, change, confirm, events, then, spent_jobs }))
    }

    /// When a repair is forgotten, all its Jobs are deleted once more, in case a crash came before an earlier deletion.
    fn jobs_spent_by(&self, key: &Key, change: &Change) -> Vec<SpentJob> {
        let (Key::Health(node), Change::Health(spec)) = (key, change) else { return Vec::new() };
        let stored = self.snapshot.healths.get(node).and_then(|health| health.value.spec.repair.as_ref());
        let (repair, jobs) = match (stored, &spec.repair) {
            (Some(old), Some(new)) if old.id == new.id => (new, &new.spent_jobs() - &old.spent_jobs()),
            (Some(old), _) => (old, old.jobs()),
            (None, _) => return Vec::new(),
        };
        jobs.into_iter().map(|name| SpentJob::of(repair, name)).collect()
    }
}
