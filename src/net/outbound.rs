//! HTTP requests to anything but the API server. Each has a time limit, follows no redirect and reads a bounded reply.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::Context;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder, Proxy, RequestBuilder, Response};

use crate::model::CALL_TIMEOUT;
use crate::net::proxy::Proxies;
use crate::policy::Endpoint;

/// Picks the TLS provider. It must run before any client is built.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is small and is what kube uses")]
pub fn use_ring() {
    rustls::crypto::ring::default_provider().install_default().ok();
}

fn builder() -> ClientBuilder {
    let builder =
        Client::builder().redirect(Policy::none()).user_agent(concat!("nodemend/", env!("CARGO_PKG_VERSION")));
    let proxies = Proxies::from_env().or_all_proxy();
    let builder = builder.proxy(Proxy::custom(move |url| proxies.choose(url).ok().flatten()));
    builder.timeout(CALL_TIMEOUT.std()).connect_timeout(CALL_TIMEOUT.half().std())
}

pub fn client() -> anyhow::Result<&'static Client> {
    static CLIENT: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| {
        // A machine with no CA certificates can still speak plain HTTP.
        builder().build().or_else(|_| builder().tls_certs_only([]).build())
    });
    CLIENT.as_ref().map_err(|error| anyhow::anyhow!("cannot set up HTTP: {error}"))
}

/// With a file, a client that trusts only the authorities in it.
pub async fn client_trusting(ca_file: Option<&Path>) -> anyhow::Result<Client> {
    let Some(path) = ca_file else { return client().cloned() };
    let pem = tokio::fs::read(path).await.with_context(|| format!("cannot read {}", path.display()))?;
    let authorities = Certificate::from_pem_bundle(&pem).ok().filter(|all| !all.is_empty());
    let authorities = authorities.with_context(|| format!("{} has no PEM certificate", path.display()))?;
    Ok(builder().tls_certs_only(authorities).build()?)
}

/// For the node's own health ports: no proxy, no certificates, and no connection kept that could hide a dead listener.
pub fn local_client() -> reqwest::Result<Client> {
    Client::builder().no_proxy().redirect(Policy::none()).tls_certs_only([]).pool_max_idle_per_host(0).build()
}

pub async fn token(endpoint: &Endpoint) -> anyhow::Result<Option<String>> {
    read_token(endpoint.token_file.as_deref()).await
}

pub(super) async fn read_token(file: Option<&Path>) -> anyhow::Result<Option<String>> {
    let Some(path) = file else { return Ok(None) };
    let token =
        tokio::fs::read_to_string(path).await.with_context(|| format!("cannot read tokenFile {}", path.display()))?;
    anyhow::ensure!(!token.trim().is_empty(), "tokenFile {} is empty", path.display());
    Ok(Some(token.trim().into()))
}

/// The body of `path` under the endpoint's URL, asked for with its token.
pub async fn get(endpoint: &Endpoint, path: &str) -> anyhow::Result<Vec<u8>> {
    let request = client()?.get(format!("{}{path}", endpoint.url.trim_end_matches('/')));
    let request = token(endpoint).await?.into_iter().fold(request, RequestBuilder::bearer_auth);
    let reply = async { body(request.send().await?.error_for_status()?, 32 << 20).await };
    reply.await.map_err(|error| anyhow::anyhow!(describe(error)))
}

/// The first `limit` bytes of the body.
pub async fn body(mut response: Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend(chunk);
    }
    body.truncate(limit);
    Ok(body)
}

/// The whole chain of causes, without the URL, which may hold a secret.
pub fn describe(error: reqwest::Error) -> String {
    format!("{:#}", anyhow::Error::new(error.without_url()))
}
