//! Reads a notification's body, within a limit on the memory that all notifications hold together.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures::TryStreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

const MAX_BODY: usize = 32 << 20;
/// Enough for the largest body with the most alerts.
const ROOM: usize = 64 << 20;
const NEXT_PART_WITHIN: Duration = Duration::from_secs(10);
const WHOLE_WITHIN: Duration = Duration::from_secs(30);

pub type Refusal = (StatusCode, String);

/// Alertmanager tries again only after a 5xx.
pub fn try_again(why: impl Into<String>) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, why.into())
}

/// A permit is a byte.
pub struct MemoryBudget(Semaphore);

impl Default for MemoryBudget {
    fn default() -> Self {
        Self(Semaphore::new(ROOM))
    }
}

impl MemoryBudget {
    pub fn take(&self, bytes: usize) -> Result<SemaphorePermit<'_>, Refusal> {
        let permit = u32::try_from(bytes).ok().and_then(|bytes| self.0.try_acquire_many(bytes).ok());
        permit.ok_or_else(|| try_again("too many large notifications are being read at once"))
    }

    /// Room is taken before the bytes are read: all at once if the sender has stated their number.
    pub async fn read(&self, body: Body) -> Result<(Vec<u8>, SemaphorePermit<'_>), Refusal> {
        let (mut bytes, mut held) = (Vec::new(), self.take(0)?);
        let mut make_room = |bytes: &mut Vec<u8>, needed: usize| {
            if needed > MAX_BODY {
                return Err((
                    StatusCode::PAYLOAD_TOO_LARGE,
                    "the body is over 32 MiB; group the alerts more finely".into(),
                ));
            }
            if needed > held.num_permits() {
                let size = needed.max(2 * held.num_permits()).min(MAX_BODY);
                held.merge(self.take(size - held.num_permits())?);
                bytes.reserve_exact(size - bytes.len());
            }
            Ok(())
        };
        make_room(&mut bytes, usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX))?;
        let (mut parts, deadline) = (body.into_data_stream(), Instant::now() + WHOLE_WITHIN);
        loop {
            let part = timeout_at(deadline.min(Instant::now() + NEXT_PART_WITHIN), parts.try_next()).await;
            let part =
                part.map_err(|_| try_again("the body came too slowly; send it within 30s, with no gap of 10s"))?;
            let Some(part) = part.map_err(|error| (StatusCode::BAD_REQUEST, format!("the body broke off: {error}")))?
            else {
                break;
            };
            let needed = bytes.len() + part.len();
            make_room(&mut bytes, needed)?;
            bytes.extend_from_slice(&part);
        }
        Ok((bytes, held))
    }
}
