//! Lets the steps that need a fresh read of the same object share one.
//!
//! A step takes only the result of a read that began after it asked, so that is as fresh as a read of its own.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::model::Version;
use crate::plan::Key;

/// The object's version, if it exists.
type Found = Option<Version>;

#[derive(Default)]
pub struct SharedReads(Mutex<HashMap<Key, Arc<Reads>>>);

/// The reads of one object. They are made one at a time, and numbered from 1.
#[derive(Default)]
struct Reads {
    begun: AtomicU64,
    last_answered: tokio::sync::Mutex<Option<(u64, Found)>>,
}

impl SharedReads {
    /// `read` is not started if another step's will do.
    pub async fn version_of<E>(&self, key: &Key, read: impl Future<Output = Result<Found, E>>) -> Result<Found, E> {
        let reads = self.reads_of(key);
        let begun_before_asking = reads.begun.load(Ordering::SeqCst);
        let mut last_answered = reads.last_answered.lock().await;
        if let Some((_, found)) = last_answered.filter(|(number, _)| *number > begun_before_asking) {
            return Ok(found);
        }
        let number = reads.begun.fetch_add(1, Ordering::SeqCst) + 1;
        let found = read.await?;
        *last_answered = Some((number, found));
        Ok(found)
    }

    fn reads_of(&self, key: &Key) -> Arc<Reads> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_awaited = |reads: &Arc<Reads>| Arc::strong_count(reads) > 1;
        all.retain(|_, reads| is_awaited(reads));
        all.entry(key.clone()).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::pending;

    use futures::FutureExt;
    use futures::future::join_all;
    use tokio::task::yield_now;

    use super::*;

    fn key(name: &str) -> Key {
        Key::Request(name.into())
    }

    /// Finds a newer version each time, and lets the other steps ask meanwhile.
    async fn read(count: &Cell<Version>) -> Result<Found, ()> {
        count.set(count.get() + 1);
        let version = count.get();
        yield_now().await;
        Ok(Some(version))
    }

    #[tokio::test]
    async fn steps_that_ask_during_a_read_share_the_next_and_never_take_that_one() {
        let (shared, count, patch) = (SharedReads::default(), Cell::new(0), key("patch"));
        let found = join_all((0..4).map(|_| shared.version_of(&patch, read(&count)))).await;
        assert_eq!(found, [1, 2, 2, 2].map(|version| Ok(Some(version))));
        assert_eq!(shared.version_of(&patch, read(&count)).await, Ok(Some(3)));
    }

    #[tokio::test]
    async fn a_step_makes_a_read_of_its_own_if_the_one_that_it_waited_for_has_failed() {
        let (shared, count, patch) = (SharedReads::default(), Cell::new(0), key("patch"));
        let fail_second =
            async || read(&count).await.and_then(|found| if found == Some(2) { Err(()) } else { Ok(found) });
        let found = join_all((0..4).map(|_| shared.version_of(&patch, fail_second()))).await;
        assert_eq!(found, [Ok(Some(1)), Err(()), Ok(Some(3)), Ok(Some(3))]);
    }

    #[tokio::test]
    async fn a_read_that_hangs_holds_up_only_its_own_object_and_only_until_it_is_given_up() {
        let (shared, count, patch) = (SharedReads::default(), Cell::new(0), key("patch"));
        let mut hung = Box::pin(shared.version_of(&patch, pending::<Result<Found, ()>>()));
        let mut waiting = Box::pin(shared.version_of(&patch, read(&count)));
        assert_eq!((hung.as_mut().now_or_never(), waiting.as_mut().now_or_never()), (None, None));

        assert_eq!(shared.version_of(&key("other"), read(&count)).await, Ok(Some(1)));
        drop(hung);
        assert_eq!(waiting.await, Ok(Some(2)));
    }

    #[tokio::test]
    async fn nothing_is_kept_of_objects_that_nobody_waits_for() {
        let (shared, count) = (SharedReads::default(), Cell::new(0));
        for name in ["first", "second", "third"] {
            shared.version_of(&key(name), read(&count)).await.unwrap();
        }
        assert_eq!(shared.0.lock().unwrap().len(), 1);
    }
}
