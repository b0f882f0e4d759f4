//! What is written for people to read, and what is not written at all.

use super::*;
use crate::model::fault::{CNI, KUBELET, READONLY};

#[test]
fn a_repair_is_told_step_by_step_and_a_wait_once() {
    let mut bench = readonly("");
    bench.fire("a2", READONLY);
    bench.pod("a1", "web");
    assert_eq!(bench.until(100).message("a1"), "", "a message would cost each fault one more write");
    assert_eq!(bench.until(190).repair("a1").message, "evicting pods");
    assert_eq!(bench.until(220).repair("a1").message, "waiting for a new boot ID (webhook: its reply)");
    bench.until(240).cure("a1", READONLY);
    let told: Vec<_> =
        bench.until(539).events.iter().map(|e| format!("{} {}: {}", e.node, e.reason, e.message)).collect();
    let busy = "a2 Waiting: ReadonlyFilesystemProblem is waiting: PoolBusy: a1 is being repaired, and a pool repairs one node at a time; see `nodemend explain a1`";
    let steps = [
        "a1 Marked: marked for repair of ReadonlyFilesystemProblem; pods to evict: 1",
        "a1 Drained: the node is drained",
        "a1 RebootOrdered: reboot ordered through webhook",
        "a1 Rebooted: the node has a new boot ID; verifying",
    ];
    assert_eq!(told, [&[busy][..], &steps].concat());
    let record = bench.until(540).repair("a1");
    assert_eq!(record.message, "the node has recovered (inferred: no alert for 5m0s)");
    assert_eq!((record.fault_since, record.started_at), (START, START + Period::seconds(180)));
    assert_eq!(record.pods, ["app/web"]);
}

#[test]
fn a_repair_begins_with_its_deadline_its_pods_and_a_message() {
    let mut bench = readonly("");
    bench.pod("a1", "web");
    bench.poised_at(180);
    while bench.spec("a1").repair.is_none() {
        bench.one_pass();
    }
    assert_eq!(bench.spec("a1").sequence, 1, "its name is used up");
    let repair = bench.spec("a1").repair.as_ref().unwrap();
    assert_eq!(
        (repair.drain_deadline, repair.status.message.as_str()),
        (START + Period::seconds(780), "marking the node")
    );
    assert_eq!((repair.status.pods.len(), repair.marks.node_version), (1, bench.store.snapshot.nodes["a1"].version));
}

#[test]
fn the_record_says_why_each_pod_was_left() {
    let mut bench = readonly("drain: {mode: taint}");
    bench.pod("a1", "plain");
    bench.pod("a1", "patient").tolerations =
        vec![Toleration { operator: "Exists".into(), toleration_seconds: Some(9000), ..Toleration::default() }];
    let left: Vec<_> = bench.until(800).repair("a1").pods_left.iter().map(|left| left.reason.clone()).collect();
    assert_eq!(left, ["not evicted in time", "it still tolerates the taint"]);
}

#[test]
fn an_action_that_is_not_taken_is_recorded_with_its_times_and_evidence() {
    for (policy, step) in [("", "RestartSkipped"), ("dryRun: true", "DryRun")] {
        let mut bench = Bench::new(policy);
        bench.fire("a1", CNI);
        let due = START + Period::seconds(50);
        bench.until(100);
        let [record] = bench.records("a1", Action::Restart)[..] else { panic!("one record") };
        assert_eq!((record.fault_since, record.started_at, record.ended_at), (START, due, Some(due)));
        assert_eq!((record.steps[0].name.to_string().as_str(), &record.steps[0].message), (step, &record.message));
        assert_eq!(record.evidence, ["CNIProblem: alert CNIProblem"]);
        assert!(record.message.contains("agent") && bench.events[0].reason.to_string() == step, "{record:?}");
    }
}

