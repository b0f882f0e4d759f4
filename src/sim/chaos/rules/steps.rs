//! When a machine may be switched off or destroyed.

use super::reboot::AGENT_NOTICES_IN;
use super::{Rules, repair_of};
use crate::api::pool_object;
use crate::model::time::Period;
use crate::model::{Call, Method, NodeName, Phase, ProviderRequest, Role, Step};
use crate::sim::Sim;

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

        let is_approved = sim.steps.approved.contains(&key);
        assert!(is_approved || !policy.step(step).approval, "{name} is {done} with no approval");
        if step.is_rebuild() || attempt.method == Method::Aws {
            let has_data = !machine.local_volumes.is_empty() || self.repairs[&target.id].keeps_data;
            assert!(is_approved || !has_data, "{name}'s data is destroyed with no approval");
        }
        assert!(!step.is_rebuild() || machine.registration.role == Role::Worker, "{name} is in the control plane");
        let is_running = |(other, _): &&(String, Call)| *other != key && other.starts_with(target.id.as_str());
        let mut earlier = sim.steps.operations.iter().filter(|(other, _)| is_running(other));
        assert!(earlier.all(|(_, operation)| operation.ends_at <= now), "{name} is {done} while another step runs");
        if !is_asked_for {
            self.check_is_not_healthy(sim, name, done);
        }
        if !acts {
            return;
        }
        assert!(self.steps_taken.insert(key) || attempt.call == Call::PowerOff, "{name} is {done} twice");
        self.history(sim, name).disruptions.insert(target.id.clone());
        if step.is_rebuild() {
            self.repairs.get_mut(&target.id).unwrap().keeps_data = false;
            let times = self.rebuilds.entry(pool_object(&target.pool)).or_default();
            times.push(now);
            let in_a_day = times.iter().filter(|at| now < **at + Period::minutes(23 * 60)).count();
            assert!(in_a_day <= policy.limits.rebuilds_per_pool_per_day, "{name}'s pool is over its limit of rebuilds");
        }
    }

    /// Unlike for a reboot, an alert that was lost or hidden is no excuse: only one that fires now, or a node that is away.
    fn check_is_not_healthy(&mut self, sim: &Sim, name: &NodeName, done: &str) {
        let (now, calm, slack, has_agent) = (sim.now, self.calm, self.slack, sim.machines[name].has_agent);
        let history = self.history(sim, name);
        let known_in = slack + sim.policy.alerts.fresh_for + if has_agent { AGENT_NOTICES_IN } else { Period::ZERO };
        assert!(!history.quiet.has_lasted(known_in, now), "{name} is healthy, and is {done}");
        let is_disputed = [history.sound, history.agent_in_touch].iter().all(|it| it.has_lasted(AGENT_NOTICES_IN, now));
        assert!(!(calm && is_disputed), "{name}'s agent finds it healthy, and it is {done}");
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
