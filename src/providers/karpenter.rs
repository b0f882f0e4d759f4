//! The `karpenter` method: deletes the node's NodeClaim, and Karpenter then terminates its machine.

use futures::future::BoxFuture;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Preconditions};
use kube::{Api, Client, ResourceExt};

use super::objects::{failure, node_metadata};
use super::{Progress, Provider};
use crate::k8s::timed;
use crate::model::{LookupError, OperationStatus, Outcome, ProviderRequest, Target};

/// Its name for a machine is the NodeClaim's name and UID, with a space between.
pub struct Karpenter(pub Client);

impl Karpenter {
    fn claims(&self) -> Api<DynamicObject> {
        Api::all_with(self.0.clone(), &ApiResource::from_gvk(&GroupVersionKind::gvk("karpenter.sh", "v1", "NodeClaim")))
    }

    async fn read(&self, name: &str) -> Result<Option<DynamicObject>, OperationStatus> {
        timed(self.claims().get_opt(name)).await.map_err(|error| failure(&format!("read NodeClaim {name}"), &error))
    }

    async fn find_claim(&self, target: &Target) -> Result<String, LookupError> {
        let owners = node_metadata(&self.0, target).await?.owner_references.unwrap_or_default();
        let owner = owners.into_iter().find(|owner| owner.kind == "NodeClaim");
        let name = owner.ok_or_else(|| LookupError::Other("no NodeClaim owns the Node".into()))?.name;
        let claim =
            self.read(&name).await?.ok_or_else(|| LookupError::Other(format!("there is no NodeClaim {name}")))?;
        // A kubelet can write its Node, and cannot write this.
        let status = &claim.data["status"];
        if status["nodeName"] != *target.node || status["providerID"] != target.provider_id {
            return Err(LookupError::Other(format!("NodeClaim {name} is for another machine")));
        }
        if claim.metadata.deletion_timestamp.is_some() {
            return Err(LookupError::Other(format!("NodeClaim {name} is being deleted already")));
        }
        // A dry run proves the right to delete it, and that no admission check forbids that.
        let rehearsal = timed(self.claims().delete(&name, &DeleteParams::default().dry_run())).await;
        rehearsal.map_err(|error| failure(&format!("delete NodeClaim {name}"), &error))?;
        Ok(format!("{name} {}", claim.uid().unwrap_or_default()))
    }
}

impl Provider for Karpenter {
    fn locate<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<String, LookupError>> {
        Box::pin(self.find_claim(target))
    }

    fn start<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<OperationStatus, OperationStatus>> {
        let (name, uid) = request.attempt.instance.split_once(' ').unwrap_or_default();
        Box::pin(async move {
            let only_if = Preconditions { uid: Some(uid.into()), resource_version: None };
            let deleted = timed(self.claims().delete(name, &DeleteParams::default().preconditions(only_if))).await;
            deleted.map_err(|error| failure(&format!("delete NodeClaim {name}"), &error))?;
            Ok(OperationStatus::new(Outcome::Accepted, format!("NodeClaim {name} is being deleted")))
        })
    }

    fn poll<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<Option<Progress>, OperationStatus>> {
        let (name, uid) = request.attempt.instance.split_once(' ').unwrap_or_default();
        Box::pin(async move {
            Ok(Some(match self.read(name).await?.filter(|claim| claim.uid().as_deref() == Some(uid)) {
                None => Progress::done("the NodeClaim is gone"),
                Some(claim) if claim.metadata.deletion_timestamp.is_some() => Progress::running(""),
                Some(_) => Progress::unchanged(&request.attempt, "the NodeClaim is not being deleted"),
            }))
        })
    }
}
