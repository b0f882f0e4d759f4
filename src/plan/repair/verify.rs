//! The `Verifying` stage: the node has booted, and has until its deadline to recover.

use jiff::Timestamp;

use super::recovery::{self, Recovery};
use super::{Next, deadline};
use crate::model::text::clock;
use crate::model::{Repair, Stage};
use crate::plan::{Draft, NodeView};

pub(super) fn verify(
    node: &NodeView,
    draft: &mut Draft,
    repair: &mut Repair,
    ordered_at: Timestamp,
    clear_since: Option<Timestamp>,
) -> Next {
    draft.set_all_waits(None);
    let verify = &node.policy.verify;
    let deadline = deadline::for_recovery(node.context, node.policy, ordered_at);
    let clear_since = recovery::clear_since(node, &draft.spec, repair, clear_since);
    // The wait for the node to prove stable may end after the deadline, but it cannot begin again after it.
    let Some(since) = clear_since.filter(|since| *since <= deadline) else {
        if node.due(deadline) {
            return Next::Fail(format!("node not recovered in {}", verify.timeout));
        }
        return Next::Enter(Stage::Verifying { ordered_at, clear_since: None });
    };
    let quiet_time = deadline::quiet_time(node.policy, &draft.spec, repair);
    match recovery::prove(node, draft, repair, since) {
        Some(Recovery::Probed) => Next::Succeed("the node has recovered: the agent's probes pass".into()),
        Some(Recovery::Inferred) => {
            repair.status.inferred = true;
            Next::Succeed(format!("the node has recovered (inferred: no alert for {quiet_time})"))
        }
        None if node.due(deadline::for_the_proof(node.context, node.policy, quiet_time, ordered_at)) => {
            let (since, obstacle) = (clock(since), recovery::obstacle(node, repair));
            Next::Fail(format!("the node has looked well since {since}, but that cannot be confirmed while {obstacle}"))
        }
        None => Next::Enter(Stage::Verifying { ordered_at, clear_since }),
    }
}
