//! Evicts the pods of a marked node, and decides when the drain is over. The checks have passed before anything here runs.

use jiff::Timestamp;

use super::pods::Tolerations;
use super::{Next, count_in_daily_limit, marks, pods};
use crate::model::time::Period;
use crate::model::{DrainMode, FailureKind, Pace, Pod, PodLeft, Repair, Stage, Step, Transition, Uid};
use crate::plan::{Draft, Effect, Key, NodeView};
use crate::policy::OnTimeout;

const RETRY_EVICTION: Period = Period::seconds(5);
/// A pod's creation time is cut to the second.
const AGE_PRECISION: Period = Period::seconds(1);
/// A pod that is first tried after the deadline gets at least this long, for the requests that evict it.
const LEAST_EXTRA_TIME: Period = Period::seconds(30);

pub(super) fn evict_pods(
    node: &NodeView,
    draft: &mut Draft,
    repair: &mut Repair,
    recent_pods: Option<Vec<Uid>>,
) -> Next {
    let on_node = node.pods().unwrap_or_default();
    let tolerations = Tolerations::of(repair);
    let marked_at = repair.marks.seen_at.unwrap_or(node.now());
    // A pod that is pinned to the node comes back as soon as it is evicted. So only the pods that were there at the
    // mark are evicted, and nothing is evicted until it is stored which ones those are.
    let is_older_than_mark = |pod: &Pod| pod.created_at + AGE_PRECISION <= marked_at;
    let may_evict = recent_pods.is_some() && repair.counted_in_daily_limit;
    let recent_pods = recent_pods.unwrap_or_else(|| {
        pods::to_evict(on_node, tolerations).filter(|pod| !is_older_than_mark(pod)).map(|pod| pod.uid.clone()).collect()
    });
    let was_there = |pod: &&Pod| is_older_than_mark(pod) || recent_pods.contains(&pod.uid);
    let left: Vec<_> = pods::to_evict(on_node, tolerations).filter(was_there).collect();

    // A pod may have arrived just before the mark, and the time counts from the mark.
    let time = pods::time_for(&node.policy.drain, left.iter().copied());
    repair.drain_deadline = repair.drain_deadline.max(marked_at + time);
    for name in left.iter().map(|pod| pod.full_name()) {
        if !repair.status.pods.contains(&name) {
            repair.status.pods.push(name);
        }
    }
    if !repair.status.pods.is_empty() {
        count_in_daily_limit(&mut draft.spec, repair, node.now());
    }

    let evictable: Vec<_> = match repair.drain_mode {
        DrainMode::Evict => {
            left.iter().copied().filter(|pod| is_evictable(node, pod, marked_at, tolerations)).collect()
        }
        DrainMode::Taint => Vec::new(),
    };
    if node.due(repair.drain_deadline) {
        let awaits_taint = repair.drain_mode == DrainMode::Taint && !marks::have_evicting_taint(&node.facts.marks);
        let unasked: Vec<_> = left.iter().copied().filter(|pod| pod.deleted_by.is_none()).collect();
        extend_for_untried(node, repair, if awaits_taint { &unasked } else { &evictable });
    }
    let none_can_stop = left.iter().all(|pod| counts_as_stopped(node, pod));
    if none_can_stop || node.due(repair.drain_deadline) {
        return finish(node, repair, &left, none_can_stop, time);
    }
    if may_evict {
        draft.effects.extend(evictable.into_iter().filter_map(|pod| eviction(node, pod)));
    }
    repair.status.message = describe_progress(node, &left);
    Next::Enter(Stage::Draining { pace: Pace::Going, recent_pods: Some(recent_pods) })
}

/// Names the first pod whose eviction is refused, since a person may be able to free it.
fn describe_progress(node: &NodeView, left: &[&Pod]) -> String {
    let refusal = |pod: &Pod| node.context.snapshot.evictions.get(&pod.uid)?.refusal.as_ref();
    let mut waiting = left.iter().filter(|pod| pod.deleted_by.is_none());
    match waiting.find_map(|pod| Some((pod, refusal(pod)?))) {
        Some((pod, refusal)) => format!("evicting pods; {} cannot leave yet: {refusal}", pod.full_name()),
        None => "evicting pods".into(),
    }
}

