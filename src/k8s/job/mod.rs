//! Starts, follows and deletes the Jobs of hooks and of the `job` reboot method.

mod manifest;

use std::time::Duration;

use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, PostParams};
use kube::core::Request;
use kube::{Api, Client};
use serde_json::Value;
use tracing::warn;

use super::{describe, lost_race, status_code, timed};
use crate::model::text::clip;
use crate::model::time::Period;
use crate::model::{JobName, Target};

const LOG_LINES: usize = 10;
/// A Job's result must not wait long for its log.
const READ_LOG_WITHIN: Duration = Duration::from_secs(4);

/// A Job to make.
pub struct Order<'a> {
    pub name: JobName,
    /// In the Job's namespace.
    pub cron_job: &'a str,
    pub on_node: bool,
    /// Kubernetes must not run it again if it fails, as it may have done its work all the same.
    pub runs_once: bool,
    pub time_limit: Period,
    pub target: &'a Target,
}

pub enum JobState {
    Running,
    Succeeded,
    Failed { reason: String, log: Vec<String> },
}

pub enum JobError {
    /// Trying again cannot help.
    Refused(String),
    /// Nothing was made, and a later try may work.
    Unsent(String),
    /// The Job may or may not exist.
    Unknown(String),
}

impl JobError {
    pub fn into_message(self) -> String {
        let (Self::Refused(message) | Self::Unsent(message) | Self::Unknown(message)) = self;
        message
    }
}

#[derive(Clone)]
pub struct Jobs {
    pub client: Client,
    /// nodemend's own. A Job there could run as the agent, which is privileged.
    pub own_namespace: String,
}

fn api(client: &Client, namespace: &str, group: &str, kind: &str) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind)))
}

fn classify(what: &str, error: &kube::Error, otherwise: fn(String) -> JobError) -> JobError {
    let message = format!("cannot {what}: {}", describe(error));
    match status_code(error) {
        Some(403) => {
            JobError::Refused(format!("{message}; check that the chart's jobs.namespaces lists the namespace"))
        }
        Some(400 | 404 | 422) => JobError::Refused(message),
        _ => otherwise(message),
    }
}

impl Jobs {
    /// Returns the CronJob, if a Job may be made from it.
    pub async fn template(&self, namespace: &str, name: &str) -> Result<Value, JobError> {
        if namespace == self.own_namespace {
            return Err(JobError::Refused(format!("no Job is made in {namespace}, which is nodemend's own namespace")));
        }
        let read = timed(api(&self.client, namespace, "batch", "CronJob").get(name)).await;
        let cron_job =
            read.map_err(|it| classify(&format!("read CronJob {namespace}/{name}"), &it, JobError::Unsent))?.data;
        if cron_job["spec"]["suspend"] != true {
            let message =
                format!("CronJob {namespace}/{name} would also run by its schedule; set its spec.suspend to true");
            return Err(JobError::Refused(message));
        }
        Ok(cron_job)
    }

    /// Finding the Job there already is a success, since its name follows from the repair.
    pub async fn create(&self, order: &Order<'_>) -> Result<(), JobError> {
        self.post(order, &PostParams::default()).await
    }

    /// Has the API server check a Job, its admission included, and store nothing.
    pub async fn rehearse(&self, namespace: &str, cron_job: &str) -> Result<(), JobError> {
        let name = JobName { namespace: namespace.into(), name: "nodemend-doctor".into() };
        let (time_limit, target) = (Period::minutes(1), &Target::default());
        let order = Order { name, cron_job, on_node: false, runs_once: false, time_limit, target };
        self.post(&order, &PostParams { dry_run: true, ..PostParams::default() }).await
    }

