//! Each request of the controller is in turn refused, throttled, hung, or answered with nonsense.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use futures::{StreamExt, future::join_all, stream};
use serde_json::json;
use testkit::{
    Lab,
    api::{NODES, PODS, items},
    net,
    objects::pod_on,
    process::run,
    proxy::{Fate, Proxy, Shown},
    wait::wait_until,
};

use crate::READ_ONLY;

/// Each node has a pool and a pod of its own name, so every request about it has that name in it.
async fn repair(lab: &Lab, node: &str) {
    lab.fleet.add(node, node).await;
    lab.run_pod(node, node, json!([])).await;
    let before = lab.get(NODES, node).await;
    lab.break_disk(node).await;
    lab.wait_reboot(node).await;
    lab.alerts.resolve(node, READ_ONLY).await;
    lab.wait_released(node).await;
    assert_eq!((lab.rebooter.requests(node), lab.phases(node).await), (1, vec!["Succeeded".into()]), "{node}");
    assert!(lab.pods_on(node).await.is_empty(), "{node}");
    lab.assert_restored(&before).await;
    lab.fleet.remove(node);
}

/// The nodes are named `turn-N-x`, and the Nth request about each meets the fate. So does the first request of each other
/// kind, such as the lists, the watches, the Lease and the cluster's slots.
async fn every_request_meets(fate: Fate) {
    let limits = json!({"concurrentReboots": 100, "breaker": {"nodes": 100}});
    let mut lab = Lab::start(json!({"limits": limits})).await;
    let proxy = Proxy::start(&lab.cluster).await;
    let (counts, others) = (Arc::new(Mutex::new(BTreeMap::<usize, usize>::new())), Mutex::new(BTreeSet::new()));
    let (seen, turn) = (counts.clone(), regex::Regex::new(r"turn-(\d+)-x").unwrap());
    proxy.set_rule_for_all(move |Shown { method, path, body }| {
        let is_shared = path.contains("/repairclusters") || path.contains("continue=");
        let is_chosen = match turn.captures(path).or(turn.captures(body)).filter(|_| !is_shared) {
            Some(found) => {
                let (turn, mut seen) = (found[1].parse().unwrap(), seen.lock().unwrap());
                *seen.entry(turn).and_modify(|count| *count += 1).or_insert(1) == turn
            }
            None => {
                let kind = (method.clone(), path.split('?').next().unwrap().to_owned(), path.contains("watch=true"));
                others.lock().unwrap().insert(kind)
            }
        };
        if is_chosen { fate } else { Fate::Pass }
    });
    lab.controller.terminate().await;
    lab.controller.kubeconfig.clone_from(&proxy.kubeconfig);
    lab.controller.start().await;

    repair(&lab, "turn-0-x").await;
    let requests = counts.lock().unwrap()[&0];
    assert!(requests > 25, "a repair has more requests than {requests}");
    let turns = (1..=requests).filter(|turn| (turn + fate as usize).is_multiple_of(testkit::one_in()));
    let nodes: Vec<_> = turns.map(|turn| format!("turn-{turn}-x")).collect();
    stream::iter(&nodes).for_each_concurrent(10, |node| repair(&lab, node)).await;
    lab.controller.wait_metric("nodemend_problems", &[], 0).await;
}

#[tokio::test]
async fn any_one_request_may_be_refused() {
    every_request_meets(Fate::Refuse).await;
}

#[tokio::test]
async fn any_one_request_may_be_throttled() {
    every_request_meets(Fate::Throttle).await;
}

#[tokio::test]
async fn any_one_request_may_hang() {
    every_request_meets(Fate::Hold).await;
}

#[tokio::test]
async fn any_one_request_may_be_answered_with_nonsense() {
    every_request_meets(Fate::Nonsense).await;
}

