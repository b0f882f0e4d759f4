//! What a seed picks for the steps beyond the reboot.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::TROUBLE_LASTS;
use super::cluster::POOL_WITHOUT_REBOOTS;
use crate::api::RepairRequestSpec;
use crate::model::fault::{CRI, KUBELET, READONLY, UNREACHABLE};
use crate::model::time::Period;
use crate::model::{FaultName, NodeName, Step};
use crate::sim::machine::Cure;
use crate::sim::steps::Habit;
use crate::sim::{Seen, Sim};

/// Long enough for a reboot to fail meanwhile.
const SILENCE_LASTS: Period = Period::minutes(30);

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
                0 => self.add_local_volume(name),
                // The label is lost if the Node registers again.
                1 => self.store.node(name).keeps_data = true,
                _ => {}
            }
        }
        let after = self.pick(&[0, 3, 20].map(Period::minutes));
        // The operator must not look at the very moments when the alerts are repeated.
        self.within(30, move |sim| sim.keep_approving(after));
        match self.below(12) {
            0 => self.steps.habit = Some(Habit::MakesVolumes),
            1 => self.lose_labels(names),
            2..=4 if self.mishaps > 0 => {
                self.steps.habit = Some(self.pick(&[Habit::RefusesReboots, Habit::IsSlow, Habit::FallsSilent]));
            }
            _ => {}
        }
        self.steps.bad_image = (self.below(5) == 0).then(|| self.pick(&[READONLY, CRI]).into());
        self.steps.missed_refills = self.pick(&[0, 0, 0, 0, 0, 0, 0, 1, 1, u32::MAX]);
        self.steps.reboot_jobs_hang = self.mishaps > 0 && self.below(8) == 0;
        if self.below(12) == 0 {
            self.copy_provider_id(&names[0], &names[1]);
        }
        for _ in 0..self.below(6) {
            self.within(TROUBLE_LASTS, Self::add_volume_during_a_repair);
        }
        match self.below(8) {
            0 => self.within(TROUBLE_LASTS / 2, Self::cut_the_network),
            1 => self.within(TROUBLE_LASTS / 2, Self::lock_out_a_kubelet),
            _ => {}
        }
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
            let chosen = BTreeSet::from([self.pick(names), self.pick(names)]);
            let nodes = chosen.iter().map(NodeName::to_string).collect();
            let action = self.pick(&Step::BEYOND_REBOOT).to_string();
            let spec = RepairRequestSpec { action, nodes, ..RepairRequestSpec::default() };
            self.within(TROUBLE_LASTS, |sim| sim.store.create_request("later-step", spec, sim.now));
        }
    }

    /// Each node says that it keeps data, until it registers again in the middle of its repair.
    fn lose_labels(&mut self, names: &[NodeName]) {
        names.iter().for_each(|name| self.store.node(name).keeps_data = true);
        for _ in 0..3 {
            self.within(TROUBLE_LASTS / 2, |sim| {
                if let Some(node) = sim.node_under_repair() {
                    sim.if_registered(&node, Self::delete_node);
                }
            });
        }
    }

    fn node_under_repair(&self) -> Option<NodeName> {
        let is_repaired = |name: &&NodeName| {
            let health = self.store.snapshot.healths.get(*name);
            health.is_some_and(|health| health.value.spec.repair.as_ref().is_some_and(|it| it.holds_slots()))
        };
        self.machines.keys().find(is_repaired).cloned()
    }

    fn add_volume_during_a_repair(&mut self) {
        if let Some(node) = self.node_under_repair().filter(|node| !self.machines[node].down) {
            self.add_local_volume(&node);
        }
    }

    /// Every node falls silent at once, and no step helps.
    fn cut_the_network(&mut self) {
        for node in Vec::from_iter(self.machines.keys().cloned()) {
            self.break_down(&node, &UNREACHABLE.into(), Cure::Nothing, Some(SILENCE_LASTS));
        }
    }

    fn lock_out_a_kubelet(&mut self) {
        let Some(node) = self.node_under_repair() else { return };
        let set = |sim: &mut Sim, node: &NodeName, is_locked_out| {
            sim.machine(node).kubelet_is_locked_out = is_locked_out;
            sim.seen.push(Seen::MachineChanged { node: node.clone() });
            sim.changed(node);
        };
        set(self, &node, true);
        self.later_on(&node, self.now + SILENCE_LASTS, move |sim, node| set(sim, node, false));
    }

    /// As a kubelet with a copied configuration does.
    fn copy_provider_id(&mut self, from: &NodeName, to: &NodeName) {
        let provider_id = self.machines[from].id.provider_id.clone();
        self.machine(to).id.provider_id.clone_from(&provider_id);
        self.store.node(to).machine.provider_id = provider_id;
    }
}
