//! The built agent and controller on a real API server. The machine under the agent is made of fakes.

mod check;
mod host;
mod no_harm;
mod policy;
mod runtime;
mod systemd;
mod watches;

use std::{fs, path::PathBuf};

use serde_json::{Value, json};
use testkit::{
    Lab,
    api::{HEALTHS, items, text},
    net::{self, Port},
    process::{self, Process, nodemend},
    wait::{wait_for, wait_until},
};

use self::host::Host;
use crate::READ_ONLY;

const KUBELET: &str = "KubeletProblem";
const KUBE_PROXY: &str = "KubeProxyProblem";
const SYSTEMD: &str = "SystemdOfflineProblem";
const FAILED: [&str; 3] = ["loaded", "failed", "failed"];

/// A lab with one node, `worker`, and its agent, which has only the rights that the chart gives it.
struct Rig {
    agent: Option<Process>,
    /// The agent's own policy file. Without one it follows the controller, as in the chart.
    config: Option<PathBuf>,
    kubeconfig: PathBuf,
    port: Port,
    host: Host,
    lab: Lab,
}

impl Rig {
    async fn start(policy: Value) -> Self {
        let rig = Self::on(Host::start().await, policy).await;
        rig.wait_probe(KUBE_PROXY, "Healthy").await;
        rig
    }

    async fn on(host: Host, policy: Value) -> Self {
        let mut lab = Lab::start(host.policy.clone()).await;
        lab.policy.change(json!({"reboot": {"methods": ["agent"]}}));
        lab.policy.change(policy);
        // A controller that stops cleanly gives up its Lease, so the next one leads and publishes at once.
        lab.set_env([]).await;
        lab.fleet.add("worker", "a").await;
        wait_until("the agents' policy", async || {
            let cluster = lab.get("/apis/nodemend.io/v1alpha1/repairclusters", "cluster").await;
            let published = serde_json::from_str::<Value>(cluster["status"]["policy"].as_str().unwrap_or("null"));
            published.unwrap()["reboot"]["methods"] == json!(["agent"])
        })
        .await;
        let kubeconfig = crate::chart::agent_kubeconfig(&lab.cluster, "worker").await;
        let mut rig = Self { agent: None, config: None, kubeconfig, port: Port::reserve(), host, lab };
        rig.start_agent().await;
        rig
    }

    /// Starts the agent in the machine's present boot.
    async fn start_agent(&mut self) {
        let (_, boot_id) = wait_for("the machine to be up", async || self.lab.machine("worker").running()).await;
        fs::write(self.host.file("proc/sys/kernel/random/boot_id"), boot_id).unwrap();
        let mut agent = nodemend();
        agent.args(["agent", "--node=worker", &format!("--listen={}", self.port.addr)]);
        agent.arg("--kubeconfig").arg(&self.kubeconfig);
        if let Some(file) = &self.config {
            agent.arg("--config").arg(file);
        }
        self.agent =
            Some(Process::spawn(agent.arg("--host-root").arg(self.host.file("")), self.host.file("agent.log")));
    }

    async fn probe(&self, fault: &str) -> Value {
        let health = self.lab.get(HEALTHS, "worker").await;
        items(&health["status"]["probes"]).iter().find(|probe| probe["fault"] == fault).cloned().unwrap_or_default()
    }

    async fn wait_probe(&self, fault: &str, state: &str) {
        let what = format!("the probe for {fault} to be {state}");
        wait_until(&what, async || self.probe(fault).await["state"] == state).await;
    }

    async fn wait_asked(&self, component: &str, times: usize) {
        let target = self.host.state().times_asked(component) + times;
        wait_until("more probes", async || self.host.state().times_asked(component) >= target).await;
    }

    async fn wait_rounds(&self, rounds: usize) {
        self.wait_asked("kubelet", rounds).await;
    }

    async fn wait_log(&self, words: &str) {
        wait_until(&format!("the agent to log {words}"), async || self.host.read("agent.log").contains(words)).await;
    }

