//! Resets a node of a CCE node pool, or deletes it without shrinking its pool.

use reqwest::Method;
use serde_json::{Value, json};

use super::api::{ApiCall, Service};
use super::{is_uuid, names_node, text};
use crate::model::ids::is_id;
use crate::model::{Attempt, Call, LookupError, OperationStatus, Outcome, Step, Target};
use crate::policy::Huawei;
use crate::providers::Progress;

const PREPAID: u64 = 1;
/// A node in any other phase is being worked on, perhaps by CCE's own self-healing.
const IDLE_PHASES: [&str; 3] = ["Active", "Abnormal", "RepairFailed"];

pub fn order(cluster: &str, Attempt { call, instance, .. }: &Attempt) -> ApiCall {
    if *call == Call::Reset {
        let body = json!({"apiVersion": "v3", "kind": "List", "nodeList": [{"nodeID": instance}]});
        return ApiCall::post(Service::Cce, format!("clusters/{cluster}/nodes/reset"), body, "cce:node:reset");
    }
    let path = format!("clusters/{cluster}/nodes/{instance}?nodepoolScaleDown=NoScaleDown");
    ApiCall { method: Method::DELETE, ..ApiCall::get(Service::Cce, path, "cce:node:delete") }
}

pub fn is_in_a_hypernode(node: &Value) -> bool {
    !text(&node["metadata"]["ownerReferences"]["hyperNodeID"]).is_empty()
}

/// `None` for a node of the default pool, which has no settings to be rebuilt from.
fn pool_of(node: &Value) -> Option<&str> {
    Some(text(&node["metadata"]["ownerReferences"]["nodepoolID"])).filter(|pool| is_id(pool))
}

impl Huawei {
    pub(super) async fn cce_node(&self, id: &str) -> Result<Value, OperationStatus> {
        let read = ApiCall::get(Service::Cce, format!("clusters/{}/nodes/{id}", self.cluster_id), "cce:node:get");
        Ok(self.call(read).await?.0)
    }

    /// Returns CCE's ID for the node, which is its provider ID.
    pub(super) async fn find_node_to_rebuild(&self, target: &Target) -> Result<String, LookupError> {
        let id = &target.provider_id;
        if !is_uuid(id) {
            return Err(LookupError::Other(format!("the provider ID `{id}` is not that of a CCE node")));
        }
        let node = self.cce_node(id).await?;
        let phase = text(&node["status"]["phase"]);
        let why = if is_in_a_hypernode(&node) {
            return Err(LookupError::Hypernode);
        } else if !names_node(text(&node["status"]["privateIP"]), target) {
            format!("CCE's node {id} has neither the node's name nor its address, so it is another machine")
        } else if pool_of(&node).is_none() {
            let why = "the node is in CCE's default pool, which has no settings to rebuild it from";
            return Err(LookupError::Impossible(why.into()));
        } else if !IDLE_PHASES.contains(&phase) {
            format!("the node is {phase} in CCE, so something else is at work on it")
        } else if target.action == Step::Replace && node["spec"]["billingMode"] == PREPAID {
            "the node is prepaid, and has to be unsubscribed by hand".into()
        } else {
            return Ok(id.clone());
        };
        Err(LookupError::Other(why))
    }

    pub(super) async fn poll_rebuild(&self, attempt: &Attempt) -> Result<Progress, OperationStatus> {
        let id = &attempt.job;
        if id.is_empty() {
            return self.poll_node(attempt).await;
        }
        let (job, _) = self.call(ApiCall::get(Service::Cce, format!("jobs/{id}"), "cce:job:get")).await?;
        Ok(match text(&job["status"]["phase"]) {
            "Success" => Progress::done(format!("job {id} succeeded")),
            "Failed" => Progress::failed(format!("job {id} failed: {}", text(&job["status"]["reason"]))),
            _ => Progress::running(""),
        })
    }

    /// A request whose reply was lost has no job to follow, but the node's phase shows whether it arrived.
    async fn poll_node(&self, attempt: &Attempt) -> Result<Progress, OperationStatus> {
        let node = match self.cce_node(&attempt.instance).await {
            Ok(node) => node,
            Err(error) if error.is_not_found => return Ok(Progress::done("CCE no longer has a node of that ID")),
            Err(error) => return Err(error),
        };
        let phase = text(&node["status"]["phase"]);
        let news = format!("the node is {phase} in CCE");
        Ok(match phase {
            "Error" => Progress::failed(news),
            _ if !IDLE_PHASES.contains(&phase) => Progress::running(news),
            _ if attempt.outcome == Outcome::Accepted && attempt.call == Call::Reset => Progress::done(news),
            _ => Progress::unchanged(attempt, news),
        })
    }

    pub(in crate::providers) async fn pool_heals_itself(&self, target: &Target) -> Result<bool, OperationStatus> {
        if self.cluster_id.is_empty() || !is_uuid(&target.provider_id) {
            return Ok(false);
        }
        let node = self.cce_node(&target.provider_id).await?;
        let Some(pool) = pool_of(&node) else { return Ok(false) };
        let path = format!("clusters/{}/nodepools/{pool}", self.cluster_id);
        let (pool, _) = self.call(ApiCall::get(Service::Cce, path, "cce:nodepool:get")).await?;
        Ok(pool["spec"]["repairPolicy"]["enable"] == true)
    }
}
