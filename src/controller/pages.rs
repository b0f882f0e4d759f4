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

pub type Refusal = (StatusCode, String);

#[derive(Default)]
pub struct SharedPage(Mutex<Versions>);

#[derive(Default)]
struct Versions {
    /// The newest is last. An older one stays for as long as a reader has it.
    texts: Vec<Arc<str>>,
    reuse_until: Option<Instant>,
}

/// Lets a reply borrow a text that is shared.
struct Lent(Arc<str>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl SharedPage {
    pub async fn get(&self, make: impl FnOnce() -> Result<String, Refusal>) -> Result<Bytes, Refusal> {
        let versions = &mut *self.0.lock().await;
        if versions.reuse_until.is_none_or(|until| until <= Instant::now()) {
            versions.texts.retain(|text| Arc::strong_count(text) > 1);
            let held: usize = versions.texts.iter().skip(1).map(|text| text.len()).sum();
            // Stalled readers are dropped within five minutes. Until then, the others get the last page that was made.
            if held <= HELD_BYTES {
                let began = Instant::now();
                versions.texts.push(make()?.into());
                let took: Duration = began.elapsed();
                versions.reuse_until = Some(Instant::now() + took * REUSE_FACTOR);
            }
        }
        Ok(Bytes::from_owner(Lent(versions.texts.last().expect("one was kept or made").clone())))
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
}
