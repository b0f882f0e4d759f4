//! Pods: the scheduler, the Eviction API, the taint manager, and the kubelet that stops them.

use super::{Seen, Sim};
use crate::model::{NodeName, Pod, TAINT, Uid};

/// The name of a pod whose disruption budget allows no eviction.
pub const BUDGETED: &str = "budgeted";
/// The name of a pod that `nodeName` ties to its node, so that it comes back in spite of a cordon.
pub const PINNED: &str = "pinned";
/// The name of a pod that comes back like that, and has a budget which allows its eviction.
pub const GUARDED: &str = "guarded";

impl Sim {
    /// Brings the node's pods into line with its marks and its kubelet.
    pub(super) fn place_pods(&mut self, node: &NodeName) {
        let (now, snapshot) = (self.now, &mut self.store.snapshot);
        let (Some(machine), Some(pods)) = (self.machines.get(node), snapshot.pods.get_mut(node)) else { return };
        let (marks, before) = (&snapshot.nodes[node].value.marks, pods.len());
        pods.retain(|pod| !machine.kubelet_works() || pod.deleted_by.is_none_or(|at| now < at));
        // Kubernetes deletes the pods of a node that is out of service and not Ready, without waiting for its kubelet.
        pods.retain(|_| !marks.has_fence() || snapshot.nodes[node].value.ready);
        let some_stopped = pods.len() < before;
        let taint_evicts = marks.taints.iter().any(|taint| taint.key == TAINT && taint.effect == "NoExecute");
        let takes_pods = !marks.has_taint() && !marks.is_cordoned();
        for wanted in &machine.workload {
            let may_land = takes_pods || [PINNED, GUARDED].contains(&wanted.name.as_str()) && !taint_evicts;
            if may_land && pods.iter().all(|pod| pod.name != wanted.name) {
                // In the workload, an owner is given by its name.
                let owner =
                    pods.iter().find(|pod| wanted.owner.as_deref() == Some(&pod.name)).map(|pod| pod.uid.clone());
                let uid = format!("{}-{node}-{}-{}", wanted.name, self.store.version, self.scheduled).into();
                pods.push(Pod { uid, owner, created_at: now, ..wanted.clone() });
            }
        }
        if taint_evicts {
            let intolerant = pods.iter().filter(|pod| !pod.stays && pod.tolerations.is_empty());
            for uid in intolerant.map(|pod| pod.uid.clone()).collect::<Vec<_>>() {
                self.delete_pod(&uid);
            }
        }
        if some_stopped {
            self.wake_replicas();
        }
    }

    /// Returns why the eviction is refused, if it is.
    pub(super) fn evict_pod(&mut self, uid: &Uid) -> Option<String> {
        let pod = self.store.snapshot.pods.values().flatten().find(|pod| pod.uid == *uid)?;
        if pod.name == BUDGETED {
            return Some("its disruption budget".into());
        }
        self.delete_pod(uid);
        None
    }

    fn delete_pod(&mut self, uid: &Uid) {
        let mut pods =
            self.store.snapshot.pods.iter_mut().flat_map(|(node, pods)| pods.iter_mut().map(move |pod| (node, pod)));
        let Some((node, pod)) = pods.find(|(_, pod)| pod.uid == *uid && pod.deleted_by.is_none()) else { return };
        let (node, gone_at) = (node.clone(), *pod.deleted_by.insert(self.now + pod.grace));
        self.seen.push(Seen::PodDeleted { node: node.clone(), pod: pod.clone() });
        self.later_on(&node, gone_at, Self::place_pods);
        self.wake_replicas();
    }
}
