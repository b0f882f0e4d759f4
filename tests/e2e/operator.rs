//! What a person does to hold a repair back, or to let one go ahead.

use serde_json::json;
use testkit::{
    Lab,
    api::{EVENTS, HEALTHS, NODES, POOLS, text},
    golden::assert_golden,
    machine::Condition,
    objects::{Marks, TAINT},
    process::{nodemend, run, stdout_of, tool},
    rebooter::Reply,
    wait::wait_until,
};

use crate::READ_ONLY;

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

/// A lab, and what the commands run on it have printed.
struct Desk {
    lab: Lab,
    shown: String,
}

impl Desk {
    async fn run(&mut self, args: &str) {
        let output = run(self.lab.command(args), "").await;
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let said = regex::Regex::new(r"\d{4}-\d\d-\d\d [\d:]{8}").unwrap().replace_all(&said, "TIME");
        self.shown += &format!("$ nodemend {args}\n{said}[exit {}]\n", output.status.code().unwrap());
    }

    /// Waits for the reason, and runs the command that the explanation names.
    async fn follow(&mut self, node: &str, reason: &str) {
        self.lab.wait_reason(node, reason).await;
        let explained = self.lab.nodemend(&format!("explain {node} -o json")).await;
        let fault = &serde_json::from_str::<serde_json::Value>(&explained).unwrap()["faults"][0];
        self.run(text(&fault["message"]).split("`nodemend ").nth(1).unwrap().split('`').next().unwrap()).await;
    }

    /// A pod that tolerates the taint for long keeps the drain going.
    async fn start_drain(&self, node: &str) {
        self.lab.fleet.add(node, node).await;
        let patient = json!([{"key": TAINT, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 600}]);
        self.lab.run_pod(node, node, patient).await;
        self.lab.break_disk(node).await;
        self.lab.wait_events(node, &["Marked"]).await;
    }
}

#[tokio::test]
async fn the_command_that_an_explanation_names_ends_the_wait_and_leaves_an_event() {
    let lab = Lab::start(json!({"reboot": {"approval": true}})).await;
    let too_soon = run(lab.command("pause --pool a"), "").await;
    assert!(String::from_utf8_lossy(&too_soon.stderr).contains("has not recorded any pool yet"), "{too_soon:?}");
    lab.fleet.add("one", "a").await;
    lab.fleet.add("two", "a").await;
    lab.rebooter.script([Reply { status: 403, reboots: false }]);
    lab.break_disk("one").await;
    lab.wait_reason("one", "AwaitingApproval").await;
    wait_until("the pool's object, which is written apart", async || lab.list(POOLS).await.len() == 1).await;
    let mut desk = Desk { lab, shown: String::new() };
    for mistake in [
        "explain node/three",
        "resume",
        "resume --node one",
        "pause --pool b",
        "pause --node three",
        "unblock a",
        "retry one",
        "approve two",
    ] {
        desk.run(mistake).await;
    }
    for scope in ["--reason=upgrade", "--pool a --for 2h", "--node one"] {
        desk.run(&format!("pause {scope}")).await;
    }
    for scope in ["the cluster", "pool a", "node one"] {
        wait_until(scope, async || desk.lab.faults("one").await[0]["message"].to_string().contains(scope)).await;
        desk.follow("one", "Paused").await;
    }
    desk.follow("one", "AwaitingApproval").await;
    desk.lab.wait_reason("one", "RepairFailed").await;

    desk.lab.policy.change(json!({"reboot": {"approval": false}}));
    desk.lab.break_disk("two").await;
    desk.follow("two", "PoolBlocked").await;
    desk.lab.finish_repair("two", READ_ONLY).await;
    desk.follow("one", "RepairFailed").await;
    desk.lab.wait_reboot("one").await;
    assert_golden("steer.txt", &desk.shown);

    let events = desk.lab.list(EVENTS).await;
    let by_admin = events.iter().filter(|event| text(&event["message"]).starts_with("admin "));
    let mut told: Vec<_> =
        by_admin.map(|it| format!("{} {}", text(&it["reason"]), text(&it["involvedObject"]["kind"]))).collect();
    told.sort();
    let want = "Approved Node, Paused Node, Paused RepairCluster, Paused RepairPool, Resumed Node, Resumed RepairCluster, \
                Resumed RepairPool, RetryRequested Node, Unblocked Node";
    assert_eq!(told.join(", "), want);
}

