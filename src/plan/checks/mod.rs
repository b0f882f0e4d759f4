//! The table of checks: what must hold before each thing that nodemend does to a node.
//!
//! A check only reads. If it lacks something, it says so in its result, and the caller has that fetched.

mod cluster;
mod control_plane;
mod limits;
mod node;
mod readiness;
mod request;
mod steps;
#[cfg(test)]
mod tests;

pub use self::limits::limit_reached_until;
pub use self::node::{check_eligible, check_no_other_owner, check_step_allowed, startup_grace_ends};
use self::{Checkpoint::*, IfRepairing::*};
use super::draft::Blocked;
use super::requests::Requester;
use super::{NodeView, Slots, methods};
use crate::api::{NodeHealthSpec, OpenFault};
use crate::model::{FaultName, Repair, Step};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Checkpoint {
    /// Before a fault is timed against its thresholds.
    Consider,
    Restart,
    /// Before an early cordon.
    Cordon,
    /// For as long as an early cordon stands.
    KeepCordon,
    /// Before a repair takes its slots.
    Admit,
    Mark,
    /// Before each eviction and each call of a `beforeDrain` hook, and for as long as a `NoExecute` taint stands.
    Evict,
    /// Before each request to a method, and for as long as the agent has an order. Only the request that switches a
    /// machine on again needs no check.
    Send,
    /// Before the marks go back on a machine whose Node was deleted and has registered again.
    MarkAgain,
}

/// What becomes of a repair that has not sent its reboot when a check fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum IfRepairing {
    /// It is cancelled, and its faults are left to the person who took the marks off.
    Interrupt,
    Cancel,
    /// It is cancelled, and its request fails.
    GiveUp,
    /// It is cancelled if the node stays clear for `verify.stableFor`.
    CancelIfStable,
    /// It waits for up to `drain.maxTimeout`.
    Hold,
}

struct Row {
    /// This is how the check is named in the docs, and a test keeps the two the same.
    #[cfg_attr(not(test), expect(dead_code))]
    must_hold: &'static str,
    at: &'static [Checkpoint],
    if_repairing: IfRepairing,
    check: fn(&Question) -> Result<(), Blocked>,
}

const EVERY_REBOOT_STEP: &[Checkpoint] = &[Admit, Mark, Evict, Send];

