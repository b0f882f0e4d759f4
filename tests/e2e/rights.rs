//! What the right to make requests allows, and what the controller's right to make Jobs does.

use reqwest::Method;
use serde_json::{Value, json};
use testkit::{
    api::{Api, HEALTHS, NODES, REQUESTS, items, text},
    cluster::Cluster,
    jobs::{self, CRON_JOBS, JOBS},
    objects::request,
    process::{run, stdout_of},
    wait::wait_until,
};

use crate::chart::{account_token, helm, lab_with_the_charts_account, refused, template};

async fn rules_of(account: &Api) -> Vec<Value> {
    let review = json!({"spec": {"namespace": "ops"}});
    items(&account.create("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", review).await["status"]["resourceRules"]).to_vec()
}

#[tokio::test]
async fn a_requester_can_only_request_and_a_job_cannot_reach_the_agents_account() {
    let mut cluster = Cluster::start().await;
    cluster.start_controller_manager();
    cluster.api.add_cron_jobs().await;
    let mut install = helm(&cluster.kubeconfig, "install");
    install.arg("--create-namespace");
    stdout_of(install, "{jobs: {namespaces: [checks]}, agent: {nodeSelector: {runs: nowhere}}}").await;
    cluster.kubectl(&["wait", "crd", "--all", "--for=condition=Established"]).await;
    cluster.kubectl(&["create", "serviceaccount", "-n=ops", "patcher"]).await;
    let requester = Api { token: account_token(&cluster, "patcher", Value::Null).await, ..cluster.api.clone() };
    let before = rules_of(&requester).await;
    let binding =
        ["create", "clusterrolebinding", "patcher", "--clusterrole=nodemend-requester", "--serviceaccount=ops:patcher"];
    cluster.kubectl(&binding).await;
    let hooks = json!({"beforeReturn": [{"name": "burn-in", "job": jobs::template("passes")}]});
    let (lab, token) = lab_with_the_charts_account(cluster, json!({"hooks": hooks})).await;
    let machine = lab.fleet.add("worker", "a").await;
    lab.wait_known("a").await;

    // The role adds one rule, and that is enough for the command.
    let added: Vec<_> = rules_of(&requester).await.into_iter().filter(|rule| !before.contains(rule)).collect();
    assert_eq!(added.iter().map(|rule| &rule["resources"]).collect::<Vec<_>>(), [&json!(["repairrequests"])]);
    let as_requester = |args| {
        let mut command = lab.command(args);
        command.env("KUBECONFIG", lab.cluster.write_kubeconfig("patcher", &requester.token));
        command
    };
    let output = run(as_requester("request reboot nobody"), "").await;
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("there is no node nobody"));
    stdout_of(as_requester("request reboot worker --wait"), "").await;
    assert_eq!((machine.reboots(), machine.jobs().len()), (1, 1));
    wait_until("the Job to be deleted", async || lab.list(JOBS).await.is_empty()).await;
    assert!(!lab.controller.log().contains("forbidden"), "{}", lab.controller.log());

    // It cannot choose the nodes or the phase itself, change what was accepted, or lift a limit.
    let mut forged = request("forged", json!({"action": "reboot", "nodes": ["nobody"]}));
    forged["status"] = json!({"phase": "Running", "acceptedAt": "2026-01-01T00:00:00Z", "targets": ["worker 0 0"]});
    assert_eq!(requester.create(REQUESTS, forged.clone()).await["status"], Value::Null);
    refused(&requester, Method::PATCH, &format!("{REQUESTS}/forged/status"), Some(forged), "cannot patch").await;
    let edit = Some(json!({"spec": {"now": true}}));
    let error = requester.send(Method::PATCH, &format!("{REQUESTS}/forged"), edit).await.unwrap_err();
    assert!(error.to_string().contains("a request cannot be changed"), "{error}");
    let retry = Some(json!({"spec": {"retry": true}}));
    refused(&requester, Method::PATCH, &format!("{HEALTHS}/worker"), retry, "cannot patch").await;
    refused(&requester, Method::GET, NODES, None, "cannot list").await;

    // The controller can make a Job only in the listed namespace, where the agent's account does not exist.
    let controller = Api { token, ..lab.cluster.api.clone() };
    let pod = json!({"serviceAccountName": "nodemend-agent", "restartPolicy": "Never", "containers": [{"name": "c", "image": "passes"}]});
    let job = json!({"metadata": {"name": "as-agent"}, "spec": {"template": {"spec": pod}}});
    for namespace in ["ops", "kube-system", "default"] {
        let path = format!("/apis/batch/v1/namespaces/{namespace}/jobs");
        refused(&controller, Method::POST, &path, Some(job.clone()), "cannot create").await;
    }
    refused(&controller, Method::PATCH, &format!("{CRON_JOBS}/passes"), Some(json!({})), "cannot patch").await;
    controller.create(JOBS, job).await;
    wait_until("the Job's pod to be refused", async || {
        let events = lab.list("/api/v1/namespaces/checks/events").await;
        events.iter().any(|event| text(&event["message"]).contains(r#"serviceaccount "nodemend-agent" not found"#))
    })
    .await;
}

#[tokio::test]
async fn the_chart_grants_no_jobs_where_they_could_reach_a_powerful_account() {
    for (namespace, why) in
        [("ops", "nodemend's own namespace"), ("kube-system", "controls the whole cluster"), ("", "namespaces")]
    {
        let output = run(template(), &json!({"jobs": {"namespaces": ["checks", namespace]}}).to_string()).await;
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(why), "{namespace}: {error}");
    }
}
