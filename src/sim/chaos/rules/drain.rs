//! Which pods may be deleted, and when a drain may be called over.

use super::{Rules, repair_of};
use crate::model::time::Period;
use crate::model::{DrainMode, HookPoint, NodeName, Pod, Repair};
use crate::sim::Sim;
use crate::sim::pods::BUDGETED;

impl Rules {
    pub(super) fn check_pod_deletion(&mut self, sim: &Sim, name: &NodeName, pod: &Pod) {
        let (now, slack, uid) = (sim.now, self.slack, &pod.uid);
        let latest = self.history(sim, name).repair.clone();
        let on_request = self.repairs[&latest].request.is_some();
        let was_ever_requested = self.repairs.values().any(|progress| progress.request.is_some());
        let may_leave = pod.tolerations.is_empty() || on_request || was_ever_requested && !self.calm;
        assert!(!pod.stays && may_leave, "{uid} should stay, and was evicted");
        if self.calm {
            self.check_hooks_passed(
                sim,
                name,
                &[self.repairs[&latest].first_action.key(&latest)],
                HookPoint::BeforeDrain,
            );
        }
        let repair = repair_of(sim, name);
        let history = self.history(sim, name);
        history.disruptions.extend(repair.map(|repair| repair.id.clone()));
        if sim.policy.base.drain.mode == DrainMode::Taint && !on_request {
            return;
        }
        assert!(!history.unmarked.has_lasted(slack, now), "{uid} was evicted from an unmarked node");
        assert!(pod.name != BUDGETED, "{uid} was deleted despite its budget");
        let mut owner = sim.store.snapshot.pods[name].iter().filter(|other| Some(&other.uid) == pod.owner.as_ref());
        assert!(owner.all(|owner| owner.deleted_by.is_some_and(|at| at <= now)), "{uid} left before its owner");
        if let Some(progress) = repair.and_then(|repair| self.repairs.get_mut(&repair.id)) {
            assert!(progress.evicted.insert(pod.name.clone()), "{uid} came back after the mark, and was chased");
        }
    }

    pub(super) fn check_drain(&mut self, sim: &Sim, name: &NodeName, repair: &Repair) {
        let (now, slack) = (sim.now, self.slack);
        let marked_at = self.repairs[&repair.id].marked_at.expect("the mark comes before the drain");
        self.check_hooks_passed(sim, name, &[repair.action.key(&repair.id)], HookPoint::BeforeDrain);
        let Some(pods) = sim.store.snapshot.pods.get(name) else { return };
        let must_leave = |pod: &Pod| !pod.stays && (pod.tolerations.is_empty() || repair.request.is_some());
        let left = || pods.iter().filter(|pod| must_leave(pod) && pod.created_at < marked_at);
        let allowed = left().map(|pod| pod.grace).fold(Period::minutes(10), Ord::max).min(Period::minutes(30));
        let no_kubelet_can_confirm = !self.history(sim, name).ready.has_lasted(slack, now)
            && left().all(|pod| pod.deleted_by.is_some_and(|at| at <= now));
        assert!(
            left().count() == 0 || no_kubelet_can_confirm || marked_at + allowed <= now,
            "{name}'s drain was cut short"
        );
        let could_have_left = |pod: &Pod| pod.deleted_by.is_none() && pod.name != BUDGETED && pod.owner.is_none();
        assert!(!left().any(could_have_left), "{name} is to be rebooted under a pod that could have left");
    }
}
