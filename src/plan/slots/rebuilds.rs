//! The count of `limits.rebuildsPerPoolPerDay`. It is kept on the pool, which outlives the nodes that are replaced.
//!
//! A rebuild is entered before it is ordered. One that is then called off stays counted.

use jiff::Timestamp;

use super::Slots;
use crate::api::{Rebuild, RepairPoolSpec};
use crate::model::time::Period;
use crate::plan::checks::limit_reached_until;
use crate::plan::draft::Need;
use crate::plan::{Draft, NodeView};

/// An entry that is older is made again, so that its day counts from about when the step was ordered.
const ENTRY_IS_FRESH_FOR: Period = Period::minutes(5);

/// When the pool next has room for the rebuild of this key, if it has none now.
pub fn full_until(node: &NodeView, pool: &RepairPoolSpec, key: &str) -> Option<Timestamp> {
    let mut times: Vec<_> = pool.rebuilds.iter().filter(|other| other.key != key).map(|other| other.at).collect();
    times.sort_unstable();
    let limit = node.policy.limits.rebuilds_per_pool_per_day;
    limit_reached_until(times.into_iter(), limit).filter(|until| !node.due(*until))
}

pub fn is_counted(node: &NodeView, pool: &RepairPoolSpec, key: &str) -> bool {
    pool.rebuilds.iter().any(|rebuild| rebuild.key == key && node.now() < rebuild.at + ENTRY_IS_FRESH_FOR)
}

impl<'a> Slots<'a> {
    pub fn count_rebuilds(&mut self, nodes: &[(NodeView<'a>, Draft)]) {
        for (node, draft) in nodes {
            let asked = draft.needs.iter().find_map(|need| match need {
                Need::CountedRebuild(step) => Some(step),
                _ => None,
            });
            let (Some(step), Some(repair)) = (asked, node.stored_repair()) else { continue };
            let (key, pool) = (step.key(&repair.id), self.pool_mut(&repair.pool));
            if full_until(node, pool, &key).is_none() {
                pool.rebuilds.retain(|old| old.key != key && node.now() < old.at + Period::DAY);
                pool.rebuilds.push(Rebuild { key, at: node.now() });
            }
        }
    }
}
