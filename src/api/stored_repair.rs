//! The stored form of a reboot repair, and the only conversion between that form and [`Repair`].
//!
//! The first release knows a repair by its phase and a few flags. Its agents outlive an upgrade, and a rollback brings
//! its controller back. So those fields must lead that controller to do something safe. Whatever it does not know is
//! stored with the phase `Verifying`, in which it sends nothing, and the field `stage` then says what is really so.

use std::borrow::Cow;

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::model::{
    Additions, BootId, DrainMode, EarlierStages, FailedState, FaultName, MarkProgress, NextStep, NotReady, Pace, Phase,
    PoolName, Repair, RepairId, RepairStatus, ServedRequest, Stage, Step, Uid, UnknownFields, is_default,
};

/// The working state of a reboot repair.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct StoredRepair {
    /// The name of its `NodeRepair`, and the reboot's idempotency key.
    id: RepairId,
    /// The pool that it began in.
    pool: PoolName,
    /// The fault that led to it.
    fault: FaultName,
    /// The request that it serves, if no fault led to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<ServedRequest>,
    /// The step that it is at: `powerCycle`, `reset`, `replace` or `drain`. Without this, it is a reboot.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    action: Step,
    /// The step that waits for its checks.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_step: Option<NextStep>,
    /// The step beyond the reboot that an operator has approved.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    approved: Option<Step>,
    /// Until when the machine, which is switched off, has the `out-of-service` taint.
    #[serde(skip_serializing_if = "Option::is_none")]
    fenced_until: Option<Timestamp>,
    /// `Marking`, `BeforeDrain`, `Draining`, `Drained`, `Rebooting`, `BeforeStep`, `Operating`, `Verifying`, `BeforeReturn`, `Parked`, `Failed` or `Releasing`. Trust this over `status.phase`, which is kept safe for earlier releases. A controller that finds a stage that it does not know leaves the repair as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    stage: Option<StageName>,
    /// The failed repair whose marks it takes over, if an operator asked for it with `nodemend retry`.
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_of: Option<RepairId>,
    /// A request of that failed repair may have begun a shutdown, so the node cannot recover without a new boot.
    #[serde(default, skip_serializing_if = "is_default")]
    follows_a_request: bool,
    /// The boot that it is to end.
    #[serde(default, skip_serializing_if = "is_default")]
    boot_id: BootId,
    /// The only version of the Node on which the marks may be put, so that a late write cannot mark it.
    #[serde(default, skip_serializing_if = "is_default")]
    mark_version: i64,
    /// When the marks were seen on the Node.
    #[serde(skip_serializing_if = "Option::is_none")]
    marked_at: Option<Timestamp>,
    /// A copy of the Node's annotation `nodemend.io/added`, in case the Node loses it.
    #[serde(skip_serializing_if = "Option::is_none")]
    added: Option<String>,
    /// The Node has registered again since the drain, so no further reboot is sent.
    #[serde(default, skip_serializing_if = "is_default")]
    registered_again: bool,
    /// `beforeDrain` hooks come before the drain.
    #[serde(default, skip_serializing_if = "is_default")]
    hooks_first: bool,
    /// How pods are removed.
    drain_mode: DrainMode,
    /// When the time for the drain is up.
    drain_deadline: Timestamp,
    /// The UIDs of the pods that were there at the mark, but are too young to prove it by their age. No other young pod is evicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    recent_pods: Option<Vec<Uid>>,
    /// The drain is over.
    #[serde(default, skip_serializing_if = "is_default")]
    drained: bool,
    /// Since when the reboot has lacked a witness, or been held for another reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    held_since: Option<Timestamp>,
    /// Since when the node has shown no fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    clear_since: Option<Timestamp>,
    /// When the present step was first ordered. Its timeout counts from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    ordered_at: Option<Timestamp>,
    /// The repair has been counted towards the node's daily limit.
    #[serde(default, skip_serializing_if = "is_default")]
    counted: bool,
    /// The repair began for an alert on a node that was not Ready, and the node has not been Ready since. It goes on even if the cordon resolves that alert.
    #[serde(skip_serializing_if = "Option::is_none")]
    not_ready: Option<NotReady>,
    /// This failed repair shows on its record, its pool and its Node, so nothing is lost if this object is deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    filed: bool,
    /// An operator freed the pool from this failed repair.
    #[serde(default, skip_serializing_if = "is_default")]
    unblocked: bool,
    /// The boot that an operator's retry is to end. If the node boots before the retry begins, the retry lapses.
    #[serde(default, skip_serializing_if = "is_default")]
    retry_boot_id: BootId,
    /// Why the retry that an operator asked for has not begun.
    #[serde(default, skip_serializing_if = "is_default")]
    retry_waits_for: String,
    /// The repair is done with the node, and its marks are to be removed.
    #[serde(default, skip_serializing_if = "is_default")]
    released: bool,
    /// What the record shows.
    status: RepairStatus,
    #[serde(flatten)]
    #[schemars(skip)]
    unknown_fields: UnknownFields,
}

