//! A directory that stands for a machine, with fakes on its sockets and plain files for its kernel.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::{
    Router,
    extract::Path,
    http::{HeaderMap, StatusCode},
    routing::get,
};
use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::net::{self, Task};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
};

use super::{runtime, systemd, systemd::Socket};

pub const RUNNING: [&str; 3] = ["loaded", "active", "running"];
pub const BUS_SOCKET: &str = "run/dbus/system_bus_socket";
pub const PRIVATE_SOCKET: &str = "run/systemd/private";

#[derive(Default)]
pub struct State {
    pub root: PathBuf,
    /// Load, active and sub state.
    pub units: BTreeMap<String, [&'static str; 3]>,
    /// When a unit was started, in microseconds of uptime. Any other has run since the boot.
    pub started: BTreeMap<String, u64>,
    /// What `journalctl` prints.
    pub journal: String,
    /// A unit that someone starts just as the agent is about to restart it.
    pub started_meanwhile: Option<&'static str>,
    /// The name of the one container, in `kube-system`.
    pub container: &'static str,
    pub container_created_at: Timestamp,
    /// Components whose port fails although their process runs.
    pub hung: BTreeSet<&'static str>,
    pub systemd_frozen: bool,
    pub bus: Socket,
    pub private: Socket,
    /// Every call that changed something.
    pub acts: Vec<String>,
    /// By component: how often its port was asked, and with which headers the last time.
    pub asked: BTreeMap<String, (usize, HeaderMap)>,
}

impl State {
    pub fn start(&mut self, unit: &str) {
        let uptime = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap();
        self.units.insert(unit.into(), RUNNING);
        self.started.insert(unit.into(), uptime.as_micros().try_into().unwrap());
    }

    pub fn replace_container(&mut self) {
        self.container_created_at = Timestamp::now();
    }

    pub fn container_id(&self) -> String {
        format!("id-{}", self.container_created_at.as_nanosecond())
    }

    pub fn times_asked(&self, component: &str) -> usize {
        self.asked.get(component).map_or(0, |(times, _)| *times)
    }
}

pub type Shared = Arc<Mutex<State>>;

pub struct Host {
    root: TempDir,
    shared: Shared,
    /// Points every probe at the fakes.
    pub policy: Value,
    /// Serves `/COMPONENT` for any component.
    ports: String,
    servers: Vec<Task>,
}

impl Host {
    pub async fn start() -> Self {
        let root = tempfile::tempdir().unwrap();
        let directories = "run/systemd/system run/dbus run/containerd proc/sys/kernel/random dev var/lib data/kubelet";
        for directory in directories.split(' ') {
            fs::create_dir_all(root.path().join(directory)).unwrap();
        }
        std::os::unix::fs::symlink("/data/kubelet", root.path().join("var/lib/kubelet")).unwrap();
        for (file, content) in
            [("proc/sysrq-trigger", ""), ("proc/uptime", "9000.5 1.0"), ("dev/kmsg", "3,7,12500000,-;disk on fire\n")]
        {
            fs::write(root.path().join(file), content).unwrap();
        }
        let units = ["kubelet.service", "containerd.service"].map(|unit| (unit.into(), RUNNING)).into();
        let state = State { root: root.path().into(), units, container: "kube-proxy", ..State::default() };
        let shared = Arc::new(Mutex::new(state));

        let state = shared.clone();
        let health = async move |Path(component): Path<String>, headers: HeaderMap| {
            let mut state = state.lock().unwrap();
            let times = state.times_asked(&component) + 1;
            state.asked.insert(component.clone(), (times, headers));
            let stopped = state.units.get(&format!("{component}.service")).is_some_and(|unit| *unit != RUNNING);
            if stopped || state.hung.contains(component.as_str()) {
                StatusCode::SERVICE_UNAVAILABLE
            } else {
                StatusCode::OK
            }
        };
        let (address, ports) = net::serve(Router::new().route("/{component}", get(health))).await;
        let mut host =
            Self { root, shared, policy: Value::Null, ports: format!("http://{address}"), servers: vec![ports] };
        host.listen(BUS_SOCKET, |stream, shared| systemd::serve(stream, shared, true));
        host.listen(PRIVATE_SOCKET, |stream, shared| systemd::serve(stream, shared, false));
        host.listen("run/containerd/containerd.sock", runtime::serve);
        host.policy = json!({
            "probes": {"period": "200ms", "timeout": "4s"},
            "faults": {
                "KubeletProblem": {"endpoints": [host.port("kubelet")], "startTimeout": "1s"},
                "KubeProxyProblem": {"endpoints": [host.port("kube-proxy")], "restartAfter": "1s"},
                "CNIProblem": {"endpoints": [host.port("cilium-agent")], "restartAfter": "1s"},
            },
        });
        host
    }

    /// Puts Docker and cri-dockerd beside containerd.
    pub fn install_docker(&mut self) {
        self.state().units.extend(["docker.service", "cri-docker.service"].map(|unit| (unit.into(), RUNNING)));
        self.listen("run/cri-dockerd.sock", runtime::serve);
        self.listen("run/docker.sock", serve_dockers_ping);
    }

    pub fn port(&self, component: &str) -> String {
        format!("{}/{component}", self.ports)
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

    /// Leaves the socket's file with nothing listening, as a process that has ended does.
    pub fn close(&self, socket: &str) {
        drop(std::os::unix::net::UnixListener::bind(self.file("closed")).unwrap());
        fs::rename(self.file("closed"), self.file(socket)).unwrap();
    }

    fn listen<F>(&mut self, socket: &str, serve: fn(UnixStream, Shared) -> F)
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (listener, shared) = (UnixListener::bind(self.file(socket)).unwrap(), self.shared.clone());
        self.servers.push(Task::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, shared.clone()));
            }
        }));
    }
}

async fn serve_dockers_ping(mut stream: UnixStream, shared: Shared) -> std::io::Result<usize> {
    stream.read_exact(&mut [0; b"GET /_ping ".len()]).await?;
    if !shared.lock().unwrap().hung.contains("docker") {
        stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nOK").await?;
    }
    stream.read_to_end(&mut Vec::new()).await
}
