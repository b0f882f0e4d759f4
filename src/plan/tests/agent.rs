use super::*;
use crate::model::fault::{CNI, CRI, KUBELET, READONLY};

const BY_AGENT: &str = "reboot: {enabled: true, methods: [agent, webhook], webhook: {url: 'http://bmc.test'}}";

fn ordered() -> Bench {
    let mut bench = Bench::new(BY_AGENT);
    bench.probe("a1", READONLY, ProbeState::Faulty);
    bench.fire("a1", READONLY);
    bench.until(180);
    bench
}

fn report(bench: &mut Bench) -> &mut AgentReport {
    bench.store.health("a1").agent.as_mut().unwrap()
}

fn outcomes(bench: &Bench) -> Vec<(Method, Outcome)> {
    bench.repair("a1").attempts.iter().map(|attempt| (attempt.method, attempt.outcome)).collect()
}

#[test]
fn a_reboot_that_hangs_leads_to_the_next_method_after_five_minutes() {
    let mut bench = ordered();
    let order = bench.spec("a1").reboot_order.clone().unwrap();
    assert_eq!(
        (order.node_uid.as_str(), order.boot_id.as_str(), order.expires_at),
        ("a1-0", "boot", START + Period::seconds(480))
    );
    (report(&mut bench).claimed, report(&mut bench).evidence) = (order.repair, vec!["kernel: oops".into()]);
    assert!(bench.until(479).reboots.is_empty() && bench.spec("a1").reboot_order.is_some());
    assert_eq!(bench.until(1079).reboots(), [(480, "a1")]);
    assert_eq!(outcomes(&bench), [(Method::Agent, Outcome::Accepted), (Method::Webhook, Outcome::Accepted)]);
    let evidence = [
        "ReadonlyFilesystemProblem: alert ReadonlyFilesystemProblem",
        "ReadonlyFilesystemProblem: probe Faulty",
        "kernel: oops",
    ];
    assert_eq!(bench.repair("a1").evidence, evidence);
    assert_eq!((bench.repair("a1").phase, &bench.spec("a1").reboot_order), (Phase::Rebooting, &None));
}

#[test]
fn an_order_that_is_not_claimed_in_thirty_seconds_is_withdrawn() {
    let mut bench = ordered();
    assert!(bench.until(209).spec("a1").reboot_order.is_some());
    assert!(bench.until(210).spec("a1").reboot_order.is_none());
    assert_eq!(outcomes(&bench), [(Method::Agent, Outcome::Refused), (Method::Webhook, Outcome::Accepted)]);
}

#[test]
fn a_dead_agent_is_passed_over_at_once() {
    let mut bench = Bench::new(BY_AGENT);
    bench.probe("a1", READONLY, ProbeState::Faulty);
    bench.fire("a1", READONLY);
    bench.live_agents.clear();
    assert_eq!(bench.until(200).reboots(), [(180, "a1")]);
    assert_eq!(outcomes(&bench), [(Method::Agent, Outcome::Skipped), (Method::Webhook, Outcome::Accepted)]);
    assert_eq!(bench.repair("a1").attempts[0].message, "no agent answers on the node");
}

#[test]
fn a_passing_probe_disputes_an_alert_unless_alerts_are_trusted() {
    let trusting = "faults: {ReadonlyFilesystemProblem: {trustAlerts: true}}";
    for (policy, state, reason) in [
        ("", ProbeState::Healthy, Some(Reason::Disputed)),
        (trusting, ProbeState::Healthy, None),
        ("", ProbeState::Unknown, None),
    ] {
        let mut bench = readonly(policy);
        bench.probe("a1", READONLY, state);
        assert_eq!((bench.until(600).reason("a1"), bench.reboots.len()), (reason, reason.is_none().into()));
    }
}

#[test]
fn a_dispute_lasts_only_while_the_agent_lives() {
    let mut bench = readonly("");
    bench.probe("a1", READONLY, ProbeState::Healthy);
    bench.until(200).live_agents.clear();
    assert_eq!(bench.until(1000).reboots(), [(150 + 90 + 30 + 180, "a1")]);
}

#[test]
fn a_dispute_during_the_drain_stops_the_evictions() {
    let mut bench = readonly("");
    bench.pod("a1", "db");
    bench.protected.insert("db".into());
    bench.until(200).probe("a1", READONLY, ProbeState::Healthy);
    bench.protected.clear();
    assert_eq!(bench.until(2000).repair("a1").message, "cancelled: it was held for 30m0s: Disputed");
    assert!(bench.evicted.is_empty() && bench.reboots.is_empty());
}

