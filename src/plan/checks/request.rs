//! Checks for a repair that was asked for, and that no fault has to justify.

use super::Question;
use crate::model::text::clock;
use crate::model::{Method, Reason, Repair, Step};
use crate::plan::draft::{Blocked, Need};
use crate::plan::repair::pods;
use crate::plan::requests::{self, Requester, Standing};
use crate::plan::{NodeView, witness};

fn hangs_in_its_reboot(node: &NodeView, repair: &Repair) -> bool {
    repair.action == Step::Reboot && repair.may_have_acted() && !node.facts.ready
}

pub(super) fn stands(question: &Question) -> Result<(), Blocked> {
    let Question { node, spec, repair, .. } = question;
    let served = match (question.requester(), repair) {
        (Some(requester), _) => Some(requester.served()),
        // A retry is a person's own order, and a machine that hangs on its way down must be brought back.
        (None, Some(it)) if it.failure().is_some() || hangs_in_its_reboot(node, it) => None,
        (None, _) => repair.and_then(|repair| repair.request.clone()),
    };
    let Some(served) = served else { return Ok(()) };
    match requests::standing(node, &served) {
        Standing::Stands => {}
        Standing::Unreadable => return Err(Blocked::for_a_moment()),
        Standing::Withdrawn(why) | Standing::Stopped(why) => {
            return Err(Blocked::because(Reason::RebootDisabled, why).for_the_pool());
        }
    }
    let retry_at = spec.requests.as_ref().and_then(|requests| requests.retry_required_at);
    let Some(at) = retry_at.filter(|_| served.is_by_file() && repair.is_none() && !spec.retry) else { return Ok(()) };
    let message = format!(
        "reboot.whenRequired has had its try; the next is at {}, or run `nodemend request reboot {}`",
        clock(at),
        node.name
    );
    Err(Blocked::because(Reason::Cooldown, message))
}

/// An agent that has died leaves its last report behind. The node would be drained, and then nothing could reboot it.
pub(super) fn agent_answers(question: &Question) -> Result<(), Blocked> {
    let Question { node, action, .. } = question;
    let relies_on_agent = match question.requester() {
        None => false,
        Some(Requester::File) => true,
        Some(Requester::Object(..)) => *action == Step::Reboot && node.policy.reboot.methods.contains(&Method::Agent),
    };
    if relies_on_agent { witness::check_agent_has_answered(node) } else { Ok(()) }
}

/// A pod that tolerates the cordon can come back after its eviction, and its budget then counts on it again.
pub(super) fn breaks_no_budget(&Question { node, repair, .. }: &Question) -> Result<(), Blocked> {
    if repair.is_none_or(|repair| repair.request.is_none() || hangs_in_its_reboot(node, repair)) {
        return Ok(());
    }
    for pod in pods::still_running(node) {
        let budget = node.context.snapshot.budgets.get(&pod.uid);
        if let Some(budget) = budget.ok_or_else(|| Blocked::for_a_moment().needing([Need::Budgets]))? {
            let message = format!(
                "pod {} has landed on the node since it was cordoned, and the disruption budget {budget} covers it",
                pod.full_name()
            );
            return Err(Blocked::because(Reason::BlockedByPod, message));
        }
    }
    Ok(())
}
