use std::sync::{Arc, Mutex};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use serde_json::json;
use testkit::{
    Lab,
    api::{Api, REPAIRS, text},
    net,
};

use super::ec2::Ec2;
use crate::READ_ONLY;

const THROTTLED: &str = "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>";
const INTERNAL: &str = "<Response><Errors><Error><Code>InternalError</Code></Error></Errors></Response>";

#[tokio::test]
async fn an_ec2_instance_is_rebooted_once_the_keys_are_right_and_each_failure_names_its_cause() {
    let mut lab = Lab::start(json!({"limits": {"breaker": {"nodes": 100}, "concurrentReboots": 100}})).await;
    let (ec2, file) = (Ec2::start(lab.cluster.dir()).await, lab.cluster.dir().join("credentials"));
    for (node, canned) in [
        ("worker", vec![(503, THROTTLED)]),
        ("throttled", vec![(503, THROTTLED); 50]),
        ("erring", vec![(500, INTERNAL)]),
        ("garbled", vec![(200, "<html>")]),
        ("terminated", vec![]),
    ] {
        let id = ec2.run_instance(node == "terminated").await;
        let machine = lab.fleet.add_instance(node, node, &format!("aws:///eu-west-1a/{id}")).await;
        ec2.instances.lock().unwrap().insert(id, (machine, canned.into()));
    }
    lab.fleet.add_instance("unknown", "unknown", "aws:///eu-west-1a/i-0123456789abcdef0").await;
    let reader = ec2.user("reader", &["ec2:DescribeInstances"]).await;
    let mender = ec2.user("mender", &["ec2:DescribeInstances", "ec2:RebootInstances"]).await;
    ec2.enforce().await;
    let use_keys = |access: &str, secret: &str| {
        std::fs::write(&file, format!("[default]\naws_access_key_id = {access}\naws_secret_access_key = {secret}\n"))
            .unwrap();
    };
    use_keys(&mender[0], "wrong-secret-key");
    lab.policy.change(json!({"reboot": {"methods": ["aws"], "aws": {"endpoint": ec2.url}}}));
    lab.set_env([("AWS_SHARED_CREDENTIALS_FILE", file.display().to_string())]).await;

    lab.break_disk("worker").await;
    lab.wait_no_method("worker", "the keys are wrong").await;
    use_keys(&reader[0], &reader[1]);
    lab.wait_no_method("worker", "lacks the permission ec2:RebootInstances").await;
    use_keys(&mender[0], &mender[1]);
    let attempt = &lab.finish_repair("worker", READ_ONLY).await["status"]["attempts"][0];
    assert!(attempt["sends"] == 2 && text(&attempt["instance"]).starts_with("i-") && attempt["requestId"].is_string());
    assert_eq!(lab.machine("worker").reboots(), 1);

    for node in ["erring", "garbled", "throttled", "terminated", "unknown"] {
        lab.break_disk(node).await;
    }
    lab.wait_attempt("throttled", "being throttled").await;
    lab.wait_no_method("terminated", "is terminated").await;
    lab.wait_no_method("unknown", "unknown in this region").await;
    for (node, cause) in [("erring", "an error of its own"), ("garbled", "is not EC2's XML")] {
        let attempt = lab.wait_attempt(node, cause).await;
        assert!(attempt["outcome"] == "Unknown" && attempt["sends"] == 1, "{attempt}");
    }
    lab.assert_kept_secret(&[&mender[0], &mender[1], &reader[0], &reader[1], "wrong-secret-key"]).await;
}

#[derive(Clone, Copy)]
enum Mood {
    Refusing,
    /// It answers the lookups, which come before the repair, and never the request for the reboot.
    HangingInRepairs,
    Working,
}

/// A stand-in for the Pod Identity agent.
async fn pod_identity(State((mood, api)): State<(Arc<Mutex<Mood>>, Api)>, headers: HeaderMap) -> (StatusCode, String) {
    let mood = *mood.lock().unwrap();
    match mood {
        Mood::Refusing => (StatusCode::FORBIDDEN, format!("no association for {:?}", headers["authorization"])),
        Mood::HangingInRepairs if !api.list(REPAIRS).await.is_empty() => std::future::pending().await,
        Mood::HangingInRepairs | Mood::Working => {
            let keys = json!({"AccessKeyId": "POD", "SecretAccessKey": "pod-secret-key", "Token": "pod-session", "Expiration": "2999-01-01T00:00:00Z"});
            (StatusCode::OK, keys.to_string())
        }
    }
}

#[tokio::test]
async fn pod_identitys_refusal_is_reported_and_a_request_that_it_held_up_is_sent_later() {
    let mut lab = Lab::start(json!({})).await;
    let (ec2, mood) = (Ec2::start(lab.cluster.dir()).await, Arc::new(Mutex::new(Mood::Refusing)));
    let routes = Router::new().fallback(pod_identity).with_state((mood.clone(), lab.cluster.api.clone()));
    let (agent, _server) = net::serve(routes).await;
    let id = ec2.run_instance(false).await;
    let machine = lab.fleet.add_instance("worker", "a", &format!("aws:///eu-west-1a/{id}")).await;
    ec2.instances.lock().unwrap().insert(id, (machine, [].into()));
    lab.policy.change(json!({"reboot": {"methods": ["aws"], "methodTimeout": "5m", "aws": {"endpoint": ec2.url}}}));
    lab.set_env([
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("http://{agent}/v1/credentials")),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "the-pods-token".into()),
    ])
    .await;

    lab.break_disk("worker").await;
    lab.wait_no_method("worker", "Pod Identity gives no credentials").await;
    lab.wait_no_method("worker", "no association").await;
    lab.assert_kept_secret(&["the-pods-token"]).await;

    *mood.lock().unwrap() = Mood::HangingInRepairs;
    lab.wait_attempt("worker", "nothing was sent").await;
    assert_eq!(lab.machine("worker").reboots(), 0);
    *mood.lock().unwrap() = Mood::Working;
    lab.finish_repair("worker", READ_ONLY).await;
    assert_eq!(lab.machine("worker").reboots(), 1);
}
