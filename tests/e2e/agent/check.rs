//! `nodemend check`, on a machine of fakes.

use std::fs;

use serde_json::json;
use testkit::process::{self, nodemend};

use super::FAILED;
use super::host::Host;
use super::systemd::Socket;

/// The exit code and the output, with the policy where a running agent leaves it.
async fn check(host: &Host) -> (Option<i32>, String) {
    fs::create_dir_all(host.file("run/nodemend")).unwrap();
    fs::write(host.file("run/nodemend/policy.json"), host.policy.to_string()).unwrap();
    let mut check = nodemend();
    check.arg("check").arg("--host-root").arg(host.file(""));
    let output = process::run(check, "").await;
    let ports = regex::Regex::new(r"127\.0\.0\.1:\d+").unwrap();
    (output.status.code(), ports.replace_all(&String::from_utf8_lossy(&output.stdout), "HOST").into_owned())
}

#[tokio::test]
async fn check_prints_one_round_and_fails_only_for_a_fault() {
    let host = Host::start().await;
    host.state().hung.insert("kubelet");
    let want = "\
FAULT                      RESULT   DETAIL
CNIProblem                 Healthy  http://HOST/cilium-agent answers
CRIProblem                 Healthy  containerd.service is active (running), and unix:///run/containerd/containerd.sock answers
KubeProxyProblem           Healthy  container kube-system/kube-proxy is running, and http://HOST/kube-proxy answers
KubeletNotReadyPLEG        Healthy  the runtime lists its pods and containers
KubeletProblem             Unknown  kubelet.service is active (running), but its endpoint has never answered: http://HOST/kubelet: HTTP 503 Service Unavailable
PodIdentityAgentProblem    Unknown  not installed on this node
ReadonlyFilesystemProblem  Healthy  wrote in /var/lib/kubelet
SystemdOfflineProblem      Healthy  systemd answers

Nothing could be restarted for CNIProblem: it answers, but is none of faults.CNIProblem.units or .containers
";
    assert_eq!(check(&host).await, (Some(0), want.into()));
    host.state().units.insert("kubelet.service".into(), FAILED);
    let (code, table) = check(&host).await;
    assert!(code == Some(1) && table.contains("Faulty   kubelet.service is failed"), "{table}");
    host.state().units.insert("kubelet.service".into(), ["loaded", "activating", "start"]);
    let (code, table) = check(&host).await;
    assert!(code == Some(0) && table.contains("Starting  kubelet.service is activating"), "{table}");
}

#[tokio::test]
async fn check_says_when_systemd_refuses_the_agent() {
    let host = Host::start().await;
    host.state().bus = Socket::Refuses;
    host.state().private = Socket::Refuses;
    let (code, table) = check(&host).await;
    assert!(table.contains("SystemdOfflineProblem      Unknown  the agent cannot reach systemd"), "{table}");
    assert!(table.contains("Nothing could be restarted for KubeletProblem: systemd cannot be asked"), "{table}");
    assert_eq!(code, Some(0));
}

#[tokio::test]
async fn only_the_directories_in_use_are_written_in_unless_the_policy_names_others() {
    let mut host = Host::start().await;
    for runtime in ["containerd", "docker", "containers", "rancher"] {
        fs::create_dir(host.file("var/lib").join(runtime)).unwrap();
    }
    assert!(check(&host).await.1.contains("wrote in /var/lib/kubelet, /var/lib/containerd\n"));
    host.install_docker();
    assert!(check(&host).await.1.contains("wrote in /var/lib/kubelet, /var/lib/docker\n"));
    host.policy["faults"]["ReadonlyFilesystemProblem"] = json!({"paths": ["/var/lib/rancher"]});
    assert!(check(&host).await.1.contains("wrote in /var/lib/rancher\n"));
}
