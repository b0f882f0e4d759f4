//! Reboots a machine from outside. The `agent` method is not here: its order is stored for the agent to claim.
//!
//! Each function makes its requests once. The planner decides whether to make them again.

mod aws;
mod exchange;
mod huawei;
#[cfg(test)]
mod tests;
mod webhook;

use crate::model::text::clip;
use crate::model::{Attempt, CALL_TIMEOUT, LookupError, Method, OperationStatus, Outcome, ProviderRequest, Target};
use crate::policy::Reboot;

const MAX_MESSAGE: usize = 400;

/// A provider of machines, implemented on its section of the policy. No message may hold a key.
trait Cloud {
    /// The node's instance, once the provider has shown that it can be rebooted. This changes nothing, and never guesses.
    async fn locate(&self, target: &Target) -> Result<String, LookupError>;

    /// An error is any answer but `Accepted`.
    async fn reboot(&self, call: &ProviderRequest) -> Result<OperationStatus, OperationStatus>;

    /// What has become of a request that was accepted, or whose reply was lost. `None` if the provider cannot tell.
    async fn follow(&self, _: &Attempt) -> Result<Option<OperationStatus>, OperationStatus> {
        Ok(None)
    }
}

/// Runs `$call` with `$cloud` as the method's provider.
macro_rules! with_cloud {
    ($method:expr, $policy:expr, |$cloud:ident| $call:expr, else $other:expr) => {
        match ($method, $policy) {
            (Method::Huawei, Reboot { huawei: $cloud, .. }) => $call,
            (Method::Aws, Reboot { aws: $cloud, .. }) => $call,
            (Method::Agent | Method::Webhook, _) => $other,
        }
    };
}

async fn in_time<T, E: From<OperationStatus>>(call: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let late = |_| OperationStatus::new(Outcome::Unknown, format!("no reply in {CALL_TIMEOUT}"));
    tokio::time::timeout(CALL_TIMEOUT.std(), Box::pin(call)).await.map_err(late)?
}

impl From<OperationStatus> for LookupError {
    fn from(answer: OperationStatus) -> Self {
        Self::Other(answer.message)
    }
}

fn clipped(answer: OperationStatus) -> OperationStatus {
    let OperationStatus { message, request_id, job, .. } = &answer;
    OperationStatus {
        message: clip(message, MAX_MESSAGE),
        request_id: clip(request_id, 100),
        job: clip(job, 100),
        ..answer
    }
}

pub async fn locate(method: Method, target: &Target, policy: &Reboot) -> Result<String, LookupError> {
    let found = with_cloud!(method, policy, |cloud| in_time(cloud.locate(target)).await, else Ok(String::new()));
    found.map_err(|obstacle| match obstacle {
        LookupError::Other(why) => LookupError::Other(clip(&why, MAX_MESSAGE)),
        LookupError::Hypernode => obstacle,
    })
}

pub async fn send(call: &ProviderRequest, policy: &Reboot) -> OperationStatus {
    let (Ok(answer) | Err(answer)) = with_cloud!(
        call.attempt.method,
        policy,
        |cloud| in_time(cloud.reboot(call)).await,
        else in_time(webhook::send(&policy.webhook, &call.target)).await
    );
    clipped(answer)
}

pub async fn follow(ProviderRequest { attempt, .. }: &ProviderRequest, policy: &Reboot) -> OperationStatus {
    let answer = match with_cloud!(attempt.method, policy, |cloud| in_time(cloud.follow(attempt)).await, else Ok(None))
    {
        Ok(Some(answer)) => answer,
        Ok(None) => OperationStatus { is_final: true, ..OperationStatus::new(attempt.outcome, &attempt.message) },
        Err(error) => remark(attempt, &format!("its progress cannot be read: {}", error.message)),
    };
    clipped(OperationStatus { request_id: attempt.request_id.clone(), job: attempt.job.clone(), ..answer })
}

/// The attempt's outcome and first reply as they were, with the latest news of it.
fn remark(attempt: &Attempt, news: &str) -> OperationStatus {
    const THEN: &str = "; since then, ";
    let first = attempt.message.split(THEN).next().unwrap_or_default();
    OperationStatus::new(attempt.outcome, format!("{first}{THEN}{news}"))
}
