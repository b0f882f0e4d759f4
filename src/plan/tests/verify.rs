use super::*;
use crate::fault::{CRI, KUBELET, PLEG, READONLY, SYSTEMD};

#[test]
fn s10_s11_a_rebooted_node_that_stays_quiet_gets_back_exactly_what_it_had() {
    let mut bench = readonly("");
    bench.node("a1").marks.taints.push(Taint { key: "gpu".into(), effect: "NoSchedule".into(), ..Taint::default() });
    bench.node("a1").marks.holds.insert(Hold::Karpenter);
    let before = bench.marks("a1").clone();
    bench.until(240).cure("a1", READONLY);
    assert_eq!(bench.until(539).repair("a1").phase, Phase::Verifying);
    let repair = bench.until(540).repair("a1");
    let steps: Vec<_> = repair.steps.iter().map(|step| step.name.as_str()).collect();
    assert_eq!(steps, ["Marked", "Drained", "RebootOrdered", "Rebooted", "RepairSucceeded"]);
    assert!(repair.phase == Phase::Succeeded && repair.inferred);
    assert_eq!((bench.reboots(), bench.marks("a1")), (vec![(180, "a1")], &before));
    assert!(!bench.store.world.pool("a").unwrap().in_use() && !bench.store.world.cluster().unwrap().in_use());
}

#[test]
fn s11_probes_show_a_recovery_in_a_minute_except_for_pleg() {
    for (fault, wait) in [(READONLY, 60), (PLEG, 300)] {
        let mut bench = Bench::rebooting("");
        bench.probe("a1", fault, ProbeState::Faulty);
        bench.until(240).boot("a1");
        bench.probe("a1", fault, ProbeState::Healthy);
        assert_eq!(bench.until(239 + wait).repair("a1").phase, Phase::Verifying, "{fault}");
        let repair = bench.until(240 + wait).repair("a1");
        assert!(repair.phase == Phase::Succeeded && !repair.inferred, "{fault}");
    }
}

#[test]
fn s11_a_node_that_is_not_ready_has_not_recovered() {
    let mut bench = readonly("");
    bench.until(240).cure("a1", READONLY);
    bench.node("a1").ready = false;
    assert_eq!(bench.until(1080).repair("a1").phase, Phase::Failed);
}

#[test]
fn s12_a_node_that_has_not_recovered_in_fifteen_minutes_fails_and_stays_marked() {
    for (fault, message) in [
        (READONLY, "auto repair for read-only filesystem failed: node not recovered in 15m0s"),
        (PLEG, "auto repair for kubelet PLEG failed: node not recovered in 15m0s"),
        (KUBELET, "auto repair for kubelet failed: node not recovered in 15m0s"),
        (CRI, "auto repair for container runtime failed: node not recovered in 15m0s"),
        (SYSTEMD, "auto repair for systemd failed: node not recovered in 15m0s"),
    ] {
        let mut bench = Bench::rebooting("");
        bench.fire("a1", fault);
        bench.until(240).boot("a1");
        assert_eq!(bench.until(180 + 899).repair("a1").phase, Phase::Verifying);
        assert_eq!(bench.until(180 + 900).repair("a1").message, message);
        let marks = bench.marks("a1");
        assert_eq!((marks.state.as_deref(), marks.taints.len()), (Some("failed"), 1));
        assert!(marks.holds.contains(&Hold::Cordon));
    }
}

#[test]
fn s12_a_wait_that_began_in_time_may_finish_late() {
    let mut bench = readonly("");
    bench.until(1070).cure("a1", READONLY);
    assert_eq!(bench.until(1370).repair("a1").phase, Phase::Succeeded);
}

#[test]
fn records_are_pruned_after_thirty_days() {
    let mut bench = readonly("");
    bench.until(240).cure("a1", READONLY);
    assert_eq!(bench.until(540 + 30 * 86_400 - 1).store.world.records.len(), 1);
    assert!(bench.until(540 + 30 * 86_400).store.world.records.is_empty());
}

#[test]
fn s11_quiet_while_no_controller_listened_shows_no_recovery() {
    let mut bench = readonly("");
    bench.until(240).cure("a1", READONLY);
    bench.until(250).now = START + Period::seconds(900);
    bench.store.world.listening_since = bench.now;
    assert_eq!(bench.until(989).repair("a1").phase, Phase::Verifying);
    assert_eq!(bench.until(990).repair("a1").phase, Phase::Succeeded);
}

#[test]
fn s11_a_fault_that_only_the_agent_saw_is_not_over_until_the_agent_is_back() {
    for (alerted, phase) in [(false, Phase::Failed), (true, Phase::Succeeded)] {
        let mut bench = if alerted { readonly("") } else { Bench::rebooting("") };
        bench.probe("a1", READONLY, ProbeState::Faulty);
        bench.until(240).live_agents.clear();
        if alerted {
            bench.resolve("a1", READONLY);
        }
        bench.boot("a1");
        assert_eq!(bench.until(3000).repair("a1").phase, phase);
        assert_eq!(bench.marked().is_empty(), alerted);
    }
}
