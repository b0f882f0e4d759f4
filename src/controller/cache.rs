//! The snapshot, kept current by watches and by the replies to this replica's own requests.

use std::any::TypeId;
use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, ResourceExt};
use tokio::task::JoinSet;
use tracing::warn;

use super::Shared;
use crate::api::{CLUSTER, NodeHealth, NodeRepair, RepairCluster, RepairPool};
use crate::cluster::write::Sink;
use crate::cluster::{self, Kind, NodeObject, timed};
use crate::config::Policy;
use crate::intake::Addresses;
use crate::period::Period;
use crate::plan::{FaultState, Index, Key, Stored, Table, Version, World};

const KINDS: usize = 5;
/// A watch is renewed this often, and one that stays silent for longer is taken to be dead.
pub const WATCH_SECONDS: u32 = 30;
/// The version cannot be watched, and changes with an upgrade.
const REREAD_VERSION: Duration = Duration::from_secs(300);

pub struct Cache {
    pub policy: Arc<Policy>,
    pub world: World,
    pub index: Index,
    pub addresses: Addresses,
    /// From the last plan; empty on a replica that does not lead.
    pub faults: Vec<FaultState>,
    /// The node that this replica's pod was seen on.
    pub own_node: Option<String>,
    /// The last repair of that node for which this replica gave up the Lease.
    pub offered_for: Option<String>,
    /// For each kind that has been listed, the newest version that its watch has delivered.
    watched: HashMap<TypeId, Version>,
    /// The nodes were read under an earlier policy.
    nodes_outdated: bool,
}

impl Cache {
    pub fn new(policy: Policy) -> Self {
        let (world, index, addresses, faults, own_node, offered_for, watched) = Default::default();
        Self {
            policy: Arc::new(policy),
            world,
            index,
            addresses,
            faults,
            own_node,
            offered_for,
            watched,
            nodes_outdated: false,
        }
    }

    pub fn set_policy(&mut self, policy: Policy) {
        (self.policy, self.nodes_outdated) = (Arc::new(policy), true);
        self.world.lookups.clear();
    }

    pub fn ready(&self) -> bool {
        self.watched.len() == KINDS && !self.world.version.is_empty()
    }

    pub fn fit_to_plan(&self) -> bool {
        self.ready() && !self.nodes_outdated
    }

    /// Returns whether the planner has anything new to see.
    fn put<K: Kind>(&mut self, object: K) -> bool {
        let (name, version) = (object.name_any(), cluster::version(object.meta()));
        let table = K::table(&mut self.world);
        let before = table.get(&name).map(|stored| &stored.value);
        let value = object.facts(&self.policy, before);
        let changed = before != Some(&value);
        // A repair waits for particular versions of its Node.
        let awaited = self.world.healths.get(&name).is_some_and(|health| health.value.spec.repair.is_some());
        self.change::<K, _>(&name, |table| table.insert(name.clone(), Box::new(Stored { version, value })));
        if changed {
            self.tidy::<K>(&name);
        }
        changed || awaited
    }

    fn remove<K: Kind>(&mut self, name: &str) -> bool {
        if let Some(health) = self.world.healths.get(name).filter(|_| is::<K, NodeHealth>()) {
            self.world.heard.remove(&health.value.spec.node_uid);
        }
        let removed = self.change::<K, _>(name, |table| table.remove(name)).is_some();
        self.tidy::<K>(name);
        removed
    }

    /// Every change to a table goes through here, which keeps the index true.
    fn change<K: Kind, R>(&mut self, name: &str, change: impl FnOnce(&mut Table<K::Facts>) -> R) -> R {
        self.index.forget(&self.world, name);
        let result = change(K::table(&mut self.world));
        self.index.enter(&self.policy, &self.world, name);
        result
    }

    /// Drops what was derived from an object that has changed.
    fn tidy<K: Kind>(&mut self, name: &str) {
        if is::<K, NodeObject>() {
            self.addresses = Addresses::default();
        } else if is::<K, NodeHealth>() {
            let spec = self.world.healths.get(name).map(|health| &health.value.spec);
            if let Some(spec) = spec.filter(|spec| spec.alerts.iter().all(|alert| alert.ends_at.is_some())) {
                self.world.heard.remove(&spec.node_uid);
            }
            if spec.is_none_or(|spec| spec.repair.is_none()) {
                self.world.replies.remove(name);
            }
            if spec.is_none_or(|spec| spec.repair.is_none() && spec.faults.is_empty()) {
                self.world.lookups.remove(name);
            }
        }
    }

    fn is_news<K: Kind>(&mut self, object: &K) -> bool {
        let known = K::table(&mut self.world).get(&object.name_any()).map(|stored| stored.version);
        known < Some(cluster::version(object.meta()))
    }
}

fn is<A: 'static, B: 'static>() -> bool {
    TypeId::of::<A>() == TypeId::of::<B>()
}

