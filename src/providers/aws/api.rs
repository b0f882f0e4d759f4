//! One signed request to EC2 or to Auto Scaling.

use axum::http::Request;
use sha2::{Digest, Sha256};

use super::{signer, xml};
use crate::api::INSTANCE_ANNOTATION;
use crate::model::ids::is_id;
use crate::model::text::clip;
use crate::model::{OperationStatus, Outcome, Target};
use crate::net::outbound;
use crate::policy::Aws;
use crate::providers::exchange::{self, Exchange, unsent};

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Service {
    Ec2,
    AutoScaling,
}

/// `us-east-1` for the zone `us-east-1a`, and for the local zone `us-east-1-bos-1a`.
pub fn region_of(provider_id: &str) -> Option<&str> {
    let zone = provider_id.strip_prefix("aws:///")?.split('/').next().filter(|zone| is_id(zone))?;
    let number = zone.find(|c: char| c.is_ascii_digit())?;
    Some(&zone[..number + zone[number..].bytes().take_while(u8::is_ascii_digit).count()])
}

impl Aws {
    /// `parameters` must be encoded as a form.
    pub(super) async fn call(
        &self,
        target: &Target,
        service: Service,
        action: &str,
        parameters: &str,
    ) -> Result<Exchange, OperationStatus> {
        let (endpoint, version) = match service {
            Service::Ec2 => (&self.endpoint, "2016-11-15"),
            Service::AutoScaling => (&self.auto_scaling_endpoint, "2011-01-01"),
        };
        let service: &str = service.into();
        let from_env = std::env::var("AWS_REGION").unwrap_or_default();
        let regions = [&self.region, region_of(&target.provider_id).unwrap_or_default(), &from_env];
        let region = regions.into_iter().find(|region| is_id(region));
        let region = region.ok_or_else(|| unsent("the region is not known; set providers.aws.region"))?;
        let usual =
            format!("https://{service}.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" });
        let url = reqwest::Url::parse(if endpoint.is_empty() { &usual } else { endpoint }).map_err(unsent)?;

        let body = format!("Action={action}&Version={version}&{parameters}");
        let request = Request::post(url.as_str())
            .header("content-type", "application/x-www-form-urlencoded")
            .header("x-amz-content-sha256", hex::encode(Sha256::digest(&body)));
        let (mut head, ()) = request.body(()).map_err(unsent)?.into_parts();
        let keys = exchange::credentials(signer::sign(&mut head, service, region)).await?;
        let request = outbound::client().map_err(unsent)?.post(url).headers(head.headers).body(body);
        let mut exchange = Exchange::make(request, &keys.each_ref().map(String::as_str)).await?;

        let id =
            ["requestId", "RequestID", "RequestId"].into_iter().find_map(|name| xml::text(&exchange.body, &[name]));
        exchange.request_id = id.unwrap_or_default();
        let is_confirmed = xml::has_element(&exchange.body, &format!("{action}Response"));
        match xml::text(&exchange.body, &["Code"]).as_deref() {
            Some("DryRunOperation") => Ok(exchange),
            _ if exchange.status.is_success() && is_confirmed => Ok(exchange),
            Some(code) if !exchange.status.is_success() => {
                Err(refusal(code, &exchange, &format!("{service}:{action}")))
            }
            _ => Err(exchange.unreadable("EC2's XML")),
        }
    }
}

fn refusal(code: &str, exchange: &Exchange, permission: &str) -> OperationStatus {
    let throttled = ["RequestLimitExceeded", "Throttling"].contains(&code);
    let is_busy = ["ScalingActivityInProgress", "ResourceContention"].contains(&code);
    let cause = match code {
        _ if throttled => "the account is being throttled".into(),
        "AuthFailure" | "InvalidClientTokenId" | "SignatureDoesNotMatch" | "RequestExpired" | "ExpiredToken" => {
            "the keys are wrong or have expired, or the clock is off".into()
        }
        _ if is_busy => "the group is busy".into(),
        "UnauthorizedOperation" | "AccessDenied" => format!("the account lacks the permission {permission}"),
        _ if code.starts_with("InvalidInstanceID") => {
            format!("the instance is unknown in this region; check providers.aws.region and {INSTANCE_ANNOTATION}")
        }
        _ if exchange.status.is_server_error() => "EC2 has an error of its own".into(),
        _ => "the request was refused".to_owned(),
    };
    let message = xml::text(&exchange.body, &["Message"]).unwrap_or_default();
    // Later lines quote the request that could not be verified.
    let said = message.lines().next().unwrap_or_default();
    let answer = exchange.answer(format!("{cause} ({code}: {})", clip(said, 120)));
    // These may come as a 5xx, yet prove that nothing happened.
    if throttled || is_busy { OperationStatus { outcome: Outcome::Deferred, ..answer } } else { answer }
}
