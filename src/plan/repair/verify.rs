//! The stages after the boot: the node has until its deadline to recover, and must then pass its hooks.

use jiff::Timestamp;

use super::hooks::{self, Hooks};
use super::recovery::{self, Recovery};
use super::{Next, deadline};
use crate::model::text::clock;
use crate::model::{FailureKind, Repair, Stage};
use crate::plan::{Draft, Key, NodeView, resources};

pub(super) fn verify(
    node: &NodeView,
    draft: &mut Draft,
    repair: &mut Repair,
    ordered_at: Timestamp,
    clear_since: Option<Timestamp>,
) -> Next {
    draft.set_all_waits(None);
    let timeout = node.policy.step(repair.action).timeout;
    let deadline = deadline::for_recovery(node.context, node.policy, repair.action, ordered_at);
    let clear_since = recovery::clear_since(node, &draft.spec, repair, clear_since);
    // The wait for the node to prove stable may end after the deadline, but it cannot begin again after it.
    let Some(since) = clear_since.filter(|since| *since <= deadline) else {
        if node.due(deadline) {
            let missing = resources::missing(node, &draft.spec).map(|missing| format!("; {missing}"));
            let message = format!("node not recovered in {timeout}{}", missing.unwrap_or_default());
            return Next::FailStep(FailureKind::NotCured.because(message));
        }
        return Next::Enter(Stage::Verifying { ordered_at, clear_since: None });
    };
    let quiet_time = deadline::quiet_time(node.policy, &draft.spec, repair);
    match finish_if_proven(node, draft, repair, since) {
        Some(next) => next,
        None if node.due(deadline::for_the_proof(node.context, node.policy, quiet_time, deadline)) => {
            let (since, obstacle) = (clock(since), recovery::obstacle(node, repair));
            let message =
                format!("the node has looked well since {since}, but that cannot be confirmed while {obstacle}");
            Next::Fail(FailureKind::Unconfirmed.because(message))
        }
        None => Next::Enter(Stage::Verifying { ordered_at, clear_since }),
    }
}

/// For a node that has shown no fault since then. `None` while that does not prove its recovery.
pub(super) fn finish_if_proven(
    node: &NodeView,
    draft: &mut Draft,
    repair: &mut Repair,
    since: Timestamp,
) -> Option<Next> {
    repair.status.inferred = matches!(recovery::prove(node, draft, repair, since)?, Recovery::Inferred);
    Some(run_hooks(node, draft, repair))
}

pub(super) fn run_hooks(node: &NodeView, draft: &mut Draft, repair: &mut Repair) -> Next {
    draft.set_all_waits(None);
    // Bringing a fault out is what a burn-in is for.
    if recovery::clear_since(node, &draft.spec, repair, None).is_none() {
        draft.options.confirm.insert(Key::Node(node.name.clone()));
        let message = "the node became faulty or not Ready during its beforeReturn hooks";
        return Next::FailStep(FailureKind::NotCured.because(message));
    }
    match hooks::run_before_return(node, draft, repair) {
        Hooks::Running => Next::Enter(Stage::BeforeReturn),
        Hooks::Failed(cause) => Next::Fail(FailureKind::HookFailed.because(cause)),
        Hooks::Passed if repair.status.inferred => {
            let quiet_time = deadline::quiet_time(node.policy, &draft.spec, repair);
            Next::Succeed(format!("the node has recovered (inferred: no alert for {quiet_time})"))
        }
        Hooks::Passed => Next::Succeed("the node has recovered: the agent's probes pass".into()),
    }
}
