//! What an earlier release stored must open, whole, in this one.

use nodemend::api::{NodeHealth, NodeRepair, RepairCluster, RepairPool};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use testkit::{api::name, cluster::Cluster, process::repo_file};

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
        let opened = through(stored);
        assert_eq!((&opened["spec"], &opened["status"]), (&object["spec"], &object["status"]));
        cluster.api.delete(&collection, name).await;
    }
}
