use super::*;
use crate::model::fault::{CNI, CRI, KUBE_PROXY, KUBELET, PLEG, POD_IDENTITY, READONLY, SYSTEMD};

#[test]
fn each_fault_gets_the_actions_of_its_row_at_their_thresholds() {
    let table = [
        (CNI, true, false),
        (KUBELET, true, true),
        (CRI, true, true),
        (KUBE_PROXY, true, false),
        (POD_IDENTITY, true, false),
        (READONLY, false, true),
        (SYSTEMD, false, true),
        (PLEG, false, true),
    ];
    for (fault, restart, reboot) in table {
        let mut bench = Bench::rebooting("");
        bench.fire("a1", fault);
        assert!(bench.until(49).store.records.is_empty(), "{fault}");
        assert_eq!(bench.until(50).records("a1", Action::Restart).len(), usize::from(restart), "{fault}");
        assert!(bench.until(179).marked().is_empty(), "{fault}");
        assert_eq!(bench.until(600).reboots(), Vec::from_iter(reboot.then_some((180, "a1"))), "{fault}");
        assert_eq!(bench.records("a1", Action::Restart).len(), usize::from(restart), "{fault}");
    }
}

#[test]
fn repeats_keep_the_clock_and_a_recovery_restarts_it() {
    let mut bench = readonly("");
    bench.until(170).resolve("a1", READONLY);
    bench.until(175).fire("a1", READONLY);
    assert_eq!(bench.until(400).reboots(), [(355, "a1")]);
}

#[test]
fn reboots_are_off_unless_switched_on_for_the_pool() {
    let mut bench = Bench::new(&format!("pools:\n  b:\n    {REBOOTS}"));
    bench.fire("a1", READONLY);
    bench.fire("b1", READONLY);
    assert_eq!(bench.until(600).reboots(), [(180, "b1")]);
    assert_eq!((bench.reason("a1"), bench.marks("a1")), (Some(Reason::RebootDisabled), &Marks::default()));
}

#[test]
fn the_reboot_waits_for_the_restart_to_fail() {
    let mut bench = Bench::rebooting("");
    bench.probe("a1", KUBELET, ProbeState::Faulty);
    assert_eq!(bench.until(400).reason("a1"), Some(Reason::RestartPending));
    bench.store.health("a1").agent.as_mut().unwrap().probes[0].restarts = Some(RestartProgress::Unhealed);
    assert_eq!(bench.until(500).reboots(), [(400, "a1")]);
}

#[test]
fn with_no_agent_the_restart_is_recorded_as_skipped() {
    let mut bench = Bench::rebooting("");
    bench.fire("a1", CNI);
    assert_eq!(bench.until(60).records("a1", Action::Restart)[0].phase, Phase::Skipped);
    assert_eq!(bench.reason("a1"), Some(Reason::RestartsSpent));
}

#[test]
fn an_agent_that_dies_with_a_restart_pending_does_not_hold_the_reboot_for_good() {
    let mut bench = Bench::rebooting("");
    bench.probe("a1", KUBELET, ProbeState::Faulty);
    bench.fire("a1", KUBELET);
    bench.until(200).live_agents.clear();
    assert_eq!(bench.until(600).reboots(), [(240, "a1")]);
    assert_eq!(bench.records("a1", Action::Restart)[0].phase, Phase::Skipped);
}

#[test]
fn a_restart_is_ordered_for_a_fault_that_the_agent_cannot_see() {
    let mut bench = Bench::new("");
    bench.probe("a1", CNI, ProbeState::Unknown);
    bench.fire("a1", CNI);
    assert_eq!(bench.until(100).spec("a1").faults[0].restart_ordered_at, Some(START + Period::seconds(50)));
}

#[test]
fn dry_run_records_each_action_once_and_touches_no_node() {
    let mut bench = Bench::rebooting("dryRun: true");
    bench.pod("a1", "web");
    bench.fire("a1", KUBELET);
    bench.fire("a2", KUBELET);
    let nodes = bench.store.snapshot.nodes.clone();
    bench.until(7200);
    let phases: Vec<_> = bench.store.records.iter().map(|(_, _, status)| status.phase).collect();
    assert_eq!(phases, [Phase::DryRun; 4]);
    assert_eq!(bench.repair("a1").pods, ["app/web"]);
    assert_eq!(bench.reason("a1"), Some(Reason::DryRun));
    assert!(bench.store.snapshot.nodes == nodes && bench.reboots.is_empty() && bench.evicted.is_empty());
}

#[test]
fn a_dry_run_of_an_agents_restart_waits_as_such() {
    let mut bench = Bench::new("dryRun: true");
    bench.probe("a1", CNI, ProbeState::Faulty);
    assert_eq!(bench.until(100).reason("a1"), Some(Reason::DryRun));
}

#[test]
fn an_agent_is_asked_for_a_sign_of_life_once_its_restart_has_had_its_time() {
    let mut bench = Bench::new("");
    bench.probe("a1", CNI, ProbeState::Faulty);
    assert_eq!(bench.until(109).spec("a1").ask, None);
    assert!(bench.until(110).spec("a1").ask.is_some());
}

#[test]
fn an_ordered_restart_is_disputed_once_the_probe_passes() {
    let mut bench = Bench::new("");
    bench.probe("a1", CNI, ProbeState::Unknown);
    bench.fire("a1", CNI);
    bench.until(60).probe("a1", CNI, ProbeState::Healthy);
    assert_eq!(bench.until(61).reason("a1"), Some(Reason::Disputed));
}
