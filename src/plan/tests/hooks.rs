//! Hooks around a repair, and the Jobs that a repair leaves behind.

use super::*;

const HOOKS: &str = "
hooks:
  beforeDrain: [{name: save, webhook: {url: 'http://hook.test'}, timeout: 20m}]
  beforeReturn: [{name: burn, job: {namespace: checks, cronJob: burn}, timeout: 30m}]
";

fn calls(bench: &Bench, hook: &str) -> Vec<u64> {
    bench.hook_calls.iter().filter(|(_, name)| name == hook).map(|(at, _)| *at).collect()
}

/// At 600s, with the burn-in running since 500s.
fn burning_in(hooks: &str) -> Bench {
    let mut bench = readonly(hooks);
    bench.hooks.insert("save", HookState::Passed);
    bench.until(200).cure("a1", fault::READONLY);
    assert_eq!(calls(bench.until(600), "burn")[0], 500);
    bench
}

#[test]
fn no_pod_leaves_before_the_hook_has_passed_and_the_drain_then_has_its_whole_time() {
    let mut bench = readonly(&format!("{HOOKS}drain: {{mode: taint}}"));
    bench.pod("a1", "db");
    assert_eq!(bench.until(1000).marks("a1").taints[0].effect, "NoSchedule");
    bench.hooks.insert("save", HookState::Passed);
    assert_eq!(bench.until(1010).marks("a1").taints[0].effect, "NoExecute");
    assert!(bench.until(1599).reboots.is_empty());
    assert_eq!(bench.until(1610).reboots.len(), 1);
}

#[test]
fn a_drain_whose_time_ran_out_before_its_taint_was_written_still_lets_the_pods_stop() {
    let mut bench = readonly(&format!("{HOOKS}drain: {{mode: taint}}"));
    bench.pod("a1", "db").grace = Period::minutes(2);
    bench.until(1000).hooks.insert("save", HookState::Passed);
    bench.restart_controller_at(1100);
    while !matches!(bench.spec("a1").repair.as_ref().unwrap().stage, Stage::Draining { .. }) {
        bench.one_pass();
    }
    assert_eq!(bench.marks("a1").taints[0].effect, "NoSchedule");
    bench.restart_controller_at(1800);
    assert_eq!(bench.until(1919).marks("a1").taints[0].effect, "NoExecute");
    assert_eq!(bench.until(1930).reboots(), [(1920, "a1")]);
}

#[test]
fn a_hook_that_fails_or_hangs_fails_the_repair_unless_it_may_continue() {
    for (answer, at, cause) in
        [(HookState::Failed, 180, "failed (its reply)"), (HookState::Running, 1380, "(its 20m0s are up; its reply)")]
    {
        let mut bench = readonly(HOOKS);
        bench.pod("a1", "db");
        bench.hooks.insert("save", answer);
        assert!(bench.until(at).repair("a1").message.ends_with(cause), "{}", bench.repair("a1").message);
        assert_eq!((bench.repair("a1").phase, bench.evicted.len(), bench.reboots.len()), (Phase::Failed, 0, 0));

        let mut bench = readonly(&HOOKS.replace("20m", "20m, onFailure: continue"));
        bench.hooks.insert("save", answer);
        assert_eq!(bench.until(at).reboots(), [(at, "a1")]);
    }
}

#[test]
fn a_hook_that_refuses_a_request_puts_the_node_back_and_blocks_no_pool() {
    let mut bench = Bench::rebooting(HOOKS);
    bench.hooks.insert("save", HookState::Failed);
    bench.request("r", "{action: reboot, pool: a}");
    assert_eq!(bench.until(10).status_of("r").message, "a1: cancelled: beforeDrain hook save failed (its reply)");
    assert!(bench.marked().is_empty() && bench.store.snapshot.pool("a").unwrap().blocks.is_empty());
}

