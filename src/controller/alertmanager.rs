//! Asks the configured Alertmanagers what is firing, which makes them a witness, and what is silenced.

use std::collections::BTreeSet;

use anyhow::Context as _;
use futures::future::join_all;
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Context;
use crate::model::time;
use crate::net::outbound::get;
use crate::plan::AlertmanagerView;
use crate::plan::silence::{Matcher, Silence};
use crate::policy::Endpoint;
use crate::signals::intake::{self, Alert, Identified};
use crate::signals::ledger;

#[derive(Deserialize)]
struct Listed {
    status: Status,
    #[serde(default)]
    matchers: Vec<ListedMatcher>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    state: String,
    silenced_by: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedMatcher {
    name: String,
    value: String,
    is_regex: bool,
    is_equal: Option<bool>,
}

pub async fn ask(context: &Context) {
    let policy = context.policy();
    let answers = join_all(policy.alerts.alertmanagers.iter().map(|endpoint| ask_one(context, endpoint))).await;
    let mut view = AlertmanagerView { at: time::now(), ..AlertmanagerView::default() };
    let none_answered = answers.iter().all(Result::is_err);
    for answer in answers {
        match answer {
            Ok((silenced, silences)) => {
                view.silenced.extend(silenced);
                view.silences.extend(silences);
            }
            Err(error) if none_answered => view.error = Some(crate::model::text::clip(&format!("{error:#}"), 200)),
            Err(_) => {}
        }
    }
    context.cache().snapshot.alertmanager = Some(view);
}

async fn ask_one(context: &Context, endpoint: &Endpoint) -> anyhow::Result<(BTreeSet<(String, String)>, Vec<Silence>)> {
    let asked_at = time::now();
    let (alerts, silences) = tokio::try_join!(get(endpoint, "/api/v2/alerts"), get(endpoint, "/api/v2/silences"))?;
    let mut silenced = BTreeSet::new();
    for raw in serde_json::from_slice::<Vec<&RawValue>>(&alerts).context("its list of alerts cannot be read")? {
        let (Ok(alert), Ok(Listed { status, .. })) = (Alert::parse(raw, None), serde_json::from_str(raw.get())) else {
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
        if let Some(spec) = known.filter(|_| status.state == "active") {
            cache.snapshot.heard.entry(spec.node_uid.clone()).or_default().insert(alert.key, asked_at);
        }
        if status.silenced_by.is_some_and(|ids| !ids.is_empty()) {
            silenced.insert((name.into(), fault.into()));
        }
    }
    let silences: Vec<Listed> = serde_json::from_slice(&silences).context("its list of silences cannot be read")?;
    let active = silences.into_iter().filter(|silence| silence.status.state == "active");
    // A matcher that cannot be understood is left out, which widens its silence: when unsure, do nothing.
    Ok((silenced, active.map(|silence| Silence(silence.matchers.into_iter().filter_map(matcher).collect())).collect()))
}

fn matcher(listed: ListedMatcher) -> Option<Matcher> {
    let pattern = if listed.is_regex { listed.value } else { regex_lite::escape(&listed.value) };
    let pattern = Regex::new(&format!("^(?:{pattern})$")).ok()?;
    Some(Matcher { label: listed.name, pattern, equal: listed.is_equal.unwrap_or(true) })
}
