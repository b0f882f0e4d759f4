//! A power cycle, a reset or a replacement, from its order to its end.

use super::escalation::{BY_WEBHOOK, uncured};
use super::*;
use crate::model::fault::READONLY;

const RESET: &str =
    "reset: {enabled: true, methods: [huawei, webhook], webhook: {url: 'http://bmc.test'}, approval: false}
providers: {huawei: {region: r, clusterId: c}}";
const POWER_CYCLE: &str = "powerCycle: {enabled: true, methods: [aws], fence: true}";

fn finished(outcome: Outcome) -> Option<OperationStatus> {
    Some(OperationStatus { is_final: true, ..OperationStatus::new(outcome, "") })
}

fn delete_node(bench: &mut Bench) {
    bench.firing.clear();
    bench.store.force_delete(&Key::Node("a1".into()));
}

fn register(bench: &mut Bench, name: &str, provider_id: &str, system_uuid: &str) {
    bench.join(name);
    bench.boot(name);
    bench.node(name).created_at = bench.now;
    bench.identify(name, provider_id, system_uuid);
}

#[test]
fn the_fence_stands_only_between_seeing_the_machine_off_and_switching_it_on() {
    let mut bench = uncured(POWER_CYCLE);
    bench.node("a1").has_attached_volumes = true;
    assert!(!bench.until(1200).marks("a1").has_fence());
    bench.progress = finished(Outcome::Accepted);
    assert!(bench.until(1230).marks("a1").has_fence());
    assert_eq!(bench.calls, [(1080, Call::PowerOff)]);
    bench.node("a1").has_attached_volumes = false;
    bench.next_step(|step| matches!(step, Effect::Write(write) if write.then.is_some()));
    assert!(!bench.marks("a1").has_fence());
    bench.until(1300).cure("a1", READONLY);
    assert_eq!((bench.until(1700).repair("a1").phase, bench.marks("a1")), (Phase::Succeeded, &Marks::default()));
    assert_eq!(bench.calls[1..], [(1230, Call::PowerOn)]);
}

#[test]
fn a_machine_that_was_switched_off_is_switched_on_whatever_happens_meanwhile() {
    let edits: [Edit; 4] = [
        |bench| bench.set_pause(Some(Pause::default())),
        |bench| bench.node("a1").taken_by = Some("node.cloudprovider.kubernetes.io/shutdown".into()),
        delete_node,
        |bench| bench.restart_controller_at(9000),
    ];
    for (index, edit) in edits.into_iter().enumerate() {
        let mut bench = uncured(POWER_CYCLE);
        edit(bench.until(1081));
        bench.progress = finished(Outcome::Accepted);
        let calls: Vec<_> = bench.until(9500).calls.iter().map(|(_, call)| *call).collect();
        assert_eq!(calls, [Call::PowerOff, Call::PowerOn], "case {index}");
    }
}

#[test]
fn switching_on_is_asked_for_until_it_works_and_a_failure_says_that_the_machine_may_be_off() {
    let mut bench = uncured(&format!("{POWER_CYCLE}\n{RESET}"));
    bench.until(1081).progress = finished(Outcome::Accepted);
    bench.reply = Some(Outcome::Refused);
    bench.until(1086).progress = None;
    assert!(bench.until(9000).repair("a1").message.contains("the machine may be off"));
    assert!(bench.calls.len() > 20 && bench.calls[1..].iter().all(|(_, call)| *call == Call::PowerOn));
}

#[test]
fn a_reset_whose_reply_is_lost_is_sent_again_only_if_the_provider_shows_that_it_never_arrived() {
    for (seen, calls) in [(Outcome::Accepted, 1), (Outcome::Unknown, 1), (Outcome::Deferred, 2)] {
        let mut bench = uncured(RESET);
        (bench.reply, bench.progress) = (None, Some(OperationStatus::new(seen, "")));
        bench.until(1099).reply = Some(Outcome::Accepted);
        bench.until(1101).progress = None;
        assert_eq!(bench.until(9000).calls.len(), calls, "{seen}");
        assert!(bench.repair("a1").message.contains("may still be running"), "{seen}");
    }
}

