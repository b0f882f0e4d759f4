//! One replica of the built `nodemend controller`. It keeps its port across restarts.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitStatus,
};

use super::{
    net::{self, Port},
    process::{Process, built_binary, nodemend_at},
    wait::wait_until,
};

pub struct Controller {
    pub binary: PathBuf,
    pub token: String,
    pub token_file: PathBuf,
    pub log_file: PathBuf,
    pub namespace: &'static str,
    pub kubeconfig: PathBuf,
    pub env: Vec<(&'static str, String)>,
    pub flags: Vec<String>,
    policy: PathBuf,
    process: Option<Process>,
    port: Port,
}

impl Controller {
    pub fn new(dir: &Path, kubeconfig: &Path, policy: &Path) -> Self {
        let port = Port::reserve();
        let file = |kind| dir.join(format!("nodemend-{}.{kind}", port.addr.port()));
        let token = net::random_id();
        fs::write(file("token"), format!("{token}\n")).unwrap();
        Self {
            binary: built_binary(),
            token,
            token_file: file("token"),
            log_file: file("log"),
            namespace: "default",
            kubeconfig: kubeconfig.into(),
            env: Vec::new(),
            flags: Vec::new(),
            policy: policy.into(),
            process: None,
            port,
        }
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.port.url())
    }

    /// Starts the binary and hands it over, ready or not.
    pub fn spawn(&self) -> Process {
        Process::spawn(
            nodemend_at(&self.binary)
                .envs(self.env.clone())
                .args(["controller", "--namespace", self.namespace])
                .args(&self.flags)
                .arg(format!("--listen={}", self.port.addr))
                .arg(format!("--config={}", self.policy.display()))
                .arg(format!("--token-file={}", self.token_file.display()))
                .arg(format!("--kubeconfig={}", self.kubeconfig.display())),
            self.log_file.clone(),
        )
    }

    /// Returns once it takes webhooks.
    pub async fn start(&mut self) {
        assert!(self.process.is_none(), "the controller is already running");
        let (mut process, url) = (self.spawn(), self.url("/readyz"));
        process.wait_ready(async || net::fetch(&url).await.is_some()).await;
        self.process = Some(process);
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("a running controller").id()
    }

    /// A field of its `/proc/PID/status`, such as `VmHWM`, in MiB.
    pub fn memory(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        self.process.take().expect("a running controller");
    }

    /// SIGTERM.
    pub async fn terminate(&mut self) -> ExitStatus {
        let process = self.process.take().expect("a running controller");
        process.terminate().await
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log_file).unwrap_or_default()
    }

    pub async fn metrics(&self) -> String {
        let page = net::fetch(&self.url("/metrics")).await;
        page.expect("/metrics answers")
    }

    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        metric_in(&self.metrics().await, name, labels)
    }

    pub async fn wait_metric(&self, name: &str, labels: &[(&str, &str)], want: u32) {
        wait_until(&format!("{name}{labels:?} to be {want}"), async || {
            self.metric(name, labels).await == Some(want.into())
        })
        .await;
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the controller's log\n{}", self.log());
        }
    }
}

/// The sum of the series of `name` that carry all of `labels`, if the page has one.
pub fn metric_in(page: &str, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    page.lines()
        .filter(|line| line.split(['{', ' ']).next() == Some(name))
        .filter(|line| {
            let has = |(key, value): &(&str, &str)| line.contains(&format!("{key}={value:?}"));
            labels.iter().all(has)
        })
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .reduce(|sum, value| sum + value)
}
