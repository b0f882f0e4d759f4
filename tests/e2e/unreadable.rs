//! Objects that nodemend cannot decode, and CRDs that are deleted under it.

use reqwest::Method;
use serde_json::{Value, json};
use testkit::{
    Lab,
    alerts::{alert, notification},
    api::{CLUSTERS, CRDS, HEALTHS, NODES, POOLS, REPAIRS, name},
    objects::Marks,
    process::run,
    wait::wait_until,
};

use crate::READ_ONLY;

const END_OF_TIME: &str = "9999-12-31T23:59:59Z";

/// As with an older release's CRDs, which let more through.
async fn drop_schema(lab: &Lab, plural: &str) {
    let name = format!("{plural}.nodemend.io");
    let mut version = lab.get(CRDS, &name).await["spec"]["versions"][0].take();
    version["schema"]["openAPIV3Schema"] = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    version["selectableFields"] = json!([]);
    lab.patch(CRDS, &name, json!({"spec": {"versions": [version]}})).await;
}

/// A change of schema takes a moment to apply.
async fn patch_when_allowed(lab: &Lab, path: &str, patch: Value) {
    wait_until(path, async || lab.send(Method::PATCH, path, Some(patch.clone())).await.is_ok()).await;
}

async fn wait_unreadable(lab: &Lab, objects: u32) {
    lab.controller.wait_metric("nodemend_problems", &[("kind", "unreadable")], objects).await;
}

#[tokio::test]
async fn the_schemas_refuse_what_the_types_cannot_hold() {
    let lab = Lab::start(json!({"reboot": {"enabled": false}})).await;
    lab.fleet.add("worker", "a").await;
    lab.alerts.fire("worker", READ_ONLY).await;
    let path = format!("{HEALTHS}/worker/status");
    let write = async |field: &str, value: Value| {
        let mut status = json!({"nodeUid": "uid", "bootId": "boot"});
        status[field] = value;
        lab.send(Method::PATCH, &path, Some(json!({"status": status}))).await
    };
    write("bootedAt", json!("2026-01-02T03:04:05.123456789+08:00")).await.unwrap();
    write("nonce", json!(u32::MAX)).await.unwrap();
    for (field, value) in [
        ("bootedAt", json!(END_OF_TIME)),
        ("bootedAt", json!("2026-01-02T03:04:05.1234567891Z")),
        ("bootedAt", json!("2026-01-02T03:04:05+99:99")),
        ("nonce", json!(1u64 << 32)),
        ("rebootStep", json!(256)),
        ("probes", json!([{"fault": "F", "state": "Puzzled", "since": "2026-01-02T03:04:05Z"}])),
    ] {
        let refusal = write(field, value).await.unwrap_err().to_string();
        assert!(refusal.contains("422") && refusal.contains(field), "{refusal}");
    }
}

