//! Shares each large page among its readers. They need no token, so neither their number nor their pace may cost much.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::StatusCode;
use tokio::sync::Mutex;

/// A page is kept for this many times as long as it took to make, so making pages takes a small share of the time.
const REUSE_FACTOR: u32 = 10;
/// What the readers of one route may hold, of pages that have since been replaced.
const HELD_BYTES: usize = 4 << 20;
/// A view that waits for a slow API server has used no processor time, so the next need not wait ten times as long.
const LONGEST_REST: Duration = Duration::from_secs(2);

pub type Refusal = (StatusCode, String);

#[derive(Default)]
pub struct SharedPage(Mutex<Versions>);

#[derive(Default)]
struct Versions {
    /// The newest is last. An older one stays for as long as a reader has it. An `Arc<str>` would take a copy to make.
    texts: Vec<Arc<String>>,
    reuse_until: Option<Instant>,
}

/// Lets a reply borrow a text that is shared.
struct Lent(Arc<String>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl SharedPage {
    /// For a page that is the same for everyone.
    pub async fn get(&self, make: impl FnOnce() -> Result<String, Refusal>) -> Result<Bytes, Refusal> {
        let versions = &mut *self.0.lock().await;
        // Stalled readers are dropped within five minutes. Until then, the others get the last page that was made.
        if versions.reuse_until.is_none_or(|until| until <= Instant::now()) && versions.make_room() {
            let began = Instant::now();
            versions.texts.push(make()?.into());
            versions.reuse_until = Some(Instant::now() + began.elapsed() * REUSE_FACTOR);
        }
        Ok(versions.lend_newest())
    }

    /// For a page that each reader chooses, which cannot be shared. Readers take turns, with a rest after each.
    pub async fn get_own(&self, make: impl Future<Output = Result<String, Refusal>>) -> Result<Bytes, Refusal> {
        let versions = &mut *self.0.lock().await;
        if let Some(until) = versions.reuse_until {
            tokio::time::sleep_until(until.into()).await;
        }
        if !versions.make_room() {
            return Err((StatusCode::SERVICE_UNAVAILABLE, "too many readers have stalled; try again later\n".into()));
        }
        let began = Instant::now();
        // This stays if the reader hangs up meanwhile.
        versions.reuse_until = Some(began + LONGEST_REST);
        let made = make.await;
        versions.reuse_until = Some(Instant::now() + (began.elapsed() * REUSE_FACTOR).min(LONGEST_REST));
        versions.texts.push(made?.into());
        Ok(versions.lend_newest())
    }
}

impl Versions {
    /// Drops the texts that no reader has any more, and says whether another may be made.
    fn make_room(&mut self) -> bool {
        self.texts.retain(|text| Arc::strong_count(text) > 1);
        self.texts.iter().skip(1).map(|text| text.len()).sum::<usize>() <= HELD_BYTES
    }

    fn lend_newest(&self) -> Bytes {
        Bytes::from_owner(Lent(self.texts.last().expect("one was kept or made").clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn stalled_readers_hold_a_bounded_amount_and_everyone_is_still_answered() {
        let (page, mut made) = (SharedPage::default(), 0);
        let mut get = async || {
            page.0.lock().await.reuse_until = None;
            let text = page.get(|| Ok(format!("{}{}", made + 1, "x".repeat(1 << 20)))).await.unwrap();
            made = made.max(text[0] - b'0');
            text
        };
        let mut stalled = Vec::new();
        for _ in 0..128 {
            stalled.push(get().await);
        }
        assert_eq!(stalled[127][0], b'5');
        stalled.clear();
        assert_eq!(get().await[0], b'6');
    }

    #[tokio::test]
    async fn a_reader_that_hangs_up_is_followed_by_a_rest_too() {
        let page = SharedPage::default();
        assert!(futures::FutureExt::now_or_never(page.get_own(std::future::pending())).is_none());
        assert!(page.0.lock().await.reuse_until.is_some());
    }

    #[tokio::test]
    async fn a_page_of_ones_own_is_refused_while_stalled_readers_hold_too_much() {
        let (page, mut stalled) = (SharedPage::default(), Vec::new());
        let get = async || page.get_own(async { Ok("x".repeat(1 << 20)) }).await;
        for _ in 0..6 {
            stalled.push(get().await.unwrap());
        }
        assert_eq!(get().await.unwrap_err().0, StatusCode::SERVICE_UNAVAILABLE);
        stalled.clear();
        assert!(get().await.is_ok());
    }
}
