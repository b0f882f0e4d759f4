//! What the tests of the cloud methods wait for and check.

use serde_json::{Value, json};

use super::{
    Lab, READ_ONLY,
    api::{EVENTS, HEALTHS, NODES, REPAIRS, items, text},
    net,
    wait::{wait_for, wait_until},
};

impl Lab {
    /// Waits until the node is left undrained, for a reason that has `cause` in it.
    pub async fn wait_no_method(&self, node: &str, cause: &str) {
        wait_until(&format!("{node} to wait because `{cause}`"), async || {
            text(&self.wait_reason(node, "NoRebootMethod").await["message"]).contains(cause)
        })
        .await;
        assert!(self.repairs(node).await.is_empty());
    }

    /// Waits until an attempt of the node's has `cause` in its message or its progress, and returns it.
    pub async fn wait_attempt(&self, node: &str, cause: &str) -> Value {
        wait_for(&format!("an attempt on {node} to say `{cause}`"), async || {
            let repair = self.repairs(node).await.pop()?;
            let says = |attempt: &&Value| {
                ["message", "progress"].iter().any(|key| attempt[key].as_str().is_some_and(|said| said.contains(cause)))
            };
            items(&repair["status"]["attempts"]).iter().find(says).cloned()
        })
        .await
    }

    pub async fn name_instance(&self, node: &str, instance: &str) {
        self.patch(NODES, node, json!({"metadata": {"annotations": {"nodemend.io/instance-id": instance}}})).await;
    }

    pub async fn assert_kept_secret(&self, secrets: &[&str]) {
        let mut shown = self.controller.log() + &self.controller.metrics().await;
        shown.extend(net::fetch(&self.controller.url("/")).await);
        for collection in [EVENTS, HEALTHS, REPAIRS] {
            shown += &json!(self.list(collection).await).to_string();
        }
        assert!(shown.contains(READ_ONLY));
        for secret in secrets {
            assert!(!shown.contains(secret), "{secret} is shown");
        }
    }
}
