//! Pods: the scheduler, the Eviction API, the taint manager, and the kubelet that stops them.

use super::{Seen, Sim};
use crate::api::TAINT;
use crate::model::{Hold, Pod};

/// The name of a pod whose disruption budget allows no eviction.
pub const BUDGETED: &str = "budgeted";

impl Sim {
    /// Brings the node's pods into line with its marks and its kubelet.
    pub(super) fn place_pods(&mut self, node: &str) {
        let (now, snapshot) = (self.now, &mut self.store.snapshot);
        let (Some(machine), Some(pods)) = (self.machines.get(node), snapshot.pods.get_mut(node)) else { return };
        let (marks, before) = (&snapshot.nodes[node].value.marks, pods.len());
        pods.retain(|pod| !machine.kubelet_works() || pod.deleted_by.is_none_or(|at| now < at));
        let stopped = pods.len() < before;
        let taint = marks.taints.iter().find(|taint| taint.key == TAINT);
        if taint.is_none() && !marks.holds.contains(&Hold::Cordon) {
            let missing = machine.workload.iter().filter(|wanted| pods.iter().all(|pod| pod.name != wanted.name));
            let uid = |pod: &Pod| format!("{}-{node}-{}", pod.name, self.store.version);
            pods.extend(missing.map(|pod| Pod { uid: uid(pod), ..pod.clone() }).collect::<Vec<_>>());
        }
        if taint.is_some_and(|taint| taint.effect == "NoExecute") {
            let intolerant = pods.iter().filter(|pod| !pod.stays && pod.tolerations.is_empty());
            intolerant.map(|pod| pod.uid.clone()).collect::<Vec<_>>().iter().for_each(|uid| self.delete_pod(uid));
        }
        if stopped {
            self.wake_replicas();
        }
    }

    /// Returns why the eviction is refused, if it is.
    pub(super) fn evict(&mut self, uid: &str) -> Option<String> {
        let pod = self.store.snapshot.pods.values().flatten().find(|pod| pod.uid == uid)?;
        if pod.name == BUDGETED {
            return Some("its disruption budget".into());
        }
        self.delete_pod(uid);
        None
    }

    fn delete_pod(&mut self, uid: &str) {
        let mut pods =
            self.store.snapshot.pods.iter_mut().flat_map(|(node, pods)| pods.iter_mut().map(move |pod| (node, pod)));
        let Some((node, pod)) = pods.find(|(_, pod)| pod.uid == uid && pod.deleted_by.is_none()) else { return };
        let (node, gone_at) = (node.clone(), *pod.deleted_by.insert(self.now + pod.grace));
        self.seen.push(Seen::PodDeleted { node: node.clone(), pod: pod.clone() });
        self.later_on(&node, gone_at, Self::place_pods);
        self.wake_replicas();
    }
}
