//! `nodemend simulate`, on the scenarios that are shipped.

use testkit::{
    golden::assert_golden,
    process::{nodemend, repo_file, run, stdout_of},
};

#[tokio::test]
async fn each_shipped_scenario_gives_its_timeline() {
    for scenario in ["bad-disk", "recurring-fault", "storage-outage", "stuck-kubelet"] {
        let mut command = nodemend();
        command.current_dir(repo_file("examples/scenarios"));
        command.args(["simulate", "--config", "policy.yaml", &format!("{scenario}.yaml")]);
        assert_golden(&format!("simulate-{scenario}.txt"), &stdout_of(command, "").await);
    }
    let mut command = nodemend();
    command.current_dir(repo_file("examples/scenarios"));
    command.args(["simulate", "--config", "gpu-policy.yaml", "kernel-patch.yaml"]);
    assert_golden("simulate-kernel-patch.txt", &stdout_of(command, "").await);
}

#[tokio::test]
async fn a_policy_given_as_the_scenario_is_refused() {
    let mut command = nodemend();
    command.current_dir(repo_file("examples/scenarios")).args(["simulate", "--config", "policy.yaml", "policy.yaml"]);
    let output = run(command, "").await;
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("policy.yaml: line 1: version:"));
}
