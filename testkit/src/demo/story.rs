//! What the demo does, checks and says.

use super::stage::{REPLICAS, Stage, VERIFY_TIMEOUT};
use crate::{
    api::{items, text, time},
    machine::Condition,
    objects::Marks,
    wait::wait_until,
};

pub async fn tell(stage: &Stage) {
    blip(stage).await;
    two_faults_in_one_pool(stage).await;
    super::roll::tell(stage).await;
    failed_repair(stage).await;
    results(stage).await;
}

async fn blip(stage: &Stage) {
    println!("\n1. A blip is ignored");
    let (lab, machine) = (&stage.lab, stage.machine("green-2"));
    machine.set(Condition::KubeletDown);
    stage.say("green-2: the kubelet stops");
    lab.wait_reason("green-2", "BelowThreshold").await;
    stage.say("green-2: the alert arrives; KubeletProblem is waiting (BelowThreshold)");
    machine.set(Condition::Healthy);
    wait_until("the fault to end", async || lab.faults("green-2").await.is_empty()).await;
    assert!(lab.repairs("green-2").await.is_empty());
    assert_eq!(lab.marks("green-2").await, Marks::default());
    stage.say("green-2: the kubelet is back; nothing was done");
}

async fn two_faults_in_one_pool(stage: &Stage) {
    println!("\n2. Two faults in one pool are repaired one after the other");
    let lab = &stage.lab;
    for node in ["blue-1", "blue-2"] {
        stage.machine(node).set(Condition::ReadOnly);
        stage.say(&format!("{node}: the file system goes read-only"));
        lab.wait_reason(node, "BelowThreshold").await;
    }

    drain_and_reboot(stage, "blue-1", Some("blue-2")).await;
    let first = recover(stage, "blue-1").await;
    drain_and_reboot(stage, "blue-2", None).await;
    let second = recover(stage, "blue-2").await;
    assert!(time(&first["status"]["endedAt"]) <= time(&second["status"]["startedAt"]));
}

/// Follows a repair up to the node's return, while `next` waits for its turn.
async fn drain_and_reboot(stage: &Stage, node: &str, next: Option<&str>) {
    let (lab, machine) = (&stage.lab, stage.machine(node));
    machine.hold_boot();
    lab.wait_marks(node, Marks::new("repairing", "NoSchedule")).await;
    stage.say(&format!("{node}: cordoned and tainted"));

    wait_until("the reboot", async || machine.reboots() > 0).await;
    stage.wait_replicas_off(Some(node)).await;
    let moved = items(&lab.repairs(node).await[0]["status"]["pods"]).len();
    assert!(moved > 0, "{node} had no pod to move");
    stage.say(&format!("{node}: {moved} pods evicted, {REPLICAS}/{REPLICAS} ready on other nodes; rebooting"));
    if let Some(next) = next {
        lab.wait_reason(next, "PoolBusy").await;
        assert_eq!(lab.marks(next).await, Marks::default());
        stage.say(&format!("{next}: is waiting (PoolBusy), still schedulable"));
    }

    machine.finish_boot();
    lab.wait_events(node, &["Rebooted"]).await;
    stage.say(&format!("{node}: back with a new boot ID; verifying"));
}

async fn recover(stage: &Stage, node: &str) -> serde_json::Value {
    let repair = stage.lab.wait_repair(node, "Succeeded").await;
    stage.lab.wait_marks(node, Marks::default()).await;
    assert_eq!(stage.machine(node).reboots(), 1);
    stage.say(&format!("{node}: Succeeded; it takes pods again"));
    repair
}

async fn failed_repair(stage: &Stage) {
    println!("\n4. A repair that fails blocks its pool");
    let lab = &stage.lab;
    stage.machine("green-1").set(Condition::BadDisk);
    stage.say("green-1: the file system goes read-only, and no reboot will cure it");
    drain_and_reboot(stage, "green-1", None).await;
    stage.machine("green-2").set(Condition::ReadOnly);
    stage.say("green-2: the file system goes read-only");

    let repair = lab.wait_repair("green-1", "Failed").await;
    let message = text(&repair["status"]["message"]);
    let want = "auto repair for read-only filesystem failed: node not recovered in";
    assert_eq!(message, format!("{want} {VERIFY_TIMEOUT}"));
    lab.wait_marks("green-1", Marks::new("failed", "NoSchedule")).await;
    stage.say(&format!("green-1: Failed, and stays marked: {message}"));

    lab.wait_reason("green-2", "PoolBlocked").await;
    assert_eq!(stage.machine("green-1").reboots(), 1);
    assert_eq!(stage.machine("green-2").reboots(), 0);
    stage.say("green-2: is waiting (PoolBlocked) until green-1 is fixed");
}

async fn results(stage: &Stage) {
    let controller = &stage.lab.controller;
    let (repairs, blocked) = ("nodemend_repairs_total", "nodemend_pool_blocked");
    controller.wait_metric(repairs, &[("outcome", "succeeded")], 5).await;
    controller.wait_metric(repairs, &[("outcome", "failed")], 1).await;
    controller.wait_metric(blocked, &[("pool", "green")], 1).await;

    for command in ["status", "explain green-2", "explain green-1"] {
        print!("\n$ nodemend {command}\n{}", stage.lab.nodemend(command).await);
    }
}
