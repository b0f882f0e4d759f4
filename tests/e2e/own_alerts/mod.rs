//! Alerts that were not written for nodemend, from a real Prometheus through a real Alertmanager.

mod examples;

use std::{fs, net::SocketAddr};

use axum::{Router, routing::get};
use jiff::Timestamp;
use serde_json::{Value, json};
use testkit::{
    Lab,
    api::{HEALTHS, NODES, PODS, items, text},
    kubelet::is_ready,
    machine::Condition,
    monitoring::Monitoring,
    net::{self, Port},
    objects::Marks,
    process::{run, stdout_of, tool},
    wait::{wait_for, wait_until},
};

/// The rule gets the label that the shipped route matches.
async fn monitor(lab: &Lab, mut rule: Value, exporters: &[SocketAddr]) -> Monitoring {
    rule["labels"] = json!({"nodemend": "fault"});
    let file = lab.cluster.dir().join("own-rules.yaml");
    fs::write(&file, json!({"groups": [{"name": "own", "rules": [rule]}]}).to_string()).unwrap();
    Monitoring::with_rules(lab.cluster.dir(), &lab.fleet, &lab.controller, &file, exporters).await
}

async fn findings(lab: &Lab, check: &str, flags: &str) -> Vec<Value> {
    let report: Value =
        serde_json::from_slice(&run(lab.command(&format!("doctor -o json{flags}")), "").await.stdout).unwrap();
    items(&report["findings"]).iter().filter(|finding| finding["check"] == check).cloned().collect()
}

#[tokio::test]
async fn an_alert_that_leaves_out_cordoned_nodes_gets_its_one_reboot() {
    let lab = Lab::start(json!({"faults": {"KubeNodeNotReady": {"rebootAfter": "1s"}}})).await;
    let machine = lab.fleet.add("worker", "a").await;
    lab.hold_drain("worker").await;
    let api = lab.cluster.api.clone();
    let kube_state_metrics = async move || {
        let node = api.get(NODES, "worker").await;
        let (ready, cordoned) = (u8::from(is_ready(&node)), u8::from(Marks::of(&node).cordoned));
        format!(
            "kube_node_status_condition{{node=\"worker\",condition=\"Ready\",status=\"true\"}} {ready}\n\
             kube_node_spec_unschedulable{{node=\"worker\"}} {cordoned}\n"
        )
    };
    let (exporter, _serving) = net::serve(Router::new().route("/metrics", get(kube_state_metrics))).await;
    let expression = r#"kube_node_status_condition{condition="Ready",status="true"} == 0 and on (node) kube_node_spec_unschedulable == 0"#;
    let _monitoring =
        monitor(&lab, json!({"alert": "KubeNodeNotReady", "expr": expression, "for": "2s"}), &[exporter]).await;

    machine.set(Condition::KubeletDown);
    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": Timestamp::now()}]}});
    // A heartbeat that was under way may undo the first patch.
    wait_until("the mark", async || {
        let is_marked = lab.marks("worker").await.cordoned;
        if !is_marked {
            lab.patch(NODES, "worker/status", unready.clone()).await;
        }
        is_marked
    })
    .await;
    wait_until("the cordon to resolve the alert", async || {
        lab.get(HEALTHS, "worker").await["spec"]["repair"]["notReady"]["resolvedAt"].is_string()
    })
    .await;
    assert_eq!(machine.reboots(), 0);
    lab.delete(PODS, "worker?gracePeriodSeconds=0").await;
    lab.wait_ending("worker").await;
    assert_eq!((lab.phases("worker").await, machine.reboots()), (vec!["Succeeded".into()], 1));
}

