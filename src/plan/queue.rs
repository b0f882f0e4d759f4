//! Decides which of the nodes that are due for a reboot may start their repair.

use jiff::Timestamp;

use super::case::{Case, next_repair};
use super::slots::Slots;
use super::version::{self, Support};
use super::{Stop, breaker, drain, gates};
use crate::api::{BreakerState, OpenFault};
use crate::model::text::clock;
use crate::model::{Action, Phase, Pod, Reason, Wait};
use crate::policy::BlockingPods;

pub fn serve<'a>(cases: &mut [Case<'a>], slots: &mut Slots<'a>, breaker: &BreakerState) {
    let mut order: Vec<_> = cases.iter_mut().collect();
    order.sort_by_key(|case| case.due.first().map(|fault| fault.since));
    for case in order {
        let going_on = !case.due.is_empty() && case.take_turn(slots, breaker);
        let mut claims = case.pass.claims.iter().filter(|slot| slot.node == case.name);
        let claimed =
            claims.any(|slot| case.stored.is_some_and(|stored| slot.repair == next_repair(case.name, stored)));
        // Using up the name is what lets the slots be freed: no controller can start that repair afterwards.
        if claimed && !going_on {
            case.spec.sequence += 1;
        }
    }
}

impl<'a> Case<'a> {
    /// Whether the node wants a slot, holds one, or should.
    pub fn is_involved(&self) -> bool {
        !self.due.is_empty()
            || self.stored_repair().is_some()
            || self.node.marks.repair.is_some()
            || self.pass.claims.iter().any(|slot| slot.node == self.name)
    }

    /// Whether the node is starting its repair.
    fn take_turn(&mut self, slots: &mut Slots<'a>, breaker: &BreakerState) -> bool {
        let due = std::mem::take(&mut self.due);
        match self.try_start(&due, slots, breaker) {
            Ok(()) => true,
            Err(Stop::Busy) => {
                slots.reserve(self);
                true
            }
            Err(Stop::Wait(wait)) => {
                for fault in due {
                    self.waits.entry(fault.name).or_insert(Some(wait.clone()));
                }
                false
            }
        }
    }

    fn try_start(&mut self, due: &[OpenFault], slots: &mut Slots<'a>, breaker: &BreakerState) -> Result<(), Stop> {
        if self.policy.dry_run && due.iter().any(|fault| fault.reboot_rehearsed) {
            return Err(Wait::new(Reason::DryRun, "the node would have been rebooted; set dryRun to false").into());
        }
        let stored = self.stored.ok_or(Stop::Busy)?;
        self.may_reboot(breaker)?;
        self.within_own_limits()?;
        slots.unblocked(self)?;
        // Asking for a witness costs writes, so it comes last. A dispute is known without asking.
        if due.iter().all(|fault| self.disputed(&fault.name)) {
            self.first_witnessed(due)?;
        }
        self.in_window()?;
        self.approved(due)?;
        let repair = next_repair(self.name, stored);
        slots.free_for(self, &repair)?;
        let fault = match self.first_witnessed(due) {
            // The oldest fault keeps its turn for the moment that an answer takes.
            Err(wait) if self.awaits_answer() => {
                slots.reserve(self);
                return Err(wait.into());
            }
            other => other?,
        };
        let pods = self.pass.pods(self.name).ok_or(Stop::Busy)?;
        self.no_blocking_pod(pods)?;
        self.instances_known()?;

        if self.policy.dry_run {
            let message = "dry run: the node would have been marked, drained and rebooted";
            if self.record_inaction(fault, Action::Reboot, Phase::DryRun, message, drain::names_to_evict(pods)) {
                self.edit_fault(&fault.name, |fault| fault.reboot_rehearsed = true);
            }
            return Err(Stop::Busy);
        }
        if slots.claim(self, &repair) {
            self.start_repair(repair, fault, pods);
        }
        Ok(())
    }

