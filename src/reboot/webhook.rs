//! The `webhook` method: asks the operator's own service to reboot the machine.

use crate::api::Outcome;
use crate::config::Endpoint;
use crate::outbound;
use crate::plan::Target;

pub async fn send(endpoint: &Endpoint, target: &Target) -> (Outcome, String) {
    let request = match outbound::request(reqwest::Method::POST, endpoint, "").await {
        Ok(request) => request.header("Idempotency-Key", &target.id).json(target),
        Err(error) => return (Outcome::Deferred, format!("{error:#}")),
    };
    let response = match request.send().await {
        Ok(response) => response,
        Err(error) if error.is_connect() => return (Outcome::Deferred, outbound::describe(error)),
        Err(error) => return (Outcome::Unknown, outbound::describe(error)),
    };
    let status = response.status();
    let outcome = match status.as_u16() {
        200..300 => return (Outcome::Accepted, format!("HTTP {status}")),
        408 | 429 => Outcome::Deferred,
        500.. => Outcome::Unknown,
        _ => Outcome::Refused,
    };
    let mut body = String::from_utf8_lossy(&outbound::body(response, 1024).await.unwrap_or_default()).into_owned();
    // The reply is stored, and a server may echo the credentials that it refuses.
    if let Ok(Some(token)) = outbound::token(endpoint).await {
        body = body.replace(&token, "[token]");
    }
    (outcome, format!("HTTP {status} {body}"))
}