#[tokio::test]
async fn an_object_of_each_kind_that_cannot_be_decoded_is_named_and_left_alone_and_all_else_goes_on() {
    let mut lab = Lab::start(json!({"limits": {"breaker": {"nodes": 100}}})).await;
    for node in ["a1", "a2", "b1", "c1", "d1"] {
        lab.fleet.add(node, &node[..1]).await;
    }
    lab.hold_drain("a1").await;
    lab.break_disk("a1").await;
    lab.wait_events("a1", &["Marked"]).await;
    wait_until("the pools and the record, which are written apart from the mark", async || {
        lab.list(POOLS).await.len() == 4 && !lab.repairs("a1").await.is_empty()
    })
    .await;
    lab.controller.terminate().await;

    for plural in ["nodehealths", "noderepairs", "repairpools"] {
        drop_schema(&lab, plural).await;
    }
    let record = format!("{REPAIRS}/{}", name(&lab.repairs("a1").await[0]));
    patch_when_allowed(&lab, &format!("{HEALTHS}/a1/status"), json!({"status": {"nonce": 1u64 << 32}})).await;
    patch_when_allowed(&lab, &record, json!({"status": {"phase": "Pondering"}})).await;
    patch_when_allowed(&lab, &format!("{POOLS}/c"), json!({"spec": {"pause": {"until": END_OF_TIME}}})).await;
    let condition = json!({"type": "Ready", "status": "True", "lastTransitionTime": END_OF_TIME});
    lab.create(NODES, json!({"metadata": {"name": "odd"}, "status": {"conditions": [condition]}})).await;
    lab.controller.start().await;
    wait_unreadable(&lab, 4).await;

    for node in ["a2", "b1", "c1"] {
        lab.break_disk(node).await;
    }
    lab.finish_repair("b1", READ_ONLY).await;
    lab.wait_held_back("a2", "PoolBusy").await;
    lab.wait_held_back("c1", "Paused").await;
    assert_eq!(lab.controller.metric("nodemend_nodes_marked", &[("pool", "a")]).await, Some(1.0));
    let doctor = String::from_utf8(run(lab.command("doctor"), "").await.stdout).unwrap();
    for said in [doctor, lab.nodemend("status").await] {
        for object in ["NodeHealth a1", "NodeRepair a1", "RepairPool c", "Node odd"] {
            assert!(said.contains(object), "{object} is not named in:\n{said}");
        }
    }
    assert!(lab.nodemend("explain a1").await.contains("status.nonce"));
    let resolve = json!({"status": "resolved", "labels": alert("a1", READ_ONLY)["labels"]});
    let reply =
        lab.alerts.post().json(&notification(&[resolve, alert("d1", "KubeProxyProblem")])).send().await.unwrap();
    assert_eq!(reply.status(), 503);
    assert_eq!(lab.get(HEALTHS, "d1").await["spec"]["alerts"][0]["fault"], "KubeProxyProblem");
    lab.alerts.send_once(&json!({"status": "resolved", "labels": alert("d1", "KubeProxyProblem")["labels"]})).await;

    lab.nodemend("pause").await;
    lab.nodemend("cleanup --node a1").await;
    assert_eq!(lab.marks("a1").await, Marks::default());
    lab.patch(POOLS, "c", json!({"spec": {"pause": null}})).await;
    lab.nodemend("resume").await;
    lab.finish_repair("c1", READ_ONLY).await;
    wait_unreadable(&lab, 3).await;

    // The cluster's object may hold a pause, so nothing starts while it cannot be read.
    drop_schema(&lab, "repairclusters").await;
    patch_when_allowed(&lab, &format!("{CLUSTERS}/cluster"), json!({"spec": {"pause": {"until": END_OF_TIME}}})).await;
    wait_unreadable(&lab, 4).await;
    lab.break_disk("d1").await;
    lab.wait_held_back("d1", "Paused").await;
    lab.delete(NODES, "odd").await;
    lab.patch(CLUSTERS, "cluster", json!({"spec": {"pause": null}})).await;
    lab.finish_repair("d1", READ_ONLY).await;
    wait_unreadable(&lab, 2).await;
    assert_eq!((lab.rebooter.requests("a1"), lab.rebooter.requests("a2")), (0, 0));
}

#[tokio::test]
async fn cleanup_frees_the_nodes_and_the_objects_when_the_crds_were_deleted_in_mid_repair() {
    let mut lab = Lab::start(json!({})).await;
    lab.fleet.add("worker", "a").await;
    let before = lab.get(NODES, "worker").await;
    lab.hold_drain("worker").await;
    lab.break_disk("worker").await;
    lab.wait_events("worker", &["Marked"]).await;
    lab.controller.terminate().await;
    for crd in lab.list(CRDS).await {
        lab.delete(CRDS, name(&crd)).await;
    }
    wait_until("the objects to wait on their finalizers", async || {
        let deleted = |collection, object| lab.get(collection, object);
        let objects = [deleted(HEALTHS, "worker").await, deleted(POOLS, "a").await, deleted(CLUSTERS, "cluster").await];
        objects.iter().all(|object| object["metadata"]["deletionTimestamp"].is_string())
    })
    .await;

    let order =
        json!({"repair": "r", "fault": "F", "nodeUid": "u", "bootId": "b", "expiresAt": "2100-01-01T00:00:00Z"});
    lab.patch(HEALTHS, "worker", json!({"spec": {"rebootOrder": order}})).await;
    lab.nodemend("cleanup --node worker").await;
    let spec = lab.get(HEALTHS, "worker").await["spec"].take();
    assert!(spec["repair"].is_object() && spec["rebootOrder"].is_null(), "{spec}");
    lab.nodemend("cleanup").await;
    lab.assert_restored(&before).await;
    wait_until("the CRDs to go", async || lab.list(CRDS).await.is_empty()).await;
    assert!(lab.nodemend("cleanup").await.contains("No repair holds a node"));
}
