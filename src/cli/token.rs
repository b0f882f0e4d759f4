//! Makes the webhook's token inside the cluster, so that the chart renders the same bytes every time.
//!
//! The chart creates the Secret empty. Filling it in needs rights on that one name, which creating it would not.

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tracing::info;

use crate::k8s::{self, Access, timed};

#[derive(clap::Args)]
pub struct Options {
    /// The Secret whose key `token` to fill in; a token that is there stays
    #[arg(long, value_name = "NAME")]
    secret: String,
    /// The Secret's namespace [default: the kubeconfig's or the pod's]
    #[arg(long, value_name = "NS")]
    namespace: Option<String>,
    /// Then wait until the kubelet has put the token in this file
    #[arg(long, value_name = "FILE")]
    wait_for: Option<PathBuf>,
}

pub async fn run(options: Options, access: &Access) -> anyhow::Result<()> {
    let client = access.connect().await?;
    let namespace = options.namespace.unwrap_or_else(|| client.default_namespace().into());
    let (secrets, name) = (Api::namespaced(client, &namespace), &options.secret);
    while let Err(error) = fill(&secrets, name, &random_token().context("cannot make a token")?).await {
        // A conflict is another replica that got there first.
        if k8s::status_code(&error) != Some(409) {
            anyhow::bail!("cannot fill in the Secret {namespace}/{name}: {}", k8s::describe(&error));
        }
    }
    if let Some(file) = options.wait_for {
        info!(file = %file.display(), "waiting for the token to be mounted");
        while !std::fs::metadata(&file).is_ok_and(|file| file.len() > 0) {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
    Ok(())
}

async fn fill(secrets: &Api<Secret>, name: &str, token: &str) -> kube::Result<()> {
    let secret = timed(secrets.get(name)).await?;
    if secret.data.unwrap_or_default().get("token").is_none_or(|token| token.0.is_empty()) {
        let version = secret.metadata.resource_version;
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "stringData": {"token": token}}));
        timed(secrets.patch(name, &PatchParams::default(), &patch)).await?;
        info!(secret = name, "token made");
    }
    Ok(())
}

fn random_token() -> std::io::Result<String> {
    let mut bytes = [0; 32];
    std::fs::File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(hex::encode(bytes))
}
