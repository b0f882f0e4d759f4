//! Sorts a notification's alerts into plain repeats, those to be stored, and those that cannot be used.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use jiff::Timestamp;
use tracing::warn;

use super::Ignored;
use crate::api::IgnoredAlert;
use crate::controller::Context;
use crate::controller::cache::Cache;
use crate::model::NodeName;
use crate::model::ids::is_node_name;
use crate::model::text::clip;
use crate::plan::Key;
use crate::signals::intake::{self, Alert, Identified, MOST_IGNORED, Miss, Notification, TEST_ALERT};
use crate::signals::ledger::{self, Report};

/// This many alerts are read, and then matched under one hold of the cache's lock.
const BATCH: usize = 64;
/// A node may be newer than the snapshot. This many unknown names in a notification are looked up.
const MAX_LOOKUPS: usize = 8;

#[derive(Default)]
pub struct Sorted {
    /// How many needed no write, and have been taken already.
    pub repeats: usize,
    /// One of those is the witness that a fault waits for.
    awaited: bool,
    pub by_node: BTreeMap<NodeName, Vec<Report>>,
    pub ignored: Vec<Ignored>,
    /// The first of those, one of each name, with their labels.
    examples: Vec<IgnoredAlert>,
    unknown: BTreeSet<NodeName>,
}

pub async fn sort(context: &Context, notification: &Notification<'_>, now: Timestamp) -> Sorted {
    let mut sorted = by_snapshot(context, notification, now);
    let lookups = sorted.unknown.iter().map(async |name| context.refresh(&Key::Node(name.clone())).await);
    let found = join_all(lookups).await.into_iter().any(|found| matches!(found, Ok(Some(_))));
    if found {
        drop(sorted);
        sorted = by_snapshot(context, notification, now);
    }
    for example @ IgnoredAlert { alert, labels, reason, .. } in &sorted.examples {
        let is_news = context.cache().ignored.note(example);
        if is_news {
            warn!(alert, labels, reason, "an alert was ignored");
        }
    }
    sorted
}

fn by_snapshot(context: &Context, notification: &Notification, now: Timestamp) -> Sorted {
    let (mut sorted, mut alerts) = (Sorted::default(), notification.alerts(now).enumerate().peekable());
    while alerts.peek().is_some() {
        let batch: Vec<_> = alerts.by_ref().take(BATCH).collect();
        let cache = &mut *context.cache();
        for (index, alert) in &batch {
            match alert {
                Ok(alert) => sorted.add(alert, cache, now),
                Err(why) => {
                    sorted.keep_example("(unreadable)", String::new, why, now);
                    sorted.ignored.push(Ignored { alert: format!("alerts[{index}]"), reason: why.clone() });
                }
            }
        }
    }
    if sorted.awaited {
        context.wake.notify_one();
    }
    sorted
}

impl Sorted {
    fn add(&mut self, alert: &Alert, Cache { policy, snapshot, addresses, .. }: &mut Cache, now: Timestamp) {
        let Identified { name, node, fault } = match intake::identify(alert, policy, &snapshot.nodes, addresses) {
            Ok(found) => found,
            Err(miss) => return self.miss(alert, miss, now),
        };
        // A repeat does not overtake an earlier report on its node.
        if let (Some(health), Some(heard)) = (snapshot.healths.get(name), snapshot.heard.get_mut(name))
            && health.value.spec.node_uid == node.uid
            && !self.by_node.contains_key(name)
            && let Some(known) = ledger::repeated(&health.value.spec, fault, &alert.key, alert.starts_at, alert.ends_at)
            && ledger::note_repeat(&health.value.spec, heard, known, &policy.alerts, now)
        {
            self.repeats += 1;
            self.awaited |= health.value.spec.awaits_witness();
        } else {
            self.by_node.entry(name.into()).or_insert_with(|| Vec::with_capacity(1)).push(alert.report(fault));
        }
    }

    fn miss(&mut self, alert: &Alert, miss: Miss, now: Timestamp) {
        if let Miss::NoSuchNode(name) = &miss
            && is_node_name(name)
            && self.unknown.len() < MAX_LOOKUPS
        {
            self.unknown.insert(name.as_str().into());
        }
        let (name, reason) = (clip(alert.labels.name(), 100), miss.reason());
        // The alert of a node that has been deleted resolves, and the test alert is meant to be ignored.
        if alert.ends_at.is_none() && name != TEST_ALERT {
            self.keep_example(&name, || alert.labels.describe(), &reason, now);
        }
        self.ignored.push(Ignored { alert: name, reason });
    }

    fn keep_example(&mut self, name: &str, labels: impl FnOnce() -> String, reason: &str, at: Timestamp) {
        if self.examples.len() < MOST_IGNORED && self.examples.iter().all(|known| known.alert != name) {
            self.examples.push(IgnoredAlert { alert: name.into(), labels: labels(), reason: reason.into(), at });
        }
    }
}
