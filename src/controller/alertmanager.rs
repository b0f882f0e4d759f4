//! Asks the configured Alertmanagers what is firing, which makes them a witness, and what is silenced.

use anyhow::Context as _;
use futures::future::join_all;
use serde_json::value::RawValue;

use super::Context;
use crate::model::text::clip;
use crate::model::time;
use crate::net::outbound::get;
use crate::policy::Endpoint;
use crate::signals::intake::{self, Alert, Identified};
use crate::signals::ledger;
use crate::signals::listing::ListedAlerts;
use crate::signals::silence::{self, AlertmanagerView, Answer, Listed};

pub async fn ask(context: &Context) -> AlertmanagerView {
    // An alert whose node has not been read yet would seem to be absent.
    let (asked_at, knows_the_nodes) = (time::now(), context.cache().ready());
    let policy = context.policy();
    let asking = policy.alerts.alertmanagers.iter().map(async |endpoint| {
        let answer = ask_one(context, endpoint).await.map_err(|error| clip(&format!("{error:#}"), 200));
        (endpoint.url.to_string(), answer)
    });
    let answers = join_all(asking).await;
    let cache = &mut *context.cache();
    let describe = |(index, (_, answer)): (usize, &(_, Result<_, String>))| {
        Some(format!("alerts.alertmanagers[{index}] does not answer: {}", answer.as_ref().err()?))
    };
    cache.problems.alertmanagers = answers.iter().enumerate().filter_map(describe).collect();
    let alerts = answers.iter().flat_map(|(_, answer)| answer).flat_map(|answer| answer.listed.clone()).collect();
    let view = cache.last_answers.update(answers, time::now());
    let is_complete = knows_the_nodes && !view.is_partial;
    AlertmanagerView { listed: ListedAlerts { asked_at, alerts, is_complete }, ..view }
}

async fn ask_one(context: &Context, endpoint: &Endpoint) -> anyhow::Result<Answer> {
    let asked_at = time::now();
    let (alerts, silences) = tokio::try_join!(get(endpoint, "/api/v2/alerts"), get(endpoint, "/api/v2/silences"))?;
    let (mut silenced, mut all) = (Vec::new(), Vec::new());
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
        all.push((name.clone(), fault.clone()));
        let spec = cache.snapshot.healths.get(name).map(|health| &health.value.spec);
        let known =
            spec.filter(|spec| ledger::repeated(spec, fault, &alert.key, alert.starts_at, alert.ends_at).is_some());
        if known.is_some() && listed.is_active() {
            cache.snapshot.heard.entry(name.clone()).or_default().insert(alert.key, asked_at);
        }
        silenced.extend(listed.silenced_by().map(|silences| (name.into(), fault.into(), silences)));
    }
    let silences = silence::active_silences(&silences).context("its list of silences cannot be read")?;
    Ok(Answer { listed: all, silenced, silences })
}
