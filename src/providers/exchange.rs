//! One request to a reboot method, and what its failure says of whether it had an effect.

use reqwest::{RequestBuilder, StatusCode};

use crate::model::{CALL_TIMEOUT, OperationStatus, Outcome};
use crate::net::outbound;

const MAX_REPLY: usize = 1 << 20;

pub struct Exchange {
    pub status: StatusCode,
    pub request_id: String,
    /// Without the secrets: parts of it are stored, and a server may echo the credentials that it refuses.
    pub body: String,
}

/// For what goes wrong before anything is sent.
pub fn unsent(error: impl std::fmt::Display) -> OperationStatus {
    OperationStatus::new(Outcome::Deferred, format!("{error:#}"))
}

/// Loads what a request needs before it can be sent.
///
/// A call that reaches `CALL_TIMEOUT` counts as one that may have worked. Connecting may take half of that time, so this
/// gets less than the other half. A request that never left then always ends with an error of its own.
pub async fn credentials<T>(loading: impl Future<Output = anyhow::Result<T>>) -> Result<T, OperationStatus> {
    let limit = CALL_TIMEOUT.std() * 2 / 5;
    let late = |_| unsent(format!("the credentials did not load in {limit:?}, so nothing was sent"));
    tokio::time::timeout(limit, loading).await.map_err(late)?.map_err(unsent)
}

impl Exchange {
    pub async fn make(request: RequestBuilder, secrets: &[&str]) -> Result<Self, OperationStatus> {
        let response = request.send().await.map_err(|error| {
            let outcome = if error.is_connect() || error.is_builder() { Outcome::Deferred } else { Outcome::Unknown };
            OperationStatus::new(outcome, outbound::describe(error))
        })?;
        let redact = |text: &[u8]| {
            let secrets = secrets.iter().filter(|secret| !secret.is_empty());
            secrets.fold(String::from_utf8_lossy(text).into_owned(), |text, secret| text.replace(secret, "[secret]"))
        };
        let request_id = response.headers().get("x-request-id").map(|id| redact(id.as_bytes())).unwrap_or_default();
        let status = response.status();
        Ok(Self { status, request_id, body: redact(&outbound::body(response, MAX_REPLY).await.unwrap_or_default()) })
    }

    /// An answer whose outcome follows from the status.
    pub fn answer(&self, message: impl Into<String>) -> OperationStatus {
        let outcome = match self.status.as_u16() {
            200..300 => Outcome::Accepted,
            408 | 429 => Outcome::Deferred,
            500.. => Outcome::Unknown,
            _ => Outcome::Refused,
        };
        OperationStatus { request_id: self.request_id.clone(), ..OperationStatus::new(outcome, message) }
    }

    /// For a reply that is not the provider's, such as a proxy's page. Even with a 2xx status, it confirms nothing.
    pub fn unreadable(&self, format: &str) -> OperationStatus {
        let answer = self.answer(format!("the reply (HTTP {}) is not {format}; check the endpoint", self.status));
        if self.status.is_success() { OperationStatus { outcome: Outcome::Unknown, ..answer } } else { answer }
    }
}