#[test]
fn the_next_method_follows_only_a_request_that_did_nothing() {
    for (reply, calls) in [(Outcome::Refused, 2), (Outcome::Unknown, 1)] {
        let mut bench = uncured(RESET);
        bench.reply = Some(reply);
        assert_eq!(bench.until(9000).calls.len(), calls, "{reply}");
    }
}

#[test]
fn a_new_boot_id_proves_nothing_while_the_reset_is_running_and_no_replacement_follows_it() {
    let mut bench = uncured(&format!("{RESET}\nreplace: {{{BY_WEBHOOK}, approval: false}}"));
    bench.until(1100).cure("a1", READONLY);
    assert_eq!(bench.until(2879).repair("a1").phase, Phase::Rebooting);
    assert_eq!((bench.until(2880).repair("a1").phase, bench.calls.len()), (Phase::Failed, 1));
}

#[test]
fn a_machine_that_joins_again_after_its_reset_is_marked_until_it_has_recovered() {
    for is_cured in [true, false] {
        let mut bench = uncured(&format!("{RESET}\nreplace: {{{BY_WEBHOOK}, approval: false}}"));
        delete_node(bench.until(1100));
        bench.until(1500).progress = finished(Outcome::Accepted);
        register(&mut bench, "a1", "another-id", "uuid-1");
        bench.until(1510);
        assert_eq!(
            (bench.marked(), bench.spec("a1").repair.as_ref().unwrap().status.phase),
            (vec!["a1"], Phase::Verifying)
        );
        if is_cured {
            assert_eq!(
                (bench.until(2000).repair("a1").phase, bench.marks("a1")),
                (Phase::Succeeded, &Marks::default())
            );
        } else {
            bench.fire("a1", READONLY);
            assert_eq!(bench.until(3000).calls[1..], [(2880, Call::Replace)]);
        }
    }
}

#[test]
fn a_replacement_succeeds_once_the_old_node_is_gone_and_a_new_one_of_its_pool_is_ready() {
    let mut bench = uncured(&format!("replace: {{{BY_WEBHOOK}, approval: false}}"));
    delete_node(bench.until(1100));
    register(bench.until(1200), "b9", "i-8", "uuid-8");
    register(&mut bench, "a9", "i-9", "uuid-9");
    bench.node("a9").ready = false;
    assert_eq!(bench.until(1300).repair("a1").phase, Phase::Rebooting);
    bench.node("a9").ready = true;
    assert_eq!(bench.until(1301).repair("a1").message, "the machine is gone, and a9 has joined its pool and is Ready");
    assert_eq!(bench.store.snapshot.cluster().unwrap().slots, []);
}

#[test]
fn a_node_that_joined_just_before_the_order_is_no_replacement() {
    let mut bench = uncured(&format!("replace: {{{BY_WEBHOOK}, approval: false}}"));
    delete_node(bench.until(1100));
    register(&mut bench, "a9", "i-9", "uuid-9");
    let ordered_at = bench.repair("a1").time_of(&Transition::ReplaceOrdered).unwrap();
    bench.node("a9").created_at = ordered_at - Period::millis(100);
    assert_eq!(bench.until(1300).repair("a1").phase, Phase::Rebooting);
}

