//! One signed request to ECS or to CCE.

use reqwest::{Method, Url};
use serde_json::Value;

use super::keys::Keys;
use super::sign;
use crate::model::{OperationStatus, time};
use crate::net::outbound;
use crate::policy::Huawei;
use crate::providers::exchange::{Exchange, credentials, unsent};

#[derive(Clone, Copy)]
pub enum Service {
    Ecs,
    Cce,
}

pub struct ApiCall {
    pub service: Service,
    pub method: Method,
    /// Within the project.
    pub path: String,
    pub body: Option<Value>,
    /// What the account needs for it.
    pub permission: &'static str,
}

impl ApiCall {
    pub fn get(service: Service, path: String, permission: &'static str) -> Self {
        Self { service, method: Method::GET, path, body: None, permission }
    }

    pub fn post(service: Service, path: String, body: Value, permission: &'static str) -> Self {
        Self { service, method: Method::POST, path, body: Some(body), permission }
    }
}

fn usual_endpoint(service: &str, region: &str) -> String {
    // Dublin belongs to Huawei Cloud's European site, which has a domain of its own.
    let domain = if region == "eu-west-101" { "myhuaweicloud.eu" } else { "myhuaweicloud.com" };
    format!("https://{service}.{region}.{domain}")
}

impl Huawei {
    pub(super) async fn call(&self, call: ApiCall) -> Result<(Value, Exchange), OperationStatus> {
        let ApiCall { service, method, path, body, permission } = call;
        let settings = self.clone();
        let keys = credentials(async { tokio::task::spawn_blocking(move || Keys::read(&settings)).await? }).await?;
        let (endpoint, host, prefix) = match service {
            Service::Ecs => (&self.endpoint, "ecs", "v1"),
            Service::Cce => (&self.cce_endpoint, "cce", "api/v3/projects"),
        };
        let usual = usual_endpoint(host, &self.region);
        let base = if endpoint.is_empty() { &usual } else { endpoint.trim_end_matches('/') };
        let url = Url::parse(&format!("{base}/{prefix}/{}/{path}", keys.project)).map_err(unsent)?;
        let body = body.map(|body| body.to_string()).unwrap_or_default();

        let date = time::now().strftime("%Y%m%dT%H%M%SZ").to_string();
        let mut headers = vec![("host", url.authority()), ("x-sdk-date", &date), ("x-project-id", &keys.project)];
        headers.extend(Some(("x-security-token", keys.token.as_str())).filter(|_| !keys.token.is_empty()));
        let authorization = sign::authorization(&keys.access, &keys.secret, method.as_str(), &url, &headers, &body);
        headers.extend([("authorization", authorization.as_str()), ("content-type", "application/json")]);
        let request = outbound::client().map_err(unsent)?.request(method, url.clone()).body(body);
        let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));

        let exchange = Exchange::make(request, &[&keys.access, &keys.secret, &keys.token]).await?;
        let reply = serde_json::from_str(&exchange.body).ok().filter(Value::is_object);
        let reply = reply.ok_or_else(|| exchange.unreadable("JSON"))?;
        if exchange.status.is_success() { Ok((reply, exchange)) } else { Err(refusal(&reply, &exchange, permission)) }
    }
}

/// The gateway, ECS and CCE each have their own shape of error, and their codes vary by cloud. The status does not.
fn refusal(reply: &Value, exchange: &Exchange, permission: &str) -> OperationStatus {
    let field = |paths: [&str; 4]| paths.into_iter().find_map(|path| reply.pointer(path)?.as_str()).unwrap_or_default();
    let code = field(["/error/code", "/error_code", "/errorCode", "/code"]);
    let message = field(["/error/message", "/error_msg", "/errorMessage", "/message"]);
    // The gateway quotes the request that it could not verify, with its headers in another spelling.
    let message = message.split("canonicalRequest").next().unwrap_or_default().trim_end_matches([',', ' ']);
    let cause = match exchange.status.as_u16() {
        401 => "the keys are wrong or have expired, or the clock is off".into(),
        403 => format!("the account lacks the permission {permission}"),
        404 => "it is unknown in this region and project".into(),
        429 => "the account is being throttled".into(),
        500.. => "Huawei Cloud has an error of its own".into(),
        _ => "the request was refused".to_owned(),
    };
    let said = crate::model::text::clip(&format!("{code} {message}"), 120);
    // The gateway answers 404 too, for a path that it does not know.
    let is_not_found = exchange.status == 404 && code.starts_with("CCE.");
    OperationStatus { is_not_found, ..exchange.answer(format!("{cause} (HTTP {}: {said})", exchange.status.as_u16())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_dublin_is_under_the_european_domain() {
        assert_eq!(usual_endpoint("cce", "eu-west-101"), "https://cce.eu-west-101.myhuaweicloud.eu");
        assert_eq!(usual_endpoint("ecs", "eu-west-101"), "https://ecs.eu-west-101.myhuaweicloud.eu");
        assert_eq!(usual_endpoint("ecs", "eu-west-0"), "https://ecs.eu-west-0.myhuaweicloud.com");
    }
}
