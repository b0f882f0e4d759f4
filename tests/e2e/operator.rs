//! What a person does to hold a repair back, or to let one go ahead.

use serde_json::json;

use crate::{
    READ_ONLY,
    lab::{
        Lab,
        machine::Condition,
        process::{repo_file, stdout_of, tool},
        rebooter::Reply,
        wait::wait_until,
    },
};

/// C17
#[tokio::test]
async fn silence_in_a_real_alertmanager_holds_the_repair_until_it_is_expired() {
    let mut lab = Lab::start(json!({"reboot": {"enabled": false}})).await;
    let machine = lab.fleet.add("worker", "a").await;
    let monitoring = lab.start_monitoring().await;
    let amtool = async |args: &[&str]| {
        let mut amtool = tool("amtool");
        amtool.arg(format!("--alertmanager.url={}", monitoring.alertmanager.url())).arg("silence").args(args);
        stdout_of(amtool, "").await
    };
    machine.set(Condition::ReadOnly);
    lab.wait_reason("worker", "RebootDisabled").await;

    let silence = amtool(&["add", "node=~work.*", "--author=test", "--comment=maintenance"]).await;
    lab.policy.change(
        json!({"reboot": {"enabled": true}, "alerts": {"alertmanagers": [{"url": monitoring.alertmanager.url()}]}}),
    );
    assert_eq!(lab.wait_reason("worker", "Silenced").await["silenced"], true);
    assert!(lab.repairs("worker").await.is_empty());
    amtool(&["expire", silence.trim()]).await;
    lab.wait_repair("worker", "Succeeded").await;
}

/// Runs the runbook's own command for `action`.
async fn as_in_the_runbook(lab: &Lab, action: &str, node: &str) {
    let runbook = std::fs::read_to_string(repo_file("docs/runbook.md")).unwrap();
    let command = runbook
        .lines()
        .skip_while(|line| !line.starts_with(&format!("# {action}")))
        .nth(1)
        .expect("the runbook has it");
    let kubectl = tool("kubectl").get_program().to_str().unwrap().to_owned();
    let mut shell = tool("sh");
    shell
        .arg("-c")
        .arg(command.replacen("kubectl", &kubectl, 1).replace("NODE", node))
        .env("KUBECONFIG", &lab.cluster.kubeconfig);
    stdout_of(shell, "").await;
}

/// S13, S14
#[tokio::test]
async fn each_of_the_runbooks_commands_ends_its_wait() {
    let mut lab = Lab::start(json!({"reboot": {"approval": true}})).await;
    lab.fleet.add("one", "a").await;
    lab.fleet.add("two", "a").await;
    lab.rebooter.script([Reply { status: 403, reboots: false }]);
    lab.break_disk("one").await;
    lab.wait_reason("one", "AwaitingApproval").await;
    as_in_the_runbook(&lab, "Pause", "").await;
    lab.wait_reason("one", "Paused").await;
    as_in_the_runbook(&lab, "Resume", "").await;
    as_in_the_runbook(&lab, "Approve", "one").await;
    lab.wait_reason("one", "RepairFailed").await;

    lab.policy.change(json!({"reboot": {"approval": false}}));
    lab.break_disk("two").await;
    lab.wait_reason("two", "PoolBlocked").await;
    as_in_the_runbook(&lab, "Unblock", "one").await;
    lab.finish_repair("two", READ_ONLY).await;
    as_in_the_runbook(&lab, "Retry", "one").await;
    wait_until("the retry to reboot the node", async || lab.machine("one").reboots() == 1).await;
}
