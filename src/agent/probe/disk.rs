//! Finds a read-only file system by writing to it. `/proc/mounts` may still say `rw` after the kernel has given up on one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::{Inputs, Reading, Verdict};
use crate::agent::host::Host;

/// A write to a dead disk cannot be interrupted, so no second one starts until the first has returned.
#[derive(Default)]
pub struct Writer(Option<JoinHandle<Reading>>);

impl Writer {
    pub async fn probe(&mut self, inputs: &Inputs) -> Reading {
        let (host, paths) = (inputs.host.clone(), inputs.policy.paths.clone());
        // A write that was merely slow is collected by the next probe, and passes.
        let write = self.0.get_or_insert_with(|| tokio::task::spawn_blocking(move || write_to_all(&host, &paths)));
        let Ok(ended) = timeout(inputs.timeout.std(), write).await else {
            return Verdict::Fail.because(format!("a write has been stuck for over {}", inputs.timeout));
        };
        self.0 = None;
        ended.unwrap_or_else(|error| Verdict::Unknown.because(error.to_string()))
    }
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
    match error.raw_os_error() {
        Some(libc::ENOENT) => None,
        Some(libc::EROFS | libc::EIO) => Some(Verdict::Fail),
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
        let verdicts = [libc::EROFS, libc::EIO, libc::ENOSPC, libc::EDQUOT, libc::EACCES, libc::ENOENT];
        let (fail, unknown) = (Some(Verdict::Fail), Some(Verdict::Unknown));
        assert_eq!(
            verdicts.map(|code| judge(&io::Error::from_raw_os_error(code))),
            [fail, fail, unknown, unknown, unknown, None]
        );
    }
}
