//! What outlives the agent's process. It is kept in the host's `/run`, which is not on a disk and which a reboot empties.

use std::collections::BTreeMap;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::host::Host;
use super::probe::Discovered;
use crate::api::RestartReport;
use crate::model::fault::CRI;
use crate::model::time::Period;
use crate::model::{FaultName, RepairId};

pub const DIRECTORY: &str = "/run/nodemend";
const MEMORY: &str = "agent.json";
/// The policy in force, for `nodemend check`.
pub const POLICY: &str = "policy.json";

/// Times in here are uptimes, except those of the reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// By fault.
    #[serde(rename = "learned")]
    pub discovered: BTreeMap<FaultName, Discovered>,
    /// By unit or container, since on k3s one unit stands behind two faults.
    pub tries: BTreeMap<String, Tries>,
    pub restarts: Vec<RestartReport>,
    pub reboot: Option<RebootProgress>,
}

/// The restarts of one component.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tries {
    pub count: u32,
    /// The latest restart's ID, and when it began.
    pub last_id: i64,
    pub last_at: Period,
    /// When the latest restart that did not heal began.
    pub unhealed_at: Option<Period>,
    pub healthy_since: Option<Period>,
}

/// The reboot order that is being carried out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RebootProgress {
    pub repair: RepairId,
    /// How many of the ladder's steps are behind.
    pub taken: usize,
    /// When the last of them has had its time.
    pub next_at: Period,
}

impl Memory {
    /// The container runtime's endpoint, once its own probe has found it.
    pub fn runtime_endpoint(&self) -> Option<String> {
        self.discovered.get(CRI)?.endpoint.clone()
    }
}

pub fn load(host: &Host) -> Memory {
    serde_json::from_slice(&read(host, MEMORY).unwrap_or_default()).unwrap_or_default()
}

pub fn save(host: &Host, memory: &Memory) -> io::Result<()> {
    write(host, MEMORY, &serde_json::to_vec(memory)?)
}

pub fn read(host: &Host, name: &str) -> io::Result<Vec<u8>> {
    fs::read(host.path(DIRECTORY).join(name))
}

/// Replaces the file in one step.
pub fn write(host: &Host, name: &str, content: &[u8]) -> io::Result<()> {
    let directory = host.path(DIRECTORY);
    fs::create_dir_all(&directory)?;
    let draft = directory.join("draft");
    fs::write(&draft, content)?;
    fs::rename(draft, directory.join(name))
}