#[tokio::test]
async fn a_controller_whose_lists_hang_says_so_and_gives_up_the_lead() {
    let mut lab = Lab::start(json!({})).await;
    lab.fleet.add("worker", "a").await;
    let proxy = lab.insert_proxy().await;
    lab.controller.wait_metric("nodemend_leader", &[], 1).await;
    proxy.set_rule_for_all(|shown| if shown.path.starts_with("/api/v1/nodes?") { Fate::Hold } else { Fate::Pass });
    // A new policy makes it list the Nodes again.
    lab.policy.change(json!({"history": {"keep": "9d"}}));

    lab.controller.wait_metric("nodemend_leader", &[], 0).await;
    assert_eq!(net::fetch(&lab.controller.url("/readyz")).await, None);
    assert_eq!(lab.controller.metric("nodemend_problems", &[("kind", "watch")]).await, Some(1.0));
    let words = "cannot read the nodes: ServiceError: no answer from the API server";
    assert!(lab.nodemend("explain worker").await.contains(words));
    assert!(String::from_utf8(run(lab.command("doctor"), "").await.stdout).unwrap().contains(words));

    let mut other = lab.replica();
    other.start().await;
    other.wait_metric("nodemend_leader", &[], 1).await;
    wait_until("the problem to be withdrawn", async || !lab.nodemend("status").await.contains(words)).await;
    proxy.release();
    wait_until("it to be ready again", async || net::fetch(&lab.controller.url("/readyz")).await.is_some()).await;
    lab.break_disk("worker").await;
    lab.finish_repair("worker", READ_ONLY).await;
}

#[tokio::test]
async fn a_controller_whose_watches_open_and_then_hang_gives_up_the_lead() {
    let mut lab = Lab::start(json!({})).await;
    let proxy = Proxy::start(&lab.cluster).await;
    let is_node_watch = |path: &str| path.starts_with("/api/v1/nodes?") && path.contains("watch=true");
    proxy.set_rule_for_all(move |shown| if is_node_watch(shown.path) { Fate::Silence } else { Fate::Pass });
    lab.controller.kubeconfig.clone_from(&proxy.kubeconfig);
    lab.set_env([]).await;
    lab.controller.wait_metric("nodemend_leader", &[], 0).await;
    proxy.release();
    lab.controller.wait_metric("nodemend_leader", &[], 1).await;
}

#[tokio::test]
async fn after_etcd_is_restored_from_a_backup_everything_is_read_afresh() {
    let mut lab = Lab::start(json!({"reboot": {"cooldown": "0s"}})).await;
    lab.fleet.add("worker", "a").await;
    lab.fleet.add("other", "b").await;
    let backup = lab.cluster.back_up_etcd().await;
    for round in 0..500 {
        lab.patch(NODES, "worker", json!({"metadata": {"labels": {"round": round.to_string()}}})).await;
    }
    lab.hold_drain("other").await;
    lab.break_disk("other").await;
    lab.wait_events("other", &["Marked"]).await;
    lab.controller.wait_metric("nodemend_nodes_marked", &[], 1).await;
    lab.cluster.restore_etcd(&backup).await;

    lab.break_disk("worker").await;
    for node in ["worker", "other"] {
        lab.finish_repair(node, READ_ONLY).await;
        assert_eq!(lab.rebooter.requests(node), 1);
    }
    lab.controller.wait_metric("nodemend_nodes_marked", &[], 0).await;
}

#[tokio::test]
async fn five_nodes_with_250_pods_each_drain_through_few_connections() {
    let lab = Lab::start(json!({"limits": {"concurrentReboots": 5, "breaker": {"nodes": 100}}})).await;
    let nodes = ["a", "b", "c", "d", "e"];
    // These have no kubelet, so a pod with no grace period goes as it is evicted.
    join_all(nodes.map(async |node| {
        let metadata = json!({"name": node, "labels": {"nodemend.io/pool": node}});
        lab.create(NODES, json!({"metadata": metadata, "status": {"nodeInfo": {"bootID": "boot"}}})).await;
        for index in 0..250 {
            let mut pod = pod_on(node, &format!("{node}{index}"));
            pod["spec"]["terminationGracePeriodSeconds"] = 0.into();
            lab.create(PODS, pod).await;
        }
    }))
    .await;
    join_all(nodes.map(|node| lab.alerts.fire(node, READ_ONLY))).await;
    let mut most = 0;
    wait_until("the pods to be evicted", async || {
        most = most.max(std::fs::read_dir(format!("/proc/{}/fd", lab.controller.pid())).unwrap().count());
        items(&lab.get(PODS, "?limit=1").await["items"]).is_empty()
    })
    .await;
    assert!(most < 150, "{most} descriptors");
}
