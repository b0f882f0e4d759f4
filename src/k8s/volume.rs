//! Finds the PersistentVolumes whose data is on one node's own disks.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::core::PartialObjectMeta;
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use super::{describe, each, timed};
use crate::model::Labels;

/// Labels that many nodes share. A volume that is tied to nothing narrower is on the network.
const TOPOLOGY_WORDS: [&str; 2] = ["zone", "region"];

pub async fn find_local_volumes(client: &Client, node: &str) -> Result<Vec<String>, String> {
    let failure = |error| format!("cannot read which volumes are on the node: {}", describe(&error));
    let nodes = Api::<PartialObjectMeta<k8s_openapi::api::core::v1::Node>>::all(client.clone());
    let labels = timed(nodes.get(node)).await.map_err(failure)?.metadata.labels.unwrap_or_default();
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "PersistentVolume"));
    let mut names = Vec::new();
    let look_at = |volume: DynamicObject| {
        if is_local(&volume.data["spec"], node, &labels) {
            names.push(volume.name_any());
        }
    };
    each(&Api::all_with(client.clone(), &kind), ListParams::default(), look_at).await.map_err(failure)?;
    Ok(names)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A volume is local if it may be on this node, and either lies on a node's disk or is tied to more than a zone.
fn is_local(spec: &Value, node: &str, labels: &Labels) -> bool {
    let is_on_a_disk = spec["local"].is_object() || spec["hostPath"].is_object();
    items(&spec["nodeAffinity"]["required"]["nodeSelectorTerms"]).any(|term| {
        // Only `In` is followed. Any other operator is taken to match, which at worst asks for an approval.
        let rules = items(&term["matchExpressions"]).chain(items(&term["matchFields"]));
        let rules: Vec<_> = rules.filter(|rule| rule["operator"] == "In").collect();
        let key_of = |rule: &Value| rule["key"].as_str().unwrap_or_default().to_owned();
        let allows_node = |rule: &&Value| {
            let key = key_of(rule);
            let own = if key == "metadata.name" { Some(node) } else { labels.get(&key).map(String::as_str) };
            own.is_some_and(|own| items(&rule["values"]).any(|value| value == own))
        };
        let is_narrow = |rule: &&Value| {
            let key = key_of(rule).to_ascii_lowercase();
            TOPOLOGY_WORDS.iter().all(|word| !key.contains(word))
        };
        rules.iter().all(allows_node) && (is_on_a_disk || rules.iter().any(is_narrow))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_volume_is_local_if_it_is_tied_to_the_node_and_not_only_to_its_zone() {
        const HOST: &str = "kubernetes.io/hostname";
        const ZONE: &str = "topology.kubernetes.io/zone";
        let labels = [(HOST, "host-1"), (ZONE, "z1"), ("topolvm.io/node", "a1")];
        let labels = labels.map(|(key, value)| (key.into(), value.into())).into();
        for (source, list, key, value, want) in [
            ("local", "matchExpressions", HOST, "host-1", true),
            ("local", "matchExpressions", HOST, "host-2", false),
            ("local", "matchExpressions", ZONE, "z1", true),
            ("hostPath", "matchFields", "metadata.name", "a1", true),
            ("csi", "matchExpressions", "topolvm.io/node", "a1", true),
            ("csi", "matchExpressions", "other.io/node", "a1", false),
            ("csi", "matchExpressions", ZONE, "z1", false),
        ] {
            let term = json!({list: [{"key": key, "operator": "In", "values": [value]}]});
            let spec = json!({source: {}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
            assert_eq!(is_local(&spec, "a1", &labels), want, "{spec}");
        }
        assert!(!is_local(&json!({"nfs": {}}), "a1", &labels));
    }
}
