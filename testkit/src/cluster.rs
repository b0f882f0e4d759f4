//! A real control plane: etcd and kube-apiserver, and on request the controller manager and scheduler.

use std::{
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Command,
};

use reqwest::{Certificate, Method};
use serde_json::json;
use tempfile::TempDir;

use super::{
    api::{Api, CRDS, items},
    net::{self, Port},
    process::{Process, nodemend, stdout_of, tool},
    wait::wait_until,
};

/// The API server makes these on its first start. The key also signs service-account tokens.
const CERT: &str = "certs/apiserver.crt";
const KEY: &str = "certs/apiserver.key";

pub struct Cluster {
    pub api: Api,
    /// An administrator's.
    pub kubeconfig: PathBuf,
    /// More flags for the API server, from its next start.
    pub api_server_flags: Vec<String>,
    controllers: Vec<Process>,
    api_server: Option<Process>,
    etcd: Option<Process>,
    api_address: Ipv4Addr,
    api_port: Port,
    etcd_ports: [Port; 2],
    dir: TempDir,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::start_at(Ipv4Addr::LOCALHOST).await
    }

    /// Starts with the API server on `api_address`, for nodes that are not on this machine's loopback.
    pub async fn start_at(api_address: Ipv4Addr) -> Self {
        let dir = TempDir::with_prefix("nodemend-lab-").unwrap();
        let token = net::random_id();
        let users = format!("{token},admin,admin,system:masters\n");
        fs::write(dir.path().join("tokens.csv"), users).unwrap();

        let etcd_ports = [Port::reserve(), Port::reserve()];

        let api_port = Port::reserve();
        let url = format!("https://{api_address}:{}", api_port.addr.port());
        let mut cluster = Self {
            api: Api { url, token, http: net::client(vec![]) },
            kubeconfig: PathBuf::new(),
            api_server_flags: vec![],
            controllers: vec![],
            api_server: None,
            etcd: None,
            api_address,
            api_port,
            etcd_ports,
            dir,
        };
        cluster.kubeconfig = cluster.write_kubeconfig("admin", &cluster.api.token);
        cluster.start_etcd(&["--unsafe-no-fsync"]).await;
        cluster.start_api_server().await;
        cluster
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn api_port(&self) -> u16 {
        self.api_port.addr.port()
    }

    /// What a client must trust to reach the API server, as PEM.
    pub fn certificate_authority(&self) -> String {
        fs::read_to_string(self.dir().join(CERT)).unwrap()
    }

    /// Writes a kubeconfig for whoever holds `token`, such as a service account.
    pub fn write_kubeconfig(&self, user: &str, token: &str) -> PathBuf {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
            "users": [{"name": user, "user": {"token": token}}],
            "clusters": [{"name": "lab", "cluster": {
                "server": self.api.url,
                "certificate-authority": self.dir().join(CERT),
            }}],
        });
        let path = self.dir().join(format!("{user}.kubeconfig"));
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    async fn start_etcd(&mut self, flags: &[&str]) {
        let [client, peer] = self.etcd_ports.each_ref().map(Port::url);
        let mut etcd = Process::spawn(
            tool("etcd")
                .current_dir(self.dir())
                .arg("--data-dir=etcd")
                .args(flags)
                .arg(format!("--listen-client-urls={client}"))
                .arg(format!("--advertise-client-urls={client}"))
                .arg(format!("--listen-peer-urls={peer}"))
                .arg(format!("--initial-advertise-peer-urls={peer}"))
                .arg(format!("--initial-cluster=default={peer}")),
            self.dir().join("etcd.log"),
        );
        let health = format!("{client}/health");
        etcd.wait_ready(async || net::fetch(&health).await.is_some()).await;
        self.etcd = Some(etcd);
    }

    /// Stops etcd and the API server, does `meanwhile` with etcd's directory, and starts both. From then on etcd syncs
    /// its writes to the disk, as in a real cluster.
    pub async fn restart_with_fsync(&mut self, meanwhile: impl AsyncFnOnce(PathBuf)) {
        self.stop_api_server();
        self.etcd.take().expect("a running etcd").terminate().await;
        meanwhile(self.dir().join("etcd")).await;
        self.start_etcd(&[]).await;
        self.start_api_server().await;
    }

    pub async fn back_up_etcd(&mut self) -> PathBuf {
        let backup = self.dir().join("etcd-backup");
        self.restart_with_fsync(async |data| {
            let mut copy = Command::new("cp");
            copy.arg("-r").args([&data, &backup]);
            stdout_of(copy, "").await;
        })
        .await;
        backup
    }

    pub async fn restore_etcd(&mut self, backup: &Path) {
        self.restart_with_fsync(async |data| {
            fs::remove_dir_all(&data).unwrap();
            fs::rename(backup, data).unwrap();
        })
        .await;
    }

    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    pub async fn start_api_server(&mut self) {
        // The `kubernetes` Service cannot have a loopback address as its endpoint.
        let reconciler = if self.api_address.is_loopback() { "none" } else { "lease" };
        let mut server = Process::spawn(
            tool("kube-apiserver")
                .current_dir(self.dir())
                .arg(format!("--etcd-servers={}", self.etcd_ports[0].url()))
                .arg(format!("--secure-port={}", self.api_port.addr.port()))
                .args(&self.api_server_flags)
                .arg(format!("--service-account-key-file={KEY}"))
                .arg(format!("--service-account-signing-key-file={KEY}"))
                .arg(format!("--bind-address={}", self.api_address))
                .arg(format!("--advertise-address={}", self.api_address))
                .arg(format!("--endpoint-reconciler-type={reconciler}"))
                .args([
                    "--service-account-issuer=https://kubernetes.default.svc",
                    "--service-cluster-ip-range=10.96.0.0/16",
                    "--cert-dir=certs",
                    "--token-auth-file=tokens.csv",
                    "--authorization-mode=Node,RBAC",
                    "--allow-privileged",
                    // It taints each new node, and only the controller manager would undo that.
                    "--disable-admission-plugins=TaintNodesByCondition",
                ]),
            self.dir().join("kube-apiserver.log"),
        );
        let (dir, api) = (self.dir.path(), &mut self.api);
        server
            .wait_ready(async || {
                let pem = fs::read(dir.join(CERT)).unwrap_or_default();
                api.http = net::client(Certificate::from_pem_bundle(&pem).unwrap_or_default());
                let ready = api.send(Method::GET, "/readyz", None).await;
                ready.is_ok_and(|reply| reply == "ok")
            })
            .await;
        self.api_server = Some(server);

        // Pods need this account, and the controller manager may not be there to make it.
        let accounts = "/api/v1/namespaces/default/serviceaccounts";
        wait_until("the default service account", async || {
            let account = json!({"metadata": {"name": "default"}});
            let created = self.api.send(Method::POST, accounts, Some(account)).await;
            created.is_ok() || self.api.get(accounts, "default").await.is_object()
        })
        .await;
    }

    /// Needed for Deployments, disruption budgets and `NoExecute` taints.
    pub fn start_controller_manager(&mut self) {
        let key = format!("--service-account-private-key-file={KEY}");
        let ca = format!("--root-ca-file={CERT}");
        self.start_component("kube-controller-manager", &[&key, &ca]);
    }

    pub fn start_scheduler(&mut self) {
        self.start_component("kube-scheduler", &[]);
    }

    fn start_component(&mut self, name: &str, args: &[&str]) {
        let process = Process::spawn(
            tool(name)
                .current_dir(self.dir())
                .args(["--leader-elect=false", "--secure-port=0", "--kubeconfig"])
                .arg(&self.kubeconfig)
                .args(args),
            self.dir().join(format!("{name}.log")),
        );
        self.controllers.push(process);
    }

    /// Installs what `nodemend crds` prints.
    pub async fn install_crds(&self) {
        let mut print = nodemend();
        print.arg("crds");
        let crds = stdout_of(print, "").await;
        stdout_of(self.kubectl_command(&["create", "-f", "-"]), &crds).await;
        wait_until("the CRDs to be established", async || {
            self.api.list(CRDS).await.iter().all(|crd| {
                items(&crd["status"]["conditions"])
                    .iter()
                    .any(|is| is["type"] == "Established" && is["status"] == "True")
            })
        })
        .await;
    }

    pub async fn kubectl(&self, args: &[&str]) -> String {
        stdout_of(self.kubectl_command(args), "").await
    }

    fn kubectl_command(&self, args: &[&str]) -> Command {
        let mut command = tool("kubectl");
        command.arg("--kubeconfig").arg(&self.kubeconfig);
        command.arg("--cache-dir").arg(self.dir().join("cache"));
        command.args(args);
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() && self.api_server.is_some() {
            let kinds = "nodehealths,noderepairs,repairpools,repairclusters,repairrequests";
            let args = ["get", kinds, "-o=yaml", "--request-timeout=10s"];
            if let Ok(output) = self.kubectl_command(&args).output() {
                eprintln!("--- {kinds}\n{}", String::from_utf8_lossy(&output.stdout));
            }
        }
    }
}
