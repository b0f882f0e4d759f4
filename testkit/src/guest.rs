//! A QEMU guest under software emulation: the only place where anything is really broken, restarted or rebooted.

use std::{
    cell::RefCell,
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpStream, UnixStream},
    time::timeout,
};

use super::process::{Process, tool};

/// Where the guest runs scripts for whoever sends its token.
pub const SHELL: u16 = 7000;
const KERNEL_ARGS: &str = "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 nodemend_drill";
/// These only save emulation time. QEMU translates a program anew for each address that it is loaded at.
const SPEED_ARGS: &str = "mitigations=off norandmaps nokaslr init_on_alloc=0 audit=0 cryptomgr.notests";

/// A guest's hardware, and its place on the network.
pub struct Machine {
    /// The name of its Node, and of the tap device that it is plugged into.
    pub name: &'static str,
    pub address: Ipv4Addr,
    pub pod_subnet: &'static str,
    pub memory: &'static str,
    /// What its firmware reports, and its kubelet as the Node's `systemUUID`.
    pub uuid: &'static str,
}

pub struct Guest {
    qemu: RefCell<Process>,
    launch: RefCell<Command>,
    address: Ipv4Addr,
    token: String,
    dir: PathBuf,
}

impl Guest {
    /// Powers on the system in `base`, which is left unchanged, with `dir/files.tar` as a second disk.
    pub fn start(machine: &Machine, base: &Path, dir: &Path, token: &str) -> Self {
        let mac = format!("52:54:00:00:00:{:02x}", machine.address.octets()[3]);
        let tap = format!("tap,ifname={},script=no,downscript=no,model=virtio-net-pci,mac={mac}", machine.name);
        let mut launch = tool("qemu-system-x86_64");
        let qemu = Process::spawn(
            launch
                .current_dir(dir)
                .env("TMPDIR", dir)
                .args(["-accel", "tcg", "-smp", "2", "-m", machine.memory, "-uuid", machine.uuid])
                .args(["-nodefaults", "-display", "none"])
                .args(["-serial", "file:console.log", "-qmp", "unix:qmp.sock,server=on,wait=off"])
                .args(["-device", "virtio-rng-pci", "-append", &format!("{KERNEL_ARGS} {SPEED_ARGS}")])
                .args(["-kernel".into(), base.join("vmlinuz"), "-initrd".into(), base.join("initrd.img")])
                .args(["-drive", &format!("id=root,file={}/disk.img,format=raw,if=virtio,snapshot=on", base.display())])
                .args(["-drive", "file=files.tar,format=raw,if=virtio,readonly=on"])
                .args(["-nic", &tap]),
            dir.join("qemu.log"),
        );
        Self {
            qemu: qemu.into(),
            launch: launch.into(),
            address: machine.address,
            token: token.into(),
            dir: dir.into(),
        }
    }

    pub fn assert_running(&self) {
        self.qemu.borrow_mut().assert_running();
    }

    /// Ends QEMU, which throws away all that the guest has written, and boots the system as it was at first.
    pub fn reinstall(&self) {
        let mut qemu = self.qemu.borrow_mut();
        qemu.kill();
        *qemu = Process::spawn(&mut self.launch.borrow_mut(), self.dir.join("qemu.log"));
    }

    pub fn addr(&self, port: u16) -> SocketAddr {
        (self.address, port).into()
    }

    /// Runs a script as root. It needs neither systemd nor a writable disk.
    pub async fn try_run(&self, script: &str) -> Result<String> {
        let mut reply = Vec::new();
        let exchange = async {
            let mut shell = timeout(Duration::from_secs(10), TcpStream::connect(self.addr(SHELL))).await??;
            shell.write_all(format!("{}\n{script}\n", self.token).as_bytes()).await?;
            shell.shutdown().await?;
            shell.read_to_end(&mut reply).await
        };
        timeout(Duration::from_secs(120), exchange).await??;
        let reply = String::from_utf8_lossy(&reply);
        let (output, status) = reply.rsplit_once("\nexit ").context("the guest does not answer")?;
        ensure!(status == "0", "exit status {status}: {output}");
        Ok(output.trim().into())
    }

    pub async fn run(&self, script: &str) -> String {
        self.try_run(script).await.unwrap_or_else(|error| panic!("in the guest, `{script}`: {error:#}"))
    }

    /// What the serial console has shown, over all boots.
    pub fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.join("console.log")).unwrap_or_default()).into_owned()
    }

    /// Presses the reset button.
    pub async fn reset(&self) {
        self.tell_qemu(json!({"execute": "system_reset"})).await;
    }

    /// Stops its processors, so that nothing on it runs until [`Self::resume`].
    pub async fn halt(&self) {
        self.tell_qemu(json!({"execute": "stop"})).await;
    }

    pub async fn resume(&self) {
        self.tell_qemu(json!({"execute": "cont"})).await;
    }

    /// Limits the root disk to this many reads a second, or lifts the limit.
    pub async fn limit_disk_reads(&self, per_second: Option<u32>) {
        let limits = json!({
            "device": "root",
            "iops_rd": per_second.unwrap_or(0),
            "iops": 0, "iops_wr": 0, "bps": 0, "bps_rd": 0, "bps_wr": 0,
        });
        self.tell_qemu(json!({"execute": "block_set_io_throttle", "arguments": limits})).await;
    }

    async fn tell_qemu(&self, mut command: Value) {
        command["id"] = json!("ours");
        let mut monitor = UnixStream::connect(self.dir.join("qmp.sock")).await.unwrap();
        monitor.write_all(format!("{} {command}", json!({"execute": "qmp_capabilities"})).as_bytes()).await.unwrap();
        let mut lines = BufReader::new(monitor).lines();
        loop {
            let reply: Value = serde_json::from_str(&lines.next_line().await.unwrap().expect("QEMU replies")).unwrap();
            assert!(reply["error"].is_null(), "QEMU refuses {command}: {reply}");
            if reply["id"] == "ours" {
                return;
            }
        }
    }
}
