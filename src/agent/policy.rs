//! Where the agent's policy comes from: the `RepairCluster`, where the controller publishes it, or else a file.
//!
//! The chart uses the first. A mounted file is refreshed by the kubelet, and so not on the node that needs it most.

use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use tokio::sync::mpsc;
use tracing::{error, info, warn};

use super::{Agent, state};
use crate::api::RepairCluster;
use crate::policy::{AgentPolicy, Watched};

pub enum Source {
    File(mpsc::Receiver<anyhow::Result<AgentPolicy>>),
    /// With the text that was last seen. `None` until the `RepairCluster` has been read.
    Controller(Option<String>),
}

impl Source {
    /// Fails if the file cannot be used as it is now. It is read on a thread of its own from then on, since its disk
    /// may be the one that dies.
    pub fn file(path: &Path) -> anyhow::Result<Self> {
        let (mut file, first) = Watched::open_with(path, AgentPolicy::parse)?;
        let (sender, receiver) = mpsc::channel(1);
        std::thread::Builder::new().spawn(move || {
            let mut edit = Some(Ok(first));
            while edit.is_none_or(|edit| sender.blocking_send(edit).is_ok()) {
                std::thread::sleep(Duration::from_secs(1));
                edit = file.edited();
            }
        })?;
        Ok(Self::File(receiver))
    }

    /// The file's first content, and then each edit.
    pub async fn next_edit(&mut self) -> Option<anyhow::Result<AgentPolicy>> {
        match self {
            Self::File(edits) => edits.recv().await,
            Self::Controller(_) => None,
        }
    }

    /// The policy on `cluster`, if that is the source and it is new. One that has gone from there stays in force.
    pub fn published(&mut self, cluster: Option<&RepairCluster>) -> Option<anyhow::Result<AgentPolicy>> {
        let Self::Controller(seen) = self else { return None };
        let text = cluster.and_then(|cluster| cluster.status.as_ref()).map_or("", |status| &status.agent_policy);
        if seen.is_none() && text.is_empty() {
            warn!("no controller has published a policy yet; the agent does nothing until one has");
        }
        if seen.replace(text.into()).as_deref() == Some(text) || text.is_empty() {
            return None;
        }
        Some(AgentPolicy::parse(text.as_bytes()).map_err(|error| anyhow!("the controller's policy: {error}")))
    }
}

impl Agent {
    pub(super) fn take_policy(&mut self, read: anyhow::Result<AgentPolicy>) {
        let AgentPolicy { policy, json, ignored } = match read {
            Ok(read) => read,
            Err(error) => return error!(%error, "the edited policy is refused; the last good one stays in force"),
        };
        for key in ignored {
            warn!(key, "this version does not know a key of the policy, and ignores it");
        }
        info!("policy {}", if self.has_policy { "reloaded" } else { "loaded" });
        self.policy = policy;
        self.has_policy = true;
        self.gauge.reset();
        // Only `nodemend check` reads this.
        state::write(&self.host, state::POLICY, json.as_bytes()).ok();
    }
}
