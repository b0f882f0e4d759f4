//! Reads a Node. Most of one is images and managed fields, which are skipped without being parsed into memory.

mod quantity;

use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ListParams;
use kube::core::{ObjectMeta, PartialObjectMeta};
use kube::{Api, Client, Resource, ResourceExt};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::{Kind, describe, each, status_code};
use crate::api::{ADDED_ANNOTATION, EARLY_CORDON_LABEL, INSTANCE_ANNOTATION, REPAIR_ANNOTATION, STATE_LABEL};
use crate::model::{Additions, Hold, Labels, MachineId, Marks, Node, NodeName, Table, Taint, Uid, time};
use crate::plan::{Key, Snapshot};
use crate::policy::Policy;
use crate::signals::node::{self as signals, NodeCondition};

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = v1::Node)]
#[serde(default)]
pub struct NodeObject {
    #[serde(deserialize_with = "slim_metadata")]
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: String,
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    addresses: Vec<Address>,
    allocatable: Labels,
    conditions: Vec<NodeCondition>,
    node_info: Info,
    volumes_attached: Vec<serde::de::IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Address {
    address: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Info {
    #[serde(rename = "bootID")]
    boot_id: String,
    #[serde(rename = "systemUUID")]
    system_uuid: String,
}

fn slim_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Slim {
        name: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Time>,
        labels: Option<Labels>,
        annotations: Option<Labels>,
    }
    let Slim { name, uid, resource_version, creation_timestamp, deletion_timestamp, labels, annotations } =
        Slim::deserialize(deserializer)?;
    let rest = ObjectMeta::default();
    Ok(ObjectMeta { name, uid, resource_version, creation_timestamp, deletion_timestamp, labels, annotations, ..rest })
}

impl Kind for NodeObject {
    type Name = NodeName;
    type Facts = Node;

    fn key(name: &str) -> Key {
        Key::Node(name.into())
    }

    fn table(snapshot: &mut Snapshot) -> &mut Table<NodeName, Node> {
        &mut snapshot.nodes
    }

    fn facts(self, policy: &Policy, before: Option<&Node>) -> Node {
        let Self { metadata, spec, status } = self;
        let labels = metadata.labels.unwrap_or_default();
        let annotations = metadata.annotations.unwrap_or_default();
        let uid = Uid::from(metadata.uid.unwrap_or_default());
        let pool = signals::pool(policy, &labels);
        let pool_policy = policy.pool(&pool);
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let Info { boot_id, system_uuid } = status.node_info;
        let booted_at = before.filter(|before| before.uid == uid).and_then(|before| {
            if *before.boot_id == boot_id || before.boot_id.is_empty() { before.booted_at } else { Some(time::now()) }
        });
        let being_deleted = metadata.deletion_timestamp.map(|_| "it is being deleted");
        let count = |name: &String| Some((name.clone(), quantity::whole_units(status.allocatable.get(name)?)?));
        let allocatable =
            pool_policy.verify.resources.iter().filter_map(count).filter(|(_, count)| *count > 0).collect();
        let addresses = status.addresses.into_iter().map(|it| it.address);
        let mut addresses: Vec<_> = addresses.filter(|address| Some(address) != metadata.name.as_ref()).collect();
        addresses.shrink_to_fit();
        Node {
            uid,
            allocatable,
            machine: MachineId { provider_id: spec.provider_id, system_uuid },
            instance_id: annotations.get(INSTANCE_ANNOTATION).map(|id| id.trim().into()).unwrap_or_default(),
            addresses,
            created_at: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            boot_id: boot_id.into(),
            booted_at,
            ready: ready.is_some_and(|ready| ready.status == "True"),
            ready_changed_at: ready.and_then(|ready| ready.last_transition_time),
            role: signals::role(policy, &labels),
            keeps_data: signals::keeps_data(&labels),
            has_attached_volumes: !status.volumes_attached.is_empty(),
            ineligible: signals::ineligibility(policy, &labels),
            taken_by: being_deleted.or(signals::other_controller(policy, &annotations, &spec.taints)).map(Box::from),
            conditions: status.conditions.iter().flat_map(|it| it.as_faults(policy, pool_policy)).collect(),
            marks: read_marks(&labels, &annotations, spec.unschedulable, spec.taints),
            pool,
        }
    }
}

/// The nodes that a label selector matches. The inner error is the API server's objection to the selector.
pub async fn select_nodes(client: &Client, selector: &str) -> kube::Result<Result<Vec<NodeName>, String>> {
    let (api, mut names) = (Api::<PartialObjectMeta<v1::Node>>::all(client.clone()), Vec::new());
    match each(&api, ListParams::default().labels(selector), |node| names.push(node.name_any().into())).await {
        Ok(_) => Ok(Ok(names)),
        Err(error) if status_code(&error) == Some(400) => Ok(Err(describe(&error))),
        Err(error) => Err(error),
    }
}

fn read_marks(labels: &Labels, annotations: &Labels, unschedulable: bool, taints: Vec<Taint>) -> Marks {
    let mut marks = Marks {
        added: annotations.get(ADDED_ANNOTATION).map(|list| Additions::parse(list)).unwrap_or_default(),
        taints,
        state: labels.get(STATE_LABEL).cloned(),
        repair: annotations.get(REPAIR_ANNOTATION).map(|id| id.as_str().into()),
        early_cordon: labels.contains_key(EARLY_CORDON_LABEL),
        ..Marks::default()
    };
    if unschedulable {
        marks.holds.insert(Hold::Cordon);
    }
    for hold in Hold::iter() {
        let Some(value) = hold.annotation().and_then(|key| annotations.get(key)) else { continue };
        if value == "true" {
            marks.holds.insert(hold);
        } else {
            marks.other_values.insert(hold, value.clone());
        }
    }
    marks
}

impl Hold {
    /// The annotation that asks an autoscaler to leave the node alone.
    fn annotation(self) -> Option<&'static str> {
        match self {
            Self::Cordon => None,
            Self::ClusterAutoscaler => Some("cluster-autoscaler.kubernetes.io/scale-down-disabled"),
            Self::Karpenter => Some("karpenter.sh/do-not-disrupt"),
        }
    }
}

/// A merge patch, in which `null` removes a key.
pub fn marks_patch(from: &Marks, to: &Marks) -> Value {
    let added = (!to.added.is_empty()).then(|| to.added.to_string());
    let mut patch = json!({
        "metadata": {
            "labels": {STATE_LABEL: to.state},
            "annotations": {REPAIR_ANNOTATION: to.repair, ADDED_ANNOTATION: added},
        },
        "spec": {"taints": to.taints},
    });
    if from.early_cordon != to.early_cordon {
        patch["metadata"]["labels"][EARLY_CORDON_LABEL] = json!(to.early_cordon.then_some("true"));
    }
    for hold in from.holds.symmetric_difference(&to.holds) {
        let wanted = to.holds.contains(hold);
        match hold.annotation() {
            Some(key) if wanted => patch["metadata"]["annotations"][key] = json!("true"),
            Some(key) => patch["metadata"]["annotations"][key] = json!(to.other_values.get(hold)),
            None => patch["spec"]["unschedulable"] = json!(wanted),
        }
    }
    patch
}

#[cfg(test)]
mod tests;
