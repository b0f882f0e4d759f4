//! The Helm chart on the real API server. No kubelet runs its pods, so their programs run here, with their tokens.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{
    Lab,
    alerts::Alerts,
    api::{Api, EVENTS, HEALTHS, NODES, POOLS, items, name, text},
    cluster::Cluster,
    controller::Controller,
    fleet::Fleet,
    net,
    policy::Policy,
    process::{Process, nodemend, repo_file, run, stdout_of, tool},
    rebooter::Rebooter,
    wait::wait_until,
};

use crate::READ_ONLY;

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const SECRETS: &str = "/api/v1/namespaces/ops/secrets";

/// Helm, for the release `nodemend` in the namespace `ops`. It reads its values from stdin.
pub fn helm(kubeconfig: &Path, verb: &str) -> Command {
    let mut helm = tool("helm");
    helm.env("KUBECONFIG", kubeconfig).args([verb, "nodemend", "--namespace=ops"]);
    if let Some(dir) = kubeconfig.parent().filter(|_| kubeconfig.is_file()) {
        helm.env("KUBECACHEDIR", dir.join("cache"));
    }
    if verb != "uninstall" {
        helm.arg(repo_file("charts/nodemend")).arg("--values=-");
    }
    helm
}

pub fn template() -> Command {
    let mut helm = helm(Path::new("/dev/null"), "template");
    helm.arg("--kube-version=1.30.0");
    helm
}

pub async fn render(values: Value) -> Vec<Value> {
    serde_saphyr::from_multiple(&stdout_of(template(), &values.to_string()).await).unwrap()
}

pub fn find<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("no {kind} is rendered"))
}

/// Returns the release's notes.
async fn install(cluster: &Cluster) -> String {
    let mut install = helm(&cluster.kubeconfig, "install");
    install.arg("--create-namespace");
    let notes = stdout_of(install, "{}").await;
    cluster.kubectl(&["wait", "crd", "--all", "--for=condition=Established"]).await;
    notes
}

pub async fn account_token(cluster: &Cluster, account: &str, bound_to: Value) -> String {
    let path = format!("/api/v1/namespaces/ops/serviceaccounts/{account}/token");
    text(&cluster.api.create(&path, json!({"spec": {"boundObjectRef": bound_to}})).await["status"]["token"]).into()
}

/// The token that the kubelet of `node` would give the DaemonSet's pod.
async fn agent_token(cluster: &Cluster, node: &str) -> String {
    let daemons = cluster.api.get("/apis/apps/v1/namespaces/ops/daemonsets", "nodemend-agent").await;
    let mut spec = daemons["spec"]["template"]["spec"].clone();
    spec["nodeName"] = node.into();
    let uid = &daemons["metadata"]["uid"];
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name(&daemons), "uid": uid, "controller": true});
    let pod = json!({"metadata": {"name": node, "ownerReferences": [owner]}, "spec": spec});
    cluster.api.create("/api/v1/namespaces/ops/pods", pod).await;
    let bound_to = json!({"apiVersion": "v1", "kind": "Pod", "name": node});
    account_token(cluster, text(&spec["serviceAccountName"]), bound_to).await
}

/// Installs the chart on a cluster that has the CRDs.
pub async fn install_over(cluster: &Cluster) {
    let mut install = helm(&cluster.kubeconfig, "install");
    install.arg("--create-namespace");
    stdout_of(install, "crds: {enabled: false}").await;
}

/// Installs the chart, and returns the kubeconfig of the agent on `node`.
pub async fn agent_kubeconfig(cluster: &Cluster, node: &str) -> PathBuf {
    install_over(cluster).await;
    cluster.write_kubeconfig("agent", &agent_token(cluster, node).await)
}

/// The Deployment's init container, with its account, and with `mount` for the token's volume.
async fn init_container(cluster: &Cluster, mount: &Path) -> Command {
    let deployment = cluster.api.get("/apis/apps/v1/namespaces/ops/deployments", "nodemend").await;
    let pod = &deployment["spec"]["template"]["spec"];
    let token = account_token(cluster, text(&pod["serviceAccountName"]), Value::Null).await;
    let init = &pod["initContainers"][0];
    let volume = text(&init["volumeMounts"][0]["mountPath"]);
    let mut command = nodemend();
    command.args(items(&init["args"]).iter().map(|arg| text(arg).replace(volume, mount.to_str().unwrap())));
    command.arg("--kubeconfig").arg(cluster.write_kubeconfig(&net::random_id(), &token));
    command
}

