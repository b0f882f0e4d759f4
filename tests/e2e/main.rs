//! The built binary against a real control plane. Each test has a lab of its own.

#[path = "../lab/mod.rs"]
mod lab;

mod agent;
mod chart;
mod cloud;
mod constraints;
mod crashes;
mod demo;
mod doctor;
mod drain;
mod intake;
mod limits;
mod operator;
mod platforms;
mod policy;
mod proxy;
mod reboot_webhook;
mod repair;
mod replicas;
mod simulate;
mod stale;
mod stored;

use lab::{
    Lab,
    machine::{Condition, Machine},
    wait::wait_until,
};
use serde_json::Value;

const READ_ONLY: &str = "ReadonlyFilesystemProblem";

impl Lab {
    /// Makes the file system read-only, and raises the alert for it.
    async fn break_disk(&self, node: &str) {
        self.machine(node).set(Condition::ReadOnly);
        self.alerts.fire(node, READ_ONLY).await;
    }

    async fn wait_reboot(&self, node: &str) {
        let machine = self.machine(node);
        wait_until(&format!("{node} to reboot"), async || machine.reboots() > 0).await;
    }

    /// Resolves the alert once the machine has rebooted, and returns the successful record.
    async fn finish_repair(&self, node: &str, fault: &str) -> Value {
        self.wait_reboot(node).await;
        self.machine(node).finish_boot();
        self.alerts.resolve(node, fault).await;
        self.wait_repair(node, "Succeeded").await
    }

    fn machine(&self, node: &str) -> Machine {
        self.fleet.machines.get(node).expect("a known node")
    }
}
