//! The `webhook` method: asks the operator's own service to reboot the machine.

use futures::future::BoxFuture;

use super::Provider;
use super::exchange::{Exchange, credentials, unsent};
use crate::model::{LookupError, OperationStatus, ProviderRequest, Target};
use crate::net::outbound;
use crate::policy::Endpoint;

pub struct Webhook(pub Endpoint);

impl Provider for Webhook {
    /// The service finds the machine by itself, from the body of the request.
    fn locate<'a>(&'a self, _: &'a Target) -> BoxFuture<'a, Result<String, LookupError>> {
        Box::pin(async { Ok(String::new()) })
    }

    fn start<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<OperationStatus, OperationStatus>> {
        Box::pin(post(&self.0, &request.target))
    }
}

async fn post(endpoint: &Endpoint, target: &Target) -> Result<OperationStatus, OperationStatus> {
    let token = credentials(outbound::token(endpoint)).await?;
    let client = outbound::client().map_err(unsent)?;
    let mut request = client.post(&endpoint.url).header("Idempotency-Key", target.id.as_str()).json(target);
    if let Some(token) = &token {
        request = request.bearer_auth(token);
    }
    let reply = Exchange::make(request, token.as_deref().as_slice()).await?;
    let detail = if reply.status.is_success() { "" } else { &reply.body };
    Ok(reply.answer(format!("HTTP {} {detail}", reply.status)))
}
