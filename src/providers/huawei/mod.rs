//! The `huawei` method. ECS reboots and power-cycles an instance, and CCE resets and replaces a node.

mod api;
mod cce;
mod ecs;
mod keys;
mod sign;
#[cfg(test)]
mod tests;

use futures::future::BoxFuture;
use serde_json::Value;

use self::api::ApiCall;
use super::{Progress, Provider};
use crate::api::INSTANCE_ANNOTATION;
use crate::model::ids::is_id;
use crate::model::{Attempt, Call, LookupError, OperationStatus, ProviderRequest, Step, Target};
use crate::policy::Huawei;

fn is_uuid(text: &str) -> bool {
    is_id(text) && text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// CCE names a node for its address, unless it is told otherwise.
fn names_node(address: &str, target: &Target) -> bool {
    !address.is_empty() && (target.node == address || target.addresses.iter().any(|own| own == address))
}

impl Provider for Huawei {
    fn locate<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<String, LookupError>> {
        if target.action.is_rebuild() {
            return Box::pin(self.find_node_to_rebuild(target));
        }
        Box::pin(self.find_instance(target))
    }

    fn start<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<OperationStatus, OperationStatus>> {
        Box::pin(async {
            let (reply, exchange) = self.call(self.order(&request.attempt)).await?;
            let jobs = [&reply["job_id"], &reply["jobid"], &reply["status"]["jobID"]].map(text);
            let job = jobs.into_iter().find(|job| is_id(job)).ok_or_else(|| exchange.unreadable("a job"))?;
            Ok(OperationStatus { job: job.into(), ..exchange.answer(format!("job {job} began")) })
        })
    }

    fn poll<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<Option<Progress>, OperationStatus>> {
        let attempt = &request.attempt;
        Box::pin(async move {
            Ok(Some(match attempt.call {
                Call::Reboot => self.poll_reboot(attempt).await?,
                Call::PowerCycle | Call::PowerOff | Call::PowerOn => self.poll_power(attempt).await?,
                Call::Reset | Call::Replace => self.poll_rebuild(attempt).await?,
            }))
        })
    }
}

impl Huawei {
    fn order(&self, attempt: &Attempt) -> ApiCall {
        if attempt.call.step().is_rebuild() { cce::order(&self.cluster_id, attempt) } else { ecs::order(attempt) }
    }

    /// On CCE, the instance is found through CCE's API.
    async fn find_instance(&self, target: &Target) -> Result<String, LookupError> {
        let advise = |why: &str| {
            LookupError::Other(match target.action {
                Step::Reboot => format!("{why}; set the annotation {INSTANCE_ANNOTATION} to its ECS ID"),
                _ => why.into(),
            })
        };
        let provider_id = &target.provider_id;
        let found = match provider_id.strip_prefix("huaweicloud://") {
            Some(id) => Ok(id.trim_start_matches('/').into()),
            None if !is_uuid(provider_id) => Err(format!("the provider ID `{provider_id}` is not Huawei Cloud's")),
            None if self.cluster_id.is_empty() => {
                Err("the node is CCE's, and providers.huawei.clusterId is not set".into())
            }
            None => match self.cce_node(provider_id).await {
                Ok(node) if cce::is_in_a_hypernode(&node) => return Err(LookupError::Hypernode),
                Ok(node) => Ok(text(&node["status"]["serverId"]).to_owned()),
                Err(error) => Err(format!("CCE cannot name the node's instance: {}", error.message)),
            },
        };
        let instance =
            if target.instance_id.is_empty() { found.map_err(|why| advise(&why))? } else { target.instance_id.clone() };
        if !is_uuid(&instance) {
            return Err(advise(&format!("`{instance}` is not an ECS ID")));
        }
        self.check_instance(&instance, target).await?;
        Ok(instance)
    }
}
