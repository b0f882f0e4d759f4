//! Drains and reboots on request.

use super::*;
use crate::api::RequestPhase::{Cancelled, Failed, Pending, Running, Succeeded};

const POOL_A: &str = "{action: reboot, pool: a}";

fn requested(more: &str, spec: &str) -> Bench {
    let mut bench = Bench::rebooting(more);
    bench.request("r", spec);
    bench
}

fn progress(bench: &Bench) -> (RequestPhase, u32, u32) {
    let status = bench.status_of("r");
    (status.phase, status.done, status.total)
}

fn rebooted(bench: &Bench) -> Vec<&str> {
    bench.reboots().into_iter().map(|(_, node)| node).collect()
}

#[test]
fn a_pool_is_rolled_one_node_at_a_time_and_each_node_once() {
    let mut bench = requested("", POOL_A);
    assert_eq!(progress(bench.with_boots_until(400)), (Running, 1, 3));
    assert_eq!(bench.marked(), ["a2"]);
    assert_eq!(progress(bench.with_boots_until(9000)), (Succeeded, 3, 3));
    assert_eq!(bench.reboots(), [(0, "a1"), (310, "a2"), (620, "a3")]);
    assert_eq!((bench.status_of("r").message.as_str(), bench.marked().len()), ("3 nodes rebooted", 0));
}

#[test]
fn a_request_that_cannot_be_carried_out_is_refused_with_the_reason() {
    for (spec, reason) in [
        ("{action: reboot}", "it names no node"),
        ("{action: reboot, pool: a, nodes: [a1]}", "more than one of"),
        ("{action: reboot, nodes: [a1, a9]}", "there is no node a9"),
        ("{action: reboot, pool: z}", "no node is in pool z; the pools are a, b"),
        ("{action: reboot, selector: pool=z}", "its selector matches no node"),
        ("{action: reboot, selector: '=='}", "is not a label selector"),
        ("{action: reboot, selector: {}}", "is not a label selector"),
        ("{action: melt, pool: a}", "no action `melt`"),
        ("{action: reboot, nodes: [a1, b1]}", "set pools.b.reboot.enabled to true"),
        ("{action: reboot, nodes: [a3]}", "a3: the node has opted out"),
        ("{action: drain, nodes: [a1, a2]}", "limits.cordonedPerPool allows 1"),
    ] {
        let mut bench = requested("pools: {b: {reboot: {enabled: false}}}", spec);
        bench.node("a3").ineligible = Some(Reason::Excluded);
        let status = bench.until(60).status_of("r");
        assert!(status.phase == Failed && status.message.contains(reason), "{spec}: {status:?}");
        assert!(bench.store.records.is_empty(), "{spec}");
    }
}

#[test]
fn the_nodes_are_pinned_when_it_is_accepted() {
    let mut bench = requested("", "{action: reboot, selector: pool=a}");
    bench.join("a4");
    bench.node("a4").ineligible = Some(Reason::Excluded);
    bench.with_boots_until(5);
    bench.join("a5");
    bench.boot("a2");
    bench.store.force_delete(&Key::Node("a3".into()));
    assert_eq!(progress(bench.with_boots_until(2000)), (Succeeded, 3, 3));
    assert_eq!(rebooted(&bench), ["a1"]);
    let message = &bench.status_of("r").message;
    assert!(message.starts_with("2 nodes rebooted; 1 passed over") && message.contains("1 left out"), "{message}");
}

#[test]
fn a_real_fault_goes_first_and_its_reboot_counts_for_the_request() {
    let mut bench = requested("", POOL_A);
    bench.until(1).fire("a3", fault::READONLY);
    bench.with_boots_until(315).resolve("a3", fault::READONLY);
    assert_eq!(progress(bench.with_boots_until(2000)), (Succeeded, 3, 3));
    assert_eq!(rebooted(&bench), ["a1", "a3", "a2"]);
}

