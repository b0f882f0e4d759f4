//! What must hold before each reboot request, and not only before the first.

use super::*;
use crate::model::fault::{KUBELET, READONLY};

/// `a1` is one of three control-plane nodes. Its first request was put off at 180s, and the next would be accepted.
fn put_off() -> Bench {
    let mut bench = readonly("limits: {controlPlane: true}\nalerts: {alertmanagers: [{url: 'http://am.test'}]}");
    bench.make_control_plane(&["a1", "b1", "b2"]);
    bench.reply = Some(Outcome::Deferred);
    bench.until(180).reply = Some(Outcome::Accepted);
    bench
}

fn pause(bench: &mut Bench) {
    bench.store.health("a1").spec.pause = Some(Box::default());
}

const CHANGES: [(&str, Edit); 9] = [
    ("the fault resolves", |bench| bench.resolve("a1", READONLY)),
    ("a person uncordons", |bench| _ = bench.node("a1").marks.holds.remove(&Hold::Cordon)),
    ("a peer goes down", |bench| bench.node("b1").ready = false),
    ("a pause", pause),
    ("the agent disputes", |bench| _ = bench.probe("a1", READONLY, ProbeState::Healthy)),
    ("a silence", |bench| bench.silence("a1", READONLY)),
    ("the breaker opens", |bench| ["a2", "a3", "b1"].into_iter().for_each(|node| bench.fire(node, READONLY))),
    ("the unit is masked", |bench| {
        bench.probe("a1", KUBELET, ProbeState::Unknown).restarts = Some(RestartProgress::Masked)
    }),
    ("another tool claims the node", |bench| bench.node("a1").taken_by = Some("karpenter.sh/rebooting".into())),
];

#[test]
fn a_request_that_was_put_off_is_sent_again_if_nothing_has_changed() {
    assert_eq!(put_off().until(400).reboots(), [(180, "a1"), (181, "a1")]);
}

#[test]
fn a_check_that_fails_before_any_request_can_have_acted_cancels_the_repair() {
    for (change, edit) in CHANGES {
        let mut bench = put_off();
        edit(&mut bench);
        assert_eq!(bench.until(182).reboots(), [(180, "a1")], "{change}");
        assert_eq!(bench.repair("a1").phase, Phase::Cancelled, "{change}");
        assert_eq!((bench.marked(), bench.spec("a1").cooldown_from), (vec![], None), "{change}");
        assert_eq!(bench.store.snapshot.pool("a").unwrap().blocks, [], "{change}");
    }
}

#[test]
fn a_check_that_fails_after_a_request_was_accepted_holds_the_next_method() {
    for (change, edit) in CHANGES {
        let mut bench = put_off();
        bench.policy.base.reboot.methods.push(Method::Aws);
        edit(bench.until(200));
        assert_eq!(bench.until(1000).reboots(), [(180, "a1"), (181, "a1")], "{change}");
        assert_eq!(bench.repair("a1").phase, Phase::Rebooting, "{change}");
    }
}

#[test]
fn a_node_that_hangs_on_its_way_down_gets_the_next_method_though_its_alert_has_resolved() {
    let mut bench = put_off();
    bench.policy.base.reboot.methods.push(Method::Aws);
    bench.until(200).resolve("a1", READONLY);
    bench.node("a1").ready = false;
    assert_eq!(bench.until(1000).reboots()[2..], [(481, "a1")]);
}

#[test]
fn a_pause_after_a_request_with_no_answer_cancels_the_repair_once_the_node_is_seen_to_stay_up() {
    for (ready, phase, at) in [(true, Phase::Cancelled, 480), (false, Phase::Failed, 1080)] {
        let mut bench = readonly("");
        bench.reply = Some(Outcome::Unknown);
        pause(bench.until(180));
        bench.node("a1").ready = ready;
        let (repair, at) = (bench.until(2000).repair("a1"), Some(START + Period::seconds(at)));
        assert_eq!((repair.phase, repair.ended_at), (phase, at));
        assert_eq!((bench.reboots.len(), bench.spec("a1").cooldown_from), (1, at));
    }
}

fn ordered_through_the_agent() -> Bench {
    let mut bench = Bench::new("reboot: {enabled: true}");
    bench.probe("a1", READONLY, ProbeState::Faulty);
    assert!(bench.until(180).spec("a1").reboot_order.is_some());
    bench
}

#[test]
fn an_order_that_the_agent_has_not_claimed_is_cancelled_by_a_pause() {
    let mut bench = ordered_through_the_agent();
    pause(&mut bench);
    assert_eq!(bench.until(181).spec("a1").reboot_order, None);
    assert_eq!((bench.until(2000).repair("a1").phase, bench.marked()), (Phase::Cancelled, vec![]));
}

#[test]
fn a_claimed_order_stands_only_while_the_checks_hold() {
    let mut bench = ordered_through_the_agent();
    let order = bench.spec("a1").reboot_order.clone().unwrap();
    bench.store.health("a1").agent.as_mut().unwrap().claimed = order.repair.clone();
    bench.until(200).probe("a1", READONLY, ProbeState::Healthy);
    assert_eq!(bench.until(201).spec("a1").reboot_order, None);
    bench.probe("a1", READONLY, ProbeState::Faulty).since = START;
    assert_eq!(bench.until(400).spec("a1").reboot_order, Some(order));
}

