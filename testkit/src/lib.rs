//! A cluster on loopback for the end-to-end tests and the programs in `xtask`.
//!
//! The control plane, Prometheus, Alertmanager and nodemend are the real programs. Only the
//! machines, and the service that reboots them, are emulated. Anything unexpected panics.

pub mod alerts;
pub mod api;
pub mod archive;
mod cloud;
pub mod cluster;
pub mod controller;
pub mod demo;
pub mod fleet;
pub mod golden;
pub mod guest;
pub mod history;
pub mod jobs;
pub mod kubelet;
pub mod machine;
pub mod monitoring;
pub mod net;
pub mod objects;
pub mod policy;
pub mod process;
pub mod proxy;
pub mod rebooter;
mod steps;
pub mod wait;

use std::{num::NonZero, ops::Deref, path::Path, process::Command};

use serde_json::Value;

use self::{
    alerts::Alerts, api::Api, cluster::Cluster, controller::Controller, fleet::Fleet, monitoring::Monitoring,
    policy::Policy, proxy::Proxy, rebooter::Rebooter,
};

pub const READ_ONLY: &str = "ReadonlyFilesystemProblem";

/// A test that breaks each write or request of a repair in turn breaks only one in this many. `make test ONE_IN=4` sets it.
pub fn one_in() -> usize {
    std::env::var("NODEMEND_ONE_IN").map_or(1, |text| text.parse::<NonZero<_>>().expect("ONE_IN is 1 or more").get())
}

/// A cluster with nodemend's CRDs and a controller. Derefs to the cluster's [`Api`].
pub struct Lab {
    pub alerts: Alerts,
    pub controller: Controller,
    pub policy: Policy,
    pub rebooter: Rebooter,
    pub fleet: Fleet,
    /// Last, because it owns the directory that the others write to.
    pub cluster: Cluster,
}

impl Lab {
    /// Starts the least that a repair needs. `policy` is merged over [`Policy`]'s quick one.
    pub async fn start(policy: Value) -> Self {
        let cluster = Cluster::start().await;
        cluster.install_crds().await;
        let fleet = Fleet::start(&cluster.api).await;
        let rebooter = Rebooter::start(&fleet).await;
        let policy = Policy::new(cluster.dir(), &rebooter, policy);
        let mut controller = Controller::new(cluster.dir(), &cluster.kubeconfig, &policy.path);
        controller.start().await;
        Self { alerts: Alerts::new(&controller), controller, policy, rebooter, fleet, cluster }
    }

    /// Replaces the controller with one whose requests go through the returned proxy.
    pub async fn insert_proxy(&mut self) -> Proxy {
        let proxy = Proxy::start(&self.cluster).await;
        self.controller.kill();
        self.controller.kubeconfig.clone_from(&proxy.kubeconfig);
        self.controller.start().await;
        proxy
    }

    /// Replaces the controller with one that has these variables too.
    pub async fn set_env(&mut self, env: impl IntoIterator<Item = (&'static str, String)>) {
        assert!(self.controller.terminate().await.success());
        self.controller.env.extend(env);
        self.controller.start().await;
        self.controller.wait_metric("nodemend_leader", &[], 1).await;
    }

    /// Replaces the controller with one that runs this binary.
    pub async fn set_binary(&mut self, binary: &Path) {
        self.controller.binary = binary.into();
        self.set_env([]).await;
    }

    /// A `nodemend` command, as the cluster's administrator.
    pub fn command(&self, args: &str) -> Command {
        let mut command = process::nodemend();
        command.args(args.split(' ')).env("KUBECONFIG", &self.cluster.kubeconfig);
        command
    }

    /// The output of one that must succeed.
    pub async fn nodemend(&self, args: &str) -> String {
        process::stdout_of(self.command(args), "").await
    }

    /// Another replica, not yet started.
    pub fn replica(&self) -> Controller {
        Controller::new(self.cluster.dir(), &self.cluster.kubeconfig, &self.policy.path)
    }

    /// Starts Prometheus and Alertmanager between the machines that exist now and the controller.
    pub async fn start_monitoring(&self) -> Monitoring {
        Monitoring::start(self.cluster.dir(), &self.fleet, &self.controller).await
    }
}

impl Deref for Lab {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.cluster.api
    }
}
