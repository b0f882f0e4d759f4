//! The `webhook` method: asks the operator's own service to reboot the machine.

use super::exchange::{Exchange, credentials, unsent};
use crate::model::{OperationStatus, Target};
use crate::net::outbound;
use crate::policy::Endpoint;

pub async fn send(endpoint: &Endpoint, target: &Target) -> Result<OperationStatus, OperationStatus> {
    let token = credentials(outbound::token(endpoint)).await?;
    let request = outbound::client().map_err(unsent)?.post(&endpoint.url).header("Idempotency-Key", &target.id);
    let request = token.iter().fold(request.json(target), reqwest::RequestBuilder::bearer_auth);
    let reply = Exchange::make(request, token.as_deref().as_slice()).await?;
    let detail = if reply.status.is_success() { "" } else { &reply.body };
    Ok(reply.answer(format!("HTTP {} {detail}", reply.status)))
}
