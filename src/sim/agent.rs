//! The real agent's core, with probes that read the model machine.

use jiff::Timestamp;

use super::machine::Cure;
use super::{Seen, Sim};
use crate::agent::agent_core::{AgentCore, Decisions, Write};
use crate::agent::clock::Moment;
use crate::agent::probe::{Component, Discovered, Verdict};
use crate::agent::restart_tracker::RestartEnd;
use crate::agent::track::Allowance;
use crate::model::time::Period;
use crate::model::{Attempt, LogExcerpt, NodeName, Outcome, ProviderRequest, Target, fault};
use crate::plan::{Change, Key};

/// Probes that have not made a fault of a failure by then never will.
const SETTLES_IN: Period = Period::minutes(11);

#[derive(Default)]
pub struct Agent {
    core: AgentCore,
    /// It cannot reach the API server.
    pub cut_off: bool,
    /// How far the machine's clock has been set back.
    pub clock_behind: Period,
    writing: bool,
    /// When its next probes run. To save time, an agent with nothing left to do sleeps until something changes.
    probes_at: Option<Timestamp>,
    synced_at: Timestamp,
}

impl Agent {
    /// A machine that has not rebooted in the simulation has been up for years.
    fn moment(&self, now: Timestamp) -> Moment {
        let uptime = Period::between(self.core.booted_at.unwrap_or(Timestamp::UNIX_EPOCH), now);
        Moment { wall: now - self.clock_behind, uptime }
    }
}

impl Sim {
    fn agent(&mut self, node: &NodeName) -> Option<&mut Agent> {
        self.machines.get_mut(node)?.agent.as_mut()
    }

    /// The agent is a pod, so after a boot it needs the kubelet and the runtime to start.
    pub(super) fn start_agent(&mut self, node: &NodeName) {
        let is_registered = self.store.snapshot.nodes.contains_key(node);
        let machine = self.machine(node);
        if machine.has_agent && machine.agent.is_none() && machine.runs_pods() && is_registered {
            let core = AgentCore {
                boot_id: machine.boot_id.clone(),
                booted_at: machine.booted_at,
                abilities_are_dropped: machine.agent_is_old,
                ..AgentCore::default()
            };
            machine.agent = Some(Agent { core, ..Agent::default() });
            self.seen.push(Seen::MachineChanged { node: node.clone() });
        }
        self.sync_agent(node);
    }

    pub(super) fn tell_agents(&mut self, key: &Key) {
        let concerned: Vec<NodeName> = match key {
            Key::Node(node) | Key::Health(node) => vec![node.clone()],
            Key::Record(_) | Key::Request(_) => return,
            // Of these an agent reads only the pauses and the breaker.
            Key::Pool(_) | Key::Cluster => {
                let snapshot = &self.store.snapshot;
                let behind = |node: &&NodeName| {
                    let Some(view) = self.machines[*node].agent.as_ref().map(|agent| &agent.core.view) else {
                        return false;
                    };
                    let pause = snapshot.pool(&snapshot.nodes[*node].value.pool).and_then(|pool| pool.pause.as_ref());
                    view.pool.as_ref().is_none_or(|pool| pool.pause.as_ref() != pause)
                        || view.cluster.as_ref().map(|all| (&all.pause, &all.breaker.faults))
                            != snapshot.cluster().map(|all| (&all.pause, &all.breaker.faults))
                };
                self.machines.keys().filter(behind).cloned().collect()
            }
        };
        for node in concerned {
            if self.agent(&node).is_some() {
                self.soon(move |sim| sim.sync_agent(&node));
            }
        }
    }

    /// The agent's watches deliver.
    pub(super) fn sync_agent(&mut self, node: &NodeName) {
        let (now, snapshot) = (self.now, &self.store.snapshot);
        let Some(machine) = self.machines.get_mut(node) else { return };
        let Some(agent) = &mut machine.agent else { return };
        if !agent.cut_off {
            let (view, facts) = (&mut agent.core.view, &snapshot.nodes[node].value);
            (view.node, view.health) =
                (Some(facts.clone()), Some(snapshot.healths.get(node).map(|stored| (**stored).clone())));
            view.pool = Some(snapshot.pool(&facts.pool).cloned().unwrap_or_default());
            view.cluster = Some(snapshot.cluster().cloned().unwrap_or_default());
            let spec = view.health.iter_mut().flatten().next().map(|health| &mut health.value.spec);
            if let Some(order) = spec.and_then(|spec| spec.reboot_order.as_mut()) {
                order.announce_steps &= !machine.agent_is_old;
            }
        }
        agent.synced_at = now;
        if agent.probes_at.is_none() { self.probe(node) } else { self.act(node) }
    }

