//! The `webhook` method: asks the operator's own service to act on the machine.

use futures::future::BoxFuture;
use reqwest::StatusCode;
use serde_json::Value;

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
        Box::pin(async {
            let reply = post(&self.0, &request.target.key(), &request.target.body()).await?;
            let detail = if reply.status.is_success() { "" } else { &reply.body };
            // Beyond the reboot, 202 means that the operation goes on, and any other 2xx that it is over.
            let is_final = request.target.action.is_beyond_reboot()
                && reply.status.is_success()
                && reply.status != StatusCode::ACCEPTED;
            Ok(OperationStatus { is_final, ..reply.answer(format!("HTTP {} {detail}", reply.status)) })
        })
    }
}

pub async fn post(endpoint: &Endpoint, key: &str, body: &Value) -> Result<Exchange, OperationStatus> {
    let token = credentials(outbound::token(endpoint)).await?;
    let client = outbound::client().map_err(unsent)?;
    let mut request = client.post(&endpoint.url).header("Idempotency-Key", key).json(body);
    if let Some(token) = &token {
        request = request.bearer_auth(token);
    }
    Exchange::make(request, token.as_deref().as_slice()).await
}
