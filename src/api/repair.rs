//! `NodeRepair`, the record of a repair.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::ids::is_label_value;
use crate::model::{
    Action, FaultName, Labels, NodeName, Phase, PoolName, REBOOT_REQUIRED, REQUESTED, Repair, RepairStatus,
    RequestName, Step, Uid, is_default,
};

/// The record of one restart, or of one repair that marks its node. It outlives its node. Editing or deleting it steers nothing.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodemend.io",
    version = "v1alpha1",
    kind = "NodeRepair",
    plural = "noderepairs",
    category = "nodemend",
    status = "RepairStatus"
)]
#[kube(printcolumn = r#"{"name":"Node","type":"string","jsonPath":".spec.node"}"#)]
#[kube(printcolumn = r#"{"name":"Pool","type":"string","jsonPath":".spec.pool"}"#)]
#[kube(printcolumn = r#"{"name":"Fault","type":"string","jsonPath":".spec.fault"}"#)]
#[kube(printcolumn = r#"{"name":"Action","type":"string","jsonPath":".spec['lastAction','action']"}"#)]
#[kube(printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".status.startedAt"}"#)]
#[kube(printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.message"}"#)]
#[kube(selectable = ".spec.node", selectable = ".spec.pool", selectable = ".spec.fault")]
#[serde(rename_all = "camelCase")]
pub struct NodeRepairSpec {
    /// The node's name.
    pub node: NodeName,
    /// The node's UID.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_uid: Uid,
    /// The pool that the repair began in.
    pub pool: PoolName,
    /// The fault that led to it. It is `Requested` for a `RepairRequest`, and `RebootRequired` for `reboot.whenRequired`.
    pub fault: FaultName,
    /// What is done about the fault. `Reboot` stands for any repair that marks the node; see `lastAction`.
    pub action: Action,
    /// `PowerCycle`, `Reset`, `Replace` or `Drain`, if that is the last step of the repair. Where this is set, it counts instead of `action`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_action: String,
    /// The `RepairRequest` that asked for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request: RequestName,
}

impl NodeRepairSpec {
    pub fn of_reboot(node: &NodeName, node_uid: &Uid, repair: &Repair) -> Self {
        Self {
            node: node.clone(),
            node_uid: node_uid.clone(),
            pool: repair.pool.clone(),
            fault: repair.fault.clone(),
            action: Action::Reboot,
            last_action: Self::last_action_of(repair.action),
            request: repair.request.as_ref().map(|request| request.name.clone()).unwrap_or_default(),
        }
    }

    /// For clusters that cannot select by field. A name that cannot be a label's value is left out.
    pub fn labels(&self) -> Labels {
        let all = [("node", self.node.as_str()), ("pool", &self.pool), ("fault", &self.fault)];
        let valid = all.into_iter().filter(|(_, value)| is_label_value(value));
        valid.map(|(key, value)| (format!("nodemend.io/{key}"), value.into())).collect()
    }

    pub fn last_action_of(step: Step) -> String {
        match step {
            Step::Reboot => String::new(),
            Step::PowerCycle => "PowerCycle".into(),
            Step::Reset => "Reset".into(),
            Step::Replace => "Replace".into(),
            Step::Drain => "Drain".into(),
        }
    }

    /// The last step of a repair that marks its node.
    pub fn step(&self) -> Step {
        let mut later = Step::BEYOND_REBOOT.into_iter().chain([Step::Drain]);
        later.find(|step| Self::last_action_of(*step) == self.last_action).unwrap_or(Step::Reboot)
    }

    pub fn is_for_a_fault(&self) -> bool {
        ![&*REQUESTED, &*REBOOT_REQUIRED].contains(&&self.fault)
    }

    /// A node that is left drained has not recovered, and one that was only asked for had nothing to recover from.
    pub fn has_cured(&self, status: &RepairStatus) -> bool {
        status.phase == Phase::Succeeded && self.step() != Step::Drain && self.is_for_a_fault()
    }

    /// `Restart`, or the name of its last step.
    pub fn action_name(&self) -> String {
        if self.last_action.is_empty() { self.action.to_string() } else { self.last_action.clone() }
    }
}
