//! What the agent watches, and what it knows without watching.

use reqwest::Method;
use serde_json::json;
use testkit::{
    api::{HEALTHS, NODES, text},
    wait::wait_until,
};

use super::{FAILED, KUBELET, Rig};

/// The watches of single objects that the API server holds, without the controller's one on the `RepairCluster`.
async fn watches(rig: &Rig) -> u64 {
    let page = rig.lab.send(Method::GET, "/metrics", None).await.unwrap();
    let is_counted = |line: &&str| {
        line.starts_with("apiserver_longrunning_requests{")
            && line.contains(r#"scope="resource""#)
            && (line.contains("nodemend.io") || line.contains(r#"resource="nodes""#))
    };
    let counts = text(&page).lines().filter(is_counted).map(|line| line.rsplit(' ').next().unwrap().parse::<u64>());
    counts.map(Result::unwrap).sum::<u64>() - 1
}

async fn wait_watches(rig: &Rig, wanted: u64) {
    wait_until(&format!("the agent to hold {wanted} watches"), async || watches(rig).await == wanted).await;
}

async fn last_woken(rig: &Rig) -> serde_json::Value {
    rig.lab.get(HEALTHS, "worker").await["metadata"]["annotations"]["nodemend.io/reread"].take()
}

#[tokio::test]
async fn a_healthy_agent_holds_one_watch_and_obeys_a_pause_that_nobody_told_it_of() {
    let mut rig = Rig::start(json!({"reboot": {"enabled": false}})).await;
    wait_watches(&rig, 1).await;
    rig.lab.controller.terminate().await;
    rig.lab.nodemend("pause --pool a").await;
    rig.host.state().units.insert("kubelet.service".into(), FAILED);
    rig.wait_probe(KUBELET, "Faulty").await;
    rig.lab.controller.start().await;
    wait_watches(&rig, 4).await;
    rig.lab.wait_reason("worker", "Paused").await;
    rig.wait_rounds(10).await;
    assert!(rig.host.state().acts.is_empty());

    rig.lab.nodemend("resume --pool a").await;
    rig.lab.wait_repair("worker", "Succeeded").await;
    wait_watches(&rig, 1).await;
}

#[tokio::test]
async fn a_pause_or_a_cordon_from_before_the_api_server_went_away_holds_a_restart() {
    for is_cordon in [false, true] {
        let mut rig = Rig::start(json!({"reboot": {"enabled": false}})).await;
        wait_watches(&rig, 1).await;
        wait_until("the agent to be known", async || last_woken(&rig).await.is_string()).await;
        let before = last_woken(&rig).await;
        if is_cordon {
            rig.lab.patch(NODES, "worker", json!({"spec": {"unschedulable": true}})).await;
        } else {
            rig.lab.nodemend("pause").await;
        }
        wait_until("the agent to be woken", async || last_woken(&rig).await != before).await;
        rig.wait_rounds(10).await;
        rig.lab.cluster.stop_api_server();
        rig.host.state().units.insert("kubelet.service".into(), FAILED);
        // This is several times `restartAfter`.
        rig.wait_asked("kube-proxy", 25).await;
        assert!(rig.host.state().acts.is_empty());
    }
}

#[tokio::test]
async fn an_agent_goes_on_after_etcd_is_restored_from_a_backup() {
    let mut rig = Rig::start(json!({"reboot": {"enabled": false}})).await;
    let backup = rig.lab.cluster.back_up_etcd().await;
    for round in 0..300 {
        rig.lab.patch(HEALTHS, "worker", json!({"metadata": {"labels": {"round": round.to_string()}}})).await;
    }
    rig.lab.nodemend("pause --node worker").await;
    rig.host.state().units.insert("kubelet.service".into(), FAILED);
    rig.lab.wait_reason("worker", "Paused").await;
    rig.lab.cluster.restore_etcd(&backup).await;
    rig.lab.wait_repair("worker", "Succeeded").await;
}
