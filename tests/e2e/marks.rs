//! A repair's marks, when something else writes to the same Node.

use serde_json::{Value, json};
use testkit::{
    Lab, READ_ONLY,
    api::{HEALTHS, NODES, PODS, items},
    objects::Marks,
    proxy::Fate,
    rebooter::Reply,
    wait::wait_until,
};

async fn remove_annotations(lab: &Lab, node: &str) {
    let stripped = lab.patch(NODES, node, json!({"metadata": {"annotations": null}})).await;
    assert_eq!(Marks::of(&stripped), Marks::new("repairing", "NoSchedule"));
}

async fn start_drain(lab: &Lab, node: &str) {
    lab.fleet.add(node, node).await;
    lab.hold_drain(node).await;
    lab.break_disk(node).await;
    lab.wait_events(node, &["Marked"]).await;
}

#[tokio::test]
async fn an_uncordon_after_a_throttled_request_cancels_the_repair_and_no_request_follows() {
    let mut lab = Lab::start(json!({})).await;
    let proxy = lab.insert_proxy().await;
    lab.fleet.add("worker", "a").await;
    lab.rebooter.script([Reply { status: 429, reboots: false }]);
    // The controller stores its intent before it sends, so it cannot send again while its writes are held.
    let requests = lab.rebooter.counter();
    proxy.set_rule(move |_| if requests() > 0 { Fate::Hold } else { Fate::Pass });
    lab.break_disk("worker").await;
    proxy.wait_held().await;

    lab.cluster.kubectl(&["uncordon", "worker"]).await;
    proxy.release();
    lab.wait_cancelled("worker", 1).await;
    lab.wait_released("worker").await;
    assert_eq!(lab.marks("worker").await, Marks::default());
    assert_eq!((lab.rebooter.requests("worker"), lab.machine("worker").reboots()), (1, 0));
}

#[tokio::test]
async fn a_node_that_loses_its_annotations_in_mid_repair_is_left_without_marks() {
    let lab = Lab::start(json!({})).await;
    start_drain(&lab, "draining").await;
    lab.fleet.add("rebooting", "rebooting").await.hold_boot();
    lab.break_disk("rebooting").await;
    lab.wait_accepted("rebooting").await;

    for node in ["draining", "rebooting"] {
        remove_annotations(&lab, node).await;
        lab.alerts.resolve(node, READ_ONLY).await;
    }
    lab.machine("rebooting").finish_boot();
    for node in ["draining", "rebooting"] {
        lab.wait_ending(node).await;
        lab.wait_released(node).await;
        assert_eq!(lab.marks(node).await, Marks::default(), "{node}");
    }
}

#[tokio::test]
async fn cleanup_finds_a_marked_node_that_has_lost_its_annotations() {
    let mut lab = Lab::start(json!({})).await;
    let nodes = ["forgotten", "remembered"];
    for node in nodes {
        start_drain(&lab, node).await;
    }
    assert!(lab.controller.terminate().await.success());
    for node in nodes {
        remove_annotations(&lab, node).await;
    }
    // For this node, only the label and the taint still show whose cordon it is.
    lab.patch(HEALTHS, "forgotten", json!({"metadata": {"finalizers": null}})).await;
    lab.delete(HEALTHS, "forgotten").await;

    let said = lab.nodemend("cleanup").await;
    for node in nodes {
        assert!(said.contains(node), "cleanup did not find {node}:\n{said}");
        assert_eq!(lab.marks(node).await, Marks::default(), "{node}");
    }
}

#[tokio::test]
async fn scale_down_is_disabled_during_the_repair_even_if_it_was_set_to_false() {
    const KEY: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
    let lab = Lab::start(json!({})).await;
    lab.fleet.add("worker", "a").await.hold_boot();
    let before = lab.patch(NODES, "worker", json!({"metadata": {"annotations": {KEY: "false"}}})).await;

    lab.break_disk("worker").await;
    lab.wait_reboot("worker").await;
    assert_eq!(lab.get(NODES, "worker").await["metadata"]["annotations"][KEY], "true");

    lab.finish_repair("worker", READ_ONLY).await;
    lab.wait_released("worker").await;
    lab.assert_restored(&before).await;
}

#[tokio::test]
async fn a_termination_handlers_taint_in_mid_drain_cancels_the_repair() {
    const KEY: &str = "aws-node-termination-handler/spot-itn";
    let lab = Lab::start(json!({})).await;
    start_drain(&lab, "worker").await;

    lab.cluster.kubectl(&["taint", "node", "worker", &format!("{KEY}=event:NoSchedule")]).await;
    lab.delete(PODS, "worker").await;
    wait_until("the last pod to go", async || lab.pods_on("worker").await.is_empty()).await;
    lab.wait_cancelled("worker", 0).await;
    lab.wait_released("worker").await;

    let node = lab.get(NODES, "worker").await;
    let taints: Vec<&Value> = items(&node["spec"]["taints"]).iter().map(|taint| &taint["key"]).collect();
    assert_eq!(taints, [KEY]);
    assert_eq!((Marks::of(&node).state, lab.rebooter.requests("worker")), (None, 0));
}
