use serde_json::{Value, json};

use super::*;
use crate::model::fault::{KUBELET, READONLY};
use crate::signals::silence::active_silences;

#[test]
fn a_cordoned_node_waits_or_is_healed_and_stays_cordoned() {
    let cordoned = Marks { holds: [Hold::Cordon].into(), ..Marks::default() };
    for (policy, reason) in [("", Some(Reason::Cordoned)), ("limits: {cordonedNodes: true}", None)] {
        let mut bench = readonly(policy);
        bench.node("a1").marks = cordoned.clone();
        assert_eq!((bench.until(240).reason("a1"), bench.reboots.len()), (reason, reason.is_none().into()));
        bench.cure("a1", READONLY);
        assert_eq!(bench.until(600).marks("a1"), &cordoned);
    }
}

#[test]
fn undoing_a_mark_by_hand_cancels_the_repair_and_pauses_the_fault_until_it_ends() {
    let edits: [Edit; 2] =
        [|bench| _ = bench.node("a1").marks.holds.remove(&Hold::Cordon), |bench| bench.node("a1").marks.taints.clear()];
    for edit in edits {
        let mut bench = draining("");
        edit(&mut bench);
        assert_eq!(bench.until(5000).repair("a1").phase, Phase::Cancelled);
        assert_eq!((bench.reason("a1"), bench.marks("a1")), (Some(Reason::Paused), &Marks::default()));
        bench.resolve("a1", READONLY);
        bench.until(5001).fire("a1", READONLY);
        assert_eq!(bench.until(5181).marked(), ["a1"]);
    }
}

#[test]
fn a_taint_added_between_the_plan_and_the_write_is_kept() {
    let mut bench = readonly("");
    let foreign = Taint { key: "other".into(), effect: "NoSchedule".into(), ..Taint::default() };
    bench.poised_at(180);
    while bench.marked().is_empty() {
        for step in plan(&bench.policy, &bench.store.snapshot, bench.now).effects {
            if matches!(&step, Effect::Write(write) if matches!(write.key, Key::Node(_)))
                && bench.marks("a1").taints.is_empty()
            {
                bench.node("a1").marks.taints.push(foreign.clone());
            }
            bench.take(step);
        }
    }
    assert_eq!(bench.marks("a1").taints.iter().map(|taint| taint.key.as_str()).collect::<Vec<_>>(), ["other", TAINT]);
}

#[test]
fn autoscalers_are_kept_away_until_the_repair_ends_even_if_it_fails() {
    assert_eq!(draining("").marks("a1").holds, [Hold::Cordon, Hold::ClusterAutoscaler, Hold::Karpenter].into());
    assert_eq!(failed("").marks("a1").holds, [Hold::Cordon].into());
}

#[test]
fn another_controller_a_pause_or_the_policy_calls_off_a_drain_and_holds_the_fault() {
    let edits: [(Edit, Reason); 7] = [
        (|bench| bench.node("a1").taken_by = Some("kured".into()), Reason::OtherController),
        (|bench| bench.node("a1").ineligible = Some(Reason::Excluded), Reason::Excluded),
        (|bench| bench.store.health("a1").spec.pause = Some(Box::default()), Reason::Paused),
        (|bench| bench.store.snapshot.pools.get_mut("a").unwrap().value.pause = Some(Pause::default()), Reason::Paused),
        (
            |bench| bench.store.snapshot.clusters.get_mut(CLUSTER).unwrap().value.pause = Some(Pause::default()),
            Reason::Paused,
        ),
        (|bench| bench.policy.base.reboot.enabled = false, Reason::RebootDisabled),
        (|bench| bench.policy.base.dry_run = true, Reason::DryRun),
    ];
    for (edit, reason) in edits {
        let mut bench = draining("");
        edit(&mut bench);
        assert_eq!(bench.until(5000).reason("a1"), Some(reason));
        assert_eq!(bench.records("a1", Action::Reboot)[0].phase, Phase::Cancelled);
        assert!(bench.reboots.is_empty() && *bench.marks("a1") == Marks::default());
    }
}

