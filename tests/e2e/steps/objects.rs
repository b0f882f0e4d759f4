//! Karpenter and Cluster API, with the chart's own account. The test plays their controllers, on CRDs with no schema.

use serde_json::{Value, json};
use testkit::{
    Lab,
    api::{CRDS, NODES, REQUESTS},
    cluster::Cluster,
    objects::request,
    process::stdout_of,
    wait::wait_until,
};

use crate::chart::{helm, lab_with_the_charts_account, render};

const CLAIMS: &str = "/apis/karpenter.sh/v1/nodeclaims";
const MACHINES: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/machines";

fn policy() -> Value {
    let by = |method| json!({"replace": {"enabled": true, "methods": [method], "approval": false}});
    json!({"pools": {"karpenter": by("karpenter"), "capi": by("clusterApi")}})
}

async fn start() -> Lab {
    let cluster = Cluster::start().await;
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
    let mut install = helm(&cluster.kubeconfig, "install");
    install.arg("--create-namespace");
    stdout_of(install, &json!({"policy": policy()}).to_string()).await;
    cluster.kubectl(&["wait", "crd", "--all", "--for=condition=Established"]).await;
    lab_with_the_charts_account(cluster, policy()).await.0
}

async fn wait_for_refusal(lab: &Lab, name: &str, why: &str) {
    wait_until(why, async || lab.get(REQUESTS, name).await["status"]["message"].to_string().contains(why)).await;
}

async fn by_karpenter(lab: &Lab) {
    lab.fleet.add("claimed", "karpenter").await;
    let claim = json!({
        "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim",
        "metadata": {"name": "claim", "finalizers": ["karpenter.sh/termination"]},
        "status": {"nodeName": "another", "providerID": "lab://claimed"},
    });
    let uid = lab.create(CLAIMS, claim).await["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": "claim", "uid": uid});
    lab.patch(NODES, "claimed", json!({"metadata": {"ownerReferences": [owner]}})).await;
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
    let owner = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineSet", "name": "set", "uid": "set"});
    let machine = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine",
        "metadata": {"name": "machine", "ownerReferences": [owner]},
        "spec": {"providerID": "lab://managed"}, "status": {"nodeRef": {"name": "another"}},
    });
    lab.create(MACHINES, machine).await;
    let annotations = json!({"cluster.x-k8s.io/machine": "machine", "cluster.x-k8s.io/cluster-namespace": "default"});
    lab.patch(NODES, "managed", json!({"metadata": {"annotations": annotations}})).await;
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
