use super::*;
use crate::model::fault::{CNI, KUBELET, READONLY};

/// Takes the node through a repair that works.
fn repair_once(bench: &mut Bench, node: &str) {
    let from = bench.seconds();
    bench.fire(node, READONLY);
    bench.until(from + 240).cure(node, READONLY);
    assert_eq!(bench.until(from + 540).repair(node).phase, Phase::Succeeded);
}

fn delete_node(bench: &mut Bench, node: &str) {
    bench.firing.retain(|(of, _), _| of != node);
    bench.store.force_delete(&Key::Node(node.into()));
}

#[test]
fn deleting_the_node_cancels_its_repair_and_frees_the_slot() {
    let mut bench = readonly("");
    bench.fire("a2", READONLY);
    delete_node(bench.until(200), "a1");
    assert_eq!(bench.until(210).repair("a1").message, "cancelled: the node was deleted");
    assert_eq!(bench.reboots(), [(180, "a1"), (200, "a2")]);
    assert!(!bench.store.snapshot.healths.contains_key("a1"));
}

#[test]
fn no_timer_frees_the_slot_while_the_controller_is_away() {
    let mut bench = readonly("");
    bench.fire("a2", READONLY);
    bench.until(200).now = START + Period::DAY;
    assert_eq!(bench.until(90_000).reboots(), [(180, "a1")]);
    assert_eq!(bench.reason("a2"), Some(Reason::PoolBlocked));
}

#[test]
fn a_new_machine_under_an_old_name_inherits_nothing() {
    let mut bench = failed("");
    delete_node(&mut bench, "a1");
    bench.join("a1");
    assert!(
        bench.until(1100).store.snapshot.pool("a").unwrap().blocks.is_empty()
            && bench.settle().findings.faults.is_empty()
    );
    bench.fire("a1", READONLY);
    assert_eq!(bench.until(1300).reboots(), [(180, "a1"), (1280, "a1")]);
}

#[test]
fn a_fault_that_keeps_returning_stops_at_the_daily_limit() {
    let mut bench = Bench::rebooting("");
    for round in 1..=3 {
        repair_once(&mut bench, "a1");
        bench.until(round * 8000);
    }
    bench.fire("a1", READONLY);
    assert_eq!(bench.until(86_400 + 179).reason("a1"), Some(Reason::RebootLimitReached));
    assert_eq!(bench.until(86_400 + 180).reboots.len(), 4);
}

#[test]
fn repairs_that_evict_and_are_cancelled_count_towards_it_too() {
    let mut bench = Bench::rebooting("");
    for round in 0..4 {
        bench.pod("a1", &format!("web-{round}"));
        bench.until(round * 300).fire("a1", READONLY);
        bench.until(round * 300 + 190);
        assert_eq!(bench.reason("a1"), (round == 3).then_some(Reason::RebootLimitReached));
        bench.resolve("a1", READONLY);
    }
    assert_eq!((bench.evicted.len(), bench.reboots.len()), (3, 0));
}

#[test]
fn deleting_each_failed_node_stops_at_the_pools_daily_limit() {
    let mut bench = failed("");
    delete_node(&mut bench, "a1");
    bench.fire("a2", READONLY);
    delete_node(bench.until(2160), "a2");
    bench.fire("a3", READONLY);
    assert_eq!(bench.until(1080 + 86_399).reason("a3"), Some(Reason::RebootLimitReached));
    assert_eq!(bench.until(1080 + 86_400).marked(), ["a3"]);
}

#[test]
fn the_breaker_holds_reboots_and_restarts_and_then_wants_a_fresh_witness() {
    let mut bench = Bench::rebooting("");
    ["a1", "a2", "a3", "b1"].into_iter().for_each(|node| bench.fire(node, KUBELET));
    assert_eq!(bench.until(605).reason("a1"), Some(Reason::BreakerOpen));
    assert!(bench.store.records.is_empty());
    bench.resolve("b1", KUBELET);
    assert_eq!(bench.until(629).reason("a1"), Some(Reason::Unconfirmed));
    assert_eq!(bench.until(700).reboots(), [(630, "a1")]);
}

#[test]
fn the_breaker_opens_only_above_both_limits_and_only_for_reboot_worthy_faults() {
    for (nodes, faulty, fault, open) in
        [(5, 3, READONLY, false), (20, 4, READONLY, false), (19, 4, READONLY, true), (5, 4, CNI, false)]
    {
        let mut bench = Bench::rebooting("");
        (5..nodes).for_each(|index| bench.join(&format!("c{index}")));
        ["a1", "a2", "a3", "b1"][..faulty].iter().for_each(|node| bench.fire(node, fault));
        assert_eq!(bench.until(200).store.snapshot.cluster().unwrap().breaker.open, open, "{faulty} of {nodes}");
        assert_eq!(bench.reboots.is_empty(), open || fault == CNI);
    }
}

#[test]
fn a_breaker_that_opens_during_the_drain_holds_that_reboot_too() {
    let mut bench = readonly("");
    bench.pod("a1", "web");
    bench.until(190);
    ["a2", "a3", "b1"].into_iter().for_each(|node| bench.fire(node, READONLY));
    assert_eq!(bench.until(2000).repair("a1").message, "cancelled: it was held for 30m0s: BreakerOpen");
    assert!(bench.reboots.is_empty());
}

#[test]
fn one_fault_in_a_cluster_of_two_is_repaired() {
    let mut bench = Bench::rebooting("");
    ["a3", "b1", "b2"].into_iter().for_each(|node| delete_node(&mut bench, node));
    repair_once(&mut bench, "a1");
}

