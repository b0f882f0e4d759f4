//! A reboot repair, as the planner works with it. `api::repair` converts it to the stored form and back.

use jiff::Timestamp;

use super::{
    Additions, Attempt, BootId, DrainMode, FaultName, Phase, PoolName, RepairId, RepairStatus, RepairStep, Transition,
    Uid, UnknownFields, Version,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Repair {
    /// The name of its record, and the idempotency key of its reboot.
    pub id: RepairId,
    /// The pool that it began in. It holds that pool's slot and follows that pool's policy.
    pub pool: PoolName,
    pub fault: FaultName,
    /// The failed repair whose marks it takes over, if an operator asked for it with `nodemend retry`.
    pub retry_of: Option<RepairId>,
    /// The boot that it is to end.
    pub old_boot: BootId,
    pub stage: Stage,
    pub marks: MarkProgress,
    pub drain_mode: DrainMode,
    /// When the time for the drain is up. Time on hold moves it back.
    pub drain_deadline: Timestamp,
    pub counted_in_daily_limit: bool,
    pub not_ready: Option<NotReady>,
    /// What its record shows.
    pub status: RepairStatus,
    pub earlier: EarlierStages,
    pub unknown_fields: UnknownFields,
}

/// The repair began for an alert on a node that was not Ready, and the node has not been Ready since.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NotReady {
    /// When that alert resolved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved_at: Option<Timestamp>,
}

/// What earlier stages have stored. Nothing is decided from it. It is kept so that the stored object stays whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EarlierStages {
    pub drained: bool,
    pub held_since: Option<Timestamp>,
    pub clear_since: Option<Timestamp>,
    pub ordered_at: Option<Timestamp>,
    pub failure_recorded: bool,
    pub unblocked: bool,
}

/// Where a repair stands. `plan::repair::deadline` says when each stage must end.
#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// The repair holds its slots, and its marks have not been seen on the Node yet.
    Marking {
        pace: Pace,
    },
    Draining {
        pace: Pace,
        /// The pods that were there at the mark, but are too young to prove it by their age.
        /// It is `None` until the pods have been read.
        recent_pods: Option<Vec<Uid>>,
    },
    /// The drain is over, and no reboot has been ordered.
    Drained {
        pace: Pace,
    },
    /// The reboot has been ordered, and the Node still shows the old boot ID.
    Rebooting {
        ordered_at: Timestamp,
    },
    Verifying {
        ordered_at: Timestamp,
        clear_since: Option<Timestamp>,
    },
    /// The node keeps its marks until it recovers or a person acts.
    Failed(FailedState),
    /// The repair has ended, and its marks are being removed.
    Releasing,
    /// A later release stored something that this one does not understand. It is kept exactly as it was read.
    Unknown(serde_json::Value),
}

impl Default for Stage {
    fn default() -> Self {
        Self::Marking { pace: Pace::Going }
    }
}

/// Whether a repair that has not reached its reboot is moving.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    Going,
    /// A check holds it.
    Held {
        since: Timestamp,
    },
    /// The node shows no fault.
    Clear {
        since: Timestamp,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FailedState {
    /// The failure shows on the record, the pool and the Node, so nothing is lost if the `NodeHealth` is deleted.
    pub recorded: bool,
    /// An operator has freed the pool with `nodemend unblock`.
    pub unblocked: bool,
    /// Since when the node has shown no fault.
    pub clear_since: Option<Timestamp>,
    /// The boot that an operator's retry is to end.
    pub retry_boot: BootId,
    /// Why the retry that an operator asked for has not begun.
    pub retry_waits_for: String,
}

/// How far a repair has come with its marks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MarkProgress {
    /// The only version of the Node on which the marks may be put, so that a late write cannot mark it.
    pub node_version: Version,
    /// When the marks were seen on the Node. While this is `None`, they are to be put on.
    pub seen_at: Option<Timestamp>,
    /// A copy of the Node's own list, in case the Node loses its annotations.
    pub added: Option<Additions>,
    /// The Node was deleted with its marks and has registered again, so pods may have landed on it since the drain.
    pub lost_with_node: bool,
}

impl Repair {
    /// Moves to the stage, and shows it in the record. Only [`Repair::end`] gives the record an ending.
    pub fn enter(&mut self, stage: Stage) {
        self.status.phase = match stage {
            Stage::Marking { .. } | Stage::Draining { .. } | Stage::Drained { .. } => Phase::Draining,
            Stage::Rebooting { .. } => Phase::Rebooting,
            Stage::Verifying { .. } => Phase::Verifying,
            Stage::Failed(_) | Stage::Releasing | Stage::Unknown(_) => self.status.phase,
        };
        self.stage = stage;
    }

    pub fn log(&mut self, at: Timestamp, transition: Transition, message: impl Into<String>) {
        let message = message.into();
        // The message of a repair that has ended goes on saying how it ended.
        if self.status.ended_at.is_none() {
            self.status.message.clone_from(&message);
        }
        self.status.steps.push(RepairStep { at, name: transition, message });
    }

    pub fn end(&mut self, at: Timestamp, ending: Ending, message: String) {
        let (phase, transition, stage) = match ending {
            Ending::Succeeded => (Phase::Succeeded, Transition::RepairSucceeded, Stage::Releasing),
            Ending::Cancelled => (Phase::Cancelled, Transition::RepairCancelled, Stage::Releasing),
            Ending::Failed => (Phase::Failed, Transition::RepairFailed, Stage::Failed(FailedState::default())),
        };
        self.log(at, transition, message);
        self.status.phase = phase;
        self.status.ended_at = Some(at);
        self.stage = stage;
    }

    /// Whether any request may have set off a reboot.
    pub fn may_have_acted(&self) -> bool {
        self.status.attempts.iter().any(Attempt::may_have_acted)
    }

    /// When the reboot was ordered, while the repair waits for the reboot or verifies it.
    pub fn ordered_at(&self) -> Option<Timestamp> {
        match self.stage {
            Stage::Rebooting { ordered_at } | Stage::Verifying { ordered_at, .. } => Some(ordered_at),
            _ => None,
        }
    }

    /// The failure, while it still holds the node.
    pub fn failure(&self) -> Option<&FailedState> {
        if let Stage::Failed(failure) = &self.stage { Some(failure) } else { None }
    }

    /// A failed repair gives its slots up at once. Any other keeps them until its marks are gone.
    pub fn holds_slots(&self) -> bool {
        self.status.phase != Phase::Failed
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Succeeded,
    Failed,
    Cancelled,
}
