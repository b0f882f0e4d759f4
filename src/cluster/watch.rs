//! Follows one object.

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client};

use crate::cluster::{self, Kind};

/// Long, since every agent has four of these; short enough that a dead connection is noticed in two minutes.
const WATCH_SECONDS: u32 = 120;

/// The object each time it changes, and `None` when it is found not to exist.
pub fn object<K: Kind>(client: &Client, name: &str) -> BoxStream<'static, Option<K>> {
    let config = watcher::Config::default().fields(&format!("metadata.name={name}")).timeout(WATCH_SECONDS);
    let events = cluster::retrying(watcher(Api::<K>::all(client.clone()), config), K::plural(&()).into_owned());
    let mut listed = None;
    let changes = events.filter_map(move |event| {
        std::future::ready(match event {
            Event::Init => listed.take().and(None),
            Event::InitApply(object) => listed.replace(object).and(None),
            Event::InitDone => Some(listed.take()),
            Event::Apply(object) => Some(Some(object)),
            Event::Delete(_) => Some(None),
        })
    });
    changes.boxed()
}
