//! Each hook runs once, on a node that is marked, and nothing goes past one that has not passed.

use super::Rules;
use crate::model::{HookPoint, NodeName};
use crate::plan::HookCall;
use crate::policy::OnFailure;
use crate::sim::Sim;

impl Rules {
    pub(super) fn check_hook_start(&mut self, sim: &Sim, call: &HookCall, is_repeat: bool) {
        let (name, label, slack) = (&call.target.node, call.run.label(), self.slack);
        let Some(machine) = sim.machines.get(name).filter(|it| it.id.provider_id == call.target.provider_id) else {
            return;
        };
        // A repair that is rebuilt from its marks knows of no earlier run.
        let is_rebuilt = !machine.meddling.deleted_health.is_empty();
        // Another leader's call that is on its way cannot be called back, and a Job that must stop cannot wait for it.
        let was_stopped = !self.calm && call.run.job.as_ref().is_some_and(|job| sim.hooks.stopped.contains(job));
        assert!(!is_repeat || is_rebuilt || was_stopped, "{name}'s {label} has a second Job");
        assert!(
            !self.history(sim, name).unmarked.has_lasted(slack, sim.now),
            "{label} runs on {name}, which takes pods"
        );
    }

    /// By what the hooks really did, and not by what is stored of them. `keys` are those of the steps that they may belong to.
    pub(super) fn check_hooks_passed(&self, sim: &Sim, name: &NodeName, keys: &[String], point: HookPoint) {
        for hook in sim.policy.base.hooks.at(point).iter().filter(|hook| hook.on_failure == OnFailure::Fail) {
            let mut runs =
                keys.iter().filter_map(|key| sim.hooks.runs.get(&(key.as_str().into(), point, hook.name.clone())));
            let has_passed = runs.any(|run| run.ends_at <= sim.now && !run.fails);
            assert!(has_passed, "{name} goes on, and its {point} hook {} has not passed", hook.name);
        }
    }
}
