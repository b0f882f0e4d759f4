use super::*;
use crate::model::fault::{CNI, KUBELET, READONLY};

#[test]
fn a_failed_repair_is_not_tried_again() {
    let mut bench = failed("");
    assert_eq!(bench.until(3 * 86_400).reboots(), [(180, "a1")]);
    assert_eq!(bench.reason("a1"), Some(Reason::RepairFailed));
}

#[test]
fn retry_allows_exactly_one_more() {
    let mut bench = failed("");
    bench.store.health("a1").spec.retry = true;
    assert_eq!(bench.until(86_400).reboots(), [(180, "a1"), (1080, "a1")]);
}

#[test]
fn a_failed_repair_blocks_its_pool_and_no_other_and_restarts_go_on() {
    let mut bench = failed("");
    [("a2", READONLY), ("b1", READONLY), ("a3", CNI)].into_iter().for_each(|(node, fault)| bench.fire(node, fault));
    assert_eq!(bench.until(86_400).reboots(), [(180, "a1"), (1260, "b1")]);
    assert_eq!(bench.reason("a2"), Some(Reason::PoolBlocked));
    assert_eq!(bench.records("a3", Action::Restart).len(), 1);
}

#[test]
fn the_block_ends_with_a_recovery_a_deletion_or_an_unblock() {
    let fixes: [(Edit, u64, &[&str]); 3] = [
        (|bench| bench.resolve("a1", READONLY), 2300, &["a2"]),
        (|bench| bench.store.force_delete(&Key::Node("a1".into())), 2000, &["a2"]),
        (|bench| bench.unblock("a"), 2000, &["a1", "a2"]),
    ];
    for (fix, at, marked) in fixes {
        let mut bench = failed("");
        bench.fire("a2", READONLY);
        fix(bench.until(2000));
        assert_eq!(bench.until(2400).reboots()[1..], [(at, "a2")]);
        assert_eq!((bench.marked().as_slice(), bench.repair("a1").phase), (marked, Phase::Failed));
    }
}

#[test]
fn time_alone_never_ends_the_block_even_if_the_alert_goes_unheard() {
    let mut bench = failed("");
    bench.firing.clear();
    bench.fire("a2", READONLY);
    assert_eq!(bench.until(2 * 86_400).reason("a2"), Some(Reason::PoolBlocked));
}

#[test]
fn a_pool_repairs_one_node_at_a_time_oldest_fault_first() {
    let mut bench = Bench::rebooting("limits: {breaker: {nodes: 9}}");
    for (at, node) in [(0, "a3"), (1, "a2"), (2, "a1"), (3, "b1")] {
        bench.until(at).fire(node, READONLY);
    }
    assert_eq!(bench.until(240).marked(), ["a3", "b1"]);
    assert_eq!(bench.reason("a2"), Some(Reason::PoolBusy));
    bench.cure("a3", READONLY);
    assert_eq!(bench.until(600).reboots(), [(180, "a3"), (183, "b1"), (540, "a2")]);
    assert_eq!(bench.marked(), ["a2", "b1"]);
}

#[test]
fn a_repair_keeps_the_pool_that_it_began_in() {
    let mut bench = readonly("");
    bench.until(200).node("a1").pool = "b".into();
    bench.fire("a2", READONLY);
    assert_eq!(bench.until(600).reason("a2"), Some(Reason::PoolBusy));
}

#[test]
fn a_node_is_not_rebooted_again_for_two_hours_but_is_restarted() {
    let mut bench = readonly("");
    bench.until(240).cure("a1", READONLY);
    bench.until(600).fire("a1", KUBELET);
    assert_eq!(bench.until(540 + 7199).reason("a1"), Some(Reason::Cooldown));
    assert_eq!(bench.records("a1", Action::Restart).len(), 1);
    assert_eq!(bench.until(8000).reboots(), [(180, "a1"), (540 + 7200, "a1")]);
}

#[test]
fn bare_metal_and_hypernodes_are_tracked_and_never_healed() {
    for reason in [Reason::BareMetal, Reason::Hypernode, Reason::Excluded] {
        let mut bench = Bench::rebooting("");
        bench.node("a1").ineligible = Some(reason);
        bench.fire("a1", KUBELET);
        assert_eq!(bench.until(3600).reason("a1"), Some(reason));
        assert!(bench.store.records.is_empty() && bench.marked().is_empty());
    }
}

#[test]
fn reboots_wait_below_the_least_version() {
    let enough = "v1.30.0 v1.30.2-eks-1552ad0 v1.31.0+k3s1 v1.30.1-rc.0 v1.30.14-r100 v1.30.15-r0 v1.31.14-r60 v1.31.14-r100 \
                  v1.32.13-r30 v1.33.12-r10 v1.34.8-r10 v1.35.5-r10 v1.36.2-r0 v1.37.0-r0 v2.0.0 custom";
    let too_old = "v1.29.99 v1.9.0 v1.25.5-r20-25.1.31.1 v1.30.4-r0-30.0.12.3 v1.30.14-r99 v1.31.14-r59 v1.32.13-r29 \
                   v1.33.12-r9 v1.34.8-r9 v1.35.5-r9 v1.36.1-r100";
    let unenforced = "enforceMinVersion: false";
    for (versions, policy, want) in
        [(enough, "", None), (too_old, "", Some(Reason::UnsupportedVersion)), (too_old, unenforced, None)]
    {
        for version in versions.split(' ') {
            let mut bench = readonly(policy);
            bench.store.snapshot.version = version.into();
            assert_eq!(bench.until(200).reason("a1"), want, "{version}");
        }
    }
}

#[test]
fn nothing_is_written_for_an_idle_cluster_or_for_repeats_within_ten_minutes() {
    let mut bench = Bench::new("");
    let writes = bench.until(1).writes;
    assert_eq!((bench.until(86_400).writes, bench.settle().wake_at), (writes, None));
    bench.fire("a1", READONLY);
    let writes = bench.until(86_400 + 180).writes;
    assert_eq!(bench.until(86_400 + 599).writes, writes);
    assert_eq!(bench.until(86_400 + 600).writes, writes + 1);
}
