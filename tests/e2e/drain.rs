//! What happens to a node's pods before its reboot.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use testkit::{
    Lab,
    api::{BUDGETS, PODS, items, text},
    objects::{Marks, TAINT, pod_on, tolerate_for},
    wait::wait_until,
};

use crate::READ_ONLY;

/// A node with three pods: `web`, `db` under an exhausted budget, and the tolerating `logger`.
async fn busy_node(drain: Value) -> Lab {
    let mut lab = Lab::start(json!({"drain": drain})).await;
    lab.cluster.start_controller_manager();
    lab.fleet.add("worker", "a").await.hold_boot();
    lab.run_pod("worker", "web", json!([])).await;
    lab.run_pod("worker", "db", json!([])).await;
    let tolerations = json!([{"key": TAINT, "operator": "Exists"}]);
    lab.run_pod("worker", "logger", tolerations).await;
    let budget = json!({
        "metadata": {"name": "quorum"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}},
    });
    lab.create(BUDGETS, budget).await;
    wait_until("the budget to count its pod", async || {
        lab.get(BUDGETS, "quorum").await["status"]["currentHealthy"] == 1
    })
    .await;
    lab
}

#[tokio::test]
async fn evict_mode_honours_a_budget_until_the_time_is_up() {
    let lab = busy_node(json!({"minTimeout": "10s", "maxTimeout": "10s"})).await;
    let start = Instant::now();
    lab.break_disk("worker").await;
    lab.wait_reboot("worker").await;
    assert!(start.elapsed() >= Duration::from_secs(10));
    assert!(!lab.is_untouched("web").await);
    assert!(lab.is_untouched("db").await);
    assert!(lab.is_untouched("logger").await);

    let repair = lab.finish_repair("worker", READ_ONLY).await;
    assert_eq!(items(&repair["status"]["pods"]), ["default/db", "default/web"]);
    let left = items(&repair["status"]["podsLeft"]);
    let db = left.iter().find(|left| left["pod"] == "default/db");
    let reason = text(&db.expect("db is on record")["reason"]);
    assert!(reason.contains("quorum"), "{reason}");
}

#[tokio::test]
async fn taint_mode_removes_pods_despite_a_budget_but_not_tolerating_ones() {
    let lab = busy_node(json!({"mode": "taint"})).await;
    lab.break_disk("worker").await;
    lab.wait_reboot("worker").await;
    // The drain is over, so the taint has stopped evicting.
    lab.wait_marks("worker", Marks::new("repairing", "NoSchedule")).await;
    assert_eq!(lab.pods_on("worker").await, ["logger"]);
    assert!(lab.is_untouched("logger").await);

    lab.finish_repair("worker", READ_ONLY).await;
    lab.wait_marks("worker", Marks::default()).await;
}

#[tokio::test]
async fn a_pod_that_lands_after_the_mark_is_not_evicted_and_does_not_hold_the_drain() {
    let lab = Lab::start(json!({})).await;
    lab.fleet.add("worker", "a").await;
    lab.hold_drain("worker").await;
    lab.break_disk("worker").await;
    lab.wait_events("worker", &["Marked"]).await;

    // A creation time has whole seconds. After this wait, it is a full second later than the mark.
    let marked = Timestamp::now().as_second();
    wait_until("a later second", async || Timestamp::now().as_second() >= marked + 2).await;
    lab.create(PODS, pod_on("worker", "late")).await;
    lab.delete(PODS, "worker").await;

    // The drain may take ten minutes, so this wait would time out if the pod held it.
    lab.wait_reboot("worker").await;
    assert!(lab.is_untouched("late").await, "the pod that came after the mark was evicted");
}

#[tokio::test]
async fn a_pod_that_another_pod_owns_is_evicted_only_after_its_owner_has_gone() {
    let lab = Lab::start(json!({})).await;
    lab.fleet.add("worker", "a").await;
    // The finalizer keeps the owner terminating for as long as the test needs.
    let mut owner = pod_on("worker", "virtual-machine");
    owner["metadata"]["finalizers"] = json!(["example.com/shutting-down"]);
    let uid = &lab.create(PODS, owner).await["metadata"]["uid"];
    let mut disk = pod_on("worker", "disk");
    disk["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "Pod", "name": "virtual-machine", "uid": uid, "controller": true}]);
    lab.create(PODS, disk).await;
    // This pod's eviction shows that the controller has planned again since it evicted the owner.
    lab.run_pod("worker", "later", tolerate_for(2)).await;

    lab.break_disk("worker").await;
    wait_until("the other pods to be evicted", async || {
        !lab.is_untouched("virtual-machine").await && lab.get(PODS, "later").await.is_null()
    })
    .await;
    assert!(lab.is_untouched("disk").await, "the pod was evicted while its owner was still there");

    lab.patch(PODS, "virtual-machine", json!({"metadata": {"finalizers": null}})).await;
    lab.wait_reboot("worker").await;
    assert_eq!(lab.pods_on("worker").await, Vec::<String>::new());
}