#[tokio::test]
async fn upgrade_keeps_the_token_and_the_pods_and_uninstall_keeps_the_records() {
    let cluster = Cluster::start().await;
    let api = &cluster.api;
    let notes = install(&cluster).await;
    assert!(notes.contains("restarts are on and reboots are off"), "{notes}");
    assert!(notes.contains("url: http://nodemend.ops.svc:8080/webhook"), "{notes}");

    let token = async || api.get(SECRETS, "nodemend-token").await["data"]["token"].clone();
    assert_eq!(token().await, Value::Null);
    let log = cluster.dir().join("init-token.log");
    let mut replicas = vec![];
    for _ in 0..2 {
        replicas.push(Process::spawn(&mut init_container(&cluster, cluster.dir()).await, log.clone()));
    }
    let logged = |line| fs::read_to_string(&log).unwrap().matches(line).count();
    replicas[0].wait_ready(async || logged("waiting for the token") == 2).await;
    assert_eq!(logged("token made"), 1);
    fs::write(cluster.dir().join("token"), "mounted").unwrap();
    for replica in replicas {
        assert!(replica.wait_exit().await.success());
    }
    let made = token().await;
    assert!(text(&made).len() > 64);

    api.create(HEALTHS, health("worker", json!({"nodeUid": "1"}))).await;
    let outdated = json!({"spec": {"names": {"categories": ["outdated"]}}});
    api.patch(CRDS, "nodehealths.nodemend.io?fieldManager=helm", outdated).await;
    let pods = async || cluster.kubectl(&["get", "deploy,ds", "-n=ops", "-o=jsonpath={..spec.template}"]).await;
    let before = pods().await;
    assert!(before.contains("--node=") && before.contains("--token-file="));

    let mut upgrade = helm(&cluster.kubeconfig, "upgrade");
    // Helm 4 counts the edit above as a conflict. Helm 3 lacks the flag.
    let mut help = tool("helm");
    help.args(["upgrade", "--help"]);
    upgrade.args(stdout_of(help, "").await.contains("--force-conflicts").then_some("--force-conflicts"));
    let notes = stdout_of(upgrade, &json!({"policy": {"reboot": {"enabled": true}}}).to_string()).await;
    assert!(notes.contains("reboots are on"), "{notes}");
    let policy = api.get("/api/v1/namespaces/ops/configmaps", "nodemend-policy").await;
    assert_eq!(policy["data"]["policy.yaml"], "reboot:\n  enabled: true\n");
    assert_eq!(api.get(CRDS, "nodehealths.nodemend.io").await["spec"]["names"]["categories"], json!(["nodemend"]));
    assert_eq!(pods().await, before);
    stdout_of(init_container(&cluster, cluster.dir()).await, "").await;
    assert_eq!(token().await, made);

    stdout_of(helm(&cluster.kubeconfig, "uninstall"), "").await;
    let kinds = "deploy,ds,svc,pdb,quota,cm,secret,sa,role,rolebinding,clusterrole,clusterrolebinding,validatingadmissionpolicy";
    assert_eq!(cluster.kubectl(&["get", kinds, "-A", "-o=name", "-l=app.kubernetes.io/name=nodemend"]).await, "");
    assert_eq!(api.list(CRDS).await.len(), 5);
    install(&cluster).await;
    assert_eq!(api.list(HEALTHS).await.len(), 1);
}

/// For a cluster that has the chart. Also returns the controller's token.
pub async fn lab_with_the_charts_account(cluster: Cluster, policy: Value) -> (Lab, String) {
    let token = account_token(&cluster, "nodemend", Value::Null).await;
    let fleet = Fleet::start(&cluster.api).await;
    let rebooter = Rebooter::start(&fleet).await;
    let policy = Policy::new(cluster.dir(), &rebooter, policy);
    let mut controller = Controller::new(cluster.dir(), &cluster.write_kubeconfig("controller", &token), &policy.path);
    controller.namespace = "ops";
    controller.start().await;
    (Lab { alerts: Alerts::new(&controller), controller, policy, rebooter, fleet, cluster }, token)
}

#[tokio::test]
async fn the_controllers_account_is_enough_for_a_repair() {
    let cluster = Cluster::start().await;
    install(&cluster).await;
    let (lab, token) = lab_with_the_charts_account(cluster, json!({})).await;

    lab.fleet.add("worker", "a").await;
    lab.run_pod("worker", "app", json!([])).await;
    lab.break_disk("worker").await;
    lab.finish_repair("worker", READ_ONLY).await;
    assert!(lab.pods_on("worker").await.is_empty());
    wait_until("an Event", async || {
        lab.list(EVENTS).await.iter().any(|event| event["involvedObject"]["name"] == "worker")
    })
    .await;
    assert!(!lab.controller.log().contains("forbidden"));

    let account = Api { token, ..lab.cluster.api.clone() };
    refused(&account, Method::GET, SECRETS, None, "cannot list").await;
    let report = json!({"status": {"nonce": 1}});
    refused(&account, Method::PATCH, &format!("{HEALTHS}/worker/status"), Some(report), "cannot patch").await;
}

