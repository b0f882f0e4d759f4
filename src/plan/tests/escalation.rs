//! When a repair goes on from one step to the next, and the guards on a step that destroys data.

use super::*;
use crate::model::fault::READONLY;

pub(super) const BY_WEBHOOK: &str = "enabled: true, methods: [webhook], webhook: {url: 'http://bmc.test'}";

/// `a1` is rebooted at 180s, and is back at 200s with its fault. The reboot has failed at 1080s.
pub(super) fn uncured(more: &str) -> Bench {
    let mut bench = readonly(more);
    bench.identify("a1", "i-1", "uuid-1");
    bench.until(200).boot("a1");
    bench
}

fn reset_without_approval(more: &str) -> Bench {
    uncured(&format!("reset: {{{BY_WEBHOOK}, approval: false}}\n{more}"))
}

fn message<'a>(bench: &'a Bench, node: &str) -> &'a str {
    &bench.repair(node).message
}

#[test]
fn the_steps_follow_each_other_under_the_same_marks_and_only_the_last_fails_the_repair() {
    let mut bench = uncured(&format!("powerCycle: {{{BY_WEBHOOK}}}\nreset: {{{BY_WEBHOOK}, approval: false}}"));
    let marks = bench.marks("a1").clone();
    bench.until(1200).boot("a1");
    bench.until(2100).boot("a1");
    assert_eq!(bench.calls, [(1080, Call::PowerCycle), (1980, Call::Reset)]);
    bench.until(3779);
    assert_eq!((bench.marks("a1"), bench.store.snapshot.pool("a").unwrap().blocks.len()), (&marks, 0));
    assert_eq!(
        message(bench.until(3780), "a1"),
        "auto repair for read-only filesystem failed: node not recovered in 30m0s"
    );
    assert_eq!((bench.store.records[0].1.action_name().as_str(), bench.reboots.len()), ("Reset", 1));
    assert_eq!(bench.store.snapshot.pool("a").unwrap().blocks.len(), 1);
}

#[test]
fn a_step_that_cures_the_fault_ends_the_repair() {
    let mut bench = reset_without_approval("");
    bench.until(1500).cure("a1", READONLY);
    assert_eq!((bench.until(2000).repair("a1").phase, bench.marks("a1")), (Phase::Succeeded, &Marks::default()));
}

#[test]
fn an_alert_that_is_no_longer_repeated_leads_to_no_next_step() {
    let mut bench = reset_without_approval("");
    bench.until(1060).firing.clear();
    assert!(
        message(bench.until(9000), "a1").contains("node not recovered in 15m0s; no reset followed: it needs a fresh")
    );
    assert_eq!((bench.repair("a1").phase, &bench.calls[..]), (Phase::Failed, &[][..]));
}

#[test]
fn a_node_that_has_not_come_back_gets_the_next_step_unless_many_are_away_or_its_agent_answers() {
    let edits: [(Edit, usize); 3] = [
        (|_| {}, 1),
        (|bench| ["a2", "a3", "b1"].into_iter().for_each(|node| bench.node(node).ready = false), 0),
        (|bench| _ = bench.probe("a1", fault::KUBELET, ProbeState::Healthy), 0),
    ];
    for (index, (edit, calls)) in edits.into_iter().enumerate() {
        let mut bench = readonly(&format!("reset: {{{BY_WEBHOOK}, approval: false}}"));
        bench.until(200).resolve("a1", READONLY);
        bench.node("a1").ready = false;
        edit(&mut bench);
        assert_eq!(bench.until(9000).calls.len(), calls, "case {index}");
    }
}

#[test]
fn a_reboot_that_no_method_accepted_leads_to_a_power_cycle_and_never_to_a_reset() {
    for (step, calls) in [("powerCycle", 1), ("reset", 0)] {
        let mut bench = readonly(&format!("{step}: {{{BY_WEBHOOK}, approval: false}}"));
        bench.reply = Some(Outcome::Refused);
        assert_eq!((bench.until(9000).calls.len(), bench.repair("a1").phase), (calls, Phase::Failed), "{step}");
    }
}

