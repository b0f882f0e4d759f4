//! A node that works, or a component that is not to blame, is left alone.

use serde_json::json;
use testkit::{
    api::{NODES, text},
    machine::Condition,
    wait::wait_until,
};

use super::host::{BUS_SOCKET, Host, PRIVATE_SOCKET};
use super::systemd::Socket;
use super::{FAILED, KUBE_PROXY, KUBELET, Rig, SYSTEMD};

const RESTARTED_KUBELET: [&str; 2] = ["ResetFailedUnit kubelet.service", "RestartUnit kubelet.service"];

#[tokio::test]
async fn with_the_bus_stopped_there_is_no_fault_and_restarts_and_reboots_go_through_the_private_socket() {
    let rig = Rig::start(json!({"restart": {"retryAfter": "1s"}})).await;
    rig.host.close(BUS_SOCKET);
    rig.wait_rounds(15).await;
    assert_eq!(rig.probe(SYSTEMD).await["state"], "Healthy");
    rig.host.state().hung.insert("kubelet");
    wait_until("the orderly reboot", async || rig.host.state().acts.iter().any(|act| act == "StartUnit reboot.target"))
        .await;
    assert_eq!(rig.host.state().acts[..2], RESTARTED_KUBELET);
    assert_eq!(rig.host.read("proc/sysrq-trigger"), "");
}

#[tokio::test]
async fn only_a_sign_from_systemd_itself_is_a_fault() {
    let rig = Rig::start(json!({"reboot": {"enabled": false}})).await;
    rig.host.state().bus = Socket::Hangs;
    rig.host.state().private = Socket::Refuses;
    rig.wait_probe(SYSTEMD, "Unknown").await;
    // A systemd that has crashed closes its socket.
    rig.host.close(BUS_SOCKET);
    rig.host.close(PRIVATE_SOCKET);
    rig.wait_probe(SYSTEMD, "Faulty").await;
}

#[tokio::test]
async fn a_container_is_not_stopped_while_the_api_server_or_the_kubelet_is_away() {
    let policy = json!({"reboot": {"enabled": false}, "faults": {KUBELET: {"restartAfter": "never"}}});
    let mut rig = Rig::start(policy).await;
    rig.lab.cluster.stop_api_server();
    rig.host.state().hung.insert("kube-proxy");
    rig.wait_log("not judged while the API server is away").await;
    rig.wait_asked("kube-proxy", 20).await;
    assert_eq!(rig.host.state().acts, [""; 0]);

    rig.host.state().units.insert("kubelet.service".into(), FAILED);
    rig.lab.cluster.start_api_server().await;
    rig.wait_probe(KUBELET, "Faulty").await;
    rig.wait_asked("kube-proxy", 20).await;
    assert_eq!(rig.probe(KUBE_PROXY).await["state"], "Unknown");
    assert_eq!(rig.host.state().acts, [""; 0]);

    rig.host.state().start("kubelet.service");
    rig.lab.wait_repair("worker", "Succeeded").await;
    assert_eq!(rig.host.state().acts, ["StopContainer kube-proxy"]);
}

#[tokio::test]
async fn cilium_is_asked_and_borne_with_as_by_its_own_liveness_probe() {
    let host = Host::start().await;
    host.state().container = "cilium-agent";
    let rig = Rig::on(host, json!({})).await;
    rig.wait_probe("CNIProblem", "Healthy").await;
    assert_eq!(rig.host.state().asked["cilium-agent"].1["require-k8s-connectivity"], "false");
    rig.host.state().hung.insert("cilium-agent");
    rig.wait_asked("cilium-agent", 20).await;
    assert_eq!(rig.probe("CNIProblem").await["state"], "Healthy");
    assert_eq!(rig.host.state().acts, [""; 0]);
}

