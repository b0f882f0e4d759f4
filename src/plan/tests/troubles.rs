//! Objects that cannot be read, writes that are refused, and an Alertmanager that stays away.

use super::*;
use crate::model::fault::{KUBELET, READONLY};

#[test]
fn a_node_that_cannot_be_read_is_left_alone_and_keeps_its_slot() {
    for key in [Key::Node("a1".into()), Key::Health("a1".into())] {
        let mut bench = draining("");
        bench.firing.clear();
        let snapshot = &mut bench.store.snapshot;
        let node = matches!(key, Key::Node(_)).then(|| snapshot.nodes.remove("a1").unwrap());
        let health = matches!(key, Key::Health(_)).then(|| snapshot.healths.remove("a1").unwrap());
        snapshot.unreadable.insert(key, "nonsense".into());
        bench.fire("a2", READONLY);
        bench.fire("b1", READONLY);
        assert_eq!(bench.until(500).reboots(), [(380, "b1")]);
        assert_eq!((bench.reason("a2"), bench.repair("a1").phase), (Some(Reason::PoolBusy), Phase::Draining));

        let snapshot = &mut bench.store.snapshot;
        snapshot.unreadable.clear();
        snapshot.nodes.extend(node.map(|node| ("a1".into(), node)));
        snapshot.healths.extend(health.map(|health| ("a1".into(), health)));
        bench.notify("a1", READONLY, START, Some(bench.now));
        assert_eq!(bench.until(700).repair("a1").phase, Phase::Cancelled);
    }
}

#[test]
fn a_control_plane_node_waits_while_a_peer_may_be_hidden_by_an_unreadable_object() {
    let records = Key::Record("old".into());
    for (key, waits) in [
        (Key::Node("odd".into()), true),
        (Key::Health("a2".into()), true),
        (Key::Health("b2".into()), false),
        (records, false),
    ] {
        let mut bench = readonly("limits: {controlPlane: true}");
        bench.make_control_plane(&["a1", "a2", "a3"]);
        bench.store.snapshot.unreadable.insert(key, "nonsense".into());
        assert_eq!(bench.until(300).reboots().is_empty(), waits);
    }
}

#[test]
fn a_repair_whose_mark_is_always_refused_ends_at_its_deadline() {
    let mut bench = readonly("");
    bench.poised_at(180);
    for seconds in (180..4200).step_by(30) {
        bench.now = START + Period::seconds(seconds);
        bench.repeat_alerts();
        for _ in 0..10 {
            let is_mark = |effect: &Effect| matches!(effect, Effect::Write(write) if matches!(&write.change, Change::Marks { to, .. } if to.has_taint()));
            let effects = plan(&bench.policy, &bench.store.snapshot, bench.now).effects;
            effects.into_iter().filter(|effect| !is_mark(effect)).for_each(|effect| bench.take(effect));
        }
    }
    let first = bench.records("a1", Action::Reboot)[0];
    assert_eq!((first.phase, first.ended_at), (Phase::Cancelled, Some(START + Period::seconds(180 + 3900))));
    assert_eq!((bench.reboots.len(), bench.marks("a1").has_taint()), (0, false));
}

#[test]
fn a_reboot_waits_for_an_alertmanager_for_ten_minutes_and_no_longer() {
    let mut bench = readonly("alerts: {alertmanagers: [{url: 'http://alertmanager.test'}]}");
    bench.store.snapshot.alertmanager = Some(AlertmanagerView { error: Some("refused".into()), ..Default::default() });
    assert_eq!(bench.until(599).reason("a1"), Some(Reason::Silenced));
    assert_eq!(bench.until(700).reboots(), [(600, "a1")]);
}

#[test]
fn a_restart_that_its_agent_never_finished_ends_once_when_it_is_older_than_the_history() {
    let mut bench = Bench::new("history: {keep: 1h}");
    bench.probe("a1", KUBELET, ProbeState::Healthy);
    bench.store.health("a1").agent.as_mut().unwrap().restarts = vec![RestartReport {
        id: 1,
        fault: KUBELET.into(),
        fault_since: START,
        at: START,
        ended_at: None,
        phase: Phase::Verifying,
        message: "restarted".into(),
        evidence: Vec::new(),
    }];
    assert_eq!(bench.until(3599).records("a1", Action::Restart)[0].phase, Phase::Verifying);
    assert_eq!(bench.until(3700).records("a1", Action::Restart)[0].phase, Phase::Failed);
    let writes = bench.writes;
    assert!(bench.until(20_000).store.snapshot.records.is_empty());
    assert_eq!(bench.writes - writes, 1);
}

#[test]
fn a_silence_that_an_earlier_leader_stored_holds_for_ten_minutes_while_an_alertmanager_is_away() {
    let mut bench = readonly("alerts: {alertmanagers: [{url: 'http://first.test'}, {url: 'http://second.test'}]}");
    bench.silence("a1", READONLY);
    bench.until(300).restart_controller_at(400);
    bench.store.snapshot.alertmanager = Some(AlertmanagerView { is_partial: true, ..Default::default() });
    assert_eq!(bench.until(1100).reboots(), [(1000, "a1")]);
}
