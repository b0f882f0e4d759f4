//! What happens to a node's pods before its reboot.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testkit::{
    Lab,
    api::{BUDGETS, items, text},
    objects::{Marks, TAINT},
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

/// S8, S9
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

/// S8
#[tokio::test]
async fn taint_mode_removes_pods_despite_a_budget_but_not_tolerating_ones() {
    let lab = busy_node(json!({"mode": "taint"})).await;
    lab.break_disk("worker").await;
    lab.wait_reboot("worker").await;
    assert_eq!(lab.marks("worker").await, Marks::new("repairing", "NoExecute"));
    assert_eq!(lab.pods_on("worker").await, ["logger"]);
    assert!(lab.is_untouched("logger").await);

    lab.finish_repair("worker", READ_ONLY).await;
    lab.wait_marks("worker", Marks::default()).await;
}
