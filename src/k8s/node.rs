//! Reads a Node. Most of one is images and managed fields, which are skipped without being parsed into memory.

use std::borrow::Cow;
use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use kube::core::{ClusterResourceScope, ObjectMeta};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::Kind;
use crate::api::{ADDED_ANNOTATION, EXCLUDE_LABEL, INSTANCE_ANNOTATION, REPAIR_ANNOTATION, STATE_LABEL};
use crate::model::fault::{PLEG, UNREACHABLE};
use crate::model::text::clip;
use crate::model::{Condition, Hold, Labels, Marks, Node, Reason, Table, Taint, time};
use crate::plan::Snapshot;
use crate::policy::{Policy, PoolPolicy, Selector};

const BARE_METAL: [&str; 2] = ["node.kubernetes.io/baremetal", "failure-domain.beta.kubernetes.io/is-baremetal"];
const HYPERNODE: &str = "volcano.sh/hypernode";
const CONTROL_PLANE: [&str; 3] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "node-role.kubernetes.io/etcd"];
/// Taints and annotations by which other controllers show that they are taking a node away.
const TAKEN: [&str; 6] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "node.kubernetes.io/out-of-service",
    "node.cloudprovider.kubernetes.io/shutdown",
    "weave.works/kured-reboot-in-progress",
];

