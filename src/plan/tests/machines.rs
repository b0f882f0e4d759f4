//! A machine outlives its Node, and a Node may lose what was written on it.

use super::*;
use crate::model::fault::READONLY;

/// The Node of a machine that says who it is. Its read-only file system is ordered to reboot at 180s.
fn identified() -> Bench {
    let mut bench = readonly("");
    bench.identify("a1", "i-1", "uuid-1");
    bench
}

fn delete_node(bench: &mut Bench) {
    bench.firing.retain(|(node, _), _| node != "a1");
    bench.store.force_delete(&Key::Node("a1".into()));
}

/// A machine registers as `a1`, after a boot.
fn register(bench: &mut Bench, provider_id: &str, system_uuid: &str) {
    bench.join("a1");
    bench.boot("a1");
    bench.node("a1").created_at = bench.now;
    bench.identify("a1", provider_id, system_uuid);
    bench.settle();
}

#[test]
fn a_machine_that_registers_again_in_its_reboot_keeps_its_repair_and_is_marked_again() {
    for gap in [0, 100] {
        let mut bench = identified();
        bench.fire("a2", READONLY);
        delete_node(bench.until(200));
        if gap > 0 {
            assert_eq!(bench.until(200 + gap).reason("a2"), Some(Reason::PoolBusy));
        }
        register(&mut bench, "i-1", "uuid-1");
        assert_eq!((bench.marked(), bench.repair("a1").phase), (vec!["a1"], Phase::Verifying));
        assert!(bench.marks("a1").holds.contains(&Hold::Cordon));
        assert_eq!(bench.until(500 + gap).repair("a1").phase, Phase::Succeeded);
        assert_eq!(bench.marks("a1"), &Marks::default());
        bench.fire("a1", READONLY);
        assert_eq!(bench.until(1000).reason("a1"), Some(Reason::Cooldown));
    }
}

#[test]
fn a_cooldown_outlives_the_node_and_only_the_same_machine_inherits_it() {
    for (provider_id, system_uuid, same) in
        [("i-1", "uuid-1", true), ("i-1", "uuid-2", false), ("i-2", "uuid-1", false)]
    {
        let mut bench = identified();
        bench.until(240).cure("a1", READONLY);
        delete_node(bench.until(600));
        register(bench.until(700), provider_id, system_uuid);
        bench.fire("a1", READONLY);
        assert_eq!(bench.until(1000).reason("a1"), same.then_some(Reason::Cooldown), "{provider_id} {system_uuid}");
    }
}

#[test]
fn a_failed_machine_frees_its_pool_while_it_is_away_and_comes_back_failed() {
    let blocks = |bench: &mut Bench| bench.store.snapshot.pool("a").unwrap().blocks.len();
    let mut bench = identified();
    assert_eq!(blocks(bench.until(1100)), 1);
    delete_node(&mut bench);
    assert_eq!(blocks(bench.until(1200)), 0);
    register(&mut bench, "i-1", "uuid-1");
    bench.fire("a1", READONLY);
    assert_eq!((blocks(bench.until(20_000)), bench.reboots.len()), (1, 1));
    assert_eq!(bench.marks("a1").state.as_deref(), Some("failed"));
    assert_eq!(bench.marks("a1").holds, [Hold::Cordon].into());
}

#[test]
fn a_failed_machine_that_has_returned_blocks_its_pool_from_the_first_pass() {
    let mut bench = identified();
    delete_node(bench.until(1100));
    bench.until(1200).fire("a2", READONLY);
    bench.until(1379).join("a1");
    bench.identify("a1", "i-1", "uuid-1");
    bench.restart_controller_at(1400);
    bench.one_pass();
    let pool = bench.store.snapshot.pool("a").unwrap();
    assert_eq!((pool.blocks.len(), pool.slots().count()), (1, 0));
    assert_eq!(bench.until(1500).reason("a2"), Some(Reason::PoolBlocked));
}

pub(super) fn lose_annotations(bench: &mut Bench) {
    let marks = &mut bench.node("a1").marks;
    marks.repair = None;
    marks.added = Default::default();
    marks.holds.retain(|hold| *hold == Hold::Cordon);
}

#[test]
fn a_node_that_loses_its_annotations_gets_them_back_and_is_released_in_the_end() {
    for at in [190, 300, 500] {
        let mut bench = readonly("");
        bench.pod("a1", "web");
        bench.until(at.min(400));
        if at > 400 {
            bench.until(400).cure("a1", READONLY);
        }
        let before = bench.until(at).marks("a1").clone();
        lose_annotations(&mut bench);
        assert_eq!(bench.until(at + 1).marks("a1"), &before, "at {at}s");
        if at < 400 {
            bench.until(400).cure("a1", READONLY);
        }
        assert_eq!((bench.until(700).repair("a1").phase, bench.marks("a1")), (Phase::Succeeded, &Marks::default()));
    }
}

