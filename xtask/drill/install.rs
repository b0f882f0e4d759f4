//! Installs nodemend as its README says, and connects the monitoring as the chart's notes say.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testkit::{
    api::text,
    cluster::Cluster,
    monitoring::Monitoring,
    net,
    process::{repo_file, stdout_of, tool},
};

use crate::{
    bmc,
    network::{self, HOST},
    nodes::{self, DRILLED, STEADY},
    observe::eventually,
    policy::Policy,
};

/// Returns once both of the controller's pods are ready.
pub async fn install_chart(cluster: &Cluster, policy: Policy) {
    helm(cluster, &["install", "--create-namespace"], policy).await;
    eventually("the controller's pods to be ready", async || {
        refresh_volumes(cluster).await;
        let deployment = cluster.api.get("/apis/apps/v1/namespaces/nodemend/deployments", "nodemend").await;
        (deployment["status"]["readyReplicas"] == 2).then_some(())
    })
    .await;
    wait_for_another_policy(cluster, &Value::Null).await;
}

/// Returns once `policy`, which must differ from the last one, is in force.
pub async fn upgrade_chart(cluster: &Cluster, policy: Policy) {
    let before = policy_in_force(cluster).await;
    helm(cluster, &["upgrade"], policy).await;
    wait_for_another_policy(cluster, &before).await;
}

async fn helm(cluster: &Cluster, action: &[&str], policy: Policy) {
    let values = json!({
        "policy": policy.values(),
        "credentials": {"redfishSecret": bmc::SECRET},
        "jobs": {"namespaces": ["checks"]},
        "controller": {"nodeSelector": {"kubernetes.io/hostname": STEADY.name}},
        "agent": {
            "nodeSelector": {"kubernetes.io/hostname": DRILLED.name},
            "apiServer": {"host": HOST, "port": cluster.api_port()},
        },
    });
    let mut helm = tool("helm");
    helm.args(action).arg("nodemend").arg(repo_file("charts/nodemend"));
    helm.args(["--namespace", "nodemend", "--set", "image.registry=drill.invalid", "--values=-"]);
    helm.arg("--kubeconfig").arg(&cluster.kubeconfig).env("KUBECACHEDIR", cluster.dir().join("cache"));
    stdout_of(helm, &values.to_string()).await;
}

async fn policy_in_force(cluster: &Cluster) -> Value {
    cluster.api.get("/apis/nodemend.io/v1alpha1/repairclusters", "cluster").await["status"]["policy"].clone()
}

async fn wait_for_another_policy(cluster: &Cluster, before: &Value) {
    eventually("the controller to have the policy", async || {
        refresh_volumes(cluster).await;
        (policy_in_force(cluster).await != *before).then_some(())
    })
    .await;
    // The agent takes the policy from its watch of the same object.
    tokio::time::sleep(Duration::from_secs(2)).await;
}

/// A change to a pod makes the kubelet refresh its policy and token at once, and not within a minute.
async fn refresh_volumes(cluster: &Cluster) {
    let nudge = format!("nudge={}", net::random_id());
    let pods = "--selector=app.kubernetes.io/component=controller";
    cluster.kubectl(&["annotate", "--overwrite", "--namespace=nodemend", "pods", pods, &nudge]).await;
    tokio::time::sleep(Duration::from_secs(4)).await;
}

/// Gives Prometheus and Alertmanager the names and secrets that they would have as pods, and starts them.
pub async fn start_monitoring(cluster: &Cluster) -> Monitoring {
    let service = cluster.api.get("/api/v1/namespaces/nodemend/services", "nodemend").await;
    network::add_host("nodemend.nodemend.svc", text(&service["spec"]["clusterIP"]));
    network::add_host("alertmanager.monitoring.svc", "127.0.0.1");

    let secret = cluster.api.get("/api/v1/namespaces/nodemend/secrets", "nodemend-token").await;
    let token = String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"]["token"])).unwrap()).unwrap();
    network::add_secret("/etc/alertmanager/secrets/nodemend-token/token", &token);

    let account = cluster.kubectl(&["create", "token", "prometheus", "--duration=24h"]).await;
    network::add_secret("/var/run/secrets/kubernetes.io/serviceaccount/token", account.trim());
    let kubelets = [DRILLED, STEADY].map(|machine| nodes::kubelet_certificate(&machine, cluster));
    let trusted = cluster.certificate_authority() + &kubelets.concat();
    network::add_secret("/var/run/secrets/kubernetes.io/serviceaccount/ca.crt", &trusted);

    Monitoring::as_shipped(cluster.dir(), &HOST.to_string(), cluster.api_port()).await
}

/// Returns once Prometheus has discovered and scraped every target, and given each the right `node` label.
pub async fn wait_for_targets(monitoring: &Monitoring) {
    for (labels, count) in [
        (r#"job="node-problem-detector", node="drill""#, 1),
        (r#"job="kubelet", node=~"drill|steady""#, 2),
        (r#"job="nodemend-agent", node="drill""#, 1),
        (r#"job="nodemend", node="""#, 2),
    ] {
        eventually(&format!("Prometheus to scrape {count} of {labels}"), async || {
            (monitoring.query(&format!("up{{{labels}}} == 1")).await.len() == count).then_some(())
        })
        .await;
    }
}
