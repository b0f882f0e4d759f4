//! Which of a node's pods have to leave, and how long they may take.

use crate::model::time::Period;
use crate::model::{Pod, Repair, TAINT, Toleration};
use crate::plan::NodeView;
use crate::policy::Drain;

/// What a pod's toleration of the taint counts for.
#[derive(Clone, Copy, PartialEq)]
pub enum Tolerations {
    Honoured,
    /// A pod that stayed would go down with the node, whatever its budget says. A request must never do that.
    Ignored,
}

impl Tolerations {
    pub fn of(repair: &Repair) -> Self {
        if repair.request.is_some() { Self::Ignored } else { Self::Honoured }
    }
}

/// How long after the mark the pod is left alone. `None` means that it stays.
pub fn toleration_period(pod: &Pod, tolerations: Tolerations) -> Option<Period> {
    if pod.stays {
        return None;
    }
    if tolerations == Tolerations::Ignored {
        return Some(Period::ZERO);
    }
    let mut tolerations = pod.tolerations.iter().filter(|toleration| tolerates_taint(toleration)).peekable();
    if tolerations.peek().is_none() {
        return Some(Period::ZERO);
    }
    let seconds = tolerations.filter_map(|toleration| toleration.toleration_seconds).min()?;
    Some(Period::seconds(seconds.try_into().unwrap_or(0)))
}

/// Whether it matches `nodemend.io/repairing:NoExecute`, by Kubernetes' rules.
fn tolerates_taint(toleration: &Toleration) -> bool {
    let value_matches = match toleration.operator.as_str() {
        "Exists" => true,
        "" | "Equal" => toleration.value.is_empty(),
        _ => false,
    };
    value_matches
        && ["", "NoExecute"].contains(&toleration.effect.as_str())
        && ["", TAINT].contains(&toleration.key.as_str())
}

/// The pod that owns this one, if it is on the same node.
pub fn owner<'a>(pod: &Pod, on_node: &'a [Pod]) -> Option<&'a Pod> {
    on_node.iter().find(|other| Some(&other.uid) == pod.owner.as_ref())
}

/// A pod stays if any pod above it in its chain of owners stays.
pub fn to_evict(on_node: &[Pod], tolerations: Tolerations) -> impl Iterator<Item = &Pod> {
    on_node.iter().filter(move |pod| {
        // The limit is for pods that own each other.
        let mut chain = std::iter::successors(Some(*pod), |pod| owner(pod, on_node)).take(on_node.len());
        chain.all(|pod| toleration_period(pod, tolerations).is_some())
    })
}

/// The pods that a request's reboot would take down: those that are not stopping, and would not have stayed anyway.
pub fn still_running<'a>(node: &NodeView<'a>) -> impl Iterator<Item = &'a Pod> + use<'a> {
    to_evict(node.pods().unwrap_or_default(), Tolerations::Ignored).filter(|pod| pod.deleted_by.is_none())
}

pub fn names_to_evict(on_node: &[Pod], tolerations: Tolerations) -> Vec<String> {
    to_evict(on_node, tolerations).map(Pod::full_name).collect()
}

pub fn drain_time(policy: &Drain, on_node: &[Pod], tolerations: Tolerations) -> Period {
    time_for(policy, to_evict(on_node, tolerations))
}

/// The longest grace period among the pods, kept within the policy's limits.
pub fn time_for<'a>(policy: &Drain, pods: impl Iterator<Item = &'a Pod>) -> Period {
    pods.map(|pod| pod.grace).max().unwrap_or_default().clamp(policy.min_timeout, policy.max_timeout)
}
