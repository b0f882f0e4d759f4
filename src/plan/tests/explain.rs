//! What `explain` and `status` say, and that doing as they say works.

use strum::IntoEnumIterator;

use testkit::golden::assert_golden;

use super::*;
use crate::cli::status::{Explanation, Status};
use crate::model::fault::{CNI, KUBELET, READONLY};
use crate::plan::explain;

fn set_policy(bench: &mut Bench, more: &str) {
    bench.policy = Policy::parse(format!("{REBOOTS}{more}").as_bytes()).unwrap();
}

fn in_pool(bench: &mut Bench, settings: &str) {
    set_policy(bench, &format!("pools: {{a: {settings}}}"));
}

fn wait(bench: &mut Bench, seconds: u64) {
    bench.until(bench.seconds() + seconds);
}

fn default_policy(bench: &mut Bench) {
    set_policy(bench, "");
}

fn retry(bench: &mut Bench) {
    bench.store.health("a1").spec.retry = true;
}

/// Another node's repair is under way when `a1`'s fault begins.
fn after(bench: &mut Bench, other: &str) {
    bench.fire(other, READONLY);
    wait(bench, 200);
}

/// How `a1` comes to wait for the reason, and what its explanation says to do.
fn story(reason: Reason) -> (Edit, Edit) {
    match reason {
        Reason::BelowThreshold => {
            (|b| in_pool(b, "{faults: {ReadonlyFilesystemProblem: {rebootAfter: 5m}}}"), |b| wait(b, 100))
        }
        Reason::RestartPending => (
            |b| _ = b.probe("a1", KUBELET, ProbeState::Faulty),
            |b| b.store.health("a1").agent.as_mut().unwrap().probes[0].restarts = Some(RestartProgress::Spent),
        ),
        Reason::RestartsSpent => (|b| b.fire("a1", CNI), |b| set_policy(b, "faults: {CNIProblem: {rebootAfter: 3m}}")),
        Reason::RebootDisabled => {
            (|b| in_pool(b, "{reboot: {enabled: false}}"), |b| in_pool(b, "{reboot: {enabled: true}}"))
        }
        Reason::NoRebootMethod => (|b| in_pool(b, "{reboot: {methods: [agent]}}"), default_policy),
        Reason::Unconfirmed => (
            |b| set_policy(b, "alerts: {freshFor: 1s}\nfaults: {ReadonlyFilesystemProblem: {rebootAfter: 185s}}"),
            default_policy,
        ),
        Reason::Disputed => (
            |b| _ = b.probe("a1", READONLY, ProbeState::Healthy),
            |b| set_policy(b, "faults: {ReadonlyFilesystemProblem: {trustAlerts: true}}"),
        ),
        Reason::RepairFailed => (|b| b.reply = Some(Outcome::Refused), retry),
        Reason::PoolBusy => (|b| after(b, "a2"), |b| b.cure("a2", READONLY)),
        Reason::PoolBlocked => (
            |b| {
                b.reply = Some(Outcome::Refused);
                after(b, "a2");
            },
            |b| b.unblock("a"),
        ),
        Reason::Cooldown => (|b| b.store.health("a1").spec.cooldown_from = Some(START), retry),
        Reason::RebootLimitReached => (|b| b.store.health("a1").spec.disruptions = vec![START; 3], retry),
        Reason::ClusterBusy => (
            |b| {
                set_policy(b, "limits: {concurrentReboots: 1}");
                after(b, "b1");
            },
            default_policy,
        ),
        Reason::BreakerOpen => (
            |b| ["a2", "a3", "b1"].into_iter().for_each(|node| b.fire(node, READONLY)),
            |b| set_policy(b, "limits: {breaker: {nodes: 4}}"),
        ),
        Reason::BareMetal => {
            (|b| b.node("a1").ineligible = Some(Reason::BareMetal), |b| b.node("a1").ineligible = None)
        }
        Reason::Hypernode => {
            (|b| b.node("a1").ineligible = Some(Reason::Hypernode), |b| b.node("a1").ineligible = None)
        }
        Reason::Excluded => (|b| b.node("a1").ineligible = Some(Reason::Excluded), |b| b.node("a1").ineligible = None),
        Reason::ControlPlane => {
            (|b| b.make_control_plane(&["a1", "b1", "b2"]), |b| set_policy(b, "limits: {controlPlane: true}"))
        }
        Reason::Cordoned => {
            (|b| b.node("a1").marks.holds = [Hold::Cordon].into(), |b| b.node("a1").marks.holds.clear())
        }
        Reason::BlockedByPod => (
            |b| {
                in_pool(b, "{reboot: {blockingPods: [{namespace: app}]}}");
                b.pod("a1", "training");
            },
            |b| b.store.snapshot.pods.values_mut().for_each(Vec::clear),
        ),
        Reason::StartingUp => (|b| b.node("a1").created_at = START + Period::seconds(100), |b| wait(b, 80)),
        Reason::UnsupportedVersion => {
            (|b| b.store.snapshot.version = "v1.29.1".into(), |b| set_policy(b, "enforceMinVersion: false"))
        }
        Reason::OtherController => {
            (|b| b.node("a1").taken_by = Some("karpenter.sh/disrupted".into()), |b| b.node("a1").taken_by = None)
        }
        Reason::Paused => (
            |b| b.store.health("a1").spec.pause = Some(Box::new(Pause { by: "ada".into(), ..Pause::default() })),
            |b| b.store.health("a1").spec.pause = None,
        ),
        Reason::Silenced => (
            |b| {
                set_policy(b, "alerts: {alertmanagers: [{url: 'http://alertmanager.test'}]}");
                b.store.snapshot.alertmanager.get_or_insert_default().silenced.insert(("a1".into(), READONLY.into()));
            },
            |b| b.store.snapshot.alertmanager = None,
        ),
        Reason::OutsideWindow => {
            (|b| in_pool(b, "{reboot: {windows: [{from: '09:00', to: '10:00'}]}}"), |b| wait(b, 3400))
        }
        Reason::AwaitingApproval => {
            (|b| in_pool(b, "{reboot: {approval: true}}"), |b| b.store.health("a1").spec.approved_at = Some(b.now))
        }
        Reason::DryRun => (|b| set_policy(b, "dryRun: true"), default_policy),
    }
}

