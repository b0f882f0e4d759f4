//! Acts on a machine from outside, and calls hooks. The `agent` method is not here: its order is stored for the agent to claim.
//!
//! Each function makes its requests once. The planner decides whether to make them again.

mod aws;
mod cluster_api;
mod exchange;
pub mod hook;
mod huawei;
mod job;
mod karpenter;
mod objects;
mod redfish;
#[cfg(test)]
mod tests;
mod webhook;

use futures::future::BoxFuture;

use self::cluster_api::Machines;
use self::job::Job;
use self::karpenter::Karpenter;
use self::webhook::Webhook;
use crate::k8s::job::Jobs;
use crate::model::text::clip;
use crate::model::{
    Attempt, CALL_TIMEOUT, LookupError, Method, OperationStatus, Outcome, ProviderRequest, Step, Target,
};
use crate::policy::PoolPolicy;

const MAX_MESSAGE: usize = 400;
const NO_PROVIDER: &str = "the agent method has no provider to call";

/// Something outside a node that can act on its machine. No message may hold a key.
///
/// Each call must return within `CALL_TIMEOUT`. An operation may take minutes, so `start` only begins it, and `poll`
/// follows it. After a change of leader, `poll` runs in another process, which knows only what the request holds.
trait Provider: Send + Sync {
    /// Returns the provider's name for the machine, once the provider has shown that it can take the target's step.
    /// The name is empty if the provider needs none. This changes nothing, and never guesses. For a step beyond the
    /// reboot, the provider's own account of the machine must also match the Node.
    fn locate<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<String, LookupError>>;

    /// Begins the operation. If the provider gives a handle for it, the status has that in `job`. An error is a status
    /// that cut the call short, and its outcome says whether the operation may have begun.
    fn start<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<OperationStatus, OperationStatus>>;

    /// Reports on an operation that was accepted, or whose reply was lost. The handle is in the attempt's `job`, which
    /// is empty if none was received. Beyond the reboot, it must tell a request that never arrived from one that did, and
    /// `is_final` means that the operation is over. The result is `None` if the provider has no way to tell.
    fn poll<'a>(&'a self, _: &'a ProviderRequest) -> BoxFuture<'a, Result<Option<Progress>, OperationStatus>> {
        Box::pin(async { Ok(None) })
    }
}

/// What a poll found out about an operation.
struct Progress {
    outcome: Outcome,
    /// What to tell the operator. It is empty while there is nothing to add to the first reply.
    news: String,
    /// Polling again would tell no more.
    is_final: bool,
    /// The last words of a Job that has failed.
    log: Vec<String>,
}

impl Progress {
    fn new(outcome: Outcome, news: impl Into<String>, is_final: bool) -> Self {
        Self { outcome, news: news.into(), is_final, log: Vec::new() }
    }

    fn running(news: impl Into<String>) -> Self {
        Self::new(Outcome::Accepted, news, false)
    }

    fn done(news: impl Into<String>) -> Self {
        Self::new(Outcome::Accepted, news, true)
    }

    fn failed(news: impl Into<String>) -> Self {
        Self::new(Outcome::Failed, news, true)
    }

    /// The machine is as it was. A request that was accepted may still be queued, and any other can be sent again.
    fn unchanged(attempt: &Attempt, news: impl Into<String>) -> Self {
        let outcome = if attempt.outcome == Outcome::Accepted { Outcome::Accepted } else { Outcome::Deferred };
        Self::new(outcome, news, false)
    }
}

/// Returns the method's provider, with its settings from the policy. The `agent` method has none.
fn provider(method: Method, step: Step, policy: &PoolPolicy, jobs: &Jobs) -> Option<Box<dyn Provider>> {
    let (settings, providers, client) = (policy.step(step), &policy.providers, jobs.client.clone());
    match method {
        Method::Agent => None,
        Method::Webhook => Some(Box::new(Webhook(settings.webhook.clone()))),
        Method::Huawei => Some(Box::new(providers.huawei.clone())),
        Method::Aws => Some(Box::new(providers.aws.clone())),
        Method::Job => {
            let time_limit = if step == Step::Reboot { policy.reboot.method_timeout } else { settings.timeout };
            Some(Box::new(Job { jobs: jobs.clone(), template: settings.job.clone(), time_limit }))
        }
        Method::Redfish => Some(Box::new(providers.redfish.clone())),
        Method::Karpenter => Some(Box::new(Karpenter(client))),
        Method::ClusterApi => Some(Box::new(Machines { workload: client, settings: providers.cluster_api.clone() })),
    }
}

