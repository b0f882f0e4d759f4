//! A client that reaches the API server through a proxy.
//!
//! kube's own proxy features are off. With them, it refuses to load a kubeconfig if `NO_PROXY` has an entry that it
//! cannot read, such as the empty one after a last comma. It would also drop a SOCKS proxy's password.

use anyhow::{Context, anyhow};
use futures::future::Either;
use futures::{FutureExt, TryFutureExt};
use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::{Client, Config};
use reqwest::Url;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::REQUEST_TIMEOUT;

const SOCKS_PORT: u16 = 1080;

pub fn client(config: &Config, proxy: &Url) -> anyhow::Result<Client> {
    // hyper-util decodes the user name and the password, and offers that only through a matcher.
    let login = Matcher::builder().all(proxy.as_str()).build().intercept(&config.cluster_url);
    let login = login.context("the proxy's URL cannot be used")?;
    let address =
        format!("{}:{}", proxy.host_str().unwrap_or_default(), proxy.port_or_known_default().unwrap_or(SOCKS_PORT));
    let scheme = if proxy.scheme() == "https" { "https" } else { "http" };
    let uri: Uri = format!("{scheme}://{address}").parse()?;

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // Like kubectl, this checks an HTTPS proxy against the cluster's certificate authority.
    let to_proxy = config.rustls_https_connector_with_connector(tcp)?;
    let tunnel = if proxy.scheme().starts_with("socks") {
        let mut socks = SocksV5::new(uri, to_proxy);
        if let Some((user, password)) = login.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        Either::Left(socks)
    } else {
        let mut connect = Tunnel::new(uri, to_proxy);
        if let Some(header) = login.basic_auth() {
            connect = connect.with_auth(header.clone());
        }
        Either::Right(connect)
    };
    let to_server = tower::service_fn(move |server: Uri| {
        let opening = match tunnel.clone() {
            Either::Left(socks) => socks.oneshot(server).map_err(|error| anyhow!("{error}")).boxed(),
            Either::Right(connect) => connect.oneshot(server).map_err(anyhow::Error::new).boxed(),
        };
        let failure = format!("cannot connect through the proxy {address}");
        async move {
            let opened = tokio::time::timeout(REQUEST_TIMEOUT / 2, opening).await;
            opened.unwrap_or_else(|_| Err(anyhow!("it does not answer"))).context(failure)
        }
        .boxed()
    });

    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .build(config.rustls_https_connector_with_connector(to_server)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        // The error's own text is only "client error (Connect)".
        .map_err(|error| BoxError::from(format!("{:#}", anyhow::Error::new(error))))
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}
