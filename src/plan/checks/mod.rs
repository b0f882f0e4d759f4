//! The table of checks: what must hold before each thing that nodemend does to a node.
//!
//! A check only reads. If it lacks something, it says so in its result, and the caller has that fetched.

mod cluster;
mod control_plane;
mod limits;
mod node;
mod readiness;
#[cfg(test)]
mod tests;

pub use self::limits::limit_reached_until;
pub(super) use self::node::check_reboots_on;
pub use self::node::{check_eligible, check_no_other_owner, startup_grace_ends};
use self::{Checkpoint::*, IfRepairing::*};
use super::draft::Blocked;
use super::{NodeView, Slots};
use crate::api::{NodeHealthSpec, OpenFault};
use crate::model::{FaultName, Repair};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Checkpoint {
    /// Before a fault is timed against its thresholds.
    Consider,
    Restart,
    /// Before a reboot repair takes its slots.
    Admit,
    Mark,
    /// Before each eviction, and for as long as a `NoExecute` taint stands.
    Evict,
    /// Before each reboot request, and for as long as the agent has an order.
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
    row("The marks are as the repair put them",             &[Evict, Send],                                 Interrupt,      node::marks_intact),
    row("The node is not bare metal or excluded",           &[Consider, Admit, Mark, Evict, Send, MarkAgain], Cancel,       node::eligible),
    row("The unit behind the fault is not masked",          &[Consider, Admit, Mark, Evict, Send],          Cancel,         node::unit_not_masked),
    row("Reboots are on in the node's pool",                EVERY_REBOOT_STEP,                              Cancel,         node::reboots_allowed),
    row("No other tool or person has the node",             &[Restart, Admit, Mark, Evict, Send, MarkAgain], Cancel,        node::no_other_owner),
    row("Nothing is paused",                                &[Restart, Admit, Mark, Evict, Send, MarkAgain], Cancel,        node::not_paused),
    row("The pool's and the cluster's objects can be read", &[Restart, Admit, Mark, Evict, Send, MarkAgain], Hold,          node::pauses_known),
    row("No person has interrupted this fault's repair",    &[Restart, Admit],                              Hold,           node::not_interrupted),
    row("If the fault has ended, so has every sign of it",  &[Evict, Send],                                 Hold,           readiness::trouble_is_over),
    row("A fault that calls for a reboot is open",          &[Mark, Evict, Send],                           CancelIfStable, readiness::fault_open),
    row("No silence covers the fault",                      &[Restart, Admit, Mark, Evict, Send],           Hold,           cluster::not_silenced),
    row("The node has not just joined or booted",           &[Restart, Admit],                              Hold,           node::past_startup_grace),
    row("The cluster's version is supported",               EVERY_REBOOT_STEP,                              Hold,           cluster::version_supported),
    row("The control plane can spare the node",             EVERY_REBOOT_STEP,                              Hold,           control_plane::can_spare_node),
    row("A reboot method can work",                         EVERY_REBOOT_STEP,                              Hold,           readiness::has_a_method),
    row("The breaker is closed",                            EVERY_REBOOT_STEP,                              Hold,           cluster::breaker_closed),
    row("Alertmanager has just been asked for silences",    EVERY_REBOOT_STEP,                              Hold,           cluster::silences_known),
    row("The machine is within its daily limit",            &[Admit],                                       Hold,           limits::within_daily_limit),
    row("The machine's cooldown is over",                   &[Admit],                                       Hold,           limits::cooled_down),
    row("No other node's failed repair blocks the pool",    EVERY_REBOOT_STEP,                              Hold,           limits::pool_not_blocked),
    row("The pool is within its daily limit of failures",   &[Admit],                                       Hold,           limits::pool_within_daily_limit),
    row("The agent does not dispute the fault",             EVERY_REBOOT_STEP,                              Hold,           readiness::not_disputed),
    row("A reboot window is open",                          &[Admit],                                       Hold,           limits::in_window),
    row("The reboot is approved, if it has to be",          &[Admit],                                       Hold,           limits::approved),
    row("The pool's slot and a cluster slot are free",      &[Admit],                                       Hold,           limits::slots_free),
    row("The fault has had its restart and its threshold",  &[Mark, Evict, Send],                           Hold,           readiness::past_threshold),
    row("The fault has a fresh witness",                    &[Admit, Mark, Send],                           Hold,           readiness::witnessed),
    row("No blocking pod runs on the node",                 EVERY_REBOOT_STEP,                              Hold,           readiness::no_blocking_pod),
    row("Each cloud has been asked about the machine",      EVERY_REBOOT_STEP,                              Hold,           readiness::instances_known),
];

const fn row(
    must_hold: &'static str,
    at: &'static [Checkpoint],
    if_repairing: IfRepairing,
    check: fn(&Question) -> Result<(), Blocked>,
) -> Row {
    Row { must_hold, at, if_repairing, check }
}

/// Why the node would be acted on.
#[derive(Clone, Copy)]
pub(super) enum Cause<'a> {
    Fault(&'a OpenFault),
    /// The repair's faults have all ended.
    Cleared,
    /// No open fault is needed. An operator asked for the repair, or the node is not Ready and its alert cannot show it.
    NeedsNoFault,
}

/// May this be done to this node, for this cause?
#[derive(Clone, Copy)]
pub(super) struct Question<'a> {
    pub at: Checkpoint,
    pub node: &'a NodeView<'a>,
    /// The draft of its `NodeHealth`.
    pub spec: &'a NodeHealthSpec,
    pub cause: Cause<'a>,
    /// The repair that asks. At [`Admit`], it is the failed repair that is to be tried again.
    pub repair: Option<&'a Repair>,
    /// Only [`Admit`] has these.
    pub slots: Option<&'a Slots<'a>>,
}

impl<'a> Question<'a> {
    pub fn new(at: Checkpoint, node: &'a NodeView<'a>, spec: &'a NodeHealthSpec, cause: Cause<'a>) -> Self {
        Self { at, node, spec, cause, repair: None, slots: None }
    }

    fn fault(&self) -> Option<&'a OpenFault> {
        if let Cause::Fault(fault) = self.cause { Some(fault) } else { None }
    }

    fn fault_name(&self) -> &'a FaultName {
        let name = self.fault().map(|fault| &fault.name).or(self.repair.map(|repair| &repair.fault));
        name.expect("a question without a fault comes from a repair")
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
    for (index, row) in TABLE.iter().enumerate() {
        if row.at.contains(&question.at) {
            (row.check)(question).map_err(|blocked| Refusal { blocked, if_repairing: row.if_repairing, row: index })?;
        }
    }
    Ok(())
}
