//! `reboot.whenRequired`.

use super::*;

const ON: &str = "pools: {a: {reboot: {whenRequired: {enabled: true}, cooldown: 1m}}}";

fn report_file(bench: &mut Bench, exists: bool) {
    bench.probe("a1", fault::KUBELET, ProbeState::Healthy);
    bench.store.health("a1").agent.as_mut().unwrap().reboot_required = Some(exists);
}

fn with_file(more: &str) -> Bench {
    let mut bench = Bench::rebooting(more);
    report_file(&mut bench, true);
    bench
}

#[test]
fn a_file_that_outlives_the_reboot_counts_again_only_once_it_has_been_gone() {
    let mut bench = with_file(ON);
    report_file(bench.with_boots_until(20), true);
    assert_eq!(bench.until(80).repair("a1").phase, Phase::Succeeded);
    assert_eq!(bench.until(200_000).reboots(), [(0, "a1")]);
    report_file(&mut bench, false);
    report_file(bench.until(200_010), true);
    assert_eq!(bench.until(200_020).reboots.len(), 2);
}

#[test]
fn the_file_does_nothing_unless_the_policy_says_so() {
    assert!(with_file("").until(1000).store.records.is_empty());
}

#[test]
fn a_file_that_goes_during_the_drain_calls_the_reboot_off() {
    let mut bench = with_file(ON);
    bench.pod("a1", "web");
    report_file(bench.until(5), false);
    assert_eq!((bench.until(100).repair("a1").phase, bench.reboots.len()), (Phase::Cancelled, 0));
}

#[test]
fn a_drain_that_a_budget_stops_is_tried_again_a_day_later() {
    let mut bench = with_file(ON);
    bench.pod("a1", "db");
    bench.protected.insert("db".into());
    assert_eq!((bench.until(86_999).records("a1", Action::Reboot).len(), bench.marked().len()), (1, 0));
    assert_eq!(bench.until(87_000).marked(), ["a1"]);
}
