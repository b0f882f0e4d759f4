use super::*;
use crate::model::fault::READONLY;

/// Its agent says that it reads logs, and the webhook reboots the node.
fn with_a_reader(more: &str) -> Bench {
    let mut bench = readonly(more);
    start_reader(&mut bench);
    bench
}

fn start_reader(bench: &mut Bench) {
    bench.probe("a1", READONLY, ProbeState::Faulty);
    report(bench).abilities = Some(Abilities { reads_logs: true, ..Abilities::default() });
}

fn report(bench: &mut Bench) -> &mut AgentReport {
    bench.store.health("a1").agent.as_mut().unwrap()
}

fn give(bench: &mut Bench, step: &str, previous_boot: bool, lines: Vec<String>) {
    let (repair, at) = (bench.spec("a1").repair.as_ref().unwrap().id.clone(), bench.now);
    report(bench).logs.push(LogExcerpt { repair, step: step.into(), previous_boot, at, lines });
}

fn kept(bench: &Bench) -> Vec<(&str, bool)> {
    bench.repair("a1").logs.iter().map(|excerpt| (excerpt.step.as_str(), excerpt.previous_boot)).collect()
}

#[test]
fn a_reboot_by_any_method_waits_for_the_logs_but_only_for_four_seconds() {
    let mut bench = with_a_reader("");
    give(bench.until(181), "reboot", false, vec!["last words".into()]);
    assert_eq!(bench.until(200).reboots(), [(181, "a1")]);
    assert_eq!(bench.repair("a1").logs[0].lines, ["last words"]);

    assert_eq!(with_a_reader("").until(200).reboots(), [(184, "a1")]);
}

#[test]
fn an_agent_that_cannot_read_logs_is_not_waited_for() {
    let mut bench = readonly("");
    bench.probe("a1", READONLY, ProbeState::Faulty);
    assert_eq!(bench.until(200).reboots(), [(180, "a1")]);
}

#[test]
fn each_step_has_its_own_lines_and_so_has_the_boot_that_it_ended() {
    let mut bench = with_a_reader("powerCycle: {enabled: true, methods: [webhook], webhook: {url: 'http://bmc.test'}}");
    give(bench.until(180), "reboot", false, Vec::new());
    bench.until(200).boot("a1");
    start_reader(&mut bench);
    give(&mut bench, "reboot", true, Vec::new());
    give(bench.until(1081), "powerCycle", false, Vec::new());
    assert_eq!(bench.until(1100).calls, [(1081, Call::PowerCycle)]);
    assert_eq!(kept(&bench), [("reboot", false), ("reboot", true), ("powerCycle", false)]);
}

#[test]
fn a_node_cannot_make_its_record_grow_without_bound() {
    let mut bench = with_a_reader("");
    bench.until(180);
    for step in ["reboot", "reboot", "reset", "anything"] {
        give(&mut bench, step, false, vec!["x".repeat(2000); 100]);
    }
    assert_eq!(kept(bench.until(200)), [("reboot", false)]);
    assert!(bench.repair("a1").logs[0].lines.concat().len() < 21_000);
}