    async fn wait_sysrq(&self) {
        wait_until("a reboot by sysrq", async || self.host.read("proc/sysrq-trigger") == "sub").await;
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the agent's log\n{}", self.host.read("agent.log"));
        }
    }
}

#[tokio::test]
async fn failed_unit_and_hung_container_are_restarted_and_recorded_and_then_nothing_is_written() {
    let rig = Rig::start(json!({"reboot": {"enabled": false}})).await;
    rig.host.state().journal = "Started kubelet.service.\nfailed to load kubelet config file\n".into();
    rig.host.state().units.insert("kubelet.service".into(), FAILED);
    let repair = rig.lab.wait_repair("worker", "Succeeded").await;
    assert_eq!((text(&repair["spec"]["action"]), text(&repair["spec"]["fault"])), ("Restart", KUBELET));
    assert_eq!(
        repair["status"]["evidence"],
        json!([
            "KubeletProblem: kubelet.service is failed (failed)",
            "kernel: [12] disk on fire",
            "journal: Started kubelet.service.",
            "journal: failed to load kubelet config file"
        ])
    );

    rig.host.state().hung.insert("kube-proxy");
    let healed = [("action", "restart"), ("outcome", "succeeded")];
    rig.lab.controller.wait_metric("nodemend_repairs_total", &healed, 2).await;
    assert_eq!(
        rig.host.state().acts,
        ["ResetFailedUnit kubelet.service", "RestartUnit kubelet.service", "StopContainer kube-proxy"]
    );

    let settled = wait_for("the restarts to be acknowledged", async || {
        let health = rig.lab.get(HEALTHS, "worker").await;
        (health["status"]["restarts"].is_null() && health["spec"]["faults"].is_null()).then_some(health)
    })
    .await;
    rig.wait_rounds(10).await;
    assert_eq!(rig.lab.get(HEALTHS, "worker").await, settled);
    let metrics = net::fetch(&format!("{}/metrics", rig.port.url())).await.unwrap();
    assert!(metrics.contains("nodemend_agent_fault{fault=\"KubeletProblem\"} 0"), "{metrics}");
}

#[tokio::test]
async fn restart_that_does_not_heal_leads_down_the_ladder_to_a_verified_reboot() {
    let mut rig =
        Rig::start(json!({"restart": {"retryAfter": "2s", "attempts": 1}, "reboot": {"methodTimeout": "12s"}})).await;
    rig.host.state().hung.insert("kubelet");
    rig.wait_sysrq().await;
    // The fake logind accepts the first step and sysrq takes the last. The signal between them is refused, because PID 1
    // is not the fake host's, so only the drill can show that it reboots a machine.
    assert_eq!(rig.host.state().acts[1..], ["RestartUnit kubelet.service", "Reboot through logind"]);
    let log = rig.host.read("agent.log");
    let failures: Vec<_> = log.lines().filter(|line| line.contains("cannot reboot")).collect();
    let [failure] = failures[..] else { panic!("exactly one step should fail: {failures:?}") };
    assert!(failure.contains("by a signal to PID 1") && failure.contains("needs hostPID"), "{failure}");

    rig.agent = None;
    fs::remove_dir_all(rig.host.file("run/nodemend")).unwrap();
    rig.host.state().hung.clear();
    rig.lab.machine("worker").reboot();
    rig.start_agent().await;
    let repair = rig.lab.wait_repair("worker", "Succeeded").await;
    assert_eq!(repair["status"]["message"], "the node has recovered: the agent's probes pass");
    assert!(items(&repair["status"]["evidence"]).contains(&json!("kernel: [12] disk on fire")));
    let logs = items(&repair["status"]["logs"]).iter().map(|it| (text(&it["step"]), it["previousBoot"] == true));
    assert_eq!(Vec::from_iter(logs), [("reboot", false), ("reboot", true)]);
    let (plain, full) = (rig.lab.nodemend("explain worker").await, rig.lab.nodemend("explain worker --evidence").await);
    assert!(!plain.contains("disk on fire") && plain.contains("nodemend explain worker --evidence"), "{plain}");
    assert!(full.split_once("Before the reboot").unwrap().1.contains("kernel: [12] disk on fire"), "{full}");
    // The kernel log names each step before it is tried, whether or not it then works.
    let said = |how| {
        format!("<2>nodemend: rebooting this node {how}: {KUBELET} (NodeRepair {})", text(&repair["metadata"]["name"]))
    };
    let lines: Vec<_> = rig.host.read("dev/kmsg").lines().skip(1).map(String::from).collect();
    assert_eq!(lines, ["through systemd", "by a signal to PID 1", "by sysrq"].map(said));
}

