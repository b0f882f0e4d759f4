//! `reboot.whenRequired`: a file on the node asks for its reboot, as after a kernel patch.

use jiff::Timestamp;

use super::Standing;
use crate::api::NodeHealthSpec;
use crate::model::time::Period;
use crate::model::{BootId, Node};
use crate::plan::{Draft, Health, NodeView};

/// Each try may evict pods, and uses up a part of the daily limit that a real fault may need.
const TRY_AGAIN_AFTER: Period = Period::DAY;

/// Whether the file exists, if the agent has looked for it in the node's present boot.
fn file_exists(node: &Node, health: &Health) -> Option<bool> {
    health.agent.as_ref().filter(|report| report.boot_id == node.boot_id)?.reboot_required
}

/// Whether the node has rebooted for the file, and the file has not been seen gone since.
fn has_rebooted_for_it(node: &Node, health: &Health) -> bool {
    let boot = health.spec.requests.as_ref().map(|requests| &requests.required_in_boot);
    boot.is_some_and(|boot| !boot.is_empty() && *boot != node.boot_id)
}

pub fn is_wanted(node: &Node, health: &Health) -> bool {
    file_exists(node, health) == Some(true) && !has_rebooted_for_it(node, health)
}

/// Another reboot would not remove such a file either, so it is ignored.
pub fn has_outlived_its_reboot(node: &Node, health: &Health) -> bool {
    file_exists(node, health) == Some(true) && has_rebooted_for_it(node, health)
}

pub(super) fn has_been_seen_gone(node: &Node, health: &Health) -> bool {
    file_exists(node, health) == Some(false) && has_rebooted_for_it(node, health)
}

pub(super) fn keep_track(node: &NodeView, draft: &mut Draft) {
    let Some(health) = node.stored.filter(|health| health.spec.requests.is_some()) else { return };
    draft.spec.edit_requests(|requests| {
        if has_been_seen_gone(node.facts, health) {
            requests.required_in_boot = BootId::default();
        }
        requests.retry_required_at.take_if(|at| node.due(*at));
    });
}

pub(super) fn put_off(spec: &mut NodeHealthSpec, now: Timestamp) {
    spec.edit_requests(|requests| requests.retry_required_at = Some(now + TRY_AGAIN_AFTER));
}

pub(super) fn standing(node: &NodeView) -> Standing {
    if !node.policy.reboot.when_required.enabled {
        return Standing::Withdrawn("reboot.whenRequired is off".into());
    }
    match node.stored.and_then(|health| file_exists(node.facts, health)) {
        Some(false) => Standing::Withdrawn("the file of reboot.whenRequired is gone".into()),
        Some(true) | None => Standing::Stands,
    }
}
