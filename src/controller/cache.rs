//! Holds the snapshot, and takes into it the watches' events and the replies to this replica's own requests.

#[cfg(test)]
mod tests;

use std::any::TypeId;
use std::borrow::Borrow;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use kube::api::ListParams;
use kube::{Api, Resource, ResourceExt};
use tracing::warn;

use super::Context;
use super::problems::Problems;
use super::unlisted::Unlisted;
use super::wake_agents::Changes;
use crate::api::{CLUSTER, IgnoredAlert, NodeHealth, NodeRepair, Problem, RepairCluster, RepairPool, RepairRequest};
use crate::k8s::watch::Event;
use crate::k8s::write::Sink;
use crate::k8s::{self, Decoded, Kind, NodeObject, timed};
use crate::model::{NodeName, Table, Version, Versioned};
use crate::plan::replica::HandOver;
use crate::plan::{Findings, Index, Key, NodeRequest, Resting, Snapshot};
use crate::policy::Policy;
use crate::signals::intake::{Addresses, IgnoredAlerts};
use crate::signals::silence::LastAnswers;

/// The kinds that must have been listed before anything is planned. Requests are not among them.
const KINDS: usize = 5;

pub struct Cache {
    pub policy: Arc<Policy>,
    pub snapshot: Snapshot,
    pub index: Index,
    pub addresses: Addresses,
    /// From the last plan; empty on a replica that does not lead.
    pub findings: Findings,
    /// The node that this replica's pod was seen on.
    pub own_node: Option<NodeName>,
    /// The last trouble of that node for which this replica gave up the Lease.
    pub offered_for: Option<HandOver>,
    pub problems: Problems,
    pub last_answers: LastAnswers,
    /// `alerts.prometheus` has been seen to hold series of this cluster.
    pub prometheus_has_series: bool,
    pub ignored: IgnoredAlerts,
    /// Those that the `RepairCluster` lists, which other replicas may have received.
    pub published_ignored: Vec<IgnoredAlert>,
    /// What the `RepairCluster` says, which is not always what this replica would publish.
    pub published_agent_policy: String,
    /// Those that agents may have to be told of.
    pub changes: Changes,
    /// For each kind that has been listed, the newest version that its watch has delivered.
    watched: HashMap<TypeId, Version>,
    /// The nodes were read under an earlier policy.
    nodes_outdated: bool,
}

/// How far a watch has come with its list. A relist updates the table in place.
pub struct Listing {
    /// The one in force when the watch began.
    policy: Arc<Policy>,
    unlisted: Unlisted,
    /// Those that it has shown and that cannot be decoded.
    unreadable: BTreeSet<Key>,
    newest: Version,
}

impl Listing {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self { policy, unlisted: Unlisted::default(), unreadable: BTreeSet::new(), newest: 0 }
    }
}

impl Cache {
    pub fn new(policy: Policy) -> Self {
        let (snapshot, index, addresses, findings, own_node, offered_for, watched) = Default::default();
        Self {
            policy: Arc::new(policy),
            snapshot,
            index,
            addresses,
            findings,
            own_node,
            offered_for,
            problems: Problems::default(),
            last_answers: LastAnswers::default(),
            prometheus_has_series: false,
            ignored: IgnoredAlerts::default(),
            published_ignored: Vec::new(),
            published_agent_policy: String::new(),
            changes: Changes::default(),
            watched,
            nodes_outdated: false,
        }
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.findings.resting = Resting::default();
        if policy.alerts.prometheus != self.policy.alerts.prometheus {
            self.snapshot.listed_by_prometheus = Default::default();
            self.problems.prometheus = None;
            self.prometheus_has_series = false;
        }
        (self.policy, self.nodes_outdated) = (Arc::new(policy), true);
        self.snapshot.lookups.clear();
    }

    pub fn ready(&self) -> bool {
        let needed = self.watched.keys().filter(|kind| **kind != TypeId::of::<RepairRequest>());
        needed.count() == KINDS && !self.snapshot.version.is_empty()
    }

    /// A new pool has nodes a moment before it has an object.
    pub fn has_pool(&self, pool: &str) -> bool {
        self.snapshot.pool(pool).is_some() || self.index.pools.contains_key(pool)
    }

    pub fn problems(&self) -> Vec<Problem> {
        self.problems.all(&self.snapshot)
    }

    pub fn fit_to_plan(&self) -> bool {
        self.ready() && !self.nodes_outdated && self.problems.blindness().is_none()
    }