/// Any other name fails to decode, which makes the repair [`Stage::Unknown`].
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum StageName {
    Marking,
    BeforeDrain,
    Draining,
    Drained,
    Rebooting,
    BeforeStep,
    Operating,
    Verifying,
    BeforeReturn,
    Parked,
    Failed,
    Releasing,
}

impl StoredRepair {
    /// Undoes the phase `Verifying` of something that the first release does not know. If an earlier release has written
    /// the repair since, the name of the stage is gone or is `Verifying`, and the phase stays.
    fn restore_phase(&mut self) {
        use StageName::*;
        match self.stage.filter(|_| self.status.phase == Phase::Verifying) {
            Some(Marking | BeforeDrain | Draining | Drained) => self.status.phase = Phase::Draining,
            Some(Rebooting | Operating) => self.status.phase = Phase::Rebooting,
            Some(Parked) => self.status.phase = Phase::Succeeded,
            Some(BeforeStep | Verifying | BeforeReturn | Failed | Releasing) | None => {}
        }
    }

    fn stage(&mut self) -> Stage {
        self.restore_phase();
        let pace = match (self.clear_since, self.held_since) {
            (Some(since), _) => Pace::Clear { since },
            (None, Some(since)) => Pace::Held { since },
            (None, None) => Pace::Going,
        };
        let ordered_at = self.ordered_at.unwrap_or(self.status.started_at);
        match self.status.phase {
            _ if self.released => Stage::Releasing,
            Phase::Draining if self.marked_at.is_none() => Stage::Marking { pace },
            Phase::Draining if self.stage == Some(StageName::BeforeDrain) => Stage::BeforeDrain { pace },
            Phase::Draining if self.drained => Stage::Drained { pace },
            Phase::Draining => Stage::Draining { pace, recent_pods: self.recent_pods.take() },
            Phase::Rebooting if self.stage == Some(StageName::Operating) => {
                Stage::Operating { ordered_at, fenced_until: self.fenced_until }
            }
            Phase::Verifying
                if self.stage == Some(StageName::BeforeStep)
                    && let Some(next) = self.next_step.take() =>
            {
                Stage::BeforeStep(next)
            }
            Phase::Rebooting => Stage::Rebooting { ordered_at },
            Phase::Verifying if self.stage == Some(StageName::BeforeReturn) => Stage::BeforeReturn,
            Phase::Succeeded if self.stage == Some(StageName::Parked) => {
                Stage::Parked { clear_since: self.clear_since }
            }
            Phase::Verifying => Stage::Verifying { ordered_at, clear_since: self.clear_since },
            Phase::Failed => Stage::Failed(FailedState {
                recorded: self.filed,
                unblocked: self.unblocked,
                clear_since: self.clear_since,
                retry_boot: std::mem::take(&mut self.retry_boot_id),
                retry_waits_for: std::mem::take(&mut self.retry_waits_for),
            }),
            Phase::Succeeded | Phase::Cancelled | Phase::Skipped | Phase::DryRun => Stage::Releasing,
        }
    }

    fn set_drain(&mut self, drained: bool, pace: Pace) {
        self.drained = drained;
        (self.held_since, self.clear_since) = match pace {
            Pace::Going => (None, None),
            Pace::Held { since } => (Some(since), None),
            Pace::Clear { since } => (None, Some(since)),
        };
    }

    /// The present stage must then write over every field that [`Self::stage`] reads for it.
    fn without_stage(repair: &Repair) -> Self {
        Self {
            id: repair.id.clone(),
            pool: repair.pool.clone(),
            fault: repair.fault.clone(),
            request: repair.request.clone(),
            action: repair.action,
            approved: repair.approved,
            hooks_first: repair.has_hooks_first,
            retry_of: repair.retry_of.clone(),
            follows_a_request: repair.follows_a_request,
            boot_id: repair.old_boot.clone(),
            mark_version: repair.marks.node_version,
            marked_at: repair.marks.seen_at,
            added: repair.marks.added.as_ref().map(Additions::to_string),
            registered_again: repair.marks.lost_with_node,
            drain_mode: repair.drain_mode,
            drain_deadline: repair.drain_deadline,
            drained: repair.earlier.drained,
            held_since: repair.earlier.held_since,
            clear_since: repair.earlier.clear_since,
            ordered_at: repair.ordered_at().or(repair.earlier.ordered_at),
            filed: repair.earlier.failure_recorded,
            unblocked: repair.earlier.unblocked,
            counted: repair.counted_in_daily_limit,
            not_ready: repair.not_ready.clone(),
            status: repair.status.clone(),
            unknown_fields: repair.unknown_fields.clone(),
            ..Self::default()
        }
    }
}

