//! `drain` as a fault's step, and `verify.resources`.

use super::*;

fn steps(list: &str) -> String {
    format!("faults: {{ReadonlyFilesystemProblem: {{steps: {list}}}}}")
}

fn state<'a>(bench: &'a Bench, node: &str) -> Option<&'a str> {
    bench.marks(node).state.as_deref()
}

#[test]
fn a_drain_leaves_the_node_out_until_its_fault_ends_and_needs_no_reboots() {
    let mut bench = Bench::new(&steps("[drain]"));
    bench.pod("a1", "web");
    bench.fire("a1", fault::READONLY);
    bench.until(5000);
    assert_eq!((state(&bench, "a1"), bench.reason("a1")), (Some(DRAINED), Some(Reason::Cordoned)));
    assert_eq!((bench.evicted(), bench.reboots.len()), (vec![(180, "web")], 0));
    assert_eq!(bench.store.records[0].1.action_name(), "Drain");
    bench.resolve("a1", fault::READONLY);
    assert_eq!(state(bench.until(5299), "a1"), Some(DRAINED));
    assert_eq!(bench.until(5300).marks("a1"), &Marks::default());
}

#[test]
fn a_drained_node_lets_its_pool_go_on_with_reboots() {
    let mut bench = readonly(&steps("[drain]"));
    bench.until(200).fire("a2", fault::SYSTEMD);
    bench.fire("a3", fault::READONLY);
    bench.until(400);
    assert_eq!((bench.reboots(), bench.reason("a3")), (vec![(380, "a2")], Some(Reason::PoolBusy)));
}

#[test]
fn a_reboot_that_does_not_cure_is_followed_by_the_drain_while_the_pool_has_room() {
    let mut bench = readonly(&steps("[reboot, drain]"));
    bench.until(1).fire("a2", fault::READONLY);
    bench.with_boots_until(2100);
    assert_eq!([state(&bench, "a1"), state(&bench, "a2")], [Some(DRAINED), Some(FAILED)]);
    assert_eq!(bench.reboots(), [(180, "a1"), (1080, "a2")]);
}

#[test]
fn a_fault_that_may_only_be_drained_for_keeps_no_reboot_going() {
    let mut bench = Bench::rebooting(&steps("[drain]"));
    bench.pod("a1", "web");
    bench.fire("a1", fault::SYSTEMD);
    bench.until(1).fire("a1", fault::READONLY);
    bench.until(190).resolve("a1", fault::SYSTEMD);
    bench.until(2000);
    assert_eq!((state(&bench, "a1"), bench.reboots.len()), (Some(DRAINED), 0));
}

#[test]
fn the_first_release_finds_a_drain_in_a_phase_in_which_it_sends_nothing() {
    let mut bench = draining(&steps("[drain]"));
    let stored_phase = |bench: &Bench| serde_json::json!(bench.spec("a1"))["repair"]["status"]["phase"].clone();
    assert_eq!((stored_phase(&bench), bench.repair("a1").phase), ("Verifying".into(), Phase::Draining));
    bench.protected.clear();
    assert_eq!((stored_phase(bench.until(400)), bench.repair("a1").phase), ("Verifying".into(), Phase::Succeeded));
}

fn set_gpus(bench: &mut Bench, count: i64) {
    bench.node("a1").allocatable = [("gpu".into(), count)].into();
}

#[test]
fn a_node_has_not_recovered_without_a_device_that_it_lost_before_the_alert() {
    let mut bench = Bench::rebooting("verify: {resources: [gpu]}");
    set_gpus(&mut bench, 8);
    set_gpus(bench.until(30), 7);
    bench.until(60).fire("a1", fault::READONLY);
    bench.until(250).cure("a1", fault::READONLY);
    assert!(bench.until(1200).repair("a1").message.ends_with("node not recovered in 15m0s; it has 7 of its 8 gpu"));
    assert_eq!(state(bench.until(9000), "a1"), Some(FAILED));
    set_gpus(&mut bench, 8);
    assert_eq!(bench.until(9400).marks("a1"), &Marks::default());
}

#[test]
fn a_lower_count_that_lasts_with_no_fault_is_the_new_one() {
    let mut bench = Bench::rebooting("verify: {resources: [gpu]}");
    set_gpus(&mut bench, 56);
    set_gpus(bench.until(30), 8);
    bench.until(3630).fire("a1", fault::READONLY);
    bench.until(3820).cure("a1", fault::READONLY);
    assert_eq!(bench.until(4200).repair("a1").phase, Phase::Succeeded);
}
