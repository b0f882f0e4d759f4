//! When a machine may be switched off or destroyed.

use super::{Rules, repair_of};
use crate::api::pool_object;
use crate::model::time::Period;
use crate::model::{Call, Method, NodeName, Phase, ProviderRequest, Repair, Role, Step, Target, Transition};
use crate::sim::Sim;
use crate::sim::chaos::START;
use crate::sim::providers::ENDLESS_JOB;

/// How old the lookups of a machine and of its volumes may be when a step is ordered.
const LOOKED_UP_WITHIN: Period = Period::seconds(30);

impl Rules {
    /// `acts` is false for a request that the provider turns down, or knows by its key.
    pub(super) fn check_step(&mut self, sim: &Sim, ProviderRequest { target, attempt }: &ProviderRequest, acts: bool) {
        let (name, step, key, now) = (&target.node, target.action, target.key(), sim.now);
        let Some(machine) = sim.machines.get(name).filter(|it| it.id.system_uuid == target.system_uuid) else { return };
        if attempt.call == Call::PowerOn {
            let is_fenced = self.history(sim, name).fenced.has_lasted(Period::ZERO, now);
            return assert!(!(is_fenced && self.calm), "{name} is switched on while it is marked out of service");
        }
        let (policy, done) = (sim.policy.pool(&target.pool), step.participle());
        assert!(policy.allows(step) && !policy.dry_run, "{name} may not be {done}");
        let progress = &self.repairs[&target.id];
        assert!(progress.drained, "{name} is {done} before its drain");
        let is_asked_for =
            progress.request.is_some() || progress.is_retry && !policy.faults.contains_key(&target.fault);
        self.check_nothing_holds(sim, name, step);

        let is_approved = sim.steps.approved.contains_key(&key);
        assert!(is_approved || !policy.step(step).approval, "{name} is {done} with no approval");
        if step.is_rebuild() || attempt.method == Method::Aws {
            let has_volumes = machine.local_volumes.values().any(|made| *made + LOOKED_UP_WITHIN + self.slack < now);
            let has_data = has_volumes || self.repairs[&target.id].keeps_data;
            assert!(is_approved || !has_data, "{name}'s data is destroyed with no approval");
            assert!(is_approved || !self.repairs[&target.id].is_retry, "a retry destroys {name} with no approval");
        }
        assert!(!step.is_rebuild() || machine.registration.role == Role::Worker, "{name} is in the control plane");
        self.check_is_the_right_machine(sim, target, attempt.method);
        assert!(!is_another_step_running(sim, target), "{name} is {done} while another step runs");
        // A job whose name was lost with the reply cannot be known of.
        let has_job = repair_of(sim, name).is_some_and(|it| it.status.attempts.iter().any(|it| it.job == ENDLESS_JOB));
        let has_booted = machine.boot_id != self.repairs[&target.id].old_boot;
        let is_rebooting = has_job && sim.steps.hung_reboots.contains(&target.id) && !has_booted;
        assert!(!is_rebooting, "{name} is {done} while its provider is still rebooting it");
        if !is_asked_for {
            self.check_evidence(sim, target);
        }
        if !acts {
            return;
        }
        assert!(self.steps_taken.insert(key) || attempt.call == Call::PowerOff, "{name} is {done} twice");
        self.history(sim, name).disruptions.insert(target.id.clone());
        self.repairs.get_mut(&target.id).unwrap().last_step_in = Some(target.boot_id.clone());
        if step.is_rebuild() {
            self.repairs.get_mut(&target.id).unwrap().keeps_data = false;
            let times = self.rebuilds.entry(pool_object(&target.pool)).or_default();
            times.push(now);
            let in_a_day = times.iter().filter(|at| now < **at + Period::minutes(23 * 60)).count();
            assert!(in_a_day <= policy.limits.rebuilds_per_pool_per_day, "{name}'s pool is over its limit of rebuilds");
        }
    }