#[tokio::test]
async fn a_pause_or_an_uncordon_calls_off_a_drain_until_it_is_resumed() {
    let mut desk = Desk { lab: Lab::start(json!({})).await, shown: String::new() };
    desk.start_drain("worker").await;
    let draining = || Marks::new("repairing", "NoSchedule");
    for by_hand in [false, true] {
        if by_hand {
            desk.lab.patch(NODES, "worker", json!({"spec": {"unschedulable": false}})).await;
        } else {
            desk.run("pause --pool worker").await;
        }
        desk.lab.wait_marks("worker", Marks::default()).await;
        desk.follow("worker", "Paused").await;
        desk.lab.wait_marks("worker", draining()).await;
        wait_until("the drain", async || desk.lab.get(HEALTHS, "worker").await["spec"]["repair"]["counted"] == true)
            .await;
    }
    assert_eq!(desk.lab.rebooter.calls(), []);
}

#[tokio::test]
async fn uninstalling_in_mid_drain_strands_no_node_with_or_without_the_controller() {
    let mut desk = Desk { lab: Lab::start(json!({})).await, shown: String::new() };
    for node in ["first", "second"] {
        desk.start_drain(node).await;
    }
    desk.run("cleanup --dry-run").await;
    assert_eq!(desk.lab.marks("first").await, Marks::new("repairing", "NoSchedule"));
    desk.run("cleanup --node first").await;
    assert_eq!(desk.lab.marks("second").await, Marks::new("repairing", "NoSchedule"));
    assert!(desk.lab.controller.terminate().await.success());
    desk.run("cleanup").await;
    assert_golden("cleanup.txt", &desk.shown);
    assert!(desk.lab.nodemend("status").await.contains("No controller is running"));

    for node in ["first", "second"] {
        let object = desk.lab.get(NODES, node).await;
        assert!(
            desk.lab.marks(node).await == Marks::default() && object["metadata"]["annotations"].is_null(),
            "{object}"
        );
        assert_eq!(desk.lab.repairs(node).await[0]["status"]["phase"], "Cancelled");
    }
    desk.lab.wait_events("second", &["CleanedUp"]).await;
    // A finalizer that was left would hold this up.
    desk.lab.cluster.kubectl(&["delete", "crd", "--all", "--timeout=100s"]).await;
}

#[tokio::test]
async fn it_works_as_a_kubectl_plugin_and_bash_completes_it() {
    let lab = Lab::start(json!({})).await;
    let dir = lab.cluster.dir();
    std::os::unix::fs::symlink(nodemend().get_program(), dir.join("kubectl-nodemend")).unwrap();
    let mut kubectl = tool("kubectl");
    kubectl.env("PATH", dir).args(["nodemend", "status", "--kubeconfig"]).arg(&lab.cluster.kubeconfig);
    assert!(stdout_of(kubectl, "").await.starts_with("0 nodes, 0 pools"));

    let ask = "COMP_WORDS=(nodemend unb); COMP_CWORD=1; _nodemend nodemend unb nodemend; echo $COMPREPLY";
    assert_eq!(stdout_of(tool("bash"), &(lab.nodemend("completions bash").await + ask)).await, "unblock\n");
}

#[tokio::test]
async fn a_pool_can_be_paused_before_the_controller_has_recorded_it() {
    let mut lab = Lab::start(json!({})).await;
    assert!(lab.controller.terminate().await.success());
    lab.fleet.add("worker", "new").await;
    assert!(lab.list(POOLS).await.is_empty());
    lab.nodemend("pause --pool new").await;

    lab.controller.start().await;
    lab.break_disk("worker").await;
    lab.wait_held_back("worker", "Paused").await;
}
