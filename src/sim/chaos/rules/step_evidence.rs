//! What must be true of a machine that is switched off or destroyed for a fault.

use super::reboot::AGENT_NOTICES_IN;
use super::{Rules, repair_of};
use crate::model::time::Period;
use crate::model::{NodeName, Outcome, Target};
use crate::sim::Sim;

impl Rules {
    pub(super) fn watch_readiness(&mut self, sim: &Sim) {
        let nodes = &sim.store.snapshot.nodes;
        let not_ready = nodes.values().filter(|node| !node.value.ready).count();
        let is_too_many = not_ready > sim.policy.limits.breaker.nodes && not_ready * 5 > nodes.len();
        self.too_many_not_ready.set(is_too_many, sim.now);
    }

    pub(super) fn check_evidence(&mut self, sim: &Sim, target: &Target) {
        let (name, done) = (&target.node, target.action.participle());
        self.check_is_not_healthy(sim, name, done);
        self.check_silence_is_its_own(sim, name, done);

        let (machine, progress) = (&sim.machines[name], &self.repairs[&target.id]);
        let follows_a_step = progress.first_action < target.action;
        let has_booted = machine.boot_id != progress.old_boot;
        let slack = self.slack;
        let has_stayed_ready = self.history(sim, name).ready.has_lasted(slack, sim.now);
        let attempts = repair_of(sim, name).into_iter().flat_map(|repair| &repair.status.attempts);
        let gentler = Vec::from_iter(attempts.filter(|attempt| attempt.call.step() < target.action));
        let were_all_refused = !gentler.is_empty() && gentler.iter().all(|it| it.outcome != Outcome::Accepted);
        let is_untouched = follows_a_step && !has_booted && (has_stayed_ready || were_all_refused);
        assert!(!(is_untouched && target.action.is_rebuild()), "{name} is {done}, and no gentler step has reached it");

        let alerts = &sim.policy.alerts;
        let has_only_notifications =
            !machine.has_agent && alerts.alertmanagers.is_empty() && !alerts.prometheus.is_set();
        let approved_at = sim.steps.approved.get(&target.key()).copied();
        let is_stale = has_only_notifications && has_stayed_ready && machine.reported_at < approved_at;
        assert!(!is_stale, "{name} is {done} on a report from before its approval");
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

    /// A node that is not Ready, with no other sign of a fault, may be a sound machine behind a broken network.
    fn check_silence_is_its_own(&mut self, sim: &Sim, name: &NodeName, done: &str) {
        let (now, calm, slack) = (sim.now, self.calm, self.slack);
        let are_many_silent = self.too_many_not_ready.has_lasted(slack, now);
        let history = self.history(sim, name);
        if !history.unreported.has_lasted(slack + sim.policy.alerts.fresh_for + AGENT_NOTICES_IN, now) {
            return;
        }
        assert!(!are_many_silent, "{name} is {done} for a silence that it shares with too many nodes");
        let agent_answers = history.agent_in_touch.has_lasted(AGENT_NOTICES_IN, now);
        assert!(!(calm && agent_answers), "{name} is {done} for its silence, and its agent answers");
    }
}
