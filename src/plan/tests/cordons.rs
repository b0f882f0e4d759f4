//! `cordonAfter`.

use super::*;

const EARLY: &str = "faults: {ReadonlyFilesystemProblem: {cordonAfter: 10s}}\n";

fn cordoned(bench: &Bench) -> Vec<&str> {
    bench.store.snapshot.nodes.keys().map(NodeName::as_str).filter(|node| bench.marks(node).is_cordoned()).collect()
}

#[test]
fn an_early_cordon_evicts_nothing_and_ends_with_the_fault() {
    let mut bench = readonly(EARLY);
    bench.pod("a1", "training");
    assert!(cordoned(bench.until(9)).is_empty());
    assert_eq!(cordoned(bench.until(10)), ["a1"]);
    bench.until(100).resolve("a1", fault::READONLY);
    bench.until(101);
    assert_eq!((bench.marks("a1"), bench.evicted.len()), (&Marks::default(), 0));
    assert!(bench.store.snapshot.pool("a").unwrap().cordoned.is_empty());
}

#[test]
fn the_repair_takes_the_cordon_over_and_removes_it_at_its_end() {
    let mut bench = readonly(EARLY);
    assert_eq!(bench.until(200).reboots(), [(180, "a1")]);
    bench.cure("a1", fault::READONLY);
    assert_eq!(bench.until(600).marks("a1"), &Marks::default());
}

#[test]
fn a_pool_has_no_more_than_its_limit_and_the_next_node_gets_a_place_that_comes_free() {
    let mut bench = readonly(EARLY);
    bench.until(1).fire("a2", fault::READONLY);
    bench.fire("b1", fault::READONLY);
    assert_eq!(cordoned(bench.until(50)), ["a1", "b1"]);
    bench.resolve("a1", fault::READONLY);
    assert_eq!(cordoned(bench.until(51)), ["a2", "b1"]);
}

#[test]
fn a_pause_the_breaker_a_dry_run_and_the_agents_dispute_each_prevent_and_lift_it() {
    let holds: [Edit; 4] = [
        |bench| bench.set_pause(Some(Pause::default())),
        |bench| ["a2", "a3", "b1"].into_iter().for_each(|node| bench.fire(node, fault::READONLY)),
        |bench| bench.policy.base.dry_run = true,
        |bench| bench.probe("a1", fault::READONLY, ProbeState::Healthy).restarts = None,
    ];
    for (index, hold) in holds.into_iter().enumerate() {
        for at in [1, 20] {
            let mut bench = readonly(EARLY);
            hold(bench.until(at));
            assert!(cordoned(bench.until(100)).is_empty(), "hold {index} at {at}");
        }
    }
}

#[test]
fn a_widespread_fault_cordons_nothing_even_if_it_leads_to_no_reboot() {
    let mut bench = Bench::new("faults: {Hot: {cordonAfter: 0s}}");
    ["a1", "a2", "a3", "b1"].into_iter().for_each(|node| bench.fire(node, "Hot"));
    assert!(cordoned(bench.until(100)).is_empty());
    bench.resolve("a2", "Hot");
    assert_eq!(cordoned(bench.until(101)), ["a1", "b1"]);
}

#[test]
fn a_persons_cordon_is_never_taken_over() {
    let mut bench = readonly(&format!("{EARLY}limits: {{cordonedNodes: true}}"));
    bench.node("a1").marks.holds.insert(Hold::Cordon);
    bench.until(100).resolve("a1", fault::READONLY);
    assert_eq!(cordoned(bench.until(200)), ["a1"]);
}

#[test]
fn a_person_who_takes_the_node_back_keeps_it() {
    let ways: [Edit; 3] = [
        |bench| bench.node("a1").marks.holds.clear(),
        |bench| bench.cancel("a1"),
        |bench| {
            bench.set_pause(Some(Pause::default()));
            bench.clean_up();
            assert_eq!(bench.marks("a1"), &Marks::default());
        },
    ];
    for take_back in ways {
        let mut bench = readonly(EARLY);
        take_back(bench.until(20));
        bench.until(1000);
        assert_eq!((bench.marks("a1"), bench.reboots.len()), (&Marks::default(), 0));
    }
}

#[test]
fn a_node_that_is_not_ready_is_left_to_its_repair() {
    let mut bench = readonly(EARLY);
    bench.node("a1").ready = false;
    assert!(cordoned(bench.until(179)).is_empty());
    assert_eq!(bench.until(180).marked(), ["a1"]);
}
