//! Asks the configured Alertmanagers what is firing, which makes them a witness, and what is silenced.

use std::collections::BTreeSet;

use anyhow::Context as _;
use futures::future::join_all;
use serde_json::value::RawValue;

use super::Context;
use crate::model::text::clip;
use crate::model::{FaultName, NodeName, time};
use crate::net::outbound::get;
use crate::policy::Endpoint;
use crate::signals::intake::{self, Alert, Identified};
use crate::signals::ledger;
use crate::signals::silence::{self, AlertmanagerView, Listed, Silence};

/// The silenced alerts, and the silences in force.
type Answer = (BTreeSet<(NodeName, FaultName)>, Vec<Silence>);

pub async fn ask(context: &Context) -> AlertmanagerView {
    let policy = context.policy();
    let answers = join_all(policy.alerts.alertmanagers.iter().map(|endpoint| ask_one(context, endpoint))).await;
    let mut view = AlertmanagerView::default();
    let none_answered = answers.iter().all(Result::is_err);
    for answer in answers {
        match answer {
            Ok((silenced, silences)) => {
                view.silenced.extend(silenced);
                view.silences.extend(silences);
            }
            Err(error) if none_answered => view.error = Some(clip(&format!("{error:#}"), 200)),
            Err(_) => {}
        }
    }
    view
}

async fn ask_one(context: &Context, endpoint: &Endpoint) -> anyhow::Result<Answer> {
    let asked_at = time::now();
    let (alerts, silences) = tokio::try_join!(get(endpoint, "/api/v2/alerts"), get(endpoint, "/api/v2/silences"))?;
    let mut silenced = BTreeSet::new();
    for raw in serde_json::from_slice::<Vec<&RawValue>>(&alerts).context("its list of alerts cannot be read")? {
        let (Ok(alert), Ok(listed)) = (Alert::parse(raw, None), serde_json::from_str::<Listed>(raw.get())) else {
            continue;
        };
        let cache = &mut *context.cache();
        let Ok(Identified { name, fault, .. }) =
            intake::identify(&alert, &cache.policy, &cache.snapshot.nodes, &cache.addresses)
        else {
            continue;
        };
        let spec = cache.snapshot.healths.get(name).map(|health| &health.value.spec);
        let known =
            spec.filter(|spec| ledger::repeated(spec, fault, &alert.key, alert.starts_at, alert.ends_at).is_some());
        if known.is_some() && listed.is_active() {
            cache.snapshot.heard.entry(name.clone()).or_default().insert(alert.key, asked_at);
        }
        if listed.is_silenced() {
            silenced.insert((name.into(), fault.into()));
        }
    }
    Ok((silenced, silence::active_silences(&silences).context("its list of silences cannot be read")?))
}