fn health(node: &str, spec: Value) -> Value {
    json!({"apiVersion": "nodemend.io/v1alpha1", "kind": "NodeHealth", "metadata": {"name": node}, "spec": spec})
}

pub async fn refused(api: &Api, method: Method, path: &str, body: Option<Value>, why: &str) {
    let error = api.send(method, path, body).await.expect_err("it is refused").to_string();
    assert!(error.contains("403 Forbidden") && error.contains(why), "{error}");
}

#[tokio::test]
async fn an_agent_writes_only_its_own_nodes_status() {
    let cluster = Cluster::start().await;
    install(&cluster).await;
    for node in ["own", "other"] {
        cluster.api.create(NODES, json!({"metadata": {"name": node}})).await;
    }
    let agent = Api { token: agent_token(&cluster, "own").await, ..cluster.api.clone() };
    let empty = |node| health(node, json!({"nodeUid": "1", "pool": "a"}));
    let (not_its_node, not_its_part) = ("only the record of the node", "and nothing else");
    wait_until("the admission policy to be in force", async || {
        let tried = agent.send(Method::POST, &format!("{HEALTHS}?dryRun=All"), Some(empty("other"))).await;
        tried.is_err_and(|error| error.to_string().contains(not_its_node))
    })
    .await;

    let retry = health("own", json!({"nodeUid": "1", "retry": true}));
    refused(&agent, Method::POST, HEALTHS, Some(retry), not_its_part).await;
    let mut held = empty("own");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    refused(&agent, Method::POST, HEALTHS, Some(held), not_its_part).await;
    let mut own = empty("own");
    own["metadata"]["finalizers"] = json!([]);
    agent.create(HEALTHS, own).await;
    cluster.api.create(HEALTHS, empty("other")).await;

    let both = json!({"status": {"nonce": 7}, "spec": {"retry": true}});
    let written = agent.patch(HEALTHS, "own/status", both.clone()).await;
    assert_eq!((&written["status"]["nonce"], &written["spec"]), (&json!(7), &empty("own")["spec"]));
    refused(&agent, Method::PATCH, &format!("{HEALTHS}/other/status"), Some(both.clone()), not_its_node).await;
    for path in [format!("{HEALTHS}/own"), format!("{HEALTHS}/other"), format!("{NODES}/own"), format!("{POOLS}/a")] {
        refused(&agent, Method::PATCH, &path, Some(both.clone()), "cannot patch").await;
    }
    let podless = Api { token: account_token(&cluster, "nodemend-agent", Value::Null).await, ..cluster.api.clone() };
    refused(&podless, Method::PATCH, &format!("{HEALTHS}/own/status"), Some(both), not_its_node).await;
}

