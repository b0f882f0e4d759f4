//! Gives reqsign, which has AWS's sources of credentials and its signature, this program's files, HTTP client and hashes.

use anyhow::Context as _;
use axum::body::Bytes;
use axum::http::{Request, Response, request::Parts};
use reqsign::crypto::CryptoProvider;
use reqsign::{Context, Error, FileRead, HttpSend, OsEnv, Result};
use ring::{digest, hmac};

use super::credentials;
use crate::net::outbound;

/// Returns the keys that were used, for a reply to be cleared of. They are loaded each time, so they can be rotated.
pub async fn sign(request: &mut Parts, service: &str, region: &str) -> anyhow::Result<[String; 3]> {
    let context = Context::new().with_env(OsEnv).with_file_read(Means).with_http_send(Means).with_crypto(Means);
    let keys = credentials::load(&context).await?;
    let signer = reqsign::aws::default_signer(context, service, region);
    signer.sign_with_credential(request, &keys, None).await.context("the credentials cannot be used")?;
    Ok([keys.access_key_id, keys.secret_access_key, keys.session_token.unwrap_or_default()])
}

#[derive(Debug)]
struct Means;

impl FileRead for Means {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        Ok(tokio::fs::read(path).await?)
    }
}

impl HttpSend for Means {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let failed = |error| Error::unexpected(outbound::describe(error));
        let token = request.headers().get("authorization").and_then(|token| token.to_str().ok()).map(String::from);
        let reply = outbound::client()?.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
        let status = reply.status();
        let mut body = outbound::body(reply, 1 << 20).await.map_err(failed)?;
        // A refusal is quoted in the error, which is stored, and a server may echo the token that it refuses.
        if let Some(token) = token.filter(|token| !token.is_empty() && !status.is_success()) {
            body = String::from_utf8_lossy(&body).replace(&token, "[secret]").into();
        }
        Ok(Response::builder().status(status).body(body.into())?)
    }
}

fn sized<const N: usize>(hash: impl AsRef<[u8]>) -> Result<[u8; N]> {
    hash.as_ref().try_into().map_err(|_| Error::unexpected("a hash has the wrong length"))
}

impl CryptoProvider for Means {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        sized(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}
