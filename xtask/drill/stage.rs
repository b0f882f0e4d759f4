//! The cluster that is drilled: the control plane and monitoring on the host, and two nodes in guests.

use std::{cell::Cell, path::Path};

use testkit::{
    cluster::Cluster,
    guest::{Guest, SHELL},
    monitoring::Monitoring,
    process::repo_file,
};

use crate::{
    bmc, install,
    network::{self, HOST},
    nodes::{self, DRILLED, STEADY},
    policy::Policy,
};

pub const NODE: &str = DRILLED.name;
pub const AGENT_PORT: u16 = 9797;

pub struct Stage {
    /// The node that the drills break.
    pub guest: Guest,
    pub steady: Guest,
    pub peak_mib: Cell<f64>,
    policy: Cell<Option<Policy>>,
    monitoring: Option<Monitoring>,
    /// Last, because it owns the directory that the others write to.
    pub cluster: Cluster,
}

impl Stage {
    pub async fn power_on(base: &Path) -> Self {
        println!("Starting the control plane and booting the guests.");
        let mut cluster = Cluster::start_at(HOST).await;
        cluster.start_controller_manager();
        cluster.start_scheduler();
        Self {
            guest: nodes::power_on(&DRILLED, base, &cluster).await,
            steady: nodes::power_on(&STEADY, base, &cluster).await,
            peak_mib: Cell::default(),
            policy: Cell::default(),
            monitoring: None,
            cluster,
        }
    }

    /// Loads the images, installs the chart, and starts the monitoring.
    pub async fn install(&mut self, policy: Policy) {
        tokio::join!(nodes::load_images(&self.guest), nodes::load_images(&self.steady));
        println!("Installing the chart.");
        self.cluster.kubectl(&["create", "-f", repo_file("xtask/drill/workloads.yaml").to_str().unwrap()]).await;
        bmc::store_login(&self.cluster).await;
        install::install_chart(&self.cluster, policy).await;
        self.policy.set(Some(policy));
        println!("Starting Prometheus and Alertmanager.");
        self.monitoring = Some(install::start_monitoring(&self.cluster).await);
        install::wait_for_targets(self.monitoring()).await;
    }

    pub fn monitoring(&self) -> &Monitoring {
        self.monitoring.as_ref().expect("the chart has been installed")
    }

    /// Upgrades the chart if it has another policy.
    pub async fn set_policy(&self, policy: Policy) {
        if self.policy.replace(Some(policy)) != Some(policy) {
            install::upgrade_chart(&self.cluster, policy).await;
        }
    }

    pub async fn post_mortem(&self) -> String {
        let logs = async |guest: &Guest| {
            let script = "journalctl -n 30 --no-pager | cut -c -300; tail -n 40 /var/log/pods/nodemend_*/*/*.log";
            guest.try_run(script).await.unwrap_or_else(|error| format!("{error:#}"))
        };
        format!(
            "--- console\n{}\n--- the drilled node\n{}\n--- the controller's node\n{}\n{}\n{}",
            self.guest.console(),
            logs(&self.guest).await,
            logs(&self.steady).await,
            self.cluster.kubectl(&["get", "nodes,pods", "-A"]).await,
            self.health().await,
        )
    }

    /// Tells a person how to take over.
    pub fn invite(&self) {
        let dir = self.cluster.dir().display();
        println!(
            "
The cluster stays up until you press Ctrl-C. Its logs are in {dir}. Only a shell in its network can reach it:

  {}
  export KUBECONFIG={}
  (cat {dir}/{NODE}/token; echo 'systemctl status kubelet') | nc -N {} {SHELL}",
            network::entrance(),
            self.cluster.kubeconfig.display(),
            DRILLED.address,
        );
    }
}
