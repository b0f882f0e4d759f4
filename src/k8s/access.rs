//! Finds the cluster, and the proxy on the way to it, as kubectl does.

use std::path::PathBuf;

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use reqwest::Url;

use super::tunnel;
use crate::net::proxy::{self, Proxies};

/// Finds the cluster as kubectl does.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Cluster")]
pub struct Access {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
}

const NOT_FOUND: &str = "cannot find the cluster; pass --kubeconfig or set KUBECONFIG";

impl Access {
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let (mut config, proxy) = match self.read_kubeconfig().await {
            Ok((config, proxy_url)) => {
                let proxy = choose_proxy(&config, &proxy_url)?;
                (config, proxy)
            }
            // A pod's proxy variables are for the world outside, so its own API server is reached directly.
            Err(error) if self.kubeconfig.is_none() && self.context.is_none() => {
                let in_pod = Config::incluster().with_context(|| format!("{error:#}; and no pod's account is here"));
                (in_pod.context(NOT_FOUND)?, None)
            }
            Err(error) => return Err(error.context(NOT_FOUND)),
        };
        // The client's own retries would sit on a refused eviction for minutes, and repeat writes blindly.
        config.default_retry = false;
        config.proxy_url = None;
        match proxy {
            Some(proxy) => tunnel::client(&config, &proxy),
            None => Ok(config.try_into()?),
        }
    }

    /// Also returns the cluster's `proxy-url`, which is empty if it has none.
    async fn read_kubeconfig(&self) -> anyhow::Result<(Config, String)> {
        let mut file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path)?,
            None => Kubeconfig::read()?,
        };
        let chosen = self.context.as_ref().or(file.current_context.as_ref());
        let context = file.contexts.iter().find(|context| Some(&context.name) == chosen);
        let cluster_name = context.and_then(|named| Some(&named.context.as_ref()?.cluster));
        let cluster = file.clusters.iter_mut().find(|cluster| Some(&cluster.name) == cluster_name);
        let mut proxy_url = None;
        if let Some(cluster) = cluster.and_then(|named| named.cluster.as_mut()) {
            // Without a `proxy-url`, kube would parse HTTPS_PROXY, and might fail on one that does not even apply.
            proxy_url = cluster.proxy_url.replace("unused".into());
        }
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Ok((Config::from_custom_kubeconfig(file, &options).await?, proxy_url.unwrap_or_default()))
    }
}

/// `proxy-url` wins over every variable, `NO_PROXY` included.
fn choose_proxy(config: &Config, proxy_url: &str) -> anyhow::Result<Option<Url>> {
    if !proxy_url.is_empty() {
        return proxy::parse(proxy_url).map(Some).context("cannot use the kubeconfig's proxy-url");
    }
    let server = Url::parse(&config.cluster_url.to_string()).context("the kubeconfig's server is not a URL")?;
    Proxies::from_env().choose(&server)
}
