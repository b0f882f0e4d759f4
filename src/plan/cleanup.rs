//! `nodemend cleanup`: ends repairs and undoes them, by the same conditional writes as the controller's, so it is safe
//! whether or not one is running.

use jiff::Timestamp;

use super::case::Case;
use super::slots::Slots;
use super::{Effect, Index, Pass, Snapshot, Write, queue};
use crate::api::BreakerState;
use crate::model::Phase;
use crate::policy::Policy;

/// The next writes, for one node or for all. With none, the clean-up is complete.
pub fn clean_up(policy: &Policy, snapshot: &Snapshot, now: Timestamp, only: Option<&str>, by: &str) -> Vec<Write> {
    let (pass, index) = (Pass::new(policy, snapshot, now), Index::of(policy, snapshot));
    let mut cases: Vec<_> = pass.open_cases(&index).filter(Case::is_involved).collect();
    let breaker = pass.stored_breaker().cloned().unwrap_or_default();
    // Every stored pool counts as in use, since forgetting one is the controller's business.
    let mut slots =
        Slots::reconcile(&pass, &cases, snapshot.pools.values().map(|pool| pool.value.pool.as_str()), breaker.clone());
    cases.retain(|case| only.is_none_or(|node| node == case.name));
    cases.iter_mut().for_each(|case| case.call_off(by, &breaker));
    queue::serve(&mut cases, &mut slots, &breaker);
    cases.into_iter().for_each(|case| case.close(&mut Vec::new()));
    slots.write();
    let writes = pass.steps.take().into_iter();
    writes.filter_map(|step| if let Effect::Write(write) = step { Some(*write) } else { None }).collect()
}

impl Case<'_> {
    fn call_off(&mut self, by: &str, breaker: &BreakerState) {
        let Some(mut repair) = self.spec.repair.take() else {
            self.adopt_marks();
            return;
        };
        if repair.released {
            self.spec.repair = self.continue_repair(repair, breaker);
            return;
        }
        let message = format!("{by} ran `nodemend cleanup`");
        if repair.status.phase.is_active() {
            self.finish(&mut repair, Phase::Cancelled, &format!("cancelled: {message}"));
            // The reboot may go ahead all the same.
            self.spec.cooldown_from = repair.ordered_at.map(|_| self.pass.now).or(self.spec.cooldown_from);
        } else {
            self.log(&mut repair, "CleanedUp", &message);
        }
        (repair.released, self.spec.reboot_order) = (true, None);
        self.options.events.push(self.event("CleanedUp", message));
        self.spec.repair = Some(repair);
    }
}
