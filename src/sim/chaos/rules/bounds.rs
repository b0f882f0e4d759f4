//! No stage outlasts its bound, and no mark lacks an owner, for as long as a controller leads.

use jiff::Timestamp;

use super::{Rules, Since};
use crate::api::Slot;
use crate::model::Stage;
use crate::model::fault::READONLY;
use crate::model::time::Period;
use crate::sim::Sim;

/// The bounds of the default policy, as docs/how-it-works.md states them.
const ORDER_WITHIN: Period = Period::minutes(65);
const RECOVERY_WITHIN: Period = Period::minutes(15);
const REBUILD_WITHIN: Period = Period::minutes(30);
const NEXT_STEP_WITHIN: Period = Period::minutes(35);
const LISTENS_FOR: Period = Period::seconds(90);
/// On top of the longest quiet time, which is that of the one alert that may have a `for`.
const PROOF_WITHIN: Period = Period::minutes(2);

impl Rules {
    pub(super) fn check_bounds(&mut self, sim: &Sim) {
        let Some(led_since) = sim.led_since() else { return };
        // With mishaps, a write may be lost or lose a race many times over.
        let margin = if self.calm { Period::seconds(2) } else { Period::minutes(10) };
        let is_overdue = |bound: Timestamp| sim.now > bound.max(led_since) + margin;

        for (name, health) in &sim.store.snapshot.healths {
            let Some(repair) = &health.value.spec.repair else { continue };
            let hooks = &sim.policy.base.hooks;
            let bound = match repair.stage {
                Stage::Marking { .. } | Stage::BeforeDrain { .. } | Stage::Draining { .. } | Stage::Drained { .. } => {
                    hooks
                        .before_drain
                        .iter()
                        .fold(repair.status.started_at + ORDER_WITHIN, |at, hook| at + hook.timeout)
                }
                Stage::BeforeReturn => repair.status.hooks.last().unwrap().started_at + hooks.before_return[0].timeout,
                Stage::BeforeStep(ref next) => {
                    let bound = next.since + if next.awaits_approval { Period::DAY } else { NEXT_STEP_WITHIN };
                    // A Node that is deleted meanwhile gets time to register again.
                    health.value.spec.node_deleted_at.map_or(bound, |at| bound.max(at + RECOVERY_WITHIN))
                }
                Stage::Rebooting { ordered_at }
                | Stage::Operating { ordered_at, .. }
                | Stage::Verifying { ordered_at, .. } => {
                    let recovery_within = if repair.action.is_rebuild() { REBUILD_WITHIN } else { RECOVERY_WITHIN };
                    let quiet_for = sim.policy.base.quiet_for(READONLY);
                    (ordered_at + recovery_within).max(led_since + LISTENS_FOR) + quiet_for + PROOF_WITHIN
                }
                Stage::Parked { .. } | Stage::Failed(_) | Stage::Releasing | Stage::Unknown(_) => continue,
            };
            assert!(!is_overdue(bound), "{name} is still in {:?}", repair.stage);
        }
        let is_unused = |slot: &&Slot| {
            let stored = sim.store.snapshot.healths.get(&slot.node).and_then(|it| it.value.spec.repair.as_ref());
            stored.is_none_or(|repair| repair.id != slot.repair)
        };
        let unused = sim.store.snapshot.cluster().into_iter().flat_map(|cluster| &cluster.slots).filter(is_unused);
        let since = |slot: &Slot| self.unused_slots.get(&slot.repair).copied().unwrap_or(sim.now);
        self.unused_slots = unused.map(|slot| (slot.repair.clone(), since(slot))).collect();
        for (repair, since) in &self.unused_slots {
            assert!(!is_overdue(*since), "a slot is held for {repair}, which has not begun");
        }
        for name in sim.machines.keys() {
            let history = self.look_at(sim, name).unwrap();
            for (since, what) in [
                (history.releasing, "has not been released"),
                (history.marks_without_owner, "has a mark that no repair owns"),
                (history.needless_early_cordon, "is cordoned early, and has no fault"),
                (Since(history.fenced.0.map(|since| since + Period::minutes(3))), "is still marked out of service"),
                (history.taint_evicts_after_drain, "has a taint that still evicts"),
            ] {
                assert!(!since.0.is_some_and(is_overdue), "{name} {what}");
            }
        }
        assert!(!self.too_many_out.0.is_some_and(is_overdue), "a pool stays over its limit of cordoned nodes");
        // A dispute takes an answer from the agent, and its probes take a minute.
        let needlessly_open = self
            .breaker_open_without_cause
            .0
            .is_some_and(|since| is_overdue(since.max(led_since) + Period::minutes(4)));
        assert!(!(self.calm && needlessly_open), "the breaker is open for faults that are disputed or never healed");
    }
}