#[test]
fn one_new_node_does_not_count_for_two_replacements() {
    // Their time is up at once, and nothing says which of them a lone new node is for.
    for (new_nodes, succeeded) in [(&["a8"][..], 0), (&["a8", "a9"], 2)] {
        let limits = "limits: {concurrentPerPool: 2, concurrentReboots: 2, rebuildsPerPoolPerDay: 2}";
        let mut bench = Bench::rebooting(&format!("replace: {{{BY_WEBHOOK}, approval: false}}\n{limits}"));
        for node in ["a1", "a2"] {
            bench.identify(node, node, node);
        }
        bench.request("both", "{action: replace, nodes: [a1, a2]}");
        assert_eq!(bench.until(100).calls.len(), 2);
        for node in ["a1", "a2"] {
            bench.store.force_delete(&Key::Node(node.into()));
        }
        for node in new_nodes {
            register(bench.until(200), node, node, node);
        }
        bench.until(3000);
        let phases = ["a1", "a2"].map(|node| bench.repair(node).phase);
        assert_eq!(phases.iter().filter(|phase| **phase == Phase::Succeeded).count(), succeeded, "{phases:?}");
    }
}

#[test]
fn a_pool_that_does_not_refill_fails_the_replacement_unless_it_is_karpenters() {
    for (method, phase, failures) in [("aws", Phase::Failed, 1), ("karpenter", Phase::Succeeded, 0)] {
        let mut bench = uncured(&format!("replace: {{enabled: true, methods: [{method}], approval: false}}"));
        delete_node(bench.until(1100));
        bench.progress = finished(Outcome::Accepted);
        assert_eq!(bench.until(3000).repair("a1").phase, phase, "{method}");
        let pool = bench.store.snapshot.pool("a").unwrap();
        assert_eq!((pool.failures.len(), pool.rebuilds.len(), pool.slots().count()), (failures, 1, 0), "{method}");
    }
}

#[test]
fn a_step_uses_no_annotation_and_no_old_lookup_and_has_a_key_of_its_own() {
    let mut bench = uncured(&RESET.replace("approval: false", "approval: true"));
    bench.node("a1").instance_id = "written-by-a-kubelet".into();
    bench.until(2000).instance = Ok("found-later".into());
    bench.approve("a1");
    bench.poised_at(2010).repeat_alerts();
    let step = bench.next_step(|step| matches!(step, Effect::Write(write) if write.then.is_some()));
    let Effect::Write(write) = step else { unreachable!() };
    let ProviderRequest { target, attempt } = *write.then.unwrap();
    assert_eq!((target.instance_id.as_str(), attempt.instance.as_str()), ("", "found-later"));
    assert_eq!((target.key(), &target.body()["action"]), (format!("{}-reset", target.id), &"reset".into()));
}

#[test]
fn the_taint_of_a_machine_that_its_power_cycle_stopped_does_not_hold_its_replacement() {
    let mut bench = uncured(&format!("{POWER_CYCLE}\nreplace: {{{BY_WEBHOOK}, approval: false}}"));
    bench.until(1081).progress = finished(Outcome::Accepted);
    bench.node("a1").taken_by = Some(crate::signals::node::SHUT_DOWN.into());
    assert_eq!(bench.until(3000).calls.last().unwrap().1, Call::Replace);
}

#[test]
fn a_machine_that_someone_stops_after_its_power_cycle_is_not_replaced() {
    let mut bench = uncured(&format!("{POWER_CYCLE}\nreplace: {{{BY_WEBHOOK}, approval: false}}"));
    bench.until(1081).progress = finished(Outcome::Accepted);
    bench.until(1200).boot("a1");
    bench.until(1300).node("a1").taken_by = Some(crate::signals::node::SHUT_DOWN.into());
    assert_eq!(bench.until(9000).calls.last().unwrap().1, Call::PowerOn);
}

#[test]
fn a_machine_that_boots_late_and_is_then_stopped_is_not_replaced() {
    let mut bench = uncured(&format!("{POWER_CYCLE}\nreplace: {{{BY_WEBHOOK}}}"));
    bench.until(1081).progress = finished(Outcome::Accepted);
    assert_eq!(bench.until(3000).reason("a1"), Some(Reason::AwaitingApproval));
    bench.boot("a1");
    bench.until(3100).node("a1").taken_by = Some(crate::signals::node::SHUT_DOWN.into());
    assert_eq!(bench.until(3101).repair("a1").phase, Phase::Failed);
}