#[tokio::test]
async fn rendering_is_repeatable_and_every_image_follows_the_registry() {
    let values = json!({"monitoring": {"release": "stack"}, "image": {"registry": "example.com/mirror", "tag": "7"}});
    let first = stdout_of(template(), &values.to_string()).await;
    assert_eq!(first, stdout_of(template(), &values.to_string()).await);
    let images: Vec<_> = first.lines().filter_map(|line| line.trim().strip_prefix("image: ")).collect();
    assert_eq!(images, [r#""example.com/mirror/nodemend:7""#; 3]);
    assert_eq!(first.matches("argocd.argoproj.io/sync-options: Prune=false,Delete=false").count(), 5);
    assert_eq!(first.matches("kustomize.toolkit.fluxcd.io/prune: disabled").count(), 5);

    let objects = render(json!({"token": {"existingSecret": "mine"}})).await;
    let pod = &find(&objects, "Deployment")["spec"]["template"]["spec"];
    assert_eq!((&pod["initContainers"], &pod["volumes"][1]["secret"]["secretName"]), (&Value::Null, &json!("mine")));
    assert!(
        objects.iter().all(|object| object["kind"] != "Secret" && !object["rules"].to_string().contains("secrets"))
    );
}

#[tokio::test]
async fn cloud_keys_are_mounted_where_the_controller_looks_and_reach_no_agent() {
    let objects = render(json!({"credentials": {"huaweiSecret": "hw-keys", "awsSecret": "aws-keys"}})).await;
    let pod = &find(&objects, "Deployment")["spec"]["template"]["spec"];
    let mount = |secret: &str| {
        let volume = items(&pod["volumes"]).iter().find(|volume| volume["secret"]["secretName"] == secret).unwrap();
        let mut mounts = items(&pod["containers"][0]["volumeMounts"]).iter();
        text(&mounts.find(|mount| mount["name"] == volume["name"]).unwrap()["mountPath"])
    };
    assert_eq!(Path::new(mount("hw-keys")), nodemend::policy::Huawei::default().credentials_dir);
    let file = json!({"name": "AWS_SHARED_CREDENTIALS_FILE", "value": format!("{}/credentials", mount("aws-keys"))});
    assert!(items(&pod["containers"][0]["env"]).contains(&file));
    assert!(!find(&objects, "DaemonSet").to_string().contains("-keys"));
}

#[tokio::test]
async fn with_a_certificate_every_client_of_the_controller_uses_it() {
    let objects = render(json!({"tls": {"existingSecret": "cert"}, "monitoring": {"enabled": true}})).await;
    let container = &find(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0];
    assert!(items(&container["args"]).contains(&json!("--tls-key-file=/etc/nodemend/tls/tls.key")));
    assert!(items(&container["volumeMounts"]).iter().any(|mount| mount["mountPath"] == "/etc/nodemend/tls"));
    assert_eq!(["readinessProbe", "livenessProbe"].map(|probe| &container[probe]["httpGet"]["scheme"]), ["HTTPS"; 2]);
    let webhook = &find(&objects, "AlertmanagerConfig")["spec"]["receivers"][0]["webhookConfigs"][0];
    let scrape = &find(&objects, "PodMonitor")["spec"]["podMetricsEndpoints"][0];
    assert_eq!([&webhook["url"], &scrape["scheme"]], ["https://nodemend.ops.svc:8080/webhook", "https"]);
    let trust = json!({"serverName": "nodemend.ops.svc", "ca": {"secret": {"name": "cert", "key": "ca.crt"}}});
    assert_eq!([&webhook["httpConfig"]["tlsConfig"], &scrape["tlsConfig"]], [&trust; 2]);
}

#[tokio::test]
async fn a_typo_is_refused_at_any_depth() {
    let values = json!({
        "agent": {"apiServer": {"host": "example.com"}},
        "policy": {"dryRun": true, "pools": {"a": {
            "faults": {"CNIProblem": {"rebootAfter": "5m"}},
            "reboot": {"methods": ["agent"], "windows": [{"days": ["Sat"], "from": "22:00", "to": "06:00"}]},
        }}},
    });
    let objects = render(values.clone()).await;
    let mut check = nodemend();
    check.args(["check-config", "/dev/stdin"]);
    let summary = stdout_of(check, text(&find(&objects, "ConfigMap")["data"]["policy.yaml"])).await;
    assert!(summary.contains("pool a: restarts on, reboots off, as a dry run"), "{summary}");

    for key in ["policy", "apiServer", "host", "dryRun", "faults", "rebootAfter", "methods", "days"] {
        let typo = values.to_string().replace(&format!("\"{key}\":"), &format!("\"{key}x\":"));
        let output = run(template(), &typo).await;
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(&format!("{key}x")), "{key}: {error}");
    }
}

/// The operator is not run. The route is rewritten as it documents, with a matcher for the object's namespace.
#[tokio::test]
async fn the_operators_route_matches_every_fault_and_no_other_alert() {
    let objects = render(json!({"monitoring": {"release": "stack", "runbookUrl": "https://example.com/book"}})).await;
    let dashboard = objects.iter().find(|object| object["metadata"]["labels"]["grafana_dashboard"] == "1").unwrap();
    assert_eq!(dashboard["data"]["nodemend.json"], fs::read_to_string(repo_file("dashboards/nodemend.json")).unwrap());
    assert!(find(&objects, "PrometheusRule").to_string().contains("https://example.com/book#a-repair-failed"));
    let monitoring = objects.iter().filter(|object| text(&object["apiVersion"]).starts_with("monitoring.coreos.com"));
    let releases: Vec<_> = monitoring.map(|object| &object["metadata"]["labels"]["release"]).collect();
    assert_eq!(releases, ["stack"; 5]);

    let (rules, config) = (&find(&objects, "PrometheusRule")["spec"], find(&objects, "AlertmanagerConfig"));
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("rules.yaml"), rules.to_string()).unwrap();
    let mut check = tool("promtool");
    check.current_dir(&dir).args(["check", "rules", "rules.yaml"]);
    stdout_of(check, "").await;

    let (route, receiver) = (&config["spec"]["route"], &config["spec"]["receivers"][0]);
    let matcher = |it: &Value| format!("{}{}{}", text(&it["name"]), text(&it["matchType"]), it["value"]);
    let mut matchers: Vec<_> = items(&route["matchers"]).iter().map(matcher).collect();
    matchers.push(format!("namespace={}", config["metadata"]["namespace"]));
    let merged = json!({
        "route": {"receiver": "default", "routes": [{"receiver": route["receiver"], "matchers": matchers}]},
        "receivers": [{"name": "default"}, {"name": receiver["name"]}],
    });
    fs::write(dir.path().join("alertmanager.yaml"), merged.to_string()).unwrap();
    let receiver_of = async |labels: &Value| {
        let mut test = tool("amtool");
        test.current_dir(&dir).args(["config", "routes", "test", "--config.file=alertmanager.yaml"]);
        test.args(labels.as_object().unwrap().iter().map(|(label, value)| format!("{label}={value}")));
        stdout_of(test, "").await
    };
    let mut routed = vec![];
    for rule in items(&rules["groups"]).iter().flat_map(|group| items(&group["rules"])) {
        if rule["alert"].is_string() && receiver_of(&rule["labels"]).await == "nodemend\n" {
            routed.push(text(&rule["alert"]));
        }
    }
    let mut faults: Vec<_> = nodemend::model::fault::BUILT_IN.iter().map(|fault| fault.name).collect();
    routed.sort_unstable();
    faults.sort_unstable();
    assert_eq!(routed, faults);
    assert_eq!(receiver_of(&json!({"alertname": "KubePodCrashLooping", "namespace": "ops"})).await, "default\n");

    let (webhook, service) = (&receiver["webhookConfigs"][0], find(&objects, "Service"));
    assert_eq!(
        webhook["url"],
        format!("http://{}.ops.svc:{}/webhook", name(service), service["spec"]["ports"][0]["port"])
    );
    let credentials = json!({"name": name(find(&objects, "Secret")), "key": "token"});
    assert_eq!(webhook["httpConfig"]["authorization"]["credentials"], credentials);
}