#[test]
fn an_agents_restart_is_recorded_as_it_is_reported_and_not_again_once_it_is_pruned() {
    let mut bench = Bench::new("history: {keep: 1h}");
    bench.probe("a1", KUBELET, ProbeState::Healthy);
    let (since, at) = (START - Period::seconds(50), START - Period::seconds(1));
    let restart = |id, fault: &str, phase, ended_at| RestartReport {
        id,
        fault: fault.into(),
        fault_since: since,
        at,
        ended_at,
        phase,
        message: "its account".into(),
        evidence: Vec::new(),
    };
    let report = bench.store.health("a1").agent.as_mut().unwrap();
    report.restarts = vec![
        restart(1, KUBELET, Phase::Skipped, Some(START)),
        restart(2, "NoSuchFault", Phase::Failed, Some(START)),
        restart(3, KUBELET, Phase::Failed, Some(START)),
    ];
    let [skipped, failed] = bench.until(1).records("a1", Action::Restart)[..] else { panic!("two records") };
    let steps = |record: &RepairStatus| {
        record.steps.iter().map(|step| format!("{}: {}", step.name, step.message)).collect::<Vec<_>>()
    };
    assert_eq!(steps(skipped), ["RestartSkipped: its account"]);
    assert_eq!(steps(failed), ["Restarted: the agent began a restart", "RestartFailed: its account"]);
    assert_eq!((failed.fault_since, failed.started_at, failed.message.as_str()), (since, at, "its account"));
    assert_eq!(failed.ended_at, Some(START));
    bench.fire("a1", CNI);
    assert!(bench.until(3601).store.snapshot.records.is_empty());
}

#[test]
fn a_record_that_never_ended_is_pruned_unless_its_repair_still_holds_the_node() {
    let mut bench = failed("history: {keep: 1h}");
    let status = RepairStatus { started_at: bench.now, ..RepairStatus::default() };
    bench.store.change(&Key::Record("unended".into()), Change::Record(NodeRepairSpec::default(), status));
    assert_eq!(bench.until(1080 + 3599).store.snapshot.records.len(), 2);
    bench.until(1080 + 3600);
    assert!(bench.store.snapshot.records.keys().eq([&bench.spec("a1").repair.as_ref().unwrap().id]));
}

#[test]
fn a_node_that_is_well_costs_no_write_and_its_pool_is_counted() {
    let mut bench = Bench::new("nodeConditions: {enabled: true}");
    bench.probe("a1", KUBELET, ProbeState::Healthy);
    bench.boot("a1");
    bench.settle();
    let pools = [("a".into(), 3), ("b".into(), 2)].into();
    assert_eq!(Index::of(&bench.store.snapshot), Index { pools, ..Index::default() });
    assert_eq!((bench.store.snapshot.healths.len(), bench.spec("a1").booted_at), (1, None));
    bench.store.health("a1").spec.retry = true;
    assert!(!bench.until(1).spec("a1").retry, "it would apply to a fault that is yet to come");
}

#[test]
fn a_pool_with_no_nodes_is_forgotten_once_it_holds_nothing() {
    let failure = Failure { node: "b1".into(), repair: "gone".into(), fault: READONLY.into(), at: START };
    let pause = |until| Some(Pause { until, ..Pause::default() });
    let blank = || RepairPoolSpec { pool: "old".into(), ..RepairPoolSpec::default() };
    for (spec, kept_for) in [
        (blank(), 0),
        (RepairPoolSpec { failures: vec![failure], ..blank() }, 86_400),
        (RepairPoolSpec { pause: pause(Some(START + Period::seconds(60))), ..blank() }, 60),
        (RepairPoolSpec { pause: pause(None), ..blank() }, u64::MAX),
    ] {
        let mut bench = Bench::new("");
        bench.store.change(&Key::Pool("old".into()), Change::Pool(spec));
        for seconds in [0, 59, 60, 86_399, 86_400] {
            assert_eq!(bench.until(seconds).store.snapshot.pool("old").is_some(), seconds < kept_for, "{kept_for}");
        }
    }
}

#[test]
fn an_excluded_node_names_its_label_and_a_fault_with_restarts_left_says_so() {
    let mut bench = Bench::new("");
    bench.node("a1").ineligible = Some(Reason::Excluded);
    bench.fire("a1", READONLY);
    bench.probe("a2", KUBELET, ProbeState::Faulty).restarts = Some(RestartProgress::Unhealed);
    bench.probe("a3", KUBELET, ProbeState::Faulty).restarts = Some(RestartProgress::Spent);
    assert!(bench.until(200).message("a1").contains(EXCLUDE_LABEL));
    assert_eq!(
        ["a2", "a3"].map(|node| bench.reason(node)),
        [Some(Reason::RestartPending), Some(Reason::RebootDisabled)]
    );
}

#[test]
fn a_new_object_names_its_pool_and_keeps_the_time_of_its_nodes_boot() {
    let mut bench = Bench::new("");
    bench.boot("a1");
    let spec = NodeHealthSpec::blank(bench.node("a1"));
    assert_eq!((spec.pool.as_str(), spec.booted_at), ("a", Some(START)));
    assert_eq!(bench.until(1).store.snapshot.pool("a").unwrap().pool, "a");
}
