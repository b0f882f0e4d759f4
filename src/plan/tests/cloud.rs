//! Methods that look up an instance, and have no idempotency key.

use super::*;
use crate::model::fault::READONLY;

fn through(methods: &str) -> Bench {
    let rest = "huawei: {region: test}, webhook: {url: 'http://bmc.test'}";
    let mut bench = Bench::new(&format!("reboot: {{enabled: true, methods: [{methods}], {rest}}}"));
    bench.fire("a1", READONLY);
    bench
}

fn attempts(bench: &Bench) -> Vec<String> {
    bench.repair("a1").attempts.iter().map(|attempt| format!("{} {}", attempt.label(), attempt.outcome)).collect()
}

fn times(bench: &Bench) -> Vec<u64> {
    bench.reboots.iter().map(|(at, _)| *at).collect()
}

#[test]
fn a_hard_reboot_follows_the_soft_one_and_the_next_method_follows_that() {
    let mut bench = through("huawei, webhook");
    assert_eq!(times(bench.until(1000)), [180, 480, 780]);
    assert_eq!(attempts(&bench), ["huawei Accepted", "huawei, hard Accepted", "webhook Accepted"]);
    assert!(bench.repair("a1").attempts[..2].iter().all(|attempt| attempt.instance == "instance"));
    assert_eq!(times(through("aws").until(1000)), [180]);
}

#[test]
fn a_refused_soft_reboot_is_not_forced() {
    let mut bench = through("huawei, aws");
    bench.reply = Some(Outcome::Refused);
    assert_eq!(attempts(bench.until(200)), ["huawei Refused", "aws Refused"]);
}

#[test]
fn only_a_request_that_is_known_to_have_done_nothing_is_sent_again() {
    for (reply, sends) in [(None, 1), (Some(Outcome::Unknown), 1), (Some(Outcome::Deferred), 14)] {
        let mut bench = through("aws");
        bench.reply = reply;
        assert_eq!(bench.until(1000).reboots.len(), sends, "{reply:?}");
    }
}

#[test]
fn a_lost_reply_is_made_up_for_by_what_the_instance_shows() {
    let mut bench = through("huawei");
    bench.reply = None;
    assert_eq!(attempts(bench.until(201)), ["huawei Unknown"]);
    bench.progress = Some(OperationStatus::new(Outcome::Accepted, "the instance is REBOOT"));
    assert_eq!(attempts(bench.until(400)), ["huawei Accepted"]);
    assert_eq!(bench.cloud_asked, [180, 195, 200, 205]);
}

#[test]
fn a_job_is_followed_until_it_ends_and_one_that_fails_leads_on_at_once() {
    let mut bench = through("huawei");
    bench.job = "job".into();
    let writes = bench.until(181).writes;
    assert_eq!(bench.until(191).writes, writes, "a job that is still running is no news");
    bench.progress = Some(OperationStatus { is_final: true, ..OperationStatus::new(Outcome::Accepted, "done") });
    assert_eq!(bench.until(400).cloud_asked, [180, 185, 190, 195]);

    let mut bench = through("huawei");
    (bench.job, bench.progress) = ("job".into(), Some(OperationStatus::new(Outcome::Failed, "no host")));
    assert_eq!(times(bench.until(400)), [180, 185]);
    assert!(bench.repair("a1").message.ends_with("(huawei: no host; huawei, hard: no host)"));
}

#[test]
fn the_latest_progress_is_stored_and_shown_beside_the_first_reply() {
    let mut bench = through("huawei");
    bench.job = "job".into();
    for (until, news) in [(186, "it cannot be read"), (191, "it succeeded")] {
        let first_reply = OperationStatus::new(Outcome::Accepted, "its reply");
        bench.progress = Some(OperationStatus { progress: news.into(), ..first_reply });
        let repair = bench.until(until).repair("a1");
        assert_eq!((&*repair.attempts[0].message, &*repair.attempts[0].progress), ("its reply", news));
        assert_eq!(repair.message, format!("waiting for a new boot ID (huawei: its reply; since then, {news})"));
    }
}

#[test]
fn a_node_whose_instance_is_not_found_is_not_drained_and_is_asked_about_less_and_less() {
    let mut bench = through("agent, aws");
    bench.instance = Err(LookupError::Other("set the annotation".into()));
    assert_eq!((bench.until(1200).reason("a1"), bench.marked()), (Some(Reason::NoRebootMethod), vec![]));
    assert!(bench.message("a1").contains("aws: set the annotation"));
    assert_eq!(bench.cloud_asked, [180, 185, 190, 200, 220, 260, 340, 500, 800, 1100]);
    (bench.instance, bench.node("a1").instance_id) = (Ok("named".into()), "named".into());
    assert_eq!(times(bench.until(1300)), [1200]);
}

#[test]
fn a_cloud_that_does_not_know_the_node_is_passed_over_at_once() {
    let mut bench = through("aws, webhook");
    bench.instance = Err(LookupError::Other("foreign".into()));
    assert_eq!(times(bench.until(200)), [180]);
    assert_eq!(attempts(&bench), ["aws Skipped", "webhook Accepted"]);
}

#[test]
fn a_hypernode_that_only_the_cloud_knows_of_is_rebooted_by_no_method() {
    let mut bench = through("webhook, huawei");
    bench.instance = Err(LookupError::Hypernode);
    assert_eq!((bench.until(9000).reason("a1"), bench.marked()), (Some(Reason::Hypernode), vec![]));
    assert_eq!(bench.cloud_asked, [180]);
}

#[test]
fn only_the_node_whose_turn_it_is_is_looked_up_and_again_after_a_crash() {
    let mut bench = through("aws");
    bench.fire("a2", READONLY);
    bench.pod("a1", "web");
    bench.until(200).store.snapshot.lookups.clear();
    assert_eq!((times(bench.until(300)), &bench.cloud_asked), (vec![210], &vec![180, 200]));
}

#[test]
fn a_late_answer_about_an_earlier_request_replaces_no_later_one() {
    let mut snapshot = Snapshot::default();
    for (sent, message) in [(1, "later"), (0, "earlier")] {
        let attempt = Attempt { sent_at: START + Period::seconds(sent), ..Attempt::default() };
        let request = Box::new(ProviderRequest { target: Target::default(), attempt });
        snapshot.absorb(Response::Operation(request, OperationStatus::new(Outcome::Accepted, message)), START);
    }
    assert_eq!(snapshot.replies[""].answer.message, "later");
}