#[test]
fn a_pause_with_an_end_lifts_by_itself() {
    let mut bench = readonly("");
    bench.store.health("a1").spec.pause =
        Some(Box::new(Pause { until: Some(START + Period::seconds(1000)), ..Pause::default() }));
    assert_eq!(bench.until(1100).reboots(), [(1000, "a1")]);
}

#[test]
fn an_approval_covers_one_repair_of_a_fault_that_was_open_when_it_was_given() {
    let mut bench = readonly("pools: {a: {reboot: {approval: true}}}");
    bench.store.health("a1").spec.approved_at = Some(START - Period::seconds(1));
    assert_eq!(bench.until(500).reason("a1"), Some(Reason::AwaitingApproval));
    bench.store.health("a1").spec.approved_at = Some(bench.now);
    assert_eq!(bench.until(600).reboots(), [(500, "a1")]);
    assert_eq!(bench.spec("a1").approved_at, None);
}

#[test]
fn deleting_any_object_in_mid_repair_starts_no_second_node_and_strands_none() {
    for force in [false, true] {
        for kind in 0..4 {
            let mut bench = readonly("");
            bench.fire("a2", READONLY);
            let record = Key::Record(bench.until(200).spec("a1").repair.as_ref().unwrap().id.clone());
            let key = [record, Key::Pool("a".into()), Key::Cluster, Key::Health("a1".into())][kind].clone();
            if force {
                bench.store.force_delete(&key)
            } else {
                bench.store.change(&key, Change::Delete)
            }
            assert_eq!(bench.until(300).marked(), ["a1"], "{key:?}");
            assert!(bench.store.snapshot.version_of(&key).is_some(), "{key:?}");
            bench.cure("a1", READONLY);
            assert_eq!(bench.until(700).reboots(), [(180, "a1"), (600, "a2")], "{key:?}");
            assert_eq!(bench.marks("a1"), &Marks::default(), "{key:?}");
        }
    }
}

#[test]
fn a_silence_holds_a_fault_whichever_source_reports_it_and_so_does_not_knowing() {
    let matcher =
        |name: &str, value: &str, equal: bool| json!({"name": name, "value": value, "isRegex": true, "isEqual": equal});
    let silence = |matchers: Vec<Value>| {
        let listed = json!([{"status": {"state": "active"}, "matchers": matchers}]).to_string();
        AlertmanagerView { silences: active_silences(listed.as_bytes()).unwrap(), ..AlertmanagerView::default() }
    };
    for (view, held) in [
        (silence(vec![matcher("node", "^a1$", true), matcher("alertname", "^Kubelet.*$", true)]), true),
        (silence(vec![matcher("node", "^a1$", true), matcher("fault", "^KubeletProblem$", false)]), false),
        (silence(vec![matcher("nodemend", "^fault$", true)]), true),
        (silence(vec![matcher("instance", "^a1$", true)]), false),
        (silence(vec![matcher("team", "^a1$", true)]), false),
        (silence(vec![matcher("team", "^db$", true)]), false),
        (AlertmanagerView { silenced: [("a1".into(), KUBELET.into())].into(), ..AlertmanagerView::default() }, true),
        (AlertmanagerView { error: Some("refused".into()), ..AlertmanagerView::default() }, true),
    ] {
        let mut bench = Bench::rebooting("alerts: {alertmanagers: [{url: 'http://alertmanager.test'}]}");
        bench.store.snapshot.alertmanager = Some(view);
        bench.probe("a1", KUBELET, ProbeState::Faulty).restarts = Some(RestartProgress::Spent);
        assert_eq!(bench.until(599).reason("a1"), held.then_some(Reason::Silenced));
        bench.store.snapshot.alertmanager = None;
        assert_eq!(bench.until(610).reboots.len(), 1);
    }
}

