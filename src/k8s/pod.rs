//! Reads and evicts pods.

use k8s_openapi::api::core::v1;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DeleteParams, EvictParams, ListParams, ObjectMeta, Preconditions};
use kube::core::{Selector, SelectorExt};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;

use super::{describe, each, lost_race, status_code, timed};
use crate::model::text::clip;
use crate::model::time::Period;
use crate::model::{Pod, Toleration};

/// Only what a drain needs. The rest of a pod costs memory, and might not decode.
#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = v1::Pod)]
#[serde(default)]
pub struct PodObject {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    tolerations: Option<Vec<v1::Toleration>>,
    termination_grace_period_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Status {
    phase: Option<String>,
}

/// `None` for a pod that has finished.
pub fn pod_facts(pod: PodObject) -> Option<Pod> {
    if matches!(pod.status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return None;
    }
    let (meta, spec) = (pod.metadata, pod.spec);
    let (annotations, owners) = (meta.annotations.unwrap_or_default(), meta.owner_references.unwrap_or_default());
    let is_mirror = annotations.contains_key("kubernetes.io/config.mirror");
    let tolerations = spec.tolerations.into_iter().flatten().map(|toleration| Toleration {
        key: toleration.key.unwrap_or_default(),
        operator: toleration.operator.unwrap_or_default(),
        value: toleration.value.unwrap_or_default(),
        effect: toleration.effect.unwrap_or_default(),
        toleration_seconds: toleration.toleration_seconds,
    });
    Some(Pod {
        namespace: meta.namespace?,
        name: meta.name?,
        uid: meta.uid?.into(),
        created_at: meta.creation_timestamp.map(|time| time.0).unwrap_or_default(),
        labels: meta.labels.unwrap_or_default(),
        annotations,
        owner: owners.iter().find(|owner| owner.kind == "Pod").map(|owner| owner.uid.as_str().into()),
        stays: is_mirror || owners.iter().any(|owner| owner.kind == "DaemonSet"),
        tolerations: tolerations.collect(),
        grace: Period::seconds(spec.termination_grace_period_seconds.unwrap_or(30).try_into().unwrap_or(0)),
        deleted_by: meta.deletion_timestamp.map(|time| time.0),
    })
}

pub struct Refusal {
    pub cause: String,
    /// The pod's disruption budget said no, which is part of a drain and no fault of the cluster.
    pub by_budget: bool,
}

/// The UID spares a replacement pod of the same name.
pub async fn evict(client: &Client, namespace: &str, name: &str, uid: &str) -> Option<Refusal> {
    let preconditions = Some(Preconditions { uid: Some(uid.into()), resource_version: None });
    let delete_options = Some(DeleteParams { preconditions, ..DeleteParams::default() });
    let pods = Api::<v1::Pod>::namespaced(client.clone(), namespace);
    let error = timed(pods.evict(name, &EvictParams { delete_options, ..EvictParams::default() })).await.err()?;
    // The cause names the disruption budget.
    let cause = match &error {
        kube::Error::Api(status) => status.details.iter().flat_map(|details| &details.causes).next(),
        _ => None,
    };
    (!lost_race(&error)).then(|| Refusal {
        cause: clip(&cause.map_or_else(|| describe(&error), |cause| cause.message.clone()), 300),
        by_budget: status_code(&error) == Some(429),
    })
}

/// The name of a disruption budget that covers the pod. One whose selector cannot be read is taken to.
pub async fn find_budget(client: &Client, pod: &Pod) -> kube::Result<Option<String>> {
    let mut found = None;
    let look_at = |mut budget: PodDisruptionBudget| {
        let selector = budget.spec.take().and_then(|spec| spec.selector);
        if selector.is_some_and(|it| Selector::try_from(it).ok().is_none_or(|it| it.matches(&pod.labels))) {
            found = Some(budget.name_any());
        }
    };
    each(&Api::namespaced(client.clone(), &pod.namespace), ListParams::default(), look_at).await?;
    Ok(found)
}
