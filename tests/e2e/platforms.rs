//! What GKE, OpenShift, Bottlerocket and EKS ask of the chart, as far as a plain API server can show it.

use std::fs;

use reqwest::Method;
use serde_json::{Value, json};
use testkit::{
    api::{NODES, items, text},
    cluster::Cluster,
    process::{repo_file, stdout_of},
    wait::{wait_for, wait_until},
};

use crate::chart::{find, helm, render};

const CONTROLLER: &str = "deployments/nodemend";
const AGENT: &str = "daemonsets/nodemend-agent";

async fn apply(cluster: &Cluster, values: &str) {
    let mut upgrade = helm(&cluster.kubeconfig, "upgrade");
    upgrade.args(["--install", "--create-namespace", "--set=crds.enabled=false"]);
    stdout_of(upgrade, values).await;
}

/// The pod of `workload` as the API server would admit it, or why it would not.
async fn admit(cluster: &Cluster, workload: &str) -> Result<Value, String> {
    let template = &cluster.api.get("/apis/apps/v1/namespaces/ops", workload).await["spec"]["template"];
    let pod = json!({"metadata": {"name": "trial"}, "spec": template["spec"]});
    let admitted = cluster.api.send(Method::POST, "/api/v1/namespaces/ops/pods?dryRun=All", Some(pod)).await;
    admitted.map_err(|error| error.to_string())
}

/// Admission reads from caches, so it may take a moment to see what Helm has made.
async fn wait_admitted(cluster: &Cluster, workload: &str) -> Value {
    wait_for(&format!("a pod of {workload} to be admitted"), async || admit(cluster, workload).await.ok()).await
}

async fn wait_refused(cluster: &Cluster, workload: &str, why: &str) {
    wait_until(&format!("a pod of {workload} to be refused with `{why}`"), async || {
        admit(cluster, workload).await.is_err_and(|error| error.contains(why))
    })
    .await;
}

#[tokio::test]
async fn the_pods_are_admitted_where_critical_pods_need_a_quota_as_on_gke() {
    let critical = ["system-node-critical", "system-cluster-critical"];
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": critical});
    let admission = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "ResourceQuota", "configuration": {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "ResourceQuotaConfiguration",
            "limitedResources": [{"resource": "pods", "matchScopes": [scope]}],
        }}],
    });
    let mut cluster = Cluster::start().await;
    fs::write(cluster.dir().join("admission.json"), admission.to_string()).unwrap();
    cluster.api_server_flags.push("--admission-control-config-file=admission.json".into());
    cluster.stop_api_server();
    cluster.start_api_server().await;

    // No controller manager runs yet, so the quota has no status.
    apply(&cluster, "{}").await;
    for workload in [CONTROLLER, AGENT] {
        wait_admitted(&cluster, workload).await;
    }
    cluster.api.create(NODES, json!({"metadata": {"name": "worker", "labels": {"kubernetes.io/os": "linux"}}})).await;
    cluster.start_controller_manager();
    wait_until("two controllers and an agent", async || {
        cluster.api.list("/api/v1/namespaces/ops/pods").await.len() == 3
    })
    .await;
    let quotas = cluster.api.list("/api/v1/namespaces/ops/resourcequotas").await;
    assert_eq!(quotas.iter().map(|quota| &quota["spec"]["hard"]).collect::<Vec<_>>(), [&Value::Null]);

    apply(&cluster, "criticalPodsQuota: false").await;
    for workload in [CONTROLLER, AGENT] {
        wait_refused(&cluster, workload, "insufficient quota to match these scopes").await;
    }
}

#[tokio::test]
async fn the_quota_names_only_the_critical_classes_in_use() {
    let ordinary = json!({"priorityClassName": "mine"});
    for (values, want) in [
        (json!({"agent": {"enabled": false}}), json!(["system-cluster-critical"])),
        (json!({"controller": ordinary}), json!(["system-node-critical"])),
        (json!({"controller": ordinary, "agent": ordinary}), Value::Null),
    ] {
        let objects = render(values).await;
        let quota = objects.iter().find(|object| object["kind"] == "ResourceQuota").unwrap_or(&Value::Null);
        assert_eq!(quota["spec"]["scopeSelector"]["matchExpressions"][0]["values"], want);
    }
}

