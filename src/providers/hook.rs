//! One call of a hook. Trouble that may pass leaves the hook running, and its timeout then ends it.

use serde_json::json;

use super::{MAX_MESSAGE, in_time, webhook};
use crate::k8s::job::{JobError, JobState, Jobs, Order};
use crate::model::text::clip;
use crate::model::time::Period;
use crate::model::{HookState, HookStatus, JobName};
use crate::plan::HookCall;

pub async fn call(call: &HookCall, jobs: &Jobs) -> HookStatus {
    let status = match &call.run.job {
        Some(job) if call.hook.job.is_set() => follow_job(call, job, jobs).await.unwrap_or_else(|error| {
            let state = if matches!(error, JobError::Refused(_)) { HookState::Failed } else { HookState::Running };
            HookStatus::new(state, error.into_message())
        }),
        None if !call.hook.job.is_set() => post(call).await,
        _ => HookStatus::new(HookState::Failed, "the policy changed it between `webhook` and `job` while it ran"),
    };
    HookStatus { message: clip(&status.message, MAX_MESSAGE), ..status }
}

async fn post(HookCall { target, hook, run, .. }: &HookCall) -> HookStatus {
    let mut body = target.body();
    body["hook"] = json!(hook.name);
    body["point"] = json!(run.point);
    let reply = match in_time(Box::pin(webhook::post(&hook.webhook, &target.key(), &body))).await {
        Ok(reply) => reply,
        Err(error) => return HookStatus::new(HookState::Running, error.message),
    };
    let state = match reply.status.as_u16() {
        202 | 408 | 429 => HookState::Running,
        200..300 => HookState::Passed,
        400..500 => HookState::Failed,
        _ => HookState::Running,
    };
    // A body that differed at each call would cost a write each time, so only that of a refusal is kept.
    let detail = if state == HookState::Failed { reply.body.as_str() } else { "" };
    HookStatus::new(state, format!("HTTP {} {detail}", reply.status))
}

async fn follow_job(call: &HookCall, job: &JobName, jobs: &Jobs) -> Result<HookStatus, JobError> {
    let seen = |state, message: String, log| HookStatus { state, message, job_seen: true, log };
    let running = |log| seen(HookState::Running, format!("{job} has not finished"), log);
    Ok(match jobs.state(job).await? {
        Some(JobState::Succeeded) => seen(HookState::Passed, format!("{job} has succeeded"), Vec::new()),
        Some(JobState::Failed { reason, log }) => seen(HookState::Failed, format!("{job}: {reason}"), log),
        Some(JobState::Running) if call.is_last() => running(jobs.last_words(job).await),
        Some(JobState::Running) => running(Vec::new()),
        None if call.run.job_seen => HookStatus::new(HookState::Failed, format!("{job} was deleted")),
        None if call.is_last() => HookStatus::new(HookState::Running, format!("{job} was never made")),
        None => {
            let (template, target) = (&call.hook.job, &call.target);
            let order = Order {
                name: job.clone(),
                cron_job: &template.cron_job,
                on_node: template.on_node,
                runs_once: false,
                // Kubernetes deletes the pods of a Job whose time is up, so the hook's own time must end first.
                time_limit: call.hook.timeout + Period::minutes(1),
                target,
            };
            jobs.create(&order).await?;
            running(Vec::new())
        }
    })
}
