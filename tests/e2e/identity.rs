//! A Node is deleted, and a machine registers under its name.

use serde_json::{Value, json};
use testkit::{
    Lab, READ_ONLY,
    api::{NODES, name},
    objects::Marks,
    wait::wait_until,
};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// A lab with the garbage collector, which deletes all that a deleted Node owned.
async fn start(policy: Value) -> Lab {
    let mut lab = Lab::start(policy).await;
    lab.cluster.start_controller_manager();
    lab
}

/// Returns once both the garbage collector and the controller have seen the Node go.
async fn delete_node(lab: &Lab, node: &str) {
    let uid = &lab.get(NODES, node).await["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid});
    lab.create(CONFIG_MAPS, json!({"metadata": {"name": node, "ownerReferences": [owner]}})).await;
    lab.delete(NODES, node).await;
    wait_until("the garbage collector", async || lab.get(CONFIG_MAPS, node).await.is_null()).await;

    // A watch delivers in order, so a controller that knows of a later Node knows of the deletion.
    let later = format!("after-{}", uid.as_str().unwrap());
    lab.fleet.add(&later, &later).await;
    wait_until("the controller to see a later Node", async || lab.pool(&later).await.is_object()).await;
}

async fn wait_registered(lab: &Lab, node: &str) {
    wait_until(&format!("{node} to register"), async || lab.get(NODES, node).await.is_object()).await;
}

#[tokio::test]
async fn a_repair_goes_on_when_its_machine_registers_again_during_the_reboot() {
    // The Node's deletion clears its alerts, and the repair must not end before they are repeated.
    let lab = start(json!({"verify": {"quietFor": "10s"}})).await;
    let machine = lab.fleet.add("worker", "a").await;
    machine.hold_boot();
    lab.break_disk("worker").await;
    lab.wait_accepted("worker").await;
    let begun = lab.wait_repair("worker", "Rebooting").await;

    delete_node(&lab, "worker").await;
    machine.finish_boot();
    wait_registered(&lab, "worker").await;
    wait_until("the repair to see the new boot", async || lab.phases("worker").await != ["Rebooting"]).await;
    assert_eq!(lab.phases("worker").await, ["Verifying"]);
    lab.wait_marks("worker", Marks::new("repairing", "NoSchedule")).await;

    assert_eq!(name(&lab.finish_repair("worker", READ_ONLY).await), name(&begun));
    lab.wait_marks("worker", Marks::default()).await;
    lab.wait_released("worker").await;
    lab.break_disk("worker").await;
    lab.wait_held_back("worker", "Cooldown").await;
    assert_eq!(lab.rebooter.requests("worker"), 1);
}

#[tokio::test]
async fn a_cooldown_outlives_the_node_object() {
    let lab = start(json!({})).await;
    let machine = lab.fleet.add("worker", "a").await;
    lab.break_disk("worker").await;
    lab.finish_repair("worker", READ_ONLY).await;
    lab.wait_released("worker").await;

    delete_node(&lab, "worker").await;
    machine.reboot();
    wait_registered(&lab, "worker").await;
    lab.break_disk("worker").await;
    lab.wait_held_back("worker", "Cooldown").await;
    assert_eq!(lab.rebooter.requests("worker"), 1);
}

#[tokio::test]
async fn another_machine_under_the_same_name_inherits_neither_repair_nor_cooldown() {
    let lab = start(json!({})).await;
    // Some distributions derive the provider ID from the name, and then only the system UUID differs.
    for (node, provider_id) in [("new-id", "lab://elsewhere"), ("same-id", "lab://same-id")] {
        lab.fleet.add(node, node).await.hold_boot();
        lab.break_disk(node).await;
        lab.wait_accepted(node).await;
        lab.alerts.resolve(node, READ_ONLY).await;
        delete_node(&lab, node).await;

        let successor = lab.fleet.add_instance(node, node, provider_id).await;
        lab.wait_cancelled(node, 1).await;
        lab.wait_released(node).await;
        assert_eq!(lab.marks(node).await, Marks::default(), "{node}");

        lab.break_disk(node).await;
        lab.finish_repair(node, READ_ONLY).await;
        assert_eq!((successor.reboots(), lab.rebooter.requests(node)), (1, 2), "{node}");
    }
}
