//! How the agent follows the four objects that concern it, at a cost that thousands of agents can share.
//!
//! On a healthy node it holds one watch, on its own `NodeHealth`. It reads its Node, its pool and the cluster when the
//! controller says that they have changed, and seldom otherwise. It watches those three only while it is on alert.

use kube::{Api, Client};
use tokio::time::{Duration, Instant};

use super::feed::{Feed, Manner, Sighting};
use crate::api::{CLUSTER, NodeHealth, REREAD_ANNOTATION, RepairCluster, RepairPool};
use crate::k8s::{Kind, NodeObject};
use crate::model::Uid;

/// So that a probe that flickers does not open and close watches each time.
const STAY_ON_ALERT: Duration = Duration::from_secs(30);

pub enum News {
    Node(Sighting<NodeObject>),
    Health(Sighting<NodeHealth>),
    Pool(Sighting<RepairPool>),
    Cluster(Sighting<RepairCluster>),
}

/// The parts of a `NodeHealth` that change when the agent's view of the other objects may be out of date.
#[derive(PartialEq)]
struct Cue {
    node_uid: Uid,
    reread: Option<String>,
}

pub struct Link {
    client: Client,
    node: Feed<NodeObject>,
    health: Feed<NodeHealth>,
    /// The pool is known only once the Node and the policy are.
    pool: Option<Feed<RepairPool>>,
    cluster: Feed<RepairCluster>,
    on_alert_until: Option<Instant>,
    /// `None` while there is no `NodeHealth`.
    cue: Option<Cue>,
}

fn open<K: Kind>(client: &Client, name: &str, manner: Manner) -> Feed<K> {
    Feed::open(Api::all(client.clone()), name, manner)
}

impl Link {
    pub fn open(client: &Client, node: &str) -> Self {
        Self {
            client: client.clone(),
            node: open(client, node, Manner::ReadNow),
            health: open(client, node, Manner::WatchPatiently),
            pool: None,
            cluster: open(client, CLUSTER, Manner::ReadNow),
            on_alert_until: None,
            cue: None,
        }
    }

    /// Nothing is lost if the call is dropped before it returns.
    pub async fn next(&mut self) -> News {
        let next_of_pool = async {
            match &mut self.pool {
                Some(pool) => pool.next().await,
                None => std::future::pending().await,
            }
        };
        let news = tokio::select! {
            node = self.node.next() => News::Node(node),
            health = self.health.next() => News::Health(health),
            pool = next_of_pool => News::Pool(pool),
            cluster = self.cluster.next() => News::Cluster(cluster),
        };
        match &news {
            News::Health(Sighting::Present(health)) => {
                let reread = health.metadata.annotations.as_ref().and_then(|all| all.get(REREAD_ANNOTATION)).cloned();
                self.take_cue(Some(Cue { node_uid: health.spec.node_uid.clone(), reread }));
            }
            News::Health(Sighting::Absent) => self.take_cue(None),
            _ => {}
        }
        news
    }

    fn take_cue(&mut self, cue: Option<Cue>) {
        if cue != self.cue && self.on_alert_until.is_none() {
            self.follow_others(Manner::ReadNow);
        }
        self.cue = cue;
    }

    fn follow_others(&mut self, manner: Manner) {
        self.node.restart(manner);
        self.cluster.restart(manner);
        self.pool.iter_mut().for_each(|pool| pool.restart(manner));
    }

    /// Takes the name of the pool's object. Returns whether it is another pool than before.
    pub fn set_pool(&mut self, name: &str) -> bool {
        let is_new = self.pool.as_ref().is_none_or(|pool| pool.name() != name);
        if is_new {
            let manner = if self.on_alert_until.is_some() { Manner::WatchClosely } else { Manner::ReadNow };
            self.pool = Some(open(&self.client, name, manner));
        }
        is_new
    }

    /// Says whether the agent may soon have to act.
    pub fn set_alert(&mut self, is_needed: bool) {
        let was_on_alert = self.on_alert_until.is_some();
        self.on_alert_until = match self.on_alert_until {
            _ if is_needed => Some(Instant::now() + STAY_ON_ALERT),
            until => until.filter(|until| Instant::now() < *until),
        };
        match (was_on_alert, self.on_alert_until.is_some()) {
            (false, true) => {
                self.follow_others(Manner::WatchClosely);
                self.health.restart(Manner::WatchClosely);
            }
            (true, false) => {
                self.follow_others(Manner::ReadNow);
                self.health.restart(Manner::WatchPatiently);
            }
            _ => {}
        }
    }

    /// Whether some object has been asked for, and the API server has neither answered nor failed to.
    pub fn is_catching_up(&self) -> bool {
        let of_pool = self.pool.as_ref().is_some_and(Feed::is_awaited);
        of_pool || self.node.is_awaited() || self.health.is_awaited() || self.cluster.is_awaited()
    }
}
