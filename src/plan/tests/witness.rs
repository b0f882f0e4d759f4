use super::*;
use crate::model::fault::READONLY;

#[test]
fn an_alert_that_is_not_repeated_is_no_witness() {
    let mut bench = readonly("");
    let firing = std::mem::take(&mut bench.firing);
    assert_eq!(bench.until(1000).reason("a1"), Some(Reason::Unconfirmed));
    bench.firing = firing;
    assert_eq!(bench.until(1100).reboots(), [(1020, "a1")]);
}

#[test]
fn an_alert_unheard_for_five_hours_is_forgotten() {
    let mut bench = readonly("");
    bench.firing.clear();
    assert_eq!(bench.until(17_999).spec("a1").faults.len(), 1);
    assert!(bench.until(18_000).spec("a1").faults.is_empty());
}

#[test]
fn the_reboot_needs_a_witness_of_its_own_and_the_repair_is_cancelled_without_one() {
    let mut bench = readonly("");
    bench.pod("a1", "slow").grace = Period::seconds(120);
    bench.until(180).firing.clear();
    assert_eq!(bench.until(300 + 1799).reason("a1"), Some(Reason::Unconfirmed));
    assert_eq!(bench.marked(), ["a1"]);
    assert_eq!(bench.until(300 + 1800).repair("a1").phase, Phase::Cancelled);
    assert!(bench.reboots.is_empty() && bench.marked().is_empty());
}

#[test]
fn an_agent_that_does_not_answer_in_thirty_seconds_counts_for_nothing() {
    let mut bench = readonly("");
    bench.probe("a1", READONLY, ProbeState::Healthy);
    bench.probe("b1", READONLY, ProbeState::Faulty);
    bench.live_agents.clear();
    assert_eq!(bench.until(600).reboots(), [(180, "a1")]);
    assert!(bench.spec("b1").faults.is_empty());
}

#[test]
fn a_node_that_no_method_can_reboot_is_not_drained() {
    let mut bench = Bench::new("reboot: {enabled: true}");
    bench.fire("a1", READONLY);
    assert_eq!(bench.until(600).reason("a1"), Some(Reason::NoRebootMethod));
    assert!(bench.marked().is_empty());
}

#[test]
fn a_witness_is_fresh_for_just_under_ninety_seconds() {
    for (heard, reboots) in [(90_000, 0), (90_001, 1)] {
        let mut bench = readonly("");
        bench.firing.clear();
        bench.until(90).now = START + Period::millis(heard);
        bench.notify("a1", READONLY, START, None);
        assert_eq!(bench.until(180).reboots.len(), reboots, "{heard}");
    }
}

#[test]
fn witnesses_and_pods_are_fetched_thirty_seconds_ahead_and_only_if_they_will_be_needed() {
    for (agent, repeated, asked) in [(false, true, false), (false, false, true), (true, true, true)] {
        let mut bench = readonly("");
        if agent {
            bench.probe("a1", READONLY, ProbeState::Unknown);
        }
        bench.firing.retain(|_, _| repeated);
        assert!(bench.until(149).settle().watch_pods.is_empty() && bench.spec("a1").ask.is_none());
        assert_eq!(bench.until(179).settle().watch_pods.len(), 1);
        let at = bench.spec("a1").ask.as_ref().map(|ask| (ask.nonce, ask.at));
        assert_eq!(at, asked.then_some((1, START + Period::seconds(150))));
    }
    let mut bench = Bench::rebooting("limits: {breaker: {nodes: 100}}");
    for node in (0..20).map(|index| format!("c{index}")) {
        bench.join(&node);
        bench.fire(&node, READONLY);
    }
    assert_eq!(bench.until(150).settle().watch_pods.len(), 16);
}

#[test]
fn the_other_replicas_are_asked_again_each_time_that_their_answer_has_grown_old() {
    let mut bench = Bench::new("");
    bench.fire("a1", fault::CNI);
    bench.firing.clear();
    bench.store.health("a1").spec.pause =
        Some(Box::new(Pause { until: Some(START + Period::seconds(100)), ..Pause::default() }));
    let asked_at = |bench: &mut Bench| bench.spec("a1").ask.as_ref().map(|ask| ask.at);
    assert_eq!(asked_at(bench.until(200)), Some(START + Period::seconds(100)));
    bench.store.health("a1").spec.alerts[0].seen_at = START + Period::seconds(100);
    assert_eq!(asked_at(bench.until(300)), Some(START + Period::seconds(200)));
}

#[test]
fn asking_a_dead_agent_again_does_not_bring_its_report_back_to_life() {
    let mut bench = readonly("");
    bench.probe("a1", READONLY, ProbeState::Healthy);
    bench.live_agents.clear();
    bench.firing.clear();
    bench.until(400).store.health("a1").spec.alerts[0].seen_at = START + Period::seconds(150);
    let ask = bench.until(401).spec("a1").ask.clone().unwrap();
    assert_eq!((ask.at, ask.since), (START + Period::seconds(400), START + Period::seconds(30)));
    assert_eq!(bench.reason("a1"), Some(Reason::Unconfirmed));
}

#[test]
fn a_drain_goes_on_without_a_witness() {
    let mut bench = draining("");
    bench.firing.clear();
    bench.until(400).protected.clear();
    assert_eq!(bench.until(410).evicted.len(), 1);
}

#[test]
fn a_probe_is_no_witness_until_the_agent_has_answered_for_it() {
    let mut bench = Bench::rebooting("");
    bench.probe("a1", READONLY, ProbeState::Faulty);
    bench.until(100).live_agents.clear();
    bench.now = START + Period::seconds(180);
    assert_eq!((bench.until(200).reason("a1"), bench.marked()), (Some(Reason::Unconfirmed), vec![]));
}

#[test]
fn a_breaker_that_closed_by_a_clock_that_runs_ahead_sets_off_no_stream_of_requests() {
    let mut bench = readonly("");
    let now = bench.poised_at(180).now;
    bench.store.snapshot.clusters.get_mut(CLUSTER).unwrap().value.breaker.closed_at = Some(now + Period::seconds(1));
    bench.store.health("a1").spec.alerts[0].seen_at = now;
    bench.settle();
    assert_eq!(bench.reason("a1"), Some(Reason::Unconfirmed));
}
