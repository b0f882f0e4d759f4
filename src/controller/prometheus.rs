//! Asks Prometheus which of the faults' alerts are pending or firing.

use std::collections::BTreeSet;

use super::Context;
use crate::model::text::clip;
use crate::model::{CALL_TIMEOUT, time};
use crate::net::prometheus::{Client, Series};
use crate::policy::Policy;
use crate::signals::intake::{self, AlertLabels};
use crate::signals::listing::ListedAlerts;
use crate::signals::promql;

pub async fn ask(context: &Context) -> ListedAlerts {
    let (policy, asked_at) = (context.policy(), time::now());
    let is_proven = context.cache().prometheus_has_series;
    let answer = read_alerts(&policy, is_proven).await;
    let cache = &mut *context.cache();
    // The answer of another server says nothing of the one that is asked now.
    if cache.policy.alerts.prometheus != policy.alerts.prometheus {
        return ListedAlerts { asked_at, ..ListedAlerts::default() };
    }
    cache.prometheus_has_series |= answer.is_ok();
    let describe = |error| format!("alerts.prometheus cannot be used, so no recovery is inferred: {error:#}");
    cache.problems.prometheus = answer.as_ref().err().map(|error| clip(&describe(error), 400));
    // An alert whose node has not been read yet would seem to be absent.
    let is_complete = answer.is_ok() && cache.ready();
    let mut alerts = BTreeSet::new();
    for series in answer.unwrap_or_default() {
        let labels = AlertLabels::of(&series.metric);
        if let Ok(found) = intake::identify_labels(&labels, &cache.policy, &cache.snapshot.nodes, &cache.addresses) {
            alerts.insert((found.name.clone(), found.fault.clone()));
        }
    }
    ListedAlerts { asked_at, alerts, is_complete }
}

/// The `ALERTS` series outlive a restart of Prometheus, and every compatible server has them. Neither is true of the
/// route `/api/v1/alerts`.
///
/// A wrong tenant or label gives an empty answer too, so one is believed only after some series has been found.
async fn read_alerts(policy: &Policy, is_proven: bool) -> anyhow::Result<Vec<Series>> {
    let settings = &policy.alerts.prometheus;
    let mut parts = Vec::from(promql::alert_selectors(policy, &promql::having(&settings.match_labels)));
    if !is_proven {
        parts.push(promql::any_target(&settings.match_labels));
    }
    let series = Client::new(settings, CALL_TIMEOUT.std()).await?.query(&parts.join(" or "), None).await?;
    anyhow::ensure!(is_proven || !series.is_empty(), promql::NO_TARGETS);
    Ok(series)
}