#[test]
fn the_node_returns_once_its_hook_has_passed_and_the_job_is_deleted() {
    let mut bench = burning_in(HOOKS);
    bench.until(2000);
    assert_eq!((bench.marked(), bench.deleted_jobs.len()), (vec!["a1"], 0));
    bench.hooks.insert("burn", HookState::Passed);
    assert_eq!((bench.until(2010).repair("a1").phase, bench.marked().len()), (Phase::Succeeded, 0));
    assert_eq!(bench.deleted_jobs.len(), 1);
}

#[test]
fn a_node_that_fails_its_burn_in_stays_out_however_well_it_looks() {
    let mut bench = burning_in(HOOKS);
    bench.hooks.insert("burn", HookState::Failed);
    assert_eq!(bench.until(610).repair("a1").evidence.last().unwrap(), "hook burn: its last words");
    bench.hooks.insert("burn", HookState::Passed);
    assert_eq!(bench.until(90_000).marks("a1").state.as_deref(), Some(FAILED));
    assert!(bench.deleted_jobs.is_empty(), "the failed Job is kept to be looked at");
    bench.cancel("a1");
    assert_eq!((bench.until(90_001).marked().len(), bench.deleted_jobs.len()), (0, 1));
}

#[test]
fn a_fault_during_the_burn_in_fails_the_repair_and_stops_the_job() {
    let mut bench = burning_in(&HOOKS.replace("30m", "30m, onFailure: continue"));
    bench.fire("a1", fault::READONLY);
    assert_eq!((bench.until(601).repair("a1").phase, bench.deleted_jobs.len()), (Phase::Failed, 1));
}

#[test]
fn a_failed_node_that_recovers_later_has_its_burn_in_too() {
    let mut bench = readonly(HOOKS);
    bench.hooks.insert("save", HookState::Passed);
    bench.until(200).boot("a1");
    bench.until(2000).resolve("a1", fault::READONLY);
    bench.until(2500);
    assert_eq!((bench.marked(), calls(&bench, "burn")[0]), (vec!["a1"], 2300));
    bench.hooks.insert("burn", HookState::Passed);
    assert!(bench.until(2510).marked().is_empty());
}

#[test]
fn a_result_that_came_while_no_controller_ran_still_counts() {
    let mut bench = burning_in(HOOKS);
    bench.hooks.insert("burn", HookState::Passed);
    bench.restart_controller_at(9000);
    assert_eq!(bench.until(9001).repair("a1").phase, Phase::Succeeded);
}

#[test]
fn a_reboot_job_is_stored_so_that_the_first_release_sends_nothing_and_is_deleted_after_the_boot() {
    let mut bench = Bench::new("reboot: {enabled: true, methods: [job], job: {namespace: bmc, cronJob: reboot}}");
    bench.fire("a1", fault::READONLY);
    let stored = &serde_json::json!(bench.until(200).spec("a1"))["repair"]["status"];
    assert_eq!([&stored["phase"], &stored["attempts"][0]["actualMethod"]], ["Verifying", "job"]);
    assert_eq!((bench.repair("a1").attempts[0].method, bench.deleted_jobs.len()), (Method::Job, 0));
    bench.boot("a1");
    assert_eq!((bench.until(201).deleted_jobs.len(), bench.reboots.len()), (1, 1));
}

#[test]
fn a_drained_node_that_fails_its_burn_in_is_a_failed_repair() {
    let mut bench = readonly(&format!("{HOOKS}faults: {{ReadonlyFilesystemProblem: {{steps: [drain]}}}}"));
    bench.hooks.extend([("save", HookState::Passed), ("burn", HookState::Failed)]);
    bench.until(200).resolve("a1", fault::READONLY);
    assert!(bench.until(9000).repair("a1").message.ends_with("beforeReturn hook burn failed (its reply)"));
    assert_eq!(bench.store.snapshot.pool("a").unwrap().blocks.len(), 1);
}
