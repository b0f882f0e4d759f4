use serde_json::{Value, json};

use super::*;
use crate::model::{fault, time};
use crate::plan::{self, Effect};

const POLICY: &[u8] = b"faults: {Standing: {}}";

fn take<K: Kind>(cache: &mut Cache, object: Value) {
    let mut listing = Listing::new(cache.policy.clone());
    cache.follow::<K>(Event::Changed(Decoded::Whole(serde_json::from_value(object).unwrap())), &mut listing);
}

fn health(version: &str, faults: &[&str]) -> Value {
    let now = time::now();
    let alert = |fault| json!({"key": fault, "fault": fault, "startsAt": now, "since": now, "seenAt": now});
    let spec = json!({"nodeUid": "u", "alerts": faults.iter().map(alert).collect::<Vec<_>>()});
    json!({"metadata": {"name": "n", "resourceVersion": version}, "spec": spec})
}

/// Plans as the main loop does, and returns the names of the open faults. What it decides about the node is stored.
fn plan_once(cache: &mut Cache) -> Vec<String> {
    let last = std::mem::take(&mut cache.findings);
    let plan = plan::plan_after(last, &cache.policy, &cache.snapshot, &cache.index, time::now());
    for effect in plan.effects {
        if let Effect::Write(write) = effect
            && let plan::Change::Health(spec) = write.change
        {
            let metadata = json!({"name": "n", "resourceVersion": (write.version.unwrap() + 1).to_string()});
            take::<NodeHealth>(cache, json!({"metadata": metadata, "spec": spec}));
        }
    }
    cache.findings = plan.findings;
    cache.findings.faults.iter().map(|state| state.fault.to_string()).collect()
}

fn with_a_resting_node() -> Cache {
    let mut cache = Cache::new(Policy::parse(POLICY).unwrap());
    take::<NodeObject>(&mut cache, json!({"metadata": {"name": "n", "uid": "u", "resourceVersion": "1"}}));
    take::<NodeHealth>(&mut cache, health("1", &["Standing"]));
    assert_eq!([plan_once(&mut cache), plan_once(&mut cache)], [["Standing"], ["Standing"]]);
    assert!(cache.findings.resting.has(&"n".into()));
    cache
}

#[test]
fn a_new_fault_on_a_resting_node_is_in_the_very_next_plan() {
    let mut cache = with_a_resting_node();
    take::<NodeHealth>(&mut cache, health("10", &[fault::READONLY]));
    assert_eq!(plan_once(&mut cache), [fault::READONLY]);
}

#[test]
fn a_new_policy_is_in_the_very_next_plan() {
    let mut cache = with_a_resting_node();
    cache.set_policy(Policy::built_in());
    assert_eq!(plan_once(&mut cache), [""; 0]);
}

#[test]
fn a_kubelets_update_that_changes_nothing_leaves_the_node_resting_at_its_new_version() {
    let mut cache = with_a_resting_node();
    take::<NodeObject>(&mut cache, json!({"metadata": {"name": "n", "uid": "u", "resourceVersion": "20"}}));
    assert_eq!(cache.snapshot.version_of(&Key::Node("n".into())), Some(20));
    assert!(cache.findings.resting.has(&"n".into()));
}
