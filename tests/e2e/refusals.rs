//! Admission and RBAC that keep refusing one of the controller's requests, and Alertmanagers that are down.

use serde_json::{Value, json};
use testkit::{
    Lab,
    api::{NODES, REPAIRS},
    monitoring::start_alertmanager,
    net::{self, Port},
    objects::Marks,
    process::run,
    proxy::Fate,
    wait::wait_until,
};

use crate::READ_ONLY;

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";
const WORDS: &str = "the platform team forbids this";

/// Refuses the writes to `resource` for which `allowed` is false, and returns once the API server enforces that.
async fn forbid(lab: &Lab, group: &str, resource: &str, allowed: &str) {
    let rule = |group, resource| json!({"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource]});
    let expression = format!("request.resource.resource != 'limitranges' && ({allowed})");
    let spec = json!({
        "matchConstraints": {"resourceRules": [rule(group, resource), rule("", "limitranges")]},
        "validations": [{"expression": expression, "message": WORDS}],
    });
    let named = |spec: Value| json!({"metadata": {"name": "guard"}, "spec": spec});
    lab.create(&format!("{ADMISSION}/validatingadmissionpolicies"), named(spec)).await;
    let binding = named(json!({"policyName": "guard", "validationActions": ["Deny"]}));
    lab.create(&format!("{ADMISSION}/validatingadmissionpolicybindings"), binding).await;
    wait_until("the guard to apply", async || {
        let path = "/api/v1/namespaces/default/limitranges?dryRun=All";
        lab.send(reqwest::Method::POST, path, Some(named(json!({"limits": []})))).await.is_err()
    })
    .await;
}

async fn allow(lab: &Lab) {
    lab.delete(&format!("{ADMISSION}/validatingadmissionpolicybindings"), "guard").await;
}

/// Waits until `explain`, `doctor` and the metric all tell of the problem.
async fn wait_told(lab: &Lab, kind: &str, words: &str) {
    wait_until("explain to have the server's words", async || lab.nodemend("explain worker").await.contains(words))
        .await;
    assert!(lab.controller.metric("nodemend_problems", &[("kind", kind)]).await >= Some(1.0));
    wait_until("doctor to have them", async || {
        String::from_utf8(run(lab.command("doctor"), "").await.stdout).unwrap().contains(words)
    })
    .await;
}

async fn lab_with_worker() -> Lab {
    let lab = Lab::start(json!({})).await;
    lab.fleet.add("worker", "a").await;
    lab
}

#[tokio::test]
async fn a_refused_taint_is_told_of_and_the_repair_can_still_be_cancelled() {
    let lab = lab_with_worker().await;
    let before = lab.get(NODES, "worker").await;
    forbid(&lab, "", "nodes", "!has(object.spec.taints)").await;
    lab.break_disk("worker").await;
    wait_told(&lab, "request", WORDS).await;
    lab.alerts.resolve("worker", READ_ONLY).await;
    lab.wait_cancelled("worker", 0).await;
    lab.wait_released("worker").await;
    lab.assert_restored(&before).await;
    lab.controller.wait_metric("nodemend_problems", &[], 0).await;
}

#[tokio::test]
async fn a_node_whose_marks_may_not_be_removed_stays_in_the_gauges() {
    let lab = lab_with_worker().await;
    forbid(&lab, "", "nodes", "has(object.spec.taints) || oldObject == null || !has(oldObject.spec.taints)").await;
    lab.break_disk("worker").await;
    lab.finish_repair("worker", READ_ONLY).await;
    wait_told(&lab, "request", WORDS).await;
    assert_eq!(lab.controller.metric("nodemend_nodes_marked", &[("pool", "a")]).await, Some(1.0));
    allow(&lab).await;
    lab.wait_marks("worker", Marks::default()).await;
    lab.controller.wait_metric("nodemend_nodes_marked", &[], 0).await;
}

#[tokio::test]
async fn a_record_that_cannot_be_written_holds_no_pool() {
    let lab = lab_with_worker().await;
    lab.fleet.add("next", "a").await;
    forbid(&lab, "nodemend.io", "noderepairs", "false").await;
    for node in ["worker", "next"] {
        lab.break_disk(node).await;
        lab.wait_reboot(node).await;
        if node == "worker" {
            wait_told(&lab, "request", WORDS).await;
        }
        lab.alerts.resolve(node, READ_ONLY).await;
        lab.wait_marks(node, Marks::default()).await;
    }
    assert!(lab.list(REPAIRS).await.is_empty());
}

#[tokio::test]
async fn a_node_whose_pods_may_not_be_listed_or_evicted_waits_with_the_servers_words() {
    let mut lab = lab_with_worker().await;
    lab.run_pod("worker", "web", json!([])).await;
    let proxy = lab.insert_proxy().await;
    proxy.set_rule_for_all(|shown| if shown.path.starts_with("/api/v1/pods") { Fate::Refuse } else { Fate::Pass });
    lab.break_disk("worker").await;
    lab.wait_held_back("worker", "BlockedByPod").await;
    wait_told(&lab, "watch", "cannot read the pods: the proxy says no").await;

    proxy.set_rule(|path| if path.contains("/eviction") { Fate::Refuse } else { Fate::Pass });
    wait_told(&lab, "request", "cannot evict default/web: the proxy says no").await;
    proxy.release();
    lab.finish_repair("worker", READ_ONLY).await;
}

#[tokio::test]
async fn the_silences_of_an_alertmanager_that_is_down_hold_and_the_wait_for_the_last_one_ends() {
    let mut lab = lab_with_worker().await;
    lab.fleet.add("other", "b").await;
    let (ports, mut running) = ([Port::reserve(), Port::reserve()], Vec::new());
    for port in &ports {
        let dir = lab.cluster.dir().join(port.addr.port().to_string());
        std::fs::create_dir(&dir).unwrap();
        std::fs::write(dir.join("alertmanager.yaml"), "{route: {receiver: none}, receivers: [{name: none}]}").unwrap();
        running.push(start_alertmanager(&dir, port).await);
    }
    let now = jiff::Timestamp::now();
    let silence = json!({
        "matchers": [{"name": "node", "value": "worker", "isRegex": false}],
        "startsAt": now, "endsAt": now + jiff::SignedDuration::from_hours(1), "createdBy": "test", "comment": "work",
    });
    let posted = net::client(vec![]).post(format!("{}/api/v2/silences", ports[1].url())).json(&silence).send().await;
    posted.unwrap().error_for_status().unwrap();
    let alertmanagers = ports.each_ref().map(|port| json!({"url": port.url()}));
    lab.policy.change(json!({"alerts": {"alertmanagers": alertmanagers, "alertmanagerTimeout": "15s"}}));
    lab.set_env([]).await;
    lab.break_disk("worker").await;
    lab.wait_held_back("worker", "Silenced").await;

    running.pop();
    wait_told(&lab, "alertmanager", "alerts.alertmanagers[1] does not answer").await;
    running.pop();
    lab.controller.wait_metric("nodemend_problems", &[("kind", "alertmanager")], 2).await;
    lab.break_disk("other").await;
    lab.finish_repair("other", READ_ONLY).await;
    lab.wait_held_back("worker", "Silenced").await;
}
