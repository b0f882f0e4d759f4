//! The `Failed` stage: the node keeps its marks until it recovers or a person acts.

use super::{Next, hooks, recovery};
use crate::model::{BootId, FailedState, REPAIRING, Reason, Repair, Stage, Transition, Wait};
use crate::plan::draft::Candidacy;
use crate::plan::explain::RUNBOOK;
use crate::plan::{Draft, NodeView};

const LOST_RESOLVE: &str = ". Its alert has not been heard of since the reboot, so the node may be well, and a silence \
    or an inhibition may have hidden the resolve; set alerts.prometheus or alerts.alertmanagers to have that found out";

pub(super) fn await_person(
    node: &NodeView,
    draft: &mut Draft,
    repair: &mut Repair,
    mut failure: FailedState,
    is_on_record: bool,
) -> Next {
    failure.recorded |= is_on_record && node.facts.marks.state.as_deref() != Some(REPAIRING);
    failure.clear_since = recovery::clear_since(node, &draft.spec, repair, failure.clear_since);
    if recovery::may_return(node, draft, repair, failure.clear_since) {
        let message = "the node has recovered; its marks are removed and its pool is free";
        repair.log(node.now(), Transition::Recovered, message);
        draft.spec.retry = false;
        return Next::Enter(Stage::Releasing);
    }
    if draft.spec.retry && failure.retry_boot.is_empty() {
        failure.retry_boot.clone_from(&node.facts.boot_id);
    }
    // Someone else has done the reboot that was asked for, and may have mended the machine.
    if failure.retry_boot != node.facts.boot_id {
        draft.spec.retry = false;
    }
    if !draft.spec.retry {
        let mut message = format!("{}; follow {RUNBOOK}, or run `nodemend retry {}`", repair.status.message, node.name);
        if recovery::may_have_lost_resolve(node, &draft.spec, repair) {
            message += LOST_RESOLVE;
        }
        if let Some(hook) = hooks::failure_before_return(&node.policy.hooks.before_return, repair) {
            message += &format!(". It will not return by itself, as its {hook}");
        }
        draft.set_all_waits(Some(&Wait::new(Reason::RepairFailed, message)));
        failure.retry_boot = BootId::default();
        failure.retry_waits_for.clear();
    } else if failure.recorded && is_on_record {
        // The new repair takes this one's place, so this one must be on record first.
        draft.candidacy = Some(Candidacy::Retry);
    }
    Next::Enter(Stage::Failed(failure))
}
