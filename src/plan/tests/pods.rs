//! Pods that come back, that belong to other pods, or that ask not to be disturbed.

use super::*;

#[test]
fn a_pod_that_lands_after_the_mark_is_not_chased_and_does_not_hold_the_drain() {
    let mut bench = readonly("");
    bench.pod("a1", "pinned-1");
    bench.until(185).pod("a1", "pinned-2").created_at = START + Period::seconds(185);
    assert_eq!(bench.until(600).evicted(), [(180, "pinned-1")]);
    assert_eq!(bench.reboots(), [(210, "a1")]);
}

#[test]
fn a_pod_that_lands_in_the_second_of_the_mark_is_evicted_only_if_it_was_there_first() {
    let mut bench = readonly("");
    let at_the_mark = START + Period::seconds(180);
    bench.poised_at(180).pod("a1", "before").created_at = at_the_mark;
    bench.settle();
    bench.pod("a1", "after").created_at = at_the_mark;
    assert_eq!(bench.until(600).evicted(), [(180, "before")]);
}

#[test]
fn a_pod_that_another_pod_owns_leaves_after_its_owner() {
    let mut bench = readonly("");
    bench.pod("a1", "disk").owner = Some("vm".into());
    bench.pod("a1", "vm");
    assert_eq!(bench.until(600).evicted(), [(180, "vm"), (210, "disk")]);
    assert_eq!(bench.reboots(), [(240, "a1")]);
}

#[test]
fn a_pod_stays_with_an_owner_that_stays_or_cannot_leave() {
    for (owner_stays, reboot_at, left) in
        [(true, 180, vec![]), (false, 780, vec!["its owner app/vm had not left", "budget db"])]
    {
        let mut bench = readonly("");
        bench.pod("a1", "disk").owner = Some("vm".into());
        bench.pod("a1", "vm").stays = owner_stays;
        bench.protected.insert("vm".into());
        assert_eq!(bench.until(900).reboots(), [(reboot_at, "a1")]);
        assert_eq!(bench.repair("a1").pods_left.iter().map(|pod| pod.reason.as_str()).collect::<Vec<_>>(), left);
        assert_eq!(bench.evicted(), []);
    }
}

#[test]
fn do_not_disrupt_holds_a_reboot_only_if_the_policy_names_it() {
    let blocking = "pools: {a: {reboot: {blockingPods: [{annotations: karpenter.sh/do-not-disrupt=true}]}}}";
    for (policy, value, held) in [("", "true", false), (blocking, "true", true), (blocking, "false", false)] {
        let mut bench = readonly(policy);
        bench.pod("a1", "job").annotations.insert("karpenter.sh/do-not-disrupt".into(), value.into());
        assert_eq!(bench.until(600).reason("a1"), held.then_some(Reason::BlockedByPod), "{policy} {value}");
    }
}
