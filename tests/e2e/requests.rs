//! Requests, early cordons and the commands for them.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::{
    Lab,
    api::{BUDGETS, NODES, PODS, REQUESTS, name, text},
    objects::{Marks, pod_on, request},
    process::{run, stdout_of, tool},
    wait::wait_until,
};

use crate::READ_ONLY;

/// What a command that must fail says.
async fn error_of(lab: &Lab, args: &str) -> String {
    let output = run(lab.command(args), "").await;
    assert!(!output.status.success(), "{args}: {}", String::from_utf8_lossy(&output.stdout));
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[tokio::test]
async fn a_request_is_refused_at_once_or_acts_once_however_often_it_is_applied() {
    let lab = Lab::start(json!({"pools": {"off": {"reboot": {"enabled": false}}}})).await;
    let (worker, other) = (lab.fleet.add("worker", "a").await, lab.fleet.add("other", "off").await);
    lab.wait_known("off").await;
    wait_until("the policy to be published", async || !lab.nodemend("status").await.contains("No controller")).await;
    for (args, reason) in [
        ("request reboot", "required arguments were not provided"),
        ("request reset worker", "reset.enabled to true"),
        ("request reboot worker --pool a", "cannot be used with"),
        ("request reboot worker nobody", "there is no node nobody"),
        ("request reboot -l a=b", "its selector matches no node"),
        ("request reboot --pool off", "set pools.off.reboot.enabled to true"),
        ("cancel nothing", "there is no RepairRequest nothing"),
        ("cancel --node worker", "nothing holds worker"),
    ] {
        let error = error_of(&lab, args).await;
        assert!(error.contains(reason), "{args}: {error}");
    }
    assert_eq!(lab.list(REQUESTS).await, [] as [Value; 0]);
    for (name, spec, reason) in [
        ("empty", json!({"action": "reboot"}), "refused: it names no node"),
        ("bad-key", json!({"action": "reboot", "selector": "a/b/c=d"}), "refused: unable to parse requirement"),
    ] {
        lab.create(REQUESTS, request(name, spec)).await;
        let status = lab.wait_request(name).await;
        assert!(status["phase"] == "Failed" && text(&status["message"]).starts_with(reason), "{status}");
    }

    let selector = json!({"matchLabels": {"nodemend.io/pool": "a"}});
    let object = request("patch", json!({"action": "reboot", "selector": selector, "reason": "CVE"})).to_string();
    for _ in 0..2 {
        let mut apply = tool("kubectl");
        apply.arg("--kubeconfig").arg(&lab.cluster.kubeconfig).arg("--cache-dir").arg(lab.cluster.dir().join("cache"));
        apply.args(["apply", "-f", "-"]);
        stdout_of(apply, &object).await;
        let status = lab.wait_request("patch").await;
        assert_eq!([&status["phase"], &status["done"], &status["total"]], [&json!("Succeeded"), &json!(1), &json!(1)]);
    }
    assert_eq!((worker.reboots(), other.reboots(), lab.marks("worker").await), (1, 0, Marks::default()));
    let explained = lab.nodemend("explain worker").await;
    assert!(explained.contains("Reboot for RepairRequest patch") && explained.contains("patch: CVE"), "{explained}");

    let made = lab.nodemend("request reboot worker").await;
    wait_until("the wait to show", async || lab.nodemend("explain worker").await.contains("Waiting  Cooldown")).await;
    let name = made.split(' ').nth(1).unwrap();
    lab.nodemend(&format!("cancel {name}")).await;
    assert_eq!(lab.wait_request(name).await["phase"], "Cancelled");
}

#[tokio::test]
async fn a_budget_fails_the_request_and_a_drained_node_stays_out_until_the_cancel() {
    let mut lab = Lab::start(json!({"drain": {"minTimeout": "3s", "maxTimeout": "3s"}})).await;
    lab.cluster.start_controller_manager();
    let machine = lab.fleet.add("worker", "a").await;
    lab.run_pod("worker", "db", json!([])).await;
    let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}});
    lab.create(BUDGETS, json!({"metadata": {"name": "quorum"}, "spec": budget})).await;
    wait_until("the budget to count", async || lab.get(BUDGETS, "quorum").await["status"]["currentHealthy"] == 1).await;
    let before = lab.get(NODES, "worker").await;

    let error = error_of(&lab, "request reboot worker --wait").await;
    assert!(error.contains("Failed, with 0 of 1 done") && error.contains("budget quorum"), "{error}");
    lab.wait_released("worker").await;
    lab.assert_restored(&before).await;
    assert!(lab.is_untouched("db").await && lab.pool("a").await["blocks"].is_null());

    // A pod that lands on the cordoned node is not evicted, and its budget must stop the reboot too.
    lab.delete(PODS, "db").await;
    lab.policy.change(json!({"drain": {"minTimeout": "1m", "maxTimeout": "1m"}}));
    lab.set_env([]).await;
    let mut slow = pod_on("worker", "slow");
    slow["metadata"]["finalizers"] = json!(["example.com/slow"]);
    lab.create(PODS, slow).await;
    let come_back = async {
        wait_until("the eviction", async || !lab.is_untouched("slow").await).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        lab.run_pod("worker", "db", json!([])).await;
        lab.patch(PODS, "slow", json!({"metadata": {"finalizers": []}})).await;
    };
    let (error, ()) = tokio::join!(error_of(&lab, "request reboot worker --wait"), come_back);
    assert!(error.contains("the disruption budget quorum covers it"), "{error}");

    lab.delete(BUDGETS, "quorum").await;
    let printed = lab.nodemend("request drain worker --wait").await;
    lab.wait_marks("worker", Marks::new("drained", "NoSchedule")).await;
    assert!(lab.pods_on("worker").await.is_empty() && lab.nodemend("status").await.contains("cordoned: worker"));
    lab.controller.wait_metric("nodemend_repairs_total", &[("action", "drain"), ("outcome", "succeeded")], 1).await;
    lab.controller.wait_metric("nodemend_nodes_cordoned", &[("pool", "a")], 1).await;
    let table = lab.cluster.kubectl(&["get", "noderepairs"]).await;
    assert!(table.contains(" Drain ") && table.contains(" Reboot "), "{table}");

    lab.nodemend(&format!("cancel {}", printed.split(' ').nth(1).unwrap())).await;
    lab.wait_released("worker").await;
    lab.assert_restored(&before).await;
    assert_eq!(machine.reboots(), 0);
}

