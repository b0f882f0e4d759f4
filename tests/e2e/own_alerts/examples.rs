//! Each example policy, unchanged, with alerts and conditions in the shape that their sources give them.

use std::fs;

use jiff::Timestamp;
use serde_json::{Value, json};
use testkit::{
    Lab,
    api::{CLUSTERS, NODES, text},
    process::repo_file,
    wait::wait_until,
};

use super::findings;

async fn load(lab: &Lab, example: &str, one_of_its_faults: &str) {
    lab.policy.write(&fs::read_to_string(repo_file(&format!("examples/policies/{example}.yaml"))).unwrap());
    wait_until(&format!("{example} to be in force"), async || {
        lab.list(CLUSTERS).await.iter().any(|it| it["status"]["policy"].to_string().contains(one_of_its_faults))
    })
    .await;
}

/// Each condition is a type, a status and a reason.
async fn add_node(lab: &Lab, name: &str, address: &str, conditions: &[[&str; 3]]) {
    let now = format!("{:.0}", Timestamp::now());
    let condition = |[kind, status, reason]: &[&str; 3]| json!({"type": kind, "status": status, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now});
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": address}],
        "conditions": Vec::from_iter(conditions.iter().map(condition)),
    });
    lab.create(NODES, json!({"metadata": {"name": name}, "status": status})).await;
}

async fn fire(lab: &Lab, labels: Value) {
    lab.alerts.send_once(&json!({"status": "firing", "labels": labels, "startsAt": Timestamp::now()})).await;
}

/// Each fault is given with whether a reboot awaits it.
async fn expect(lab: &Lab, node: &str, wanted: &[(&str, bool)]) {
    wait_until(&format!("{node} to have {wanted:?}"), async || {
        let explained: Value = serde_json::from_str(&lab.nodemend(&format!("explain {node} -o json")).await).unwrap();
        let faults =
            explained["faults"].as_array().unwrap().iter().filter(|it| !text(&it["message"]).contains("yet to decide"));
        let mut found: Vec<_> = faults
            .map(|it| (text(&it["fault"]), it["reason"] == "BelowThreshold" || it["reason"] == "StartingUp"))
            .collect();
        found.sort_unstable();
        found == wanted
    })
    .await;
}

