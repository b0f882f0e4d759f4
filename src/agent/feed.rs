//! Follows one object, by a watch or by reading it now and then.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use backon::BackoffBuilder;
use kube::api::ListParams;
use kube::{Api, Resource};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;
use tokio::time::sleep;
use tracing::warn;

use crate::k8s::watch::{self, BACKOFF, Event};
use crate::k8s::{Decoded, Kind, each, version};
use crate::model::Version;

/// Short enough that a dead connection is noticed in about two minutes.
const WATCH_SECONDS: std::ops::Range<u32> = 100..140;
/// A watch begins with the object, and says nothing if there is none. After this long, a read settles it.
const SILENCE_IS_DOUBT: Duration = Duration::from_secs(5);
/// In case no controller is there to say that something has changed.
const READ_EVERY_SECONDS: std::ops::Range<u64> = 600..900;
/// A fleet that loses the API server comes back spread over this long. It is less than the controller waits for an answer.
const SPREAD_MILLIS: u64 = 26_500;

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// Reads the object at once, and seldom after that.
    ReadNow,
    /// Watches, and after a failure takes its turn in the fleet.
    WatchPatiently,
    /// Watches, and after a failure tries again within seconds.
    WatchClosely,
}

pub enum Sighting<K> {
    Present(Box<K>),
    Absent,
    /// It exists and cannot be decoded.
    Unreadable,
    /// The API server did not say, so what was last known stands.
    NoAnswer,
}

pub struct Feed<K> {
    api: Api<Decoded<K>>,
    name: String,
    sightings: UnboundedReceiver<Sighting<K>>,
    task: AbortHandle,
    is_awaited: bool,
}

impl<K: Kind> Feed<K> {
    pub fn open(api: Api<Decoded<K>>, name: &str, manner: Manner) -> Self {
        let (sender, sightings) = unbounded_channel();
        let follower = Follower { api: api.clone(), fields: format!("metadata.name={name}"), sender };
        let task = tokio::spawn(follower.run(manner)).abort_handle();
        Self { api, name: name.into(), sightings, task, is_awaited: true }
    }

    pub fn restart(&mut self, manner: Manner) {
        *self = Self::open(self.api.clone(), &self.name, manner);
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether nothing has come since it was opened or restarted.
    pub fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    pub async fn next(&mut self) -> Sighting<K> {
        let sighting = self.sightings.recv().await.expect("a follower runs for as long as its feed exists");
        self.is_awaited = false;
        sighting
    }
}

impl<K> Drop for Feed<K> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Follower<K> {
    api: Api<Decoded<K>>,
    fields: String,
    sender: UnboundedSender<Sighting<K>>,
}

/// The version of the object that was last sent. `None` means that it does not exist.
type Known = Option<Version>;

fn version_of<K: Kind>(object: &Option<Decoded<K>>) -> Known {
    object.as_ref().map(|object| version(object.meta()))
}

impl<K: Kind> Follower<K> {
    async fn run(self, manner: Manner) {
        let mut pauses = pauses(manner);
        let mut known = None;
        loop {
            let mut was_answered = false;
            let result = match (manner, known) {
                (Manner::ReadNow, _) | (_, None) => self.read().await.map(|object| known = Some(self.send(object))),
                (_, Some(before)) => {
                    self.watch(before, |object| (was_answered, known) = (true, Some(self.send(object)))).await
                }
            };
            if result.is_ok() || was_answered && manner == Manner::WatchPatiently {
                pauses = self::pauses(manner);
            }
            match result {
                Ok(()) if manner == Manner::ReadNow => {
                    sleep(Duration::from_secs(fastrand::u64(READ_EVERY_SECONDS))).await
                }
                Ok(()) => {}
                Err(error) => {
                    warn!(error = watch::explain::<K>(&error), "watch interrupted");
                    self.sender.send(Sighting::NoAnswer).ok();
                    sleep(pauses.next().unwrap_or_default()).await;
                }
            }
        }
    }

    fn send(&self, object: Option<Decoded<K>>) -> Known {
        let known = version_of(&object);
        let sighting = match object.map(Decoded::into_result) {
            Some(Ok(object)) => Sighting::Present(Box::new(object)),
            Some(Err(error)) => {
                warn!(kind = %K::kind(&()), error, "an object cannot be read, so the agent does nothing");
                Sighting::Unreadable
            }
            None => Sighting::Absent,
        };
        self.sender.send(sighting).ok();
        known
    }

    /// This is a list, as the agent's role does not let it get every kind.
    async fn read(&self) -> kube::Result<Option<Decoded<K>>> {
        let mut found = None;
        each(&self.api, ListParams::default().fields(&self.fields), |object| found = Some(object)).await?;
        Ok(found)
    }

    /// The watch begins with whatever the API server has in its cache, so it needs no list before it.
    ///
    /// If that is older than what is known, or is nothing, then either the cache lags, the object is gone, or etcd has been
    /// restored. A read tells which.
    async fn watch(&self, known: Known, mut take: impl FnMut(Option<Decoded<K>>)) -> kube::Result<()> {
        let is_settled = AtomicBool::new(known.is_none());
        let seconds = fastrand::u32(WATCH_SECONDS);
        let watching = watch::once(&self.api, Some(self.fields.clone()), "0", seconds, |event| {
            let (object, exists) = match event {
                Event::Changed(object) => (object, true),
                Event::Deleted(object) => (object, false),
                _ => return,
            };
            if Some(version(object.meta())) >= known {
                is_settled.store(true, Ordering::Relaxed);
                take(exists.then_some(object));
            }
        });
        let finding_otherwise = async {
            let is_in_doubt = || !is_settled.load(Ordering::Relaxed);
            sleep(SILENCE_IS_DOUBT).await;
            if is_in_doubt() {
                let found = self.read().await?;
                if is_in_doubt() && version_of(&found) != known {
                    return Ok::<_, kube::Error>(found);
                }
            }
            std::future::pending().await
        };
        let found = tokio::select! {
            ended = watching => return ended.map(drop),
            found = finding_otherwise => found?,
        };
        take(found);
        Ok(())
    }
}

/// The pauses after failures in a row.
fn pauses(manner: Manner) -> Box<dyn Iterator<Item = Duration> + Send> {
    if manner == Manner::WatchClosely {
        return Box::new(BACKOFF.build());
    }
    // The first pause gives each agent its own moment in the cycle, and the later ones keep it near there.
    let later = std::iter::repeat_with(|| fastrand::u64(SPREAD_MILLIS * 95 / 100..SPREAD_MILLIS * 105 / 100));
    Box::new(std::iter::once(fastrand::u64(250..SPREAD_MILLIS)).chain(later).map(Duration::from_millis))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whenever_the_api_server_returns_no_second_has_a_tenth_of_the_fleet_and_all_are_back_in_time() {
        fastrand::seed(1);
        for away in [0, 3, 26, 28, 55, 600].map(Duration::from_secs) {
            let mut in_each_second = [0; 28];
            for _ in 0..2000 {
                let mut elapsed = Duration::ZERO;
                let mut pauses = pauses(Manner::WatchPatiently);
                while elapsed <= away {
                    elapsed += pauses.next().unwrap();
                }
                in_each_second[(elapsed - away).as_secs() as usize] += 1;
            }
            assert!(in_each_second.iter().all(|agents| *agents < 120), "{away:?}: {in_each_second:?}");
        }
    }
}
