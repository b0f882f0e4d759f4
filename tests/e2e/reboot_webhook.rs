//! The request that orders a reboot, and what its reply leads to.

use serde_json::json;
use testkit::{
    Lab,
    api::{NODES, text},
    rebooter::Reply,
};

use crate::READ_ONLY;

#[tokio::test]
async fn request_names_the_machine_and_comes_again_unchanged_after_a_5xx() {
    let lab = Lab::start(json!({})).await;
    lab.fleet.add("worker", "a").await;
    let node = lab.get(NODES, "worker").await;
    lab.rebooter.script([Reply { status: 503, reboots: false }]);

    lab.break_disk("worker").await;
    lab.finish_repair("worker", READ_ONLY).await;
    let calls = lab.rebooter.calls();
    let [first, second] = calls.as_slice() else {
        panic!("expected two calls: {calls:#?}");
    };
    assert_eq!(first, second);
    assert_eq!(first.authorization, Some(format!("Bearer {}", lab.rebooter.token)));
    let want = json!({
        "id": first.key.as_ref().expect("an Idempotency-Key"),
        "action": "reboot",
        "node": "worker",
        "nodeUid": node["metadata"]["uid"],
        "providerId": "lab://worker",
        "bootId": node["status"]["nodeInfo"]["bootID"],
        "pool": "a",
        "fault": READ_ONLY,
    });
    assert_eq!(first.body, want);
}

#[tokio::test]
async fn refusal_fails_the_repair_with_its_cause() {
    let lab = Lab::start(json!({})).await;
    lab.fleet.add("worker", "a").await;
    lab.rebooter.script([Reply { status: 403, reboots: false }]);

    lab.break_disk("worker").await;
    let repair = lab.wait_repair("worker", "Failed").await;
    let message = text(&repair["status"]["message"]);
    assert!(message.contains("403"), "{message}");
    assert_eq!(lab.rebooter.calls().len(), 1);
}