    /// Takes an event of a watch. Returns whether the planner has anything new to see.
    pub fn follow<K: Kind>(&mut self, event: Event<K>, listing: &mut Listing) -> bool {
        let Listing { policy, unlisted, unreadable, newest } = listing;
        match event {
            Event::Watching => {
                let was_blind = self.problems.blindness().is_some();
                self.problems.note_read(&K::plural(&()), Ok(()));
                was_blind
            }
            Event::Failed(error) => {
                self.problems.note_read(&K::plural(&()), Err(error));
                false
            }
            Event::Listing => {
                unreadable.clear();
                *unlisted = Unlisted::all_of(K::table(&mut self.snapshot));
                *newest = 0;
                false
            }
            Event::Listed(object) => {
                *newest = k8s::version(object.meta()).max(*newest);
                unlisted.tick_off(&object.name_any());
                if matches!(object, Decoded::Broken { .. }) {
                    unreadable.insert(K::key(&object.name_any()));
                }
                self.put(object);
                false
            }
            Event::ListDone => {
                self.snapshot.unreadable.retain(|key, _| *key != K::key(key.name()) || unreadable.contains(key));
                self.remove_unlisted::<K>(&std::mem::take(unlisted));
                self.nodes_outdated &= !(is::<K, NodeObject>() && Arc::ptr_eq(policy, &self.policy));
                self.watched.insert(TypeId::of::<K>(), *newest);
                true
            }
            Event::Changed(object) => {
                self.watched.insert(TypeId::of::<K>(), k8s::version(object.meta()));
                self.is_news(&object) && self.put(object)
            }
            Event::Deleted(object) => {
                let (name, version) = (object.name_any(), k8s::version(object.meta()));
                self.watched.insert(TypeId::of::<K>(), version);
                let recreated =
                    K::table(&mut self.snapshot).get(name.as_str()).is_some_and(|stored| stored.version > version);
                !recreated && self.remove::<K>(&name)
            }
        }
    }

    /// Returns whether the planner has anything new to see.
    fn put<K: Kind>(&mut self, object: Decoded<K>) -> bool {
        let (name, version) = (object.name_any(), k8s::version(object.meta()));
        let object = match object.into_result() {
            Ok(object) => object,
            // Only one `RepairCluster` counts.
            Err(_) if K::key(&name).name() != name => return self.remove::<K>(&name),
            Err(error) => {
                let key = K::key(&name);
                if self.snapshot.unreadable.get(&key) != Some(&error) {
                    warn!(object = %key, error, "an object cannot be read, so it is left alone");
                }
                self.remove::<K>(&name);
                self.snapshot.unreadable.insert(key, error);
                return true;
            }
        };
        self.forget_unreadable::<K>(&name);
        let table = K::table(&mut self.snapshot);
        let before = table.get(name.as_str()).map(|stored| &stored.value);
        let value = object.facts(&self.policy, before);
        // To replace everything with an equal copy at each list would leave the heap full of holes.
        if let Some(stored) = table.get_mut(name.as_str()).filter(|stored| stored.value == value) {
            stored.version = version;
            // A repair waits for particular versions of its Node.
            return self.snapshot.healths.get(name.as_str()).is_some_and(|health| health.value.spec.repair.is_some());
        }
        self.change::<K, _>(&name, |table| table.insert(name.clone().into(), Box::new(Versioned { version, value })));
        self.tidy::<K>(&name);
        true
    }

    fn remove<K: Kind>(&mut self, name: &str) -> bool {
        let removed = self.change::<K, _>(name, |table| table.remove(name)).is_some();
        self.tidy::<K>(name);
        self.forget_unreadable::<K>(name) || removed
    }

    /// An object that a reply has shown in another version since the list began may be newer than the list, and stays.
    fn remove_unlisted<K: Kind>(&mut self, unlisted: &Unlisted) {
        let stored = K::table(&mut self.snapshot).iter().map(|(name, it)| (Borrow::<str>::borrow(name), it.version));
        let gone = stored.filter(|(name, version)| unlisted.version_of(name) == Some(*version));
        for name in gone.map(|(name, _)| name.to_owned()).collect::<Vec<_>>() {
            self.remove::<K>(&name);
        }
    }

    /// Returns whether the object had been unreadable.
    fn forget_unreadable<K: Kind>(&mut self, name: &str) -> bool {
        let key = K::key(name);
        key.name() == name && self.snapshot.unreadable.remove(&key).is_some()
    }

    /// Every change to what a table holds goes through here, which keeps the index true.
    fn change<K: Kind, R>(&mut self, name: &str, change: impl FnOnce(&mut Table<K::Name, K::Facts>) -> R) -> R {
        if is::<K, NodeRepair>() {
            let before = self.snapshot.records.get(name).map(|record| record.value.last_change());
            let result = change(K::table(&mut self.snapshot));
            self.index.enter_record(&self.snapshot, name, before);
            return result;
        }
        self.index.forget(&self.snapshot, name);
        let result = change(K::table(&mut self.snapshot));
        self.index.enter(&self.snapshot, name);
        if is::<K, RepairRequest>() {
            self.index.enter_request(&self.snapshot, name);
        }
        result
    }

