//! Watches in which every request has a time limit, and every failure is told to the caller.
//!
//! kube's `watcher` waits for a list without end, and does not notice when etcd is restored from a backup.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};
use tracing::warn;

use super::{Decoded, PAGE_SIZE, REQUEST_TIMEOUT, describe, each, status_code, timed, version};
use crate::model::Version;

/// A watch is renewed this often, and one that the server has not ended soon afterwards is taken to be dead.
const WATCH_SECONDS: u32 = 30;

/// The pauses after errors in a row. Jitter makes each up to twice as long, so the longest is five seconds.
pub const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_millis(2500))
    .with_jitter()
    .without_max_times();

pub trait Watchable: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static> Watchable for K {}

pub enum Event<K> {
    /// A list begins. Whatever it does not show is gone.
    Listing,
    Listed(Decoded<K>),
    ListDone,
    /// The watch is open, so changes will be heard of.
    Watching,
    Changed(Decoded<K>),
    Deleted(Decoded<K>),
    Failed(String),
}

/// Lists and watches the objects that the field selector picks, and does so again after any failure. It never returns.
pub async fn all<K: Watchable>(api: Api<Decoded<K>>, fields: Option<String>, mut take: impl FnMut(Event<K>)) {
    let (mut pauses, mut progress) = (BACKOFF.build(), Progress::default());
    loop {
        let Err(error) = follow(&api, &fields, &mut progress, &mut take).await else {
            pauses = BACKOFF.build();
            continue;
        };
        // The same request would fail again. And where a selector picks the objects, a new list costs little.
        let is_hopeless =
            matches!(error, kube::Error::SerdeError(_)) || matches!(status_code(&error), Some(404 | 410 | 504));
        if is_hopeless || fields.is_some() {
            progress.seen = None;
        }
        if matches!(&error, kube::Error::Service(cause) if cause.is::<WentSilent>()) {
            progress = Progress { seen: None, is_on_trial: true };
        }
        if status_code(&error) != Some(410) {
            let error = explain::<K>(&error);
            warn!(error, "watch interrupted");
            take(Event::Failed(error));
        }
        tokio::time::sleep(pauses.next().unwrap_or_default()).await;
    }
}

#[derive(Default)]
struct Progress {
    /// The version from which to watch. Without one, a list comes first.
    seen: Option<Version>,
    /// The last watch opened and then said nothing. The next is short, and counts as open only once it has ended well.
    is_on_trial: bool,
}

#[derive(Debug)]
struct WentSilent;

impl std::fmt::Display for WentSilent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the watch has gone silent")
    }
}

impl std::error::Error for WentSilent {}

pub fn explain<K: Watchable>(error: &kube::Error) -> String {
    let why = match status_code(error) {
        Some(404) => "the CRD is missing; run `nodemend crds | kubectl apply -f -`".into(),
        _ => describe(error),
    };
    format!("cannot read the {}: {why}", K::plural(&()))
}

/// One watch, with a list first if need be.
async fn follow<K: Watchable>(
    api: &Api<Decoded<K>>,
    fields: &Option<String>,
    Progress { seen, is_on_trial }: &mut Progress,
    take: &mut impl FnMut(Event<K>),
) -> kube::Result<()> {
    if let (Some(known), None) = (*seen, fields) {
        match present_version(api).await {
            Ok(present) if present >= known => {}
            Ok(_) => {
                warn!(kind = %K::plural(&()), "versions have gone backwards, as after a restore of etcd");
                *seen = None;
            }
            Err(error) if status_code(&error) == Some(429) => return Err(error),
            // An API server that has been away may come back with a restored etcd, whose version has already caught up.
            Err(error) => {
                *seen = None;
                return Err(error);
            }
        }
    }
    if seen.is_none() {
        take(Event::Listing);
        let limit = Some(page_size(&K::plural(&())));
        let params = ListParams { field_selector: fields.clone(), limit, ..ListParams::default() };
        *seen = Some(each(api, params, |object| take(Event::Listed(object))).await?);
        take(Event::ListDone);
    }
    let (from, seconds) = (seen.unwrap_or_default().to_string(), if *is_on_trial { 2 } else { WATCH_SECONDS });
    let bookmark = once(api, fields.clone(), &from, seconds, |event| {
        if let Event::Changed(object) | Event::Deleted(object) = &event {
            *seen = Some(version(object.meta()));
        }
        if !(*is_on_trial && matches!(event, Event::Watching)) {
            take(event);
        }
    });
    *seen = bookmark.await?.max(*seen);
    *is_on_trial = false;
    Ok(())
}

/// How many objects of that resource are in a page of a watch's list.
///
/// A Node is several times the size of the other objects, and the client holds three copies of a page as it reads it.
/// Commands keep to the larger page, since they have memory to spare and may be far from the API server.
pub fn page_size(resource: &str) -> u32 {
    if resource == "nodes" { 20 } else { PAGE_SIZE }
}

/// The version of the whole store. The list asks for a name that nothing has, so it costs one lookup.
async fn present_version<K: Watchable>(api: &Api<Decoded<K>>) -> kube::Result<Version> {
    each(api, ListParams::default().fields("metadata.name=nodemend.invalid"), drop).await
}

/// Watches for that many seconds, and returns the last bookmark. From "0", it begins with the objects as they are.
pub async fn once<K: Watchable>(
    api: &Api<Decoded<K>>,
    field_selector: Option<String>,
    from: &str,
    seconds: u32,
    mut take: impl FnMut(Event<K>),
) -> kube::Result<Option<Version>> {
    // From "0", a watch with bookmarks is a streaming list, which an API server with an older etcd refuses.
    let params = WatchParams { field_selector, bookmarks: from != "0", ..WatchParams::default().timeout(seconds) };
    let ends_at = Instant::now() + Duration::from_secs(seconds.into());
    let (mut events, mut bookmark) = (pin!(timed(api.watch(&params, from)).await?), None);
    take(Event::Watching);
    let dead = |_| kube::Error::Service(WentSilent.into());
    while let Some(event) = timeout_at(ends_at + REQUEST_TIMEOUT / 2, events.next()).await.map_err(dead)? {
        match event? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => take(Event::Changed(object)),
            WatchEvent::Deleted(object) => take(Event::Deleted(object)),
            WatchEvent::Bookmark(mark) => bookmark = mark.metadata.resource_version.parse().ok(),
            WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
        }
    }
    // A server that shuts down ends all its watches at once, and they must not all come straight back.
    if Instant::now() + REQUEST_TIMEOUT / 2 < ends_at {
        return Err(kube::Error::Service("the API server has ended the watch early".into()));
    }
    Ok(bookmark)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_pauses_never_end_and_are_spread_out_below_five_seconds() {
        let longest: Vec<_> = BACKOFF.build().skip(4).take(1000).map(|pause| pause.as_millis()).collect();
        assert_eq!(longest.len(), 1000);
        assert!(longest.iter().all(|pause| (2500..=5000).contains(pause)), "{longest:?}");
        assert!(BTreeSet::from_iter(longest).len() > 100);
    }
}
