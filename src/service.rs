//! What the long-running commands have in common.

use std::net::{SocketAddr, ToSocketAddrs};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use tokio::signal::unix::{SignalKind, signal};

/// Reads `host:port`, or `:port` for every interface.
pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let text = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.into() };
    text.to_socket_addrs().ok().and_then(|mut all| all.next()).ok_or("write an address like 0.0.0.0:8080".into())
}

pub async fn stop_signal() -> std::io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

/// Keeps glibc from holding on to memory: it would give each thread a heap, and put large bodies on one after the first.
pub fn return_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes only numbers.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}

/// The pod's name, or else the machine's.
pub fn own_name() -> &'static str {
    static NAME: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        let name = std::env::var("POD_NAME").or_else(|_| std::fs::read_to_string("/proc/sys/kernel/hostname"));
        name.map_or("nodemend".into(), |name| name.trim().into())
    });
    &NAME
}

/// A registry with the metrics that every nodemend process has.
pub fn registry() -> prometheus::Result<prometheus::Registry> {
    let registry = prometheus::Registry::new();
    let opts = prometheus::Opts::new("nodemend_build_info", "Always 1; the label has the version.");
    let build = prometheus::IntGauge::with_opts(opts.const_label("version", env!("CARGO_PKG_VERSION")))?;
    build.set(1);
    registry.register(Box::new(build))?;
    #[cfg(target_os = "linux")]
    registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
    Ok(registry)
}

/// A container's log is a pipe that the runtime empties. If the runtime hangs, lines must be dropped, not waited on.
pub fn never_block_on_logs() {
    use std::os::unix::fs::FileTypeExt;
    if std::fs::metadata("/dev/stderr").is_ok_and(|log| log.file_type().is_fifo()) {
        let log = std::io::stderr();
        fcntl_getfl(&log).and_then(|flags| fcntl_setfl(&log, flags | OFlags::NONBLOCK)).ok();
    }
}