    async fn post(&self, order: &Order<'_>, params: &PostParams) -> Result<(), JobError> {
        let namespace = &order.name.namespace;
        let job = manifest::of(&self.template(namespace, order.cron_job).await?, order);
        let job = serde_json::from_value(job).map_err(|error| JobError::Refused(error.to_string()))?;
        match timed(api(&self.client, namespace, "batch", "Job").create(params, &job)).await {
            Err(error) if status_code(&error) != Some(409) => {
                Err(classify(&format!("create {}", order.name), &error, JobError::Unknown))
            }
            _ => Ok(()),
        }
    }

    /// `None` if there is no such Job.
    pub async fn state(&self, job: &JobName) -> Result<Option<JobState>, JobError> {
        let read = timed(api(&self.client, &job.namespace, "batch", "Job").get_opt(&job.name)).await;
        let Some(object) = read.map_err(|error| classify(&format!("read {job}"), &error, JobError::Unknown))? else {
            return Ok(None);
        };
        let conditions = || object.data["status"]["conditions"].as_array().into_iter().flatten();
        let condition = |kind: &str| conditions().find(|it| it["type"] == kind && it["status"] == "True");
        Ok(Some(match (condition("Complete"), condition("Failed")) {
            (Some(_), _) => JobState::Succeeded,
            (None, Some(failed)) => {
                let reason = clip(failed["reason"].as_str().unwrap_or("no reason given"), 100);
                JobState::Failed { reason, log: self.last_words(job).await }
            }
            (None, None) => JobState::Running,
        }))
    }

    /// The termination message of the Job's last pod, or else the end of its log.
    pub async fn last_words(&self, job: &JobName) -> Vec<String> {
        let text = match tokio::time::timeout(READ_LOG_WITHIN, self.read_last_words(job)).await {
            Ok(Ok(text)) => text,
            Ok(Err(error)) => format!("its log cannot be read: {}", describe(&error)),
            Err(_) => format!("its log was not read in {READ_LOG_WITHIN:?}"),
        };
        let lines: Vec<_> = text.lines().map(|line| clip(line, 200)).filter(|line| !line.is_empty()).collect();
        lines[lines.len().saturating_sub(LOG_LINES)..].to_vec()
    }

    async fn read_last_words(&self, job: &JobName) -> kube::Result<String> {
        let of_job = ListParams::default().labels(&format!("batch.kubernetes.io/job-name={}", job.name));
        let pods = api(&self.client, &job.namespace, "", "Pod").list(&of_job).await?.items;
        let Some(pod) = pods.iter().max_by_key(|pod| pod.metadata.creation_timestamp.clone()) else {
            return Ok("it has no pod left; see the Job's Events".into());
        };
        let status = &pod.data["status"];
        let lists = [&status["initContainerStatuses"], &status["containerStatuses"]];
        let mut containers = lists.into_iter().filter_map(Value::as_array).flatten();
        let Some(container) = containers.find(|container| container["state"]["terminated"]["exitCode"] != 0) else {
            // The kubelet has turned the pod away, or has not started it.
            return Ok(status["message"].as_str().unwrap_or("its pod has not started").into());
        };
        let state = &container["state"];
        if let Some(message) = state["terminated"]["message"].as_str().or(state["waiting"]["message"].as_str()) {
            return Ok(message.into());
        }
        let params = kube::api::LogParams {
            container: container["name"].as_str().map(Into::into),
            tail_lines: Some(LOG_LINES as i64),
            limit_bytes: Some(16 << 10),
            ..Default::default()
        };
        let pods = Request::new(format!("/api/v1/namespaces/{}/pods", job.namespace));
        let request = pods.logs(pod.metadata.name.as_deref().unwrap_or_default(), &params);
        self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await
    }
}

/// Deletes the Job with its pods. A failure is only logged, since the Job has time limits of its own.
pub async fn delete(client: &Client, job: &JobName) {
    let deleted =
        timed(api(client, &job.namespace, "batch", "Job").delete(&job.name, &DeleteParams::background())).await;
    if let Some(error) = deleted.err().filter(|error| !lost_race(error)) {
        warn!(%job, error = describe(&error), "cannot delete a Job");
    }
}