#[test]
fn marks_with_no_annotation_and_no_repair_are_adopted_and_found_by_a_clean_up() {
    for by_hand in [false, true] {
        let mut bench = draining("");
        lose_annotations(&mut bench);
        bench.firing.clear();
        bench.store.force_delete(&Key::Health("a1".into()));
        if by_hand {
            bench.clean_up();
        } else {
            assert_eq!(bench.until(210).marks("a1").state.as_deref(), Some("failed"));
            bench.until(600);
        }
        assert_eq!(bench.marks("a1"), &Marks::default());
    }
}

#[test]
fn a_machines_limits_follow_it_to_another_name() {
    for (policy, reason) in [("", Reason::Cooldown), ("limits: {rebootsPerNodePerDay: 1}", Reason::RebootLimitReached)]
    {
        let mut bench = readonly(policy);
        bench.identify("a1", "i-1", "uuid-1");
        bench.until(240).cure("a1", READONLY);
        delete_node(bench.until(600));
        for (node, provider_id) in [("a2", "i-1"), ("b1", "i-2")] {
            bench.identify(node, provider_id, "uuid-1");
            bench.fire(node, READONLY);
        }
        assert_eq!((bench.until(1000).reason("a2"), bench.reason("b1")), (Some(reason), None));
        assert!(bench.until(180 + 86_399).store.snapshot.healths.contains_key("a1"));
        assert!(!bench.until(180 + 86_400).store.snapshot.healths.contains_key("a1"));
    }
}

#[test]
fn a_node_that_registers_with_no_ids_gets_a_minute_to_show_them() {
    for (appear_after, phase) in [(59, Phase::Verifying), (60, Phase::Cancelled)] {
        let mut bench = identified();
        delete_node(bench.until(200));
        register(&mut bench, "", "");
        bench.until(200 + appear_after).identify("a1", "i-1", "uuid-1");
        assert_eq!(bench.until(300).repair("a1").phase, phase);
    }
}

#[test]
fn a_machine_that_does_not_return_holds_its_pool_until_the_deadline_for_its_recovery() {
    let mut bench = identified();
    bench.fire("a2", READONLY);
    delete_node(bench.until(200));
    assert_eq!(bench.until(1100).reboots(), [(180, "a1"), (1080, "a2")]);
    assert_eq!(bench.repair("a1").message, "cancelled: the node was deleted");
}

#[test]
fn no_further_reboot_is_sent_for_a_node_that_has_registered_again_undrained() {
    let mut bench = identified();
    bench.policy.base.reboot.methods.push(Method::Aws);
    delete_node(bench.until(200));
    bench.until(210).join("a1");
    bench.identify("a1", "i-1", "uuid-1");
    bench.settle();
    bench.fire("a1", READONLY);
    assert_eq!((bench.until(1000).reboots.len(), bench.marked()), (1, vec!["a1"]));
}

#[test]
fn an_autoscalers_annotation_gets_its_own_value_back() {
    let mut bench = readonly("");
    bench.node("a1").marks.other_values.insert(Hold::ClusterAutoscaler, "false".into());
    let before = bench.marks("a1").clone();
    assert!(bench.until(200).marks("a1").holds.contains(&Hold::ClusterAutoscaler));
    bench.cure("a1", READONLY);
    assert_eq!(bench.until(600).marks("a1"), &before);
}

#[test]
fn slots_that_were_claimed_for_a_node_are_freed_if_it_is_deleted_before_its_repair_begins() {
    for by_hand in [false, true] {
        let mut bench = identified();
        let spec = &mut bench.until(100).store.health("a1").spec;
        let earlier_repair = START - Period::minutes(12 * 60);
        (spec.cooldown_from, spec.disruptions) = (Some(earlier_repair), vec![earlier_repair]);
        bench.poised_at(180);
        while bench.store.snapshot.pool("a").unwrap().slot.is_none() {
            bench.one_pass();
        }
        delete_node(&mut bench);
        if by_hand {
            bench.clean_up();
        } else {
            bench.settle();
        }
        assert_eq!(bench.store.snapshot.cluster().unwrap().slots, []);
        assert!(bench.store.snapshot.pool("a").unwrap().slot.is_none());
    }
}
