//! Which faults are open on a node, since when, and which of them have come to a reboot.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Stop;
use super::case::Case;
use crate::api::{BreakerState, OpenFault, ProbeState, RestartProgress};
use crate::model::text::clock;
use crate::model::{Condition, Reason, Wait};
use crate::signals::ledger::{self, Heard};

static NOTHING_HEARD: Heard = Heard::new();

impl<'a> Case<'a> {
    pub fn heard(&self) -> &'a Heard {
        self.pass.snapshot.heard.get(&self.node.uid).unwrap_or(&NOTHING_HEARD)
    }

    pub fn conditions(&self, fault: &str) -> impl Iterator<Item = &'a Condition> {
        self.node.conditions.iter().filter(move |condition| condition.fault == fault)
    }

    /// Brings `spec.faults` into line with the sources.
    pub fn list_faults(&mut self) {
        let (pass, heard) = (self.pass, self.heard());
        // Time alone never shows a recovery (S14), so a repair's alerts do not expire.
        if self.spec.repair.is_none() {
            let expiry = |alert: &_| ledger::last_heard(alert, heard) + pass.policy.alerts.expire_after;
            self.spec.alerts.retain(|alert| alert.ends_at.is_some() || !pass.due(expiry(alert)));
        }
        let alerted = self.spec.alerts.iter().map(|alert| &alert.fault);
        let probed = self.probes().iter().filter(|probe| probe.state == ProbeState::Faulty).map(|probe| &probe.fault);
        let mut named: Vec<_> = alerted.chain(probed).chain(self.node.conditions.iter().map(|it| &it.fault)).collect();
        named.sort_unstable();
        named.dedup();
        let enabled = named.into_iter().filter(|name| self.policy.fault(name).is_some());
        self.spec.faults = enabled.filter_map(|name| self.open_fault(name, heard)).collect();
        ledger::sort_faults(&mut self.spec);
        if self.spec.faults.is_empty() && self.spec.repair.is_none() {
            self.spec.retry = false;
        }
    }

    fn open_fault(&self, name: &str, heard: &Heard) -> Option<OpenFault> {
        let (now, alerts) = (self.pass.now, &self.pass.policy.alerts);
        let known = self.spec.fault(name);
        let probed = self.probe(name).filter(|probe| probe.state == ProbeState::Faulty).map(|probe| probe.since);
        let conditions = self.pass.policy.opens_on_condition(name).then(|| self.conditions(name).map(|c| c.since));
        // These times come from the node's clock, so they count no more than an alert's `startsAt` does.
        let opened_at = known.map_or(now, |fault| fault.opened_at);
        let believable = |since: Timestamp| match known {
            Some(known) if since > now => known.since,
            _ => since.min(now).max(opened_at - alerts.max_backdate),
        };
        let from_node = probed.into_iter().chain(conditions.into_iter().flatten()).map(believable);
        let since = from_node.chain(ledger::onset(&self.spec, name, heard, alerts, now)).min()?;
        Some(match known {
            Some(known) if since <= known.since => OpenFault { since, ..known.clone() },
            // A later onset is a new run, which needs its own restart. A person's interruption stands.
            Some(known) => OpenFault { interrupted: known.interrupted, opened_at, ..OpenFault::new(name, since, now) },
            None => OpenFault::new(name, since, now),
        })
    }

    pub fn reboot_worthy(&self) -> impl Iterator<Item = &OpenFault> {
        self.spec.faults.iter().filter(|fault| self.policy.reboot_worthy(&fault.name))
    }

    /// What the sources say of the open faults, for the record.
    pub fn evidence(&self) -> Vec<String> {
        let of_fault = |name| self.evidence_of(name).into_iter().map(move |line| format!("{name}: {line}"));
        self.spec.faults.iter().flat_map(|fault| of_fault(&fault.name)).collect()
    }

    pub fn evidence_of(&self, fault: &str) -> Vec<String> {
        let alerts: BTreeSet<_> =
            ledger::firing(&self.spec, fault).map(|alert| format!("alert {}", alert.summary)).collect();
        let conditions = self.conditions(fault).map(|condition| format!("condition {}", condition.message));
        let probe = self.probe(fault).map(|probe| format!("probe {} {}", probe.state, probe.message).trim_end().into());
        alerts.into_iter().chain(conditions).chain(probe).collect()
    }

    /// For a node with no repair: restarts what is due, and lists in `due` the faults that call for a reboot.
    pub fn weigh_faults(&mut self, breaker: &BreakerState) {
        for fault in self.spec.faults.clone() {
            match self.weigh(&fault, breaker) {
                Ok(()) => self.due.push(fault),
                Err(stop) => self.stop(&fault.name, stop),
            }
        }
    }

    pub fn weigh(&mut self, fault: &OpenFault, breaker: &BreakerState) -> Result<(), Stop> {
        self.off_limits()?;
        let (name, policy) = (&fault.name, &self.policy.faults[&fault.name]);
        // A masked runtime takes the kubelet down with it, and a reboot would not bring either back.
        let masked = self.probes().iter().filter(|probe| probe.restarts == Some(RestartProgress::Masked));
        let related =
            |other: &&String| *other == name || self.policy.reboot_worthy(name) && self.policy.reboot_worthy(other);
        if let Some(other) = masked.map(|probe| &probe.fault).filter(related).min() {
            let message = format!("the unit behind {other} is masked; `systemctl unmask` it to have the node healed");
            return Err(Wait::new(Reason::Excluded, message).into());
        }
        let restart_at =
            policy.restart_after.0.filter(|_| self.policy.restart.enabled).map(|after| fault.since + after);
        let reboot_at = policy.reboot_after.0.map(|after| fault.since + after);
        let rebooting = reboot_at.filter(|_| self.policy.reboot.enabled);
        if let Some(at) = rebooting.filter(|_| !breaker.open) {
            self.prepare(name, at);
        }
        if let Some(at) = restart_at {
            below_threshold(self, at, || format!("a restart is due at {} (faults.{name}.restartAfter)", clock(at)))?;
            self.may_act(fault)?;
            let after_restart = self.restart(fault, breaker)?;
            let more_to_try = after_restart.reason == Reason::RestartPending;
            if reboot_at.is_none() || more_to_try && rebooting.is_none_or(|at| !self.pass.due(at)) {
                return Err(after_restart.into());
            }
        }
        let Some(at) = reboot_at else {
            let message =
                format!("no action is switched on for it; set restart.enabled to true, or faults.{name}.rebootAfter");
            return Err(Wait::new(Reason::RebootDisabled, message).into());
        };
        let off = if rebooting.is_none() { ", but reboot.enabled is false" } else { "" };
        below_threshold(self, at, || format!("a reboot is due at {} (faults.{name}.rebootAfter){off}", clock(at)))?;
        if rebooting.is_none() {
            return Err(Wait::new(
                Reason::RebootDisabled,
                format!("reboots are off; set pools.{}.reboot.enabled to true", self.node.pool),
            )
            .into());
        }
        Ok(self.may_act(fault)?)
    }
}

fn below_threshold(case: &Case, at: Timestamp, then: impl Fn() -> String) -> Result<(), Wait> {
    if case.pass.due(at) {
        return Ok(());
    }
    Err(Wait::new(Reason::BelowThreshold, format!("if it lasts, {}", then())))
}