#[test]
fn a_masked_runtime_holds_the_kubelets_reboot_but_not_another_restart() {
    let mut bench = Bench::rebooting("");
    bench.probe("a1", CRI, ProbeState::Unknown).restarts = Some(RestartProgress::Masked);
    bench.probe("a1", KUBELET, ProbeState::Faulty).restarts = Some(RestartProgress::Spent);
    bench.until(1).fire("a1", CNI);
    let reasons: Vec<_> = bench.until(600).spec("a1").faults.iter().flat_map(|fault| fault.reason).collect();
    assert_eq!((reasons, bench.marked()), (vec![Reason::Excluded, Reason::RestartPending], vec![]));
}

#[test]
fn two_faults_on_one_node_get_one_reboot() {
    let mut bench = Bench::rebooting("");
    bench.fire("a1", CRI);
    bench.until(10).fire("a1", KUBELET);
    bench.until(240).cure("a1", CRI);
    bench.until(300).resolve("a1", KUBELET);
    assert_eq!(bench.until(599).repair("a1").phase, Phase::Verifying);
    assert_eq!(bench.until(9000).reboots(), [(180, "a1")]);
    assert_eq!(bench.repair("a1").phase, Phase::Succeeded);
}

#[test]
fn a_node_that_has_just_joined_or_booted_is_left_alone_for_three_minutes() {
    let starts: [Edit; 3] = [
        |bench| bench.node("a1").created_at = bench.now,
        |bench| bench.boot("a1"),
        |bench| {
            bench.probe("a1", CNI, ProbeState::Unknown);
            report(bench).booted_at = Some(bench.now);
        },
    ];
    for start in starts {
        let mut bench = readonly("");
        start(bench.until(100));
        assert_eq!(bench.until(279).reason("a1"), Some(Reason::StartingUp));
        assert_eq!(bench.until(300).reboots(), [(280, "a1")]);
    }
}

#[test]
fn a_restart_order_is_withdrawn_when_its_alert_goes_unheard() {
    let mut bench = Bench::new("");
    bench.probe("a1", CNI, ProbeState::Unknown);
    bench.fire("a1", CNI);
    bench.until(60).firing.clear();
    assert!(bench.until(149).spec("a1").faults[0].restart_ordered_at.is_some());
    assert!(bench.until(150).spec("a1").faults[0].restart_ordered_at.is_none());
}

#[test]
fn the_agents_restarts_are_recorded_and_acknowledged_once_they_have_ended() {
    let mut bench = Bench::new("");
    bench.probe("a1", KUBELET, ProbeState::Healthy);
    let (fault, message, evidence) = (KUBELET.into(), "restarted".into(), vec!["seen".into()]);
    let running = RestartReport {
        id: 7,
        fault,
        fault_since: START,
        at: START,
        ended_at: None,
        phase: Phase::Verifying,
        message,
        evidence,
    };
    let ended = RestartReport { ended_at: Some(START), phase: Phase::Succeeded, ..running.clone() };
    for (restart, steps, acknowledged) in
        [(running, vec!["Restarted"], 0), (ended, vec!["Restarted", "RestartSucceeded"], 7)]
    {
        report(&mut bench).restarts = vec![restart.clone()];
        let [record] = bench.until(1).records("a1", Action::Restart)[..] else { panic!("one record") };
        assert_eq!((record.phase, &record.evidence), (restart.phase, &restart.evidence));
        assert_eq!(record.steps.iter().map(|step| step.name.to_string()).collect::<Vec<_>>(), steps);
        assert_eq!(bench.spec("a1").recorded_restart, acknowledged);
    }
}

#[test]
fn no_node_is_marked_for_an_order_that_its_agent_would_refuse() {
    let refusing: [fn(&mut AgentReport); 2] = [
        |report| {
            report.abilities =
                Some(Abilities { cannot_reboot: "its policy has reboots off".into(), ..Abilities::default() })
        },
        |report| report.written_at = Some(START + Period::minutes(30)),
    ];
    for refuse in refusing {
        let mut bench = Bench::new("reboot: {enabled: true}");
        bench.probe("a1", READONLY, ProbeState::Faulty);
        refuse(report(&mut bench));
        assert_eq!((bench.until(600).reason("a1"), bench.marked()), (Some(Reason::NoRebootMethod), vec![]));
        (report(&mut bench).abilities, report(&mut bench).written_at) = (Some(Abilities::default()), None);
        assert_eq!(bench.until(601).marked(), ["a1"]);
    }
}

#[test]
fn a_restart_that_the_agent_cannot_make_waits_with_the_agents_reason() {
    let mut bench = Bench::rebooting("");
    bench.probe("a1", KUBELET, ProbeState::Faulty).cannot_restart = "its policy is a dry run".into();
    assert_eq!(bench.until(600).message("a1"), "the agent cannot restart it: its policy is a dry run");
}

