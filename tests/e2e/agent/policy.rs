//! Where the agent's policy comes from, and what the controller knows of it.

use std::fs;

use reqwest::Method;
use serde_json::json;
use testkit::{api::text, objects::Marks, process, wait::wait_until};

use super::host::Host;
use super::systemd::Socket;
use super::{KUBELET, Rig};

const CLUSTER: &str = "/apis/nodemend.io/v1alpha1/repairclusters/cluster";

async fn wait_reboot(rig: &Rig) {
    wait_until("the reboot", async || rig.host.state().acts.iter().any(|act| act == "Reboot through logind")).await;
}

#[tokio::test]
async fn reboots_that_are_switched_on_reach_an_agent_that_has_no_file() {
    let restart = json!({"retryAfter": "1s", "attempts": 1});
    let mut rig = Rig::start(json!({"reboot": {"enabled": false}, "restart": restart})).await;
    rig.host.state().hung.insert("kubelet");
    rig.lab.wait_reason("worker", "RebootDisabled").await;
    rig.lab.policy.change(json!({"reboot": {"enabled": true}}));
    wait_reboot(&rig).await;
}

#[tokio::test]
async fn an_agent_with_a_file_of_its_own_follows_that_and_no_node_is_drained_for_an_order_that_it_would_refuse() {
    let mut rig = Rig::start(json!({"restart": {"retryAfter": "1s", "attempts": 1}})).await;
    let mut own = rig.host.policy.clone();
    own["startupGrace"] = json!("0s");
    own["faults"][KUBELET]["restartAfter"] = json!("1s");
    own["restart"] = json!({"retryAfter": "1s", "attempts": 1});
    own["ofALaterVersion"] = json!({"enabled": true});
    let file = rig.host.file("own.yaml");
    fs::write(&file, own.to_string()).unwrap();
    rig.agent = None;
    rig.config = Some(file.clone());
    rig.start_agent().await;
    rig.wait_log("ofALaterVersion").await;

    rig.host.state().hung.insert("kubelet");
    rig.lab.wait_reason("worker", "NoRebootMethod").await;
    let message = rig.lab.faults("worker").await[0]["message"].clone();
    assert!(text(&message).contains("the agent would refuse, as its policy has reboots off"), "{message}");
    assert_eq!(rig.lab.marks("worker").await, Marks::default());

    own["reboot"] = json!({"enabled": true});
    fs::write(&file, own.to_string()).unwrap();
    wait_reboot(&rig).await;
}

#[tokio::test]
async fn doctor_says_before_any_fault_what_a_confined_agent_cannot_do() {
    let host = Host::start().await;
    host.state().bus = Socket::Refuses;
    host.state().private = Socket::Refuses;
    fs::remove_file(host.file("proc/sysrq-trigger")).unwrap();
    let rig = Rig::on(host, json!({})).await;
    wait_until("doctor to name both", async || {
        let said = String::from_utf8(process::run(rig.lab.command("doctor"), "").await.stdout).unwrap();
        said.contains("the agent on worker cannot restart for KubeletProblem: systemd cannot be asked")
            && said.contains("the agent on worker cannot reboot: it cannot reach systemd")
    })
    .await;
}

/// The agents' policy chooses which units are restarted as root, so the right to pause must not be enough to write it.
#[tokio::test]
async fn only_the_controller_or_an_editor_of_the_policy_can_publish_one() {
    let rig = Rig::start(json!({})).await;
    let cluster = &rig.lab.cluster;
    cluster.kubectl(&["create", "clusterrole", "steer", "--verb=get,patch", "--resource=repairclusters"]).await;
    cluster.kubectl(&["create", "clusterrolebinding", "steer", "--clusterrole=steer", "--user=on-call"]).await;
    let patch = async |user: &str, patch: serde_json::Value| {
        let request = cluster.api.http.request(Method::PATCH, format!("{}{CLUSTER}?dryRun=All", cluster.api.url));
        let request = request.bearer_auth(&cluster.api.token).header("Impersonate-User", user);
        let request = request.header("Content-Type", "application/merge-patch+json").body(patch.to_string());
        request.send().await.unwrap().status().as_u16()
    };
    let policy = json!({"status": {"agentPolicy": r#"{"faults": {"Mine": {"units": ["sshd"]}}}"#}});
    wait_until("the right to pause", async || patch("on-call", json!({"spec": {"pause": {"by": "me"}}})).await == 200)
        .await;
    wait_until("the refusal", async || patch("on-call", policy.clone()).await == 403).await;
    assert_eq!(patch("system:serviceaccount:ops:nodemend-agent", policy.clone()).await, 403);
    assert_eq!(patch("system:serviceaccount:ops:nodemend", policy.clone()).await, 200);
    cluster.kubectl(&["create", "role", "edit", "-n=ops", "--verb=update", "--resource=configmaps"]).await;
    cluster.kubectl(&["create", "rolebinding", "edit", "-n=ops", "--role=edit", "--user=on-call"]).await;
    wait_until("an editor's right", async || patch("on-call", policy.clone()).await == 200).await;
}

#[tokio::test]
async fn the_file_of_when_required_leads_to_one_reboot_even_if_it_stays() {
    let mut rig =
        Rig::start(json!({"reboot": {"whenRequired": {"enabled": true, "file": "/patched"}, "cooldown": "1ms"}})).await;
    fs::write(rig.host.file("patched"), "").unwrap();
    wait_reboot(&rig).await;
    rig.agent = None;
    rig.lab.machine("worker").reboot();
    rig.start_agent().await;
    assert_eq!(rig.lab.wait_repair("worker", "Succeeded").await["spec"]["fault"], "RebootRequired");
    rig.lab.wait_released("worker").await;
    rig.lab.controller.wait_metric("nodemend_nodes_reboot_required", &[("pool", "a")], 1).await;
    assert!(rig.lab.nodemend("explain worker").await.contains("the file is still there after a reboot"));
    rig.wait_rounds(3).await;
    assert_eq!(rig.lab.phases("worker").await, ["Succeeded"]);
}
