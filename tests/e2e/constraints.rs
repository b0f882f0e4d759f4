//! When a reboot has to wait.

use serde_json::json;
use testkit::{
    Lab,
    api::{NODES, items},
    machine::Condition,
    objects::Marks,
    wait::wait_until,
};

use crate::READ_ONLY;

#[tokio::test]
async fn failed_repair_blocks_its_pool_until_the_node_recovers() {
    let lab = Lab::start(json!({"pools": {"a": {"verify": {"timeout": "5s"}}}})).await;
    let doomed = lab.fleet.add("doomed", "a").await;
    let neighbour = lab.fleet.add("neighbour", "a").await;
    lab.fleet.add("stranger", "b").await;

    doomed.set(Condition::BadDisk);
    lab.alerts.fire("doomed", READ_ONLY).await;
    let repair = lab.wait_repair("doomed", "Failed").await;
    assert_eq!(repair["status"]["message"], "auto repair for read-only filesystem failed: node not recovered in 5s");
    lab.wait_marks("doomed", Marks::new("failed", "NoSchedule")).await;
    lab.wait_reason("doomed", "RepairFailed").await;
    lab.wait_events("doomed", &["RepairFailed"]).await;
    let blocked = async |want| {
        let controller = &lab.controller;
        controller.wait_metric("nodemend_pool_blocked", &[("pool", "a")], want).await;
    };
    blocked(1).await;

    lab.break_disk("neighbour").await;
    lab.wait_reason("neighbour", "PoolBlocked").await;
    lab.break_disk("stranger").await;
    lab.finish_repair("stranger", READ_ONLY).await;
    assert_eq!(lab.pool("a").await["blocks"][0]["node"], "doomed");
    assert_eq!(lab.marks("neighbour").await, Marks::default());
    assert_eq!(neighbour.reboots(), 0);

    doomed.set(Condition::Healthy);
    lab.alerts.resolve("doomed", READ_ONLY).await;
    lab.wait_marks("doomed", Marks::default()).await;
    wait_until("the block to lift", async || items(&lab.pool("a").await["blocks"]).is_empty()).await;
    lab.wait_reboot("neighbour").await;
    assert_eq!(doomed.reboots(), 1);
}

#[tokio::test]
async fn nodes_of_a_pool_take_turns_and_then_cool_down() {
    let lab = Lab::start(json!({})).await;
    let first = lab.fleet.add("first", "a").await;
    let second = lab.fleet.add("second", "a").await;
    first.hold_boot();

    lab.break_disk("first").await;
    lab.wait_reboot("first").await;
    lab.break_disk("second").await;
    lab.wait_reason("second", "PoolBusy").await;
    assert_eq!(lab.marks("second").await, Marks::default());
    assert_eq!(second.reboots(), 0);

    lab.finish_repair("first", READ_ONLY).await;
    lab.finish_repair("second", READ_ONLY).await;
    lab.break_disk("first").await;
    lab.wait_reason("first", "Cooldown").await;
    assert_eq!(first.reboots(), 1);
}

#[tokio::test]
async fn bare_metal_and_excluded_nodes_are_tracked_but_left_alone() {
    let lab = Lab::start(json!({})).await;
    for (node, label, reason) in
        [("metal", "node.kubernetes.io/baremetal", "BareMetal"), ("pet", "nodemend.io/exclude", "Excluded")]
    {
        lab.fleet.add(node, node).await;
        let labels = json!({"metadata": {"labels": {label: "true"}}});
        lab.patch(NODES, node, labels).await;
        lab.break_disk(node).await;
        lab.wait_reason(node, reason).await;
    }

    // Its fault is the youngest, so the others were due before this repair ended.
    lab.fleet.add("ordinary", "a").await;
    lab.break_disk("ordinary").await;
    lab.finish_repair("ordinary", READ_ONLY).await;
    for node in ["metal", "pet"] {
        assert_eq!(lab.marks(node).await, Marks::default());
        assert!(lab.repairs(node).await.is_empty());
    }
}

#[tokio::test]
async fn a_control_plane_node_is_known_by_the_label_that_rke_gives_it() {
    let lab = Lab::start(json!({})).await;
    lab.fleet.add("server", "a").await;
    let labels = json!({"node-role.kubernetes.io/controlplane": "true"});
    lab.patch(NODES, "server", json!({"metadata": {"labels": labels}})).await;

    lab.break_disk("server").await;
    lab.wait_held_back("server", "ControlPlane").await;
    assert_eq!(lab.rebooter.requests("server"), 0);
}
