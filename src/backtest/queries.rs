//! Queries over long times. One that is too much for the server is split in two, again and again.

use std::time::Duration;

use jiff::Timestamp;
use tracing::debug;

use crate::model::CALL_TIMEOUT;
use crate::model::time::Period;
use crate::net::prometheus::{Client, Error, Series};
use crate::policy::Prometheus;
use crate::signals::promql;

/// A start and an end, both included.
pub type Span = [Timestamp; 2];

/// Prometheus refuses more than 11,000 points for a series.
const MOST_POINTS: u64 = 10_000;
/// A little over Prometheus' own limit, so that its message is the one that is shown.
const TIMEOUT: Duration = Duration::from_secs(130);
/// After this many failures in a row, a query is given up. By then it has shrunk from a day to a few minutes.
const MOST_SPLITS: u32 = 8;

pub struct Queries {
    client: Client,
    /// The matchers of `--match-label`, each followed by a comma.
    pub matchers: String,
}

/// The last multiple of `step` that is not after `at`. Subqueries and query caches use the same grid.
pub fn round_down(at: Timestamp, step: Period) -> Timestamp {
    at - Period::millis(at.as_millisecond().rem_euclid(step.std().as_millis() as i64) as u64)
}

impl Queries {
    /// A server that is down, slow or unwilling is found out here, by a query that costs it nothing.
    pub async fn open(settings: &Prometheus) -> anyhow::Result<Self> {
        let client = Client::new(settings, CALL_TIMEOUT.std()).await?;
        client.query("vector(1)", None).await?;
        let matchers = promql::having(&settings.match_labels);
        Ok(Self { client: client.with_timeout(TIMEOUT), matchers })
    }

    /// Gives `take` each answer, with the part of `span` that it is for. Neighbouring parts share one point.
    pub async fn range(
        &self,
        query: &str,
        span: Span,
        step: Period,
        take: impl FnMut(Vec<Series>, Span),
    ) -> Result<(), Error> {
        self.split(span, step, async |part| self.client.range(query, part, step).await, take).await
    }

    /// The stored samples, from `lead` before each part on.
    pub async fn samples(
        &self,
        selector: &str,
        span: Span,
        lead: Period,
        take: impl FnMut(Vec<Series>, Span),
    ) -> Result<(), Error> {
        let ask = async |[start, end]: Span| {
            let seconds = (Period::between(start, end) + lead).std().as_secs();
            self.client.query(&format!("{selector}[{seconds}s]"), Some(end)).await
        };
        self.split(span, Period::minutes(1), ask, take).await
    }

    async fn split(
        &self,
        span: Span,
        step: Period,
        ask: impl AsyncFn(Span) -> Result<Vec<Series>, Error>,
        mut take: impl FnMut(Vec<Series>, Span),
    ) -> Result<(), Error> {
        let (mut parts, mut failures) = (vec![span], 0);
        while let Some(part @ [start, end]) = parts.pop() {
            let length = Period::between(start, end);
            let middle = round_down(start + length.half(), step);
            if length.std() < step.std() * MOST_POINTS as u32 {
                match ask(part).await {
                    Ok(answer) => {
                        failures = 0;
                        take(answer, part);
                        continue;
                    }
                    Err(error) if error.is_too_large && middle > start && failures < MOST_SPLITS => {
                        debug!(%error, "a query is split");
                        failures += 1;
                    }
                    Err(error) => return Err(error),
                }
            }
            parts.extend([[middle, end], [start, middle]]);
        }
        Ok(())
    }
}
