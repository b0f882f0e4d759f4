//! How a repair is kept at each stage for as long as a swap takes, and how it must end.

use serde_json::Value;
use testkit::{
    Lab, READ_ONLY,
    api::{NODES, PODS, text},
    machine::Condition,
    objects::Marks,
};

/// Its `verify.timeout` is short.
pub const FAILING_POOL: &str = "failed";
pub const STAGES: [Stage; 4] = [Stage::Draining, Stage::Rebooting, Stage::Verifying, Stage::Failed];

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// The node is marked, and a pod holds the drain.
    Draining,
    /// The reboot was accepted, and the machine stays down.
    Rebooting,
    /// The node has a new boot ID, and its alert still fires.
    Verifying,
    /// The alert outlasted `verify.timeout`.
    Failed,
}

impl Stage {
    /// The name of the node whose repair stops at this stage, and of its pool.
    pub fn node(self) -> &'static str {
        match self {
            Self::Draining => "draining",
            Self::Rebooting => "rebooting",
            Self::Verifying => "verifying",
            Self::Failed => FAILING_POOL,
        }
    }

    fn phase(self) -> &'static str {
        match self {
            Self::Draining => "Draining",
            Self::Rebooting => "Rebooting",
            Self::Verifying => "Verifying",
            Self::Failed => "Failed",
        }
    }

    fn marks(self) -> Marks {
        Marks::new(if self == Self::Failed { "failed" } else { "repairing" }, "NoSchedule")
    }

    /// Adds the broken machine, and returns its Node.
    pub async fn add_node(self, lab: &Lab) -> Value {
        let node = self.node();
        let machine = lab.fleet.add(node, node).await;
        machine.set(Condition::ReadOnly);
        match self {
            Self::Draining => lab.hold_drain(node).await,
            Self::Rebooting => machine.hold_boot(),
            Self::Verifying | Self::Failed => {}
        }
        lab.get(NODES, node).await
    }

    pub async fn wait_reached(self, lab: &Lab) {
        let node = self.node();
        match self {
            Self::Draining => lab.wait_events(node, &["Marked"]).await,
            Self::Rebooting | Self::Verifying | Self::Failed => lab.wait_accepted(node).await,
        }
        lab.wait_repair(node, self.phase()).await;
        lab.wait_marks(node, self.marks()).await;
    }

    pub async fn assert_unchanged(self, lab: &Lab) {
        let node = self.node();
        assert_eq!(lab.phases(node).await, [self.phase()], "the repairs of {node}");
        assert_eq!(lab.marks(node).await, self.marks(), "the marks of {node}");
        assert_eq!(lab.rebooter.requests(node), usize::from(self != Self::Draining), "reboot requests for {node}");
    }

    /// Takes away what keeps the repair at this stage, and lets the node recover.
    pub async fn let_go_on(self, lab: &Lab) {
        let node = self.node();
        match self {
            Self::Draining => {
                lab.delete(PODS, node).await;
                lab.wait_reboot(node).await;
            }
            Self::Rebooting => lab.machine(node).finish_boot(),
            Self::Verifying | Self::Failed => {}
        }
        lab.alerts.resolve(node, READ_ONLY).await;
    }

    /// Returns the phase in which the repair ended. A failed repair stays so on record after its node has recovered.
    pub async fn check_ending(self, lab: &Lab, node_before: &Value) -> String {
        let node = self.node();
        let repair = lab.wait_ending(node).await;
        lab.wait_released(node).await;
        let want = if self == Self::Failed { "Failed" } else { "Succeeded" };
        assert_eq!(lab.phases(node).await, [want], "the repairs of {node}");
        assert_eq!(lab.rebooter.requests(node), 1, "reboot requests for {node}");
        lab.assert_restored(node_before).await;
        text(&repair["status"]["phase"]).into()
    }
}
