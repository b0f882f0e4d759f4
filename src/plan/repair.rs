//! The life of a reboot repair: `Draining → Rebooting → Verifying → Succeeded | Failed`, or `Cancelled` before the reboot.
//!
//! A pass acts on the repair as it is stored, never on its own draft: intent comes before the act.

use jiff::Timestamp;

use super::case::Case;
use super::explain::RUNBOOK;
use super::{Change, Health, Key, Pass, Stop, WriteOptions, drain, gates, records, slots};
use crate::api::{BreakerState, OpenFault, Repair};
use crate::model::fault::failure_prefix;
use crate::model::time::Period;
use crate::model::{DrainMode, Phase, Pod, Reason, RepairStatus, RepairStep, Versioned, Wait};

fn log(repair: &mut Repair, at: Timestamp, name: &str, message: &str) {
    repair.status.steps.push(RepairStep { at, name: name.into(), message: message.into() });
    if repair.status.ended_at.is_none() {
        repair.status.message = message.into();
    }
}

fn end(repair: &mut Repair, at: Timestamp, phase: Phase, message: &str) {
    log(repair, at, &format!("Repair{phase}"), message);
    (repair.status.phase, repair.status.ended_at) = (phase, Some(at));
    repair.released = phase != Phase::Failed;
}

impl Case<'_> {
    pub fn start_repair(&mut self, id: String, fault: &OpenFault, pods: &[Pod]) {
        let now = self.pass.now;
        let mut repair = Box::new(Repair {
            id,
            pool: self.node.pool.clone(),
            fault: fault.name.clone(),
            boot_id: self.node.boot_id.clone(),
            mark_version: self.node_version,
            drain_mode: self.policy.drain.mode,
            drain_deadline: now + drain::timeout(&self.policy.drain, pods),
            status: RepairStatus {
                message: "marking the node".into(),
                fault_since: fault.since,
                started_at: now,
                evidence: self.evidence(),
                pods: drain::names_to_evict(pods),
                ..RepairStatus::default()
            },
            ..Repair::default()
        });
        // The taint alone deletes pods, perhaps before the mark is ever seen.
        if repair.drain_mode == DrainMode::Taint {
            self.count(&mut repair);
        }
        self.spec.repair = Some(repair);
        self.spec.sequence += 1;
        (self.spec.approved_at, self.spec.retry) = (None, false);
        self.all_wait(None);
    }

    /// Returns the repair, unless all that it did has been undone and recorded.
    pub fn continue_repair(&mut self, mut repair: Box<Repair>, breaker: &BreakerState) -> Option<Box<Repair>> {
        let recorded = records::copy(self.pass, self.name, &self.spec.node_uid, &repair);
        let unmarked = self.sync_marks(&repair);
        self.all_wait(None);
        if repair.released {
            return (!(recorded && unmarked && failure_is_counted(self.pass, &repair))).then_some(repair);
        }
        let steps = repair.status.steps.len();
        match repair.status.phase {
            Phase::Draining => self.before_reboot(&mut repair, breaker),
            Phase::Rebooting | Phase::Verifying => self.after_order(&mut repair),
            Phase::Failed => {
                let labelled = self.node.marks.state.as_deref() != Some("repairing");
                repair.filed |= recorded && labelled && failure_is_counted(self.pass, &repair);
                self.after_failure(&mut repair);
            }
            Phase::Succeeded | Phase::Cancelled | Phase::Skipped | Phase::DryRun => repair.released = true,
        }
        if repair.status.phase != Phase::Rebooting {
            self.spec.reboot_order = None;
        }
        let events: Vec<_> =
            repair.status.steps[steps..].iter().map(|step| self.event(&step.name, &step.message)).collect();
        self.options.events.extend(events);
        Some(repair)
    }

    pub fn log(&self, repair: &mut Repair, name: &str, message: &str) {
        log(repair, self.pass.now, name, message);
    }

    pub fn finish(&mut self, repair: &mut Repair, phase: Phase, message: &str) {
        end(repair, self.pass.now, phase, message);
        if phase != Phase::Cancelled {
            self.spec.cooldown_from = Some(self.pass.now);
        }
    }

    pub fn fail(&mut self, repair: &mut Repair, cause: &str) {
        self.finish(repair, Phase::Failed, &format!("{}: {cause}", failure_prefix(&repair.fault)));
    }

    fn cancel(&mut self, repair: &mut Repair, cause: &str) {
        self.finish(repair, Phase::Cancelled, &format!("cancelled: {cause}"));
    }

    /// Counts the repair towards the node's daily limit, once.
    pub fn count(&mut self, repair: &mut Repair) {
        if !std::mem::replace(&mut repair.counted, true) {
            self.spec.disruptions.retain(|at| self.pass.now < *at + Period::DAY);
            self.spec.disruptions.push(self.pass.now);
        }
    }

    fn before_reboot(&mut self, repair: &mut Repair, breaker: &BreakerState) {
        let (pass, marked) = (self.pass, self.owns_marks(repair));
        pass.pods(self.name);
        if self.node_version < repair.mark_version {
            return;
        }
        if marked && repair.marked_at.is_none() {
            repair.marked_at = Some(pass.now);
            let (fault, pods) = (&repair.fault, repair.status.pods.len());
            let message = format!("marked for repair of {fault}; pods to evict: {pods}");
            self.log(repair, "Marked", &message);
        }
        if repair.marked_at.is_some() && !self.marks_intact(repair) {
            self.spec.faults.iter_mut().for_each(|fault| fault.interrupted = true);
            return self.cancel(repair, "someone uncordoned the node or removed the taint");
        }
        if self.node.boot_id != repair.boot_id {
            if !marked {
                return self.cancel(repair, "the node rebooted before it was marked");
            }
            self.count(repair);
            (repair.ordered_at, repair.clear_since, repair.status.phase) = (Some(pass.now), None, Phase::Verifying);
            return self.log(repair, "Rebooted", "the node rebooted by itself, so no reboot is ordered");
        }
        if let Err(cause) = self.still_allowed(repair) {
            return self.cancel(repair, &cause);
        }

        let faults: Vec<_> = self.reboot_worthy().cloned().collect();
        if faults.is_empty() {
            let since = *repair.clear_since.get_or_insert(pass.now);
            repair.status.message = "the fault has cleared; evictions have stopped".into();
            if !marked || pass.due(since + self.policy.verify.stable_for) {
                self.cancel(repair, "the fault cleared before the reboot");
            }
            return;
        }
        repair.clear_since = None;

        // The drain goes on while a witness is being fetched, but not when the agent disagrees.
        let needs_witness = !marked || repair.drained || faults.iter().all(|fault| self.disputed(&fault.name));
        let mut go = self.may_reboot(breaker).and_then(|()| self.instances_known());
        if go.is_ok() && needs_witness {
            go = self.lasting(repair, faults).and_then(|faults| Ok(self.first_witnessed(&faults).map(drop)?));
        }
        match go {
            Err(Stop::Busy) => {}
            Err(Stop::Wait(wait)) => {
                let since = *repair.held_since.get_or_insert(pass.now);
                repair.status.message = format!("held as {}: {}", wait.reason, wait.message);
                self.all_wait(Some(&wait));
                if pass.due(since + self.policy.drain.max_timeout) {
                    self.cancel(repair, &format!("it waited as {} for {}", wait.reason, self.policy.drain.max_timeout));
                }
            }
            Ok(()) => {
                repair.held_since = None;
                match (marked, repair.drained) {
                    (false, _) => self.mark(repair),
                    (true, false) => self.drain(repair),
                    (true, true) => self.order_reboot(repair),
                }
            }
        }
    }

    /// The faults that have lasted their threshold. One that cleared and came back during the drain starts afresh.
    fn lasting(&self, repair: &Repair, mut faults: Vec<OpenFault>) -> Result<Vec<OpenFault>, Stop> {
        faults.retain(|fault| {
            let policy = &self.policy.faults[&fault.name];
            // Restarts stop at the mark, so a fault that came later cannot have had the one that S6 asks for.
            let had_restart = fault.name == repair.fault
                || fault.restart_skipped
                || policy.restart_after.0.is_none()
                || !self.policy.restart.enabled
                || self.probe(&fault.name).is_some_and(|probe| probe.restarts.is_some());
            had_restart && self.pass.due(fault.since + policy.reboot_after.0.unwrap_or_default())
        });
        if faults.is_empty() {
            return Err(
                Wait::new(Reason::BelowThreshold, "the fault that is open now does not call for a reboot yet").into()
            );
        }
        Ok(faults)
    }

    /// What calls a repair off, if it has not reached its reboot.
    pub fn still_allowed(&self, repair: &Repair) -> Result<(), String> {
        let gates =
            self.off_limits().and(gates::in_other_hands(self.pass.policy, self.node)).and(self.paused(&repair.pool));
        gates.map_err(|wait| wait.message)?;
        if self.policy.dry_run || !self.policy.reboot.enabled {
            return Err("the policy no longer allows reboots".into());
        }
        Ok(())
    }

    fn after_failure(&mut self, repair: &mut Repair) {
        let message = format!("{}; follow {RUNBOOK}, or run `nodemend retry {}`", repair.status.message, self.name);
        self.all_wait(Some(&Wait::new(Reason::RepairFailed, message)));
        if self.spec.retry {
            self.log(repair, "RetryAllowed", "an operator allowed one more repair");
            repair.released = true;
        } else if self.recovery(repair).is_some() {
            self.log(repair, "Recovered", "the node has recovered; its marks are removed and its pool is free");
            repair.released = true;
        }
    }

    /// Takes charge of marks whose repair was deleted. Nothing is known of it, so it counts as failed.
    pub fn adopt_marks(&mut self) -> bool {
        let Some(id) = &self.node.marks.repair else { return false };
        let now = self.pass.now;
        let revision = self.pass.snapshot.records.get(id).map_or(0, |record| record.value.revision);
        let mut repair = Repair {
            id: id.clone(),
            pool: self.node.pool.clone(),
            fault: self.reboot_worthy().next().map_or("Unknown", |fault| &fault.name).into(),
            marked_at: Some(now),
            status: RepairStatus { fault_since: now, started_at: now, revision, ..RepairStatus::default() },
            ..Repair::default()
        };
        self.fail(&mut repair, "the NodeHealth that held its state was deleted");
        self.options.events.push(self.event("RepairFailed", &repair.status.message));
        self.options.confirm.insert(Key::Node(self.name.into()));
        self.spec.repair = Some(Box::new(repair));
        true
    }
}

/// A failed repair must stay until its pool has counted it.
fn failure_is_counted(pass: &Pass, repair: &Repair) -> bool {
    let holds_slot =
        pass.snapshot.pool(&repair.pool).is_some_and(|pool| slots::holds(pool.slot.as_slice(), &repair.id));
    repair.status.phase != Phase::Failed || !holds_slot
}

/// Winds up the `NodeHealth` of a node that was deleted or replaced.
pub fn node_gone(pass: &Pass, name: &str, health: &Versioned<Health>) {
    let mut spec = health.value.spec.clone();
    let change = match &mut spec.repair {
        None => Change::Delete,
        Some(repair) if repair.status.phase.is_active() => {
            end(repair, pass.now, Phase::Cancelled, "cancelled: the node was deleted");
            repair.status.revision += 1;
            spec.reboot_order = None;
            Change::Health(spec)
        }
        Some(repair) if records::copy(pass, name, &spec.node_uid, repair) && failure_is_counted(pass, repair) => {
            spec.repair = None;
            Change::Health(spec)
        }
        Some(_) => return,
    };
    pass.write(Key::Health(name.into()), change, WriteOptions::confirming(Key::Node(name.into())));
}
