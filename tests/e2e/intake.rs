//! `POST /webhook`: its replies, and what a 200 promises.

use jiff::Timestamp;
use serde_json::{Value, json};
use testkit::{
    Lab,
    alerts::{alert, notification},
    api::{items, text, time},
    net,
    wait::wait_until,
};

use crate::READ_ONLY;

/// Faults stay below their threshold, and count from when they first arrive.
async fn patient_lab() -> Lab {
    let lab = Lab::start(json!({
        "alerts": {"maxBackdate": "0s"},
        "faults": {READ_ONLY: {"rebootAfter": "1h"}},
    }))
    .await;
    lab.fleet.add("worker", "a").await;
    lab
}

#[tokio::test]
async fn unusable_alerts_are_listed_and_bad_requests_refused() {
    let lab = patient_lab().await;
    let good = alert("worker", READ_ONLY);
    let body = notification(std::slice::from_ref(&good));

    let post = || net::client(vec![]).post(lab.controller.url("/webhook"));
    for request in [post(), post().bearer_auth("wrong")] {
        assert_eq!(request.json(&body).send().await.unwrap().status(), 401);
    }
    for body in ["", "not JSON", "[]", r#"{"alerts": 7}"#] {
        let request = lab.alerts.post().header("content-type", "application/json");
        let reply = request.body(body).send().await.unwrap();
        assert_eq!(reply.status(), 400, "{body:?}");
        assert_ne!(reply.text().await.unwrap(), "", "{body:?}");
    }
    assert!(lab.faults("worker").await.is_empty());

    lab.alerts.send_once(&good).await;
    let mut watchdog = good.clone();
    watchdog["labels"] = json!({"alertname": "Watchdog"});
    let batch = [watchdog, alert("nowhere", READ_ONLY), alert("worker", "CNIProblem")];
    let request = lab.alerts.post().json(&notification(&batch));
    let reply = request.send().await.unwrap();
    assert_eq!(reply.status(), 200);
    let reply: Value = reply.json().await.unwrap();
    assert_eq!(reply["taken"], 1, "{reply}");
    let [watchdog, nowhere] = items(&reply["ignored"]) else {
        panic!("expected two ignored alerts: {reply}");
    };
    assert_eq!(watchdog["alert"], "Watchdog");
    assert!(text(&nowhere["reason"]).contains("nowhere"), "{reply}");
    assert_eq!(lab.faults("worker").await.len(), 2);
}

#[tokio::test]
async fn alerts_that_a_notification_leaves_out_are_counted_and_not_taken_as_resolved() {
    let lab = patient_lab().await;
    let alerts = [alert("worker", READ_ONLY), alert("worker", "CNIProblem")];
    let mut truncated = notification(&alerts[..1]);
    truncated["truncatedAlerts"] = json!(1);
    for body in [notification(&alerts), truncated] {
        assert_eq!(lab.alerts.post().json(&body).send().await.unwrap().status(), 200);
    }
    assert_eq!(lab.faults("worker").await.len(), 2);
    assert_eq!(lab.controller.metric("nodemend_alerts_received_total", &[("result", "truncated")]).await, Some(1.0));
    assert!(lab.controller.log().contains("raise the receiver's max_alerts"));
}

#[tokio::test]
async fn alert_gets_503_while_the_api_server_is_down_and_is_taken_later() {
    let mut lab = patient_lab().await;
    lab.alerts.send_once(&alert("worker", "CNIProblem")).await;
    let alert = alert("worker", READ_ONLY);

    lab.cluster.stop_api_server();
    let body = notification(std::slice::from_ref(&alert));
    let reply = lab.alerts.post().json(&body).send().await.unwrap();
    assert_eq!(reply.status(), 503);

    lab.cluster.start_api_server().await;
    lab.alerts.send_once(&alert).await;
    let faults = lab.faults("worker").await;
    assert!(faults.iter().any(|fault| fault["name"] == READ_ONLY));
}

#[tokio::test]
async fn onset_survives_a_kill_and_repeats_but_not_a_recovery() {
    let mut lab = patient_lab().await;
    lab.alerts.fire("worker", READ_ONLY).await;
    lab.controller.kill();
    let stored = lab.faults("worker").await;
    assert_eq!(stored.len(), 1, "the 200 came before the write");
    let onset = time(&stored[0]["since"]);

    // A clock that started again must be told apart even at a resolution of seconds.
    wait_until("time to pass", async || Timestamp::now().duration_since(onset).as_secs() >= 2).await;
    lab.controller.start().await;
    lab.alerts.repeat("worker", READ_ONLY).await;
    let fault = lab.wait_reason("worker", "BelowThreshold").await;
    assert_eq!(time(&fault["since"]), onset);

    lab.alerts.resolve("worker", READ_ONLY).await;
    wait_until("the fault to end", async || lab.faults("worker").await.is_empty()).await;
    lab.alerts.fire("worker", READ_ONLY).await;
    let fault = lab.wait_reason("worker", "BelowThreshold").await;
    assert!(time(&fault["since"]) > onset);
}
