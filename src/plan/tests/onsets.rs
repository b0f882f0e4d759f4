//! A fault's onset, when its sources disagree or a node's clock is wrong.

use super::*;
use crate::model::fault::{CNI, READONLY};

fn at(seconds: u64) -> Timestamp {
    START + Period::seconds(seconds)
}

#[test]
fn an_onset_from_a_clock_that_runs_ahead_is_fixed_when_it_is_first_seen() {
    let mut bench = Bench::rebooting("");
    bench.probe("a1", READONLY, ProbeState::Faulty).since = at(3600);
    assert_eq!(bench.until(200).reboots(), [(180, "a1")]);
}

#[test]
fn an_earlier_source_moves_the_onset_back() {
    let mut bench = Bench::rebooting("");
    bench.until(100).fire("a1", READONLY);
    bench.until(110).probe("a1", READONLY, ProbeState::Faulty).since = at(80);
    assert_eq!(bench.until(300).reboots(), [(260, "a1")]);
}

#[test]
fn a_later_onset_is_a_new_run_that_needs_its_own_restart_and_stays_interrupted() {
    let mut bench = Bench::new("");
    bench.probe("a1", CNI, ProbeState::Faulty);
    let fault = &mut bench.until(100).store.health("a1").spec.faults[0];
    (fault.restart_skipped, fault.interrupted) = (true, true);
    bench.probe("a1", CNI, ProbeState::Faulty);
    bench.settle();
    let fault = &bench.spec("a1").faults[0];
    assert_eq!((fault.since, fault.opened_at, fault.restart_skipped, fault.interrupted), (at(100), START, false, true));
}

#[test]
fn a_boot_time_in_the_future_holds_nothing() {
    let mut bench = readonly("");
    bench.probe("a1", CNI, ProbeState::Unknown);
    bench.store.health("a1").agent.as_mut().unwrap().booted_at = Some(at(86_400));
    assert_eq!(bench.until(200).reboots(), [(180, "a1")]);
}

#[test]
fn a_heartbeat_far_in_the_future_is_no_witness() {
    for (ahead, reboots) in [(89, 1), (90, 0)] {
        let mut bench = Bench::rebooting("nodeConditions: {enabled: true}");
        let condition = condition(READONLY, START, at(180 + ahead));
        bench.node("a1").conditions = vec![condition];
        assert_eq!(bench.until(180).reboots.len(), reboots, "{ahead}s");
    }
}