async fn in_time<T, E: From<OperationStatus>>(call: BoxFuture<'_, Result<T, E>>) -> Result<T, E> {
    let late = |_| OperationStatus::new(Outcome::Unknown, format!("no reply in {CALL_TIMEOUT}"));
    tokio::time::timeout(CALL_TIMEOUT.std(), call).await.map_err(late)?
}

impl From<OperationStatus> for LookupError {
    fn from(answer: OperationStatus) -> Self {
        Self::Other(answer.message)
    }
}

fn clipped(answer: OperationStatus) -> OperationStatus {
    let OperationStatus { message, progress, request_id, job, .. } = &answer;
    OperationStatus {
        message: clip(message, MAX_MESSAGE),
        progress: clip(progress, MAX_MESSAGE),
        request_id: clip(request_id, 100),
        job: clip(job, 100),
        ..answer
    }
}

/// Finds the machine that `method` would act on.
pub async fn locate(method: Method, target: &Target, policy: &PoolPolicy, jobs: &Jobs) -> Result<String, LookupError> {
    let provider =
        provider(method, target.action, policy, jobs).ok_or_else(|| LookupError::Other(NO_PROVIDER.into()))?;
    let found = in_time(provider.locate(target)).await;
    found.map_err(|obstacle| match obstacle {
        LookupError::Other(why) => LookupError::Other(clip(&why, MAX_MESSAGE)),
        LookupError::Impossible(why) => LookupError::Impossible(clip(&why, MAX_MESSAGE)),
        LookupError::Hypernode => obstacle,
    })
}

/// For `doctor`: whether CCE repairs the nodes of the target's pool by itself.
pub async fn cce_heals_itself(target: &Target, policy: &PoolPolicy) -> Result<bool, String> {
    in_time(Box::pin(policy.providers.huawei.pool_heals_itself(target))).await.map_err(|error| clipped(error).message)
}

/// Makes the attempt's call.
pub async fn send(request: &ProviderRequest, policy: &PoolPolicy, jobs: &Jobs) -> OperationStatus {
    let Some(provider) = provider(request.attempt.method, request.target.action, policy, jobs) else {
        return OperationStatus::new(Outcome::Refused, NO_PROVIDER);
    };
    let (Ok(answer) | Err(answer)) = in_time(provider.start(request)).await;
    clipped(answer)
}

/// Asks what has become of the call. A failure to find out leaves the attempt's outcome as it was.
pub async fn follow(request: &ProviderRequest, policy: &PoolPolicy, jobs: &Jobs) -> OperationStatus {
    let attempt = &request.attempt;
    let polled = match provider(attempt.method, request.target.action, policy, jobs) {
        Some(provider) => in_time(provider.poll(request)).await,
        None => Ok(None),
    };
    let Progress { outcome, news, is_final, log } = match polled {
        Ok(Some(progress)) => progress,
        Ok(None) => Progress::new(attempt.outcome, &attempt.progress, true),
        Err(error) => {
            let news = format!("its progress cannot be read: {}", error.message);
            Progress::new(attempt.outcome, news, false)
        }
    };
    clipped(OperationStatus {
        outcome,
        message: attempt.message.clone(),
        progress: news,
        request_id: attempt.request_id.clone(),
        job: attempt.job.clone(),
        is_final,
        // A cloud says so when it has not rebooted the machine. Nothing is known of what a failed Job has done.
        may_have_acted: outcome == Outcome::Failed && attempt.method == Method::Job,
        is_not_found: false,
        log,
    })
}
