//! The methods that work through Kubernetes objects. The test plays their controllers, on CRDs with no schema.

use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::{Value, json};
use testkit::{
    Lab,
    api::{Api, CRDS, NODES, REQUESTS, name},
    cluster::Cluster,
    jobs::{self, JOBS},
    net::Task,
    objects::request,
    process::stdout_of,
    wait::wait_until,
};

use super::{
    conformance::{self, POOLS, Route, Subject},
    orders::SLOW,
};
use crate::chart::{helm, lab_with_the_charts_account, render};

const CLAIMS: &str = "/apis/karpenter.sh/v1/nodeclaims";
const MACHINES: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/machines";

fn policy() -> Value {
    let by = |method| json!({"replace": {"enabled": true, "methods": [method], "approval": false}});
    json!({"pools": {"karpenter": by("karpenter"), "capi": by("clusterApi")}})
}

async fn add_crds(cluster: &Cluster) {
    for (group, version, kind, scope) in
        [("karpenter.sh", "v1", "NodeClaim", "Cluster"), ("cluster.x-k8s.io", "v1beta2", "Machine", "Namespaced")]
    {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
        let spec =
            json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions});
        cluster.api.create(CRDS, json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec})).await;
    }
    cluster.kubectl(&["wait", "crd", "--all", "--for=condition=Established"]).await;
}

async fn start() -> Lab {
    let cluster = Cluster::start().await;
    add_crds(&cluster).await;
    let mut install = helm(&cluster.kubeconfig, "install");
    install.arg("--create-namespace");
    stdout_of(install, &json!({"policy": policy()}).to_string()).await;
    cluster.kubectl(&["wait", "crd", "--all", "--for=condition=Established"]).await;
    lab_with_the_charts_account(cluster, policy()).await.0
}

async fn wait_for_refusal(lab: &Lab, name: &str, why: &str) {
    wait_until(why, async || lab.get(REQUESTS, name).await["status"]["message"].to_string().contains(why)).await;
}

/// A NodeClaim that owns `node`, and whose status names `named_node`.
async fn add_claim(lab: &Lab, name: &str, node: &str, named_node: &str) {
    let claim = json!({
        "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim",
        "metadata": {"name": name, "finalizers": ["karpenter.sh/termination"]},
        "status": {"nodeName": named_node, "providerID": format!("lab://{node}")},
    });
    let uid = lab.create(CLAIMS, claim).await["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": name, "uid": uid});
    lab.patch(NODES, node, json!({"metadata": {"ownerReferences": [owner]}})).await;
}

async fn add_machine(lab: &Lab, name: &str, node: &str, status: Value) {
    let owner = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineSet", "name": "set", "uid": "set"});
    let machine = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine",
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"providerID": format!("lab://{node}")}, "status": status,
    });
    lab.create(MACHINES, machine).await;
    let annotations = json!({"cluster.x-k8s.io/machine": name, "cluster.x-k8s.io/cluster-namespace": "default"});
    lab.patch(NODES, node, json!({"metadata": {"annotations": annotations}})).await;
}

async fn by_karpenter(lab: &Lab) {
    lab.fleet.add("claimed", "karpenter").await;
    lab.wait_known("karpenter").await;
    add_claim(lab, "claim", "claimed", "another").await;
    lab.create(REQUESTS, request("claimed", json!({"action": "replace", "nodes": ["claimed"]}))).await;
    wait_for_refusal(lab, "claimed", "NodeClaim claim is for another machine").await;

    lab.patch(CLAIMS, "claim", json!({"status": {"nodeName": "claimed"}})).await;
    wait_until("the claim's deletion", async || {
        lab.get(CLAIMS, "claim").await["metadata"]["deletionTimestamp"].is_string()
    })
    .await;
    lab.fleet.remove("claimed");
    lab.delete(NODES, "claimed").await;
    lab.patch(CLAIMS, "claim", json!({"metadata": {"finalizers": []}})).await;
    assert_eq!(lab.wait_repair("claimed", "Succeeded").await["status"]["message"], "the machine is gone");
}

async fn by_cluster_api(lab: &Lab) {
    lab.fleet.add("managed", "capi").await;
    lab.wait_known("capi").await;
    add_machine(lab, "machine", "managed", json!({"nodeRef": {"name": "another"}})).await;
    lab.create(REQUESTS, request("managed", json!({"action": "replace", "nodes": ["managed"]}))).await;
    wait_for_refusal(lab, "managed", "Machine default/machine is for another machine").await;
    lab.patch(MACHINES, "machine", json!({"status": {"nodeRef": {"name": "managed"}}})).await;
    wait_for_refusal(lab, "managed", "is selected by no MachineHealthCheck").await;

    lab.patch(MACHINES, "machine", json!({"status": {"conditions": [{"type": "HealthCheckSucceeded"}]}})).await;
    wait_until("the annotation", async || {
        lab.get(MACHINES, "machine").await["metadata"]["annotations"]["cluster.x-k8s.io/remediate-machine"].is_string()
    })
    .await;
    lab.delete(MACHINES, "machine").await;
    lab.fleet.machines.replace(lab, "managed").await;
    assert_eq!(lab.wait_request("managed").await["phase"], "Succeeded");
}

