//! A repair from its alert to its end.

use serde_json::json;
use testkit::{
    Lab,
    api::{NODES, PODS, items, time},
    machine::Condition,
    objects::Marks,
    process::{stdout_of, tool},
    wait::wait_until,
};

use crate::READ_ONLY;

#[tokio::test]
async fn npd_metrics_lead_to_a_repair_of_the_broken_node_only() {
    let lab = Lab::start(json!({})).await;
    let broken = lab.fleet.add("broken", "a").await;
    let healthy = lab.fleet.add("healthy", "b").await;
    let monitoring = lab.start_monitoring().await;

    broken.set(Condition::ReadOnly);
    let repair = lab.wait_repair("broken", "Succeeded").await;
    assert_eq!(repair["spec"]["fault"], READ_ONLY);
    assert_eq!(repair["spec"]["action"], "Reboot");
    assert_eq!(repair["spec"]["pool"], "a");
    assert_eq!(repair["status"]["inferred"], true);
    assert_eq!(broken.reboots(), 1);

    let alerted = monitoring.query("count by (node) (count_over_time(ALERTS[1h]))");
    let alerted = alerted.await;
    let nodes: Vec<_> = alerted.iter().map(|row| &row["metric"]["node"]).collect();
    assert_eq!(nodes, ["broken"]);
    assert!(lab.faults("healthy").await.is_empty());
    assert!(lab.repairs("healthy").await.is_empty());
    assert_eq!(healthy.reboots(), 0);

    let labels = [("pool", "a"), ("action", "reboot"), ("outcome", "succeeded")];
    let controller = &lab.controller;
    controller.wait_metric("nodemend_repairs_total", &labels, 1).await;
    let mut check = tool("promtool");
    check.args(["check", "metrics"]);
    stdout_of(check, &controller.metrics().await).await;
}

#[tokio::test]
async fn node_is_marked_during_the_repair_and_as_before_afterwards() {
    let lab = Lab::start(json!({})).await;
    lab.fleet.add("worker", "a").await.hold_boot();
    let taint = json!({"key": "example.com/gpu", "effect": "NoSchedule"});
    let tainted = json!({"spec": {"taints": [taint]}});
    let before = lab.patch(NODES, "worker", tainted).await;

    lab.break_disk("worker").await;
    lab.wait_reboot("worker").await;
    assert_eq!(lab.marks("worker").await, Marks::new("repairing", "NoSchedule"));
    assert_eq!(lab.pool("a").await["slot"]["node"], "worker");

    lab.finish_repair("worker", READ_ONLY).await;
    lab.wait_marks("worker", Marks::default()).await;
    let after = lab.get(NODES, "worker").await;
    for part in ["/spec", "/metadata/labels", "/metadata/annotations"] {
        assert_eq!(after.pointer(part), before.pointer(part), "{part}");
    }
    wait_until("a free slot", async || lab.pool("a").await["slot"].is_null()).await;
    let steps = ["Marked", "Drained", "RebootOrdered", "Rebooted", "RepairSucceeded"];
    lab.wait_events("worker", &steps).await;
}

#[tokio::test]
async fn without_an_agent_the_restart_is_skipped_and_the_reboot_follows() {
    let lab = Lab::start(json!({})).await;
    lab.fleet.add("worker", "a").await.set(Condition::KubeletDown);
    lab.alerts.fire("worker", "KubeletProblem").await;

    let reboot = lab.finish_repair("worker", "KubeletProblem").await;
    let restart = lab.wait_repair("worker", "Skipped").await;
    assert_eq!(restart["spec"]["action"], "Restart");
    assert_eq!(reboot["spec"]["action"], "Reboot");
    assert!(time(&restart["status"]["startedAt"]) <= time(&reboot["status"]["startedAt"]));
    assert_eq!(lab.repairs("worker").await.len(), 2);
    lab.wait_events("worker", &["RestartSkipped"]).await;
}

#[tokio::test]
async fn dry_run_names_the_pods_and_changes_nothing() {
    let lab = Lab::start(json!({"dryRun": true})).await;
    lab.fleet.add("worker", "a").await;
    lab.run_pod("worker", "web", json!([])).await;
    let before = lab.get(NODES, "worker").await;

    lab.break_disk("worker").await;
    let record = lab.wait_repair("worker", "DryRun").await;
    assert_eq!(record["spec"]["action"], "Reboot");
    assert_eq!(items(&record["status"]["pods"]), ["default/web"]);
    lab.wait_reason("worker", "DryRun").await;
    lab.wait_events("worker", &["DryRun"]).await;

    let after = lab.get(NODES, "worker").await;
    for part in ["/spec", "/metadata/labels", "/metadata/annotations"] {
        assert_eq!(after.pointer(part), before.pointer(part), "{part}");
    }
    let pod = lab.get(PODS, "web").await;
    assert!(pod.is_object() && pod["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(lab.repairs("worker").await.len(), 1);
    assert_eq!(lab.rebooter.calls(), []);
}

#[tokio::test]
async fn a_node_that_the_control_plane_finds_silent_is_rebooted_from_outside() {
    let lab = Lab::start(json!({"faults": {"NodeUnreachable": {"enabled": true, "rebootAfter": "1s"}}})).await;
    lab.fleet.add("worker", "a").await.set(Condition::KubeletDown);
    let unknown =
        json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now())});
    lab.patch(NODES, "worker/status", json!({"status": {"conditions": [unknown]}})).await;
    assert_eq!(lab.wait_repair("worker", "Succeeded").await["spec"]["fault"], "NodeUnreachable");
    assert_eq!(lab.machine("worker").reboots(), 1);
}
