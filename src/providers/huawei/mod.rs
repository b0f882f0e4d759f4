//! The `huawei` method: reboots an ECS instance. On CCE, the instance is found through CCE's API.

mod keys;
mod sign;

use futures::future::BoxFuture;
use reqwest::{Method, Url};
use serde_json::{Value, json};

use self::keys::Keys;
use super::exchange::{Exchange, credentials, unsent};
use super::{Progress, Provider};
use crate::api::INSTANCE_ANNOTATION;
use crate::model::ids::is_id;
use crate::model::{Attempt, LookupError, OperationStatus, Outcome, ProviderRequest, Target, time};
use crate::net::outbound;
use crate::policy::Huawei;

#[derive(Clone, Copy)]
enum Service {
    Ecs,
    Cce,
}

fn is_uuid(text: &str) -> bool {
    is_id(text) && text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn usual_endpoint(service: &str, region: &str) -> String {
    // Dublin belongs to Huawei Cloud's European site, which has a domain of its own.
    let domain = if region == "eu-west-101" { "myhuaweicloud.eu" } else { "myhuaweicloud.com" };
    format!("https://{service}.{region}.{domain}")
}

impl Provider for Huawei {
    fn locate<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<String, LookupError>> {
        Box::pin(self.find_instance(target))
    }

    fn start<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<OperationStatus, OperationStatus>> {
        Box::pin(self.reboot(&request.attempt))
    }

    fn poll<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<Option<Progress>, OperationStatus>> {
        let attempt = &request.attempt;
        Box::pin(async move {
            let progress = match attempt.job.as_str() {
                "" => self.poll_instance(attempt).await?,
                job => self.poll_job(job).await?,
            };
            Ok(Some(progress))
        })
    }
}

impl Huawei {
    async fn find_instance(&self, target: &Target) -> Result<String, LookupError> {
        let advise =
            |why: &str| LookupError::Other(format!("{why}; set the annotation {INSTANCE_ANNOTATION} to its ECS ID"));
        let provider_id = &target.provider_id;
        let found = match provider_id.strip_prefix("huaweicloud://") {
            Some(id) => Ok(id.trim_start_matches('/').into()),
            None if !is_uuid(provider_id) => Err(format!("the provider ID `{provider_id}` is not Huawei Cloud's")),
            None if self.cluster_id.is_empty() => {
                Err("the node is CCE's, and reboot.huawei.clusterId is not set".into())
            }
            None => {
                let path = format!("clusters/{}/nodes/{provider_id}", self.cluster_id);
                match self.call(Service::Cce, &path, None, "cce:node:get").await {
                    Ok((node, _)) if !text(&node["metadata"]["ownerReferences"]["hyperNodeID"]).is_empty() => {
                        return Err(LookupError::Hypernode);
                    }
                    Ok((node, _)) => Ok(text(&node["status"]["serverId"]).to_owned()),
                    Err(error) => Err(format!("CCE cannot name the node's instance: {}", error.message)),
                }
            }
        };
        let instance =
            if target.instance_id.is_empty() { found.map_err(|why| advise(&why))? } else { target.instance_id.clone() };
        if !is_uuid(&instance) {
            return Err(advise(&format!("`{instance}` is not an ECS ID")));
        }
        match self.state(&instance).await?.as_str() {
            "ACTIVE" | "REBOOT" | "HARD_REBOOT" => Ok(instance),
            state => {
                Err(LookupError::Other(format!("instance {instance} is {state}, and only a running one is rebooted")))
            }
        }
    }

    async fn reboot(&self, attempt: &Attempt) -> Result<OperationStatus, OperationStatus> {
        let kind = if attempt.hard { "HARD" } else { "SOFT" };
        let body = json!({"reboot": {"type": kind, "servers": [{"id": attempt.instance}]}});
        let (reply, exchange) =
            self.call(Service::Ecs, "cloudservers/action", Some(body), "ecs:cloudServers:reboot").await?;
        let job = Some(text(&reply["job_id"])).filter(|job| is_id(job)).ok_or_else(|| exchange.unreadable("a job"))?;
        Ok(OperationStatus { job: job.into(), ..exchange.answer(format!("job {job} began")) })
    }

    /// A request whose reply was lost has no job to follow, but the instance's state may show that it arrived.
    async fn poll_instance(&self, attempt: &Attempt) -> Result<Progress, OperationStatus> {
        let state = self.state(&attempt.instance).await?;
        // An instance that is stuck in its soft reboot says nothing of the hard one.
        let rebooting = state == if attempt.hard { "HARD_REBOOT" } else { "REBOOT" };
        let outcome = if rebooting { Outcome::Accepted } else { attempt.outcome };
        Ok(Progress::new(outcome, format!("the instance is {state}"), rebooting))
    }

    async fn poll_job(&self, id: &str) -> Result<Progress, OperationStatus> {
        let (job, _) = self.call(Service::Ecs, &format!("jobs/{id}"), None, "to read its job").await?;
        Ok(match text(&job["status"]) {
            "SUCCESS" => Progress::new(Outcome::Accepted, format!("job {id} succeeded"), true),
            "FAIL" => {
                let news = format!("job {id} failed: {}", cause_of_failure(&job));
                Progress::new(Outcome::Failed, news, true)
            }
            _ => Progress::new(Outcome::Accepted, "", false),
        })
    }

    async fn state(&self, instance: &str) -> Result<String, OperationStatus> {
        let path = format!("cloudservers/{instance}");
        let (reply, exchange) = self.call(Service::Ecs, &path, None, "ecs:cloudServers:showServer").await?;
        reply["server"]["status"].as_str().map(String::from).ok_or_else(|| exchange.unreadable("an instance"))
    }

    /// A signed request to `path` within the project: a POST if it has a body. `permission` is what it needs.
    async fn call(
        &self,
        service: Service,
        path: &str,
        body: Option<Value>,
        permission: &str,
    ) -> Result<(Value, Exchange), OperationStatus> {
        let settings = self.clone();
        let keys = credentials(async { tokio::task::spawn_blocking(move || Keys::read(&settings)).await? }).await?;
        let (endpoint, host, prefix) = match service {
            Service::Ecs => (&self.endpoint, "ecs", "v1"),
            Service::Cce => (&self.cce_endpoint, "cce", "api/v3/projects"),
        };
        let usual = usual_endpoint(host, &self.region);
        let base = if endpoint.is_empty() { &usual } else { endpoint.trim_end_matches('/') };
        let url = Url::parse(&format!("{base}/{prefix}/{}/{path}", keys.project)).map_err(unsent)?;
        let method = if body.is_some() { Method::POST } else { Method::GET };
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

/// The first error that a failed job reports. A sub-job's error comes before the job's own, as it is more specific.
fn cause_of_failure(job: &Value) -> String {
    let sub_jobs = job["entities"]["sub_jobs"].as_array().into_iter().flatten();
    let mut errors = sub_jobs.chain([job]).map(|part| (text(&part["error_code"]), text(&part["fail_reason"])));
    match errors.find(|(code, reason)| !code.is_empty() || !reason.is_empty()) {
        Some((code, reason)) => format!("{code} {reason}").trim().into(),
        None => "it gives no reason".into(),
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
    exchange.answer(format!("{cause} (HTTP {}: {said})", exchange.status.as_u16()))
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
