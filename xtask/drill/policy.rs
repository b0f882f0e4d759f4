//! The policies that the drills run under. Each change takes a `helm upgrade`, so drills share them.

use serde_json::{Value, json};

use crate::{bmc, hypervisor, stage::NODE};

pub const CNI: &str = "CNIProblem";
pub const KUBELET: &str = "KubeletProblem";
pub const CRI: &str = "CRIProblem";
pub const KUBE_PROXY: &str = "KubeProxyProblem";
pub const POD_IDENTITY: &str = "PodIdentityAgentProblem";
pub const READONLY: &str = "ReadonlyFilesystemProblem";
pub const SYSTEMD: &str = "SystemdOfflineProblem";
pub const PLEG: &str = "KubeletNotReadyPLEG";
pub const UNREACHABLE: &str = "NodeUnreachable";
pub const REBOOT_REQUIRED: &str = "RebootRequired";

/// In seconds, under every policy but the defaults.
pub const RESTART_AFTER: u64 = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    /// The default thresholds, with reboots on.
    Defaults,
    /// Short thresholds, and a pool for each drill that needs something else.
    Quick,
    /// As `Quick`, with reboots off.
    RebootsOff,
    /// As `Quick`, with probes so far apart that an idle thread of the async runtime would end between two of them.
    SlowProbes,
}

impl Policy {
    /// The chart's `policy` value.
    pub fn values(self) -> Value {
        let mut policy = if self == Self::Defaults { defaults() } else { quick() };
        match self {
            Self::Defaults | Self::Quick => {}
            Self::RebootsOff => policy["reboot"]["enabled"] = json!(false),
            Self::SlowProbes => policy["probes"] = json!({"period": "12s", "timeout": "10s", "failures": 3}),
        }
        policy
    }
}

/// Lifts only the limits that would keep one node from taking every drill.
fn defaults() -> Value {
    json!({
        "startupGrace": "0s",
        "reboot": {"enabled": true, "cooldown": "1s"},
        "limits": {"rebootsPerNodePerDay": 100},
        "faults": {CNI: {"endpoints": ["http://127.0.0.1:7101/cgi-bin/healthz.sh"]}},
    })
}

fn quick() -> Value {
    let mut policy = defaults();
    for fault in [CNI, KUBELET, CRI, KUBE_PROXY, POD_IDENTITY] {
        policy["faults"][fault]["restartAfter"] = json!(format!("{RESTART_AFTER}s"));
    }
    for fault in [READONLY, SYSTEMD] {
        policy["faults"][fault]["rebootAfter"] = json!("20s");
    }
    // The alert can come half a minute before the kubelet tells the agent.
    policy["faults"][PLEG]["rebootAfter"] = json!("60s");
    policy["probes"] = json!({"period": "3s", "timeout": "10s", "failures": 2});
    policy["restart"] = json!({"attempts": 10});
    policy["drain"] = json!({"minTimeout": "15s", "maxTimeout": "15s"});
    // With less quiet time, a recovery would be inferred before the agent's pod has started again.
    policy["verify"] = json!({"stableFor": "10s", "quietFor": "60s"});
    let job = |name| json!({"namespace": "checks", "cronJob": name, "onNode": true});
    let webhook = json!({"url": format!("http://{}", hypervisor::ADDRESS)});
    let watches_docker = json!({READONLY: {"paths": ["/var/lib/kubelet", "/var/lib/docker"]}});
    let unreachable = json!({UNREACHABLE: {"enabled": true, "rebootAfter": "40s"}});
    policy["providers"]["redfish"] =
        json!({"nodes": {NODE: format!("https://{}", bmc::ADDRESS)}, "caFile": "/etc/nodemend/redfish/ca.crt"});
    policy["pools"] = json!({
        "patched": {
            "reboot": {"whenRequired": {"enabled": true}},
            "hooks": {
                "beforeDrain": [{"name": "complain", "job": job("complain"), "onFailure": "continue"}],
                "beforeReturn": [{"name": "burn-in", "job": job("burn-in")}],
            },
        },
        "dry": {"dryRun": true},
        "alerted": {"faults": {POD_IDENTITY: {"restartAfter": "never", "rebootAfter": "20s"}}},
        "impatient": {"faults": {KUBELET: {"rebootAfter": "20s"}}, "restart": {"attempts": 1}},
        "doomed": {"faults": watches_docker, "verify": {"timeout": "3m"}},
        "reinstalled": {
            "faults": watches_docker,
            "verify": {"timeout": "3m"},
            "reset": {"enabled": true, "methods": ["webhook"], "webhook": webhook, "approval": false},
        },
        "virtual": {"faults": unreachable, "reboot": {"methods": ["agent", "webhook"], "webhook": webhook}},
        "metal": {"faults": unreachable, "powerCycle": {"enabled": true, "methods": ["redfish"], "fence": true}},
    });
    policy
}
