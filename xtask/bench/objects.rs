//! Nodes, agents' reports and alerts, of the sizes that real ones have.

use jiff::Timestamp;
use serde_json::{Value, json};
use testkit::net::random_id;

pub fn node_name(index: usize) -> String {
    format!("ip-10-0-{}-{}.eu-west-1.compute.internal", index / 250, index % 250)
}

pub fn conditions() -> Value {
    let condition = |kind: &str| {
        json!({
            "type": kind, "status": if kind == "Ready" { "True" } else { "False" }, "reason": format!("KubeletHasNo{kind}"),
            "message": format!("the kubelet reports on {kind}"),
            "lastHeartbeatTime": format!("{:.0}", Timestamp::now()), "lastTransitionTime": "2026-01-01T00:00:00Z",
        })
    };
    ["MemoryPressure", "DiskPressure", "PIDPressure", "KernelDeadlock", "ReadonlyFilesystem", "Ready"]
        .map(condition)
        .into()
}

pub fn node(index: usize, pool: &str) -> Value {
    let image = |number| {
        let name = format!("registry.example/team/service-{number}");
        json!({"names": [format!("{name}@sha256:{}{}", random_id(), random_id()), format!("{name}:v1.2.3")], "sizeBytes": 123_456_789})
    };
    let name = node_name(index);
    let mut labels: Value =
        (0..16).map(|number| (format!("example.com/label-{number}"), format!("value-{number}"))).collect();
    (labels["nodemend.io/pool"], labels["kubernetes.io/hostname"]) = (pool.into(), name.as_str().into());
    let resources = json!({"cpu": "16", "memory": "64Gi", "pods": "110", "ephemeral-storage": "100Gi"});
    let addresses =
        [("InternalIP", &format!("10.0.{}.{}", index / 250, index % 250)), ("Hostname", &name), ("InternalDNS", &name)];
    json!({
        "metadata": {"name": name, "labels": labels, "annotations": {"node.alpha.kubernetes.io/ttl": "0"}},
        "spec": {"providerID": format!("aws:///eu-west-1a/i-{}", &random_id()[..17])},
        "status": {
            "capacity": resources, "allocatable": resources, "conditions": conditions(),
            "addresses": addresses.map(|(kind, address)| json!({"type": kind, "address": address})),
            "nodeInfo": {"bootID": random_id(), "machineID": random_id(), "kubeletVersion": "v1.34.0"},
            "images": (0..38).map(image).collect::<Vec<_>>(),
        },
    })
}

pub fn agent_report(node: &Value) -> Value {
    let probe = |fault: &nodemend::model::fault::BuiltIn| match fault.name {
        "PodIdentityAgentProblem" => {
            json!({"fault": fault.name, "state": "Unknown", "since": "2026-01-01T00:00:00Z", "message": "not installed on this node"})
        }
        _ => json!({"fault": fault.name, "state": "Healthy", "since": "2026-01-01T00:00:00Z"}),
    };
    let probes: Vec<_> = nodemend::model::fault::BUILT_IN.iter().filter(|fault| fault.enabled).map(probe).collect();
    json!({"nodeUid": node["metadata"]["uid"], "bootId": node["status"]["nodeInfo"]["bootID"], "bootedAt": "2026-01-01T00:00:00Z", "probes": probes})
}

pub fn alert(node: &str, fault: &str) -> Value {
    let mut alert = testkit::alerts::alert(node, fault);
    for (label, value) in [("nodemend", "fault"), ("namespace", "nodemend"), ("prometheus", "monitoring/main")] {
        alert["labels"][label] = value.into();
    }
    alert["annotations"] = json!({"summary": format!("A component of {node} is unwell")});
    alert["generatorURL"] =
        format!("http://prometheus.example:9090/graph?g0.expr={}&g0.tab=1", "max+by+%28node%29+".repeat(8)).into();
    alert
}

/// With no times, it ends the occurrence that is known.
pub fn resolve(node: &str, fault: &str) -> Value {
    json!({"status": "resolved", "labels": alert(node, fault)["labels"]})
}
