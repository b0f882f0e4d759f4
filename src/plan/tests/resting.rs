//! Passes that leave out the faulty nodes which have nothing to do yet.

use super::*;

/// Runs to `seconds`, and returns what a whole pass then finds.
fn findings_at(bench: &mut Bench, seconds: u64) -> Findings {
    bench.until(seconds).settle();
    plan_next(bench, Findings::default()).findings
}

fn plan_next(bench: &Bench, last: Findings) -> Plan {
    plan_after(last, &bench.policy, &bench.store.snapshot, &Index::of(&bench.store.snapshot), bench.now)
}

fn is_resting(findings: &Findings, node: &str) -> bool {
    findings.resting.has(&node.into())
}

fn writes_to(plan: &Plan, key: &Key) -> bool {
    plan.effects.iter().any(|effect| matches!(effect, Effect::Write(write) if write.key == *key))
}

#[test]
fn a_node_that_is_left_out_keeps_its_faults_and_is_looked_at_a_moment_later() {
    let mut bench = readonly("");
    let last = findings_at(&mut bench, 10);
    let (faults, due_at) = (last.faults.clone(), bench.now + LEFT_OUT_FOR_AT_MOST);
    // Only a pass that looks at the node finds this and mends it.
    bench.store.health("a1").spec.pool = "wrong".into();

    let first = plan_next(&bench, last);
    assert_eq!((first.effects.len(), first.wake_at, &first.findings.faults), (0, Some(due_at), &faults));
    // Further passes do not put it off.
    bench.now = due_at - Period::millis(1);
    let second = plan_next(&bench, first.findings);
    assert_eq!((second.effects.len(), second.wake_at), (0, Some(due_at)));
    bench.now = due_at;
    assert!(writes_to(&plan_next(&bench, second.findings), &Key::Health("a1".into())));
}

#[test]
fn a_resting_nodes_own_deadline_is_kept() {
    let mut bench = readonly("");
    let last = findings_at(&mut bench, 140);
    assert!(is_resting(&last, "a1"));
    // Its pods are read 30s ahead of its reboot.
    bench.now = START + Period::seconds(150);
    assert_eq!(Vec::from_iter(plan_next(&bench, last).watch_pods), ["a1"]);
}

#[test]
fn a_rest_ends_when_an_early_cordon_is_due() {
    let mut bench = Bench::new("faults: {Slow: {cordonAfter: 10s}}");
    bench.fire("a1", "Slow");
    let last = findings_at(&mut bench, 9);
    assert!(is_resting(&last, "a1"));
    bench.now = START + Period::seconds(10);
    assert!(!is_resting(&plan_next(&bench, last).findings, "a1"));
}

#[test]
fn a_change_to_the_node_or_to_any_request_ends_the_rest() {
    let keys = [
        (Key::Node("a1".into()), false),
        (Key::Health("a1".into()), false),
        (Key::Request("patch".into()), false),
        (Key::Health("a2".into()), true),
        (Key::Cluster, true),
    ];
    for (key, goes_on) in keys {
        let mut findings = findings_at(&mut readonly(""), 10);
        findings.resting.note_change(&key);
        assert_eq!(is_resting(&findings, "a1"), goes_on, "{key}");
    }
}

#[test]
fn the_breaker_counts_the_nodes_that_are_left_out() {
    let mut bench = readonly("limits: {breaker: {nodes: 2}}");
    bench.fire("a2", fault::READONLY);
    let last = findings_at(&mut bench, 10);
    assert!(is_resting(&last, "a1") && is_resting(&last, "a2"));

    bench.fire("b1", fault::READONLY);
    plan_next(&bench, last).effects.into_iter().for_each(|effect| bench.take(effect));
    assert!(bench.store.snapshot.cluster().unwrap().breaker.open);
}

#[test]
fn a_node_with_a_stale_fault_does_not_rest_since_a_repeat_would_make_it_count() {
    let mut bench = Bench::new("");
    bench.fire("a1", fault::READONLY);
    assert!(is_resting(&findings_at(&mut bench, 200), "a1"));
    bench.firing.clear();
    let findings = findings_at(&mut bench, 1200);
    assert!(findings.faults.len() == 1 && !is_resting(&findings, "a1"));
}

#[test]
fn a_node_that_a_pause_holds_does_not_rest_so_it_keeps_its_place_in_the_queue() {
    let mut bench = Bench::rebooting("");
    bench.fire("a1", fault::KUBELET);
    bench.until(1).set_pause(Some(Pause::default()));
    let findings = findings_at(&mut bench, 600);
    assert!(bench.reason("a1") == Some(Reason::Paused) && !is_resting(&findings, "a1"));
}

#[test]
fn a_slot_that_another_leader_has_claimed_for_a_resting_node_is_given_back_at_once() {
    let mut bench = readonly("");
    let last = findings_at(&mut bench, 10);
    let repair = view::next_repair(&"a1".into(), &bench.store.snapshot.healths["a1"].value);
    let mut cluster = bench.store.snapshot.cluster().unwrap().clone();
    cluster.slots.push(Slot { node: "a1".into(), repair, control_plane: false });
    bench.store.change(&Key::Cluster, Change::Cluster(cluster));
    assert!(writes_to(&plan_next(&bench, last), &Key::Health("a1".into())));
}

#[test]
fn a_node_whose_pods_are_read_ahead_does_not_rest_so_their_watch_stays_open() {
    let mut bench = readonly("");
    let last = findings_at(&mut bench, 160);
    assert_eq!(Vec::from_iter(plan_next(&bench, last).watch_pods), ["a1"]);
}

#[test]
fn a_node_with_a_write_to_make_does_not_rest_so_a_write_that_fails_is_listed_again() {
    let mut bench = readonly("");
    bench.until(10).store.health("a1").spec.pool = "wrong".into();
    let first = plan_next(&bench, Findings::default());
    assert!(writes_to(&plan_next(&bench, first.findings), &Key::Health("a1".into())));
}

#[test]
fn a_node_that_waits_for_an_early_cordon_does_not_rest_so_it_keeps_its_place_in_the_queue() {
    let mut bench = Bench::new("faults: {Slow: {cordonAfter: 10s}}\nlimits: {cordonedPerPool: 1}");
    bench.fire("a1", "Slow");
    bench.until(60).fire("a2", "Slow");
    assert!(is_resting(&findings_at(&mut bench, 65), "a2"));
    let findings = findings_at(&mut bench, 120);
    assert!(bench.marks("a1").early_cordon && !bench.marks("a2").early_cordon && !is_resting(&findings, "a2"));
}
