//! The `aws` method: reboots an EC2 instance. EC2 forces the reboot by itself after a few minutes, and has no job to follow.

mod credentials;
mod signer;
mod xml;

use axum::http::Request;
use futures::future::BoxFuture;
use sha2::{Digest, Sha256};

use super::Provider;
use super::exchange::{self, Exchange, unsent};
use crate::api::INSTANCE_ANNOTATION;
use crate::model::ids::is_id;
use crate::model::text::clip;
use crate::model::{LookupError, OperationStatus, Outcome, ProviderRequest, Target};
use crate::net::outbound;
use crate::policy::Aws;

const REBOOT: &str = "RebootInstances";

/// `us-east-1` for the zone `us-east-1a`, and for the local zone `us-east-1-bos-1a`.
fn region_of(provider_id: &str) -> Option<&str> {
    let zone = provider_id.strip_prefix("aws:///")?.split('/').next().filter(|zone| is_id(zone))?;
    let number = zone.find(|c: char| c.is_ascii_digit())?;
    Some(&zone[..number + zone[number..].bytes().take_while(u8::is_ascii_digit).count()])
}

fn instance_of(target: &Target) -> Result<&str, LookupError> {
    let from_provider = || target.provider_id.strip_prefix("aws://")?.rsplit('/').next();
    let (named, id) = match target.instance_id.as_str() {
        "" => (&target.provider_id, from_provider()),
        id => (&target.instance_id, Some(id)),
    };
    id.filter(|id| id.starts_with("i-") && is_id(id)).ok_or_else(|| {
        LookupError::Other(format!(
            "`{named}` names no EC2 instance; set the annotation {INSTANCE_ANNOTATION} to its ID"
        ))
    })
}

impl Provider for Aws {
    fn locate<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<String, LookupError>> {
        Box::pin(self.find_instance(target))
    }

    fn start<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<OperationStatus, OperationStatus>> {
        Box::pin(async {
            let exchange = self.call(&request.target, REBOOT, &request.attempt.instance, false).await?;
            Ok(exchange.answer("EC2 has queued the reboot"))
        })
    }
}

impl Aws {
    async fn find_instance(&self, target: &Target) -> Result<String, LookupError> {
        let instance = instance_of(target)?;
        // EC2 accepts the reboot of a terminated instance, and does nothing.
        let described = self.call(target, "DescribeInstances", instance, false).await?;
        let state = xml::text(&described.body, &["instanceState", "name"]);
        let state = state.as_deref().unwrap_or("unknown in this region");
        if state != "running" {
            return Err(LookupError::Other(format!(
                "instance {instance} is {state}, and only a running one is rebooted"
            )));
        }
        self.call(target, REBOOT, instance, true).await?;
        Ok(instance.into())
    }

    async fn call(
        &self,
        target: &Target,
        action: &str,
        instance: &str,
        dry_run: bool,
    ) -> Result<Exchange, OperationStatus> {
        let from_env = std::env::var("AWS_REGION").unwrap_or_default();
        let regions = [&self.region, region_of(&target.provider_id).unwrap_or_default(), &from_env];
        let region = regions.into_iter().find(|region| is_id(region));
        let region = region.ok_or_else(|| unsent("the region is not known; set reboot.aws.region"))?;
        let usual = format!("https://ec2.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" });
        let url =
            reqwest::Url::parse(if self.endpoint.is_empty() { &usual } else { &self.endpoint }).map_err(unsent)?;

        let dry_run = if dry_run { "&DryRun=true" } else { "" };
        let body = format!("Action={action}&Version=2016-11-15&InstanceId.1={instance}{dry_run}");
        let request = Request::post(url.as_str())
            .header("content-type", "application/x-www-form-urlencoded")
            .header("x-amz-content-sha256", hex::encode(Sha256::digest(&body)));
        let (mut head, ()) = request.body(()).map_err(unsent)?.into_parts();
        let keys = exchange::credentials(signer::sign(&mut head, region)).await?;
        let request = outbound::client().map_err(unsent)?.post(url).headers(head.headers).body(body);
        let mut exchange = Exchange::make(request, &keys.each_ref().map(String::as_str)).await?;

        let id =
            ["requestId", "RequestID", "RequestId"].into_iter().find_map(|name| xml::text(&exchange.body, &[name]));
        exchange.request_id = id.unwrap_or_default();
        let is_confirmed = xml::has_element(&exchange.body, &format!("{action}Response"));
        match xml::text(&exchange.body, &["Code"]).as_deref() {
            Some("DryRunOperation") => Ok(exchange),
            _ if exchange.status.is_success() && is_confirmed => Ok(exchange),
            Some(code) if !exchange.status.is_success() => Err(refusal(code, &exchange, action)),
            _ => Err(exchange.unreadable("EC2's XML")),
        }
    }
}

fn refusal(code: &str, exchange: &Exchange, action: &str) -> OperationStatus {
    let throttled = ["RequestLimitExceeded", "Throttling"].contains(&code);
    let cause = match code {
        _ if throttled => "the account is being throttled".into(),
        "AuthFailure" | "InvalidClientTokenId" | "SignatureDoesNotMatch" | "RequestExpired" | "ExpiredToken" => {
            "the keys are wrong or have expired, or the clock is off".into()
        }
        "UnauthorizedOperation" | "AccessDenied" => format!("the account lacks the permission ec2:{action}"),
        _ if code.starts_with("InvalidInstanceID") => {
            format!("the instance is unknown in this region; check reboot.aws.region and {INSTANCE_ANNOTATION}")
        }
        _ if exchange.status.is_server_error() => "EC2 has an error of its own".into(),
        _ => "the request was refused".to_owned(),
    };
    let message = xml::text(&exchange.body, &["Message"]).unwrap_or_default();
    // Later lines quote the request that could not be verified.
    let said = message.lines().next().unwrap_or_default();
    let answer = exchange.answer(format!("{cause} ({code}: {})", clip(said, 120)));
    // Throttling comes as a 503, yet proves that nothing happened.
    if throttled { OperationStatus { outcome: Outcome::Deferred, ..answer } } else { answer }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_instance_and_the_region_come_from_the_provider_id_and_are_never_guessed() {
        for (provider_id, annotation, instance, region) in [
            ("aws:///eu-west-1b/i-0ab", "", Some("i-0ab"), Some("eu-west-1")),
            ("aws:///us-gov-west-1-bos-1a/i-0ab", "i-1cd", Some("i-1cd"), Some("us-gov-west-1")),
            ("aws:////i-0ab", "", Some("i-0ab"), None),
            ("aws:///eu-west-1b/0123/fargate-ip-10-0-0-1", "", None, Some("eu-west-1")),
            ("aws:////i-0ab", "i-1&InstanceId.2=i-2", None, None),
            ("gce://project/zone/i-0ab", "", None, None),
            ("", "", None, None),
        ] {
            let target =
                Target { provider_id: provider_id.into(), instance_id: annotation.into(), ..Target::default() };
            assert_eq!((instance_of(&target).ok(), region_of(provider_id)), (instance, region), "{provider_id}");
        }
    }
}
