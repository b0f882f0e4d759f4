//! Every stage of a repair ends within a stated time, and is not cut short.

use super::*;
use crate::model::fault::{KUBELET, READONLY};

const ASKING: &str = "alerts: {alertmanagers: [{url: 'http://am.test'}]}";

#[test]
fn time_on_hold_is_not_drain_time() {
    let mut bench = draining(ASKING);
    bench.silence("a1", READONLY);
    bench.until(1000).protected.clear();
    bench.lift_silences();
    assert_eq!(bench.until(1100).evicted(), [(1000, "db")]);
    assert_eq!(bench.reboots.len(), 1);

    let mut bench = draining(ASKING);
    bench.silence("a1", READONLY);
    bench.until(1000).lift_silences();
    assert_eq!(bench.until(2000).reboots(), [(780 + 800, "a1")]);
}

#[test]
fn a_controller_that_returns_after_the_drains_time_first_tries_the_pods_that_are_left() {
    for (protected, grace, reboot_at) in [(false, 100, 1100), (true, 100, 1100), (true, 0, 1030)] {
        let mut bench = readonly("");
        bench.pod("a1", "db").grace = Period::seconds(grace);
        bench.protected.insert("db".into());
        bench.until(200).restart_controller_at(1000);
        bench.protected.retain(|_| protected);
        assert_eq!(bench.until(2000).reboots(), [(reboot_at, "a1")]);
        assert_eq!(bench.evicted.is_empty(), protected);
    }
}

#[test]
fn a_fault_that_flickers_during_the_drain_does_not_hold_the_node_for_good() {
    let mut bench = draining("");
    for at in (200..4080).step_by(40) {
        bench.until(at).resolve("a1", READONLY);
        bench.until(at + 20).fire("a1", READONLY);
    }
    let repair = bench.until(4100).repair("a1");
    assert_eq!((repair.phase, repair.ended_at), (Phase::Cancelled, Some(START + Period::seconds(180 + 3900))));
    assert!(bench.reboots.is_empty() && bench.marked().is_empty());
}

#[test]
fn a_repair_whose_pods_cannot_be_read_is_cancelled_in_the_end() {
    let mut bench = draining("");
    bench.store.snapshot.pods.remove("a1");
    assert_eq!(bench.until(180 + 3899).repair("a1").phase, Phase::Draining);
    assert_eq!(bench.until(180 + 3900).repair("a1").phase, Phase::Cancelled);
}

#[test]
fn a_probe_that_flickers_after_the_boot_fails_the_repair_at_its_first_flicker_past_the_deadline() {
    let mut bench = Bench::rebooting("");
    bench.probe("a1", READONLY, ProbeState::Faulty);
    bench.until(240).boot("a1");
    for at in (240..3000).step_by(40) {
        bench.until(at).probe("a1", READONLY, ProbeState::Healthy);
    }
    let repair = bench.repair("a1");
    assert_eq!((repair.phase, repair.ended_at), (Phase::Failed, Some(START + Period::seconds(1120))));
}

#[test]
fn alerts_that_keep_being_turned_away_do_not_hold_a_node_for_good() {
    let mut bench = readonly("");
    bench.until(240).cure("a1", READONLY);
    for at in (240..3000).step_by(30) {
        bench.until(at).store.snapshot.listening_since = START + Period::seconds(at);
    }
    let repair = bench.repair("a1");
    assert_eq!((repair.phase, repair.ended_at), (Phase::Failed, Some(START + Period::seconds(1080 + 300 + 90 + 30))));
}

#[test]
fn a_controller_that_returns_after_the_deadline_listens_before_it_judges() {
    for (resolves, phase, at) in [(true, Phase::Succeeded, 2330), (false, Phase::Failed, 2090)] {
        let mut bench = readonly("");
        bench.until(200).boot("a1");
        bench.restart_controller_at(2000);
        if resolves {
            bench.until(2030).resolve("a1", READONLY);
        }
        let repair = bench.until(3000).repair("a1");
        assert_eq!((repair.phase, repair.ended_at), (phase, Some(START + Period::seconds(at))));
    }
}

#[test]
fn a_no_execute_taint_stops_evicting_while_the_drain_is_held_and_once_it_is_over() {
    let effect = |bench: &mut Bench| bench.marks("a1").taints[0].effect.clone();
    let mut bench = readonly(&format!("drain: {{mode: taint}}\n{ASKING}"));
    bench.pod("a1", "web");
    assert_eq!(effect(bench.until(200)), "NoExecute");
    bench.silence("a1", KUBELET);
    bench.fire("a1", KUBELET);
    assert_eq!(effect(bench.until(220)), "NoSchedule");
    bench.lift_silences();
    assert_eq!(effect(bench.until(240)), "NoExecute");
    bench.store.snapshot.pods.insert("a1".into(), Vec::new());
    assert_eq!((effect(bench.until(260)), bench.reboots.len()), ("NoSchedule".into(), 1));
}

#[test]
fn only_a_nodes_own_alert_that_was_turned_away_delays_its_recovery() {
    for (node, at) in [("a2", 540), ("a1", 590)] {
        let mut bench = readonly("");
        bench.until(240).cure("a1", READONLY);
        bench.until(500).store.snapshot.turned_away.insert(node.into(), START + Period::seconds(500));
        assert_eq!(bench.until(1000).repair("a1").ended_at, Some(START + Period::seconds(at)));
    }
}

#[test]
fn a_leader_that_gave_the_order_needs_no_more_time_to_listen() {
    for leads_from in [170, 180] {
        let mut bench = readonly("verify: {timeout: 30s}");
        bench.until(leads_from - 1).restart_controller_at(leads_from);
        assert_eq!(bench.until(210).repair("a1").phase, Phase::Failed, "from {leads_from}s");
    }
}

#[test]
fn an_agent_must_answer_after_the_stable_time_for_its_probes_to_prove_a_recovery() {
    let mut bench = readonly("");
    bench.until(200).cure("a1", READONLY);
    bench.probe("a1", READONLY, ProbeState::Healthy);
    bench.until(210).live_agents.clear();
    assert_eq!(bench.until(270).repair("a1").phase, Phase::Verifying);
}
