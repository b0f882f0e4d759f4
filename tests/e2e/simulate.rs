//! `nodemend simulate`, on the scenarios that are shipped.

use testkit::{
    golden::assert_golden,
    process::{nodemend, repo_file, run, stdout_of},
};

#[tokio::test]
async fn each_shipped_scenario_gives_its_timeline() {
    let plain = ["bad-disk", "recurring-fault", "storage-outage", "stuck-kubelet"].map(|name| (name, "policy.yaml"));
    let others = [("kernel-patch", "gpu-policy.yaml"), ("broken-hardware", "steps-policy.yaml")];
    for (scenario, policy) in plain.into_iter().chain(others) {
        let mut command = nodemend();
        command.current_dir(repo_file("examples/scenarios"));
        command.args(["simulate", "--config", policy, &format!("{scenario}.yaml")]);
        assert_golden(&format!("simulate-{scenario}.txt"), &stdout_of(command, "").await);
    }
}

#[tokio::test]
async fn a_policy_given_as_the_scenario_is_refused() {
    let mut command = nodemend();
    command.current_dir(repo_file("examples/scenarios")).args(["simulate", "--config", "policy.yaml", "policy.yaml"]);
    let output = run(command, "").await;
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("policy.yaml: line 1: version:"));
}