#[tokio::test]
async fn frozen_systemd_is_a_fault_that_goes_straight_to_sysrq() {
    let rig = Rig::start(json!({"faults": {"SystemdOfflineProblem": {"rebootAfter": "1s"}}})).await;
    rig.host.state().systemd_frozen = true;
    rig.wait_sysrq().await;
    assert_eq!(rig.host.read("dev/kmsg").matches("nodemend:").count(), 1);
    let faults = rig.lab.faults("worker").await;
    assert_eq!(faults.iter().map(|fault| text(&fault["name"])).collect::<Vec<_>>(), ["SystemdOfflineProblem"]);
}

#[tokio::test]
async fn alert_is_disputed_by_a_passing_probe_and_a_masked_unit_is_left_alone() {
    let rig = Rig::start(json!({})).await;
    rig.lab.alerts.fire("worker", READ_ONLY).await;
    rig.lab.wait_reason("worker", "Disputed").await;
    rig.lab.alerts.resolve("worker", READ_ONLY).await;

    rig.host.state().units.insert("kubelet.service".into(), ["masked", "inactive", "dead"]);
    rig.wait_probe(KUBELET, "Unknown").await;
    rig.lab.alerts.fire("worker", KUBELET).await;
    rig.lab.wait_reason("worker", "Excluded").await;
    rig.wait_rounds(15).await;
    assert!(rig.lab.repairs("worker").await.is_empty() && rig.host.state().acts.is_empty());
}

#[tokio::test]
async fn a_paused_agent_restarts_nothing_until_it_is_resumed() {
    let rig = Rig::start(json!({"reboot": {"enabled": false}})).await;
    rig.lab.nodemend("pause").await;
    rig.wait_rounds(5).await;
    rig.host.state().units.insert("kubelet.service".into(), FAILED);
    rig.lab.wait_reason("worker", "Paused").await;
    rig.wait_rounds(10).await;
    assert!(rig.host.state().acts.is_empty());
    rig.lab.nodemend("resume").await;
    rig.lab.wait_repair("worker", "Succeeded").await;
}

#[tokio::test]
async fn restart_goes_ahead_without_the_api_server_and_is_recorded_later() {
    let mut rig = Rig::start(json!({"reboot": {"enabled": false}})).await;
    rig.lab.cluster.stop_api_server();
    rig.host.state().units.insert("kubelet.service".into(), FAILED);
    wait_until("the restart", async || rig.host.state().acts.len() == 2).await;
    rig.lab.cluster.start_api_server().await;
    rig.lab.wait_repair("worker", "Succeeded").await;
}

#[tokio::test]
async fn write_stuck_on_a_dead_disk_is_a_fault_that_holds_one_thread_and_no_other_probe() {
    let rig = Rig::start(json!({"reboot": {"enabled": false}, "probes": {"timeout": "500ms"}})).await;
    // Opening a pipe that nobody reads blocks, as a dead disk does.
    let mut mkfifo = std::process::Command::new("mkfifo");
    mkfifo.arg(rig.host.file("pipe"));
    process::stdout_of(mkfifo, "").await;
    fs::rename(rig.host.file("pipe"), rig.host.file("data/kubelet/.nodemend-probe")).unwrap();
    rig.wait_probe(READ_ONLY, "Faulty").await;
    let threads = || fs::read_dir(format!("/proc/{}/task", rig.agent.as_ref().unwrap().id())).unwrap().count();
    let before = threads();
    // That is sixteen timeouts of the disk's probe, each of which would leave a thread behind.
    rig.wait_rounds(40).await;
    assert!(threads() < before + 4, "{} threads, from {before}", threads());
}
