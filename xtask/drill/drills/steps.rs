//! Faults that need a step beyond the reboot.

use serde_json::{Value, json};
use testkit::{
    api::{NODES, PODS, items, name, text},
    history::History,
    kubelet::is_ready,
    objects::Marks,
};

use super::{checks::console_shows, reboots::BREAK_FSTAB};
use crate::{
    bmc::Bmc,
    hypervisor::Hypervisor,
    nodes::{self, DRILLED, STEADY},
    observe::{Row, eventually},
    policy::{READONLY, UNREACHABLE},
    stage::{NODE, Stage},
};

const STATEFUL_SETS: &str = "/apis/apps/v1/namespaces/default/statefulsets";

/// The fault is on the disk, so it survives the reboot.
pub async fn reset(stage: &Stage) -> Row {
    let api = &stage.cluster.api;
    stage.move_to_pool(Some("reinstalled")).await;
    let mut hypervisor = Hypervisor::start().await;
    let old_node = api.get(NODES, NODE).await;
    let mut incident = stage.cause(READONLY, BREAK_FSTAB).await;
    incident.probed().await;

    let request = hypervisor.next_request().await;
    assert_eq!((text(&request["action"]), text(&request["node"])), ("reset", NODE));
    assert!(console_shows(&incident, "through systemd").await, "no reboot came first");
    assert_ne!(stage.boot_id().await, incident.boot_id);
    stage.guest.run("grep /var/lib/docker /etc/fstab /proc/mounts").await;
    stage.check_memory().await;

    // Like some clouds, this deletes the Node too.
    stage.guest.reinstall();
    api.delete(NODES, NODE).await;
    nodes::load_images(&stage.guest).await;
    eventually("the new Node to be marked", async || {
        let node = api.get(NODES, NODE).await;
        let is_new = node["metadata"]["uid"] != old_node["metadata"]["uid"];
        (is_new && Marks::of(&node) == Marks::new("repairing", "NoSchedule")).then_some(())
    })
    .await;

    let record = incident.ended("Reboot", "Succeeded").await;
    let row = incident.recovered("reset onto a fresh disk by a webhook, after a reboot that did not cure it");
    assert!(record["inferred"].is_null(), "the agent did not see the recovery: {record:#}");
    assert!(!hypervisor.has_more_requests(), "the reset was asked for twice");
    stage.guest.run("! grep /var/lib/docker /etc/fstab /proc/mounts").await;
    stage.settle().await;
    assert_ne!(name(&stage.workload().await), name(&incident.workload), "the node has taken no new pod");
    row
}

/// The whole machine stands still, so only its BMC can reach it, and only the fence can free its StatefulSet's pod.
pub async fn power_cycle(stage: &Stage) -> Row {
    let api = &stage.cluster.api;
    stage.move_to_pool(Some("metal")).await;
    let mut bmc = Bmc::start(&stage.cluster).await;
    api.create(STATEFUL_SETS, database()).await;
    wait_for_database_on(stage, DRILLED.name).await;
    stage.check_memory().await;
    let history = History::record(api, NODES).await;
    let was_fenced = async || history.until_now().await.iter().any(is_fenced);

    let mut incident = stage.cause(UNREACHABLE, "sync").await;
    stage.guest.halt().await;
    incident.opened().await;
    assert_eq!(bmc.next_order().await, "Off");
    assert!(!was_fenced().await, "the node was fenced while its machine was on");
    assert_eq!(api.get(PODS, "database-0").await["spec"]["nodeName"], NODE);
    bmc.wait_state("Off").await;
    // That loses what was in its memory. It stays halted.
    stage.guest.reset().await;

    assert_eq!(bmc.next_order().await, "On");
    assert!(
        was_fenced().await && !is_fenced(&api.get(NODES, NODE).await),
        "the fence must come and go while it is off"
    );
    wait_for_database_on(stage, STEADY.name).await;
    bmc.wait_state("On").await;
    stage.guest.resume().await;

    incident.ended("Reboot", "Succeeded").await;
    let row = incident.recovered("power cycle through Redfish, with a fence that moved a StatefulSet's pod");
    assert_ne!(stage.boot_id().await, incident.boot_id);
    assert!(!bmc.has_news(), "the BMC was given a further order");
    api.delete(STATEFUL_SETS, "database").await;
    stage.settle().await;
    stage.move_to_pool(None).await;
    row
}

fn is_fenced(node: &Value) -> bool {
    items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == "node.kubernetes.io/out-of-service")
}

async fn wait_for_database_on(stage: &Stage, node: &str) {
    eventually(&format!("the StatefulSet's pod to run on {node}"), async || {
        let pod = stage.cluster.api.get(PODS, "database-0").await;
        (pod["spec"]["nodeName"] == node && is_ready(&pod)).then_some(())
    })
    .await;
}

/// A StatefulSet of one pod, which prefers the drilled node.
fn database() -> Value {
    let drilled = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}]});
    let preferred =
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": drilled}]});
    let pod = json!({
        "terminationGracePeriodSeconds": 2,
        "dnsPolicy": "Default",
        "affinity": {"nodeAffinity": preferred},
        "containers": [{"name": "database", "image": "drill.invalid/busybox:drill"}],
    });
    let labels = json!({"app": "database"});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    json!({"metadata": {"name": "database"}, "spec": spec})
}
