use super::*;
use crate::model::fault::READONLY;

fn tolerate(pod: &mut Pod, [key, operator, value, effect]: [&str; 4], toleration_seconds: Option<i64>) {
    let (key, operator, value, effect) = (key.into(), operator.into(), value.into(), effect.into());
    pod.tolerations.push(Toleration { key, operator, value, effect, toleration_seconds });
}

fn effect<'a>(bench: &'a Bench, node: &str) -> Option<&'a str> {
    bench.marks(node).taints.iter().find(|taint| taint.key == TAINT).map(|taint| taint.effect.as_str())
}

#[test]
fn the_node_is_marked_before_any_pod_is_evicted() {
    let mut bench = readonly("");
    bench.pod("a1", "web");
    bench.until(179).now = START + Period::seconds(180);
    while bench.marked().is_empty() {
        plan(&bench.policy, &bench.store.snapshot, bench.now).effects.into_iter().for_each(|step| bench.take(step));
        assert!(bench.evicted.is_empty());
    }
    assert!(bench.marks("a1").holds.contains(&Hold::Cordon));
    assert_eq!((bench.marks("a1").state.as_deref(), effect(&bench, "a1")), (Some("repairing"), Some("NoSchedule")));
}

#[test]
fn pods_that_tolerate_the_taint_are_left_alone() {
    let mut bench = readonly("");
    bench.pod("a1", "plain");
    bench.pod("a1", "daemon").stays = true;
    tolerate(bench.pod("a1", "everything"), ["", "Exists", "", ""], None);
    tolerate(bench.pod("a1", "ours"), [TAINT, "", "", "NoExecute"], None);
    tolerate(bench.pod("a1", "for-a-minute"), [TAINT, "Exists", "", "NoExecute"], Some(60));
    tolerate(bench.pod("a1", "negative"), [TAINT, "Exists", "", "NoExecute"], Some(-1));
    tolerate(bench.pod("a1", "other-effect"), [TAINT, "Exists", "", "NoSchedule"], None);
    tolerate(bench.pod("a1", "other-value"), [TAINT, "Equal", "true", ""], None);
    tolerate(bench.pod("a1", "other-key"), ["gpu", "Exists", "", ""], None);
    tolerate(bench.pod("a1", "other-operator"), [TAINT, "Gt", "", ""], None);
    let at_once =
        ["plain", "negative", "other-effect", "other-value", "other-key", "other-operator"].map(|pod| (180, pod));
    assert_eq!(bench.until(400).evicted(), [&at_once[..], &[(240, "for-a-minute")]].concat());
    assert_eq!(bench.reboots(), [(270, "a1")]);
}

#[test]
fn taint_mode_leaves_the_deleting_to_kubernetes() {
    let mut bench = readonly("drain: {mode: taint}");
    bench.pod("a1", "web");
    assert_eq!(effect(bench.until(200), "a1"), Some("NoExecute"));
    bench.resolve("a1", READONLY);
    assert_eq!(effect(bench.until(201), "a1"), Some("NoSchedule"));
    assert!(bench.evicted.is_empty());
}

#[test]
fn the_drain_gets_the_longest_grace_period_within_ten_and_thirty_minutes() {
    for (grace, allowed) in [(0, 600), (600, 600), (601, 601), (1800, 1800), (1801, 1800)] {
        let mut bench = readonly("");
        bench.pod("a1", "db").grace = Period::seconds(grace);
        let staying = bench.pod("a1", "daemon");
        (staying.stays, staying.grace) = (true, Period::minutes(25));
        bench.protected.insert("db".into());
        assert_eq!(bench.until(2000).reboots(), [(180 + allowed, "a1")], "grace {grace}s");
        assert_eq!(bench.repair("a1").pods_left, [PodLeft { pod: "app/db".into(), reason: "budget db".into() }]);
    }
}

#[test]
fn a_drain_that_runs_out_of_time_can_fail_the_repair_instead() {
    let mut bench = readonly("drain: {onTimeout: fail}");
    bench.pod("a1", "db");
    bench.protected.insert("db".into());
    let message = "auto repair for read-only filesystem failed: node not drained in 10m0s; pods left: 1";
    assert_eq!(bench.until(2000).repair("a1").message, message);
    assert!(bench.reboots.is_empty());
}

#[test]
fn a_fault_that_clears_during_the_drain_cancels_the_repair_with_no_cooldown() {
    let mut bench = readonly("");
    bench.pod("a1", "db");
    bench.protected.insert("db".into());
    bench.until(200).resolve("a1", READONLY);
    bench.protected.clear();
    assert_eq!(bench.until(259).marked(), ["a1"]);
    assert_eq!(bench.until(260).repair("a1").phase, Phase::Cancelled);
    assert!(bench.evicted.is_empty() && *bench.marks("a1") == Marks::default());
    bench.fire("a1", READONLY);
    assert_eq!(bench.until(500).reboots(), [(470, "a1")]);
}

#[test]
fn a_fault_that_returns_during_the_drain_must_last_its_threshold_again() {
    let mut bench = readonly("");
    bench.pod("a1", "web");
    bench.until(190).resolve("a1", READONLY);
    bench.until(200).fire("a1", READONLY);
    assert_eq!(bench.until(500).reboots(), [(380, "a1")]);
}

#[test]
fn a_pod_that_arrives_just_before_the_mark_gets_its_grace_period_too() {
    let mut bench = draining("");
    bench.pod("a1", "late").grace = Period::minutes(20);
    assert_eq!(bench.until(2000).reboots(), [(180 + 1200, "a1")]);
    assert_eq!(bench.repair("a1").pods, ["app/db", "app/late"]);
}

#[test]
fn another_fault_takes_over_a_repair_only_if_it_has_had_its_restart() {
    let cases: [(&str, &str, Edit, usize); 5] = [
        ("", fault::KUBELET, |_| {}, 0),
        ("", fault::SYSTEMD, |_| {}, 1),
        ("restart: {enabled: false}", fault::KUBELET, |_| {}, 1),
        ("", fault::KUBELET, |bench| bench.store.health("a1").spec.faults[1].restart_skipped = true, 1),
        (
            "",
            fault::KUBELET,
            |bench| bench.probe("a1", fault::KUBELET, ProbeState::Faulty).restarts = Some(RestartProgress::Spent),
            1,
        ),
    ];
    for (index, (policy, other, edit, reboots)) in cases.into_iter().enumerate() {
        let mut bench = draining(policy);
        bench.fire("a1", other);
        edit(&mut bench);
        bench.resolve("a1", fault::READONLY);
        assert_eq!(bench.until(1000).reboots.len(), reboots, "case {index}");
    }
}
