//! The `webhook` method: asks the operator's own service to reboot the machine.

use futures::future::BoxFuture;
use serde::Serialize;

use super::Provider;
use super::exchange::{Exchange, credentials, unsent};
use crate::model::{LookupError, OperationStatus, ProviderRequest, RepairId, Target};
use crate::net::outbound;
use crate::policy::Endpoint;

pub struct Webhook(pub Endpoint);

impl Provider for Webhook {
    /// The service finds the machine by itself, from the body of the request.
    fn locate<'a>(&'a self, _: &'a Target) -> BoxFuture<'a, Result<String, LookupError>> {
        Box::pin(async { Ok(String::new()) })
    }

    fn start<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<OperationStatus, OperationStatus>> {
        Box::pin(async {
            let reply = post(&self.0, &request.target.id, &request.target).await?;
            let detail = if reply.status.is_success() { "" } else { &reply.body };
            Ok(reply.answer(format!("HTTP {} {detail}", reply.status)))
        })
    }
}

pub async fn post(endpoint: &Endpoint, key: &RepairId, body: &impl Serialize) -> Result<Exchange, OperationStatus> {
    let token = credentials(outbound::token(endpoint)).await?;
    let client = outbound::client().map_err(unsent)?;
    let mut request = client.post(&endpoint.url).header("Idempotency-Key", key.as_str()).json(body);
    if let Some(token) = &token {
        request = request.bearer_auth(token);
    }
    Exchange::make(request, token.as_deref().as_slice()).await
}
