//! Watches that outlast errors.

use std::fmt::Display;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client};
use tracing::{error, warn};

use super::{Kind, status_code};
use crate::model::time::Period;

/// Long, since every agent has four of these; short enough that a dead connection is noticed in two minutes.
const WATCH_SECONDS: u32 = 120;

/// The object each time it changes, and `None` when it is found not to exist.
pub fn object<K: Kind>(client: &Client, name: &str) -> BoxStream<'static, Option<K>> {
    let config = watcher::Config::default().fields(&format!("metadata.name={name}")).timeout(WATCH_SECONDS);
    let events = retrying(watcher(Api::<K>::all(client.clone()), config), K::plural(&()).into_owned());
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

/// A watch that logs its errors and backs off from them.
pub fn retrying<K>(
    events: impl Stream<Item = watcher::Result<Event<K>>>,
    what: impl Display,
) -> impl Stream<Item = Event<K>> {
    let mut failures = 0;
    events.filter_map(move |event| {
        let mut pause = None;
        match &event {
            // Each try at listing begins with this, so it shows no success.
            Ok(Event::Init) => {}
            Ok(_) => failures = 0,
            Err(error) => {
                failures += 1;
                pause = Some(Period::millis(250).backoff(failures).min(Period::seconds(5)));
                match error {
                    watcher::Error::InitialListFailed(error) if status_code(error) == Some(404) => {
                        error!(%what, "the CRD is missing; run `nodemend crds | kubectl apply -f -`");
                    }
                    _ => warn!(%what, %error, "watch interrupted"),
                }
            }
        }
        async move {
            if let Some(pause) = pause {
                tokio::time::sleep(pause.std()).await;
            }
            event.ok()
        }
    })
}
