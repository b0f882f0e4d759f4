//! The life of a reboot repair: one match on its stage.
//!
//! Each stage acts on the repair as it is stored, and never on its own draft, so the intent comes before the act.

mod before_reboot;
mod begin;
pub mod deadline;
mod drain;
mod failed;
pub mod hooks;
pub mod logs;
pub mod marks;
mod next_step;
mod operate;
pub mod operation;
mod parked;
pub mod pods;
mod reboot;
mod recovery;
pub mod resolved;
mod send;
mod verify;

use jiff::Timestamp;

pub use self::begin::{Origin, start};
use super::checks::{self, Cause, Checkpoint, Question, Refusal};
use super::{Draft, Key, NodeView, PlanContext, faults, records, requests, slots};
use crate::api::{NodeHealthSpec, OpenFault};
use crate::model::fault::failure_prefix;
use crate::model::time::Period;
use crate::model::{Ending, FailureKind, FailureReason, Reason, Repair, Stage, Step, Wait};

/// What a stage has decided.
enum Next {
    Stay,
    Enter(Stage),
    Succeed(String),
    /// The node is left drained.
    Park(String),
    Fail(FailureReason),
    /// The step has not cured the node. The repair goes on to its next step, and fails if it has none.
    FailStep(FailureReason),
    /// A check has called it off, and keeps the node from beginning again. A request goes on once that check passes.
    Cancel(String),
    /// It cannot go on, and the node goes back into service. A request fails, since another try would go no better.
    GiveUp(String),
    /// A person has taken the marks off, and gets the node.
    Interrupt(String),
}

/// Takes the node's repair one step further, or takes charge of marks that have no repair.
pub fn advance(node: &NodeView, draft: &mut Draft) {
    let Some(mut repair) = draft.spec.repair.take() else { return begin::adopt_marks(node, draft) };
    if matches!(repair.stage, Stage::Unknown(_)) {
        let message = "a later release of nodemend began its repair; run that release, or `nodemend cleanup`";
        draft.set_all_waits(Some(&Wait::new(Reason::OtherController, message)));
        draft.spec.repair = Some(repair);
        return;
    }
    let record = records::of_repair(node.context, node.name, &node.facts.uid, &repair);
    let is_on_record =
        records::settle(node.context, record, &mut draft.effects) && is_outcome_counted(node.context, &repair);
    // A view of the Node from before the repair can decide nothing. If a fresh read shows this same version, etcd has
    // been restored from a backup, and the version that the repair names will never come.
    if node.version < repair.marks.node_version {
        repair.marks.node_version = node.version;
        draft.options.confirm.insert(Key::Node(node.name.clone()));
        draft.spec.repair = Some(repair);
        return;
    }
    marks::keep_in_step(node, draft, &mut repair);
    let has_open_fault = open_faults(node, &draft.spec, &repair).next().is_some();
    resolved::keep_track(node, &mut repair, has_open_fault);

    logs::keep(node, &mut repair);
    parked::prepare_to_follow_reboot(node, draft, &repair);

    let steps_before = repair.status.steps.len();
    let next = match repair.stage.clone() {
        Stage::Marking { pace } => before_reboot::mark(node, draft, &mut repair, pace),
        Stage::BeforeDrain { pace } => before_reboot::run_hooks(node, draft, &mut repair, pace),
        Stage::Draining { pace, recent_pods } => before_reboot::drain(node, draft, &mut repair, pace, recent_pods),
        Stage::Drained { pace } => before_reboot::order_reboot(node, draft, &mut repair, pace),
        Stage::Rebooting { ordered_at } => reboot::await_boot(node, draft, &mut repair, ordered_at),
        Stage::BeforeStep(next) => next_step::await_checks(node, draft, &mut repair, next),
        Stage::Operating { ordered_at, fenced_until } => {
            operate::await_end(node, draft, &mut repair, ordered_at, fenced_until)
        }
        Stage::Verifying { ordered_at, clear_since } => {
            verify::verify(node, draft, &mut repair, ordered_at, clear_since)
        }
        Stage::BeforeReturn => verify::run_hooks(node, draft, &mut repair),
        Stage::Parked { clear_since } => parked::stay_drained(node, draft, &mut repair, clear_since),
        Stage::Failed(failure) => failed::await_person(node, draft, &mut repair, failure, is_on_record),
        Stage::Releasing if is_on_record && marks::are_gone_for_good(node, &repair) => {
            return draft.options.confirm.extend(requests::key_of(&repair).filter(|_| repair.fails_its_request()));
        }
        Stage::Releasing | Stage::Unknown(_) => Next::Stay,
    };
    apply(node, draft, &mut repair, next);
    publish_steps(node, draft, &repair, steps_before);
    draft.spec.repair = Some(repair);
}

/// Whether the pool and the request have taken in how the repair has ended, so that it may be forgotten.
pub fn is_outcome_counted(context: &PlanContext, repair: &Repair) -> bool {
    slots::is_failure_counted(context.snapshot, repair) && requests::is_outcome_stored(context, repair)
}

