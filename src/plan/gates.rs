//! The reasons to leave a node alone that hold for restarts and reboots alike. The agent applies the same ones.

use jiff::Timestamp;

use super::case::Case;
use crate::api::{EXCLUDE_LABEL, OpenFault, Pause};
use crate::model::text::{clip, clock};
use crate::model::time::Period;
use crate::model::{Hold, Node, Reason, Wait};
use crate::policy::Policy;

/// A node that is never healed (S17).
pub fn off_limits(node: &Node) -> Result<(), Wait> {
    let Some(reason) = node.ineligible else { return Ok(()) };
    let never = |labels| format!("it is never healed, so mend it by hand; if that is wrong, see its label {labels}");
    let message = match reason {
        Reason::BareMetal => never("node.kubernetes.io/baremetal or its older form, and unsupportedNodes.bareMetal"),
        Reason::Hypernode => never("volcano.sh/hypernode, and unsupportedNodes.hypernode"),
        _ => format!("the node has opted out; remove its label {EXCLUDE_LABEL}"),
    };
    Err(Wait::new(reason, message))
}

/// A node that a person or another controller is working on.
pub fn in_other_hands(policy: &Policy, node: &Node) -> Result<(), Wait> {
    if let Some(sign) = node.taken_by {
        return Err(Wait::new(
            Reason::OtherController,
            format!(
                "another controller is at work on the node ({sign}); let it finish, or if it has, remove that from the Node's taints, annotations or finalizers"
            ),
        ));
    }
    let cordoned = node.marks.holds.contains(&Hold::Cordon) && !node.marks.added.contains(&Hold::Cordon);
    if cordoned && !policy.limits.cordoned_nodes {
        return Err(Wait::new(Reason::Cordoned, "someone cordoned the node; uncordon it, or set limits.cordonedNodes"));
    }
    Ok(())
}

/// When a node that has joined or booted is no longer left alone.
pub fn grace_ends(policy: &Policy, node: &Node, booted_at: Option<Timestamp>) -> Timestamp {
    booted_at.map_or(node.created_at, |at| at.max(node.created_at)) + policy.startup_grace
}

/// When a daily limit next allows one more, if it has ever been reached. `times` are oldest first.
pub fn used_up_until(times: impl DoubleEndedIterator<Item = Timestamp>, limit: usize) -> Option<Timestamp> {
    times.rev().nth(limit - 1).map(|at| at + Period::DAY)
}

/// Who paused, why, and how to undo it. `name` is that of the pool or node.
pub fn describe_pause(scope: &str, name: &str, pause: &Pause) -> String {
    let why = if pause.reason.is_empty() { String::new() } else { format!(" ({})", clip(&pause.reason, 200)) };
    let until = pause.until.map(|until| format!(" until {}", clock(until))).unwrap_or_default();
    let (what, flag) = match scope {
        "cluster" => ("the cluster".into(), String::new()),
        _ => (format!("{scope} {name}"), format!(" --{scope} {name}")),
    };
    format!("{} paused {what}{until}{why}; `nodemend resume{flag}` ends that", clip(&pause.by, 100))
}

/// What a person did about this one fault.
pub fn held_by_hand(node: &str, fault: &OpenFault) -> Result<(), Wait> {
    if fault.interrupted {
        let message = format!(
            "someone removed its repair's marks, so it is left to them; `nodemend resume --node {node}` ends that"
        );
        return Err(Wait::new(Reason::Paused, message));
    }
    if fault.silenced {
        return Err(Wait::new(
            Reason::Silenced,
            "an Alertmanager silence covers it; find it in Alertmanager or with `amtool silence query`, and expire it",
        ));
    }
    Ok(())
}

impl Case<'_> {
    pub fn off_limits(&self) -> Result<(), Wait> {
        off_limits(self.node)
    }

    pub fn paused(&self, pool: &str) -> Result<(), Wait> {
        let snapshot = self.pass.snapshot;
        let pauses = [
            ("cluster", "", snapshot.cluster().and_then(|cluster| cluster.pause.as_ref())),
            ("pool", pool, snapshot.pool(pool).and_then(|pool| pool.pause.as_ref())),
            ("node", self.name, self.spec.pause.as_deref()),
        ];
        let holds = |pause: &&Pause| pause.until.is_none_or(|until| !self.pass.due(until));
        let first =
            pauses.into_iter().find_map(|(scope, name, pause)| Some(describe_pause(scope, name, pause.filter(holds)?)));
        first.map_or(Ok(()), |message| Err(Wait::new(Reason::Paused, message)))
    }

    pub fn may_act(&self, fault: &OpenFault) -> Result<(), Wait> {
        in_other_hands(self.pass.policy, self.node)?;
        self.paused(&self.node.pool)?;
        held_by_hand(self.name, fault)?;
        // A node's clock may run ahead, and a boot in the future would hold it for good.
        let booted = self.last_report().and_then(|report| report.booted_at).filter(|at| *at <= self.pass.now);
        let until = grace_ends(self.pass.policy, self.node, booted.max(self.spec.booted_at));
        if !self.pass.due(until) {
            let message = format!("the node has just joined or booted; startupGrace ends at {}", clock(until));
            return Err(Wait::new(Reason::StartingUp, message));
        }
        Ok(())
    }
}