/// Found by the simulation.
#[test]
fn a_node_health_that_is_deleted_in_mid_repair_stays_until_the_failure_is_on_record_and_counted() {
    let mut bench = readonly("");
    bench.until(200).boot("a1");
    bench.store.change(&Key::Health("a1".into()), Change::Delete);
    bench.poised_at(1080);
    while bench.store.snapshot.healths.contains_key("a1") {
        bench.one_pass();
    }
    assert_eq!(bench.repair("a1").phase, Phase::Failed);
    assert_eq!(bench.store.snapshot.pool("a").unwrap().failures.len(), 1);
    assert_eq!(bench.marks("a1").state.as_deref(), Some("failed"));
}

/// Found by the simulation.
#[test]
fn a_taint_that_is_called_off_before_it_is_seen_still_counts_towards_the_daily_limit() {
    let mut bench = readonly("drain: {mode: taint}");
    bench.pod("a1", "web");
    bench.poised_at(180);
    while bench.marked().is_empty() {
        bench.one_pass();
    }
    bench.store.health("a1").spec.pause = Some(Box::default());
    assert_eq!(bench.until(181).repair("a1").phase, Phase::Cancelled);
    assert_eq!(bench.spec("a1").disruptions.len(), 1);
}

#[test]
fn alertmanager_is_asked_every_ten_seconds_while_a_fault_is_open_and_an_old_answer_allows_no_reboot() {
    let asks = |bench: &Bench| {
        plan(&bench.policy, &bench.store.snapshot, bench.now).effects.contains(&Effect::AskAlertmanager)
    };
    assert!(!asks(&readonly("")));
    let mut bench = readonly("alerts: {alertmanagers: [{url: 'http://alertmanager.test'}]}");
    assert!(asks(&bench) && !asks(bench.poised_at(9)) && asks(bench.poised_at(10)));
    bench.poised_at(180);
    for (age, claims) in [(20, false), (19, true)] {
        bench.store.snapshot.alertmanager.as_mut().unwrap().at = bench.now - Period::seconds(age);
        let steps = plan(&bench.policy, &bench.store.snapshot, bench.now).effects;
        assert_eq!(
            steps.iter().any(|step| step.serial_key() == SerialKey::Object(Key::Pool("a".into()))),
            claims,
            "{age}s"
        );
    }
}

#[test]
fn a_silence_stands_while_alertmanager_is_away_and_ends_when_it_is_no_longer_asked() {
    let mut bench = readonly("alerts: {alertmanagers: [{url: 'http://alertmanager.test'}]}");
    bench.store.snapshot.alertmanager.get_or_insert_default().silenced.insert(("a1".into(), READONLY.into()));
    bench.store.snapshot.leading_since = START;
    bench.until(200).store.snapshot.alertmanager =
        Some(AlertmanagerView { error: Some("away".into()), is_partial: true, ..Default::default() });
    assert!(bench.until(210).spec("a1").faults[0].silenced);
    bench.policy.alerts.alertmanagers.clear();
    assert_eq!(bench.until(220).reboots(), [(210, "a1")]);
}

#[test]
fn a_silence_on_one_fault_does_not_hold_the_restart_for_another() {
    let mut bench = readonly("alerts: {alertmanagers: [{url: 'http://alertmanager.test'}]}");
    bench.silence("a1", READONLY);
    bench.fire("a1", KUBELET);
    assert_eq!(bench.until(100).records("a1", Action::Restart).len(), 1);
}

#[test]
fn a_silence_holds_the_retry_of_a_repair_whose_alert_has_resolved() {
    let mut bench = failed("alerts: {alertmanagers: [{url: 'http://alertmanager.test'}]}");
    bench.resolve("a1", READONLY);
    bench.silence("a1", READONLY);
    bench.store.health("a1").spec.retry = true;
    assert_eq!(bench.until(1200).reboots.len(), 1);
    bench.lift_silences();
    assert_eq!(bench.until(1220).reboots.len(), 2);
}
