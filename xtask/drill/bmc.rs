//! The drilled machine's BMC: sushy-tools' Redfish emulator, with TLS and a login.
//!
//! The emulator keeps the power state, and tells the drill of each change. The drill does the same to QEMU.

use std::{fs, net::SocketAddrV4};

use axum::{Json, Router, routing::put};
use serde_json::{Value, json};
use testkit::{
    api::text,
    cluster::Cluster,
    net::{self, Task},
    process::{Process, tool},
};
use tokio::{net::TcpStream, sync::mpsc};

use crate::{network::HOST, nodes::DRILLED, observe::eventually};

pub const ADDRESS: SocketAddrV4 = SocketAddrV4::new(HOST, 7003);
pub const SECRET: &str = "bmc-login";
const USER: &str = "operator";
const PASSWORD: &str = "drill";
/// The password's bcrypt hash, which is the only form that the emulator takes.
const PASSWORD_HASH: &str = "$2b$04$KKrzRhFzF2.hp1mamyGieOYHsO8ykX94TUhesBWMdMQHzYk4OS0d2";

/// Makes the BMC's certificate, and the Secret that the chart mounts.
pub async fn store_login(cluster: &Cluster) {
    let serving = rcgen::generate_simple_self_signed([HOST.to_string()]).unwrap();
    fs::write(cluster.dir().join("bmc.crt"), serving.cert.pem()).unwrap();
    fs::write(cluster.dir().join("bmc.key"), serving.signing_key.serialize_pem()).unwrap();
    let login = json!({"username": USER, "password": PASSWORD, "ca.crt": serving.cert.pem()});
    let secret = json!({"metadata": {"name": SECRET}, "stringData": login});
    cluster.api.create("/api/v1/namespaces", json!({"metadata": {"name": "nodemend"}})).await;
    cluster.api.create("/api/v1/namespaces/nodemend/secrets", secret).await;
}

pub struct Bmc {
    /// The system, as the emulator has it after each change.
    changes: mpsc::UnboundedReceiver<Value>,
    _emulator: Process,
    _listener: Task,
}

impl Bmc {
    pub async fn start(cluster: &Cluster) -> Self {
        let (changed, changes) = mpsc::unbounded_channel();
        let routes =
            Router::new().route("/", put(async move |Json(system): Json<Value>| changed.send(system).unwrap()));
        let (listener, _listener) = net::serve(routes).await;
        let system = json!({"uuid": DRILLED.uuid, "name": DRILLED.name, "power_state": "On", "nics": [], "external_notifier": 1});
        let settings = format!(
            "SUSHY_EMULATOR_STATE_DIR = 'bmc-state'
SUSHY_EMULATOR_AUTH_FILE = 'bmc.users'
SUSHY_EMULATOR_FAKE_SYSTEMS = [{system}]
EXTERNAL_NOTIFICATION_URL = 'http://{listener}'
"
        );
        let dir = cluster.dir();
        fs::write(dir.join("bmc.conf"), settings).unwrap();
        fs::write(dir.join("bmc.users"), format!("{USER}:{PASSWORD_HASH}\n")).unwrap();
        let mut command = tool("sushy-emulator");
        command.current_dir(dir).args(["--fake", "-i", &HOST.to_string(), "-p", &ADDRESS.port().to_string()]);
        command.args(["--ssl-certificate", "bmc.crt", "--ssl-key", "bmc.key", "--config"]).arg(dir.join("bmc.conf"));
        let mut _emulator = Process::spawn(&mut command, dir.join("bmc.log"));
        _emulator.wait_ready(async || TcpStream::connect(ADDRESS).await.is_ok()).await;
        Self { changes, _emulator, _listener }
    }

    /// Waits for the next order, and returns the state that it asks for.
    pub async fn next_order(&mut self) -> String {
        text(&self.next_change().await["pending_power"]["power_state"]).into()
    }

    /// Waits until the emulator has carried an order out, which takes it up to 11 seconds.
    pub async fn wait_state(&mut self, state: &str) {
        let system = self.next_change().await;
        assert!(system["power_state"] == state && system["pending_power"].is_null(), "it is not {state}: {system}");
    }

    pub fn has_news(&self) -> bool {
        !self.changes.is_empty()
    }

    async fn next_change(&mut self) -> Value {
        eventually("news from the BMC", async || self.changes.try_recv().ok()).await
    }
}
