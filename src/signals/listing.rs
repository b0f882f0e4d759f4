//! Which alerts Prometheus or Alertmanager has. Unlike a notification, a listing also shows what is no longer there.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::model::time::Period;
use crate::model::{FaultName, NodeName};

/// Every replica asks at least once a minute. After a longer gap, the source may have been away unnoticed.
const LONGEST_GAP: Period = Period::seconds(150);
/// The leader has long acted on an alert's absence by then.
const FORGET_AFTER: Period = Period::minutes(60);

/// The result of asking once.
#[derive(Clone, Debug, Default)]
pub struct ListedAlerts {
    pub asked_at: Timestamp,
    pub alerts: BTreeSet<(NodeName, FaultName)>,
    /// Only then does the absence of an alert mean anything.
    pub is_complete: bool,
}

/// What one source has listed over time.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// When it was last asked, whether or not it answered.
    pub asked_at: Option<Timestamp>,
    /// Since when every answer has been complete.
    pub complete_since: Option<Timestamp>,
    last_listed: BTreeMap<NodeName, BTreeMap<FaultName, Timestamp>>,
}

impl Listing {
    pub fn absorb(&mut self, ListedAlerts { asked_at, alerts, is_complete }: ListedAlerts) {
        // A slow answer may arrive after that to a later request.
        if self.asked_at.is_some_and(|later| later > asked_at && later < asked_at + LONGEST_GAP) {
            return;
        }
        let follows_on = self.asked_at.is_some_and(|before| asked_at < before + LONGEST_GAP);
        let since = self.complete_since.filter(|_| follows_on).unwrap_or(asked_at);
        self.complete_since = is_complete.then_some(since);
        self.asked_at = Some(asked_at);
        for (node, fault) in alerts {
            self.last_listed.entry(node).or_default().insert(fault, asked_at);
        }
        self.last_listed.retain(|_, faults| {
            faults.retain(|_, at| asked_at < *at + FORGET_AFTER);
            !faults.is_empty()
        });
    }

    pub fn last_listed(&self, node: &str, fault: &str) -> Option<Timestamp> {
        self.last_listed.get(node)?.get(fault).copied()
    }

    /// Whether the last answer had an alert for the fault.
    pub fn has(&self, node: &str, fault: &str) -> bool {
        self.last_listed(node, fault).is_some_and(|at| Some(at) == self.asked_at)
    }

    /// Whether the last answer is complete, and is to a request that was made after `time`.
    pub fn is_complete_after(&self, time: Timestamp) -> bool {
        self.complete_since.is_some() && self.asked_at > Some(time)
    }
}
