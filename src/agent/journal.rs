//! The last words of a unit or of a boot, as evidence.
//!
//! systemd runs the host's `journalctl`, so the agent needs neither a process of its own nor a reader of the journal.

use std::fs;

use super::host::Host;
use super::probe::within;
use super::state::DIRECTORY;
use super::systemd::Systemd;
use crate::model::text::clip;
use crate::model::time::Period;

/// The longest that a restart waits for this.
const LIMIT: Period = Period::seconds(5);
/// One round of a crash loop takes about seven lines, most of them systemd's.
const LINES: usize = 16;
/// An orderly shutdown fills the last few dozen lines of a boot, so only its warnings and errors are taken.
const NOTEWORTHY: &str = "--priority=warning";

pub async fn before_a_restart(host: &Host, unit: &str) -> Vec<String> {
    of_unit(host, unit, unit).await
}

/// It has a name of its own, because a restart may be reading the same unit's lines.
pub async fn before_a_step(host: &Host, unit: &str) -> Vec<String> {
    of_unit(host, "repair", unit).await
}

/// It needs a journal that is kept on a disk, and that the boot could still write to.
pub async fn end_of_boot(host: &Host, boot_id: &str) -> Vec<String> {
    let id: String = boot_id.chars().filter(char::is_ascii_hexdigit).collect();
    last_lines(host, "boot", "the previous boot", &[&format!("--boot={id}"), NOTEWORTHY, "--output=short-iso"]).await
}

async fn of_unit(host: &Host, name: &str, unit: &str) -> Vec<String> {
    last_lines(host, name, unit, &[&format!("--unit={unit}"), "--boot", "--output=cat"]).await
}

/// The last lines that `options` choose, or one line that says why they are missing.
async fn last_lines(host: &Host, name: &str, subject: &str, options: &[&str]) -> Vec<String> {
    let output = format!("{DIRECTORY}/{name}.log");
    // systemd writes over an old file without emptying it.
    fs::remove_file(host.path(&output)).ok();
    let read = async {
        let lines = format!("--lines={LINES}");
        let command = [&["journalctl", &lines, "--quiet", "--no-pager"], options].concat();
        let mut systemd = Systemd::connect(host, LIMIT).await?;
        systemd
            .run_once(
                &format!("nodemend-journal-{}.service", name.trim_end_matches(".service")),
                &command,
                &output,
                LIMIT,
            )
            .await?;
        Ok(fs::read(host.path(&output))?)
    };
    match within(LIMIT, read).await {
        Ok(bytes) => {
            let text = String::from_utf8_lossy(&bytes);
            let lines: Vec<_> = text.lines().collect();
            let last = &lines[lines.len().saturating_sub(LINES)..];
            last.iter().map(|line| format!("journal: {}", clip(line, 500))).collect()
        }
        Err(error) => vec![clip(&format!("the journal of {subject} cannot be read: {error:#}"), 300)],
    }
}
