//! Reboots an ECS instance, and switches it off and on.

use serde_json::{Value, json};

use super::api::{ApiCall, Service};
use super::text;
use crate::model::{Attempt, Call, LookupError, OperationStatus, Outcome, Target};
use crate::policy::Huawei;
use crate::providers::Progress;

pub fn order(Attempt { call, hard, instance, .. }: &Attempt) -> ApiCall {
    let servers = json!([{"id": instance}]);
    let (body, permission) = match call {
        Call::PowerOff => (json!({"os-stop": {"type": "HARD", "servers": servers}}), "ecs:cloudServers:stop"),
        Call::PowerOn => (json!({"os-start": {"servers": servers}}), "ecs:cloudServers:start"),
        _ => (
            json!({"reboot": {"type": if *hard { "HARD" } else { "SOFT" }, "servers": servers}}),
            "ecs:cloudServers:reboot",
        ),
    };
    ApiCall::post(Service::Ecs, "cloudservers/action".into(), body, permission)
}

/// A node chooses its own provider ID, so ECS's account of the instance must name the node too.
fn is_the_node(server: &Value, instance: &str, target: &Target) -> bool {
    let networks = server["addresses"].as_object().into_iter().flat_map(|networks| networks.values());
    let mut addresses = networks.filter_map(Value::as_array).flatten().map(|address| text(&address["addr"]));
    instance.eq_ignore_ascii_case(&target.system_uuid) || addresses.any(|address| super::names_node(address, target))
}

impl Huawei {
    pub(super) async fn check_instance(&self, instance: &str, target: &Target) -> Result<(), LookupError> {
        let server = self.server(instance).await?;
        let why = match text(&server["status"]) {
            _ if target.action.is_beyond_reboot() && !is_the_node(&server, instance, target) => {
                format!("instance {instance} has neither the node's UUID nor its address, so it is another machine")
            }
            "ACTIVE" | "REBOOT" | "HARD_REBOOT" => return Ok(()),
            state => {
                format!("instance {instance} is {state}, and only a running one is {}", target.action.participle())
            }
        };
        Err(LookupError::Other(why))
    }

    pub(super) async fn poll_reboot(&self, attempt: &Attempt) -> Result<Progress, OperationStatus> {
        if !attempt.job.is_empty() {
            return self.poll_ecs_job(&attempt.job).await;
        }
        // A request whose reply was lost has no job to follow, but the instance's state may show that it arrived.
        let server = self.server(&attempt.instance).await?;
        let state = text(&server["status"]);
        // An instance that is stuck in its soft reboot says nothing of the hard one.
        let rebooting = state == if attempt.hard { "HARD_REBOOT" } else { "REBOOT" };
        let outcome = if rebooting { Outcome::Accepted } else { attempt.outcome };
        Ok(Progress::new(outcome, format!("the instance is {state}"), rebooting))
    }

    /// Only the instance's own state shows that it is off, whatever its job says.
    pub(super) async fn poll_power(&self, attempt: &Attempt) -> Result<Progress, OperationStatus> {
        let server = self.server(&attempt.instance).await?;
        let state = text(&server["status"]);
        let news = format!("the instance is {state}");
        if state == if attempt.call == Call::PowerOff { "SHUTOFF" } else { "ACTIVE" } {
            return Ok(Progress::done(news));
        }
        if attempt.call == Call::PowerOff && !attempt.job.is_empty() {
            let job = self.poll_ecs_job(&attempt.job).await?;
            if job.outcome == Outcome::Failed {
                return Ok(job);
            }
        }
        let has_task = !text(&server["OS-EXT-STS:task_state"]).is_empty();
        Ok(if has_task { Progress::running(news) } else { Progress::unchanged(attempt, news) })
    }

    async fn poll_ecs_job(&self, id: &str) -> Result<Progress, OperationStatus> {
        let (job, _) = self.call(ApiCall::get(Service::Ecs, format!("jobs/{id}"), "to read its job")).await?;
        Ok(match text(&job["status"]) {
            "SUCCESS" => Progress::done(format!("job {id} succeeded")),
            "FAIL" => Progress::failed(format!("job {id} failed: {}", cause_of_failure(&job))),
            _ => Progress::running(""),
        })
    }

    async fn server(&self, instance: &str) -> Result<Value, OperationStatus> {
        let read = ApiCall::get(Service::Ecs, format!("cloudservers/{instance}"), "ecs:cloudServers:showServer");
        let (mut reply, exchange) = self.call(read).await?;
        Some(reply["server"].take())
            .filter(|it| it["status"].is_string())
            .ok_or_else(|| exchange.unreadable("an instance"))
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
