//! A request acts only on the machines that it names, at most once on each, and never breaks a budget.

use std::collections::{BTreeMap, BTreeSet};

use super::Rules;
use super::history::Since;
use super::reboot::AGENT_NOTICES_IN;
use crate::api::{RepairRequestSpec, RequestPhase};
use crate::model::{BootId, NodeName, Repair, RepairId, RequestName, ServedRequest, Step, Uid};
use crate::sim::Sim;
use crate::sim::pods::{BUDGETED, GUARDED};

/// What has been seen of one request.
#[derive(Default)]
pub struct Asked {
    spec: RepairRequestSpec,
    /// The boot that each Node showed when the request was accepted.
    boots: Option<BTreeMap<NodeName, BootId>>,
    /// It has been cancelled or deleted, or has failed.
    stopped: Since,
    /// The machines that a reboot may have reached for it, by system UUID, each with its repair.
    reached: BTreeSet<(String, RepairId)>,
    pub ended: Option<RequestPhase>,
}

impl Rules {
    pub(super) fn request_changed(&mut self, sim: &Sim, name: &RequestName) {
        let snapshot = &sim.store.snapshot;
        for (uid, asked) in &mut self.requests {
            let found = snapshot.requests.values().map(|it| &it.value).find(|request| request.uid == *uid);
            asked.stopped.set(
                found.is_none_or(|it| it.cancelled_by.is_some() || it.status.phase == RequestPhase::Failed),
                sim.now,
            );
        }
        let Some(request) = snapshot.requests.get(name).map(|request| &request.value) else { return };
        let new = || Asked { spec: request.spec.clone(), ..Asked::default() };
        let asked = self.requests.entry(request.uid.clone()).or_insert_with(new);
        let boots = || snapshot.nodes.iter().map(|(name, node)| (name.clone(), node.value.boot_id.clone())).collect();
        if request.status.accepted_at.is_some() {
            asked.boots.get_or_insert_with(boots);
        }
        let phase = request.status.phase;
        let before = std::mem::replace(&mut asked.ended, phase.has_ended().then_some(phase));
        assert!(before.is_none() || before == asked.ended, "{name} has ended twice");
        assert!(
            phase != RequestPhase::Succeeded || request.status.done == request.status.total,
            "{name} has nodes left"
        );
    }

    pub(super) fn is_urgent(&self, repair: &Repair) -> bool {
        repair.request.as_ref().and_then(|served| self.requests.get(&served.uid)).is_some_and(|asked| asked.spec.now)
    }

    pub(super) fn check_is_asked_for(&mut self, sim: &Sim, name: &NodeName, repair: &Repair, served: &ServedRequest) {
        let (now, slack, calm) = (sim.now, self.slack, self.calm);
        if served.is_by_file() {
            let history = self.history(sim, name);
            let knows = history.agent_in_touch.has_lasted(slack + AGENT_NOTICES_IN, now);
            assert!(!knows || !history.lacks_file.has_lasted(slack + AGENT_NOTICES_IN, now), "{name} has no file");
            let is_loop = history.rebooted_for_file.as_ref().is_some_and(|boot| *boot != repair.old_boot);
            assert!(!is_loop, "{name} is rebooted again for a file that has outlived its reboot");
            return;
        }
        let Asked { spec, boots, stopped, .. } = &self.requests[&served.uid];
        assert_eq!(spec.action, repair.action.to_string(), "{name} gets an action that was not asked for");
        let is_named = spec.nodes.contains(&name.to_string())
            || spec.pool == name[..1]
            || !spec.selector.is_null() && &name[..1] != "c";
        assert!(is_named, "{name} is not among its request's nodes");
        assert!(!stopped.has_lasted(slack, now), "{name} begins for a request that has stopped");
        let boot = boots.as_ref().expect("a request is accepted before it acts").get(name);
        let is_pinned = repair.action == Step::Drain || boot == Some(&repair.old_boot);
        assert!(is_pinned || !calm, "{name} has rebooted since its request was accepted");
    }

    /// A reboot is being sent for a request.
    pub(super) fn check_requested_send(&mut self, sim: &Sim, name: &NodeName, uid: &Uid, may_hang: bool) {
        let pods = sim.store.snapshot.pods.get(name).into_iter().flatten();
        let is_protected =
            pods.into_iter().any(|pod| [BUDGETED, GUARDED].contains(&pod.name.as_str()) && pod.deleted_by.is_none());
        // A person may have uncordoned the node, or its Node may be new, so that the pod has landed a moment ago.
        let was_unmarked = self.history(sim, name).unmarked.0.is_some();
        assert!(
            !is_protected || was_unmarked || may_hang,
            "a request reboots {name} under a pod that its budget protects"
        );
        let has_stopped = self.requests.get(uid).is_some_and(|asked| asked.stopped.has_lasted(self.slack, sim.now));
        assert!(!has_stopped || may_hang, "{name} is rebooted for a request that has stopped");
    }

    /// A reboot for a request has taken the machine down.
    pub(super) fn note_requested_reboot(&mut self, sim: &Sim, name: &NodeName, id: &RepairId, uid: &Uid) {
        let Some(asked) = self.requests.get_mut(uid) else {
            let boot = self.repairs[id].old_boot.clone();
            self.history(sim, name).rebooted_for_file = Some(boot);
            return;
        };
        let machine = &sim.machines[name].id.system_uuid;
        asked.reached.insert((machine.clone(), id.clone()));
        let times = asked.reached.iter().filter(|(other, _)| other == machine).count();
        assert_eq!(times, 1, "{name} is rebooted twice for one request");
    }
}
