//! What a replica decides about its own part: what to do while it does not lead, and when to stop leading.

use jiff::Timestamp;

use super::{Change, Effect, Key, Plan, Snapshot, Write};
use crate::model::{Node, RepairId, Versioned};
use crate::policy::Policy;
use crate::signals::ledger;

/// The plan of a replica that does not lead. It only answers the leader's requests for a witness.
pub fn follow(policy: &Policy, snapshot: &Snapshot, now: Timestamp) -> Plan {
    let asked = snapshot.healths.iter().filter(|(_, health)| health.value.spec.ask.is_some());
    let answers = asked.filter_map(|(name, stored)| {
        let Versioned { version, value } = &**stored;
        let heard = snapshot.heard.get(name)?;
        let mut spec = value.spec.clone();
        ledger::renew(&mut spec, heard, &policy.alerts, now);
        (spec != value.spec).then(|| Write::plain(Key::Health(name.clone()), Some(*version), Change::Health(spec)))
    });
    Plan { effects: answers.map(|write| Effect::Write(Box::new(write))).collect(), ..Plan::default() }
}

/// A reason for the leader to offer the Lease to the others. It does so once for each such reason.
#[derive(Clone, PartialEq)]
pub enum HandOver {
    Repair(RepairId),
    /// Only the kubelet refreshes the policy file, so this replica may no longer have the latest.
    NotReady {
        since: Option<Timestamp>,
    },
}

pub fn reason_to_hand_over(own_node: &Node) -> Option<HandOver> {
    let not_ready = (!own_node.ready).then_some(HandOver::NotReady { since: own_node.ready_changed_at });
    own_node.marks.repair.clone().map(HandOver::Repair).or(not_ready)
}
