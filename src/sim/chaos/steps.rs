//! What a seed picks for the steps beyond the reboot.

use serde_json::{Value, json};

use super::TROUBLE_LASTS;
use super::cluster::POOL_WITHOUT_REBOOTS;
use crate::api::RepairRequestSpec;
use crate::model::fault::{CRI, KUBELET, READONLY, UNREACHABLE};
use crate::model::time::Period;
use crate::model::{FaultName, NodeName, Step};
use crate::sim::Sim;
use crate::sim::machine::Cure;

impl Sim {
    pub(super) fn add_steps(&mut self, policy: &mut Value) {
        policy["providers"] = json!({"huawei": {"clusterId": "test"}, "redfish": {"nodes": {"a0": "http://bmc.test"}}});
        policy["limits"]["rebuildsPerPoolPerDay"] = json!(1 + self.below(3));
        for (step, own_methods) in
            [("powerCycle", ["redfish", "aws"]), ("reset", ["huawei", "huawei"]), ("replace", ["karpenter", "aws"])]
        {
            let (first, second) = (self.pick(&own_methods), self.pick(&["webhook", "job"]));
            let methods = self.pick(&[vec![first], vec![second], vec![first, second]]);
            policy[step] = json!({
                "enabled": self.below(3) > 0,
                "methods": methods,
                "approval": self.below(3) == 0,
                "webhook": {"url": "http://bmc.test"},
                "job": {"namespace": "checks", "cronJob": "step"},
            });
            if step == "powerCycle" {
                policy[step]["fence"] = json!(methods.contains(&first) && self.below(2) == 0);
            }
            policy["pools"][POOL_WITHOUT_REBOOTS][step] = json!({"enabled": false});
        }
        let steps = [json!(null), json!(null), json!(["reboot", "reset", "drain"]), json!(["powerCycle", "replace"])];
        policy["faults"][READONLY]["steps"] = self.pick(&steps);
    }

    /// Local data, an operator who approves, a bad image, and faults that a reboot does not cure.
    pub(super) fn prepare_for_steps(&mut self, names: &[NodeName]) {
        for name in names {
            match self.below(6) {
                0 => self.machine(name).local_volumes = vec![format!("{name}-data")],
                // The label is lost if the Node registers again.
                1 => self.store.node(name).keeps_data = true,
                _ => {}
            }
        }
        let after = self.pick(&[0, 3, 20].map(Period::minutes));
        self.keep_approving(after);
        self.steps.bad_image = (self.below(5) == 0).then(|| self.pick(&[READONLY, CRI]).into());
        self.steps.never_refills = self.below(10) == 0;
        for _ in 0..=self.below(3) {
            let (node, fault) =
                (self.pick(names), FaultName::from(self.pick(&[READONLY, READONLY, KUBELET, CRI, UNREACHABLE])));
            let cure = self.pick(&[Cure::PowerCycle, Cure::Reset, Cure::Replace]);
            // One that ends by itself does so at about the time of a later step.
            let lasts = (self.below(3) == 0).then(|| Period::seconds(900 + self.below(1800)));
            self.within(TROUBLE_LASTS / 4, move |sim| {
                sim.if_registered(&node, |sim, node| sim.break_down(node, &fault, cure, lasts))
            });
        }
        if self.below(3) == 0 {
            let (nodes, action) = (vec![self.pick(names).to_string()], self.pick(&Step::BEYOND_REBOOT).to_string());
            let spec = RepairRequestSpec { action, nodes, ..RepairRequestSpec::default() };
            self.within(TROUBLE_LASTS, |sim| sim.store.create_request("later-step", spec, sim.now));
        }
    }
}