#[test]
fn a_machine_that_someone_stops_during_a_retry_gets_no_step() {
    let mut bench = uncured(POWER_CYCLE);
    bench.until(1081).progress = finished(Outcome::Accepted);
    bench.until(1200).boot("a1");
    assert_eq!(bench.until(3000).repair("a1").phase, Phase::Failed);
    bench.store.health("a1").spec.retry = true;
    let calls = bench.until(3100).calls.len();
    bench.node("a1").taken_by = Some(crate::signals::node::SHUT_DOWN.into());
    assert_eq!((bench.until(9000).repair("a1").phase, bench.calls.len()), (Phase::Failed, calls));
}

#[test]
fn a_machine_that_may_be_off_blocks_its_pool_even_if_a_drain_is_the_last_step() {
    for steps in ["reboot, powerCycle, drain", "reboot, powerCycle, replace, drain"] {
        let replace = format!("replace: {{{BY_WEBHOOK}, approval: false}}");
        let mut bench = uncured(&format!("{POWER_CYCLE}\n{replace}\nfaults: {{{READONLY}: {{steps: [{steps}]}}}}"));
        bench.until(1081).progress = finished(Outcome::Failed);
        bench.reply = Some(Outcome::Refused);
        assert_eq!(bench.until(9000).repair("a1").phase, Phase::Failed, "{steps}");
    }
}

#[test]
fn a_boot_from_before_a_reset_that_failed_halfway_does_not_let_the_node_return() {
    for more in [String::new(), format!("replace: {{{BY_WEBHOOK}, approval: false}}")] {
        let mut bench = uncured(&format!("{RESET}\n{more}"));
        bench.until(1081).progress = finished(Outcome::Failed);
        bench.reply = Some(Outcome::Refused);
        assert_eq!(bench.until(3000).repair("a1").phase, Phase::Failed, "{more}");
        bench.resolve("a1", READONLY);
        assert_ne!(bench.until(6000).marks("a1"), &Marks::default(), "{more}");
        bench.boot("a1");
        assert_eq!(bench.until(9000).marks("a1"), &Marks::default(), "{more}");
    }
}

#[test]
fn a_withdrawn_request_is_not_sent_again_although_its_node_is_away() {
    let mut bench = Bench::rebooting(RESET);
    (bench.reply, bench.progress) = (Some(Outcome::Unknown), Some(OperationStatus::new(Outcome::Deferred, "")));
    bench.node("a1").ready = false;
    bench.request("wipe", "{action: reset, nodes: [a1]}");
    bench.until(5).store.request("wipe").cancelled_by = Some("ada".into());
    assert_eq!(bench.until(9000).calls.len(), 1);
}

#[test]
fn a_reset_that_may_still_be_running_blocks_its_pool_even_if_a_drain_is_the_last_step() {
    let mut bench = uncured(&format!("{RESET}\nfaults: {{{READONLY}: {{steps: [reboot, reset, drain]}}}}"));
    assert_eq!(bench.until(9000).repair("a1").phase, Phase::Failed);
}

#[test]
fn a_controller_that_was_away_for_long_still_takes_the_fence_off_first() {
    let mut bench = uncured(POWER_CYCLE);
    bench.node("a1").has_attached_volumes = true;
    bench.until(1081).progress = finished(Outcome::Accepted);
    assert!(bench.until(1100).marks("a1").has_fence());
    bench.restart_controller_at(3000);
    let is_of_health = |step: &Effect| matches!(step, Effect::Write(write) if write.key == Key::Health("a1".into()));
    for _ in 0..3 {
        let steps = plan(&bench.policy, &bench.store.snapshot, bench.now).effects;
        steps.into_iter().filter(is_of_health).for_each(|step| bench.take(step));
    }
    assert_eq!((bench.marks("a1").has_fence(), bench.calls.len()), (true, 1));
    assert_eq!(bench.until(3001).calls[1], (3000, Call::PowerOn));
}
