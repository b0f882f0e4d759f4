//! `nodemend doctor`: on a sound installation, and with each link broken in turn.

use serde_json::{Value, json};
use testkit::{
    Lab,
    api::{HEALTHS, NODES, items, text},
    golden::assert_golden,
    net::Port,
    process::{repo_file, run, stdout_of, tool},
    wait::wait_until,
};

const DAEMONS: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets";
const CONFIGS: &str = "/api/v1/namespaces/kube-system/configmaps";
const NPD: &str = "node-problem-detector";

/// Waits until doctor's problems are exactly one that says each of `wanted`.
async fn finds(lab: &Lab, wanted: &[&str]) {
    wait_until(&format!("doctor to find {wanted:?}"), async || {
        let output = run(lab.command("doctor -o json"), "").await;
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let problems: Vec<_> =
            items(&report["findings"]).iter().filter(|finding| finding["level"] == "Problem").collect();
        assert_eq!(output.status.code(), Some((!problems.is_empty()).into()));
        assert!(problems.iter().all(|problem| problem["fix"].is_string()));
        println!("{problems:?}");
        problems.len() == wanted.len()
            && problems.iter().zip(wanted).all(|(found, wanted)| text(&found["message"]).contains(wanted))
    })
    .await;
}

fn daemon(name: &str, image: &str, args: &[&str]) -> Value {
    let (labels, volumes) = (json!({"app": name}), json!([{"name": "config", "configMap": {"name": name}}]));
    let pod = json!({"containers": [{"name": "main", "image": image, "args": args}], "volumes": volumes});
    json!({
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

async fn report_as_agent(lab: &Lab, node: &str) {
    let object = lab.get(NODES, node).await;
    let (uid, boot_id) = (&object["metadata"]["uid"], &object["status"]["nodeInfo"]["bootID"]);
    let kind = "NodeHealth";
    lab.create(HEALTHS, json!({"apiVersion": "nodemend.io/v1alpha1", "kind": kind, "metadata": {"name": node}, "spec": {"nodeUid": uid}})).await;
    let blind = json!({"fault": "KubeProxyProblem", "state": "Unknown", "since": "2026-01-01T00:00:00Z", "message": "it has never answered"});
    lab.patch(
        HEALTHS,
        &format!("{node}/status"),
        json!({"status": {"nodeUid": uid, "bootId": boot_id, "probes": [blind]}}),
    )
    .await;
}

async fn shown(lab: &Lab, args: &str) -> String {
    let shown = String::from_utf8(run(lab.command(args), "").await.stdout).unwrap();
    let varies = regex::Regex::new(r"v1\.\d\d\.\S+|\d{4}-\d\d-\d\d [\d:]{8}").unwrap();
    varies.replace_all(&shown, "…").into_owned()
}

#[tokio::test]
async fn doctor_finds_each_break_and_nothing_once_it_is_mended() {
    let mut lab = Lab::start(json!({})).await;
    lab.fleet.add("worker", "a").await;
    crate::chart::install_over(&lab.cluster).await;
    let monitoring = lab.start_monitoring().await;
    let alertmanager = monitoring.alertmanager.url();
    finds(&lab, &["none has reported on worker", "none has ever arrived"]).await;
    assert_golden("doctor-broken.txt", &shown(&lab, "doctor").await);

    let values: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(repo_file("examples/npd-values.yaml")).unwrap()).unwrap();
    let configs = &values["settings"]["custom_monitor_definitions"];
    lab.create(CONFIGS, json!({"metadata": {"name": NPD}, "data": configs})).await;
    let own = "--config.custom-plugin-monitor=/custom-config/nodemend.json";
    lab.create(DAEMONS, daemon(NPD, "npd:v0.8.20", &[own])).await;
    report_as_agent(&lab, "worker").await;
    let mut amtool = tool("amtool");
    amtool.arg(format!("--alertmanager.url={alertmanager}")).args([
        "alert",
        "add",
        "NodemendTest",
        "nodemend=fault",
        "namespace=default",
    ]);
    stdout_of(amtool, "").await;
    finds(&lab, &[]).await;
    assert_golden("doctor-sound.txt", &shown(&lab, &format!("doctor --alertmanager {alertmanager}")).await);

    let stock = "--config.custom-plugin-monitor=/config/health-checker-kubelet.json";
    lab.patch(DAEMONS, NPD, daemon(NPD, "npd:1.19.74", &[stock])).await;
    finds(&lab, &["is 1.19.74", "health-checker-kubelet.json restarts"]).await;
    lab.patch(DAEMONS, NPD, daemon(NPD, "npd:1.19.75", &[own])).await;
    let repairing = text(&configs["nodemend.json"]).replacen("\"--enable-repair=false\",", "", 1);
    lab.patch(CONFIGS, NPD, json!({"data": {"nodemend.json": repairing}})).await;
    finds(&lab, &["nodemend.json restarts"]).await;
    lab.patch(CONFIGS, NPD, json!({"data": configs})).await;

    lab.create(DAEMONS, daemon("kured", "kured:1", &[])).await;
    lab.create(DAEMONS, daemon("other", "self-node-remediation:1", &[])).await;
    finds(&lab, &["does not say which", "may taint, drain or reboot"]).await;
    lab.patch(DAEMONS, "kured", daemon("kured", "kured:1", &["--annotate-nodes"])).await;
    lab.delete(DAEMONS, "other").await;

    let (closed, url) = (Port::reserve(), &lab.rebooter.url);
    lab.policy.change(json!({
        "alerts": {"freshFor": "5s", "alertmanagers": [{"url": alertmanager}, {"url": closed.url()}]},
        "reboot": {"methods": ["webhook", "aws"], "webhook": {"url": closed.url()}, "aws": {"endpoint": closed.url()}},
        "pools": {"A": {"dryRun": true}},
    }));
    let broken = [
        "pool A, which no node is in",
        "cannot connect",
        "names no EC2 instance",
        "are left Unconfirmed",
        "[1] does not answer",
    ];
    finds(&lab, &broken).await;
    lab.policy.change(
        json!({"alerts": null, "pools": null, "reboot": {"methods": ["agent", "webhook"], "webhook": {"url": url}}}),
    );
    finds(&lab, &[]).await;
    lab.patch(NODES, "worker", json!({"metadata": {"labels": {"nodemend.io/pool": null}}})).await;
    assert!(shown(&lab, "doctor").await.contains("no pool label"));
    assert_eq!(lab.rebooter.calls(), []);

    let proxy = testkit::proxy::Proxy::start(&lab.cluster).await;
    for (version, said) in [("v1.30.4-r0-30.0.12.3", "upgrade to …"), ("custom", "cannot be compared")] {
        proxy.set_version(version);
        assert!(shown(&lab, &format!("doctor --kubeconfig {}", proxy.kubeconfig.display())).await.contains(said));
    }

    lab.policy.write("dryRun: maybe");
    let older =
        r#"[{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/pause"}]"#;
    lab.cluster.kubectl(&["patch", "crd", "repairpools.nodemend.io", "--type=json", "-p", older]).await;
    lab.cluster.kubectl(&["delete", "rolebinding", "nodemend-events"]).await;
    let down = json!({"status": {"numberUnavailable": 2}});
    lab.patch("/apis/apps/v1/namespaces/ops/daemonsets", "nodemend-agent/status", down).await;
    let mut broken = ["is older than", "may not create events", "not ready: 2", "earlier policy"];
    finds(&lab, &broken).await;
    assert!(lab.controller.terminate().await.success());
    broken[3] = "no controller is running";
    finds(&lab, &broken).await;
    lab.cluster.kubectl(&["delete", "crd", "repairpools.nodemend.io"]).await;
    (broken[0], broken[3]) = ("is missing", "not installed");
    finds(&lab, &broken).await;
}