    fn check_is_the_right_machine(&self, sim: &Sim, target: &Target, method: Method) {
        let (name, done) = (&target.node, target.action.participle());
        let looked_up = sim.steps.looked_up.get(&(name.clone(), method));
        let is_fresh = looked_up.is_some_and(|at| sim.now <= *at + LOOKED_UP_WITHIN + self.slack);
        assert!(is_fresh || !method.needs_lookup(), "{name} is {done}, and has not just been looked up");
        for (other, node) in sim.store.snapshot.nodes.iter().filter(|(other, _)| *other != name) {
            let shares_its_id = node.value.machine.provider_id == target.provider_id;
            let is_known = node.value.created_at + self.slack < sim.now;
            assert!(!(shares_its_id && is_known), "{name} is {done} by a provider ID that {other} has too");
        }
    }

    pub(super) fn check_no_approval_is_awaited(&mut self, sim: &Sim, name: &NodeName, repair: &Repair) {
        let slack = self.slack;
        for other in sim.machines.keys().filter(|other| *other != name) {
            let is_in_the_pool = repair_of(sim, other).is_some_and(|it| it.pool == repair.pool);
            let waits = is_in_the_pool && self.history(sim, other).awaits_approval.has_lasted(slack, sim.now);
            assert!(!waits, "{name}'s repair begins while that of {other} waits for an approval");
        }
    }

    pub(super) fn note_new_node(&mut self, sim: &Sim, name: &NodeName) {
        let node = sim.store.snapshot.nodes.get(name).map(|node| &node.value);
        if let Some(node) = node.filter(|node| node.created_at > START) {
            self.refills.entry(node.pool.clone()).or_default().0.insert(node.uid.clone());
        }
    }

    /// The other rules lose sight of a repair once its machine is gone.
    pub(super) fn check_replacement(&mut self, sim: &Sim, name: &NodeName) {
        let Some(spec) = sim.store.snapshot.healths.get(name).map(|health| &health.value.spec) else { return };
        let Some(repair) = spec.repair.as_ref().filter(|repair| repair.action == Step::Replace) else { return };
        let Some(progress) = self.repairs.get_mut(&repair.id).filter(|_| repair.status.phase == Phase::Succeeded)
        else {
            return;
        };
        progress.action = Step::Replace;
        if progress.ended.replace(Phase::Succeeded).is_none() {
            let is_there = sim.machines.get(name).is_some_and(|machine| spec.machine.as_deref() == Some(&machine.id));
            let was_terminated = sim.steps.operations.contains_key(&(Step::Replace.key(&repair.id), Call::Replace));
            let method = repair.status.attempts.last().expect("a replacement was ordered").method;
            // A webhook cannot be asked, so a Node that someone deletes looks like a machine that has gone.
            assert!(method == Method::Webhook || was_terminated && !is_there, "{name} counts as replaced, and was not");
            if method != Method::Karpenter {
                let (joined, replaced) = self.refills.entry(repair.pool.clone()).or_default();
                *replaced += 1;
                assert!(*replaced <= joined.len(), "{name} counts as replaced, and its pool is a node short");
            }
        }
    }

    /// The `out-of-service` taint lets a volume move, so a machine that still writes to it must never be given one.
    pub(super) fn check_fence(&mut self, sim: &Sim, name: &NodeName) {
        let Some(machine) = sim.machines.get(name) else { return };
        let is_fenced = sim.store.snapshot.nodes.get(name).is_some_and(|node| node.value.marks.has_fence());
        let was_fenced = self.history(sim, name).fenced.0.is_some();
        if is_fenced && !was_fenced {
            assert!(machine.kept_down && machine.down, "{name} is marked out of service while it runs");
            assert!(repair_of(sim, name).is_some() || !self.calm, "{name} is marked out of service with no repair");
        }
        self.history(sim, name).fenced.set(is_fenced, sim.now);
    }
}

/// A webhook cannot be asked, so a boot from any cause has to count as the end of its step.
fn is_another_step_running(sim: &Sim, target: &Target) -> bool {
    let status = repair_of(sim, &target.node).map(|repair| &repair.status);
    let seems_over = |call: Call| {
        status.is_some_and(|status| {
            let booted_at = status.last_time_of(&Transition::Rebooted);
            status.attempts.iter().any(|it| it.call == call && it.method == Method::Webhook && Some(it.at) < booted_at)
        })
    };
    sim.steps.operations.iter().any(|((key, call), operation)| {
        let is_another = *key != target.key() && key.starts_with(target.id.as_str());
        is_another && sim.now < operation.ends_at && !seems_over(*call)
    })
}