#[tokio::test]
async fn a_machine_is_replaced_through_its_object_only_if_that_object_names_its_node() {
    let lab = start().await;
    tokio::join!(by_karpenter(&lab), by_cluster_api(&lab));
}

#[tokio::test]
async fn the_chart_grants_the_rights_for_later_steps_only_to_a_policy_that_lists_their_methods() {
    let by_webhook = json!({"reset": {"methods": ["webhook"]}, "pools": {"plain": {}}});
    for (policy, want) in [(json!({}), [false; 3]), (by_webhook, [true, false, false]), (policy(), [true; 3])] {
        let objects = render(json!({"policy": policy})).await;
        let roles = json!(Vec::from_iter(objects.iter().filter(|object| object["kind"] == "ClusterRole"))).to_string();
        assert_eq!(["persistentvolumes", "nodeclaims", "\"machines\""].map(|resource| roles.contains(resource)), want);
    }
}

/// Plays a provider's controller for one node. Once an object shows the order, it replaces the machine.
fn replace_on_order(
    lab: &Lab,
    node: &'static str,
    collection: &'static str,
    shows_order: impl Fn(&Value) -> bool + Send + Sync + 'static,
    finish: impl FnOnce(Api, String) -> BoxFuture<'static, ()> + Send + 'static,
) -> Task {
    let (api, machines) = (lab.cluster.api.clone(), lab.fleet.machines.clone());
    Task::spawn(async move {
        let is_its_order =
            |object: &Value| object.to_string().contains(&format!("lab://{node}")) && shows_order(object);
        let object = loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            if let Some(object) = api.list(collection).await.into_iter().find(is_its_order) {
                break object;
            }
        };
        if node == "slow" {
            tokio::time::sleep(SLOW).await;
        }
        machines.replace(&api, node).await;
        finish(api, name(&object).into()).await;
    })
}

#[tokio::test]
async fn karpenter_conforms() {
    let mut lab = Lab::start(json!({})).await;
    add_crds(&lab.cluster).await;
    let (mut nodes, mut controllers) = (Vec::new(), Vec::new());
    for pool in POOLS {
        let claim = format!("claim-{pool}");
        lab.fleet.add(pool, pool).await;
        add_claim(&lab, &claim, pool, if pool == "wrong" { "another" } else { pool }).await;
        nodes.push((pool.into(), claim));
        let is_deleted = |claim: &Value| claim["metadata"]["deletionTimestamp"].is_string();
        controllers.push(replace_on_order(&lab, pool, CLAIMS, is_deleted, |api, claim| {
            Box::pin(async move { drop(api.patch(CLAIMS, &claim, json!({"metadata": {"finalizers": []}})).await) })
        }));
    }
    let subject = Subject { step: "replace", method: "karpenter", policy: json!({}), nodes, secrets: &[] };
    conformance::run(&mut lab, Route::ApiServer("DELETE /apis/karpenter.sh/"), subject).await;
}

#[tokio::test]
async fn cluster_api_conforms() {
    let mut lab = Lab::start(json!({})).await;
    add_crds(&lab.cluster).await;
    let (mut nodes, mut controllers) = (Vec::new(), Vec::new());
    for pool in POOLS {
        let (machine, named_node) = (format!("machine-{pool}"), if pool == "wrong" { "another" } else { pool });
        lab.fleet.add(pool, pool).await;
        let status = json!({"nodeRef": {"name": named_node}, "conditions": [{"type": "HealthCheckSucceeded"}]});
        add_machine(&lab, &machine, pool, status).await;
        nodes.push((pool.into(), machine));
        let is_annotated = |it: &Value| it["metadata"]["annotations"]["cluster.x-k8s.io/remediate-machine"].is_string();
        controllers.push(replace_on_order(&lab, pool, MACHINES, is_annotated, |api, machine| {
            Box::pin(async move { api.delete(MACHINES, &machine).await })
        }));
    }
    let subject = Subject { step: "replace", method: "clusterApi", policy: json!({}), nodes, secrets: &[] };
    conformance::run(&mut lab, Route::ApiServer("PATCH /apis/cluster.x-k8s.io/"), subject).await;
}

#[tokio::test]
async fn a_job_conforms() {
    let mut lab = Lab::start(json!({})).await;
    lab.add_cron_jobs_that_never_run().await;
    let (mut nodes, mut controllers) = (Vec::new(), Vec::new());
    for pool in POOLS.into_iter().take(5) {
        lab.fleet.add(pool, pool).await;
        nodes.push((pool.into(), format!("lab://{pool}")));
        controllers.push(replace_on_order(&lab, pool, JOBS, |_| true, |api, job| Box::pin(complete(api, job))));
    }
    let policy = json!({"replace": {"job": {"namespace": jobs::NAMESPACE, "cronJob": "passes"}}});
    let subject = Subject { step: "replace", method: "job", policy, nodes, secrets: &[] };
    conformance::run(&mut lab, Route::ApiServer("POST /apis/batch/"), subject).await;
}

async fn complete(api: Api, job: String) {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
    let status = json!({"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions});
    api.patch(JOBS, &format!("{job}/status"), json!({"status": status})).await;
}