#[test]
fn no_step_follows_a_reboot_whose_job_is_still_running() {
    for reply_to_the_hard_reboot in [Outcome::Accepted, Outcome::Refused, Outcome::Unknown] {
        let mut bench = readonly(&format!("powerCycle: {{{BY_WEBHOOK}}}"));
        (bench.policy.base.reboot.methods, bench.job) = (vec![Method::Huawei], "job".into());
        bench.until(200).reply = Some(reply_to_the_hard_reboot);
        bench.job.clear();
        assert_eq!((bench.until(9000).calls.len(), bench.repair("a1").phase), (0, Phase::Failed));
    }
}

#[test]
fn local_data_and_the_policy_each_ask_for_an_approval_that_covers_one_step() {
    let edits: [(Edit, &str); 3] = [
        (|bench| bench.volumes = Ok(vec!["pv-db".into()]), "destroy the local volumes pv-db"),
        (|bench| bench.node("a1").keeps_data = true, "nodemend.io/keep-data"),
        (
            |bench| (bench.policy.base.reset.approval, bench.policy.base.replace.approval) = (true, true),
            "reset.approval",
        ),
    ];
    for (edit, why) in edits {
        let mut bench = reset_without_approval(&format!("replace: {{{BY_WEBHOOK}, approval: false}}"));
        edit(&mut bench);
        bench.until(900).approve("a1");
        assert_eq!(bench.until(5000).reason("a1"), Some(Reason::AwaitingApproval), "{why}");
        assert!(bench.message("a1").contains(why) && bench.calls.is_empty(), "{}", bench.message("a1"));
        bench.approve("a1");
        bench.until(5100).boot("a1");
        assert_eq!(bench.until(9000).calls, [(5010, Call::Reset)]);
        assert_eq!(bench.spec("a1").repair.as_ref().unwrap().awaited_approval(), Some(Step::Replace));
    }
}

#[test]
fn volumes_that_cannot_be_read_hold_the_step() {
    let mut bench = reset_without_approval("");
    bench.volumes = Err("forbidden".into());
    assert!(message(bench.until(9000), "a1").ends_with("no reset followed: forbidden") && bench.calls.is_empty());
}

#[test]
fn a_wait_for_an_approval_blocks_a_wide_pool_and_ends_with_a_recovery_or_after_a_day() {
    for recovers in [true, false] {
        let mut bench = uncured(&format!("reset: {{{BY_WEBHOOK}}}\nlimits: {{concurrentPerPool: 3}}"));
        bench.until(1100).fire("a2", READONLY);
        assert_eq!(bench.until(1400).reason("a2"), Some(Reason::PoolBlocked));
        bench.resolve("a2", READONLY);
        if recovers {
            bench.resolve("a1", READONLY);
        }
        let want = if recovers { Phase::Succeeded } else { Phase::Failed };
        assert_eq!((bench.until(1080 + 86_400).repair("a1").phase, bench.calls.len()), (want, 0));
    }
}

#[test]
fn a_control_plane_node_is_never_reset() {
    let mut bench = readonly(&format!("reset: {{{BY_WEBHOOK}, approval: false}}\nlimits: {{controlPlane: true}}"));
    bench.make_control_plane(&["a1", "b1", "b2"]);
    bench.until(200).boot("a1");
    assert_eq!((bench.until(9000).repair("a1").phase, bench.calls.len()), (Phase::Failed, 0));
    bench.request("wipe", "{action: reset, nodes: [b1]}");
    assert!(bench.until(9001).status_of("wipe").message.contains("a control-plane node is never reset"));

    let mut bench = reset_without_approval("limits: {controlPlane: true}");
    bench.volumes = Ok(vec!["pv".into()]);
    bench.until(1100).make_control_plane(&["a1", "b1", "b2"]);
    bench.approve("a1");
    assert_eq!((bench.until(9000).repair("a1").phase, bench.calls.len()), (Phase::Failed, 0));
}

#[test]
fn a_pool_has_no_more_rebuilds_in_a_day_than_its_limit() {
    let mut bench = reset_without_approval("limits: {rebuildsPerPoolPerDay: 1}");
    bench.until(1500).cure("a1", READONLY);
    bench.until(2000).fire("a2", READONLY);
    bench.until(2200).boot("a2");
    assert!(message(bench.until(4000), "a2").contains("limits.rebuildsPerPoolPerDay (1) is reached"));
    assert_eq!((bench.repair("a2").phase, bench.calls.len()), (Phase::Failed, 1));
}