    /// Drops what was derived from an object that has changed.
    fn tidy<K: Kind>(&mut self, name: &str) {
        let key = K::key(name);
        self.findings.resting.note_change(&key);
        match key {
            Key::Node(_) | Key::Health(_) => self.changes.note_node(name),
            Key::Pool(_) | Key::Cluster => self.changes.shared = true,
            Key::Record(_) | Key::Request(_) => {}
        }
        if is::<K, NodeObject>() {
            self.addresses = Addresses::default();
        } else if is::<K, RepairRequest>() {
            let Snapshot { requests, selections, .. } = &mut self.snapshot;
            let is_new = |request: &NodeRequest| request.status.updated_at.is_none();
            selections.retain(|uid, _| requests.values().any(|it| it.value.uid == *uid && is_new(&it.value)));
        } else if is::<K, NodeHealth>() {
            let spec = self.snapshot.healths.get(name).map(|health| &health.value.spec);
            if spec.is_none_or(|spec| spec.alerts.iter().all(|alert| alert.ends_at.is_some())) {
                self.snapshot.heard.remove(name);
            }
            if spec.is_none_or(|spec| spec.repair.is_none()) {
                self.snapshot.replies.remove(name);
                self.snapshot.hook_replies.remove(name);
                self.snapshot.local_volumes.remove(name);
                self.snapshot.turned_away.remove(name);
            }
            let request_waits = spec.and_then(|spec| spec.requests.as_ref()?.reason).is_some();
            if !request_waits && spec.is_none_or(|spec| spec.repair.is_none() && spec.faults.is_empty()) {
                self.snapshot.lookups.remove(name);
            }
        }
    }

    fn is_news<K: Kind>(&mut self, object: &Decoded<K>) -> bool {
        let known = K::table(&mut self.snapshot).get(object.name_any().as_str()).map(|stored| stored.version);
        known < Some(k8s::version(object.meta()))
    }
}

fn is<A: 'static, B: 'static>() -> bool {
    TypeId::of::<A>() == TypeId::of::<B>()
}

impl Sink for Context {
    fn absorb<K: Kind>(&self, object: K) {
        self.take_reply(Decoded::Whole(object));
    }
}

impl Context {
    /// Takes in the reply to a request, unless the watch is already past it: the object may be gone by now.
    fn take_reply<K: Kind>(&self, object: Decoded<K>) {
        let mut cache = self.cache();
        let ahead = cache.watched.get(&TypeId::of::<K>()) < Some(&k8s::version(object.meta()));
        if ahead && cache.is_news(&object) && cache.put(object) {
            self.wake.notify_one();
        }
    }

    /// Reads an object afresh, and returns its version.
    pub(super) async fn refresh(&self, key: &Key) -> kube::Result<Option<Version>> {
        match key {
            Key::Node(name) => self.reread::<NodeObject>(name).await,
            Key::Health(name) => self.reread::<NodeHealth>(name).await,
            Key::Pool(name) => self.reread::<RepairPool>(name).await,
            Key::Cluster => self.reread::<RepairCluster>(CLUSTER).await,
            Key::Record(name) => self.reread::<NodeRepair>(name).await,
            Key::Request(name) => self.reread_request(name).await,
        }
    }

    /// A request can be large and seldom changes, so its version is read first. A list is as fresh as a get, and an API
    /// server with a recent etcd answers it from its cache, while for a get it would decode the whole object.
    async fn reread_request(&self, name: &str) -> kube::Result<Option<Version>> {
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let version = match timed(Api::<RepairRequest>::all(self.client.clone()).list_metadata(&named)).await {
            // The CRD has been deleted, and the request with it.
            Err(error) if k8s::status_code(&error) == Some(404) => None,
            listed => listed?.items.first().map(|found| k8s::version(&found.metadata)),
        };
        if version == self.cache().snapshot.version_of(&Key::Request(name.into())) {
            return Ok(version);
        }
        self.reread::<RepairRequest>(name).await
    }

    async fn reread<K: Kind>(&self, name: &str) -> kube::Result<Option<Version>> {
        let version_in = |cache: &mut Cache| K::table(&mut cache.snapshot).get(name).map(|stored| stored.version);
        let before = version_in(&mut self.cache());
        let Some(object) = timed(Api::<Decoded<K>>::all(self.client.clone()).get_opt(name)).await? else {
            let mut cache = self.cache();
            if version_in(&mut cache) == before && cache.remove::<K>(name) {
                self.wake.notify_one();
            }
            return Ok(None);
        };
        let version = k8s::version(object.meta());
        self.take_reply(object);
        Ok(Some(version))
    }
}
