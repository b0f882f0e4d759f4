//! A QEMU guest under software emulation: the only place where anything is really broken, restarted or rebooted.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpStream, UnixStream},
    time::timeout,
};

use super::{
    net::Port,
    process::{Process, tool},
};

/// Where the guest runs scripts for whoever sends its token.
pub const SHELL: u16 = 7000;
const KERNEL_ARGS: &str = "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off nodemend_drill";

pub struct Guest {
    pub qemu: Process,
    ports: Vec<(u16, Port)>,
    token: String,
    dir: PathBuf,
}

impl Guest {
    /// Powers on the system in `base`, which is left unchanged, with `dir/files.tar` as a second disk.
    pub fn start(base: &Path, dir: &Path, token: &str, forwarded: &[u16]) -> Self {
        let ports: Vec<_> = [SHELL].iter().chain(forwarded).map(|&port| (port, Port::reserve())).collect();
        let forwards: String = ports.iter().map(|(port, host)| format!(",hostfwd=tcp:{}-:{port}", host.addr)).collect();
        let qemu = Process::spawn(
            tool("qemu-system-x86_64")
                .current_dir(dir)
                .env("TMPDIR", dir)
                .args(["-accel", "tcg", "-smp", "2", "-m", "2G", "-nodefaults", "-display", "none"])
                .args(["-serial", "file:console.log", "-qmp", "unix:qmp.sock,server=on,wait=off"])
                .args(["-device", "virtio-rng-pci", "-append", KERNEL_ARGS])
                .args(["-kernel".into(), base.join("vmlinuz"), "-initrd".into(), base.join("initrd.img")])
                .args(["-drive", &format!("file={}/disk.img,format=raw,if=virtio,snapshot=on", base.display())])
                .args(["-drive", "file=files.tar,format=raw,if=virtio,readonly=on"])
                .args(["-nic", &format!("user,model=virtio-net-pci,ipv6=off{forwards}")]),
            dir.join("qemu.log"),
        );
        Self { qemu, ports, token: token.into(), dir: dir.into() }
    }

    /// Where the host reaches one of the guest's forwarded ports.
    pub fn addr(&self, port: u16) -> SocketAddr {
        self.ports.iter().find(|(inside, _)| *inside == port).expect("a forwarded port").1.addr
    }

    /// Runs a script as root. It needs neither systemd nor a writable disk.
    pub async fn try_run(&self, script: &str) -> Result<String> {
        let mut reply = Vec::new();
        let exchange = async {
            let mut shell = TcpStream::connect(self.addr(SHELL)).await?;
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
        let mut monitor = UnixStream::connect(self.dir.join("qmp.sock")).await.unwrap();
        monitor.write_all(br#"{"execute": "qmp_capabilities"} {"execute": "system_reset"}"#).await.unwrap();
        let mut lines = BufReader::new(monitor).lines();
        while !lines.next_line().await.unwrap().expect("QEMU resets the guest").contains(r#""RESET""#) {}
    }
}