#[tokio::test]
async fn a_fault_that_outlasts_its_reboot_cannot_hide_behind_a_for() {
    let mut lab = Lab::start(json!({
        "faults": {"BadDisk": {"rebootAfter": "1s"}},
        "verify": {"quietFor": "8s", "timeout": "15s"},
        "pools": {"patient": {"faults": {"BadDisk": {"quietFor": "1m"}}}},
    }))
    .await;
    let (patient, witnessed) = (lab.fleet.add("patient", "patient").await, lab.fleet.add("witnessed", "a").await);
    let rule = json!({"alert": "BadDisk", "expr": r#"max by (node) (problem_gauge{type="ReadonlyFilesystem"}) == 1"#, "for": "20s"});
    let monitoring = monitor(&lab, rule, &[]).await;
    let prometheus = monitoring.prometheus.url();

    patient.set(Condition::BadDisk);
    assert!(text(&findings(&lab, "alert rules", "").await[0]["message"]).contains("BadDisk is not checked"));
    let found = findings(&lab, "alert rules", &format!(" --prometheus {prometheus}")).await;
    assert_eq!(found[0]["level"], "Problem");
    assert!(text(&found[0]["message"]).starts_with("BadDisk has `for: 20s`, which outlasts its quiet time of 8s"));
    witnessed.set(Condition::BadDisk);
    lab.nodemend("pause --node witnessed").await;
    assert_eq!(lab.wait_ending("patient").await["status"]["phase"], "Failed");

    lab.policy.change(json!({"alerts": {"prometheus": {"url": prometheus}}}));
    wait_until("doctor to see the new policy", async || {
        findings(&lab, "alert rules", "")
            .await
            .iter()
            .any(|it| text(&it["message"]).contains("sees it while it is pending"))
    })
    .await;
    lab.nodemend("resume --node witnessed").await;
    assert_eq!(lab.wait_ending("witnessed").await["status"]["phase"], "Failed");
    assert_eq!((patient.reboots(), witnessed.reboots()), (1, 1));
}

#[tokio::test]
async fn a_silence_during_the_reboot_does_not_fail_a_good_repair() {
    let mut lab =
        Lab::start(json!({"alerts": {"freshFor": "15s"}, "pools": {"unasked": {"verify": {"timeout": "10s"}}}})).await;
    for node in ["unasked", "by-alertmanager", "by-prometheus"] {
        lab.fleet.add(node, node).await;
    }
    let monitoring = lab.start_monitoring().await;
    let (prometheus, alertmanager) = (monitoring.prometheus.url(), monitoring.alertmanager.url());
    let silence_its_reboot = async |lab: &Lab, node: &str| {
        let machine = lab.machine(node);
        machine.hold_boot();
        machine.set(Condition::ReadOnly);
        lab.wait_reboot(node).await;
        let mut amtool = tool("amtool");
        amtool.arg(format!("--alertmanager.url={alertmanager}"));
        amtool.args(["silence", "add", &format!("node={node}"), "--author=test", "--comment=rebooting"]);
        stdout_of(amtool, "").await;
        machine.finish_boot();
    };

    silence_its_reboot(&lab, "unasked").await;
    lab.wait_reason("unasked", "RepairFailed").await;
    wait_until("the explanation", async || {
        lab.nodemend("explain unasked").await.contains("may have hidden the resolve")
    })
    .await;

    lab.policy.change(json!({"alerts": {"alertmanagers": [{"url": alertmanager}]}}));
    silence_its_reboot(&lab, "by-alertmanager").await;
    assert_eq!(lab.wait_ending("by-alertmanager").await["status"]["phase"], "Succeeded");
    lab.wait_marks("unasked", Marks::default()).await;

    let (closed, problem) = (Port::reserve(), [("kind", "prometheus")]);
    lab.policy.change(json!({"alerts": {"alertmanagers": [], "prometheus": {"url": closed.url()}}}));
    silence_its_reboot(&lab, "by-prometheus").await;
    lab.wait_repair("by-prometheus", "Verifying").await;
    lab.controller.wait_metric("nodemend_problems", &problem, 1).await;
    lab.policy.change(json!({"alerts": {"prometheus": {"url": prometheus, "matchLabels": {"cluster": "other"}}}}));
    wait_until("the empty answer to be refused", async || lab.nodemend("status").await.contains("no matching series"))
        .await;
    assert_eq!(lab.phases("by-prometheus").await, ["Verifying"]);
    lab.policy.change(json!({"alerts": {"prometheus": {"matchLabels": null}}}));
    assert_eq!(lab.wait_ending("by-prometheus").await["status"]["phase"], "Succeeded");
    assert_eq!(lab.get(HEALTHS, "by-prometheus").await["spec"]["alerts"][0]["unlisted"], true);
}

#[tokio::test]
async fn a_gpu_alert_finds_its_node_and_an_ambiguous_one_is_shown_with_the_reason() {
    let mut lab = Lab::start(json!({"faults": {"GpuFault": {}, "Exported": {}}})).await;
    for node in ["gpu-1", "gpu-2", "exporter", "faulty"] {
        lab.fleet.add(node, "a").await;
    }
    let series = r#"xid{Hostname="gpu-1"} 79
xid{hostname="gpu-2"} 79
"#;
    let (exporter, _serving) = net::serve(Router::new().route("/metrics", get(async move || series))).await;
    let monitoring = monitor(&lab, json!({"alert": "GpuFault", "expr": "xid > 0"}), &[exporter]).await;
    for node in ["gpu-1", "gpu-2"] {
        assert_eq!(lab.wait_reason(node, "RebootDisabled").await["name"], "GpuFault");
    }

    let mut amtool = tool("amtool");
    amtool.arg(format!("--alertmanager.url={}", monitoring.alertmanager.url()));
    amtool.args(["alert", "add", "Exported", "nodemend=fault", "node=exporter", "exported_node=faulty"]);
    stdout_of(amtool, "").await;
    let reason = "if faulty is the faulty one, add exported_node to alerts.nodeLabels";
    let found = wait_for("doctor to show it", async || findings(&lab, "ignored alert", "").await.pop()).await;
    assert!(text(&found["message"]).starts_with("Exported {exported_node=faulty, node=exporter,"), "{found}");
    assert!(text(&found["message"]).ends_with(reason));
    wait_until("the page to show it", async || net::fetch(&lab.controller.url("/")).await.unwrap().contains(reason))
        .await;
    let repeats = async || lab.controller.metric("nodemend_alerts_received_total", &[("result", "ignored")]).await;
    wait_until("it to be repeated", async || repeats().await >= Some(2.0)).await;
    assert_eq!(lab.controller.log().matches(reason).count(), 1);

    lab.policy.change(json!({"alerts": {"nodeLabels": ["node", "exported_node"]}}));
    assert_eq!(lab.wait_reason("faulty", "RebootDisabled").await["name"], "Exported");
    assert_eq!(lab.faults("exporter").await, [] as [Value; 0]);
}