fn apply(node: &NodeView, draft: &mut Draft, repair: &mut Repair, next: Next) {
    if let (Some(served), Next::GiveUp(_) | Next::Interrupt(_)) = (&mut repair.request, &next) {
        served.given_up = true;
    }
    let fail =
        |failure: FailureReason| Some((Ending::Failed(failure.kind), describe_failure(repair, &failure.message)));
    let ending = match next {
        Next::Stay => None,
        Next::Enter(stage) => {
            repair.enter(stage);
            None
        }
        Next::Succeed(message) => Some((Ending::Succeeded, message)),
        Next::Park(message) => Some((Ending::Parked, message)),
        Next::FailStep(failure) => {
            let next = next_step::after_failure(node, repair, failure);
            return apply(node, draft, repair, next);
        }
        Next::Fail(FailureReason { message: cause, .. }) if parked::can_follow_reboot(node, repair) => {
            let step = repair.action.noun();
            Some((Ending::Parked, format!("the {step} did not cure it ({cause}), so the node is left drained")))
        }
        Next::Fail(failure) => fail(failure),
        // The node of a retry has failed a repair already, so it must not go back into service.
        Next::Cancel(cause) | Next::GiveUp(cause) if repair.retry_of.is_some() => {
            fail(FailureKind::CalledOff.because(format!("the retry was called off: {cause}")))
        }
        Next::Cancel(cause) | Next::GiveUp(cause) => Some((Ending::Cancelled, format!("cancelled: {cause}"))),
        Next::Interrupt(cause) => {
            draft.spec.interrupt_faults();
            Some((Ending::Cancelled, format!("cancelled: {cause}")))
        }
    };
    if let Some((ending, message)) = ending {
        end(node, draft, repair, ending, message);
    }
    if !matches!(repair.stage, Stage::Rebooting { .. }) {
        draft.spec.reboot_order = None;
    }
}

pub fn describe_failure(repair: &Repair, cause: &str) -> String {
    match repair.request {
        Some(_) => format!("the requested {} failed: {cause}", repair.action.noun()),
        None => format!("{}: {cause}", failure_prefix(&repair.fault)),
    }
}

fn end(node: &NodeView, draft: &mut Draft, repair: &mut Repair, ending: Ending, message: String) {
    let cools_down = match ending {
        Ending::Succeeded | Ending::Failed(_) => true,
        Ending::Parked => repair.request.is_none(),
        Ending::Cancelled => repair.may_have_acted(),
    };
    if cools_down {
        draft.spec.cooldown_from = Some(node.now());
    }
    if ending == Ending::Parked {
        repair.action = Step::Drain;
    }
    repair.end(node.now(), ending, message);
    if let Some(served) = repair.request.as_ref().filter(|_| ending == Ending::Parked || repair.fails_its_request()) {
        requests::mark_done(node.context.snapshot, &mut draft.spec, served, node.now());
    }
    // A request that the snapshot lacks may only be new to it.
    if ending == Ending::Cancelled {
        draft.options.confirm.extend(requests::key_of(repair));
    }
}

fn publish_steps(node: &NodeView, draft: &mut Draft, repair: &Repair, from: usize) {
    for step in &repair.status.steps[from..] {
        draft.options.events.push(node.event(step.name.clone(), &step.message));
    }
}

fn count_in_daily_limit(spec: &mut NodeHealthSpec, repair: &mut Repair, now: Timestamp) {
    if !repair.counted_in_daily_limit {
        repair.counted_in_daily_limit = true;
        spec.disruptions.retain(|at| now < *at + Period::DAY);
        spec.disruptions.push(now);
    }
}

/// Runs the table of checks. The repair may go on if any one of the node's faults passes them all. If none does, the
/// refusal is that of the fault which came furthest.
fn check(at: Checkpoint, node: &NodeView, draft: &mut Draft, repair: &Repair) -> Result<(), Refusal> {
    let mut refusals = Vec::new();
    for cause in causes(at, node, &draft.spec, repair) {
        match checks::run(&Question::of_repair(at, node, &draft.spec, cause, repair)) {
            Ok(()) => return Ok(()),
            Err(refusal) => refusals.push(refusal),
        }
    }
    draft.needs.extend(refusals.iter().flat_map(|refusal| &refusal.blocked.needs));
    Err(refusals.into_iter().rev().max_by_key(|refusal| refusal.row).expect("a repair always has a cause"))
}

fn causes<'s>(at: Checkpoint, node: &NodeView, spec: &'s NodeHealthSpec, repair: &Repair) -> Vec<Cause<'s>> {
    if at == Checkpoint::Send && matches!(repair.stage, Stage::BeforeStep(_) | Stage::Operating { .. }) {
        return next_step::causes(node, spec, repair);
    }
    // A machine that hangs on its way down takes its exporter and its agent with it, so nothing can witness its fault.
    let hangs = repair.may_have_acted() && !node.facts.ready && !node.contradicts(&repair.fault);
    if hangs || repair.retry_of.is_some() || repair.request.is_some() || resolved::goes_on_without_alert(node, repair) {
        return vec![Cause::NeedsNoFault];
    }
    let causes: Vec<_> = open_faults(node, spec, repair).map(Cause::Fault).collect();
    if causes.is_empty() { vec![Cause::Cleared] } else { causes }
}

/// The faults that can keep the repair going.
fn open_faults<'s>(node: &NodeView, spec: &'s NodeHealthSpec, repair: &Repair) -> impl Iterator<Item = &'s OpenFault> {
    faults::reboot_worthy(node, spec)
        .filter(|fault| fault.name == repair.fault || !fault.disputed && !faults::is_stale(node, &fault.name))
}