    /// The first of the faults that has a fresh witness. Those before it wait, each for its own reason.
    pub fn first_witnessed<'f>(&mut self, faults: &'f [OpenFault]) -> Result<&'f OpenFault, Wait> {
        let mut first_doubt = None;
        for fault in faults {
            let Err(doubt) = self.witness(&fault.name) else { return Ok(fault) };
            self.waits.insert(fault.name.clone(), Some(doubt.clone()));
            first_doubt.get_or_insert(doubt);
        }
        Err(first_doubt.unwrap_or(Wait::new(Reason::Unconfirmed, "no fault calls for a reboot")))
    }

    /// What is checked before the mark and again before the reboot.
    pub fn may_reboot(&self, breaker: &BreakerState) -> Result<(), Stop> {
        let (policy, snapshot) = (self.pass.policy, self.pass.snapshot);
        if let (true, Support::TooOld(least)) = (policy.enforce_min_version, version::support(&snapshot.version)) {
            let message =
                format!("the cluster is {}; upgrade to {least}, or set enforceMinVersion to false", snapshot.version);
            return Err(Wait::new(Reason::UnsupportedVersion, message).into());
        }
        if self.node.control_plane {
            self.control_plane_can_spare_it().map_err(|message| Wait::new(Reason::ControlPlane, message))?;
        }
        self.has_a_method()?;
        breaker::closed(self.pass, breaker)?;
        self.not_silenced()
    }

    fn control_plane_can_spare_it(&self) -> Result<(), String> {
        let nodes = self.pass.snapshot.nodes.iter().map(|(name, stored)| (name, &stored.value));
        let mut others = nodes.filter(|(name, node)| node.control_plane && *name != self.name).peekable();
        others.peek().ok_or("the only control-plane node is never rebooted, so mend it by hand")?;
        if !self.pass.policy.limits.control_plane {
            return Err("control-plane nodes are not rebooted; set limits.controlPlane to true".into());
        }
        match others.find(|(_, node)| !node.ready || node.marks.repair.is_some()) {
            Some((other, _)) => Err(format!("control-plane node {other} must be Ready and unmarked first")),
            None => Ok(()),
        }
    }

    pub fn within_daily_limit(
        &self,
        times: impl DoubleEndedIterator<Item = Timestamp>,
        limit: usize,
        key: &str,
    ) -> Result<(), Wait> {
        match gates::used_up_until(times, limit) {
            Some(until) if !self.spec.retry && !self.pass.due(until) => {
                let message = format!(
                    "limits.{key} ({limit}) is used up until {}; look for the cause, then `nodemend retry {}` allows one more",
                    clock(until),
                    self.name
                );
                Err(Wait::new(Reason::RebootLimitReached, message))
            }
            _ => Ok(()),
        }
    }

    fn within_own_limits(&self) -> Result<(), Wait> {
        let limit = self.pass.policy.limits.reboots_per_node_per_day;
        self.within_daily_limit(self.spec.disruptions.iter().copied(), limit, "rebootsPerNodePerDay")?;
        match self.spec.cooldown_from.map(|from| from + self.policy.reboot.cooldown) {
            Some(until) if !self.spec.retry && !self.pass.due(until) => {
                let message = format!(
                    "the node was rebooted lately; reboot.cooldown ends at {}, or `nodemend retry {}` skips it",
                    clock(until),
                    self.name
                );
                Err(Wait::new(Reason::Cooldown, message))
            }
            _ => Ok(()),
        }
    }

    fn in_window(&self) -> Result<(), Wait> {
        match self.policy.reboot.windows.iter().filter_map(|window| window.next_open(self.pass.now)).min() {
            Some(opens) if !self.pass.due(opens) => {
                Err(Wait::new(Reason::OutsideWindow, format!("the next of reboot.windows opens at {}", clock(opens))))
            }
            _ => Ok(()),
        }
    }

    fn approved(&self, due: &[OpenFault]) -> Result<(), Wait> {
        let covers = |fault: &OpenFault| self.spec.approved_at.is_some_and(|at| at >= fault.since);
        if !self.policy.reboot.approval || self.policy.dry_run || due.iter().any(covers) {
            return Ok(());
        }
        Err(Wait::new(
            Reason::AwaitingApproval,
            format!("reboot.approval is on; `nodemend approve {}` lets it go ahead", self.name),
        ))
    }

    fn no_blocking_pod(&self, pods: &[Pod]) -> Result<(), Wait> {
        let blocks = |pod: &Pod, rule: &BlockingPods| {
            rule.namespace.as_ref().is_none_or(|namespace| *namespace == pod.namespace)
                && rule.selector.as_ref().is_none_or(|selector| selector.matches(&pod.labels))
        };
        let Some(pod) = pods.iter().find(|pod| self.policy.reboot.blocking_pods.iter().any(|rule| blocks(pod, rule)))
        else {
            return Ok(());
        };
        let message = format!("pod {} matches reboot.blockingPods; let it finish, or delete it", drain::name(pod));
        Err(Wait::new(Reason::BlockedByPod, message))
    }
}