#[test]
fn of_ten_nodes_that_wait_only_the_holder_is_marked() {
    let mut bench = Bench::rebooting("limits: {breaker: {percent: 100}}");
    for node in (0..10).map(|index| format!("c{index}")) {
        bench.join(&node);
        bench.fire(&node, READONLY);
    }
    assert_eq!(bench.until(600).marked(), ["c0"]);
    assert_eq!((bench.reason("c9"), bench.marks("c9")), (Some(Reason::PoolBusy), &Marks::default()));
}

#[test]
fn the_cluster_wide_cap_spans_pools() {
    let mut bench = readonly("limits: {concurrentReboots: 1}");
    bench.fire("b1", READONLY);
    assert_eq!(bench.until(240).reason("b1"), Some(Reason::ClusterBusy));
    bench.cure("a1", READONLY);
    assert_eq!(bench.until(600).reboots(), [(180, "a1"), (540, "b1")]);
}

#[test]
fn a_control_plane_node_is_rebooted_only_if_allowed_and_if_the_others_can_spare_it() {
    let allowed = "limits: {controlPlane: true}";
    for (policy, peers, ready, rebooted) in
        [("", 2, true, 0), (allowed, 0, true, 0), (allowed, 2, false, 0), (allowed, 2, true, 1)]
    {
        let mut bench = readonly(policy);
        bench.make_control_plane(&["a1", "b1", "b2"][..=peers]);
        bench.node("b2").ready = ready;
        let waiting = if peers > 0 { "b1" } else { "a1" };
        bench.until(200).fire(waiting, READONLY);
        assert_eq!((bench.until(600).reboots.len(), bench.reason(waiting)), (rebooted, Some(Reason::ControlPlane)));
    }
}

#[test]
fn a_blocking_pod_holds_its_node_and_no_other() {
    let blocking = "pools: {a: {reboot: {blockingPods: [{namespace: app, selector: job=train}]}}}";
    let mut bench = readonly(blocking);
    bench.pod("a1", "train").labels.insert("job".into(), "train".into());
    let elsewhere = bench.pod("a2", "other-namespace");
    (elsewhere.namespace, elsewhere.labels) = ("test".into(), [("job".into(), "train".into())].into());
    bench.pod("a2", "other-labels");
    bench.fire("a2", READONLY);
    assert_eq!(bench.until(240).marked(), ["a2"]);
    bench.cure("a2", READONLY);
    assert_eq!(bench.until(600).reason("a1"), Some(Reason::BlockedByPod));
    bench.store.snapshot.pods.insert("a1".into(), Vec::new());
    assert_eq!(bench.until(601).marked(), ["a1"]);
}

#[test]
fn a_repair_starts_only_inside_a_window() {
    // The clock starts at 08:00 UTC.
    let mut bench =
        readonly("pools: {a: {reboot: {windows: [{from: '10:00', to: '11:00'}, {from: '09:00', to: '09:30'}]}}}");
    assert_eq!(bench.until(3599).reason("a1"), Some(Reason::OutsideWindow));
    assert_eq!(bench.until(3700).reboots(), [(3600, "a1")]);
}

#[test]
fn node_conditions_open_faults_only_when_switched_on_and_count_only_while_their_heartbeat_is_fresh() {
    for (policy, reboots) in [("", vec![]), ("nodeConditions: {enabled: true}", vec![(300, "a1")])] {
        let mut bench = Bench::rebooting(policy);
        let opens = bench.policy.node_conditions.enabled;
        let condition = |heartbeat| Condition { opens, ..condition(READONLY, START - Period::DAY, heartbeat) };
        bench.node("a1").conditions = vec![condition(START)];
        let onsets: Vec<_> = bench.until(300).settle().findings.faults.iter().map(|fault| fault.since).collect();
        assert_eq!(onsets, vec![START - Period::seconds(45); reboots.len()]);
        bench.node("a1").conditions = vec![condition(bench.now)];
        assert_eq!(bench.until(400).reboots(), reboots);
    }
}

#[test]
fn the_daily_limits_count_exactly_one_day() {
    let mut bench = readonly("limits: {rebootsPerNodePerDay: 2, failuresPerPoolPerDay: 2}");
    let ages = [Period::DAY, Period::millis(86_399_999)];
    bench.poised_at(180).store.health("a1").spec.disruptions =
        ages.map(|age| START + Period::seconds(180) - age).into();
    assert_eq!(bench.until(1079).reboots(), [(180, "a1")]);
    assert_eq!(bench.spec("a1").disruptions.len(), 2);

    let failure = |age| Failure {
        node: "a2".into(),
        repair: format!("{age}").into(),
        fault: "F".into(),
        at: START + Period::seconds(1080) - age,
    };
    bench.store.snapshot.pools.get_mut("a").unwrap().value.failures = ages.map(failure).into();
    assert_eq!(bench.until(1080).store.snapshot.pool("a").unwrap().failures.len(), 2);
}

#[test]
fn of_two_control_plane_nodes_that_are_due_together_one_starts_and_a_worker_holds_neither() {
    let mut bench = readonly("limits: {controlPlane: true, breaker: {nodes: 5}}");
    bench.join("c1");
    bench.make_control_plane(&["a2", "a3", "b1", "b2", "c1"]);
    ["b1", "c1"].iter().for_each(|node| bench.fire(node, READONLY));
    bench.poised_at(180).one_pass();
    assert_eq!(bench.message("c1"), "another control-plane node is being repaired");
    assert_eq!(bench.until(200).marked(), ["a1", "b1"]);
    assert_eq!(
        bench.message("c1"),
        "control-plane node b1 must first be Ready, uncordoned, and left alone by every tool"
    );
}