/// The checks run from the top, and the first that fails is the reason that is shown. Those that cost a request come last.
#[rustfmt::skip]
const TABLE: &[Row] = &[
    row("The marks are as the repair put them",              Interrupt,      node::marks_intact,             &[Evict, Send]),
    row("The request still stands",                          Cancel,         request::stands,                EVERY_REBOOT_STEP),
    row("The node is not bare metal or excluded",            Cancel,         node::eligible,                 &[Consider, Cordon, KeepCordon, Admit, Mark, Evict, Send, MarkAgain]),
    row("The unit behind the fault is not masked",           Cancel,         node::unit_not_masked,          &[Consider, Cordon, KeepCordon, Admit, Mark, Evict, Send]),
    row("The action is on for the pool and the fault",       Cancel,         node::action_allowed,           EVERY_REBOOT_STEP),
    row("No control-plane node is reset or replaced",        Cancel,         steps::spares_control_plane,    EVERY_REBOOT_STEP),
    row("No other tool or person has the node",              Cancel,         node::no_other_owner,           &[Restart, Cordon, Admit, Mark, Evict, Send, MarkAgain]),
    row("Nothing is paused",                                 Cancel,         node::not_paused,               &[Restart, Cordon, KeepCordon, Admit, Mark, Evict, Send, MarkAgain]),
    row("The pool's and the cluster's objects can be read",  Hold,           node::pauses_known,             &[Restart, Cordon, Admit, Mark, Evict, Send, MarkAgain]),
    row("No person has interrupted this fault's repair",     Hold,           node::not_interrupted,          &[Restart, Cordon, KeepCordon, Admit]),
    row("If the fault has ended, so has every sign of it",   Hold,           readiness::trouble_is_over,     &[Evict, Send]),
    row("A fault that calls for a reboot is open",           CancelIfStable, readiness::fault_open,          &[Mark, Evict, Send]),
    row("No silence covers the fault",                       Hold,           cluster::not_silenced,          &[Restart, Cordon, Admit, Mark, Evict, Send]),
    row("The node has not just joined or booted",            Hold,           node::past_startup_grace,       &[Restart, Cordon, Admit]),
    row("The cluster's version is supported",                Hold,           cluster::version_supported,     EVERY_REBOOT_STEP),
    row("The control plane can spare the node",              Hold,           control_plane::can_spare_node,  &[Cordon, Admit, Mark, Evict, Send]),
    row("A method for the step can work",                    Hold,           readiness::has_a_method,        EVERY_REBOOT_STEP),
    row("The breaker is closed",                             Hold,           cluster::breaker_closed,        &[Cordon, KeepCordon, Admit, Mark, Evict, Send]),
    row("The fault is not open on too many nodes",           Hold,           cluster::not_widespread,        &[Cordon, KeepCordon]),
    row("Alertmanager has just been asked for silences",     Hold,           cluster::silences_known,        &[Cordon, Admit, Mark, Evict, Send]),
    row("The last request has had its time",                 Hold,           limits::last_request_is_over,   &[Admit, Send]),
    row("The machine is within its daily limit",             Hold,           limits::within_daily_limit,     &[Admit]),
    row("The machine's cooldown is over",                    Hold,           limits::cooled_down,            &[Admit]),
    row("No other node's failed repair blocks the pool",     Hold,           limits::pool_not_blocked,       EVERY_REBOOT_STEP),
    row("The pool is within its daily limit of failures",    Hold,           limits::pool_within_daily_limit, &[Admit]),
    row("No other node of the pool waits for an approval",   Hold,           steps::no_approval_is_awaited,  &[Admit]),
    row("The pool is within its daily limit of rebuilds",    GiveUp,         steps::within_rebuild_limit,    &[Admit, Send]),
    row("The agent does not dispute the fault",              Hold,           readiness::not_disputed,        &[Cordon, KeepCordon, Admit, Mark, Evict, Send]),
    row("A reboot window is open",                           Hold,           limits::in_window,              &[Admit]),
    row("The reboot is approved, if it has to be",           Hold,           limits::approved,               &[Admit]),
    row("The pool has room for a node left drained",         Hold,           limits::place_free,             &[Admit]),
    row("A pool slot and a cluster slot are free",           Hold,           limits::slots_free,             &[Admit]),
    row("The fault has had its restart and its threshold",   Hold,           readiness::past_threshold,      &[Mark, Evict, Send]),
    row("The fault has a fresh witness",                     Hold,           readiness::witnessed,           &[Cordon, Admit, Mark, Send]),
    row("A node that has not come back is alone in that",    Hold,           steps::has_not_come_back,       &[Admit, Send]),
    row("An agent that a request relies on answers",         Hold,           request::agent_answers,         &[Admit]),
    row("No blocking pod runs on the node",                  Hold,           readiness::no_blocking_pod,     EVERY_REBOOT_STEP),
    row("A request takes down no pod that has a budget",     GiveUp,         request::breaks_no_budget,      &[Send]),
    row("Each method has looked up what it needs",           Hold,           readiness::instances_known,     EVERY_REBOOT_STEP),
    row("No other Node names the same machine",              Hold,           steps::machine_is_its_own,      &[Admit, Send]),
    row("The node's local volumes can be read",              Hold,           steps::volumes_are_known,       &[Admit]),
    row("A later step is approved, if it has to be",         Hold,           steps::approved,                &[Send]),
    row("The agent has had a moment to read the logs",       Hold,           readiness::logs_are_read,       &[Send]),
    row("The machine and its volumes were just looked up",   Hold,           steps::looked_up_afresh,        &[Send]),
    row("The pool has counted the rebuild",                  Hold,           steps::rebuild_is_counted,      &[Send]),
];

