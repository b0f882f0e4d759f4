//! The machine, reached only through its root directory. Tests give it a directory of fakes.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use rustix::fs::{Mode, OFlags};

use crate::model::KERNEL_LOG;
use crate::model::text::clip;
use crate::model::time::{self, Period};

const KERNEL_LOG_LINES: usize = 20;
const MAX_LINKS: usize = 40;
/// `SIGRTMIN+5` as systemd sees it. `SIGRTMIN` itself differs between C libraries.
const REBOOT_SIGNAL: i32 = 39;

#[derive(Clone, Debug)]
pub struct Host(Arc<Path>);

impl Host {
    pub fn new(root: &Path) -> Self {
        Self(root.into())
    }

    /// Where the host's `path` is from here. An absolute link, such as `/var/run`, would otherwise lead into the container.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let (mut inside, mut rest, mut links) = (PathBuf::new(), path.as_ref().to_owned(), 0);
        loop {
            let mut parts = rest.components();
            let Some(part) = parts.next() else { return self.0.join(inside) };
            let mut remaining = parts.as_path().to_owned();
            match part {
                Component::Normal(name) => match fs::read_link(self.0.join(&inside).join(name)) {
                    Ok(target) if links < MAX_LINKS => (remaining, links) = (target.join(remaining), links + 1),
                    _ => inside.push(name),
                },
                Component::ParentDir => drop(inside.pop()),
                Component::RootDir => inside.clear(),
                Component::CurDir | Component::Prefix(_) => {}
            }
            rest = remaining;
        }
    }

    pub fn boot_id(&self) -> io::Result<String> {
        fs::read_to_string(self.path("/proc/sys/kernel/random/boot_id")).map(|id| id.trim().into())
    }

    pub fn booted_at(&self) -> Option<Timestamp> {
        let uptime = fs::read_to_string(self.path("/proc/uptime")).ok()?;
        Some(time::now() - Period::seconds(uptime.split(['.', ' ']).next()?.parse().ok()?))
    }

    pub fn runs_systemd(&self) -> bool {
        self.path("/run/systemd/system").is_dir()
    }

    /// The last lines of the kernel's log.
    pub fn kernel_log(&self) -> Vec<String> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let Ok(mut log) = rustix::fs::open(self.path("/dev/kmsg"), flags, Mode::empty()).map(File::from) else {
            return Vec::new();
        };
        let (mut tail, mut buffer) = (VecDeque::new(), [0; 8192]);
        loop {
            match log.read(&mut buffer) {
                // The kernel has overwritten the record that was next.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                Ok(0) | Err(_) => return tail.into(),
                Ok(length) => {
                    // A record is `priority,sequence,microseconds,flags;message`, and may have indented details.
                    let records = String::from_utf8_lossy(&buffer[..length]);
                    for (head, message) in records.lines().filter_map(|line| line.split_once(';')) {
                        let seconds = head.split(',').nth(2).and_then(|micros| micros.parse::<u64>().ok()).unwrap_or(0)
                            / 1_000_000;
                        tail.push_back(format!("{KERNEL_LOG}[{seconds}] {}", clip(message, 200)));
                        tail.drain(..tail.len().saturating_sub(KERNEL_LOG_LINES));
                    }
                }
            }
        }
    }

    /// At a priority that reaches the console, which is all that is left of a log on a read-only disk.
    pub fn tell_kernel_log(&self, line: &str) -> io::Result<()> {
        self.open_to_write("/dev/kmsg")?.write_all(format!("<2>nodemend: {line}\n").as_bytes())
    }

    pub fn sysrq(&self, key: u8) -> io::Result<()> {
        self.open_to_write("/proc/sysrq-trigger")?.write_all(&[key])
    }

    fn open_to_write(&self, path: &str) -> io::Result<File> {
        OpenOptions::new().append(true).open(self.path(path))
    }

    /// Asks systemd for an orderly reboot without the bus.
    pub fn signal_reboot(&self) -> io::Result<()> {
        if !self.sees_systemd_as_pid_1() {
            return Err(io::Error::other("PID 1 is not this host's systemd; the agent needs hostPID"));
        }
        // This goes through libc because rustix does not allow real-time signals to be sent.
        // SAFETY: `kill` takes two numbers and touches no memory.
        if unsafe { libc::kill(1, REBOOT_SIGNAL) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// It sends no signal.
    pub fn allows_signal(&self) -> bool {
        self.sees_systemd_as_pid_1() && rustix::process::test_kill_process(rustix::process::Pid::INIT).is_ok()
    }

    fn sees_systemd_as_pid_1(&self) -> bool {
        let identity = |path: &Path| fs::metadata(path).map(|found| (found.dev(), found.ino())).ok();
        self.runs_systemd() && identity(&self.0).is_some_and(|root| Some(root) == identity(Path::new("/proc/1/root")))
    }

    pub fn allows_sysrq(&self) -> bool {
        rustix::fs::access(self.path("/proc/sysrq-trigger"), rustix::fs::Access::WRITE_OK).is_ok()
    }
}