#[test]
fn the_next_method_comes_five_minutes_after_the_agents_last_step() {
    let mut bench = ordered();
    let order = bench.spec("a1").reboot_order.clone().unwrap();
    assert!(order.announce_steps);
    report(&mut bench).claimed = order.repair;
    report(bench.until(280)).reboot_step = 2;
    report(bench.until(380)).reboot_step = 3;
    assert_eq!(bench.until(1000).reboots(), [(680, "a1")]);
}

#[test]
fn an_older_agent_that_announces_no_steps_gets_time_for_them_all() {
    let mut bench = ordered();
    report(&mut bench).claimed = bench.spec("a1").reboot_order.clone().unwrap().repair;
    report(&mut bench).abilities = None;
    assert_eq!(bench.until(1000).reboots(), [(780, "a1")]);
}

/// The agent claims its order at 180s, and a pod holds the reboot from 200s to 400s.
fn held_for_a_while(mut bench: Bench, abilities: Option<Abilities>, timeout: Period) -> Bench {
    bench.policy.base.verify.timeout = timeout;
    report(&mut bench).claimed = bench.spec("a1").reboot_order.clone().unwrap().repair;
    report(&mut bench).abilities = abilities;
    bench.until(200).pod("a1", "job").labels.insert("job".into(), "train".into());
    bench.policy.base.reboot.blocking_pods = vec![serde_saphyr::from_str("selector: job=train").unwrap()];
    assert_eq!(bench.until(400).spec("a1").reboot_order, None);
    bench.policy.base.reboot.blocking_pods.clear();
    bench.settle();
    bench
}

#[test]
fn an_order_that_is_put_back_gets_its_time_again_since_the_agent_may_act_on_it_at_once() {
    for (abilities, next_method_at) in [(Some(Abilities::default()), 700), (None, 1000)] {
        let mut bench = held_for_a_while(ordered(), abilities, Period::minutes(30));
        assert!(bench.spec("a1").reboot_order.is_some());
        assert_eq!(bench.until(1050).reboots(), [(next_method_at, "a1")]);
    }
}

#[test]
fn an_order_is_not_put_back_if_that_would_take_the_next_methods_time() {
    let mut bench = held_for_a_while(ordered(), None, Period::minutes(15));
    assert_eq!(bench.spec("a1").reboot_order, None);
    assert_eq!(bench.until(1050).reboots(), [(780, "a1")]);
}

#[test]
fn an_order_is_put_back_all_the_same_if_the_next_method_cannot_work() {
    let mut bench = Bench::new("reboot: {enabled: true, methods: [agent, aws]}");
    bench.instance = Err(LookupError::Other("the key is wrong".into()));
    bench.probe("a1", READONLY, ProbeState::Faulty);
    bench.until(180);
    assert!(held_for_a_while(bench, None, Period::minutes(15)).spec("a1").reboot_order.is_some());
}

#[test]
fn an_agent_that_is_the_last_method_announces_no_steps_so_a_retry_waits_for_them_all() {
    let mut bench = Bench::new("reboot: {enabled: true}\nverify: {timeout: 6m}");
    bench.probe("a1", READONLY, ProbeState::Faulty);
    let order = bench.until(180).spec("a1").reboot_order.clone().unwrap();
    assert!(!order.announce_steps);
    report(&mut bench).claimed = order.repair;
    assert_eq!(bench.until(600).repair("a1").phase, Phase::Failed);
    bench.store.health("a1").spec.retry = true;
    assert!(bench.until(779).spec("a1").retry);
    assert!(bench.until(781).spec("a1").reboot_order.is_some());
}

#[test]
fn a_request_that_is_accepted_late_still_gets_its_five_minutes() {
    let mut bench = Bench::new("reboot: {enabled: true, methods: [webhook, aws], webhook: {url: 'http://bmc.test'}}");
    bench.fire("a1", READONLY);
    bench.reply = Some(Outcome::Deferred);
    bench.until(440).reply = Some(Outcome::Accepted);
    let sends = bench.until(1000).reboots();
    assert_eq!(sends[sends.len() - 2..], [(451, "a1"), (751, "a1")]);
}

#[test]
fn the_last_report_of_an_agent_that_has_died_disputes_nothing() {
    let mut bench = Bench::new("");
    bench.probe("a1", KUBELET, ProbeState::Healthy);
    bench.until(1000).live_agents.clear();
    bench.fire("a1", KUBELET);
    bench.until(2000);
    assert!(bench.events.iter().all(|event| !event.message.contains("Disputed")), "{:?}", bench.events);
    assert_eq!(bench.records("a1", Action::Restart)[0].started_at, START + Period::seconds(1060));
}
