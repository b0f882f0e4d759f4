//! Steps that land late, and views that lag.

use super::*;
use crate::model::fault::READONLY;

pub(super) fn writes_to(key: Key) -> impl Fn(&Effect) -> bool {
    move |step| step.serial_key() == SerialKey::Object(key.clone())
}

impl Bench {
    /// Takes several passes, in which no write to `slow` lands.
    pub(super) fn passes_without(&mut self, slow: Key) -> &mut Self {
        for _ in 0..8 {
            let steps = plan(&self.policy, &self.store.snapshot, self.now).effects;
            steps.into_iter().filter(|step| !writes_to(slow.clone())(step)).for_each(|step| self.take(step));
        }
        self
    }
}

fn confirms(step: &Effect) -> Vec<Key> {
    let confirm = match step {
        Effect::Evict { confirm, .. } => confirm,
        other => &written(other).expect("a write or an eviction").confirm,
    };
    confirm.iter().map(|(key, _)| key.clone()).collect()
}

fn written(step: &Effect) -> Option<&Write> {
    if let Effect::Write(write) = step { Some(write) } else { None }
}

fn node(name: &str) -> Key {
    Key::Node(name.into())
}

fn health(name: &str) -> Key {
    Key::Health(name.into())
}

#[test]
fn an_eviction_and_a_reboot_each_wait_for_a_fresh_read() {
    let mut bench = readonly("");
    bench.pod("a1", "web");
    let evict = bench.poised_at(180).next_step(|step| matches!(step, Effect::Evict { .. }));
    assert_eq!(confirms(&evict), [health("a1"), node("a1")]);
    assert!(matches!(evict.requests()[..], [Request::Confirm(_), Request::Evict { .. }]));

    for (control_plane, peers) in [(false, vec![]), (true, vec![node("b1"), node("b2")])] {
        let mut bench = readonly("limits: {controlPlane: true}");
        bench.make_control_plane(&["b1", "b2", "a1"][..2 + usize::from(control_plane)]);
        let order = bench.poised_at(180).next_step(|step| written(step).is_some_and(|write| write.then.is_some()));
        assert_eq!(confirms(&order), [vec![node("a1")], peers, vec![Key::Pool("a".into()), Key::Cluster]].concat());
        let requests = order.requests();
        assert!(matches!(
            requests[..],
            [Request::Confirm(_), Request::Write { .. }, Request::Act(_), Request::Publish(_)]
        ));
    }
}

#[test]
fn a_slot_a_block_and_a_node_are_let_go_only_after_a_fresh_read() {
    let mut bench = failed("");
    bench.store.force_delete(&node("a1"));
    assert_eq!(confirms(&bench.next_step(writes_to(health("a1")))), [node("a1")]);
    assert_eq!(confirms(&bench.next_step(writes_to(Key::Pool("a".into())))), [health("a1")]);

    let mut bench = readonly("");
    bench.until(240).cure("a1", READONLY);
    assert_eq!(confirms(&bench.poised_at(540).next_step(writes_to(Key::Pool("a".into())))), [node("a1"), health("a1")]);
}

#[test]
fn a_mark_that_is_still_on_its_way_misses_once_its_repair_is_over() {
    let mut bench = readonly("");
    let mark = bench.poised_at(180).next_step(writes_to(node("a1")));
    bench.store.health("a1").spec.pause = Some(Box::default());
    assert!(bench.passes_without(node("a1")).spec("a1").repair.is_some(), "the mark could still land");
    assert!(bench.until(181).spec("a1").repair.is_none());
    bench.take(mark);
    assert_eq!(bench.marks("a1"), &Marks::default());
}

