//! The cluster changes behind the controller's back, or a request hangs.

use reqwest::Method;
use serde_json::json;
use testkit::{
    Lab,
    api::{NODES, PODS},
    objects::Marks,
    proxy::Fate,
    wait::wait_until,
};

use crate::READ_ONLY;

fn hold_evictions(path: &str) -> Fate {
    if path.contains("/eviction") { Fate::Hold } else { Fate::Pass }
}

#[tokio::test]
async fn a_pod_that_is_recreated_elsewhere_under_its_name_is_not_evicted() {
    let mut lab = Lab::start(json!({})).await;
    let proxy = lab.insert_proxy().await;
    lab.fleet.add("worker", "a").await;
    lab.fleet.add("spare", "a").await;
    lab.run_pod("worker", "db-0", json!([])).await;
    proxy.set_rule(hold_evictions);
    lab.break_disk("worker").await;
    proxy.wait_held().await;

    lab.send(Method::DELETE, &format!("{PODS}/db-0"), Some(json!({"gracePeriodSeconds": 0}))).await.unwrap();
    lab.run_pod("spare", "db-0", json!([])).await;
    proxy.release();
    lab.finish_repair("worker", READ_ONLY).await;
    let pod = lab.get(PODS, "db-0").await;
    assert!(pod["spec"]["nodeName"] == "spare" && pod["metadata"]["deletionTimestamp"].is_null(), "{pod}");
}

#[tokio::test]
async fn nothing_is_rebooted_while_the_watch_of_nodes_is_silent_and_it_is_restarted() {
    let mut lab = Lab::start(json!({})).await;
    let proxy = lab.insert_proxy().await;
    lab.fleet.add("worker", "a").await;
    lab.hold_drain("worker").await;
    lab.break_disk("worker").await;
    lab.wait_events("worker", &["Marked"]).await;

    proxy.freeze_watches(NODES);
    lab.patch(NODES, "worker", json!({"spec": {"unschedulable": false}})).await;
    lab.fleet.add("newcomer", "b").await;
    // The controller sees the drain end, but not the uncordon that came first.
    lab.delete(PODS, "worker").await;
    lab.wait_cancelled("worker", 0).await;
    wait_until("a new watch to show the new pool", async || lab.pool("b").await.is_object()).await;
}

#[tokio::test]
async fn a_drain_and_a_reboot_call_that_hang_delay_no_other_pool() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let mut lab = Lab::start(json!({"pools": {"b": {"reboot": {"webhook": {"url": url}}}}})).await;
    let proxy = lab.insert_proxy().await;
    for (node, pool) in [("draining", "a"), ("calling", "b"), ("quick", "c")] {
        lab.fleet.add(node, pool).await;
    }
    lab.run_pod("draining", "web", json!([])).await;
    proxy.set_rule(hold_evictions);
    lab.break_disk("draining").await;
    lab.break_disk("calling").await;
    proxy.wait_held().await;
    let _call = silent.accept().await.unwrap();

    lab.break_disk("quick").await;
    lab.finish_repair("quick", READ_ONLY).await;
    lab.wait_marks("quick", Marks::default()).await;
    assert_eq!(lab.repairs("draining").await[0]["status"]["phase"], "Draining");
    assert_eq!(lab.repairs("calling").await[0]["status"]["phase"], "Rebooting");
}
