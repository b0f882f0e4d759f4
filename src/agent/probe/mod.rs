//! One look at one fault (S1). Whether a run of failures makes a fault is the healer's business.

mod component;
mod disk;

use serde::{Deserialize, Serialize};
use tokio::time::error::Elapsed;
use tokio::time::timeout;

pub use self::component::runtime;
use super::host::Host;
use super::systemd::Systemd;
use crate::config::FaultPolicy;
use crate::fault::{PLEG, READONLY, SYSTEMD, UNREACHABLE};
use crate::period::Period;
use crate::plan::Node;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Pass,
    Fail,
    /// It is down, and systemd is in the middle of starting it.
    Starting,
    /// Its process runs, and there is no endpoint to ask whether it works.
    Alive,
    Masked,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub verdict: Verdict,
    pub message: String,
}

impl Verdict {
    pub fn because(self, message: impl Into<String>) -> Reading {
        Reading { verdict: self, message: crate::text::clip(&message.into(), 300) }
    }
}

/// What a restart would restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Component {
    Unit(String),
    /// As `namespace/name`.
    Container(String),
}

impl Component {
    pub fn name(&self) -> &str {
        let (Self::Unit(name) | Self::Container(name)) = self;
        name
    }
}

/// What a probe has learned of the node. It tells a component that has failed from one that was never there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Learned {
    pub component: Option<Component>,
    /// The endpoint that has answered.
    pub endpoint: Option<String>,
}

pub struct Inputs {
    pub host: Host,
    pub policy: FaultPolicy,
    pub timeout: Period,
    /// The runtime's endpoint, once its own probe has found it.
    pub runtime: Option<String>,
    /// `None` if it has not been read.
    pub node: Option<Node>,
}

#[derive(Default)]
pub struct Prober {
    pub learned: Learned,
    disk: disk::Writer,
}

impl Prober {
    pub fn new(learned: Learned) -> Self {
        Self { learned, disk: disk::Writer::default() }
    }

    pub async fn probe(&mut self, fault: &str, inputs: &Inputs) -> Reading {
        match fault {
            READONLY => self.disk.probe(inputs).await,
            SYSTEMD => systemd(&mut self.learned, inputs).await,
            PLEG => pleg(inputs).await,
            UNREACHABLE => Verdict::Unknown.because("only the control plane can tell"),
            _ => component::probe(fault, &mut self.learned, inputs).await,
        }
    }
}

async fn within<T>(limit: Period, call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    timeout(limit.std(), call).await.map_err(|_| anyhow::anyhow!("no answer in {limit}"))?
}

async fn systemd(learned: &mut Learned, inputs: &Inputs) -> Reading {
    match Systemd::connect(&inputs.host, inputs.timeout).await {
        Ok(_) => {
            learned.endpoint = Some("systemd".into());
            Verdict::Pass.because("systemd answers")
        }
        Err(error) if learned.endpoint.is_some() || error.is::<Elapsed>() => {
            Verdict::Fail.because(format!("{error:#}"))
        }
        Err(_) if !inputs.host.runs_systemd() => Verdict::Unknown.because("this machine does not run systemd"),
        Err(error) => Verdict::Unknown.because(format!("systemd has never answered: {error:#}")),
    }
}

/// Only the kubelet can say that its PLEG is unhealthy. Making PLEG's own calls shows when it is not.
async fn pleg(inputs: &Inputs) -> Reading {
    if let Some(condition) =
        inputs.node.iter().flat_map(|node| &node.conditions).find(|condition| condition.fault == PLEG)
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