#[test]
fn a_pause_or_an_uncordon_before_a_later_step_fails_the_repair_as_if_it_had_none() {
    let edits: [Edit; 2] = [
        |bench| bench.set_pause(Some(Pause::default())),
        |bench| _ = bench.node("a1").marks.holds.remove(&Hold::Cordon),
    ];
    for edit in edits {
        let mut bench = reset_without_approval("");
        edit(bench.until(1000));
        assert_eq!((bench.until(1080).repair("a1").phase, bench.calls.len()), (Phase::Failed, 0));
    }
}

#[test]
fn a_step_is_left_out_only_if_no_method_can_ever_take_it() {
    for (error, calls) in
        [(LookupError::Impossible as fn(_) -> _, &[(1080, Call::Replace)][..]), (LookupError::Other, &[])]
    {
        let mut bench = uncured(&format!(
            "powerCycle: {{enabled: true, methods: [aws]}}\nreplace: {{{BY_WEBHOOK}, approval: false}}"
        ));
        bench.instance = Err(error("no".into()));
        assert_eq!(bench.until(9000).calls, calls);
    }
}

#[test]
fn a_node_that_has_registered_again_may_have_lost_its_labels_and_is_not_rebuilt_unasked() {
    for was_control_plane in [false, true] {
        let mut bench = readonly(&format!("reset: {{{BY_WEBHOOK}, approval: false}}\nlimits: {{controlPlane: true}}"));
        bench.identify("a1", "i-1", "uuid-1");
        if was_control_plane {
            bench.make_control_plane(&["a1", "b1", "b2"]);
        }
        bench.until(200).store.force_delete(&Key::Node("a1".into()));
        bench.join("a1");
        bench.boot("a1");
        bench.identify("a1", "i-1", "uuid-1");
        let want = if was_control_plane { Reason::RepairFailed } else { Reason::AwaitingApproval };
        assert_eq!((bench.until(3000).reason("a1"), bench.calls.len()), (Some(want), 0));
    }
}

#[test]
fn a_reboot_that_was_accepted_and_has_not_happened_leads_to_no_reset_while_the_agent_answers() {
    let mut bench = readonly(&format!("reset: {{{BY_WEBHOOK}, approval: false}}"));
    bench.probe("a1", READONLY, ProbeState::Faulty);
    bench.node("a1").ready = false;
    assert_eq!((bench.until(9000).repair("a1").phase, bench.calls.len()), (Phase::Failed, 0));
}

#[test]
fn a_node_that_recovers_after_a_refused_step_needs_no_further_boot() {
    let mut bench = uncured(&format!("powerCycle: {{{BY_WEBHOOK}}}\nreset: {{{BY_WEBHOOK}}}"));
    bench.reply = Some(Outcome::Refused);
    bench.until(1200).resolve("a1", READONLY);
    assert_eq!((bench.until(1600).repair("a1").phase, bench.marks("a1")), (Phase::Succeeded, &Marks::default()));
}

#[test]
fn a_node_without_an_agent_begins_with_a_power_cycle_which_needs_the_reboots_approval() {
    let mut bench = Bench::new(&format!("reboot: {{enabled: true, approval: true}}\npowerCycle: {{{BY_WEBHOOK}}}"));
    bench.fire("a1", READONLY);
    assert_eq!(bench.until(300).reason("a1"), Some(Reason::AwaitingApproval));
    bench.approve("a1");
    bench.until(301);
    assert_eq!((&bench.calls[..], bench.reboots.len()), (&[(300, Call::PowerCycle)][..], 0));
}

#[test]
fn a_repair_whose_step_an_earlier_release_has_dropped_takes_no_step_again() {
    let mut bench = reset_without_approval("");
    let repair = bench.until(1100).store.health("a1").spec.repair.as_mut().unwrap();
    repair.action = Step::Reboot;
    repair.status.attempts.iter_mut().for_each(|attempt| attempt.call = Call::Reboot);
    repair.enter(Stage::Verifying { ordered_at: START + Period::seconds(1080), clear_since: None });
    assert_eq!((bench.until(9000).repair("a1").phase, bench.calls.len()), (Phase::Failed, 1));
}

