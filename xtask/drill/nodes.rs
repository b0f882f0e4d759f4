//! The two nodes: their hardware, their files and their first boot.

use std::{
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Stdio,
};

use serde_json::json;
use testkit::{
    cluster::Cluster,
    guest::{Guest, Machine},
    net,
    process::{command, repo_file, stdout_of},
};

use crate::observe::eventually;

/// The node that the drills break.
pub const DRILLED: Machine = Machine {
    name: "drill",
    address: Ipv4Addr::new(10, 0, 2, 15),
    pod_subnet: "10.244.0.0/24",
    memory: "2G",
    uuid: "5d0c2a6e-91b7-4f38-a4c1-7e20d3b8f615",
};
/// The node that runs the controller's pods. It is never broken.
pub const STEADY: Machine = Machine {
    name: "steady",
    address: Ipv4Addr::new(10, 0, 2, 16),
    pod_subnet: "10.244.1.0/24",
    memory: "1G",
    uuid: "b83f47d1-0a5c-4e92-8d76-c1f9e4a20b16",
};

/// The directory with the guests' system. Building it needs the network, so call this from outside the lab.
pub fn base_system() -> PathBuf {
    let built = command(&repo_file("xtask/drill/base.sh")).stderr(Stdio::inherit()).output().unwrap();
    assert!(built.status.success(), "the guests' system cannot be built");
    PathBuf::from(String::from_utf8(built.stdout).unwrap().trim())
}

pub async fn power_on(machine: &Machine, base: &Path, cluster: &Cluster) -> Guest {
    let dir = cluster.dir().join(machine.name);
    let token = net::random_id();
    write_files(machine, cluster, &dir, &token);
    let mut pack = command(&repo_file("xtask/drill/pack.sh"));
    pack.args([base, &dir]).arg(env!("CARGO_PKG_VERSION"));
    stdout_of(pack, "").await;
    Guest::start(machine, base, &dir, &token)
}

/// Waits for the first boot, and gives the runtime the images that it has no registry to pull from.
pub async fn load_images(guest: &Guest) {
    eventually("a guest to boot", async || {
        guest.assert_running();
        guest.try_run("systemctl is-active containerd").await.ok()
    })
    .await;
    guest.run("for image in /opt/drill/*.tar; do ctr -n k8s.io images import $image; done").await;
}

/// The certificate with which that node's kubelet serves its metrics, as PEM.
pub fn kubelet_certificate(machine: &Machine, cluster: &Cluster) -> String {
    fs::read_to_string(cluster.dir().join(machine.name).join("kubelet.crt")).unwrap()
}

/// Writes the files that differ from node to node, or from run to run.
fn write_files(machine: &Machine, cluster: &Cluster, dir: &Path, token: &str) {
    let Machine { name, address, pod_subnet, .. } = machine;
    let serving = rcgen::generate_simple_self_signed([address.to_string()]).unwrap();
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        "users": [{"name": "admin", "user": {"token": cluster.api.token}}],
        "clusters": [{"name": "lab", "cluster": {"server": cluster.api.url, "certificate-authority": "ca.crt"}}],
    });
    let addresses = json!({"type": "host-local", "subnet": pod_subnet, "routes": [{"dst": "0.0.0.0/0"}]});
    let pod_network = json!({"cniVersion": "1.0.0", "name": "drill", "plugins": [{"type": "ptp", "ipam": addresses}]});
    for (path, content) in [
        ("token", format!("{token}\n")),
        ("kubelet.crt", serving.cert.pem()),
        ("files/opt/drill/token", format!("{token}\n")),
        ("files/etc/hostname", format!("{name}\n")),
        ("files/etc/hosts", format!("127.0.0.1 localhost {name}\n")),
        ("files/etc/default/drill", format!("NODE={name}\nADDRESS={address}\n")),
        ("files/etc/cni/net.d/10-ptp.conflist", pod_network.to_string()),
        ("files/etc/kubernetes/ca.crt", cluster.certificate_authority()),
        ("files/etc/kubernetes/kubeconfig", kubeconfig.to_string()),
        ("files/etc/kubernetes/kubelet.crt", serving.cert.pem()),
        ("files/etc/kubernetes/kubelet.key", serving.signing_key.serialize_pem()),
    ] {
        let path = dir.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}
