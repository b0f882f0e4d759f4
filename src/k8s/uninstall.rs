//! What is left to do when the CRDs were deleted under a repair, and no controller can finish it.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::{each, lost_race, status_code, timed};
use crate::api::{FINALIZER, NodeHealth, NodeRepair, RepairCluster, RepairPool};

/// The kinds that a repair cannot do without. A `RepairRequest` has no finalizer, and its CRD may never have been applied.
fn kinds() -> [ApiResource; 4] {
    [
        ApiResource::erase::<NodeHealth>(&()),
        ApiResource::erase::<NodeRepair>(&()),
        ApiResource::erase::<RepairPool>(&()),
        ApiResource::erase::<RepairCluster>(&()),
    ]
}

/// Whether any of the CRDs is gone or going. Someone who may not read CRDs is taken to have them.
pub async fn has_begun(client: &Client) -> kube::Result<bool> {
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    for kind in kinds() {
        match timed(crds.get_metadata_opt(&format!("{}.{}", kind.plural, kind.group))).await {
            Ok(crd) if crd.as_ref().is_none_or(|crd| crd.metadata.deletion_timestamp.is_some()) => return Ok(true),
            Err(error) if status_code(&error) != Some(403) => return Err(error),
            _ => {}
        }
    }
    Ok(false)
}

/// An agent would still obey an order on a `NodeHealth` that has outlasted the other objects.
pub async fn withdraw_order(client: &Client, node: &str) -> kube::Result<()> {
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<NodeHealth>(&()));
    let patch = Patch::Merge(json!({"spec": {"rebootOrder": null}}));
    unless_gone(timed(api.patch(node, &PatchParams::default(), &patch)).await)
}

/// Takes nodemend's finalizer off each object that waits to be deleted, and returns how many there were.
pub async fn release_objects(client: &Client) -> kube::Result<usize> {
    let mut released = 0;
    for kind in kinds() {
        let (api, mut waiting) = (Api::<DynamicObject>::all_with(client.clone(), &kind), Vec::new());
        let keep = |object: DynamicObject| {
            let waits = object.metadata.deletion_timestamp.is_some() && object.finalizers().contains(&FINALIZER.into());
            waiting.extend(waits.then_some(object));
        };
        unless_gone(each(&api, ListParams::default(), keep).await)?;
        for object in waiting {
            let others: Vec<_> = object.finalizers().iter().filter(|name| *name != FINALIZER).collect();
            let patch = Patch::Merge(json!({"metadata": {"finalizers": others}}));
            unless_gone(timed(api.patch(&object.name_any(), &PatchParams::default(), &patch)).await)?;
            released += 1;
        }
    }
    Ok(released)
}

fn unless_gone<T>(result: kube::Result<T>) -> kube::Result<()> {
    result.map(drop).or_else(|error| if lost_race(&error) { Ok(()) } else { Err(error) })
}
