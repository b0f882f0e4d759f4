//! Waiting on conditions rather than on time.

use std::time::{Duration, Instant};

/// Far longer than anything takes, so that a busy machine makes a test slow, not red.
const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` yields a value.
pub async fn wait_for<T>(what: &str, probe: impl AsyncFnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, probe).await
}

pub async fn wait_within<T>(patience: Duration, what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(start.elapsed() < patience, "timed out waiting for {what}");
        tokio::time::sleep(Duration::from_millis(150)).await;
    }
}

/// Polls until `holds` is true.
pub async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    wait_for(what, async || holds().await.then_some(())).await;
}
