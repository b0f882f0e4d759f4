//! What the controllers' requests meet: the reboot methods, the Eviction API, Alertmanager and Prometheus.

use super::outside::Outside;
use super::steps::Habit;
use super::store::Store;
use super::{Seen, Sim};
use crate::model::time::Period;
use crate::model::{Call, HookStatus, LookupError, Method, NodeName, OperationStatus, Outcome, ProviderRequest, Uid};
use crate::plan::{Event, HookCall, SpentJob};
use crate::signals::listing::ListedAlerts;
use crate::signals::silence::AlertmanagerView;

/// The name of a cloud's job that will fail.
const DOOMED_JOB: &str = "doomed";
/// The name of a cloud's job that never ends.
pub(super) const ENDLESS_JOB: &str = "endless";

#[derive(Clone, Copy, PartialEq)]
enum Behaviour {
    Works,
    Refuses,
    PutsOff,
    ActsAndErrs,
    /// The shutdown hangs, after it has stopped the exporter.
    Hangs,
    /// The request is accepted, and its job then fails.
    FailsLater,
}

impl Sim {
    fn provider_behaviour(&mut self, request: &ProviderRequest) -> Behaviour {
        use Behaviour::*;
        let target = &request.target;
        let is_unknown = self.machines.get(&target.node).is_none_or(|it| it.id.provider_id != target.provider_id);
        if is_unknown || self.steps.habit == Some(Habit::RefusesReboots) {
            Refuses
        } else if self.now < self.providers_busy_until {
            PutsOff
        } else if self.steps.reboot_jobs_hang && self.below(2) == 0 {
            Hangs
        } else if self.goes_wrong() {
            [Refuses, PutsOff, ActsAndErrs, Hangs, FailsLater][self.below(5) as usize]
        } else {
            Works
        }
    }
}

impl Outside for Sim {
    fn store(&mut self) -> &mut Store {
        &mut self.store
    }

    fn act(&mut self, request: &ProviderRequest) -> Option<OperationStatus> {
        if request.attempt.call != Call::Reboot {
            return Some(self.begin_step(request));
        }
        let (target, method) = (&request.target, request.attempt.method);
        let behaviour = self.provider_behaviour(request);
        let outcome = match behaviour {
            Behaviour::Works | Behaviour::Hangs | Behaviour::FailsLater => Outcome::Accepted,
            Behaviour::Refuses => Outcome::Refused,
            Behaviour::PutsOff => Outcome::Deferred,
            Behaviour::ActsAndErrs => Outcome::Unknown,
        };
        let machine = self.machines.get(&target.node);
        let is_repeat =
            method.abilities().repeatable && machine.is_some_and(|machine| machine.rebooted_for.contains(&target.id));
        let acts = matches!(behaviour, Behaviour::Works | Behaviour::ActsAndErrs) && !is_repeat;
        let was_down = machine.is_some_and(|machine| machine.down);
        self.seen.push(Seen::RebootAsked { request: Box::new(request.clone()), outcome, acts, was_down });
        if acts {
            self.machine(&target.node).rebooted_for.push(target.id.clone());
            self.go_down(&target.node);
        } else if behaviour == Behaviour::Hangs {
            let machine = self.machine(&target.node);
            machine.hung_in = Some(machine.boot_id.clone());
            self.resolve_all(&target.node);
        }
        let job = match behaviour {
            Behaviour::FailsLater if method.needs_lookup() => DOOMED_JOB,
            Behaviour::Hangs if method == Method::Huawei && self.steps.reboot_jobs_hang => ENDLESS_JOB,
            _ => "",
        };
        if job == ENDLESS_JOB {
            self.steps.hung_reboots.insert(target.id.clone());
        } else {
            self.steps.hung_reboots.remove(&target.id);
        }
        Some(OperationStatus { job: job.into(), ..OperationStatus::new(outcome, "") })
    }

    fn locate(&mut self, request: &ProviderRequest) -> Result<String, LookupError> {
        self.steps.looked_up.insert((request.target.node.clone(), request.attempt.method), self.now);
        if self.goes_wrong() { Err(LookupError::Other("no reply".into())) } else { Ok(request.target.node.to_string()) }
    }

    fn poll(&mut self, request: &ProviderRequest) -> OperationStatus {
        if request.attempt.call != Call::Reboot {
            return self.poll_step(request);
        }
        let outcome = if request.attempt.job == DOOMED_JOB {
            Outcome::Failed
        } else if self.machines.get(&request.target.node).is_some_and(|machine| machine.down) {
            Outcome::Accepted
        } else {
            request.attempt.outcome
        };
        let may_have_acted = outcome == Outcome::Failed && request.attempt.method == Method::Job;
        OperationStatus { may_have_acted, ..OperationStatus::new(outcome, "") }
    }

    fn find_local_volumes(&mut self, node: &NodeName) -> Result<Vec<String>, String> {
        let found = self.machines.get(node).map(|machine| machine.local_volumes.keys().cloned().collect());
        if found.is_some() && self.steps.habit == Some(Habit::MakesVolumes) {
            self.add_local_volume(node);
        }
        found.filter(|_| !self.goes_wrong()).ok_or("no reply".into())
    }

    fn call_hook(&mut self, call: &HookCall) -> HookStatus {
        self.answer_hook(call)
    }

    fn delete_job(&mut self, job: SpentJob) {
        if job.delete_after == Period::ZERO {
            self.hooks.stopped.insert(job.name.clone());
        }
        self.at(self.now + job.delete_after, move |sim| {
            sim.hooks.jobs.remove(&job.name);
        });
    }

    fn evict(&mut self, pod: &Uid) -> Option<String> {
        self.evict_pod(pod)
    }

    fn ask_alertmanager(&mut self) -> AlertmanagerView {
        let mut view = AlertmanagerView { listed: self.list_alerts(false), ..AlertmanagerView::default() };
        for node in &self.silenced {
            view.silenced.extend(self.policy.base.faults.keys().map(|fault| (node.clone(), fault.clone())));
        }
        view
    }

    fn ask_prometheus(&mut self) -> ListedAlerts {
        if self.monitoring.is_down || self.goes_wrong() && self.below(4) == 0 {
            return ListedAlerts { asked_at: self.now, ..ListedAlerts::default() };
        }
        self.list_alerts(true)
    }

    fn publish(&mut self, event: Event) {
        self.seen.push(Seen::Published(event));
    }
}
