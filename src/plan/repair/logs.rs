//! Copies what the agent has read in the node's logs to the record. Nothing is decided from those lines.

use crate::model::text::clip;
use crate::model::time::Period;
use crate::model::{LogExcerpt, Repair};
use crate::plan::NodeView;

/// A step waits no longer than this for the agent's lines.
const WAIT_AT_MOST: Period = Period::seconds(4);
/// A node writes its own report, so the bounds that its agent keeps to are applied again here.
const MOST_LINES: usize = 40;
const LONGEST_LINE: usize = 520;

pub(super) fn keep(node: &NodeView, repair: &mut Repair) {
    let Some(report) = node.last_report().filter(|report| !report.logs.is_empty()) else { return };
    for wanted in repair.wanted_logs(&report.boot_id) {
        if let Some(excerpt) = report.logs.iter().find(|excerpt| excerpt.is(&wanted)) {
            let lines = excerpt.lines.iter().take(MOST_LINES).map(|line| clip(line, LONGEST_LINE)).collect();
            repair.status.logs.push(LogExcerpt { lines, ..excerpt.clone() });
        }
    }
}

/// Whether the lines from before the next step are on their way, and still worth the wait.
pub fn are_awaited(node: &NodeView, repair: &Repair) -> bool {
    let reads_logs = node.agent().is_some_and(|report| {
        report.boot_id == node.facts.boot_id && report.abilities.as_ref().is_some_and(|it| it.reads_logs)
    });
    let wanted_since = repair.next_step().map_or(repair.status.started_at, |next| next.since);
    reads_logs
        && repair.ordered_at().is_none()
        && repair.wanted_logs(&node.facts.boot_id).iter().any(|wanted| !wanted.previous_boot)
        && !node.due(wanted_since + WAIT_AT_MOST)
}
