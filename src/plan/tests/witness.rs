use super::*;
use crate::fault::READONLY;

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
