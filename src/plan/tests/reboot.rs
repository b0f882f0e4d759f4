use super::*;
use crate::model::fault::READONLY;

#[test]
fn a_request_whose_reply_was_lost_is_sent_again_unless_the_boot_id_has_changed() {
    for (booted, sends) in [(false, vec![(180, "a1"), (195, "a1")]), (true, vec![(180, "a1")])] {
        let mut bench = readonly("");
        bench.reply = None;
        bench.until(190).reply = Some(Outcome::Accepted);
        if booted {
            bench.boot("a1");
        }
        assert_eq!(bench.until(1000).reboots(), sends);
    }
}

#[test]
fn under_a_dead_kubelet_the_drain_ends_when_every_grace_period_has_passed() {
    let mut bench = readonly("");
    bench.node("a1").ready = false;
    bench.pod("a1", "quick");
    bench.pod("a1", "slow").grace = Period::seconds(100);
    assert_eq!(bench.until(400).reboots(), [(280, "a1")]);
    assert!(bench.repair("a1").steps[1].message.starts_with("the kubelet is down"));
    assert_eq!(
        bench.repair("a1").pods_left.iter().map(|left| left.reason.as_str()).collect::<Vec<_>>(),
        ["still terminating"; 2]
    );
}

#[test]
fn the_same_boot_id_is_never_a_success() {
    let mut bench = readonly("");
    bench.until(200).resolve("a1", READONLY);
    assert_eq!(bench.until(1079).repair("a1").phase, Phase::Rebooting);
    assert_eq!(
        bench.until(9000).repair("a1").message,
        "auto repair for read-only filesystem failed: node not recovered in 15m0s"
    );
    assert_eq!((bench.reboots.len(), bench.marked()), (1, vec!["a1"]));
}

#[test]
fn a_node_that_reboots_by_itself_during_the_drain_is_only_verified() {
    let mut bench = readonly("");
    bench.pod("a1", "web");
    bench.until(190).cure("a1", READONLY);
    assert_eq!((bench.until(490).repair("a1").phase, bench.reboots.len()), (Phase::Succeeded, 0));
}

#[test]
fn a_method_that_refuses_or_keeps_erring_fails_the_repair_with_the_cause() {
    for (outcome, at, sends) in [(Outcome::Refused, 180, 1), (Outcome::Deferred, 480, 14), (Outcome::Unknown, 751, 14)]
    {
        let mut bench = readonly("");
        bench.reply = Some(outcome);
        let repair = bench.until(2000).repair("a1");
        assert_eq!(
            repair.message,
            "auto repair for read-only filesystem failed: no reboot method accepted (webhook: its reply)"
        );
        assert_eq!((repair.ended_at, bench.reboots.len()), (Some(START + Period::seconds(at)), sends));
        // Without a new boot ID it can recover only if no request can have worked.
        bench.resolve("a1", READONLY);
        assert_eq!(bench.until(2300).marked().is_empty(), outcome != Outcome::Unknown);
    }
}

#[test]
fn an_alert_that_resolves_with_the_node_and_fires_again_after_the_boot_fails_the_repair() {
    let mut bench = readonly("");
    bench.until(200).resolve("a1", READONLY);
    bench.until(600).boot("a1");
    bench.until(899).fire("a1", READONLY);
    assert_eq!(bench.until(1080).repair("a1").phase, Phase::Failed);
}
