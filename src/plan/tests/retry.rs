//! `nodemend retry` on a node whose repair has failed.

use super::*;
use crate::model::fault::READONLY;

#[test]
fn a_retry_keeps_the_node_marked_and_reboots_it_even_if_its_alert_has_resolved() {
    for resolved in [false, true] {
        let mut bench = readonly("");
        bench.until(1100);
        if resolved {
            bench.resolve("a1", READONLY);
        }
        bench.store.health("a1").spec.retry = true;
        while bench.reboots.len() < 2 {
            bench.one_pass();
            assert!(bench.marks("a1").holds.contains(&Hold::Cordon) && bench.marks("a1").taints.len() == 1);
        }
        bench.until(1200).boot("a1");
        if !resolved {
            bench.resolve("a1", READONLY);
        }
        assert_eq!((bench.until(1500).repair("a1").phase, bench.marks("a1")), (Phase::Succeeded, &Marks::default()));
    }
}

#[test]
fn a_retry_that_is_called_off_leaves_the_node_failed_and_marked() {
    let mut bench = failed("");
    bench.pod("a1", "db");
    bench.protected.insert("db".into());
    bench.store.health("a1").spec.retry = true;
    bench.until(1100).store.health("a1").spec.pause = Some(Box::default());
    assert!(bench.until(1200).repair("a1").message.contains("the retry was called off"));
    assert_eq!((bench.marks("a1").state.as_deref(), &bench.marks("a1").holds), (Some(FAILED), &[Hold::Cordon].into()));
}

#[test]
fn a_retry_that_is_still_waiting_lapses_when_someone_else_reboots_the_machine() {
    let mut bench = failed("");
    let until = Some(START + Period::seconds(1250));
    bench.store.health("a1").spec.pause = Some(Box::new(Pause { until, ..Pause::default() }));
    bench.store.health("a1").spec.retry = true;
    bench.until(1200).cure("a1", READONLY);
    bench.until(2000);
    assert_eq!((bench.reboots(), bench.marks("a1")), (vec![(180, "a1")], &Marks::default()));
}

/// The first release does not know that a repair can take over another's marks. After a rollback it would take the
/// cordon for a person's, and leave it.
#[test]
fn a_retry_that_is_held_before_its_mark_puts_its_own_name_on_the_node() {
    let mut bench = failed("alerts: {alertmanagers: [{url: 'http://am.test'}]}");
    bench.until(1300).store.health("a1").spec.retry = true;
    while bench.spec("a1").retry {
        bench.one_pass();
    }
    bench.silence("a1", READONLY);
    let retry = bench.until(1400).spec("a1").repair.clone().unwrap();
    assert!(matches!(retry.stage, Stage::Marking { .. }));
    assert_eq!((&bench.marks("a1").repair, bench.marks("a1").state.as_deref()), (&Some(retry.id), Some(FAILED)));

    bench.lift_silences();
    assert_eq!(bench.until(1500).marks("a1").state.as_deref(), Some(REPAIRING));
    assert_eq!((bench.marks("a1").holds.len(), bench.reboots.len()), (bench.marks("a1").added.0.len(), 2));
}

/// The webhook is asked at 1020s, a minute before the repair fails.
fn asked_at_the_last_moment() -> Bench {
    let mut bench = readonly("alerts: {alertmanagers: [{url: 'http://am.test'}]}");
    bench.reply = Some(Outcome::Unknown);
    bench.policy.base.reboot.method_timeout = Period::minutes(15);
    bench.until(180).silence("a1", READONLY);
    bench.until(1020).lift_silences();
    bench.reply = Some(Outcome::Accepted);
    bench.until(1021).node("a1").ready = false;
    bench
}

#[test]
fn a_retry_gives_the_last_request_its_time_even_if_the_node_health_was_deleted() {
    for is_deleted in [false, true] {
        let mut bench = asked_at_the_last_moment();
        assert_eq!(bench.until(1100).repair("a1").phase, Phase::Failed);
        let (last_asked, requests) = (bench.reboots.last().unwrap().0, bench.reboots.len());
        assert!(last_asked >= 1020);
        if is_deleted {
            bench.store.force_delete(&Key::Health("a1".into()));
        }
        bench.until(1101).store.health("a1").spec.retry = true;
        assert_eq!(bench.until(last_asked + 899).reboots.len(), requests, "deleted: {is_deleted}");
        assert_eq!(bench.until(2100).reboots.len(), requests + 1, "deleted: {is_deleted}");
    }
}

#[test]
fn a_retry_that_is_called_off_does_not_free_a_node_whose_shutdown_hangs() {
    // The shutdown stops the exporter, so the alert resolves, and then it hangs with the node still Ready.
    let mut bench = readonly("");
    bench.until(200).resolve("a1", fault::READONLY);
    assert_eq!(bench.until(1100).repair("a1").phase, Phase::Failed);
    bench.pod("a1", "db");
    bench.protected.insert("db".into());
    let write = commands::retry(&bench.store.snapshot, "a1").unwrap();
    bench.take(Effect::Write(Box::new(write)));
    bench.until(1200).set_pause(Some(Pause::default()));
    bench.until(1300).set_pause(None);
    assert!(bench.repair("a1").message.contains("the retry was called off"));
    assert_eq!(bench.until(5000).marked(), ["a1"]);

    bench.boot("a1");
    assert_eq!(bench.until(6000).marked(), [] as [&str; 0]);
}
