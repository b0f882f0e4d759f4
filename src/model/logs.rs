//! A machine's last words, before a step of its repair and in the boot that the step ended.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Repair, RepairId, Step, is_default};

/// Begins each line of evidence that comes from the kernel's log.
pub const KERNEL_LOG: &str = "kernel: ";

/// Lines of a node's logs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogExcerpt {
    /// The repair that they were read for.
    pub repair: RepairId,
    /// The step that they were read for.
    pub step: String,
    /// They are the end of the boot that the step ended. Without this, they were read before the step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub previous_boot: bool,
    /// When they were read, by the node's clock.
    pub at: Timestamp,
    /// The lines, oldest first for each source.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<String>,
}

/// Names an excerpt.
#[derive(Clone, Debug, PartialEq)]
pub struct WantedLogs {
    pub repair: RepairId,
    pub step: Step,
    pub previous_boot: bool,
}

impl LogExcerpt {
    pub fn is(&self, wanted: &WantedLogs) -> bool {
        self.repair == wanted.repair
            && self.previous_boot == wanted.previous_boot
            && self.step.parse() == Ok(wanted.step)
    }
}

impl Repair {
    /// The excerpts that its record lacks, and that an agent in this boot can give.
    pub fn wanted_logs(&self, boot_id: &str) -> Vec<WantedLogs> {
        if !self.status.phase.is_active() && self.failure().is_none() || self.is_rebuilt() {
            return Vec::new();
        }
        let wanted = |step, previous_boot| WantedLogs { repair: self.id.clone(), step, previous_boot };
        let mut all = vec![wanted(self.action, self.old_boot != boot_id)];
        all.extend(self.next_step().map(|next| wanted(next.action, false)));
        all.dedup();
        all.retain(|wanted| !self.status.logs.iter().any(|kept| kept.is(wanted)));
        all
    }
}
