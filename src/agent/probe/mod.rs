//! One look at one fault. Whether a run of failures makes a fault is decided elsewhere.

mod component;
mod discovered;
mod disk;
mod docker;
mod endpoint;
mod known;
mod process;

use kube::{Api, Client};
use tokio::time::timeout;

pub use self::discovered::{Component, Discovered};
pub use self::disk::Writer;
pub use self::endpoint::runtime;
use super::clock::Moment;
use super::host::Host;
use super::systemd::{Sign, Systemd};
use crate::api::{CLUSTER, RepairCluster};
use crate::k8s::{status_code, timed};
use crate::model::Node;
use crate::model::fault::{PLEG, READONLY, SYSTEMD, UNREACHABLE};
use crate::model::time::Period;
use crate::policy::FaultPolicy;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Pass,
    Fail,
    /// It does not work yet, and is in the middle of starting.
    Starting,
    /// Its process runs, and there is no endpoint to ask whether it works.
    Alive,
    Masked,
    /// It does not work, but something that it depends on is down too.
    Excused,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub verdict: Verdict,
    pub message: String,
    /// It started less than its `startTimeout` ago, and has not been seen to fail since.
    pub just_started: bool,
    /// How long the component's own liveness probe lets it fail.
    pub tolerance: Period,
    /// Why a restart could not work, whether or not one is needed now.
    pub cannot_restart: Option<String>,
}

impl Verdict {
    pub fn because(self, message: impl Into<String>) -> Reading {
        let message = crate::model::text::clip(&message.into(), 300);
        Reading { verdict: self, message, just_started: false, tolerance: Period::ZERO, cannot_restart: None }
    }
}

pub struct Inputs {
    pub host: Host,
    pub writer: Writer,
    pub policy: FaultPolicy,
    pub timeout: Period,
    pub now: Moment,
    /// The runtime's endpoint, once its own probe has found it.
    pub runtime: Option<String>,
    /// The uptime at which the agent last restarted this component.
    pub restarted_at: Option<Period>,
    /// The kubelet or the runtime is down.
    pub containers_cannot_start: bool,
    /// These two are `None` for `nodemend check`, which needs no cluster.
    pub node: Option<Node>,
    pub api_server: Option<ApiServer>,
}

/// Tells whether the API server is there right now. A watch cannot, since a dead one looks like a quiet one.
#[derive(Clone)]
pub struct ApiServer(pub Client);

impl ApiServer {
    pub async fn answers(&self) -> bool {
        match timed(Api::<RepairCluster>::all(self.0.clone()).get(CLUSTER)).await {
            Ok(_) => true,
            // A refusal is an answer too, unless it is for overload.
            Err(error) => status_code(&error).is_some_and(|code| code < 500 && code != 429),
        }
    }
}

#[derive(Default)]
pub struct Prober {
    pub discovered: Discovered,
    disk: disk::Pending,
}

impl Prober {
    pub fn new(discovered: Discovered) -> Self {
        Self { discovered, disk: disk::Pending::default() }
    }

    pub async fn probe(&mut self, fault: &str, inputs: &Inputs) -> Reading {
        match fault {
            READONLY => self.disk.probe(inputs).await,
            SYSTEMD => systemd(&mut self.discovered, inputs).await,
            PLEG => pleg(inputs).await,
            UNREACHABLE => Verdict::Unknown.because("only the control plane can tell"),
            _ => component::probe(fault, &mut self.discovered, inputs).await,
        }
    }
}

pub async fn within<T>(limit: Period, call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    timeout(limit.std(), call).await.map_err(|_| anyhow::anyhow!("no answer in {limit}"))?
}

/// Only a sign from systemd's own side is a fault. The bus being down, or the agent being refused, is not.
async fn systemd(discovered: &mut Discovered, inputs: &Inputs) -> Reading {
    let Err(error) = Systemd::connect(&inputs.host, inputs.timeout).await else {
        discovered.endpoint = Some("systemd".into());
        return Verdict::Pass.because("systemd answers");
    };
    match error.sign {
        Sign::Silent => Verdict::Fail.because(error.to_string()),
        Sign::Closed if discovered.endpoint.is_some() => Verdict::Fail.because(error.to_string()),
        _ if !inputs.host.runs_systemd() => Verdict::Unknown.because("this machine does not run systemd"),
        _ => Verdict::Unknown.because(format!("the agent cannot reach systemd: {error}")),
    }
}

/// Only the kubelet can say that its PLEG is unhealthy. Making PLEG's own calls shows when it is not.
async fn pleg(inputs: &Inputs) -> Reading {
    if let Some(condition) = inputs
        .node
        .iter()
        .flat_map(|node| &node.conditions)
        .find(|condition| condition.fault == PLEG && !condition.is_unknown)
    {
        return Verdict::Fail.because(&condition.message);
    }
    let relist = async { runtime(&inputs.host, inputs.runtime.as_deref()).await?.relist().await };
    match within(inputs.timeout, relist).await {
        Ok(()) => Verdict::Pass.because("the runtime lists its pods and containers"),
        Err(error) => {
            Verdict::Unknown.because(format!("the kubelet reports no PLEG fault, but pods cannot be listed: {error:#}"))
        }
    }
}
