//! The kind of cause that each failure is stored with.

use strum::IntoEnumIterator;

use super::*;

const HOOK: &str = "{name: check, webhook: {url: 'http://hook.test'}}";
const POWER_CYCLE: &str = "powerCycle: {enabled: true, methods: [webhook], webhook: {url: 'http://bmc.test'}";

#[test]
fn a_failure_is_stored_with_its_kind_of_cause() {
    use FailureKind::*;
    let boots: Edit = |bench| bench.until(200).boot("a1");
    let cases: [(FailureKind, String, Edit); 7] = [
        (NotCured, String::new(), boots),
        (NotBack, String::new(), |_| {}),
        (MethodFailed, String::new(), |bench| bench.reply = Some(Outcome::Refused)),
        (StepUnfinished, format!("{POWER_CYCLE}}}"), boots),
        (CalledOff, format!("{POWER_CYCLE}, approval: true}}"), |bench| {
            bench.until(200).boot("a1");
            bench.until(1100).set_pause(Some(Pause::default()));
        }),
        (DrainFailed, "drain: {onTimeout: fail}".into(), |bench| {
            bench.pod("a1", "db");
            bench.protected.insert("db".into());
        }),
        (HookFailed, format!("hooks: {{beforeDrain: [{HOOK}]}}"), |bench| {
            bench.hooks.insert("check", HookState::Failed);
        }),
    ];
    for (kind, policy, edit) in cases {
        let mut bench = readonly(&policy);
        edit(&mut bench);
        let repair = bench.until(3000).repair("a1");
        assert_eq!((repair.phase, &repair.cause), (Phase::Failed, &kind.to_string()), "{}", repair.message);
    }
}

#[test]
fn the_alert_and_the_runbook_have_words_for_each_kind() {
    let read = |file| std::fs::read_to_string(testkit::process::repo_file(file)).unwrap();
    for kind in FailureKind::iter() {
        assert!(read("docs/runbook.md").contains(&format!("`{kind}`")), "{kind}");
        assert!(kind == FailureKind::Unknown || read("rules/nodemend.yaml").contains(&format!("\"{kind}\"")), "{kind}");
    }
}

#[test]
fn a_drain_that_waits_names_what_keeps_its_pod() {
    assert_eq!(draining("").repair("a1").message, "evicting pods; app/db cannot leave yet: budget db");
}
