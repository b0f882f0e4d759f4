//! Finds a read-only file system by writing to it. `/proc/mounts` may still say `rw` after the kernel has given up on one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use rustix::io::Errno;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::{Inputs, Reading, Verdict, known};
use crate::agent::host::Host;

const KUBELET_DIRECTORY: &str = "/var/lib/kubelet";

type Job = (Host, Vec<PathBuf>, oneshot::Sender<Reading>);

/// The thread that writes. It is started once, since a node that has run out of PIDs cannot start another. It does
/// nothing else, so a write that is late is late because of the disk.
#[derive(Clone)]
pub struct Writer(mpsc::Sender<Job>);

impl Writer {
    pub fn start() -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::Builder::new().spawn(move || {
            for (host, paths, reply) in jobs {
                reply.send(write_to_all(&host, &paths)).ok();
            }
        })?;
        Ok(Self(sender))
    }

    fn write(&self, host: Host, paths: Vec<PathBuf>) -> oneshot::Receiver<Reading> {
        let (reply, written) = oneshot::channel();
        self.0.send((host, paths, reply)).ok();
        written
    }
}

/// A write to a dead disk cannot be interrupted, so no second one starts until the first has returned.
#[derive(Default)]
pub struct Pending(Option<oneshot::Receiver<Reading>>);

impl Pending {
    pub async fn probe(&mut self, inputs: &Inputs) -> Reading {
        // A write that was merely slow is collected by the next probe, and passes.
        let write = self.0.get_or_insert_with(|| inputs.writer.write(inputs.host.clone(), paths(inputs)));
        let Ok(ended) = timeout(inputs.timeout.std(), write).await else {
            return Verdict::Fail.because(format!("a write has been stuck for over {}", inputs.timeout));
        };
        self.0 = None;
        ended.unwrap_or_else(|error| Verdict::Unknown.because(error.to_string()))
    }
}

/// A directory of a runtime that is not in use may be read-only with no harm to the node.
fn paths(inputs: &Inputs) -> Vec<PathBuf> {
    let runtime = inputs.runtime.as_deref().and_then(known::runtime_directory);
    let in_use = || [Some(KUBELET_DIRECTORY), runtime].into_iter().flatten().map(PathBuf::from).collect();
    inputs.policy.paths.clone().unwrap_or_else(in_use)
}

fn write_to_all(host: &Host, paths: &[PathBuf]) -> Reading {
    let (mut written, mut unsure) = (Vec::new(), None);
    for path in paths {
        match write_in(&host.path(path)).map_err(|error| (judge(&error), error)) {
            Ok(()) => written.push(path.display().to_string()),
            Err((None, _)) => {}
            Err((Some(verdict), error)) => {
                let reading = verdict.because(format!("cannot write in {}: {error}", path.display()));
                if verdict == Verdict::Fail {
                    return reading;
                }
                unsure = Some(reading);
            }
        }
    }
    match unsure {
        Some(reading) => reading,
        None if written.is_empty() => Verdict::Unknown.because("none of its paths exists on this node"),
        None => Verdict::Pass.because(format!("wrote in {}", written.join(", "))),
    }
}

/// `None` for a path that this node does not have. A full disk is not this fault, and a reboot would not cure it.
fn judge(error: &io::Error) -> Option<Verdict> {
    match Errno::from_io_error(error) {
        Some(Errno::NOENT) => None,
        Some(Errno::ROFS | Errno::IO) => Some(Verdict::Fail),
        _ => Some(Verdict::Unknown),
    }
}

/// The file stays, so that this probe and a `nodemend check` cannot take it from under each other.
fn write_in(directory: &Path) -> io::Result<()> {
    let mut file: File =
        fs::OpenOptions::new().write(true).create(true).truncate(false).open(directory.join(".nodemend-probe"))?;
    file.write_all(b"nodemend writes this file to see that the file system is writable.\n")?;
    file.sync_data()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_read_only_or_broken_file_system_is_a_fault() {
        let verdicts = [Errno::ROFS, Errno::IO, Errno::NOSPC, Errno::DQUOT, Errno::ACCESS, Errno::NOENT];
        let (fail, unknown) = (Some(Verdict::Fail), Some(Verdict::Unknown));
        assert_eq!(verdicts.map(|code| judge(&code.into())), [fail, fail, unknown, unknown, unknown, None]);
    }
}