const fn row(
    must_hold: &'static str,
    if_repairing: IfRepairing,
    check: fn(&Question) -> Result<(), Blocked>,
    at: &'static [Checkpoint],
) -> Row {
    Row { must_hold, at, if_repairing, check }
}

/// Why the node would be acted on.
#[derive(Clone, Copy)]
pub(super) enum Cause<'a> {
    Fault(&'a OpenFault),
    /// This is only for [`Admit`]. A repair that has begun knows its own request.
    Request(Requester<'a>),
    /// The repair's faults have all ended.
    Cleared,
    /// No open fault is needed. An operator asked for the repair, or the node is not Ready and its alert cannot show it.
    NeedsNoFault,
    /// This is only for a step beyond the reboot. The node is not Ready, and nothing on it can report a fault.
    NotBack,
}

/// May this be done to this node, for this cause?
#[derive(Clone, Copy)]
pub(super) struct Question<'a> {
    pub at: Checkpoint,
    pub node: &'a NodeView<'a>,
    /// The draft of its `NodeHealth`.
    pub spec: &'a NodeHealthSpec,
    pub cause: Cause<'a>,
    /// The step that would be taken.
    pub action: Step,
    /// The repair that asks. At [`Admit`], it is the failed repair that is to be tried again.
    pub repair: Option<&'a Repair>,
    /// Only [`Admit`] has these.
    pub slots: Option<&'a Slots<'a>>,
}

impl<'a> Question<'a> {
    pub fn new(at: Checkpoint, node: &'a NodeView<'a>, spec: &'a NodeHealthSpec, cause: Cause<'a>) -> Self {
        let action = match cause {
            Cause::Fault(fault) => methods::first_step(node, &fault.name),
            Cause::Request(requester) => requester.action(),
            Cause::Cleared | Cause::NeedsNoFault | Cause::NotBack => Step::Reboot,
        };
        Self { at, node, spec, cause, action, repair: None, slots: None }
    }

    pub fn of_repair(
        at: Checkpoint,
        node: &'a NodeView<'a>,
        spec: &'a NodeHealthSpec,
        cause: Cause<'a>,
        repair: &'a Repair,
    ) -> Self {
        let action = repair.next_step().map_or(repair.action, |next| next.action);
        Self { at, node, spec, cause, action, repair: Some(repair), slots: None }
    }

    fn requester(&self) -> Option<Requester<'a>> {
        if let Cause::Request(requester) = self.cause { Some(requester) } else { None }
    }

    fn fault(&self) -> Option<&'a OpenFault> {
        if let Cause::Fault(fault) = self.cause { Some(fault) } else { None }
    }

    fn fault_name(&self) -> &'a FaultName {
        let name = self.fault().map(|fault| &fault.name).or(self.repair.map(|repair| &repair.fault));
        name.or(self.requester().map(Requester::fault_name)).expect("a question has a fault, a repair or a requester")
    }
}

/// The first check that failed.
pub(super) struct Refusal {
    pub blocked: Blocked,
    pub if_repairing: IfRepairing,
    /// Its place in the table.
    pub row: usize,
}

impl From<Refusal> for Blocked {
    fn from(refusal: Refusal) -> Self {
        refusal.blocked
    }
}

pub(super) fn run(question: &Question) -> Result<(), Refusal> {
    run_from(0, question)
}

/// Leaves out the rows before that one.
pub(super) fn run_from(first_row: usize, question: &Question) -> Result<(), Refusal> {
    for (index, row) in TABLE.iter().enumerate().skip(first_row) {
        if row.at.contains(&question.at) {
            (row.check)(question).map_err(|blocked| Refusal { blocked, if_repairing: row.if_repairing, row: index })?;
        }
    }
    Ok(())
}
