//! Alerts that were not written for nodemend: with a `for`, blind to cordoned nodes, or silenced.

use super::*;
use crate::model::fault::READONLY;

const PROMETHEUS: &str = "alerts: {prometheus: {url: 'http://prometheus.test'}}";

/// At 200s, `a1` is not Ready and is draining, and its alert has just resolved.
fn resolved_by_the_cordon(was_ready_at_the_start: bool) -> Bench {
    let mut bench = readonly("drain: {minTimeout: 2m}");
    bench.node("a1").ready = was_ready_at_the_start;
    bench.pod("a1", "db");
    bench.protected.insert("db".into());
    bench.until(200).node("a1").ready = false;
    bench.resolve("a1", READONLY);
    bench
}

#[test]
fn a_node_that_has_never_been_ready_is_rebooted_although_the_cordon_resolves_its_alert() {
    let mut bench = resolved_by_the_cordon(false);
    // The minute in which it might have become Ready is not drain time.
    assert_eq!(bench.until(1000).reboots(), [(360, "a1")]);
    assert_eq!(bench.records("a1", Action::Reboot).len(), 1);
}

#[test]
fn it_is_not_rebooted_if_it_becomes_ready_even_once_or_its_agent_finds_it_healthy() {
    let edits: [Edit; 3] = [
        |bench| bench.node("a1").ready = true,
        |bench| {
            bench.node("a1").ready = true;
            bench.until(251).node("a1").ready = false;
        },
        |bench| bench.probe("a1", READONLY, ProbeState::Healthy).since = START,
    ];
    for (index, edit) in edits.into_iter().enumerate() {
        let mut bench = resolved_by_the_cordon(false);
        edit(bench.until(250));
        assert_eq!(bench.until(3000).repair("a1").phase, Phase::Cancelled, "{index}");
        assert_eq!((bench.reboots(), bench.marked()), (vec![], vec![]), "{index}");
    }
}

#[test]
fn a_node_that_stopped_being_ready_later_is_held_and_neither_rebooted_nor_released_as_cleared() {
    let mut bench = resolved_by_the_cordon(true);
    assert_eq!(bench.until(1999).marked(), ["a1"]);
    assert!(bench.until(2000).repair("a1").message.starts_with("cancelled: it was held"));
    assert_eq!(bench.reboots(), []);
}

#[test]
fn a_drain_is_held_while_its_resolved_alert_is_pending_again_or_prometheus_is_away() {
    for in_prometheus in [Some(vec![("a1", READONLY)]), None] {
        let mut bench = draining(PROMETHEUS);
        bench.in_prometheus = in_prometheus;
        bench.resolve("a1", READONLY);
        assert_eq!(bench.until(600).marked(), ["a1"]);
        bench.in_prometheus = Some(Vec::new());
        assert_eq!(bench.until(670).repair("a1").phase, Phase::Cancelled);
    }
}

#[test]
fn switching_the_fault_off_stops_the_repair_of_a_node_that_is_not_ready() {
    for off in ["enabled: false", "rebootAfter: never"] {
        let mut bench = resolved_by_the_cordon(false);
        let policy = format!("{REBOOTS}faults: {{ReadonlyFilesystemProblem: {{{off}}}}}");
        bench.policy = Policy::parse(policy.as_bytes()).unwrap();
        assert_eq!(bench.until(260).repair("a1").phase, Phase::Cancelled);
    }
}

#[test]
fn a_node_that_is_not_ready_is_not_released_while_its_reboot_is_put_off() {
    let mut bench = readonly("");
    bench.reply = Some(Outcome::Deferred);
    bench.until(190).node("a1").ready = false;
    bench.resolve("a1", READONLY);
    let sends = bench.reboots.len();
    assert_eq!(bench.until(400).marked(), ["a1"]);
    bench.node("a1").ready = true;
    assert_eq!((bench.until(401).repair("a1").phase, bench.reboots.len()), (Phase::Cancelled, sends));
}

#[test]
fn an_alert_that_fires_again_behind_a_silence_fails_the_repair() {
    let mut bench = readonly("alerts: {alertmanagers: [{url: 'http://alertmanager.test'}]}");
    bench.until(240).cure("a1", READONLY);
    bench.in_prometheus = Some(vec![("a1", READONLY)]);
    assert_eq!(bench.until(1080).repair("a1").phase, Phase::Failed);
}

#[test]
fn a_fault_that_hides_behind_a_for_fails_its_repair_given_prometheus_or_a_long_quiet_time() {
    let quiet_for = "faults: {ReadonlyFilesystemProblem: {quietFor: 35m}}";
    for (policy, ending) in [("", Phase::Succeeded), (PROMETHEUS, Phase::Failed), (quiet_for, Phase::Failed)] {
        let mut bench = readonly(policy);
        bench.until(240).cure("a1", READONLY);
        bench.in_prometheus = Some(vec![("a1", READONLY)]);
        bench.until(2040).fire("a1", READONLY);
        assert_eq!(bench.until(2041).repair("a1").phase, ending, "{policy}");
    }
    let mut bench = readonly(quiet_for);
    bench.until(240).cure("a1", READONLY);
    assert_eq!(bench.until(2339).repair("a1").phase, Phase::Verifying);
    assert_eq!(bench.until(2340).repair("a1").phase, Phase::Succeeded);
}

#[test]
fn no_recovery_is_inferred_while_prometheus_is_away_or_has_just_returned() {
    let mut bench = readonly(PROMETHEUS);
    bench.until(240).cure("a1", READONLY);
    bench.in_prometheus = None;
    let repair = bench.until(2000).repair("a1");
    assert!(repair.message.ends_with("cannot be confirmed while alerts.prometheus does not answer"), "{repair:?}");
    bench.in_prometheus = Some(Vec::new());
    assert_eq!(bench.until(2090).marked(), ["a1"]);
    assert!(bench.until(2120).marked().is_empty());
}

