//! The cluster that the demo plays on.

use std::time::Instant;

use serde_json::json;

use crate::{
    Lab,
    api::{DEPLOYMENTS, PODS},
    kubelet::is_ready,
    machine::Machine,
    monitoring::Monitoring,
    process::{nodemend, repo_file},
    wait::wait_until,
};

pub const REBOOT_AFTER: &str = "10s";
pub const VERIFY_TIMEOUT: &str = "20s";
pub const REPLICAS: usize = 8;
const NODES: [(&str, &str); 5] =
    [("blue-1", "blue"), ("blue-2", "blue"), ("blue-3", "blue"), ("green-1", "green"), ("green-2", "green")];

pub struct Stage {
    pub monitoring: Monitoring,
    pub lab: Lab,
    began: Instant,
}

impl Stage {
    pub async fn start() -> Self {
        println!("Starting etcd, Kubernetes, Prometheus, Alertmanager and nodemend on loopback.");
        let mut lab = Lab::start(json!({
            "faults": {
                "KubeletProblem": {"restartAfter": "15s", "rebootAfter": "20s"},
                "ReadonlyFilesystemProblem": {"rebootAfter": REBOOT_AFTER},
            },
            "drain": {"minTimeout": "30s", "maxTimeout": "1m"},
            "verify": {"timeout": VERIFY_TIMEOUT, "quietFor": "4s"},
        }))
        .await;
        lab.cluster.start_controller_manager();
        lab.cluster.start_scheduler();
        for (node, pool) in NODES {
            lab.fleet.add(node, pool).await;
        }
        let labels = json!({"app": "web"});
        let deployment = json!({
            "metadata": {"name": "web"},
            "spec": {
                "replicas": REPLICAS,
                "selector": {"matchLabels": labels},
                "template": {
                    "metadata": {"labels": labels},
                    "spec": {
                        "terminationGracePeriodSeconds": 2,
                        "containers": [{"name": "web", "image": "emulated"}],
                        "topologySpreadConstraints": [{
                            "maxSkew": 1,
                            "topologyKey": "kubernetes.io/hostname",
                            "whenUnsatisfiable": "DoNotSchedule",
                            "nodeTaintsPolicy": "Honor",
                            "labelSelector": {"matchLabels": labels},
                        }],
                    },
                },
            },
        });
        lab.create(DEPLOYMENTS, deployment).await;
        let mut stage = Self { monitoring: lab.start_monitoring().await, lab, began: Instant::now() };
        stage.wait_replicas_off(None).await;
        println!("Five emulated nodes, in the pools blue and green, run {REPLICAS} pods of a Deployment.");
        println!(
            "Times are shortened: a reboot after {REBOOT_AFTER} (default 3m), {VERIFY_TIMEOUT} to recover (default 15m)."
        );
        stage.began = Instant::now();
        stage
    }

    pub fn machine(&self, node: &str) -> Machine {
        self.lab.fleet.machines.get(node).unwrap()
    }

    pub fn say(&self, line: &str) {
        println!("{:>5}s  {line}", self.began.elapsed().as_secs());
    }

    /// Waits until every replica is ready, and none is on `node`.
    pub async fn wait_replicas_off(&self, node: Option<&str>) {
        wait_until("every replica to be ready", async || {
            let pods = self.lab.list(PODS).await;
            pods.len() == REPLICAS && pods.iter().all(|pod| is_ready(pod) && pod["spec"]["nodeName"].as_str() != node)
        })
        .await;
    }

    /// Tells a person how to take over.
    pub fn invite(&self) {
        let Self { lab, monitoring, .. } = self;
        let binary = std::path::PathBuf::from(nodemend().get_program());
        println!(
            "
The cluster stays up until you press Ctrl-C.

  export KUBECONFIG={kubeconfig} PATH={binaries}:{tools}:$PATH
  nodemend status
  nodemend explain green-2
  nodemend doctor

  Status page   {page}
  Prometheus    {prometheus}
  Alertmanager  {alertmanager}
  Log           {log}
  Policy        {policy} (edits apply within seconds)

Break a node. It has been rebooted lately, so `nodemend retry blue-1` is needed to skip its cooldown:

  curl -X POST http://{fleet}/blue-1/read-only

In place of `read-only`, write `kubelet-down`, `bad-disk` (which outlasts a reboot) or `healthy`.
The emulated nodes run no agent and no NPD pod, which `doctor` will tell you.",
            kubeconfig = lab.cluster.kubeconfig.display(),
            binaries = binary.parent().unwrap().display(),
            tools = repo_file(".tools/bin").display(),
            page = lab.controller.url("/"),
            prometheus = monitoring.prometheus.url(),
            alertmanager = monitoring.alertmanager.url(),
            log = lab.controller.log_file.display(),
            policy = lab.policy.path.display(),
            fleet = lab.fleet.addr,
        );
    }
}
