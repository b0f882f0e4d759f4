//! Child processes that never outlive the lab.

use std::{
    env,
    fs::{self, File},
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Output, Stdio},
};

use tokio::io::AsyncWriteExt;

use super::wait::{wait_for, wait_until};

/// A file of this repository.
pub fn repo_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// A program from `.tools/bin` or `PATH`.
pub fn tool(name: &str) -> Command {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = std::iter::once(repo_file(".tools/bin"))
        .chain(env::split_paths(&path))
        .map(|dir| dir.join(name))
        .find(|file| file.is_file());
    command(&found.unwrap_or_else(|| panic!("{name} is not installed; run scripts/tools.sh")))
}

/// The binary of this source tree. Cargo puts tests and examples one directory below it.
pub fn built_binary() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(2).unwrap().join("nodemend")
}

pub fn nodemend() -> Command {
    nodemend_at(&built_binary())
}

pub fn nodemend_at(binary: &Path) -> Command {
    let mut nodemend = command(binary);
    // No test may find the credentials of whoever runs it, or ask a metadata address for some.
    for (name, _) in env::vars_os() {
        if ["AWS_", "HUAWEICLOUD_"].iter().any(|cloud| name.to_string_lossy().starts_with(cloud)) {
            nodemend.env_remove(name);
        }
    }
    nodemend.env("AWS_EC2_METADATA_DISABLED", "true");
    nodemend.env("AWS_CONFIG_FILE", "/dev/null").env("AWS_SHARED_CREDENTIALS_FILE", "/dev/null");
    nodemend
}

/// The kernel kills the child when the *thread* that spawned it ends, however that happens. So
/// spawn from the test's own thread, not from a task.
pub fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null()).process_group(0);
    let parent = std::process::id();
    // SAFETY: both calls are async-signal-safe, and nothing is allocated.
    unsafe {
        command.pre_exec(move || {
            #[cfg(target_os = "linux")]
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            if libc::getppid().cast_unsigned() == parent { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
        });
    }
    command
}

/// Runs `command` to its end with `input` on stdin.
pub async fn run(command: Command, input: &str) -> Output {
    let mut command = tokio::process::Command::from(command);
    command.kill_on_drop(true).stdin(Stdio::piped());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("the program starts");
    let mut stdin = child.stdin.take().unwrap();
    let feed = async move { stdin.write_all(input.as_bytes()).await };
    // A program that stops reading says why in its output.
    let (_, output) = tokio::join!(feed, child.wait_with_output());
    output.unwrap()
}

/// Like [`run`], for a command that must succeed.
pub async fn stdout_of(command: Command, input: &str) -> String {
    let line = format!("{command:?}");
    let output = run(command, input).await;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{line} failed:\n{stdout}{stderr}");
    stdout.into_owned()
}

/// A server that is killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, appending its output to `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log).unwrap();
        command.stdout(file.try_clone().unwrap()).stderr(file);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self { child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn assert_running(&mut self) {
        if let Some(status) = self.child.try_wait().unwrap() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            panic!("{} ended with {status}:\n{log}", self.log.file_stem().unwrap().display());
        }
    }

    /// Waits for `ready`, and fails at once if the process ends first.
    pub async fn wait_ready(&mut self, mut ready: impl AsyncFnMut() -> bool) {
        let what = format!("{} to be ready", self.log.file_stem().unwrap().display());
        wait_until(&what, async || {
            self.assert_running();
            ready().await
        })
        .await;
    }

    pub async fn wait_exit(mut self) -> ExitStatus {
        wait_for("the process to exit", async || self.child.try_wait().unwrap()).await
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(mut self) -> ExitStatus {
        assert_eq!(self.child.try_wait().unwrap(), None, "it had already ended");
        // SAFETY: the child has not been reaped, so the id is still its own.
        unsafe { libc::kill(self.id().cast_signed(), libc::SIGTERM) };
        self.wait_exit().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