#[tokio::test]
async fn an_early_cordon_holds_a_node_whose_pod_blocks_its_repair_and_cleanup_lifts_it() {
    let policy = json!({"faults": {READ_ONLY: {"cordonAfter": "0s"}}, "reboot": {"blockingPods": [{"selector": "app=training"}]}});
    let mut lab = Lab::start(policy).await;
    lab.fleet.add("worker", "a").await;
    lab.run_pod("worker", "training", json!([])).await;
    let before = lab.get(NODES, "worker").await;
    lab.break_disk("worker").await;
    lab.wait_reason("worker", "BlockedByPod").await;
    lab.wait_marks("worker", Marks { cordoned: true, ..Marks::default() }).await;
    let labelled = lab.list(&format!("{NODES}?labelSelector=nodemend.io/cordoned-early")).await;
    assert_eq!(name(&labelled[0]), "worker");
    assert!(lab.is_untouched("training").await && lab.nodemend("explain worker").await.contains("cordoned early"));

    lab.controller.kill();
    lab.nodemend("cleanup").await;
    lab.assert_restored(&before).await;
    assert!(lab.pool("a").await["cordoned"].is_null());
}

#[tokio::test]
async fn a_drained_node_returns_when_the_crd_of_requests_is_deleted_while_no_controller_runs() {
    let mut lab = Lab::start(json!({})).await;
    lab.fleet.add("worker", "a").await;
    let before = lab.get(NODES, "worker").await;
    lab.nodemend("request drain worker --wait").await;
    lab.controller.kill();
    lab.cluster.kubectl(&["delete", "crd", "repairrequests.nodemend.io"]).await;
    lab.controller.start().await;
    lab.wait_released("worker").await;
    lab.assert_restored(&before).await;
}
