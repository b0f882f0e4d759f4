//! Faults that are disputed or stale, and alerts that prove less than they seem to.

use super::*;
use crate::model::fault::{READONLY, SYSTEMD};

const OTHERS: [&str; 3] = ["a2", "a3", "b1"];
const CONDITIONS: &str = "nodeConditions: {enabled: true}";

fn month_old(fault: &str) -> Vec<Condition> {
    let long_ago = START - Period::minutes(30 * 24 * 60);
    vec![condition(fault, long_ago, long_ago)]
}

#[test]
fn disputed_time_does_not_count_towards_a_threshold() {
    for (lasts, reboots) in [(35, vec![]), (500, vec![(5180, "a1")])] {
        let mut bench = readonly("");
        bench.probe("a1", READONLY, ProbeState::Healthy);
        // The agent reports a fault after three probes, and dates it from the first.
        bench.until(5030).probe("a1", READONLY, ProbeState::Faulty).since = START + Period::seconds(5000);
        bench.until(5000 + lasts).probe("a1", READONLY, ProbeState::Healthy);
        assert_eq!(bench.until(6000).reboots(), reboots);
    }
}

#[test]
fn disputed_stale_and_never_healed_faults_do_not_open_the_breaker() {
    type Cause = fn(&mut Bench, &str);
    let causes: [Cause; 5] = [
        |bench, node| {
            bench.probe(node, READONLY, ProbeState::Healthy);
            bench.fire(node, READONLY);
        },
        |bench, node| bench.node(node).conditions = month_old(READONLY),
        |bench, node| bench.notify(node, READONLY, START, None),
        |bench, node| {
            bench.node(node).ineligible = Some(Reason::BareMetal);
            bench.fire(node, READONLY);
        },
        |bench, node| {
            bench.probe(node, fault::KUBELET, ProbeState::Unknown).restarts = Some(RestartProgress::Masked);
            bench.fire(node, fault::KUBELET);
        },
    ];
    for (index, cause) in causes.into_iter().enumerate() {
        let mut bench = Bench::rebooting(CONDITIONS);
        OTHERS.into_iter().chain(["b2"]).for_each(|node| cause(&mut bench, node));
        bench.until(1000).fire("a1", READONLY);
        assert_eq!(bench.until(1200).reboots(), [(1180, "a1")], "case {index}");
        assert_eq!(bench.store.snapshot.cluster().unwrap().breaker.faults, [""; 0], "case {index}");
    }
}

#[test]
fn alerts_count_for_the_breaker_until_they_have_gone_unheard_for_thirteen_minutes_of_listening() {
    let is_open = |bench: &mut Bench| bench.store.snapshot.cluster().unwrap().breaker.open;
    for (restart_at, closes_at) in [(None, 780), (Some(5000), 5780)] {
        let mut bench = Bench::rebooting("");
        OTHERS.into_iter().chain(["a1"]).for_each(|node| bench.notify(node, READONLY, START, None));
        if let Some(at) = restart_at {
            bench.until(10).restart_controller_at(at);
        }
        assert!(is_open(bench.until(closes_at - 1)));
        assert!(!is_open(bench.until(closes_at)));
    }
}

#[test]
fn a_stale_fault_neither_fails_a_repair_that_cured_another_nor_keeps_a_drain_going() {
    let mut bench = readonly(CONDITIONS);
    bench.node("a1").conditions = month_old(SYSTEMD);
    bench.until(240).cure("a1", READONLY);
    assert_eq!(bench.until(540).repair("a1").phase, Phase::Succeeded);

    let mut bench = draining(CONDITIONS);
    bench.node("a1").conditions = month_old(SYSTEMD);
    bench.resolve("a1", READONLY);
    assert_eq!(bench.until(260).repair("a1").message, "cancelled: the fault cleared before the reboot");
}

#[test]
fn an_alert_whose_start_was_first_given_in_the_future_still_resolves() {
    let mut bench = Bench::rebooting("");
    bench.notify("a1", READONLY, START + Period::minutes(60), None);
    bench.until(100).fire("a1", READONLY);
    bench.until(130).resolve("a1", READONLY);
    assert!(bench.until(140).spec("a1").faults.is_empty());
    bench.fire("a1", READONLY);
    assert_eq!(bench.until(400).reboots(), [(320, "a1")]);
}

#[test]
fn last_months_alert_proves_no_recovery_from_a_fault_that_only_the_agent_saw() {
    let mut bench = readonly("");
    bench.until(10).resolve("a1", READONLY);
    let later = 30 * 86_400;
    bench.until(later).probe("a1", READONLY, ProbeState::Faulty);
    bench.until(later + 240).live_agents.clear();
    bench.boot("a1");
    assert_eq!(bench.until(later + 3000).repair("a1").phase, Phase::Failed);
}

/// The new leader has not listened for long, so it believes alerts that the old leader takes for stale.
#[test]
fn two_leaders_that_disagree_about_the_breaker_do_not_write_to_it_without_pause() {
    for fault in [READONLY, crate::model::fault::KUBELET] {
        let mut bench = Bench::new("");
        OTHERS.into_iter().chain(["a1"]).for_each(|node| bench.notify(node, fault, START, None));
        bench.until(779);
        let mut changes = 0;
        for turn in 0..20 {
            let before = bench.store.snapshot.cluster().unwrap().breaker.clone();
            bench.store.snapshot.leading_since = if turn % 2 == 0 { START } else { bench.now };
            bench.until(780);
            changes += usize::from(bench.store.snapshot.cluster().unwrap().breaker != before);
        }
        assert_eq!(changes, 2, "{fault}");
    }
}
