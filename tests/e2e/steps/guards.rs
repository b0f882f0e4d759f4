//! A repair that goes through its steps on a real API server.

use nodemend::model::SEND_WITHIN;
use serde_json::json;
use testkit::{
    Lab,
    api::{NODES, REQUESTS, name, text},
    jobs,
    machine::Condition,
    objects::request,
    proxy::Fate,
    wait::wait_until,
};

use crate::READ_ONLY;

#[tokio::test]
async fn a_reset_follows_a_failed_reboot_once_the_loss_of_a_local_volume_is_approved() {
    let mut lab = Lab::start(json!({"verify": {"timeout": "8s"}})).await;
    lab.policy.change(json!({"reset": lab.by_webhook()}));
    lab.set_env([]).await;
    let machine = lab.fleet.add("worker", "a").await;
    let before = lab.get(NODES, "worker").await;
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["worker"]});
    let spec = json!({
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
    });
    lab.create("/api/v1/persistentvolumes", json!({"metadata": {"name": "pv-db"}, "spec": spec})).await;
    machine.set(Condition::BadDisk);
    lab.alerts.fire("worker", READ_ONLY).await;

    let waiting = lab.wait_reason("worker", "AwaitingApproval").await;
    assert!(text(&waiting["message"]).contains("it would destroy the local volumes pv-db"), "{waiting}");
    lab.controller.wait_metric("nodemend_node_repair", &[("action", "reset"), ("phase", "AwaitingApproval")], 1).await;
    assert!(lab.nodemend("explain worker").await.contains("a reset, once you run `nodemend approve worker`"));
    assert_eq!(lab.rebooter.requests("worker"), 1);

    assert!(lab.nodemend("approve worker").await.contains("approved one reset of worker"));
    wait_until("the reset", async || machine.reboots() == 2).await;
    lab.alerts.resolve("worker", READ_ONLY).await;
    let repair = lab.wait_repair("worker", "Succeeded").await;
    lab.wait_released("worker").await;
    lab.assert_restored(&before).await;
    let calls = lab.rebooter.calls().into_iter().map(|call| json!([call.key, call.body["id"], call.body["action"]]));
    let (id, reset) = (name(&repair), format!("{}-reset", name(&repair)));
    assert_eq!(Vec::from_iter(calls), [json!([id, id, "reboot"]), json!([reset, reset, "reset"])]);
    assert_eq!(
        (&repair["spec"]["lastAction"], &lab.pool("a").await["rebuilds"][0]["key"]),
        (&json!("Reset"), &json!(reset))
    );
    lab.controller.wait_metric("nodemend_repairs_total", &[("action", "reset"), ("outcome", "succeeded")], 1).await;
}

#[tokio::test]
async fn a_job_that_fails_its_step_leaves_its_last_words() {
    let job = json!({"namespace": jobs::NAMESPACE, "cronJob": "fails"});
    let mut lab = Lab::start(json!({"powerCycle": {"enabled": true, "methods": ["job"], "job": job}})).await;
    lab.cluster.start_controller_manager();
    lab.cluster.start_scheduler();
    lab.add_cron_jobs().await;
    lab.fleet.add("worker", "a").await;
    let other = lab.fleet.add("other", "b").await;
    lab.wait_known("a").await;
    lab.nodemend("request power-cycle worker").await;
    let repair = lab.wait_repair("worker", "Failed").await;
    assert!(repair["status"]["evidence"].to_string().contains(jobs::LAST_WORDS), "{repair}");
    let [pod] = &other.jobs()[..] else { panic!("{:?}", other.jobs()) };
    assert!(pod["spec"]["containers"][0]["env"].to_string().contains(r#""NODEMEND_ACTION","value":"powerCycle""#));
}

#[tokio::test]
async fn a_step_is_not_sent_by_a_controller_that_has_stalled_since_it_decided() {
    let mut lab = Lab::start(json!({})).await;
    lab.policy.change(json!({"reset": lab.by_webhook()}));
    let proxy = lab.insert_proxy().await;
    lab.fleet.add("worker", "a").await;
    lab.wait_known("a").await;
    proxy.set_rule_for_all(|shown| {
        let stores_the_intent = shown.path.contains("nodehealths") && shown.body.contains("ResetOrdered");
        if stores_the_intent { Fate::Hold } else { Fate::Pass }
    });
    lab.create(REQUESTS, request("wipe", json!({"action": "reset", "nodes": ["worker"]}))).await;
    proxy.wait_held().await;
    tokio::time::sleep(SEND_WITHIN.std()).await;
    proxy.release();

    lab.wait_reboot("worker").await;
    let repair = lab.wait_repair("worker", "Succeeded").await;
    assert_eq!((&repair["status"]["attempts"][0]["sends"], lab.rebooter.requests("worker")), (&json!(2), 1));
}
