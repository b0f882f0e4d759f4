//! A machine that has gone silent.

use super::*;
use crate::model::fault::{CNI, UNREACHABLE};

fn watching(methods: &str) -> Bench {
    let reboot = format!("reboot: {{enabled: true, methods: [{methods}], webhook: {{url: 'http://bmc.test'}}}}");
    Bench::new(&format!("faults: {{NodeUnreachable: {{enabled: true}}}}\n{reboot}"))
}

fn set_silent(bench: &mut Bench, name: &str, silent: bool) {
    let condition = condition(UNREACHABLE, bench.now, START);
    let node = bench.node(name);
    (node.ready, node.conditions) = (!silent, Vec::from_iter(silent.then_some(condition)));
}

#[test]
fn a_silent_node_is_rebooted_from_outside_after_five_minutes() {
    let mut bench = watching("agent, webhook");
    bench.probe("a1", CNI, ProbeState::Healthy);
    bench.live_agents.clear();
    set_silent(&mut bench, "a1", true);
    assert_eq!(bench.until(400).reboots(), [(300, "a1")]);
    set_silent(&mut bench, "a1", false);
    bench.boot("a1");
    assert_eq!(bench.until(700).repair("a1").phase, Phase::Succeeded);
}

#[test]
fn it_is_off_by_default_and_an_alert_alone_is_not_believed() {
    let mut bench = Bench::rebooting("");
    bench.fire("a1", UNREACHABLE);
    assert!(bench.until(600).spec("a1").faults.is_empty());
    let mut bench = watching("webhook");
    bench.fire("a1", UNREACHABLE);
    assert_eq!(bench.until(600).reason("a1"), Some(Reason::Disputed));
}

#[test]
fn an_agent_disputes_it_for_as_long_as_it_answers() {
    let mut bench = watching("webhook");
    bench.probe("a1", CNI, ProbeState::Healthy);
    set_silent(&mut bench, "a1", true);
    assert_eq!(bench.until(500).reason("a1"), Some(Reason::Disputed));
    bench.live_agents.clear();
    assert_eq!(bench.until(1000).reboots(), [(540 + 30 + 300, "a1")]);
}

#[test]
fn the_agent_is_never_its_method_even_if_it_comes_back() {
    let mut bench = watching("agent");
    set_silent(&mut bench, "a1", true);
    assert_eq!(bench.until(600).reason("a1"), Some(Reason::NoRebootMethod));

    let mut bench = watching("webhook, agent");
    set_silent(&mut bench, "a1", true);
    bench.until(400).probe("a1", CNI, ProbeState::Healthy);
    assert_eq!(bench.until(700).repair("a1").attempts.len(), 1);
    bench.live_agents.clear();
    assert_eq!(bench.until(1100).repair("a1").attempts[1].outcome, Outcome::Skipped);
}

#[test]
fn silent_nodes_open_the_breaker_and_get_time_to_return_when_it_closes() {
    let mut bench = watching("webhook");
    ["a1", "a2", "a3", "b1"].into_iter().for_each(|node| set_silent(&mut bench, node, true));
    assert_eq!(bench.until(600).reason("a1"), Some(Reason::BreakerOpen));
    set_silent(&mut bench, "b1", false);
    assert_eq!(bench.until(700).reboots(), [(690, "a1")]);
}