#[test]
fn a_view_of_the_node_from_before_the_repair_decides_nothing() {
    let mut bench = readonly("");
    let mut old = bench.store.snapshot.nodes["a1"].clone();
    old.value.boot_id = "an earlier boot".into();
    bench.node("a1");
    bench.poised_at(180).next_step(writes_to(node("a1")));
    let (mut stale, before) = (bench.store.snapshot.clone(), bench.spec("a1").clone());
    stale.nodes.insert("a1".into(), old);
    plan(&bench.policy, &stale, bench.now).effects.into_iter().for_each(|effect| bench.take(effect));
    assert_eq!((bench.spec("a1"), bench.marks("a1")), (&before, &Marks::default()));
}

#[test]
fn a_repair_that_was_restored_with_a_version_that_its_node_will_never_have_goes_on() {
    let mut bench = draining("");
    bench.store.health("a1").spec.repair.as_mut().unwrap().marks.node_version = 1_000_000;
    bench.protected.clear();
    assert_eq!(bench.until(300).reboots.len(), 1);
}

#[test]
fn a_repair_that_has_yet_to_mark_its_node_is_cancelled_at_once_by_a_recovery_or_a_reboot() {
    let edits: [(Edit, &str); 2] = [
        (|bench| bench.resolve("a1", READONLY), "cancelled: the fault cleared before the reboot"),
        (|bench| bench.boot("a1"), "cancelled: the node rebooted before it was marked"),
    ];
    for (edit, message) in edits {
        let mut bench = readonly("");
        bench.poised_at(180).next_step(writes_to(node("a1")));
        edit(&mut bench);
        assert_eq!(bench.until(181).repair("a1").message, message);
        assert_eq!(bench.spec("a1").cooldown_from, None);
    }
}

#[test]
fn a_repair_needs_both_slots_stored_and_a_claim_that_is_not_used_is_given_back() {
    for stored in [Key::Pool("a".into()), Key::Cluster] {
        let mut bench = readonly("");
        let claim = bench.poised_at(180).next_step(writes_to(stored.clone()));
        bench.take(claim);
        assert!(!plan(&bench.policy, &bench.store.snapshot, bench.now).effects.iter().any(|step| {
            written(step).is_some_and(|write| matches!(&write.change, Change::Health(spec) if spec.repair.is_some()))
        }));
        // Nothing is left to think about on the node but its claim.
        let spec = &mut bench.store.health("a1").spec;
        (spec.alerts, spec.faults) = Default::default();
        bench.firing.clear();
        let snapshot = &bench.until(181).store.snapshot;
        assert!(!snapshot.pool("a").unwrap().in_use() && !snapshot.cluster().unwrap().in_use(), "{stored:?}");
    }
}

#[test]
fn a_node_keeps_its_turn_while_its_pods_are_read_or_its_agent_is_asked() {
    let edits: [Edit; 2] = [
        |bench| drop(bench.store.snapshot.pods.remove("a1")),
        |bench| {
            bench.probe("a1", READONLY, ProbeState::Faulty);
            bench.live_agents.clear();
        },
    ];
    for edit in edits {
        let mut bench = readonly("");
        bench.fire("a2", READONLY);
        edit(bench.poised_at(180));
        bench.settle();
        assert_eq!((bench.reason("a2"), bench.marked()), (Some(Reason::PoolBusy), vec![]));
    }
}

#[test]
fn an_agent_that_is_slow_to_answer_holds_its_pool_for_a_second_only() {
    let mut bench = readonly("");
    bench.fire("a2", READONLY);
    bench.poised_at(180).probe("a1", READONLY, ProbeState::Faulty);
    bench.live_agents.clear();
    assert_eq!(bench.until(190).reboots(), [(181, "a2")]);
}

#[test]
fn a_breaker_holds_from_the_moment_that_it_opens_until_its_closing_is_stored() {
    for stored in [false, true] {
        let mut bench = readonly("");
        bench.poised_at(180).store.snapshot.clusters.get_mut(CLUSTER).unwrap().value.breaker.open = stored;
        ["a2", "a3", "b1"].iter().filter(|_| !stored).for_each(|node| bench.fire(node, READONLY));
        bench.one_pass();
        assert_eq!(bench.reason("a1"), Some(Reason::BreakerOpen));
    }
}