impl Sink for Shared {
    /// Takes in the reply to a request, unless the watch is already past it: the object may be gone by now.
    fn absorb<K: Kind>(&self, object: K) {
        let mut cache = self.cache();
        let ahead = cache.watched.get(&TypeId::of::<K>()) < Some(&cluster::version(object.meta()));
        if ahead && cache.is_news(&object) && cache.put(object) {
            self.wake.notify_one();
        }
    }
}

impl Shared {
    /// Reads an object afresh, and returns its version.
    pub(super) async fn refresh(&self, key: &Key) -> kube::Result<Option<Version>> {
        match key {
            Key::Node(name) => self.reread::<NodeObject>(name).await,
            Key::Health(name) => self.reread::<NodeHealth>(name).await,
            Key::Pool(name) => self.reread::<RepairPool>(name).await,
            Key::Cluster => self.reread::<RepairCluster>(CLUSTER).await,
            Key::Record(name) => self.reread::<NodeRepair>(name).await,
        }
    }

    async fn reread<K: Kind>(&self, name: &str) -> kube::Result<Option<Version>> {
        let version_in = |cache: &mut Cache| K::table(&mut cache.world).get(name).map(|stored| stored.version);
        let before = version_in(&mut self.cache());
        let Some(object) = timed(Api::<K>::all(self.client.clone()).get_opt(name)).await? else {
            let mut cache = self.cache();
            if version_in(&mut cache) == before && cache.remove::<K>(name) {
                self.wake.notify_one();
            }
            return Ok(None);
        };
        let version = cluster::version(object.meta());
        self.absorb(object);
        Ok(Some(version))
    }
}

pub fn spawn_watches(shared: &Arc<Shared>, tasks: &mut JoinSet<()>) {
    tasks.spawn(watch::<NodeHealth>(shared.clone()));
    tasks.spawn(watch::<NodeRepair>(shared.clone()));
    tasks.spawn(watch::<RepairPool>(shared.clone()));
    tasks.spawn(watch::<RepairCluster>(shared.clone()));
    tasks.spawn(read_version(shared.clone()));
    let shared = shared.clone();
    tasks.spawn(async move {
        loop {
            tokio::select! {
                biased;
                () = shared.reread_nodes.notified() => {}
                () = watch::<NodeObject>(shared.clone()) => {}
            }
        }
    });
}

async fn watch<K: Kind>(shared: Arc<Shared>) {
    let config = watcher::Config::default().page_size(cluster::PAGE_SIZE).timeout(WATCH_SECONDS);
    let mut events = pin!(cluster::retrying(watcher(Api::<K>::all(shared.client.clone()), config), K::plural(&())));
    // A relist updates the table in place. These are the objects that it has yet to show, with their old versions.
    let mut unlisted = BTreeMap::new();
    let mut newest = 0;
    let policy = shared.policy();
    while let Some(event) = events.next().await {
        let mut cache = shared.cache();
        let news = match event {
            Event::Init => {
                unlisted = K::table(&mut cache.world).iter().map(|(name, old)| (name.clone(), old.version)).collect();
                newest = 0;
                false
            }
            Event::InitApply(object) => {
                newest = newest.max(cluster::version(object.meta()));
                unlisted.remove(&object.name_any());
                cache.put(object);
                continue;
            }
            Event::InitDone => {
                for (name, version) in std::mem::take(&mut unlisted) {
                    if K::table(&mut cache.world).get(&name).is_some_and(|stored| stored.version == version) {
                        cache.remove::<K>(&name);
                    }
                }
                cache.nodes_outdated &= !(is::<K, NodeObject>() && Arc::ptr_eq(&policy, &cache.policy));
                cache.watched.insert(TypeId::of::<K>(), newest);
                true
            }
            Event::Apply(object) => {
                cache.watched.insert(TypeId::of::<K>(), cluster::version(object.meta()));
                cache.is_news(&object) && cache.put(object)
            }
            Event::Delete(object) => {
                let (name, version) = (object.name_any(), cluster::version(object.meta()));
                cache.watched.insert(TypeId::of::<K>(), version);
                let recreated = K::table(&mut cache.world).get(&name).is_some_and(|stored| stored.version > version);
                !recreated && cache.remove::<K>(&name)
            }
        };
        if news {
            shared.wake.notify_one();
        }
    }
}

async fn read_version(shared: Arc<Shared>) {
    let mut failures = 0;
    loop {
        let pause = match timed(shared.client.apiserver_version()).await {
            Ok(info) => {
                failures = 0;
                shared.cache().world.version =
                    if info.git_version.is_empty() { "unknown".into() } else { info.git_version };
                shared.wake.notify_one();
                REREAD_VERSION
            }
            Err(error) => {
                failures += 1;
                warn!(error = cluster::describe(&error), "cannot read the cluster's version");
                Period::millis(250).backoff(failures).std()
            }
        };
        tokio::time::sleep(pause).await;
    }
}
