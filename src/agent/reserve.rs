//! Takes at the start what a sick node may not be able to give later: memory and threads.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::time::Duration;

use rustix::mm::{Advice, MlockAllFlags, madvise, mlockall, munlock};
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
    if let Some(tables) = unwind_tables() {
        let start = tables.start as *mut c_void;
        // SAFETY: these are read-only pages of the program's file, so they are read in again if they are ever used.
        unsafe { munlock(start, tables.len()).and_then(|()| madvise(start, tables.len(), Advice::LinuxDontNeed))? };
    }
    Ok(())
}

/// The pages of the program that only a backtrace reads. They are over a megabyte, at the end of a read-only segment.
fn unwind_tables() -> Option<Range<usize>> {
    // SAFETY: the kernel gives the address and the number of the program's headers, which stay mapped.
    let (address, page, headers) = unsafe {
        let [address, count, page] = [libc::AT_PHDR, libc::AT_PHNUM, libc::AT_PAGESZ].map(|key| libc::getauxval(key));
        (address, page, std::slice::from_raw_parts(address as *const libc::Elf64_Phdr, count as usize))
    };
    let start_of = |kind| headers.iter().find(|header| header.p_type == kind).map(|header| header.p_vaddr);
    let (base, start) = (address - start_of(libc::PT_PHDR)?, start_of(libc::PT_GNU_EH_FRAME)?);
    let read_only = headers.iter().filter(|header| header.p_type == libc::PT_LOAD && header.p_flags == libc::PF_R);
    let segment =
        read_only.map(|header| header.p_vaddr..header.p_vaddr + header.p_memsz).find(|it| it.contains(&start))?;
    Some((base + start).next_multiple_of(page) as usize..((base + segment.end) / page * page) as usize)
}

// For other processors the linker may put the tables beside the code, where they stay locked.
#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    #[test]
    fn the_unwind_tables_lie_in_one_read_only_mapping_of_the_programs_file() {
        let tables = super::unwind_tables().unwrap();
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let holds_them = |line: &&str| {
            let (from, to) = line.split(' ').next().unwrap().split_once('-').unwrap();
            let [from, to] = [from, to].map(|address| usize::from_str_radix(address, 16).unwrap());
            from <= tables.start && tables.end <= to
        };
        let mapping = maps.lines().find(holds_them).unwrap();
        assert!(mapping.contains(" r--p ") && mapping.ends_with(std::env::current_exe().unwrap().to_str().unwrap()));
        assert!(tables.len() > 1 << 20, "{tables:?}");
    }
}
