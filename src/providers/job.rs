//! The `job` method: a Job of the operator's acts on the machine, with whatever tool its image has.

use futures::future::BoxFuture;

use super::{Progress, Provider};
use crate::k8s::job::{JobError, JobState, Jobs, Order};
use crate::model::time::Period;
use crate::model::{JobName, LookupError, OperationStatus, Outcome, ProviderRequest, Target};
use crate::policy::JobTemplate;

pub struct Job {
    pub jobs: Jobs,
    pub template: JobTemplate,
    pub time_limit: Period,
}

impl From<JobError> for OperationStatus {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Refused(message) => Self::new(Outcome::Refused, message),
            JobError::Unsent(message) => Self::new(Outcome::Deferred, message),
            JobError::Unknown(message) => Self::new(Outcome::Unknown, message),
        }
    }
}

fn name_of(request: &ProviderRequest) -> JobName {
    JobName::of_step(&request.attempt.instance, &request.target.id, request.target.action)
}

impl Provider for Job {
    /// The Job finds the machine by itself, so this only checks that a Job can be made. It returns the namespace.
    fn locate<'a>(&'a self, _: &'a Target) -> BoxFuture<'a, Result<String, LookupError>> {
        let JobTemplate { namespace, cron_job, .. } = &self.template;
        Box::pin(async {
            let found = self.jobs.template(namespace, cron_job).await;
            found.map(|_| namespace.clone()).map_err(|error| LookupError::Other(error.into_message()))
        })
    }

    fn start<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<OperationStatus, OperationStatus>> {
        let order = Order {
            name: name_of(request),
            cron_job: &self.template.cron_job,
            on_node: self.template.on_node,
            runs_once: true,
            time_limit: self.time_limit,
            target: &request.target,
        };
        Box::pin(async move {
            self.jobs.create(&order).await?;
            let accepted = OperationStatus::new(Outcome::Accepted, format!("{} was made", order.name));
            Ok(OperationStatus { job: order.name.name, ..accepted })
        })
    }

    fn poll<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<Option<Progress>, OperationStatus>> {
        Box::pin(async move {
            Ok(Some(match self.jobs.state(&name_of(request)).await? {
                None if request.target.action.is_beyond_reboot() => {
                    Progress::unchanged(&request.attempt, "the Job does not exist")
                }
                None => Progress::new(request.attempt.outcome, "the Job does not exist", false),
                Some(JobState::Running) => Progress::running(""),
                Some(JobState::Succeeded) => Progress::done("the Job has succeeded"),
                Some(JobState::Failed { reason, log }) => {
                    Progress { log, ..Progress::failed(format!("the Job has failed: {reason}")) }
                }
            }))
        })
    }
}
