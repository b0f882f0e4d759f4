//! Checks that a fault's alert cannot hide behind its `for` for long enough to pass for a recovery.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;

use super::{note, ok, problem};
use crate::api::Finding;
use crate::model::text::some_of;
use crate::model::time::Period;
use crate::model::{CALL_TIMEOUT, Labels, fault};
use crate::net::prometheus::Client;
use crate::policy::{Policy, Prometheus};
use crate::signals::intake::{self, AlertLabels};
use crate::signals::promql;

const CHECK: &str = "alert rules";

#[derive(Deserialize)]
struct Rules {
    groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
struct Rule {
    name: String,
    /// Its `for`, in seconds.
    #[serde(default)]
    duration: f64,
    labels: Option<Labels>,
}

/// `name` stands for the server, whose URL may hold a secret.
pub async fn check(settings: &Prometheus, name: &str, policy: &Policy) -> Vec<Finding> {
    let connect = async {
        let client = Client::new(settings, CALL_TIMEOUT.half().std()).await?;
        let targets = client.query(&promql::any_target(&settings.match_labels), None).await?;
        anyhow::Ok((client, !targets.is_empty()))
    };
    let (client, has_targets) = match connect.await {
        Ok(found) => found,
        Err(error) => return vec![problem(CHECK, format!("{name} cannot be used: {error:#}"), "correct its settings")],
    };
    let mut findings = match client.get("rules", &[("type", "alert".into())]).await {
        Ok(Rules { groups }) => judge(groups.into_iter().flat_map(|group| group.rules), policy),
        Err(error) => {
            let message = format!("{name} answers queries, but its rules are not checked: {error}");
            vec![note(CHECK, message, "check that it stores the ALERTS series of your rules")]
        }
    };
    if !has_targets {
        findings.push(problem(CHECK, format!("{name} answers, but {}", promql::NO_TARGETS), "correct its settings"));
    }
    findings
}

/// For when no Prometheus is known.
pub fn unchecked(policy: &Policy) -> Option<Finding> {
    let faults = policy.all_pools().flat_map(|pool| pool.faults.iter().filter(|(name, _)| pool.reboot_worthy(name)));
    let at_risk = faults
        .filter(|(name, it)| fault::built_in(name).is_none() && it.quiet_for.is_none() && it.conditions.is_empty());
    let names: BTreeSet<_> = at_risk.map(|(name, _)| name).collect();
    (!names.is_empty()).then(|| {
        let message =
            format!("no Prometheus is known, so the `for` of the alerts behind {} is not checked", some_of(names));
        note(CHECK, message, "set alerts.prometheus, or pass --prometheus URL")
    })
}

fn judge(rules: impl Iterator<Item = Rule>, policy: &Policy) -> Vec<Finding> {
    let mut too_long = BTreeSet::new();
    for Rule { name, duration, labels } in rules {
        let pending_for = Period::from(Duration::try_from_secs_f64(duration).unwrap_or_default());
        let mut labels = labels.unwrap_or_default();
        labels.insert("alertname".into(), name.clone());
        for pool in policy.all_pools() {
            let Some((fault, _)) = intake::fault_of(&AlertLabels::of(&labels), pool) else { continue };
            if pool.reboot_worthy(fault) && pending_for >= pool.quiet_for(fault) {
                too_long.insert((name.clone(), pending_for, fault, pool.quiet_for(fault)));
            }
        }
    }
    if too_long.is_empty() {
        return vec![ok(CHECK, "no alert's `for` outlasts its fault's quiet time")];
    }
    let finding = |(alert, pending_for, fault, quiet_for)| {
        let facts = format!("{alert} has `for: {pending_for}`, which outlasts its quiet time of {quiet_for}");
        if policy.alerts.prometheus.is_set() {
            return note(CHECK, format!("{facts}; alerts.prometheus sees it while it is pending"), "");
        }
        let fix = format!("set alerts.prometheus, or faults.{fault}.quietFor to {}", pending_for + Period::minutes(5));
        problem(CHECK, format!("{facts}, so a reboot that cures nothing would pass for a success"), fix)
    };
    too_long.into_iter().map(finding).collect()
}