async fn may_use_scc(cluster: &Cluster, account: &str, scc: &str) -> bool {
    let review = json!({"spec": {
        "user": format!("system:serviceaccount:ops:{account}"),
        "resourceAttributes": {
            "namespace": "ops", "verb": "use",
            "group": "security.openshift.io", "resource": "securitycontextconstraints", "name": scc,
        },
    }});
    cluster.api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review).await["status"]["allowed"] == true
}

/// OpenShift's own admission is not run. It asks RBAC the question that is asked here.
#[tokio::test]
async fn for_openshift_the_controller_names_no_user_and_only_the_agent_gets_an_scc() {
    let cluster = Cluster::start().await;
    apply(&cluster, "{}").await;
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    cluster.api.patch("/api/v1/namespaces", "ops", restricted).await;
    wait_refused(&cluster, AGENT, "violates PodSecurity").await;
    let controller = wait_admitted(&cluster, CONTROLLER).await["spec"].to_string();
    for key in ["runAsUser", "runAsGroup", "fsGroup"] {
        assert!(!controller.contains(key), "the controller sets {key}");
    }
    assert!(!may_use_scc(&cluster, "nodemend-agent", "privileged").await);

    apply(&cluster, "agent: {openshiftScc: privileged}").await;
    wait_until("the agent to get its SCC", async || may_use_scc(&cluster, "nodemend-agent", "privileged").await).await;
    assert!(!may_use_scc(&cluster, "nodemend-agent", "anyuid").await);
    assert!(!may_use_scc(&cluster, "nodemend", "privileged").await);
}

/// With `runAsNonRoot` and no user in the pod, the kubelet starts only an image whose user is a number above 0.
#[test]
fn the_images_user_is_a_number_and_not_root() {
    let dockerfile = fs::read_to_string(repo_file("Dockerfile")).unwrap();
    let user = dockerfile.lines().rev().find_map(|line| line.strip_prefix("USER ")).unwrap();
    assert!(user.split(':').all(|id| id.parse::<u32>().is_ok_and(|id| id > 0)), "{user}");
}

#[tokio::test]
async fn the_bottlerocket_values_take_privileged_away_from_an_installed_agent() {
    let cluster = Cluster::start().await;
    let context = async || wait_admitted(&cluster, AGENT).await["spec"]["containers"][0]["securityContext"].clone();
    apply(&cluster, "{}").await;
    assert_eq!(
        context().await,
        json!({"privileged": true, "runAsUser": 0, "runAsGroup": 0, "readOnlyRootFilesystem": true})
    );

    apply(&cluster, &fs::read_to_string(repo_file("examples/bottlerocket-values.yaml")).unwrap()).await;
    let context = context().await;
    assert_eq!((&context["privileged"], &context["runAsUser"]), (&Value::Null, &json!(0)));
    assert_eq!(context["seLinuxOptions"]["type"], "super_t");
    assert!(items(&context["capabilities"]["add"]).contains(&json!("SYS_PTRACE")));
}

#[tokio::test]
async fn a_false_in_the_agents_security_context_wins_over_the_default() {
    let objects = render(json!({"agent": {"securityContext": {"readOnlyRootFilesystem": false}}})).await;
    let agent = &find(&objects, "DaemonSet")["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(agent["securityContext"], json!({"runAsUser": 0, "runAsGroup": 0, "readOnlyRootFilesystem": false}));
}

#[tokio::test]
async fn a_role_for_the_controllers_account_rules_out_the_nodes_role() {
    let role = json!({"eks.amazonaws.com/role-arn": "arn:aws:iam::123456789012:role/nodemend"});
    let own = json!([{"name": "AWS_EC2_METADATA_DISABLED", "value": "false"}]);
    for (controller, want) in [
        (json!({}), vec![]),
        (json!({"serviceAccountAnnotations": role}), vec!["true"]),
        (json!({"serviceAccountAnnotations": role, "extraEnv": own}), vec!["false"]),
    ] {
        let objects = render(json!({"controller": controller})).await;
        let env = items(&find(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]["env"]);
        let settings = env.iter().filter(|variable| variable["name"] == "AWS_EC2_METADATA_DISABLED");
        assert_eq!(settings.map(|variable| text(&variable["value"])).collect::<Vec<_>>(), want);
    }
}
