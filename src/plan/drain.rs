//! Which pods leave a marked node, and when the drain is over (S8, S9).

use super::case::Case;
use super::{Effect, Key};
use crate::api::{Repair, TAINT};
use crate::model::time::Period;
use crate::model::{DrainMode, Pod, PodLeft, Toleration};
use crate::policy::{Drain, OnTimeout};

const RETRY_EVICTION: Period = Period::seconds(5);

/// How long after the mark a pod is left alone. `None`: for good.
fn reprieve(pod: &Pod) -> Option<Period> {
    let matches = |toleration: &&Toleration| {
        ["", "NoExecute"].contains(&toleration.effect.as_str())
            && ["", TAINT].contains(&toleration.key.as_str())
            && match toleration.operator.as_str() {
                "Exists" => true,
                "" | "Equal" => toleration.value.is_empty(),
                _ => false,
            }
    };
    if pod.stays {
        return None;
    }
    if !pod.tolerations.iter().any(|toleration| matches(&toleration)) {
        return Some(Period::ZERO);
    }
    let seconds =
        pod.tolerations.iter().filter(matches).filter_map(|toleration| toleration.toleration_seconds).min()?;
    Some(Period::seconds(seconds.try_into().unwrap_or(0)))
}

fn to_evict(pods: &[Pod]) -> impl Iterator<Item = (&Pod, Period)> {
    pods.iter().filter_map(|pod| Some((pod, reprieve(pod)?)))
}

pub fn name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace, pod.name)
}

pub fn names_to_evict(pods: &[Pod]) -> Vec<String> {
    to_evict(pods).map(|(pod, _)| name(pod)).collect()
}

pub fn timeout(policy: &Drain, pods: &[Pod]) -> Period {
    let longest_grace = to_evict(pods).map(|(pod, _)| pod.grace).max().unwrap_or_default();
    longest_grace.clamp(policy.min_timeout, policy.max_timeout)
}

impl Case<'_> {
    pub fn drain(&mut self, repair: &mut Repair) {
        let pass = self.pass;
        let marked_at = repair.marked_at.unwrap_or(pass.now);
        let Some(pods) = pass.pods(self.name) else { return };
        let left: Vec<_> = to_evict(pods).collect();
        // A pod may have arrived just before the mark, and the time counts from the mark.
        repair.drain_deadline = repair.drain_deadline.max(marked_at + timeout(&self.policy.drain, pods));
        let known = &mut repair.status.pods;
        known.extend(names_to_evict(pods).into_iter().filter(|pod| !known.contains(pod)).collect::<Vec<_>>());
        if !known.is_empty() {
            self.count(repair);
        }

        // Only a kubelet can confirm that a pod has stopped.
        let unconfirmable =
            !self.node.ready && left.iter().all(|(pod, _)| pod.deleted_by.is_some_and(|at| pass.due(at)));
        if !left.is_empty() && !unconfirmable && !pass.due(repair.drain_deadline) {
            repair.status.message = "evicting pods".into();
            if repair.drain_mode == DrainMode::Evict && self.stored_repair().is_some_and(|stored| stored.counted) {
                let ready =
                    left.iter().filter(|(pod, reprieve)| pod.deleted_by.is_none() && pass.due(marked_at + *reprieve));
                ready.for_each(|(pod, _)| self.evict(pod));
            }
            return;
        }

        repair.status.pods_left =
            left.iter().map(|(pod, _)| PodLeft { pod: name(pod), reason: self.why_left(pod) }).collect();
        let allowed = Period::between(marked_at, repair.drain_deadline);
        let message = match left.len() {
            0 => "the node is drained".into(),
            pods if unconfirmable => {
                format!("the kubelet is down, and every grace period has passed; pods left: {pods}")
            }
            pods if self.policy.drain.on_timeout == OnTimeout::Fail => {
                return self.fail(repair, &format!("node not drained in {allowed}; pods left: {pods}"));
            }
            pods => format!("the drain's {allowed} are up; pods left: {pods}"),
        };
        repair.drained = true;
        self.log(repair, "Drained", &message);
    }

    fn evict(&self, pod: &Pod) {
        if self.pass.snapshot.evictions.get(&pod.uid).is_none_or(|last| self.pass.due(last.at + RETRY_EVICTION)) {
            let confirm = self.pass.as_seen([Key::Health(self.name.into()), Key::Node(self.name.into())]);
            self.pass.push(Effect::Evict {
                namespace: pod.namespace.clone(),
                name: pod.name.clone(),
                uid: pod.uid.clone(),
                confirm,
            });
        }
    }

    fn why_left(&self, pod: &Pod) -> String {
        match self.pass.snapshot.evictions.get(&pod.uid).and_then(|last| last.refusal.clone()) {
            _ if pod.deleted_by.is_some() => "still terminating".into(),
            Some(refusal) => refusal,
            None if reprieve(pod) > Some(Period::ZERO) => "it still tolerates the taint".into(),
            None => "not evicted in time".into(),
        }
    }
}