#[tokio::test]
async fn a_new_container_gets_time_to_start_and_its_endpoint_is_learned_again() {
    let host = Host::start().await;
    let endpoints = [host.port("kube-proxy"), host.port("moved")];
    host.state().hung.insert("moved");
    let mut rig = Rig::on(host, json!({"faults": {KUBE_PROXY: {"endpoints": endpoints}}})).await;
    rig.wait_probe(KUBE_PROXY, "Healthy").await;
    {
        let mut state = rig.host.state();
        state.replace_container();
        state.hung.insert("kube-proxy");
    }
    rig.wait_probe(KUBE_PROXY, "Unknown").await;
    assert!(text(&rig.probe(KUBE_PROXY).await["message"]).contains("is still starting"));
    rig.wait_asked("kube-proxy", 20).await;

    // Past its time, a container that has never answered is still no fault.
    rig.lab.policy.change(json!({"faults": {KUBE_PROXY: {"startTimeout": "1s"}}}));
    rig.wait_log("policy reloaded").await;
    rig.wait_asked("kube-proxy", 20).await;
    assert_eq!(rig.probe(KUBE_PROXY).await["state"], "Unknown");
    rig.host.state().hung.remove("moved");
    rig.wait_probe(KUBE_PROXY, "Healthy").await;
    assert_eq!(rig.host.state().acts, [""; 0]);
}

#[tokio::test]
async fn a_unit_that_a_person_has_just_started_is_not_restarted_for_an_alert_that_still_fires() {
    let rig = Rig::start(json!({"reboot": {"enabled": false}, "faults": {KUBELET: {"startTimeout": "1h"}}})).await;
    rig.host.state().units.insert("kubelet.service".into(), ["masked", "inactive", "dead"]);
    rig.wait_probe(KUBELET, "Unknown").await;
    rig.lab.alerts.fire("worker", KUBELET).await;
    rig.lab.wait_reason("worker", "Excluded").await;
    rig.host.state().hung.insert("kubelet");
    rig.host.state().start("kubelet.service");
    rig.lab.wait_reason("worker", "RestartPending").await;
    rig.wait_rounds(20).await;
    rig.host.state().hung.clear();
    rig.lab.wait_reason("worker", "Disputed").await;
    assert_eq!(rig.host.state().acts, [""; 0]);
}

#[tokio::test]
async fn under_docker_the_unit_that_hangs_is_the_one_restarted() {
    for (hung, unit) in [(&["runtime"][..], "cri-docker.service"), (&["runtime", "docker"], "docker.service")] {
        let mut host = Host::start().await;
        host.install_docker();
        let faults = json!({"CRIProblem": {"restartAfter": "1s", "startTimeout": "0s"}});
        let rig = Rig::on(host, json!({"probes": {"timeout": "2s"}, "faults": faults})).await;
        rig.wait_probe("CRIProblem", "Healthy").await;
        rig.host.state().hung.extend(hung);
        wait_until("a restart", async || rig.host.state().acts.len() >= 2).await;
        assert_eq!(rig.host.state().acts[1], format!("RestartUnit {unit}"));
    }
}

#[tokio::test]
async fn a_restart_is_called_off_if_the_unit_has_been_started_since_its_probe() {
    let rig = Rig::start(json!({"reboot": {"enabled": false}})).await;
    rig.host.state().started_meanwhile = Some("kubelet.service");
    rig.host.state().units.insert("kubelet.service".into(), FAILED);
    let record = rig.lab.wait_repair("worker", "Skipped").await;
    assert_eq!(record["status"]["message"], "did not restart kubelet.service; it has just been started");
    assert_eq!(rig.host.state().acts, [""; 0]);
}

#[tokio::test]
async fn a_new_kubelet_that_never_answers_is_restarted_only_if_its_node_is_not_ready() {
    let rig = Rig::start(json!({"reboot": {"enabled": false}})).await;
    {
        let mut state = rig.host.state();
        state.start("kubelet.service");
        state.hung.insert("kubelet");
    }
    let never_answered = async || text(&rig.probe(KUBELET).await["message"]).contains("has never answered");
    rig.wait_probe(KUBELET, "Unknown").await;
    wait_until("the start to have had its time", never_answered).await;
    rig.wait_rounds(20).await;
    assert_eq!(rig.host.state().acts, [""; 0]);

    rig.lab.machine("worker").set(Condition::KubeletDown);
    let silent = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    wait_until("the restart", async || {
        // A last heartbeat may still be on its way.
        rig.lab.patch(NODES, "worker/status", silent.clone()).await;
        rig.host.state().acts == RESTARTED_KUBELET
    })
    .await;
}