#[tokio::test]
async fn rules_can_be_added_and_left_out_and_more_alerts_routed() {
    let monitoring = json!({
        "enabled": true,
        "gpuRules": true,
        "disabledRules": ["CNIProblem"],
        "extraRules": [{"alert": "DiskFull", "expr": "disk_full == 1", "for": "5m", "labels": {"team": "ops"}}],
        "extraMatchers": [{"name": "alertname", "matchType": "=~", "value": "KubeNode.*"}, {"name": "heal", "value": "yes"}],
    });
    let objects = render(json!({"monitoring": monitoring})).await;
    let (rules, config) = (&find(&objects, "PrometheusRule")["spec"], &find(&objects, "AlertmanagerConfig")["spec"]);
    let labels_of = |alert| {
        let mut all = items(&rules["groups"]).iter().flat_map(|group| items(&group["rules"]));
        all.find(|rule| rule["alert"] == alert).map(|rule| &rule["labels"])
    };
    assert_eq!(labels_of("DiskFull"), Some(&json!({"nodemend": "fault", "namespace": "ops", "team": "ops"})));
    assert!(
        labels_of("GpuNeedsReboot").is_some() && labels_of("CRIProblem").is_some() && labels_of("CNIProblem").is_none()
    );

    let child = |route: &Value| {
        let matcher = &route["matchers"][0];
        let matcher = format!("{}{}{}", text(&matcher["name"]), text(&matcher["matchType"]), matcher["value"]);
        json!({"receiver": route["receiver"], "matchers": [matcher]})
    };
    let merged = json!({
        "route": {"receiver": config["route"]["receiver"], "routes": Vec::from_iter(items(&config["route"]["routes"]).iter().map(child))},
        "receivers": Vec::from_iter(items(&config["receivers"]).iter().map(|receiver| json!({"name": receiver["name"]}))),
    });
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("alertmanager.yaml"), merged.to_string()).unwrap();
    for (label, receiver) in [
        ("nodemend=fault", "nodemend"),
        ("alertname=KubeNodeNotReady", "nodemend"),
        ("heal=yes", "nodemend"),
        ("alertname=Watchdog", "unmatched"),
    ] {
        let mut test = tool("amtool");
        test.current_dir(&dir).args(["config", "routes", "test", "--config.file=alertmanager.yaml", label]);
        assert_eq!(stdout_of(test, "").await.trim(), receiver);
    }

    let output =
        run(template(), &json!({"monitoring": {"enabled": true, "disabledRules": ["CniProblem"]}}).to_string()).await;
    assert!(String::from_utf8_lossy(&output.stderr).contains("no installed alert is named CniProblem"));
}
