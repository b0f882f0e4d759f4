//! reqsign is given a stand-in for its HTTP client, so these tests open no socket and cannot reach a metadata address.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{Request, Response};
use reqsign::{Error, FileRead, HttpSend, Result, StaticEnv};

use super::*;

const ROLE: (&str, &str) = ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/nodemend");
const TOKEN: (&str, &str) = ("AWS_WEB_IDENTITY_TOKEN_FILE", "/token");
const POD_AGENT: (&str, &str) = ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1/pod");
const ENDPOINTS: [(&str, &str); 2] =
    [("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1"), ("AWS_ENDPOINT_URL_STS", "http://127.0.0.1/sts")];

/// STS, the Pod Identity agent and instance metadata. The last one always has the node's keys.
#[derive(Clone, Debug, Default)]
struct Services {
    refusing: bool,
    asked: Arc<Mutex<Vec<String>>>,
}

fn keys_as_json(access: &str) -> String {
    let expiry = "2999-01-01T00:00:00Z";
    serde_json::json!({"Code": "Success", "AccessKeyId": access, "SecretAccessKey": "s", "Token": "t", "Expiration": expiry})
        .to_string()
}

impl HttpSend for Services {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let path = request.uri().path().trim_end_matches('/');
        self.asked.lock().unwrap().push(path.into());
        let (status, body) = match path {
            "/sts" if self.refusing => (
                403,
                "<ErrorResponse><Error><Code>AccessDenied</Code><Message>not trusted</Message></Error></ErrorResponse>"
                    .into(),
            ),
            "/sts" => (
                200,
                "<R><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>IRSA</AccessKeyId>\
                 <Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult></R>"
                    .into(),
            ),
            "/pod" if self.refusing => (403, "no association".into()),
            "/pod" => (200, keys_as_json("POD")),
            "/latest/api/token" => (200, "token".into()),
            "/latest/meta-data/iam/security-credentials" => (200, "node".into()),
            "/latest/meta-data/iam/security-credentials/node" => (200, keys_as_json("NODE")),
            _ => return Err(Error::unexpected("connection refused")),
        };
        Ok(Response::builder().status(status).body(body.into())?)
    }
}

impl FileRead for Services {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        if path == TOKEN.1 { Ok(b"web-token".into()) } else { Err(Error::unexpected("no such file")) }
    }
}

async fn access_key(services: &Services, variables: &[(&str, &str)]) -> std::result::Result<String, String> {
    let envs = ENDPOINTS.iter().chain(variables).map(|&(name, value)| (name.into(), value.into())).collect();
    let context = Context::new().with_env(StaticEnv { home_dir: None, envs });
    let context = context.with_http_send(services.clone()).with_file_read(services.clone());
    load(&context).await.map(|keys| keys.access_key_id).map_err(|error| format!("{error:#}"))
}

#[tokio::test]
async fn the_first_source_that_is_configured_gives_the_keys() {
    for (variables, want) in [
        (vec![("AWS_ACCESS_KEY_ID", "OWN"), ("AWS_SECRET_ACCESS_KEY", "s"), ROLE, TOKEN], "OWN"),
        (vec![ROLE, TOKEN, POD_AGENT], "IRSA"),
        (vec![POD_AGENT], "POD"),
        (vec![], "NODE"),
    ] {
        assert_eq!(access_key(&Services::default(), &variables).await.as_deref(), Ok(want));
    }
}

#[tokio::test]
async fn a_source_that_fails_is_reported_and_the_nodes_role_is_not_asked_for() {
    for (variables, want) in [
        (vec![ROLE, TOKEN], "IRSA gives no credentials: AccessDenied: not trusted"),
        (vec![ROLE, (TOKEN.0, "/missing")], "IRSA gives no credentials: failed to read"),
        (vec![ROLE], "IRSA needs AWS_ROLE_ARN and AWS_WEB_IDENTITY_TOKEN_FILE"),
        (vec![POD_AGENT], "no association"),
        (vec![(POD_AGENT.0, "http://127.0.0.1/down")], "connection refused"),
        (vec![("AWS_ACCESS_KEY_ID", "OWN")], "AWS_ACCESS_KEY_ID is set"),
        (vec![("AWS_SHARED_CREDENTIALS_FILE", "/missing")], "AWS_SHARED_CREDENTIALS_FILE is set"),
    ] {
        let services = Services { refusing: true, ..Services::default() };
        let found = access_key(&services, &variables).await;
        assert!(found.as_ref().is_err_and(|error| error.contains(want)), "{variables:?}: {found:?}");
        assert!(!services.asked.lock().unwrap().iter().any(|path| path.starts_with("/latest")), "{variables:?}");
    }
}