    fn probe(&mut self, node: &NodeName) {
        let (now, probes) = (self.now, &self.policy.probes);
        let Some(machine) = self.machines.get_mut(node) else { return };
        let Some(agent) = &mut machine.agent else { return };
        let moment = agent.moment(now);
        let (policy, restart_tracker) = (agent.core.view.policy(&self.policy), &mut agent.core.restart_tracker);
        let flicker = machine.flicker.as_ref().filter(|(_, until)| now < *until);
        // Four failures in a row make a fault, and the two passes that follow end it.
        let flicker_fails = now.as_second() as u64 / probes.period.std().as_secs().max(1) % 6 < 4;
        // The longest that the agent may have to wait for something with nothing changing.
        let mut patience = Period::ZERO;
        for (name, fault) in policy.faults.iter().filter(|(_, fault)| fault.enabled) {
            let probed = fault::built_in(name).is_some() && *name != fault::UNREACHABLE || !fault.units.is_empty();
            let flickers = flicker.is_some_and(|(flickering, _)| flickering == name);
            let verdict = match if flickers { flicker_fails } else { machine.faults.contains_key(name) } {
                _ if !probed => Verdict::Unknown,
                true => Verdict::Fail,
                false => Verdict::Pass,
            };
            let allowed = Allowance { failures: probes.failures, start_timeout: fault.start_timeout };
            restart_tracker.observe(name, verdict.because(""), allowed, moment);
            if let (Some(unit), false) = (fault.units.first(), restart_tracker.memory.discovered.contains_key(name)) {
                let component =
                    Some(Component::Unit(if *name == fault::CRI { "containerd".into() } else { unit.clone() }));
                restart_tracker
                    .memory
                    .discovered
                    .insert(name.clone(), Discovered { component, ..Discovered::default() });
            }
            if verdict == Verdict::Fail {
                let waits =
                    [fault.restart_after.0.unwrap_or_default(), policy.restart.retry_after, policy.startup_grace];
                patience = waits.into_iter().fold(patience, Ord::max);
            }
        }
        let undecided =
            machine.faults.keys().any(|name| policy.fault(name).is_some() && !restart_tracker.is_faulty(name))
                && now < agent.synced_at + SETTLES_IN;
        let remembers = restart_tracker.counts_attempts() && machine.faults.is_empty();
        let next = now + probes.period;
        agent.probes_at =
            (undecided || remembers || flicker.is_some() || now < agent.synced_at + patience + probes.period)
                .then_some(next);
        if agent.probes_at.is_some() {
            self.later_on(node, next, move |sim, node| {
                if sim.agent(node).is_some_and(|agent| agent.probes_at == Some(next)) {
                    sim.probe(node);
                }
            });
        }
        self.act(node);
    }

    fn act(&mut self, node: &NodeName) {
        let now = self.now;
        let Some(machine) = self.machines.get_mut(node) else { return };
        let Some(agent) = &mut machine.agent else { return };
        let policy = machine.agents_policy.as_ref().unwrap_or(&self.policy);
        let moment = agent.moment(now);
        let looks_for_file = agent.core.view.policy(policy).reboot.when_required.enabled && !machine.agent_is_old;
        agent.core.reboot_required = looks_for_file.then_some(machine.required_file.is_some());
        while let Some(wanted) = agent.core.logs_to_read().filter(|_| !machine.agent_is_old && !agent.cut_off) {
            let (repair, step, previous_boot) = (wanted.repair, wanted.step.to_string(), wanted.previous_boot);
            agent.core.logs.push(LogExcerpt { repair, step, previous_boot, at: now, lines: Vec::new() });
        }
        let Decisions { restarts, mechanism, write } = agent.core.decide(policy, moment, Vec::new);
        let order = agent.core.view.spec().and_then(|spec| spec.reboot_order.clone()).filter(|_| mechanism.is_some());
        let patience = agent.core.view.policy(policy).reboot.method_timeout.third();
        let mut restarted = Vec::new();
        for restart in restarts {
            agent.core.restart_tracker.returned(restart.id, RestartEnd::Made, Vec::new(), moment);
            restarted.extend(
                agent
                    .core
                    .restart_tracker
                    .memory
                    .restarts
                    .iter()
                    .filter(|r| r.id == restart.id)
                    .map(|r| r.fault.clone()),
            );
        }
        if let Some(write) = write.filter(|_| !agent.cut_off && !agent.writing) {
            agent.writing = true;
            let at = now + self.lag();
            self.later_on(node, at, move |sim, node| sim.store_report(node, write));
        }
        for fault in restarted {
            self.seen.push(Seen::Restarted { node: node.into(), fault: fault.clone() });
            self.later_on(node, now + Period::seconds(2), move |sim, node| {
                if sim.machine(node).faults.get(&fault).is_some_and(|fault| fault.cure == Cure::Restart) {
                    sim.fix(node, &fault);
                }
            });
        }
        if let Some(order) = order {
            let (id, node_uid, boot_id) = (order.repair, order.node_uid, order.boot_id);
            let provider_id = self.machine(node).id.provider_id.clone();
            let target = Target { id, node: node.clone(), node_uid, provider_id, boot_id, ..Target::default() };
            let request = Box::new(ProviderRequest { target, attempt: Attempt::default() });
            let acts = !self.goes_wrong();
            self.seen.push(Seen::RebootAsked { request, outcome: Outcome::Accepted, acts, was_down: false });
            if acts {
                return self.go_down(node);
            }
            self.later_on(node, now + patience, Self::sync_agent);
        }
    }

    fn store_report(&mut self, node: &NodeName, write: Write) {
        let (key, lost) = (Key::Health(node.into()), self.goes_wrong());
        match write {
            _ if lost => {}
            Write::Create(spec) => drop(self.store.write(&key, None, &Change::Health(spec))),
            Write::Report(version, mut report) if self.store.snapshot.version_of(&key) == Some(version) => {
                if self.machine(node).agent_is_old {
                    report.abilities = None;
                    report.written_at = None;
                }
                self.store.health(node).agent = Some(report);
            }
            Write::Report(..) => {}
        }
        self.agent(node).into_iter().for_each(|agent| agent.writing = false);
        self.sync_agent(node);
    }
}