#[test]
fn a_retry_starts_over_with_a_reboot() {
    let mut bench = reset_without_approval("");
    bench.until(1200).boot("a1");
    bench.until(3000).store.health("a1").spec.retry = true;
    assert_eq!((bench.until(3100).reboots.len(), bench.calls.len()), (2, 1));
}

#[test]
fn a_retry_destroys_no_data_without_an_approval() {
    let mut bench = reset_without_approval("");
    bench.until(1200).boot("a1");
    bench.until(3000).store.health("a1").spec.retry = true;
    bench.until(3100).boot("a1");
    assert_eq!((bench.until(5000).reason("a1"), bench.calls.len()), (Some(Reason::AwaitingApproval), 1));
    bench.approve("a1");
    assert_eq!(bench.until(5100).calls.len(), 2);
}

#[test]
fn a_boot_that_came_too_late_counts_after_a_refused_step() {
    let mut bench = readonly(&format!("powerCycle: {{{BY_WEBHOOK}, approval: true}}"));
    bench.until(1100).boot("a1");
    bench.reply = Some(Outcome::Refused);
    bench.until(1200).approve("a1");
    assert_eq!((bench.until(2000).repair("a1").phase, bench.calls.len()), (Phase::Failed, 1));
    bench.resolve("a1", READONLY);
    assert_eq!(bench.until(3000).marks("a1"), &Marks::default());
}

#[test]
fn a_node_that_has_had_its_boot_can_be_mended_in_place_after_a_refused_step_and_a_refused_retry() {
    let mut bench = uncured(&format!("powerCycle: {{{BY_WEBHOOK}}}"));
    bench.reply = Some(Outcome::Refused);
    assert_eq!(bench.until(2000).repair("a1").phase, Phase::Failed);
    bench.store.health("a1").spec.retry = true;
    assert_eq!((bench.until(4000).repair("a1").phase, bench.store.records.len()), (Phase::Failed, 2));
    bench.resolve("a1", READONLY);
    assert_eq!(bench.until(5000).marks("a1"), &Marks::default());
}

#[test]
fn a_requested_reset_waits_drained_for_its_approval_and_is_followed_by_nothing() {
    let mut bench = Bench::rebooting(&format!("reset: {{{BY_WEBHOOK}}}\nreplace: {{{BY_WEBHOOK}, approval: false}}"));
    bench.request("wipe", "{action: reset, nodes: [a1]}");
    assert!(bench.until(500).status_of("wipe").message.contains("nodemend approve a1"));
    bench.approve("a1");
    bench.until(9000);
    assert_eq!((&bench.calls[..], bench.reboots.len()), (&[(500, Call::Reset)][..], 0));
    assert_eq!(bench.status_of("wipe").phase, RequestPhase::Failed);
}

#[test]
fn a_machine_that_two_nodes_name_is_not_reset() {
    for (other, calls) in [("aws:///zone-b/i-0123abcd", 0), ("aws:///zone-a/i-0123abce", 1)] {
        let mut bench = reset_without_approval("");
        bench.identify("a1", "aws:///zone-a/i-0123abcd", "uuid-1");
        bench.identify("b1", other, "uuid-2");
        assert_eq!(bench.until(1200).calls.len(), calls, "{other}");
    }
}

#[test]
fn no_node_is_drained_for_a_first_step_that_would_then_be_held() {
    let edits: [(Edit, Reason); 2] = [
        (|bench| bench.identify("b1", "i-1", "uuid-2"), Reason::Disputed),
        (|bench| bench.volumes = Err("forbidden".into()), Reason::Unconfirmed),
    ];
    for (edit, reason) in edits {
        let steps = format!("faults: {{{READONLY}: {{steps: [reset]}}}}");
        let mut bench = readonly(&format!("reset: {{{BY_WEBHOOK}, approval: false}}\n{steps}"));
        bench.identify("a1", "i-1", "uuid-1");
        edit(&mut bench);
        assert_eq!((bench.until(1000).reason("a1"), bench.marks("a1")), (Some(reason), &Marks::default()));
    }
}
