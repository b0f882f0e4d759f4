//! A directory that stands for a machine, with fakes on its sockets and plain files for its kernel.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{Router, extract::Path, http::StatusCode, routing::get};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};

use crate::lab::net::{self, Task};

pub const RUNNING: [&str; 3] = ["loaded", "active", "running"];

#[derive(Default)]
pub struct State {
    /// Load, active and sub state.
    pub units: BTreeMap<String, [&'static str; 3]>,
    /// Components whose port fails although their process runs.
    pub hung: BTreeSet<&'static str>,
    pub systemd_frozen: bool,
    /// Every call that changed something.
    pub acts: Vec<String>,
    pub kubelet_probes: usize,
}

pub type Shared = Arc<Mutex<State>>;

pub struct Host {
    root: TempDir,
    shared: Shared,
    /// Points every probe at the fakes.
    pub policy: Value,
    _servers: [Task; 3],
}

impl Host {
    pub async fn start() -> Self {
        let root = tempfile::tempdir().unwrap();
        for directory in
            ["run/systemd/system", "run/containerd", "proc/sys/kernel/random", "dev", "var/lib", "data/kubelet"]
        {
            fs::create_dir_all(root.path().join(directory)).unwrap();
        }
        std::os::unix::fs::symlink("/data/kubelet", root.path().join("var/lib/kubelet")).unwrap();
        for (file, content) in
            [("proc/sysrq-trigger", ""), ("proc/uptime", "9000.5 1.0"), ("dev/kmsg", "3,7,12500000,-;disk on fire\n")]
        {
            fs::write(root.path().join(file), content).unwrap();
        }
        let units = ["kubelet.service", "containerd.service"].map(|unit| (unit.into(), RUNNING)).into();
        let shared = Arc::new(Mutex::new(State { units, ..State::default() }));

        let state = shared.clone();
        let health = async move |Path(component): Path<String>| {
            let mut state = state.lock().unwrap();
            state.kubelet_probes += usize::from(component == "kubelet");
            let stopped = state.units.get(&format!("{component}.service")).is_some_and(|unit| *unit != RUNNING);
            if stopped || state.hung.contains(component.as_str()) {
                StatusCode::SERVICE_UNAVAILABLE
            } else {
                StatusCode::OK
            }
        };
        let (address, ports) = net::serve(Router::new().route("/{component}", get(health))).await;
        let systemd = listen(root.path().join("run/systemd/private"), &shared, |stream, shared| {
            super::systemd::serve(stream.into_std().unwrap(), shared)
        });
        let runtime = listen(root.path().join("run/containerd/containerd.sock"), &shared, super::runtime::serve);
        let policy = json!({
            "probes": {"period": "200ms", "timeout": "4s"},
            "faults": {
                "KubeletProblem": {"endpoints": [format!("http://{address}/kubelet")]},
                "KubeProxyProblem": {"endpoints": [format!("http://{address}/kube-proxy")], "restartAfter": "1s"},
            },
        });
        Self { root, shared, policy, _servers: [ports, systemd, runtime] }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.lock().unwrap()
    }

    pub fn file(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.file(path)).unwrap()
    }
}

fn listen<F>(socket: PathBuf, shared: &Shared, serve: fn(UnixStream, Shared) -> F) -> Task
where
    F: Future<Output: Send> + Send + 'static,
{
    let (listener, shared) = (UnixListener::bind(socket).unwrap(), shared.clone());
    Task::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream, shared.clone()));
        }
    })
}