#[test]
fn a_fault_in_another_pool_gets_the_last_cluster_slot_first() {
    let mut bench = requested("limits: {concurrentReboots: 1}", POOL_A);
    bench.fire("b1", fault::READONLY);
    // Its pods have yet to be read when the slot comes free.
    bench.store.snapshot.pods.remove("b1");
    assert_eq!(rebooted(bench.with_boots_until(320)), ["a1"]);
    bench.store.snapshot.pods.insert("b1".into(), Vec::new());
    assert_eq!(rebooted(bench.with_boots_until(325)), ["a1", "b1"]);
}

#[test]
fn a_budget_puts_the_node_back_fails_the_request_and_blocks_no_pool() {
    for more in ["", "drain: {mode: taint}"] {
        let mut bench = requested(more, POOL_A);
        // A fault's repair would leave this pod to go down with the node.
        bench.pod("a1", "db").tolerations = vec![Toleration { operator: "Exists".into(), ..Default::default() }];
        bench.protected.insert("db".into());
        assert_eq!(bench.until(599).marks("a1").taints[0].effect, "NoSchedule");
        assert_eq!(progress(bench.until(9000)), (Failed, 0, 3));
        assert!(bench.status_of("r").message.ends_with("such as app/db: budget db"), "{:?}", bench.status_of("r"));
        assert_eq!((bench.marks("a1"), bench.reboots.len()), (&Marks::default(), 0));
        let pool = bench.store.snapshot.pool("a").unwrap();
        assert!(pool.blocks.is_empty() && pool.failures.is_empty() && bench.spec("a1").cooldown_from.is_none());
    }
}

#[test]
fn the_first_failure_stops_the_request_even_after_an_unblock() {
    let mut bench = requested("", POOL_A);
    assert_eq!(progress(bench.until(901)), (Failed, 0, 3));
    assert_eq!(bench.status_of("r").message, "a1: the requested reboot failed: node not recovered in 15m0s");
    bench.unblock("a");
    assert_eq!(rebooted(bench.until(9000)), ["a1"]);
}

#[test]
fn now_skips_the_window_and_the_cooldown_and_nothing_else() {
    let policy = "pools: {a: {reboot: {windows: [{days: [Mon], from: '01:00', to: '02:00'}]}}}\nlimits: {rebootsPerNodePerDay: 2}";
    let mut bench = requested(policy, "{action: reboot, nodes: [a1]}");
    assert_eq!(progress(bench.until(10)), (Pending, 0, 1));
    assert!(bench.status_of("r").message.starts_with("a1 is waiting: OutsideWindow"), "{:?}", bench.status_of("r"));
    for (name, end) in [("s", 1000), ("t", 2000), ("u", 3000)] {
        bench.request(name, "{action: reboot, nodes: [a1], now: true}");
        bench.with_boots_until(end);
    }
    assert_eq!(rebooted(&bench), ["a1", "a1"]);
    assert!(bench.status_of("u").message.contains("RebootLimitReached"), "{:?}", bench.status_of("u"));
}

#[test]
fn a_request_is_no_way_round_an_approval() {
    let mut bench = requested("pools: {a: {reboot: {approval: true}}}", POOL_A);
    assert_eq!(bench.until(100).spec("a2").requests.as_ref().unwrap().reason, Some(Reason::AwaitingApproval));
    let write = commands::approve(&bench.store.snapshot, "a2", Step::Reboot, bench.now).unwrap();
    bench.take(Effect::Write(Box::new(write)));
    assert_eq!(rebooted(bench.with_boots_until(2000)), ["a2"]);
}

#[test]
fn a_node_that_is_held_up_does_not_hold_up_the_others() {
    let mut bench = requested("pools: {a: {reboot: {blockingPods: [{namespace: app}]}}}", POOL_A);
    bench.pod("a1", "training");
    assert_eq!(progress(bench.with_boots_until(1000)), (Running, 2, 3));
    assert!(bench.status_of("r").message.starts_with("a1 is waiting: BlockedByPod"), "{:?}", bench.status_of("r"));
    bench.store.snapshot.pods.get_mut("a1").unwrap().clear();
    assert_eq!(rebooted(bench.with_boots_until(2000)), ["a2", "a3", "a1"]);
}

