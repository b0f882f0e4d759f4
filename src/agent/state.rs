//! Keeps the agent's memory in the host's `/run`, which is not on a disk and is emptied by a reboot.

use std::{fs, io};

use super::healer::Memory;
use super::host::Host;

const DIRECTORY: &str = "/run/nodemend";
const FILE: &str = "agent.json";

pub fn load(host: &Host) -> Memory {
    let bytes = fs::read(host.path(DIRECTORY).join(FILE)).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

pub fn save(host: &Host, memory: &Memory) -> io::Result<()> {
    let directory = host.path(DIRECTORY);
    fs::create_dir_all(&directory)?;
    let draft = directory.join("agent.new");
    fs::write(&draft, serde_json::to_vec(memory)?)?;
    fs::rename(draft, directory.join(FILE))
}