#[tokio::test]
async fn each_example_policy_finds_its_faults_and_no_others() {
    let lab = Lab::start(json!({})).await;
    let ready = ["Ready", "True", "KubeletReady"];

    load(&lab, "eks", "NetworkingProblem").await;
    let well = [["KernelReady", "True", "KernelIsReady"], ["NetworkingReady", "Unknown", ""]];
    let storage = ["StorageReady", "False", "XFSSmallAverageClusterSize"];
    add_node(
        &lab,
        "eks-79",
        "10.0.0.1",
        &[ready, well[0], well[1], ["AcceleratedHardwareReady", "False", "NvidiaXID79Error"]],
    )
    .await;
    add_node(&lab, "eks-13", "10.0.0.2", &[ready, storage, ["AcceleratedHardwareReady", "False", "NvidiaXID13Error"]])
        .await;
    expect(&lab, "eks-79", &[("GpuNeedsReboot", true)]).await;
    expect(&lab, "eks-13", &[("StorageProblem", false)]).await;
    assert_eq!(findings(&lab, "NPD", "").await[0]["level"], "Note");

    load(&lab, "aks", "GPUMissing").await;
    let runtime = ["ContainerRuntimeProblem", "True", "ContainerRuntimeIsDown"];
    let others = [["KubeletProblem", "False", "KubeletIsUp"], ["VMEventScheduled", "True", "VMEventScheduled"]];
    add_node(&lab, "aks", "10.0.0.3", &[ready, runtime, others[0], others[1], ["XIDErrors", "True", "XIDErrors"]])
        .await;
    expect(&lab, "aks", &[("CRIProblem", true), ("XIDErrors", false)]).await;
    assert!(text(&findings(&lab, "NPD", "").await[0]["message"]).contains("it runs on the hosts"));

    load(&lab, "gke", "FrequentRestarts").await;
    let disk = ["ReadOnlyRootFileSystem", "True", "FilesystemIsReadOnly"];
    let others = [
        ["KernelDeadlock", "False", "KernelHasNoDeadlock"],
        ["FrequentKubeletRestart", "True", "FrequentKubeletRestart"],
    ];
    add_node(&lab, "gke", "10.0.0.4", &[ready, disk, others[0], others[1]]).await;
    expect(&lab, "gke", &[("FrequentRestarts", false), ("ReadonlyFilesystemProblem", true)]).await;

    load(&lab, "mixins", "KubeNodeNotReady").await;
    add_node(&lab, "silent", "10.0.0.5", &[["Ready", "Unknown", "NodeStatusUnknown"]]).await;
    add_node(&lab, "full", "10.0.0.6", &[ready]).await;
    // kube-state-metrics runs on `full`, with the host's network.
    let from_state_metrics =
        json!({"node": "silent", "instance": "10.0.0.6:8080", "job": "kube-state-metrics", "severity": "warning"});
    for (alert, label, value) in
        [("KubeNodeNotReady", "condition", "Ready"), ("KubeNodeUnreachable", "effect", "NoSchedule")]
    {
        let mut labels = from_state_metrics.clone();
        labels["alertname"] = alert.into();
        labels[label] = value.into();
        fire(&lab, labels).await;
    }
    for alert in ["NodeFileDescriptorLimit", "NodeFilesystemAlmostOutOfSpace"] {
        fire(
            &lab,
            json!({"alertname": alert, "instance": "10.0.0.6:9100", "job": "node-exporter", "severity": "critical"}),
        )
        .await;
    }
    expect(&lab, "silent", &[("KubeNodeNotReady", true), ("KubeNodeUnreachable", true)]).await;
    expect(&lab, "full", &[("NodeFileDescriptorLimit", true), ("NodeFilesystemAlmostOutOfSpace", false)]).await;

    load(&lab, "nvidia-gpu", "GpuNeedsInspection").await;
    add_node(&lab, "gpu", "10.0.0.7", &[ready]).await;
    let rules: Value =
        serde_saphyr::from_str(&fs::read_to_string(repo_file("rules/gpu-faults.yaml")).unwrap()).unwrap();
    for rule in rules["groups"][0]["rules"].as_array().unwrap().iter().filter(|rule| rule["alert"].is_string()) {
        let mut labels = rule["labels"].clone();
        labels["alertname"] = rule["alert"].clone();
        labels["node"] = "gpu".into();
        fire(&lab, labels).await;
    }
    let wanted = [
        ("GpuNeedsInspection", false),
        ("GpuNeedsReboot", true),
        ("GpuNeedsReplacing", false),
        ("GpuNeedsReset", true),
    ];
    expect(&lab, "gpu", &wanted).await;
}

/// The runtime's check gives up after two seconds by default, which a node that has just booted can need.
#[test]
fn the_example_values_give_npds_runtime_check_longer_than_its_default() {
    let values = fs::read_to_string(repo_file("examples/npd-values.yaml")).unwrap();
    let values: Value = serde_saphyr::from_str(&values).unwrap();
    let monitor: Value =
        serde_json::from_str(text(&values["settings"]["custom_monitor_definitions"]["nodemend.json"])).unwrap();
    let (rule, seconds) = (&monitor["rules"][1], |text: &str| text.trim_end_matches('s').parse::<u32>().unwrap());
    let given = rule["args"].as_array().unwrap().iter().find_map(|arg| text(arg).strip_prefix("--cri-timeout="));
    assert!((10..seconds(text(&rule["timeout"]))).contains(&seconds(given.unwrap())));
}
