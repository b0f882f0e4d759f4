//! Two controller replicas.

use serde_json::json;

use crate::{
    READ_ONLY,
    lab::{Lab, alerts::Alerts, controller::Controller},
};

#[tokio::test]
async fn follower_takes_alerts_vouches_for_them_and_finishes_the_repair_when_the_leader_stops() {
    // By the threshold the stored alert is stale, and only the follower has heard it since.
    let mut lab = Lab::start(json!({"alerts": {"freshFor": "6s"}, "faults": {READ_ONLY: {"rebootAfter": "8s"}}})).await;
    lab.controller.wait_metric("nodemend_leader", &[], 1).await;
    let mut follower = Controller::new(lab.cluster.dir(), &lab.cluster.kubeconfig, &lab.policy.path);
    follower.start().await;
    lab.alerts = Alerts::new(&follower);
    lab.fleet.add("worker", "a").await.hold_boot();

    lab.break_disk("worker").await;
    lab.wait_reboot("worker").await;
    assert_eq!(follower.metric("nodemend_faults_open", &[]).await, None);
    assert!(lab.controller.terminate().await.success());
    follower.wait_metric("nodemend_leader", &[], 1).await;
    lab.finish_repair("worker", READ_ONLY).await;
    assert_eq!(lab.machine("worker").reboots(), 1);
}
