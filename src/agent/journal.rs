//! A unit's own last words, as evidence for its restart.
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

/// The unit's last lines in this boot, or one line that says why they are missing.
pub async fn last_lines(host: &Host, unit: &str) -> Vec<String> {
    let output = format!("{DIRECTORY}/{unit}.log");
    // systemd writes over an old file without emptying it.
    fs::remove_file(host.path(&output)).ok();
    let read = async {
        let (of_unit, lines) = (format!("--unit={unit}"), format!("--lines={LINES}"));
        let command = ["journalctl", &of_unit, &lines, "--boot", "--output=cat", "--quiet", "--no-pager"];
        let mut systemd = Systemd::connect(host, LIMIT).await?;
        systemd.run_once(&format!("nodemend-journal-{unit}"), &command, &output, LIMIT).await?;
        Ok(fs::read(host.path(&output))?)
    };
    match within(LIMIT, read).await {
        Ok(bytes) => {
            let text = String::from_utf8_lossy(&bytes);
            let lines: Vec<_> = text.lines().collect();
            let last = &lines[lines.len().saturating_sub(LINES)..];
            last.iter().map(|line| format!("journal: {}", clip(line, 500))).collect()
        }
        Err(error) => vec![clip(&format!("the journal of {unit} cannot be read: {error:#}"), 300)],
    }
}