impl Serialize for Repair {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut stored = StoredRepair::without_stage(self);
        stored.stage = Some(match &self.stage {
            Stage::Marking { pace } => {
                stored.set_drain(false, *pace);
                StageName::Marking
            }
            Stage::BeforeDrain { pace } => {
                stored.set_drain(false, *pace);
                StageName::BeforeDrain
            }
            Stage::BeforeReturn => StageName::BeforeReturn,
            Stage::Parked { clear_since } => {
                stored.clear_since = *clear_since;
                StageName::Parked
            }
            Stage::Draining { pace, recent_pods } => {
                stored.set_drain(false, *pace);
                stored.recent_pods.clone_from(recent_pods);
                StageName::Draining
            }
            Stage::Drained { pace } => {
                stored.set_drain(true, *pace);
                StageName::Drained
            }
            Stage::Rebooting { .. } => {
                stored.clear_since = None;
                StageName::Rebooting
            }
            Stage::BeforeStep(next) => {
                stored.next_step = Some(next.clone());
                stored.clear_since = None;
                StageName::BeforeStep
            }
            Stage::Operating { fenced_until, .. } => {
                stored.fenced_until = *fenced_until;
                stored.clear_since = None;
                StageName::Operating
            }
            Stage::Verifying { clear_since, .. } => {
                stored.clear_since = *clear_since;
                StageName::Verifying
            }
            Stage::Failed(failure) => {
                stored.filed = failure.recorded;
                stored.unblocked = failure.unblocked;
                stored.clear_since = failure.clear_since;
                stored.retry_boot_id.clone_from(&failure.retry_boot);
                stored.retry_waits_for.clone_from(&failure.retry_waits_for);
                StageName::Failed
            }
            Stage::Releasing => {
                stored.released = true;
                StageName::Releasing
            }
            Stage::Unknown(as_read) => return as_read.serialize(serializer),
        });
        if is_new_to_the_first_release(self) {
            stored.status.phase = Phase::Verifying;
        }
        stored.serialize(serializer)
    }
}

fn is_new_to_the_first_release(repair: &Repair) -> bool {
    match repair.stage {
        Stage::BeforeDrain { .. } | Stage::BeforeStep(_) | Stage::Operating { .. } | Stage::Parked { .. } => true,
        Stage::Marking { .. } | Stage::Draining { .. } | Stage::Drained { .. } => repair.action != Step::Reboot,
        Stage::Rebooting { .. } => repair.status.attempts.iter().any(|it| !it.method.is_known_to_the_first_release()),
        Stage::Verifying { .. } | Stage::BeforeReturn | Stage::Failed(_) | Stage::Releasing | Stage::Unknown(_) => {
            false
        }
    }
}

impl<'de> Deserialize<'de> for Repair {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let as_read = Value::deserialize(deserializer)?;
        let Ok(mut stored) = StoredRepair::deserialize(&as_read) else { return Ok(not_understood(as_read)) };
        Ok(Self {
            stage: stored.stage(),
            id: stored.id,
            pool: stored.pool,
            fault: stored.fault,
            request: stored.request,
            action: stored.action,
            approved: stored.approved,
            has_hooks_first: stored.hooks_first,
            retry_of: stored.retry_of,
            follows_a_request: stored.follows_a_request,
            old_boot: stored.boot_id,
            marks: MarkProgress {
                node_version: stored.mark_version,
                seen_at: stored.marked_at,
                added: stored.added.as_deref().map(Additions::parse),
                lost_with_node: stored.registered_again,
            },
            drain_mode: stored.drain_mode,
            drain_deadline: stored.drain_deadline,
            counted_in_daily_limit: stored.counted,
            not_ready: stored.not_ready,
            status: stored.status,
            earlier: EarlierStages {
                drained: stored.drained,
                held_since: stored.held_since,
                clear_since: stored.clear_since,
                ordered_at: stored.ordered_at,
                failure_recorded: stored.filed,
                unblocked: stored.unblocked,
            },
            unknown_fields: stored.unknown_fields,
        })
    }
}

/// Reads just enough to keep the repair's slots, to show it, and to let `nodemend cleanup` undo it.
fn not_understood(as_read: Value) -> Repair {
    let text = |key: &str| as_read[key].as_str().unwrap_or_default();
    let status = RepairStatus::deserialize(&as_read["status"])
        .unwrap_or_else(|_| RepairStatus { phase: Phase::Verifying, ..RepairStatus::default() });
    Repair {
        id: text("id").into(),
        pool: text("pool").into(),
        fault: text("fault").into(),
        marks: MarkProgress { node_version: as_read["markVersion"].as_i64().unwrap_or(0), ..MarkProgress::default() },
        status,
        stage: Stage::Unknown(as_read),
        ..Repair::default()
    }
}

impl JsonSchema for Repair {
    fn schema_name() -> Cow<'static, str> {
        "Repair".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        StoredRepair::json_schema(generator)
    }
}