#[test]
fn a_pause_calls_the_drain_off_and_the_request_goes_on_afterwards() {
    let mut bench = requested("", POOL_A);
    bench.pod("a1", "web");
    bench.until(5).set_pause(Some(Pause::default()));
    assert_eq!((bench.until(100).marked().len(), bench.reboots.len()), (0, 0));
    bench.set_pause(None);
    assert_eq!(progress(bench.with_boots_until(2000)), (Succeeded, 3, 3));
}

#[test]
fn cancelling_or_deleting_it_calls_the_drain_off() {
    let edits: [Edit; 2] = [
        |bench| bench.store.request("r").cancelled_by = Some("ada".into()),
        |bench| bench.store.change(&Key::Request("r".into()), Change::Delete),
    ];
    for take_back in edits {
        let mut bench = requested("", POOL_A);
        bench.pod("a1", "web");
        take_back(bench.until(5));
        assert_eq!((bench.until(2000).marked().len(), bench.reboots.len()), (0, 0));
        assert!(bench.store.snapshot.requests.values().all(|request| request.value.status.phase == Cancelled));
    }
}

#[test]
fn a_cancel_that_the_snapshot_has_not_seen_stops_the_reboot() {
    let mut bench = requested("", POOL_A);
    let send = bench.next_step(|step| matches!(step, Effect::Write(write) if write.then.is_some()));
    bench.store.request("r").cancelled_by = Some("ada".into());
    bench.take(send);
    assert!(bench.until(100).reboots.is_empty());
}

#[test]
fn cancelling_a_node_leaves_it_out_and_the_rest_go_on() {
    let mut bench = requested("", POOL_A);
    bench.pod("a1", "web");
    bench.until(5).cancel("a1");
    bench.cancel("a3");
    assert_eq!(progress(bench.with_boots_until(2000)), (Succeeded, 3, 3));
    assert_eq!(rebooted(&bench), ["a2"]);
    assert!(commands::cancel(&bench.store.snapshot, "b1", "ada", bench.now).is_err());
}

#[test]
fn a_person_who_uncordons_the_node_stops_the_request() {
    let mut bench = requested("", POOL_A);
    bench.pod("a1", "web");
    bench.until(5).node("a1").marks.holds.remove(&Hold::Cordon);
    assert_eq!((progress(bench.until(2000)).0, bench.reboots.len()), (Failed, 0));
}

#[test]
fn wider_pools_repair_several_nodes_at_once_within_the_clusters_limit() {
    for (more, marked) in [
        ("limits: {concurrentPerPool: 2}", &["a1", "a2", "b1", "b2"][..]),
        ("limits: {concurrentPerPool: 70%}", &["a1", "a2", "b1"]),
        ("pools: {b: {limits: {concurrentPerPool: 2}}}", &["a1", "b1", "b2"]),
        ("limits: {concurrentPerPool: 100%, concurrentReboots: 4}", &["a1", "a2", "a3", "b1"]),
    ] {
        assert_eq!(requested(more, "{action: reboot, selector: pool}").until(5).marked(), marked, "{more}");
    }
}

#[test]
fn nodes_that_are_down_on_request_do_not_open_the_breaker() {
    let mut bench = requested("limits: {concurrentPerPool: 100%}", "{action: reboot, selector: pool}");
    for node in bench.until(5).marked().into_iter().map(String::from).collect::<Vec<_>>() {
        bench.fire(&node, fault::KUBELET);
    }
    assert_eq!(bench.until(100).marked().len(), 5);
    assert!(!bench.store.snapshot.cluster().unwrap().breaker.open);
}

#[test]
fn a_node_whose_agent_has_died_is_not_drained_for_a_reboot_that_nobody_could_make() {
    let mut bench = Bench::new("reboot: {enabled: true}");
    bench.probe("a1", fault::KUBELET, ProbeState::Healthy);
    bench.live_agents.clear();
    bench.request("r", "{action: reboot, nodes: [a1]}");
    assert!(bench.until(100).store.records.is_empty());
    assert!(bench.status_of("r").message.contains("NoRebootMethod"), "{:?}", bench.status_of("r"));
}

