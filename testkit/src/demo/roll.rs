//! The part of the demo in which a pool is rebooted on request.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::stage::{REPLICAS, Stage};
use crate::{
    api::{BUDGETS, PODS, name},
    history::History,
    kubelet::is_ready,
    machine::Condition,
    objects::Marks,
    wait::wait_until,
};

const COMMAND: &str = "request reboot --pool blue --now --reason kernel-patch --wait";
const MIN_AVAILABLE: usize = REPLICAS - 1;

pub async fn tell(stage: &Stage) {
    println!("\n3. A pool is rebooted on request, and a real fault goes first");
    let lab = &stage.lab;
    let spec = json!({"minAvailable": MIN_AVAILABLE, "selector": {"matchLabels": {"app": "web"}}});
    lab.create(BUDGETS, json!({"metadata": {"name": "web"}, "spec": spec})).await;
    wait_until("the budget to count", async || lab.get(BUDGETS, "web").await["status"]["disruptionsAllowed"] == 1)
        .await;
    stage.say(&format!("a disruption budget keeps {MIN_AVAILABLE} of the {REPLICAS} pods ready"));
    let pods = History::record(lab, PODS).await;

    stage.machine("blue-1").hold_next_boot();
    stage.say(&format!("$ nodemend {COMMAND}"));
    let (printed, ()) = tokio::join!(lab.nodemend(COMMAND), follow_the_nodes(stage));
    stage.say(printed.lines().last().unwrap());

    let fewest = fewest_ready(&pods.until_now().await);
    assert_eq!(fewest, MIN_AVAILABLE);
    assert_eq!(["blue-1", "blue-2", "blue-3"].map(|node| stage.machine(node).reboots()), [2, 2, 1]);
    stage.say(&format!("at no moment were fewer than {fewest} pods ready"));
    lab.delete(BUDGETS, "web").await;
}

async fn follow_the_nodes(stage: &Stage) {
    let (lab, marked) = (&stage.lab, || Marks::new("repairing", "NoSchedule"));
    lab.wait_marks("blue-1", marked()).await;
    stage.say("blue-1: drained and rebooted on request; blue-2 is next in line");
    stage.machine("blue-3").set(Condition::ReadOnly);
    stage.say("blue-3: the file system goes read-only");
    lab.wait_reason("blue-3", "PoolBusy").await;
    stage.machine("blue-1").finish_boot();

    lab.wait_marks("blue-3", marked()).await;
    assert_eq!((lab.marks("blue-2").await, stage.machine("blue-2").reboots()), (Marks::default(), 1));
    stage.say("blue-3: its fault goes first, and that reboot counts for the request too");
    lab.wait_marks("blue-2", marked()).await;
    stage.say("blue-2: drained and rebooted on request");
}

/// The first versions are the pods as they were at the start.
fn fewest_ready(versions: &[Value]) -> usize {
    let (mut ready, mut fewest) = (BTreeSet::new(), REPLICAS);
    for (index, pod) in versions.iter().enumerate() {
        if is_ready(pod) && pod["metadata"]["deletionTimestamp"].is_null() {
            ready.insert(name(pod));
        } else {
            ready.remove(name(pod));
        }
        if index >= REPLICAS {
            fewest = fewest.min(ready.len());
        }
    }
    fewest
}
