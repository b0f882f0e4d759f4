//! The cluster that is drilled: the control plane, controller and monitoring on the host, and one node in a guest.

use std::{
    cell::Cell,
    env, fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use serde_json::{Value, json};

use crate::{
    lab::{
        cluster::Cluster,
        controller::Controller,
        guest::{Guest, SHELL},
        monitoring::Monitoring,
        net,
        process::{command, repo_file, stdout_of, tool},
    },
    observe::eventually,
};

pub const NODE: &str = "drill";
pub const AGENT_PORT: u16 = 9797;
/// Where a drill may expose the runtime's socket.
pub const RUNTIME_PORT: u16 = 7001;
const NPD_PORT: u16 = 20257;
const KUBELET_PORT: u16 = 10255;
/// The API server's certificate has this name, and the guest's `/etc/hosts` leads it to the host.
const API_HOST: &str = "kubernetes.default.svc";
const STATIC_BINARY: &str = "target/x86_64-unknown-linux-gnu/release/nodemend";

pub struct Stage {
    pub guest: Guest,
    /// Where a drill may take the reboot webhook.
    pub hypervisor: net::Port,
    pub peak_mib: Cell<f64>,
    policy: Value,
    running: Option<(Monitoring, Controller)>,
    /// Last, because it owns the directory that the others write to.
    pub cluster: Cluster,
}

impl Stage {
    pub async fn power_on() -> Self {
        let base = command(&repo_file("examples/drill/base.sh")).stderr(Stdio::inherit()).output().unwrap();
        assert!(base.status.success(), "the guest's system cannot be built");
        let base = PathBuf::from(String::from_utf8(base.stdout).unwrap().trim());

        println!("Starting the control plane and booting the guest.");
        let mut cluster = Cluster::start().await;
        cluster.start_controller_manager();
        cluster.start_scheduler();
        let token = net::random_id();
        pack(&base, &cluster, &token).await;
        let guest = Guest::start(&base, cluster.dir(), &token, &[AGENT_PORT, RUNTIME_PORT, NPD_PORT, KUBELET_PORT]);
        Self {
            guest,
            hypervisor: net::Port::reserve(),
            peak_mib: Cell::default(),
            policy: Value::Null,
            running: None,
            cluster,
        }
    }

    /// Loads the images, installs the chart, and starts the controller under the chart's service account.
    pub async fn join(&mut self, policy: &Value) {
        eventually("the guest to boot", async || {
            self.guest.qemu.assert_running();
            self.guest.try_run("systemctl is-active containerd").await.ok()
        })
        .await;
        self.guest.run("for image in /opt/drill/*.tar; do ctr -n k8s.io images import $image; done").await;
        self.cluster.kubectl(&["create", "-f", repo_file("examples/drill/workloads.yaml").to_str().unwrap()]).await;
        self.set_policy(policy).await;

        let token = self.cluster.kubectl(&["create", "token", "nodemend", "--duration=24h"]).await;
        let (dir, kubeconfig) = (self.cluster.dir(), self.cluster.write_kubeconfig("controller", token.trim()));
        let mut controller = Controller::new(dir, &kubeconfig, &dir.join("policy.yaml"));
        controller.start().await;
        let targets = [("npd", NPD_PORT, "/cgi-bin/metrics.sh"), ("kubelet", KUBELET_PORT, "/metrics")].map(|(job, port, path)| {
            json!({"targets": [self.guest.addr(port)], "labels": {"job": job, "node": NODE, "__metrics_path__": path}})
        });
        self.running = Some((Monitoring::scraping(dir, &targets, "10s", &controller).await, controller));
    }

    pub fn monitoring(&self) -> &Monitoring {
        &self.running.as_ref().expect("the node has joined").0
    }

    pub fn controller(&self) -> &Controller {
        &self.running.as_ref().expect("the node has joined").1
    }

    /// Installs or upgrades the chart, and returns once the kubelet has given the agent that policy.
    pub async fn set_policy(&mut self, policy: &Value) {
        if self.policy == *policy {
            return;
        }
        let values = json!({
            "image": {"registry": "drill.invalid", "tag": "drill", "pullPolicy": "Never"},
            "policy": policy,
            "token": {"existingSecret": "unused"},
            "controller": {"nodeSelector": {"runs-on": "the-host"}},
            "agent": {"apiServer": {"host": API_HOST, "port": api_port(&self.cluster)}},
        });
        let mut helm = tool("helm");
        helm.args(["upgrade", "--install", "nodemend"]).arg(repo_file("charts/nodemend"));
        helm.args(["--namespace=default", "--values=-", "--kubeconfig"]).arg(&self.cluster.kubeconfig);
        helm.env("KUBECACHEDIR", self.cluster.dir().join("cache"));
        stdout_of(helm, &values.to_string()).await;

        let map = self.cluster.api.get("/api/v1/namespaces/default/configmaps", "nodemend-policy").await;
        let yaml = map["data"]["policy.yaml"].as_str().expect("the chart's policy");
        fs::write(self.cluster.dir().join("policy.new"), yaml).unwrap();
        fs::rename(self.cluster.dir().join("policy.new"), self.cluster.dir().join("policy.yaml")).unwrap();
        eventually("the agent to have the policy", async || {
            // A change to the pod makes the kubelet refresh its volumes at once.
            let nudge = format!("nudge={}", net::random_id());
            self.cluster
                .kubectl(&["annotate", "--overwrite", "pods", "-l=app.kubernetes.io/component=agent", &nudge])
                .await;
            let read = "sleep 5; cat /proc/$(pidof nodemend)/root/etc/nodemend/policy/policy.yaml; sleep 2";
            self.guest.try_run(read).await.ok().filter(|found| found == yaml.trim())
        })
        .await;
        self.policy = policy.clone();
    }

    pub async fn post_mortem(&self) -> String {
        let objects = self.cluster.kubectl(&["get", "nodes,pods", "-A"]).await;
        let health = self.health().await;
        let logs = "journalctl -n 30 --no-pager | cut -c -300; tail -n 40 /var/log/pods/*nodemend*/agent/*.log";
        let logs = self.guest.try_run(logs).await.unwrap_or_else(|error| format!("{error:#}"));
        let controller = self.running.as_ref().map(|(_, controller)| controller.log()).unwrap_or_default();
        format!(
            "--- console\n{}\n--- guest\n{logs}\n--- controller\n{controller}\n{objects}\n{health}",
            self.guest.console()
        )
    }

    /// Tells a person how to take over.
    pub fn invite(&self) {
        let (dir, shell) = (self.cluster.dir().display(), self.guest.addr(SHELL));
        println!(
            "
The cluster stays up until you press Ctrl-C. Its logs are in {dir}.

  export KUBECONFIG={}
  (cat {dir}/guest.token; echo 'systemctl status kubelet') | nc -N {} {}",
            self.cluster.kubeconfig.display(),
            shell.ip(),
            shell.port(),
        );
    }
}

pub fn api_port(cluster: &Cluster) -> u16 {
    reqwest::Url::parse(&cluster.api.url).unwrap().port().unwrap()
}

/// Writes the files that differ from run to run, and packs them with the rest.
async fn pack(base: &Path, cluster: &Cluster, token: &str) {
    let write = |path: &str, content: &[u8]| {
        let path = cluster.dir().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    };
    let mut kubeconfig: Value = serde_json::from_slice(&fs::read(&cluster.kubeconfig).unwrap()).unwrap();
    let server = &mut kubeconfig["clusters"][0]["cluster"];
    write("files/etc/kubernetes/ca.crt", &fs::read(server["certificate-authority"].as_str().unwrap()).unwrap());
    *server = json!({"server": format!("https://{API_HOST}:{}", api_port(cluster)), "certificate-authority": "ca.crt"});
    write("files/etc/kubernetes/kubeconfig", kubeconfig.to_string().as_bytes());
    for path in ["guest.token", "files/opt/drill/token"] {
        write(path, format!("{token}\n").as_bytes());
    }
    let binary = env::var_os("NODEMEND_STATIC").map_or_else(|| repo_file(STATIC_BINARY), PathBuf::from);
    let mut pack = command(&repo_file("examples/drill/pack.sh"));
    pack.args([base, &binary, cluster.dir()]);
    stdout_of(pack, "").await;
}