#[test]
fn a_drained_node_stays_out_holds_no_slot_and_returns_with_the_cancel() {
    let mut bench = Bench::new("");
    bench.pod("a1", "web");
    bench.request("r", "{action: drain, nodes: [a1]}");
    bench.store.request("r").has_generated_name = true;
    assert_eq!(progress(bench.until(40)), (Succeeded, 1, 1));
    bench.until(60).boot("a1");
    assert_eq!(bench.until(40 * 86_400).marks("a1").state.as_deref(), Some(DRAINED));
    assert!(bench.store.snapshot.cluster().unwrap().slots.is_empty() && bench.reboots.is_empty());

    bench.request("s", "{action: drain, nodes: [a2]}");
    assert!(bench.until(40 * 86_400 + 1).status_of("s").message.contains("limits.cordonedPerPool (1) is reached"));
    bench.store.request("r").cancelled_by = Some("ada".into());
    assert_eq!(bench.until(40 * 86_400 + 2).marked(), ["a2"]);
    assert_eq!((bench.marks("a1"), bench.spec("a1").cooldown_from), (&Marks::default(), None));
    assert!(!bench.store.snapshot.requests.contains_key("r"), "it is older than history.keep");
}

#[test]
fn a_dry_run_records_each_node_and_touches_none() {
    let mut bench = requested("dryRun: true", POOL_A);
    assert_eq!(progress(bench.until(10)), (Succeeded, 3, 3));
    assert_eq!(["a1", "a2", "a3"].map(|node| bench.repair(node).phase), [Phase::DryRun; 3]);
    assert!(bench.marked().is_empty() && bench.reboots.is_empty());
}

#[test]
fn the_planner_looks_only_at_the_front_of_a_long_queue() {
    let mut bench = Bench::rebooting("");
    (4..=400).for_each(|number| bench.join(&format!("a{number}")));
    bench.request("r", POOL_A);
    bench.until(1).set_pause(Some(Pause::default()));
    assert!(bench.with_boots_until(380).store.snapshot.healths.len() <= 3);
    assert_eq!(progress(&bench), (Running, 1, 400));
}

#[test]
fn a_large_request_is_written_for_each_tenth_of_its_nodes_and_once_a_minute() {
    let mut bench = Bench::rebooting("");
    (4..=400).for_each(|number| bench.join(&format!("a{number}")));
    bench.request("r", POOL_A);
    bench.until(1);
    let mut done_after_deleting = |numbers: std::ops::Range<u32>, seconds| {
        numbers.for_each(|number| bench.store.force_delete(&Key::Node(format!("a{number}").into())));
        bench.until(seconds).status_of("r").done
    };
    assert_eq!(done_after_deleting(200..239, 10), 0);
    assert_eq!(done_after_deleting(239..240, 20), 40);
    assert_eq!(done_after_deleting(240..241, 60), 40);
    assert_eq!(done_after_deleting(0..0, 80), 41);
}

#[test]
fn a_pod_that_has_come_back_stops_the_reboot_only_if_a_budget_covers_it() {
    for (name, phase, reboots) in [("guarded", Failed, 0), ("unguarded", Running, 1)] {
        let mut bench = requested("", POOL_A);
        bench.pod("a1", "web");
        bench.until(10).pod("a1", name).created_at = START + Period::seconds(10);
        assert_eq!((progress(bench.until(100)).0, bench.reboots.len()), (phase, reboots));
    }
}

#[test]
fn a_request_that_a_later_release_has_accepted_is_left_as_it_is() {
    let mut bench = requested("", POOL_A);
    bench.set_pause(Some(Pause::default()));
    bench.until(1).store.request("r").spec.action = "reset".into();
    bench.set_pause(None);
    assert_eq!((progress(bench.until(100)), bench.reboots.len()), ((Pending, 0, 3), 0));
}

#[test]
fn only_a_request_with_a_generated_name_is_ever_deleted() {
    let mut bench = requested("", "{action: reboot, nodes: [a1]}");
    bench.request("generated", "{action: reboot, nodes: [b1]}");
    bench.store.request("generated").has_generated_name = true;
    bench.with_boots_until(20).until(40 * 86_400);
    assert_eq!(Vec::from_iter(bench.store.snapshot.requests.keys()), [&"r"]);
}