/// Only a kubelet can confirm that a pod has stopped. Without one, the end of the grace period has to do.
fn counts_as_stopped(node: &NodeView, pod: &Pod) -> bool {
    !node.facts.ready && pod.deleted_by.is_some_and(|at| node.due(at))
}

/// A pod that another pod owns, such as a virtual machine's disk, leaves after its owner.
fn is_evictable(node: &NodeView, pod: &Pod, marked_at: Timestamp, tolerations: Tolerations) -> bool {
    let owner = pods::owner(pod, node.pods().unwrap_or_default());
    pod.deleted_by.is_none()
        && owner.is_none_or(|owner| counts_as_stopped(node, owner))
        && pods::toleration_period(pod, tolerations).is_some_and(|period| node.due(marked_at + period))
}

/// The drain's time may have run out while no controller ran. A pod that could have left must not go down with the node.
fn extend_for_untried(node: &NodeView, repair: &mut Repair, evictable: &[&Pod]) {
    let untried = evictable.iter().filter(|pod| !node.context.snapshot.evictions.contains_key(&pod.uid));
    if let Some(grace) = untried.map(|pod| pod.grace).max() {
        repair.drain_deadline = node.now() + grace.max(LEAST_EXTRA_TIME).min(node.policy.drain.max_timeout);
    }
}

fn eviction(node: &NodeView, pod: &Pod) -> Option<Effect> {
    let last = node.context.snapshot.evictions.get(&pod.uid);
    last.is_none_or(|last| node.due(last.at + RETRY_EVICTION)).then(|| Effect::Evict {
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
        uid: pod.uid.clone(),
        confirm: node.context.as_seen([Key::Health(node.name.clone()), Key::Node(node.name.clone())]),
    })
}

fn finish(node: &NodeView, repair: &mut Repair, left: &[&Pod], none_can_stop: bool, time: Period) -> Next {
    let tolerations = Tolerations::of(repair);
    let describe = |pod: &&Pod| PodLeft { pod: pod.full_name(), reason: why_left(node, pod, tolerations) };
    repair.status.pods_left = left.iter().map(describe).collect();
    let message = match left.len() {
        0 => "the node is drained".into(),
        count if none_can_stop => format!("the kubelet is down, and every grace period has passed; pods left: {count}"),
        count if repair.request.is_some() => {
            // A pod that could not be evicted says more than one that is slow to stop.
            let PodLeft { pod, reason } =
                describe(left.iter().find(|pod| pod.deleted_by.is_none()).unwrap_or(&left[0]));
            return Next::GiveUp(format!("node not drained in {time}; pods left: {count}, such as {pod}: {reason}"));
        }
        count if node.policy.drain.on_timeout == OnTimeout::Fail || repair.action == Step::Drain => {
            let message = format!("node not drained in {time}; pods left: {count}");
            return Next::Fail(FailureKind::DrainFailed.because(message));
        }
        count => format!("the drain's {time} are up; pods left: {count}"),
    };
    repair.log(node.now(), Transition::Drained, message);
    Next::Enter(Stage::Drained { pace: Pace::Going })
}

fn why_left(node: &NodeView, pod: &Pod, tolerations: Tolerations) -> String {
    let refusal = node.context.snapshot.evictions.get(&pod.uid).and_then(|last| last.refusal.clone());
    match (refusal, pods::owner(pod, node.pods().unwrap_or_default())) {
        _ if pod.deleted_by.is_some() => "still terminating".into(),
        (Some(refusal), _) => refusal,
        (None, Some(owner)) => format!("its owner {} had not left", owner.full_name()),
        _ if pods::toleration_period(pod, tolerations) > Some(Period::ZERO) => "it still tolerates the taint".into(),
        _ => "not evicted in time".into(),
    }
}