#[test]
fn each_reasons_explanation_leads_to_the_action_that_ends_the_wait() {
    let mut said = String::new();
    for reason in Reason::iter() {
        let ((cause, act), mut bench) = (story(reason), Bench::rebooting(""));
        cause(&mut bench);
        if bench.settle().findings.faults.iter().all(|fault| fault.node != "a1") {
            bench.fire("a1", READONLY);
        }
        wait(&mut bench, 200);
        let (policy, snapshot) = (&bench.policy, &bench.store.snapshot);
        let faults = explain::faults(policy, snapshot, &Index::of(snapshot), bench.now);
        let fault = faults.iter().find(|fault| fault.node == "a1").unwrap();
        assert_eq!(fault.reason, Some(reason));
        said += &format!("{reason}: {}\n", fault.message);

        let reboots = |bench: &Bench| bench.reboots.iter().filter(|(_, node)| node == "a1").count();
        let before = reboots(&bench);
        act(&mut bench);
        wait(&mut bench, 301);
        assert_eq!(reboots(&bench), before + 1, "{reason}");
    }
    assert_golden("reasons.txt", &said);
}

fn records(bench: &Bench) -> Vec<NodeRepair> {
    let record = |(name, spec, status): &(RepairId, NodeRepairSpec, RepairStatus)| NodeRepair {
        status: Some(status.clone()),
        ..NodeRepair::new(name, spec.clone())
    };
    bench.store.records.iter().map(record).collect()
}

#[test]
fn a_repair_is_explained_at_each_of_its_stages() {
    let (mut bench, mut said) = (Bench::rebooting(""), String::new());
    ["a2", "a3", "b1", "b2"].into_iter().for_each(|node| bench.store.force_delete(&Key::Node(node.into())));
    bench.fire("a1", KUBELET);
    bench.pod("a1", "db");
    bench.protected.insert("db".into());
    let stages: [(u64, Edit); 7] = [
        (20, |_| {}),
        (200, |_| {}),
        (800, |bench| bench.boot("a1")),
        (900, |_| {}),
        (2000, |bench| bench.resolve("a1", KUBELET)),
        (2100, |bench| bench.store.force_delete(&Key::Node("a1".into()))),
        (9000, |_| {}),
    ];
    for (seconds, then) in stages {
        bench.until(seconds);
        let explanation =
            Explanation::new("a1", &bench.policy, &bench.store.snapshot, records(&bench), Vec::new(), bench.now);
        said += &format!("=== after {seconds}s\n{explanation}\n");
        then(&mut bench);
    }
    assert_golden("explain.txt", &said);
}

#[test]
fn the_status_fits_one_screen_and_has_everything_as_json() {
    let mut bench = failed("limits: {breaker: {percent: 100}, failuresPerPoolPerDay: 1}");
    bench.fire("a2", READONLY);
    bench.fire("b1", READONLY);
    bench.store.health("b2").spec.pause =
        Some(Box::new(Pause { by: "ada".into(), reason: "new disk".into(), ..Pause::default() }));
    let status = |bench: &Bench| {
        let (policy, snapshot) = (&bench.policy, &bench.store.snapshot);
        Status::new(policy, snapshot, &Index::of(snapshot), records(bench), Vec::new(), bench.now)
    };
    let small = status(bench.until(1300));
    assert_golden("status.txt", &small.to_string());
    assert_golden("status.json", &format!("{}\n", serde_json::to_string_pretty(&small).unwrap()));

    for node in ('c'..='z').map(|pool| format!("{pool}1")) {
        bench.join(&node);
        bench.fire(&node, CNI);
    }
    let large = status(bench.until(1400));
    assert!(large.faults.len() == 27 && large.to_string().lines().count() <= 42, "{large}");
}

#[test]
fn a_clean_up_undoes_a_repair_in_any_phase_and_leaves_the_others_alone() {
    let phases: [fn() -> Bench; 4] = [
        || draining(""),
        || failed(""),
        || {
            let mut bench = readonly("");
            bench.until(200);
            bench
        },
        || {
            let mut bench = draining("");
            bench.store.force_delete(&Key::Health("a1".into()));
            bench
        },
    ];
    for (index, phase) in phases.into_iter().enumerate() {
        let mut bench = phase();
        bench.node("b1").marks.repair = Some("another".into());
        for _ in 0..10 {
            let writes = clean_up(&bench.policy, &bench.store.snapshot, bench.now, Some("a1"), "ada");
            writes.into_iter().for_each(|write| bench.take(Effect::Write(Box::new(write))));
        }
        let snapshot = &bench.store.snapshot;
        assert_eq!(clean_up(&bench.policy, snapshot, bench.now, Some("a1"), "ada"), []);
        assert_eq!((bench.marks("a1"), &bench.spec("a1").repair), (&Marks::default(), &None), "case {index}");
        assert!(
            snapshot.pool("a").is_some_and(|pool| !pool.in_use() && pool.blocks.is_empty())
                && !snapshot.cluster().unwrap().in_use()
        );
        assert!(bench.repair("a1").ended_at.is_some() && bench.marks("b1").repair.is_some());
        assert_eq!(bench.spec("a1").cooldown_from.is_some(), index > 0, "case {index}");
    }
}
