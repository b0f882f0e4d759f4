//! A reboot repair, as the planner works with it. `api::repair` converts it to the stored form and back.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    Additions, Attempt, BootId, Call, DrainMode, FailureKind, FaultName, HookState, JobName, Method, NextStep, Outcome,
    Phase, PoolName, RepairId, RepairStatus, RepairStep, ServedRequest, Step, Transition, Uid, UnknownFields, Version,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Repair {
    /// The name of its record, and the idempotency key of its reboot.
    pub id: RepairId,
    /// The pool that it began in. It holds that pool's slot and follows that pool's policy.
    pub pool: PoolName,
    /// For a request this is `REQUESTED` or `REBOOT_REQUIRED`.
    pub fault: FaultName,
    /// `None` if a fault led to it.
    pub request: Option<ServedRequest>,
    /// The step that it has taken last, or else the one that it is to take first.
    pub action: Step,
    /// The step beyond the reboot that an operator has approved.
    pub approved: Option<Step>,
    /// The failed repair whose marks it takes over, if an operator asked for it with `nodemend retry`.
    pub retry_of: Option<RepairId>,
    /// A request of that failed repair may have begun a shutdown, and the machine has not booted since.
    pub follows_a_request: bool,
    /// The boot that its present step is to end.
    pub old_boot: BootId,
    pub stage: Stage,
    pub marks: MarkProgress,
    /// It began with `beforeDrain` hooks to run, so its marks must not evict anything yet.
    pub has_hooks_first: bool,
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
    /// The node is marked, and no pod leaves until the `beforeDrain` hooks have passed.
    BeforeDrain {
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
    /// The node is drained, and a power cycle, a reset or a replacement waits for its checks.
    BeforeStep(NextStep),
    /// Such a step has been ordered, and is not over.
    Operating {
        ordered_at: Timestamp,
        /// While the machine is known to be off: until when it has the `out-of-service` taint.
        fenced_until: Option<Timestamp>,
    },
    Verifying {
        ordered_at: Timestamp,
        clear_since: Option<Timestamp>,
    },
    /// The node has recovered, and keeps its marks until the `beforeReturn` hooks have passed.
    BeforeReturn,
    /// The repair has ended with a drain. The node keeps its marks and holds no slot.
    Parked {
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
            Stage::Marking { .. } | Stage::BeforeDrain { .. } | Stage::Draining { .. } | Stage::Drained { .. } => {
                Phase::Draining
            }
            Stage::Rebooting { .. } | Stage::Operating { .. } => Phase::Rebooting,
            Stage::Verifying { .. } | Stage::BeforeStep(_) | Stage::BeforeReturn => Phase::Verifying,
            Stage::Parked { .. } | Stage::Failed(_) | Stage::Releasing | Stage::Unknown(_) => self.status.phase,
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
            Ending::Parked => (Phase::Succeeded, Transition::RepairSucceeded, Stage::Parked { clear_since: None }),
            Ending::Cancelled => (Phase::Cancelled, Transition::RepairCancelled, Stage::Releasing),
            Ending::Failed(_) => (Phase::Failed, Transition::RepairFailed, Stage::Failed(FailedState::default())),
        };
        if let Ending::Failed(kind) = ending {
            self.status.cause = kind.to_string();
        }
        self.stop_hooks(at);
        self.log(at, transition, message);
        self.status.phase = phase;
        self.status.ended_at = Some(at);
        self.stage = stage;
    }

    /// Ends the repair if it has not ended, and has its marks removed. It is for a person's command.
    pub fn call_off(&mut self, at: Timestamp, transition: Transition, why: &str) {
        if self.status.phase.is_active() {
            return self.end(at, Ending::Cancelled, format!("cancelled: {why}"));
        }
        self.stop_hooks(at);
        self.log(at, transition, why);
        self.enter(Stage::Releasing);
    }

    pub fn stop_hooks(&mut self, at: Timestamp) {
        for run in self.status.hooks.iter_mut().filter(|run| run.state == HookState::Running) {
            run.state = HookState::Stopped;
            run.ended_at = Some(at);
        }
    }

    /// Whether its request must fail because of how it has ended.
    pub fn fails_its_request(&self) -> bool {
        let Some(request) = &self.request else { return false };
        match self.status.phase {
            Phase::Failed => true,
            Phase::Cancelled => request.given_up || self.may_have_acted(),
            _ => false,
        }
    }

    /// Every Job that it may have made.
    pub fn jobs(&self) -> BTreeSet<JobName> {
        let of_hooks = self.status.hooks.iter().filter_map(|run| run.job.clone());
        of_hooks.chain(self.jobs_of_steps().map(|(job, _)| job)).collect()
    }

    /// The Jobs that must not run any longer, or that nobody needs to look at. One that has failed by itself stays for
    /// as long as the node is marked.
    pub fn spent_jobs(&self) -> BTreeSet<JobName> {
        if self.stage == Stage::Releasing {
            return self.jobs();
        }
        let stopped = self.status.hooks.iter().filter(|run| run.state == HookState::Stopped);
        let is_waited_for = |attempt: &Attempt| {
            matches!(self.stage, Stage::Rebooting { .. } | Stage::Operating { .. })
                && self.status.attempts.last() == Some(attempt)
        };
        let of_steps = self.jobs_of_steps().filter(|(_, it)| it.outcome != Outcome::Failed && !is_waited_for(it));
        stopped.filter_map(|run| run.job.clone()).chain(of_steps.map(|(job, _)| job)).collect()
    }

    fn jobs_of_steps(&self) -> impl Iterator<Item = (JobName, &Attempt)> {
        let attempts = self.status.attempts.iter().filter(|attempt| attempt.method == Method::Job && attempt.sends > 0);
        attempts.map(|attempt| (JobName::of_step(&attempt.instance, &self.id, attempt.call.step()), attempt))
    }

    /// The attempts at its present step.
    pub fn attempts(&self) -> impl DoubleEndedIterator<Item = &Attempt> {
        self.status.attempts.iter().filter(|attempt| attempt.call.step() == self.action)
    }

    pub fn next_step(&self) -> Option<&NextStep> {
        if let Stage::BeforeStep(next) = &self.stage { Some(next) } else { None }
    }

    /// The step that waits for `nodemend approve`.
    pub fn awaited_approval(&self) -> Option<Step> {
        self.next_step().filter(|next| next.awaits_approval).map(|next| next.action)
    }

    /// Whether the machine may be switched off, and depends on this repair to be switched on again.
    pub fn may_be_switched_off(&self) -> bool {
        // A later step that every method has refused changes nothing.
        let last = self.status.attempts.iter().rfind(|it| it.may_have_acted() || it.call == Call::PowerOn);
        last.is_some_and(|last| match last.call {
            Call::PowerOff => true,
            Call::PowerOn => !last.finished,
            _ => false,
        })
    }

    /// Whether any request may have had an effect on the machine.
    pub fn may_have_acted(&self) -> bool {
        self.status.attempts.iter().any(Attempt::may_have_acted)
    }

    /// Whether only a new boot can show that the node is well. A shutdown that hangs may have stopped what reports faults.
    pub fn needs_a_new_boot(&self) -> bool {
        self.may_have_acted() || self.follows_a_request
    }

    /// When the present step was ordered, while the repair waits for it or verifies it.
    pub fn ordered_at(&self) -> Option<Timestamp> {
        match self.stage {
            Stage::Rebooting { ordered_at }
            | Stage::Operating { ordered_at, .. }
            | Stage::Verifying { ordered_at, .. } => Some(ordered_at),
            _ => None,
        }
    }

    /// The failure, while it still holds the node.
    pub fn failure(&self) -> Option<&FailedState> {
        if let Stage::Failed(failure) = &self.stage { Some(failure) } else { None }
    }

    /// Whether a check keeps it from going on towards its reboot.
    pub fn is_held(&self) -> bool {
        use Stage::*;
        let (Marking { pace } | BeforeDrain { pace } | Draining { pace, .. } | Drained { pace }) = self.stage else {
            return false;
        };
        matches!(pace, Pace::Held { .. })
    }

    /// Whether it was made for marks whose `NodeHealth` had been deleted. Nothing is known of what came before.
    pub fn is_rebuilt(&self) -> bool {
        self.old_boot.is_empty()
    }

    pub fn is_parked(&self) -> bool {
        matches!(self.stage, Stage::Parked { .. })
    }

    /// A repair that leaves its node out of service gives its slots up at once. Any other keeps them until its marks are
    /// gone.
    pub fn holds_slots(&self) -> bool {
        let was_parked = self.action == Step::Drain && self.status.phase == Phase::Succeeded;
        self.status.phase != Phase::Failed && !was_parked
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Succeeded,
    Parked,
    Failed(FailureKind),
    Cancelled,
}
