use super::*;
use crate::model::fault::{CRI, KUBELET, PLEG, READONLY, SYSTEMD};

#[test]
fn a_rebooted_node_that_stays_quiet_gets_back_exactly_what_it_had() {
    let mut bench = readonly("");
    bench.node("a1").marks.taints.push(Taint { key: "gpu".into(), effect: "NoSchedule".into(), ..Taint::default() });
    bench.node("a1").marks.holds.insert(Hold::Karpenter);
    let before = bench.marks("a1").clone();
    bench.until(240).cure("a1", READONLY);
    assert_eq!(bench.until(539).repair("a1").phase, Phase::Verifying);
    let repair = bench.until(540).repair("a1");
    let steps: Vec<_> = repair.steps.iter().map(|step| step.name.to_string()).collect();
    assert_eq!(steps, ["Marked", "Drained", "RebootOrdered", "Rebooted", "RepairSucceeded"]);
    assert!(repair.phase == Phase::Succeeded && repair.inferred);
    assert_eq!((bench.reboots(), bench.marks("a1")), (vec![(180, "a1")], &before));
    assert!(!bench.store.snapshot.pool("a").unwrap().in_use() && !bench.store.snapshot.cluster().unwrap().in_use());
}

#[test]
fn probes_show_a_recovery_in_a_minute_except_for_pleg() {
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
fn a_node_that_is_not_ready_has_not_recovered() {
    let mut bench = readonly("");
    bench.until(240).cure("a1", READONLY);
    bench.node("a1").ready = false;
    assert_eq!(bench.until(1080).repair("a1").phase, Phase::Failed);
}

#[test]
fn a_node_that_has_not_recovered_in_fifteen_minutes_fails_and_stays_marked() {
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
fn a_wait_that_began_in_time_may_finish_late() {
    let mut bench = readonly("");
    bench.until(1070).cure("a1", READONLY);
    assert_eq!(bench.until(1370).repair("a1").phase, Phase::Succeeded);
}

#[test]
fn records_are_pruned_after_thirty_days() {
    let mut bench = readonly("");
    bench.until(240).cure("a1", READONLY);
    assert_eq!(bench.until(540 + 30 * 86_400 - 1).store.snapshot.records.len(), 1);
    assert!(bench.until(540 + 30 * 86_400).store.snapshot.records.is_empty());
}

#[test]
fn quiet_while_no_controller_listened_shows_no_recovery() {
    let mut bench = readonly("");
    bench.until(240).cure("a1", READONLY);
    bench.until(250).now = START + Period::seconds(900);
    bench.store.snapshot.listening_since = bench.now;
    assert_eq!(bench.until(989).repair("a1").phase, Phase::Verifying);
    assert_eq!(bench.until(990).repair("a1").phase, Phase::Succeeded);
}

#[test]
fn a_fault_that_only_the_agent_saw_is_not_over_until_the_agent_is_back() {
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

#[test]
fn the_wait_begins_again_after_a_blip_that_came_and_went_unseen() {
    fn blip(bench: &mut Bench, fault: &str) {
        bench.fire("a1", fault);
        bench.resolve("a1", fault);
    }
    let cases: [(Edit, u64); 7] = [
        (|bench| blip(bench, KUBELET), 340),
        (|bench| blip(bench, fault::CNI), 300),
        (|bench| blip(bench, READONLY), 300),
        (|bench| bench.node("a1").ready_changed_at = Some(bench.now), 340),
        (|bench| bench.node("a1").ready_changed_at = Some(bench.now + Period::DAY), 300),
        (|bench| bench.probe("a1", CRI, ProbeState::Healthy).message = "".into(), 340),
        (|bench| bench.probe("a1", fault::CNI, ProbeState::Faulty).message = "".into(), 300),
    ];
    for (index, (edit, ends)) in cases.into_iter().enumerate() {
        let mut bench = Bench::rebooting("");
        bench.probe("a1", READONLY, ProbeState::Faulty);
        bench.until(240).boot("a1");
        bench.probe("a1", READONLY, ProbeState::Healthy);
        edit(bench.until(280));
        assert_eq!(bench.until(400).repair("a1").ended_at, Some(START + Period::seconds(ends)), "case {index}");
    }
}

#[test]
fn an_agent_that_found_another_fault_after_the_boot_and_fell_silent_shows_no_recovery() {
    for (after_boot, phase) in [(true, Phase::Failed), (false, Phase::Succeeded)] {
        let mut bench = readonly("");
        bench.until(240).probe("a1", SYSTEMD, ProbeState::Faulty);
        bench.cure("a1", READONLY);
        if after_boot {
            bench.probe("a1", SYSTEMD, ProbeState::Faulty);
        }
        bench.live_agents.clear();
        bench.store.health("a1").spec.ask = Some(Ask { nonce: 9, at: bench.now, since: bench.now });
        assert_eq!(bench.until(3000).repair("a1").phase, phase);
    }
}

#[test]
fn a_reply_that_comes_with_the_new_boot_id_is_still_recorded_and_an_empty_boot_id_is_no_reboot() {
    let mut bench = readonly("");
    bench.poised_at(180).next_step(|step| matches!(step, Effect::Write(write) if write.then.is_some()));
    bench.one_pass();
    bench.boot("a1");
    assert_eq!(bench.until(181).repair("a1").attempts[0].outcome, Outcome::Accepted);

    let mut bench = readonly("");
    bench.until(200).node("a1").boot_id = BootId::default();
    assert_eq!(bench.until(300).repair("a1").phase, Phase::Rebooting);
}

#[test]
fn a_repair_whose_requests_went_unanswered_fails_with_the_cause_or_else_as_not_recovered() {
    for (booted, cause) in
        [(false, "no reboot method accepted (webhook: its reply)"), (true, "node not recovered in 1m0s")]
    {
        let mut bench = readonly("verify: {timeout: 1m}");
        bench.reply = Some(Outcome::Unknown);
        if booted {
            bench.until(200).boot("a1");
        }
        assert!(bench.until(240).repair("a1").message.ends_with(cause), "{:?}", bench.repair("a1"));
    }
}
