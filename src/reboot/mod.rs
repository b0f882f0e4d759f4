//! Reboots a machine from outside. The `agent` method is not here: its order is stored for the agent to claim.

mod webhook;

use crate::api::{Method, Outcome};
use crate::config::Reboot;
use crate::plan::{CALL_TIMEOUT, RebootCall, Reply};
use crate::text::clip;

/// Sends the request once. The planner decides whether to send it again.
pub async fn send(call: &RebootCall, policy: &Reboot) -> Reply {
    let request = async {
        match call.method {
            Method::Webhook => webhook::send(&policy.webhook, &call.target).await,
            Method::Agent => (Outcome::Skipped, "the agent is not called".into()),
        }
    };
    let late = |_| (Outcome::Unknown, format!("no reply in {CALL_TIMEOUT}"));
    let (outcome, message) = tokio::time::timeout(CALL_TIMEOUT.std(), request).await.unwrap_or_else(late);
    Reply { sent_at: call.sent_at, outcome, message: clip(&message, 300) }
}
