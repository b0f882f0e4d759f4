//! Watches that outlast errors.

use std::fmt::Display;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client};
use tracing::{error, warn};

use super::{Kind, status_code};

/// Long, since every agent has four of these; short enough that a dead connection is noticed in two minutes.
const WATCH_SECONDS: u32 = 120;

/// The pauses after errors in a row. Jitter makes each up to twice as long, so the longest is five seconds.
///
/// kube's `default_backoff` does not fit. It pauses for up to a minute, and an agent that does not answer the controller
/// within 30 seconds is taken to be silent. It also starts again at each try at listing, so a list that keeps failing
/// would be repeated about once a second by every agent.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_millis(2500))
    .with_jitter()
    .without_max_times();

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
    let mut pauses = BACKOFF.build();
    events.filter_map(move |event| {
        let mut pause = None;
        match &event {
            // Each try at listing begins with this, so it shows no success.
            Ok(Event::Init) => {}
            Ok(_) => pauses = BACKOFF.build(),
            Err(error) => {
                pause = pauses.next();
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
                tokio::time::sleep(pause).await;
            }
            event.ok()
        }
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::time::Instant;

    use super::*;

    #[test]
    fn the_pauses_never_end_and_are_spread_out_below_five_seconds() {
        let longest: Vec<_> = BACKOFF.build().skip(4).take(1000).map(|pause| pause.as_millis()).collect();
        assert_eq!(longest.len(), 1000);
        assert!(longest.iter().all(|pause| (2500..=5000).contains(pause)), "{longest:?}");
        assert!(BTreeSet::from_iter(longest).len() > 100);
    }

    #[tokio::test]
    async fn a_new_try_at_listing_does_not_shorten_the_next_pause() {
        let failed_list = || [Ok(Event::<()>::Init), Err(watcher::Error::NoResourceVersion)];
        let events = failed_list().into_iter().chain(failed_list()).chain([Ok(Event::InitDone)]);
        let times: Vec<_> = retrying(futures::stream::iter(events), "things").map(|_| Instant::now()).collect().await;
        let [first_try, second_try, done] = times[..] else { panic!("{times:?}") };
        assert!(second_try - first_try >= Duration::from_millis(250));
        assert!(done - second_try >= Duration::from_millis(500));
    }
}