#[test]
fn a_witness_that_is_on_its_way_does_not_keep_an_order_standing_over_a_blocking_pod() {
    let mut bench = Bench::new("reboot: {enabled: true, blockingPods: [{selector: job=train}]}");
    bench.probe("a1", READONLY, ProbeState::Faulty);
    let order = bench.until(180).spec("a1").reboot_order.clone().unwrap();
    bench.store.health("a1").agent.as_mut().unwrap().claimed = order.repair;
    bench.live_agents.clear();
    while bench.spec("a1").ask.as_ref().is_some_and(|ask| ask.at <= START + Period::seconds(180)) {
        bench.until(bench.seconds() + 1);
    }
    assert!(bench.spec("a1").reboot_order.is_some());
    bench.pod("a1", "job").labels.insert("job".into(), "train".into());
    bench.settle();
    assert_eq!(bench.spec("a1").reboot_order, None);
}

#[test]
fn a_move_to_a_pool_without_reboots_or_a_masked_unit_calls_off_a_drain() {
    let edits: [Edit; 4] = [
        |bench| bench.node("a1").pool = "off".into(),
        |bench| bench.node("a1").pool = "dry".into(),
        |bench| {
            bench.node("a1").pool = "b".into();
            bench.store.snapshot.pools.get_mut("b").unwrap().value.pause = Some(Pause::default());
        },
        |bench| bench.probe("a1", KUBELET, ProbeState::Unknown).restarts = Some(RestartProgress::Masked),
    ];
    for (index, edit) in edits.into_iter().enumerate() {
        let mut bench = draining("pools: {'off': {reboot: {enabled: false}}, dry: {dryRun: true}}");
        edit(&mut bench);
        assert_eq!(bench.until(201).records("a1", Action::Reboot)[0].phase, Phase::Cancelled, "case {index}");
        assert!(bench.until(5000).reboots.is_empty() && bench.marked().is_empty(), "case {index}");
    }
}

#[test]
fn a_blocking_pod_that_lands_after_the_mark_holds_the_reboot() {
    let mut bench = readonly("pools: {a: {reboot: {blockingPods: [{selector: job=train}]}}}");
    bench.pod("a1", "web");
    let job = bench.until(190).pod("a1", "job");
    job.stays = true;
    job.labels.insert("job".into(), "train".into());
    assert_eq!((bench.until(600).reason("a1"), bench.reboots.len()), (Some(Reason::BlockedByPod), 0));
}

#[test]
fn a_request_names_its_repair_boot_pool_and_fault() {
    let mut bench = readonly("");
    bench.poised_at(180).next_step(super::races::writes_to(Key::Node("a1".into())));
    bench.node("a1").pool = "b".into();
    let step = bench.next_step(|step| matches!(step, Effect::Write(write) if write.then.is_some()));
    let Effect::Write(write) = step else { unreachable!() };
    let Target { id, boot_id, pool, fault, .. } = write.then.unwrap().target;
    assert_eq!(id, bench.spec("a1").repair.as_ref().unwrap().id);
    assert_eq!([boot_id.as_str(), pool.as_str(), fault.as_str()], ["boot", "a", READONLY]);
}

#[test]
fn a_repair_whose_next_method_is_held_still_fails_at_its_deadline() {
    let mut bench = readonly("");
    bench.policy.base.reboot.methods.push(Method::Aws);
    pause(bench.until(200));
    assert_eq!(bench.until(210).reason("a1"), None, "nothing is held while the first method has its time");
    assert_eq!(bench.until(1079).reason("a1"), Some(Reason::Paused));
    assert_eq!(bench.until(1080).repair("a1").phase, Phase::Failed);
}

#[test]
fn a_request_that_was_put_off_waits_for_a_witness_that_is_late() {
    let mut bench = readonly("");
    bench.reply = Some(Outcome::Deferred);
    bench.until(180).firing.clear();
    assert_eq!(bench.until(400).repair("a1").phase, Phase::Rebooting);
    assert!(bench.reboots().iter().all(|(at, _)| *at <= 270));
}

#[test]
fn a_refusal_after_a_request_with_no_answer_does_not_cut_the_methods_time_short() {
    let mut bench = readonly("");
    bench.reply = Some(Outcome::Unknown);
    bench.until(180).reply = Some(Outcome::Refused);
    assert_eq!(bench.until(400).repair("a1").phase, Phase::Rebooting);
    assert_eq!((bench.reboots.len(), bench.cloud_asked.len()), (2, 0));
}

#[test]
fn a_webhook_is_not_polled() {
    let mut bench = readonly("");
    bench.job = "job".into();
    assert_eq!((bench.until(400).reboots.len(), bench.cloud_asked.len()), (1, 0));
}

#[test]
fn a_pause_before_the_agent_has_taken_its_order_cancels_the_repair_at_once() {
    let mut bench = readonly("");
    bench.policy.base.reboot.methods = vec![Method::Agent];
    bench.probe("a1", READONLY, ProbeState::Faulty);
    assert!(bench.until(180).spec("a1").reboot_order.is_some());
    pause(&mut bench);
    assert_eq!(bench.until(181).repair("a1").phase, Phase::Cancelled);
}

#[test]
fn a_method_that_is_skipped_is_recorded_with_the_time_of_that() {
    let mut bench = readonly("");
    bench.policy.base.reboot.methods.insert(0, Method::Agent);
    let skipped = &bench.until(200).repair("a1").attempts[0];
    assert_eq!((skipped.outcome, skipped.sent_at), (Outcome::Skipped, START + Period::seconds(180)));
}
