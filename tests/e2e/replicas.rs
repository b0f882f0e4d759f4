//! Two controller replicas.

use std::time::Duration;

use serde_json::json;
use testkit::{
    Lab,
    alerts::{Alerts, alert},
};

use crate::READ_ONLY;

const FRESH_FOR: Duration = Duration::from_secs(6);

#[tokio::test]
async fn follower_takes_alerts_vouches_for_them_and_finishes_the_repair_when_the_leader_stops() {
    let mut lab =
        Lab::start(json!({"alerts": {"freshFor": format!("{FRESH_FOR:?}")}, "reboot": {"enabled": false}})).await;
    lab.controller.wait_metric("nodemend_leader", &[], 1).await;
    let mut follower = lab.replica();
    follower.start().await;
    lab.alerts = Alerts::new(&follower);
    lab.fleet.add("worker", "a").await.hold_boot();

    // Reboots stay off until the stored alert is stale. From then on only the follower hears it.
    let firing = alert("worker", READ_ONLY);
    lab.alerts.send_once(&firing).await;
    tokio::time::sleep(FRESH_FOR).await;
    lab.policy.change(json!({"reboot": {"enabled": true}}));
    lab.wait_held_back("worker", "Unconfirmed").await;
    lab.alerts.keep_firing(firing).await;
    lab.wait_accepted("worker").await;
    assert_eq!(follower.metric("nodemend_faults_open", &[]).await, None);
    assert!(lab.controller.terminate().await.success());
    follower.wait_metric("nodemend_leader", &[], 1).await;
    lab.finish_repair("worker", READ_ONLY).await;
    assert_eq!(lab.rebooter.requests("worker"), 1);
}

/// A lab whose controller takes itself for the pod `leader` on the node `home`.
async fn controller_at_home() -> Lab {
    let mut lab = Lab::start(json!({})).await;
    lab.set_env([("POD_NAME", "leader".into())]).await;
    lab.fleet.add("home", "a").await;
    lab.run_pod("home", "leader", json!([])).await;
    lab.run_pod("home", "web", json!([])).await;
    lab
}

#[tokio::test]
async fn a_leader_hands_over_before_its_own_node_is_drained() {
    let lab = controller_at_home().await;
    let mut other = lab.replica();
    other.start().await;
    lab.break_disk("home").await;
    lab.finish_repair("home", READ_ONLY).await;
    assert_eq!(other.metric("nodemend_leader", &[]).await, Some(1.0));
    assert!(other.log().contains("RebootOrdered") && !lab.controller.log().contains("RebootOrdered"));
    assert!(lab.pods_on("home").await.is_empty());
}

#[tokio::test]
async fn a_sole_controller_spares_itself_and_finishes_after_the_reboot() {
    let mut lab = controller_at_home().await;
    lab.break_disk("home").await;
    lab.wait_reboot("home").await;
    lab.controller.kill();
    assert_eq!(lab.pods_on("home").await, ["leader"]);
    lab.controller.start().await;
    lab.finish_repair("home", READ_ONLY).await;
    assert_eq!(lab.rebooter.requests("home"), 1);
    assert!(lab.controller.terminate().await.success());
}
