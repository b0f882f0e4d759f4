//! `nodemend retry` on a node whose repair has failed.

use serde_json::json;
use testkit::{Lab, READ_ONLY, api::NODES, history::History, objects::Marks, wait::wait_until};

#[tokio::test]
async fn a_retry_keeps_the_node_marked_and_reboots_it_although_its_alert_has_resolved() {
    let mut lab = Lab::start(json!({"verify": {"timeout": "3s"}})).await;
    // The machine hangs in its boot. Nothing reports the fault then, so its alert resolves.
    let machine = lab.fleet.add("worker", "a").await;
    machine.hold_boot();
    lab.break_disk("worker").await;
    lab.wait_reboot("worker").await;
    lab.wait_marks("worker", Marks::new("failed", "NoSchedule")).await;
    lab.alerts.resolve("worker", READ_ONLY).await;
    wait_until("the fault to close", async || lab.faults("worker").await.is_empty()).await;
    // The second repair must not run out of time, nor wait long for the first request to take effect.
    // A new controller has read the policy before it is ready.
    lab.policy.change(json!({"verify": {"timeout": "15m"}, "reboot": {"methodTimeout": "5s"}}));
    lab.set_env([]).await;

    let history = History::record(&lab, NODES).await;
    lab.nodemend("retry worker").await;
    wait_until("a second reboot", async || {
        let rebooted = machine.reboots() == 2;
        for marks in history.until_now().await.iter().map(Marks::of) {
            assert!(marks.cordoned && !marks.taint_effects.is_empty(), "the broken node lost its marks: {marks:?}");
        }
        rebooted
    })
    .await;

    machine.finish_boot();
    lab.wait_repair("worker", "Succeeded").await;
    lab.wait_marks("worker", Marks::default()).await;
    assert_eq!(lab.rebooter.requests("worker"), 2);
}
