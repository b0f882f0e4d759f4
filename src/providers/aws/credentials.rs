//! Finds AWS credentials. Once a source is configured, its failure is the answer.
//!
//! reqsign's own chain goes on to the next source after an error. It would end at the node's role, which would hide the
//! real cause, and might allow more than the role that the operator chose.

use anyhow::{Context as _, bail};
use reqsign::aws::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider, ECSCredentialProvider,
    IMDSv2CredentialProvider,
};
use reqsign::{Context, ProvideCredential};

const IRSA: [&str; 2] = ["AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"];
const POD_IDENTITY: [&str; 2] = ["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"];
const KEYS: [&str; 4] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE", "AWS_SHARED_CREDENTIALS_FILE"];
const NONE: &str = "there are no credentials; give the controller a role by IRSA or Pod Identity, or keys";

pub async fn load(context: &Context) -> anyhow::Result<Credential> {
    let is_set = |name: &&str| context.env_var(name).is_some_and(|value| !value.is_empty());

    let own_keys = DefaultCredentialProvider::builder().no_web_identity().no_ecs().no_imds().build();
    if let Some(keys) = own_keys.provide_credential(context).await.context("the AWS profile gives no credentials")? {
        return Ok(keys);
    }
    if IRSA.iter().any(is_set) {
        let keys = AssumeRoleWithWebIdentityCredentialProvider::new().provide_credential(context).await;
        return keys
            .context("IRSA gives no credentials")?
            .with_context(|| format!("IRSA needs {}", IRSA.join(" and ")));
    }
    if POD_IDENTITY.iter().any(is_set) {
        let keys = ECSCredentialProvider::new().provide_credential(context).await;
        return keys.context("Pod Identity gives no credentials")?.context(NONE);
    }
    if let Some(name) = KEYS.into_iter().find(is_set) {
        bail!("there are no credentials: {name} is set, but leads to no access key and secret key");
    }
    IMDSv2CredentialProvider::new().provide_credential(context).await.context(NONE)?.context(NONE)
}

#[cfg(test)]
mod tests;
