//! Takes at the start what a sick node may not be able to give later: memory and threads.

use std::io;
use std::time::Duration;

use rustix::mm::{MlockAllFlags, mlockall};
use rustix::thread::{CapabilitySet, capabilities};
use tokio::runtime::{Builder, Runtime};
use tracing::warn;

const FOR_GOOD: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The agent's runtime, in a process that needs no disk to run its own code and no new thread.
pub fn runtime() -> io::Result<Runtime> {
    // This comes before any thread exists, since it would fill that thread's whole stack.
    if let Err(error) = lock_memory() {
        warn!(%error, "cannot lock the agent in memory, so it may stall when the node runs short");
    }
    // Looking up a host name takes a thread. If tokio cannot start one, it queues the work while it has another, and
    // panics if it has none. So one is started now and never ends.
    let runtime = Builder::new_current_thread().enable_all().thread_keep_alive(FOR_GOOD).build()?;
    runtime.block_on(runtime.spawn_blocking(|| ()))?;
    Ok(runtime)
}

/// The whole program is read in, as the code that restarts and reboots has not run yet when it is needed.
fn lock_memory() -> io::Result<()> {
    // Without this capability, locked memory has a limit, at which allocations would fail.
    if !capabilities(None)?.effective.contains(CapabilitySet::IPC_LOCK) {
        return Err(io::Error::other("it lacks the capability IPC_LOCK"));
    }
    mlockall(MlockAllFlags::CURRENT)?;
    mlockall(MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT)?;
    Ok(())
}
