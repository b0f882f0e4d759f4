//! What only the page shows: every node's state, and the repairs of each day.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::model::time::Period;
use crate::model::{Node, NodeName, Phase, PoolName, Repair};
use crate::plan::{Health, Snapshot};
use crate::policy::Policy;

const DAYS: usize = 30;

pub struct Fleet {
    pub pools: BTreeMap<PoolName, Vec<(NodeName, NodeState)>>,
    /// Oldest first. The last is today.
    pub days: Vec<Day>,
    /// For how long records are kept, if that is less than the days cover.
    pub short_history: Option<Period>,
}

/// The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum NodeState {
    Failed,
    Repairing,
    /// It is cordoned early or left drained.
    Cordoned,
    Faulty,
    NotReady,
    Well,
}

/// The repairs that began on one day, in UTC.
#[derive(Default)]
pub struct Day {
    pub date: Date,
    pub succeeded: usize,
    pub failed: usize,
    /// Those that were cancelled or are under way.
    pub other: usize,
}

impl Fleet {
    pub fn new(policy: &Policy, snapshot: &Snapshot, now: Timestamp) -> Self {
        let mut pools = BTreeMap::<_, Vec<_>>::new();
        for (name, node) in &snapshot.nodes {
            let state = NodeState::of(&node.value, snapshot.healths.get(name).map(|health| &health.value));
            pools.entry(node.value.pool.clone()).or_default().push((name.clone(), state));
        }
        let keep = policy.history.keep;
        Self { pools, days: days(snapshot, now), short_history: (keep < days_long(DAYS)).then_some(keep) }
    }
}

impl NodeState {
    fn of(node: &Node, health: Option<&Health>) -> Self {
        let repair = health.and_then(|health| health.spec.repair.as_deref());
        if repair.and_then(Repair::failure).is_some() {
            Self::Failed
        } else if repair.is_some_and(|repair| repair.status.phase.is_active()) {
            Self::Repairing
        } else if node.marks.is_out_of_service() {
            Self::Cordoned
        } else if health.is_some_and(|health| !health.spec.faults.is_empty()) {
            Self::Faulty
        } else if node.ready {
            Self::Well
        } else {
            Self::NotReady
        }
    }
}

fn days_long(days: usize) -> Period {
    Period::minutes(days as u64 * 24 * 60)
}

fn days(snapshot: &Snapshot, now: Timestamp) -> Vec<Day> {
    let date = |at| TimeZone::UTC.to_datetime(at).date();
    let mut days =
        Vec::from_iter((0..DAYS).rev().map(|ago| Day { date: date(now - days_long(ago)), ..Day::default() }));
    for record in snapshot.records.values().map(|record| &record.value) {
        let began = date(record.started_at);
        let Ok(index) = days.binary_search_by_key(&began, |day| day.date) else { continue };
        match record.phase {
            Phase::Succeeded => days[index].succeeded += 1,
            Phase::Failed => days[index].failed += 1,
            Phase::Cancelled | Phase::Draining | Phase::Rebooting | Phase::Verifying => days[index].other += 1,
            Phase::Skipped | Phase::DryRun => {}
        }
    }
    days
}
