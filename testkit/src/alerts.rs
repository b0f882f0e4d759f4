//! Alertmanager's part, for tests that choose exactly what the controller hears.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{
    api::text,
    controller::Controller,
    net::{self, Task},
    wait::wait_until,
};

const REPEAT: Duration = Duration::from_secs(2);

/// A firing alert that starts now.
pub fn alert(node: &str, fault: &str) -> Value {
    json!({
        "status": "firing",
        "labels": {"alertname": "NodeFault", "node": node, "fault": fault},
        "startsAt": format!("{:.3}", Timestamp::now()),
        "endsAt": "0001-01-01T00:00:00Z",
    })
}

pub fn notification(alerts: &[Value]) -> Value {
    let firing = alerts.iter().any(|alert| alert["status"] == "firing");
    let status = if firing { "firing" } else { "resolved" };
    json!({"version": "4", "receiver": "nodemend", "status": status, "alerts": alerts})
}

#[derive(Clone)]
struct Webhook {
    http: Client,
    url: String,
    token: String,
}

impl Webhook {
    fn post(&self) -> RequestBuilder {
        self.http.post(&self.url).bearer_auth(&self.token)
    }

    async fn send(&self, alerts: &[Value]) -> Option<Value> {
        let reply = self.post().json(&notification(alerts)).send().await.ok()?;
        reply.error_for_status().ok()?.json().await.ok()
    }

    /// Retries, because a node that has only just joined may be unknown for a moment.
    async fn deliver(&self, alert: &Value) {
        wait_until(&format!("the controller to take {alert}"), async || {
            let reply = self.send(std::slice::from_ref(alert)).await;
            reply.is_some_and(|reply| reply["taken"] == 1)
        })
        .await;
    }
}

/// Repeats each alert, with its first `startsAt`, until it is resolved.
pub struct Alerts {
    webhook: Webhook,
    firing: Arc<Mutex<BTreeMap<(String, String), Value>>>,
    _repeater: Task,
}

impl Alerts {
    pub fn new(controller: &Controller) -> Self {
        let webhook =
            Webhook { http: net::client(vec![]), url: controller.url("/webhook"), token: controller.token.clone() };
        let firing = Arc::new(Mutex::new(BTreeMap::new()));
        let (to, repeated) = (webhook.clone(), firing.clone());
        let _repeater = Task::spawn(async move {
            loop {
                tokio::time::sleep(REPEAT).await;
                // Held while sending, so that no repeat overtakes a resolve.
                let firing = repeated.lock().await;
                if !firing.is_empty() {
                    to.send(&firing.values().cloned().collect::<Vec<_>>()).await;
                }
            }
        });
        Self { webhook, firing, _repeater }
    }

    pub async fn fire(&self, node: &str, fault: &str) {
        self.keep_firing(alert(node, fault)).await;
    }

    /// Sends an alert that [`alert`] has made, and repeats it from now on.
    pub async fn keep_firing(&self, alert: Value) {
        self.webhook.deliver(&alert).await;
        let key = (text(&alert["labels"]["node"]).into(), text(&alert["labels"]["fault"]).into());
        self.firing.lock().await.insert(key, alert);
    }

    /// Repeats a firing alert now, and waits until it is taken.
    pub async fn repeat(&self, node: &str, fault: &str) {
        let alert = self.firing.lock().await[&(node.into(), fault.into())].clone();
        self.webhook.deliver(&alert).await;
    }

    pub async fn resolve(&self, node: &str, fault: &str) {
        let key = (node.into(), fault.into());
        let mut alert = self.firing.lock().await.remove(&key).expect("it fires");
        alert["status"] = json!("resolved");
        alert["endsAt"] = json!(format!("{:.3}", Timestamp::now()));
        self.webhook.deliver(&alert).await;
    }

    /// Sends one alert, and does not repeat it.
    pub async fn send_once(&self, alert: &Value) {
        self.webhook.deliver(alert).await;
    }

    /// A request to the webhook with the right token and no body yet.
    pub fn post(&self) -> RequestBuilder {
        self.webhook.post()
    }
}
