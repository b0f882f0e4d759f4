//! The policy file, at start-up and when it is edited.

use serde_json::{Value, json};
use testkit::{Lab, api::text, process};

use crate::chart;

const TYPO: &str = "dryRun: false\nreboot:\n  enabeld: true\n";

#[tokio::test]
async fn edit_takes_effect_and_a_bad_one_keeps_the_last_good_policy() {
    let mut lab = Lab::start(json!({"reboot": {"enabled": false}})).await;
    for (node, pool) in [("early", "a"), ("late", "b"), ("other", "c")] {
        lab.fleet.add(node, pool).await;
    }
    for node in ["early", "other"] {
        lab.break_disk(node).await;
        lab.wait_reason(node, "RebootDisabled").await;
    }
    assert_eq!(lab.rebooter.calls(), []);

    let on = json!({"reboot": {"enabled": true}});
    lab.policy.change(json!({"pools": {"a": on, "b": on}}));
    lab.wait_reboot("early").await;

    lab.policy.write(TYPO);
    lab.controller.wait_metric("nodemend_config_valid", &[], 0).await;
    lab.break_disk("late").await;
    lab.wait_reboot("late").await;
    assert_eq!(lab.machine("other").reboots(), 0);

    lab.policy.change(json!({}));
    lab.controller.wait_metric("nodemend_config_valid", &[], 1).await;
}

#[tokio::test]
async fn bad_policy_stops_start_up_and_names_the_key_the_line_and_the_fix() {
    let mut lab = Lab::start(json!({})).await;
    lab.controller.kill();
    let earlier = lab.controller.log().len();

    lab.policy.write(TYPO);
    assert_eq!(lab.controller.spawn().wait_exit().await.code(), Some(1));
    let said = &lab.controller.log()[earlier..];
    for part in ["enabeld", "enabled"] {
        assert!(said.contains(part), "{said}");
    }
    assert!(said.contains("line 3") || said.contains("policy.yaml:3"), "{said}");
}

#[tokio::test]
async fn helm_values_are_checked_as_the_controller_will_read_them() {
    let dir = tempfile::tempdir().unwrap();
    let check = async |flag: &str, content: &str| {
        let (file, mut command) = (dir.path().join("file.yaml"), process::nodemend());
        std::fs::write(&file, content).unwrap();
        command.arg("check-config").args(flag.split_terminator(' ')).arg(file);
        process::stdout_of(command, "").await
    };
    let values = "image: {registry: example.test}
policy:
  reboot: &reboots
    enabled: yes
  pools:
    db: {reboot: {enabled: off}}
    gpu: {reboot: {<<: *reboots, methods: [aws]}}
";
    let rendered: Vec<Value> =
        serde_saphyr::from_multiple(&process::stdout_of(chart::template(), values).await).unwrap();
    let installed = text(&chart::find(&rendered, "ConfigMap")["data"]["policy.yaml"]);
    let said = check("--values", values).await;
    assert_eq!(said, check("", installed).await);
    assert!(said.contains("pool db: restarts on, reboots off") && said.contains("reboots on (aws)"), "{said}");

    let said = check("--values", &format!("{values}    web:\n      reboot:\n        enabled:\n")).await;
    assert!(said.contains("warning: line 10: policy.pools.web.reboot.enabled: it has no value"), "{said}");
}
