//! What an earlier release stored must open, whole, in this one.

use nodemend::api::{NodeHealth, NodeRepair, RepairCluster, RepairPool};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use testkit::{Lab, api::name, cluster::Cluster, objects::Marks, process::repo_file, wait::wait_until};

fn through<K: DeserializeOwned + Serialize>(object: Value) -> Value {
    json!(serde_json::from_value::<K>(object).unwrap())
}

#[tokio::test]
async fn stored_objects_lose_nothing_in_the_crds_or_in_the_code() {
    let cluster = Cluster::start().await;
    cluster.install_crds().await;
    let files = std::fs::read_dir(repo_file("tests/data/stored")).unwrap();
    let read =
        |file: std::fs::DirEntry| serde_saphyr::from_multiple::<Value>(&std::fs::read_to_string(file.path()).unwrap());
    let objects: Vec<_> = files.flat_map(|file| read(file.unwrap()).unwrap()).collect();
    assert!(objects.len() >= 4);
    for object in objects {
        let (plural, through): (_, fn(Value) -> Value) = match object["kind"].as_str().unwrap() {
            "NodeHealth" => ("nodehealths", through::<NodeHealth>),
            "NodeRepair" => ("noderepairs", through::<NodeRepair>),
            "RepairPool" => ("repairpools", through::<RepairPool>),
            _ => ("repairclusters", through::<RepairCluster>),
        };
        let (collection, name) = (format!("/apis/nodemend.io/v1alpha1/{plural}"), name(&object));
        let mut stored = cluster.api.create(&collection, object.clone()).await;
        if plural == "nodehealths" {
            stored =
                cluster.api.patch(&collection, &format!("{name}/status"), json!({"status": object["status"]})).await;
        }
        let mut opened = through(stored);
        // The stage is worked out from the older fields, and is stored beside them.
        if let Some(repair) = opened["spec"].get_mut("repair").filter(|_| object["spec"]["repair"]["stage"].is_null()) {
            assert!(repair.as_object_mut().unwrap().remove("stage").is_some());
        }
        assert_eq!((&opened["spec"], &opened["status"]), (&object["spec"], &object["status"]));
        cluster.api.delete(&collection, name).await;
    }
}

/// An upgrade with `crds.enabled=false` can leave the first release's CRDs, which drop the fields that came later.
#[tokio::test]
async fn no_node_is_marked_while_the_crds_are_too_old_to_store_its_repair() {
    let lab = Lab::start(json!({})).await;
    let (crds, name) = ("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", "nodehealths.nodemend.io");
    let versions = lab.get(crds, name).await["spec"]["versions"].take();
    let mut old = versions.clone();
    let fields = old.pointer_mut("/0/schema/openAPIV3Schema/properties/spec/properties/repair/properties").unwrap();
    fields.as_object_mut().unwrap().retain(|field, _| !["stage", "added", "recentPods"].contains(&field.as_str()));
    lab.patch(crds, name, json!({"spec": {"versions": old}})).await;

    lab.fleet.add("worker", "a").await;
    lab.break_disk("worker").await;
    let refusals = || lab.controller.log().matches("the API server dropped some fields").count();
    wait_until("the controller to give up twice", async || refusals() >= 2).await;
    lab.wait_marks("worker", Marks::default()).await;

    lab.patch(crds, name, json!({"spec": {"versions": versions}})).await;
    lab.wait_reboot("worker").await;
}
