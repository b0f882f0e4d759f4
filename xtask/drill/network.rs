//! The lab's own network: a bridge that joins the guests to the control plane, in a namespace with no way out.
//!
//! The lab also gets its own view of `/etc` and `/run`. That lets Prometheus and Alertmanager find the host names and
//! secrets that they would find in a pod, while the machine's own files stay as they are.

use std::{fs, io, net::Ipv4Addr, os::unix::fs::symlink, path::Path};

use testkit::{guest::Machine, process::tool};

use crate::nodes::{DRILLED, STEADY};

/// The bridge's address, at which the guests reach the control plane.
pub const HOST: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
const SERVICE_SUBNET: &str = "10.96.0.0/16";

/// Moves this process, and so everything that it starts, into the lab. Call it before any thread is started.
pub fn isolate() {
    enter_namespaces();
    hide_etc_and_run();
    run("ip", "link set lo up");
    run("ip", "link add lab type bridge");
    run("ip", &format!("address add {HOST}/24 dev lab"));
    run("ip", "link set lab up");
    for Machine { name, address, pod_subnet, .. } in [DRILLED, STEADY] {
        run("ip", &format!("tuntap add {name} mode tap"));
        run("ip", &format!("link set {name} master lab up"));
        run("ip", &format!("route add {pod_subnet} via {address}"));
    }
    // That node's kube-proxy then serves Alertmanager as it would serve a pod.
    run("ip", &format!("route add {SERVICE_SUBNET} via {}", STEADY.address));
}

/// Makes `name` resolve to `address` inside the lab.
pub fn add_host(name: &str, address: &str) {
    let hosts = fs::read_to_string("/run/hosts").unwrap();
    fs::write("/run/hosts", format!("{hosts}{address} {name}\n")).unwrap();
}

/// Writes a file below `/var/run` or `/etc/alertmanager` that only the lab can see.
pub fn add_secret(path: &str, content: &str) {
    fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// The command with which a person gets a shell in the lab.
pub fn entrance() -> String {
    let own_users = fs::read_to_string("/proc/self/setgroups").unwrap().trim() == "deny";
    let user = if own_users { " --user --preserve-credentials" } else { "" };
    format!("nsenter --target {} --net{user}", std::process::id())
}

fn enter_namespaces() {
    // SAFETY: these calls take no arguments and cannot fail.
    let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
    // Anyone but root needs a user namespace to make the other two.
    let users = if user == 0 { 0 } else { libc::CLONE_NEWUSER };
    // SAFETY: the call takes only flags.
    let failed = unsafe { libc::unshare(users | libc::CLONE_NEWNET | libc::CLONE_NEWNS) } != 0;
    assert!(!failed, "cannot make the lab's namespaces: {}; run as root", io::Error::last_os_error());
    if user != 0 {
        fs::write("/proc/self/setgroups", "deny").unwrap();
        fs::write("/proc/self/uid_map", format!("0 {user} 1")).unwrap();
        fs::write("/proc/self/gid_map", format!("0 {group} 1")).unwrap();
    }
}

fn hide_etc_and_run() {
    // Without this, the mounts below could show outside the namespace.
    run("mount", "--no-mtab --make-rprivate /");
    run("mount", "--no-mtab -t tmpfs lab /run");
    fs::write("/run/hosts", "127.0.0.1 localhost\n").unwrap();
    fs::create_dir("/run/alertmanager").unwrap();
    fs::create_dir("/run/etc").unwrap();
    symlink("/run/hosts", "/run/etc/hosts").unwrap();
    symlink("/run/alertmanager", "/run/etc/alertmanager").unwrap();
    // An overlay with no upper directory is read-only.
    run("mount", "--no-mtab -t overlay -o lowerdir=/run/etc:/etc lab /etc");
}

fn run(program: &str, args: &str) {
    let status = tool(program).args(args.split(' ')).status().unwrap();
    assert!(status.success(), "cannot set up the lab: `{program} {args}` failed");
}