#[test]
fn marks_with_no_node_health_are_adopted_as_a_failure_and_hold_the_pool_meanwhile() {
    let mut bench = draining("");
    bench.firing.clear();
    bench.fire("a2", READONLY);
    bench.poised_at(380).store.snapshot.records.values_mut().for_each(|record| record.value.revision = 100);
    [health("a1"), Key::Pool("a".into()), Key::Cluster].iter().for_each(|key| bench.store.force_delete(key));
    bench.one_pass();
    assert_eq!(bench.reason("a2"), Some(Reason::PoolBusy));
    let (now, repair) = (bench.now, bench.until(381).spec("a1").repair.clone().unwrap());
    assert_eq!((repair.pool.as_str(), repair.fault.as_str(), repair.marks.seen_at), ("a", "Unknown", Some(now)));
    let record = bench.repair("a1");
    assert_eq!((record.phase, record.fault_since, record.started_at), (Phase::Failed, now, now));
    assert_eq!(bench.reason("a2"), Some(Reason::PoolBlocked));
}

#[test]
fn a_failure_is_counted_by_its_pool_even_if_it_is_retried_or_its_node_deleted_at_once() {
    let edits: [Edit; 2] =
        [|bench| bench.store.health("a1").spec.retry = true, |bench| bench.store.force_delete(&node("a1"))];
    for edit in edits {
        let mut bench = readonly("");
        bench.poised_at(1080).one_pass();
        edit(&mut bench);
        bench.passes_without(Key::Pool("a".into()));
        assert_eq!(bench.until(1081).store.snapshot.pool("a").unwrap().failures.len(), 1);
    }
}

#[test]
fn a_follower_writes_only_to_answer_for_an_alert_that_it_has_heard() {
    let mut bench = readonly("");
    let follow = |bench: &Bench| replica::follow(&bench.policy, &bench.store.snapshot, bench.now).effects;
    assert_eq!(follow(bench.until(100)), []);
    bench.store.health("a1").spec.ask = Some(Ask { nonce: 1, at: bench.now, since: bench.now });
    follow(&bench).into_iter().for_each(|step| bench.take(step));
    assert_eq!(bench.spec("a1").alerts[0].seen_at, START + Period::seconds(90));
    assert_eq!(follow(&bench), []);
}

#[test]
fn the_reply_to_an_earlier_request_is_not_taken_for_a_later_ones() {
    let mut bench = readonly("");
    bench.reply = Some(Outcome::Deferred);
    bench.until(180).reply = None;
    assert_eq!(bench.until(195).repair("a1").attempts[0].outcome, Outcome::Sent);
    assert_eq!(bench.reboots(), [(180, "a1"), (181, "a1")]);
}

#[test]
fn a_block_is_lifted_without_waiting_for_the_marks_to_go() {
    let mut bench = failed("");
    bench.store.health("a1").spec.retry = true;
    assert_eq!(bench.passes_without(node("a1")).store.snapshot.pool("a").unwrap().blocks, []);
}

#[test]
fn a_repair_that_never_marked_its_node_leaves_a_persons_cordon() {
    let mut bench = readonly("");
    bench.poised_at(180).passes_without(node("a1")).resolve("a1", READONLY);
    while bench.marks("a1").repair.is_none() {
        bench.passes_without(node("a1")).one_pass();
    }
    bench.node("a1").marks.holds.insert(Hold::Cordon);
    assert_eq!(bench.until(200).marks("a1"), &Marks { holds: [Hold::Cordon].into(), ..Marks::default() });
}

#[test]
fn a_mark_that_was_timed_by_a_faster_clock_does_not_stop_the_reboot() {
    let mut bench = draining("");
    bench.reply = Some(Outcome::Deferred);
    let repair = bench.until(780).store.health("a1").spec.repair.as_mut().unwrap();
    repair.marks.seen_at = Some(START + Period::seconds(790));
    assert_eq!(bench.until(781).reboots(), [(780, "a1"), (781, "a1")]);
}
