//! The steps that take a node through a repair.

use serde_json::{Value, json};

use super::{
    Lab, READ_ONLY,
    machine::{Condition, Machine},
    objects::Marks,
    wait::wait_until,
};

impl Lab {
    /// Makes the file system read-only, and raises the alert for it.
    pub async fn break_disk(&self, node: &str) {
        self.machine(node).set(Condition::ReadOnly);
        self.alerts.fire(node, READ_ONLY).await;
    }

    pub async fn wait_reboot(&self, node: &str) {
        let machine = self.machine(node);
        wait_until(&format!("{node} to reboot"), async || machine.reboots() > 0).await;
    }

    /// Resolves the alert once the machine has rebooted, and returns the successful record.
    pub async fn finish_repair(&self, node: &str, fault: &str) -> Value {
        self.wait_reboot(node).await;
        self.machine(node).finish_boot();
        self.alerts.resolve(node, fault).await;
        self.wait_repair(node, "Succeeded").await
    }

    /// Waits until a fault of the node waits for `reason`. Fails at once if the node is marked instead.
    pub async fn wait_held_back(&self, node: &str, reason: &str) {
        wait_until(&format!("{node} to wait with the reason {reason}"), async || {
            assert_eq!(
                self.marks(node).await,
                Marks::default(),
                "{node} was marked, and should wait with the reason {reason}"
            );
            self.faults(node).await.iter().any(|fault| fault["reason"] == reason)
        })
        .await;
    }

    /// Waits until the node's repair is cancelled. Fails at once if there are more reboot requests than `requests`.
    pub async fn wait_cancelled(&self, node: &str, requests: usize) {
        wait_until(&format!("the repair of {node} to be cancelled"), async || {
            let phases = self.phases(node).await;
            assert_eq!(self.rebooter.requests(node), requests, "reboot requests for {node}");
            phases == ["Cancelled"]
        })
        .await;
    }

    /// The policy of a step beyond the reboot that the rebooter takes, with no approval.
    pub fn by_webhook(&self) -> Value {
        json!({"enabled": true, "methods": ["webhook"], "webhook": {"url": self.rebooter.url}, "approval": false})
    }

    pub fn machine(&self, node: &str) -> Machine {
        self.fleet.machines.get(node).expect("a known node")
    }
}