#[derive(Clone, Debug, Default, Deserialize)]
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
    conditions: Vec<NodeCondition>,
    node_info: Info,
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
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeCondition {
    r#type: String,
    status: String,
    message: String,
    last_heartbeat_time: Option<Timestamp>,
    last_transition_time: Option<Timestamp>,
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

impl Resource for NodeObject {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "Node".into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        "".into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        "nodes".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl Kind for NodeObject {
    type Facts = Node;

    fn table(snapshot: &mut Snapshot) -> &mut Table<Node> {
        &mut snapshot.nodes
    }

    fn facts(self, policy: &Policy, before: Option<&Node>) -> Node {
        let Self { metadata, spec, status } = self;
        let (labels, annotations) = (metadata.labels.unwrap_or_default(), metadata.annotations.unwrap_or_default());
        let uid = metadata.uid.unwrap_or_default();
        let pool = policy.pool_labels.iter().find_map(|key| labels.get(key).filter(|value| !value.is_empty()));
        let pool = pool.map_or("default", String::as_str);
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let boot_id = status.node_info.boot_id;
        let booted_at = before.filter(|before| before.uid == uid).and_then(|before| {
            if before.boot_id == boot_id || before.boot_id.is_empty() { before.booted_at } else { Some(time::now()) }
        });
        let taken = |sign: &&str| annotations.contains_key(*sign) || spec.taints.iter().any(|taint| taint.key == *sign);
        let has = |hold: &Hold| hold.annotation().map_or(spec.unschedulable, |key| annotations.contains_key(key));
        let added = annotations.get(ADDED_ANNOTATION).into_iter().flat_map(|list| list.split(','));
        Node {
            uid,
            pool: pool.into(),
            provider_id: spec.provider_id,
            instance_id: annotations.get(INSTANCE_ANNOTATION).map(|id| id.trim().into()).unwrap_or_default(),
            addresses: status.addresses.into_iter().map(|address| address.address).collect(),
            created_at: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            boot_id,
            booted_at,
            ready: ready.is_some_and(|ready| ready.status == "True"),
            ready_changed_at: ready.and_then(|ready| ready.last_transition_time),
            control_plane: CONTROL_PLANE.iter().any(|key| labels.contains_key(*key)),
            ineligible: off_limits(policy, &labels),
            taken_by: metadata.deletion_timestamp.map(|_| "it is being deleted").or(TAKEN.into_iter().find(taken)),
            conditions: status
                .conditions
                .iter()
                .filter_map(|condition| condition.as_fault(policy.pool(pool)))
                .collect(),
            marks: Marks {
                holds: Hold::iter().filter(has).collect(),
                added: added.filter_map(|hold| hold.parse().ok()).collect(),
                taints: spec.taints,
                state: labels.get(STATE_LABEL).cloned(),
                repair: annotations.get(REPAIR_ANNOTATION).cloned(),
            },
        }
    }
}

fn off_limits(policy: &Policy, labels: &Labels) -> Option<Reason> {
    // Virtual machines on CCE carry the bare-metal label too, as `false`.
    let set = |key: &str| labels.get(key).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
    let selected = |selector: &Option<Selector>| selector.as_ref().is_some_and(|selector| selector.matches(labels));
    if BARE_METAL.into_iter().any(set) || selected(&policy.unsupported_nodes.bare_metal) {
        Some(Reason::BareMetal)
    } else if set(HYPERNODE) || selected(&policy.unsupported_nodes.hypernode) {
        Some(Reason::Hypernode)
    } else {
        set(EXCLUDE_LABEL).then_some(Reason::Excluded)
    }
}

impl NodeCondition {
    fn as_fault(&self, policy: &PoolPolicy) -> Option<Condition> {
        let fault = match (self.r#type.as_str(), self.status.as_str()) {
            ("Ready", "False") if self.message.contains("PLEG is not healthy") => PLEG,
            ("Ready", "Unknown") if policy.fault(UNREACHABLE).is_some() => UNREACHABLE,
            ("Ready", _) => return None,
            (kind, "True") => policy.fault_called(kind).filter(|(fault, _)| *fault != UNREACHABLE)?.0,
            _ => return None,
        };
        let heartbeat = self.last_heartbeat_time.or(self.last_transition_time)?;
        let since = self.last_transition_time.unwrap_or(heartbeat);
        Some(Condition { fault: fault.into(), since, heartbeat, message: clip(&self.message, 200) })
    }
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
    let list = |holds: &BTreeSet<Hold>| holds.iter().map(Hold::to_string).collect::<Vec<_>>().join(",");
    let mut patch = json!({
        "metadata": {
            "labels": {STATE_LABEL: to.state},
            "annotations": {REPAIR_ANNOTATION: to.repair, ADDED_ANNOTATION: (!to.added.is_empty()).then(|| list(&to.added))},
        },
        "spec": {"taints": to.taints},
    });
    for hold in from.holds.symmetric_difference(&to.holds) {
        let wanted = to.holds.contains(hold);
        match hold.annotation() {
            Some(key) => patch["metadata"]["annotations"][key] = json!(wanted.then_some("true")),
            None => patch["spec"]["unschedulable"] = json!(wanted),
        }
    }
    patch
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(policy: &str, node: Value) -> Node {
        serde_json::from_value::<NodeObject>(node).unwrap().facts(&Policy::parse(policy.as_bytes()).unwrap(), None)
    }

    #[test]
    fn s17_bare_metal_and_hypernodes_are_known_by_their_labels() {
        for (labels, want) in [
            (json!({}), None),
            (json!({BARE_METAL[0]: "false", EXCLUDE_LABEL: "false"}), None),
            (json!({BARE_METAL[0]: "true"}), Some(Reason::BareMetal)),
            (json!({BARE_METAL[1]: "true"}), Some(Reason::BareMetal)),
            (json!({"kind": "metal"}), Some(Reason::BareMetal)),
            (json!({HYPERNODE: "h1"}), Some(Reason::Hypernode)),
            (json!({EXCLUDE_LABEL: "true"}), Some(Reason::Excluded)),
        ] {
            let node = read("unsupportedNodes: {bareMetal: kind=metal}", json!({"metadata": {"labels": labels}}));
            assert_eq!(node.ineligible, want, "{labels}");
        }
    }

    #[test]
    fn the_first_pool_label_with_a_value_names_the_pool() {
        let pool = |labels| read("", json!({"metadata": {"labels": labels}})).pool;
        assert_eq!(
            pool(json!({"nodemend.io/pool": "", "karpenter.sh/nodepool": "k", "cce.cloud.com/cce-nodepool": "c"})),
            "c"
        );
        assert_eq!(pool(json!({})), "default");
    }

    #[test]
    fn other_controllers_are_known_by_their_taints_and_annotations() {
        let taken = |node| read("", node).taken_by;
        assert_eq!(taken(json!({"spec": {"taints": [{"key": TAKEN[0]}]}})), Some("ToBeDeletedByClusterAutoscaler"));
        assert_eq!(
            taken(json!({"metadata": {"annotations": {TAKEN[5]: "now"}}})),
            Some("weave.works/kured-reboot-in-progress")
        );
        assert_eq!(taken(json!({"spec": {"taints": [{"key": "node.kubernetes.io/unreachable"}]}})), None);
    }

    #[test]
    fn a_silent_node_is_a_fault_only_where_that_is_switched_on() {
        let unknown = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "2026-12-25T07:44:59Z"});
        for (policy, faults) in [("", 0), ("faults: {NodeUnreachable: {enabled: true}}", 1)] {
            assert_eq!(read(policy, json!({"status": {"conditions": [unknown]}})).conditions.len(), faults);
        }
    }

    #[test]
    fn only_conditions_that_name_a_fault_are_kept() {
        let faults = |kind: &str, status: &str, message: &str| {
            let condition = json!({"type": kind, "status": status, "message": message, "lastHeartbeatTime": "2026-12-25T07:44:59Z"});
            read("", json!({"status": {"conditions": [condition]}})).conditions.pop().map(|condition| condition.fault)
        };
        assert_eq!(faults("ReadonlyFilesystem", "True", "").as_deref(), Some(crate::model::fault::READONLY));
        assert_eq!(
            faults("Ready", "False", "[x, PLEG is not healthy: pleg was last seen active]").as_deref(),
            Some(PLEG)
        );
        assert_eq!(faults("Ready", "False", "container runtime is down"), None);
        assert_eq!(faults("KubeletUnhealthy", "Unknown", ""), None);
    }
}