#[test]
fn a_probe_shows_a_recovery_while_prometheus_is_away() {
    let mut bench = readonly(PROMETHEUS);
    bench.until(240).cure("a1", READONLY);
    bench.in_prometheus = None;
    bench.probe("a1", READONLY, ProbeState::Healthy);
    assert_eq!(bench.until(300).repair("a1").phase, Phase::Succeeded);
}

#[test]
fn a_resolve_that_a_silence_hides_is_found_in_prometheus_even_by_a_new_controller() {
    for (policy, is_new, ending) in
        [(PROMETHEUS, false, Phase::Succeeded), (PROMETHEUS, true, Phase::Succeeded), ("", false, Phase::Failed)]
    {
        let mut bench = readonly(policy);
        bench.until(200).firing.clear();
        if is_new {
            bench.store.snapshot.listed_by_prometheus = Default::default();
            bench.restart_controller_at(230);
        }
        bench.until(240).boot("a1");
        assert_eq!(bench.until(1080).repair("a1").phase, ending);
        assert!(ending == Phase::Succeeded || bench.message("a1").contains("may have hidden the resolve"));
    }
    assert!(!failed("").message("a1").contains("hidden"));
}

#[test]
fn an_alert_that_only_prometheus_still_has_is_no_witness_and_does_not_end() {
    let mut bench = readonly(PROMETHEUS);
    bench.until(10).firing.clear();
    bench.in_prometheus = Some(vec![("a1", READONLY)]);
    assert_eq!(bench.until(2000).reason("a1"), Some(Reason::Unconfirmed));
    assert_eq!(bench.reboots(), []);
}

#[test]
fn an_alert_from_elsewhere_is_not_ended_by_a_listing_that_never_had_it() {
    let mut bench = Bench::rebooting(PROMETHEUS);
    for seconds in (0..=180).step_by(30) {
        bench.until(seconds).notify("a1", READONLY, START, None);
    }
    assert_eq!(bench.until(181).reboots(), [(180, "a1")]);
}

#[test]
fn an_alert_that_was_taken_to_have_ended_opens_its_fault_again_at_its_next_repeat() {
    let mut bench = readonly(PROMETHEUS);
    bench.until(5).firing.clear();
    // A server that has just restarted lists nothing, so one answer is not enough.
    assert_eq!(bench.until(90).spec("a1").faults.len(), 1);
    assert!(bench.until(100).spec("a1").faults.is_empty());
    bench.notify("a1", READONLY, START, None);
    assert_eq!(bench.until(101).reason("a1"), Some(Reason::BelowThreshold));
}

#[test]
fn a_condition_that_turns_unknown_shows_no_recovery() {
    let mut bench = Bench::rebooting("");
    bench.node("a1").conditions = vec![condition(READONLY, START, START + Period::seconds(170))];
    assert_eq!(bench.until(240).reboots(), [(180, "a1")]);
    bench.boot("a1");
    bench.node("a1").conditions =
        vec![Condition { opens: false, is_unknown: true, ..condition(READONLY, START, START) }];
    assert_eq!(bench.until(1080).repair("a1").phase, Phase::Failed);
}

#[test]
fn any_fault_can_be_slow_to_show_or_mean_that_its_node_is_unreachable() {
    let mut bench = readonly("faults: {ReadonlyFilesystemProblem: {slowToShow: true}}");
    bench.until(240).cure("a1", READONLY);
    bench.probe("a1", READONLY, ProbeState::Healthy);
    assert_eq!(bench.until(539).repair("a1").phase, Phase::Verifying);

    let mut bench = Bench::rebooting("faults: {Gone: {rebootAfter: 1m, unreachable: true}}");
    bench.fire("a1", "Gone");
    assert_eq!(bench.until(100).reason("a1"), Some(Reason::Disputed));
    bench.node("a1").ready = false;
    bench.node("a1").conditions = vec![Condition { opens: false, ..condition("Gone", START, START) }];
    assert_eq!(bench.until(200).reboots(), [(100, "a1")]);
}

#[test]
fn a_pool_has_its_own_startup_grace() {
    let mut bench = readonly("pools: {'a*': {startupGrace: 10m}}");
    bench.fire("b1", READONLY);
    ["a1", "b1"].into_iter().for_each(|node| bench.node(node).created_at = START);
    assert_eq!(bench.until(700).reboots(), [(180, "b1"), (600, "a1")]);
}

#[test]
fn a_second_fault_cannot_hide_behind_its_for_either() {
    for remedy in
        ["Slow: {rebootAfter: 1h, quietFor: 35m}}".into(), format!("Slow: {{rebootAfter: 1h}}}}\n{PROMETHEUS}")]
    {
        let mut bench = readonly(&format!("faults: {{{remedy}"));
        bench.fire("a1", "Slow");
        bench.until(240).cure("a1", READONLY);
        bench.resolve("a1", "Slow");
        bench.in_prometheus = Some(vec![("a1", "Slow")]);
        bench.until(500).fire("a1", fault::CNI);
        bench.until(2040).fire("a1", "Slow");
        assert_eq!(bench.until(2041).repair("a1").phase, Phase::Failed, "{remedy}");
    }
}

#[test]
fn a_silence_holds_a_reboot_even_if_it_has_kept_its_own_alert_from_arriving() {
    let mut bench = readonly("alerts: {alertmanagers: [{url: 'http://alertmanager.test'}]}");
    bench.silence("a1", fault::KUBELET);
    bench.fire("b1", READONLY);
    assert_eq!(bench.until(200).reboots(), [(180, "b1")]);
    assert_eq!(bench.reason("a1"), Some(Reason::Silenced));
}
