//! Checks that Alertmanager's route to nodemend is quick enough for the policy.

use anyhow::Context;
use serde_json::Value;

use super::{items, ok, problem, text};
use crate::api::Finding;
use crate::model::time::Period;
use crate::net::outbound;
use crate::policy::{Endpoint, Policy};

const SETTINGS: [&str; 3] = ["group_wait", "group_interval", "repeat_interval"];
const DEFAULTS: [Period; 3] = [Period::seconds(30), Period::minutes(5), Period::minutes(240)];
const COPY: &str = "copy the route of rules/examples/alertmanager.yaml";

/// `name` stands for the endpoint, whose URL may hold a secret.
pub async fn check(endpoint: &Endpoint, name: &str, policy: &Policy) -> Vec<Finding> {
    let config = async {
        let status: Value = serde_json::from_slice(&outbound::get(endpoint, "/api/v2/status").await?)?;
        serde_saphyr::from_str::<Value>(text(&status["config"]["original"]))
            .ok()
            .context("its configuration cannot be read")
    };
    match config.await {
        Ok(config) => judge(&config, policy),
        Err(error) => vec![problem("route", format!("{name} does not answer: {error:#}"), "correct its URL or token")],
    }
}

/// Each route, with the receiver and the timings that it has or inherits.
fn flatten<'a>(
    route: &'a Value,
    receiver: &'a str,
    inherited: [Period; 3],
    all: &mut Vec<(&'a Value, &'a str, [Period; 3])>,
) {
    let receiver = route["receiver"].as_str().unwrap_or(receiver);
    let timings = std::array::from_fn(|index| text(&route[SETTINGS[index]]).parse().unwrap_or(inherited[index]));
    all.push((route, receiver, timings));
    items(&route["routes"]).iter().for_each(|child| flatten(child, receiver, timings, all));
}

fn judge(config: &Value, policy: &Policy) -> Vec<Finding> {
    let webhooks = |name: &str| {
        items(&config["receivers"])
            .iter()
            .find(|it| it["name"] == name)
            .map_or(&[][..], |it| items(&it["webhook_configs"]))
    };
    let soonest = policy.shortest_threshold().unwrap_or(Period::DAY);
    let mut routes = Vec::new();
    flatten(&config["route"], "", DEFAULTS, &mut routes);
    // Newer Alertmanagers hide a webhook's URL, so the route is also known by its receiver's name or its matchers.
    routes.retain(|(route, receiver, _)| {
        let hooks = webhooks(receiver);
        let clues = [
            receiver.to_string(),
            route["matchers"].to_string(),
            route["match"].to_string(),
            Value::from(hooks).to_string(),
        ];
        !hooks.is_empty() && clues.iter().any(|clue| clue.contains("nodemend"))
    });
    let findings = routes.iter().map(|(_, receiver, [wait, interval, repeat])| {
        // A repeat goes out at the first flush after its time.
        let (delay, gap, fresh_for) = (*wait.max(interval), repeat.std() + interval.std(), policy.alerts.fresh_for);
        let trouble = if gap >= fresh_for.std() {
            format!("repeats every {repeat}, in steps of {interval}, so faults outlast alerts.freshFor ({fresh_for}) and are left Unconfirmed")
        } else if delay > soonest {
            format!("holds a new fault for up to {delay}, and the shortest threshold is {soonest}")
        } else if webhooks(receiver).iter().any(|hook| hook["send_resolved"] == false) {
            "has send_resolved off, so no recovery is seen".into()
        } else {
            return ok("route", format!("the route to {receiver} is quick enough"));
        };
        problem("route", format!("the route to {receiver} {trouble}"), format!("{COPY}, and keep those times in the policy above its own"))
    });
    if routes.is_empty() {
        vec![problem("route", "Alertmanager has no route to nodemend", COPY)]
    } else {
        findings.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_is_judged_by_the_timings_that_it_has_or_inherits() {
        let quick = "group_wait: 1s, group_interval: 10s, repeat_interval: 30s";
        for (root, own, hook, want) in [
            ("", quick, "{}", "is quick enough"),
            (quick, "", "{}", "is quick enough"),
            ("", "group_interval: 10s", "{}", "repeats every 4h0m0s"),
            (quick, "repeat_interval: 80s", "{}", "are left Unconfirmed"),
            (quick, "group_wait: 1m", "{}", "for up to 1m0s, and the shortest threshold is 50s"),
            (quick, "", "{send_resolved: false}", "send_resolved off"),
            (quick, "", "", "no route to nodemend"),
        ] {
            let config = format!(
                "route: {{receiver: pager, routes: [{{receiver: mend, matchers: ['nodemend=\"fault\"'], {own}}}], {root}}}\n\
                 receivers: [{{name: pager, webhook_configs: [{{}}]}}, {{name: mend, webhook_configs: [{hook}]}}]"
            );
            let findings = judge(&serde_saphyr::from_str(&config).unwrap(), &Policy::built_in());
            assert!(findings.len() == 1 && findings[0].message.contains(want), "{findings:?}");
        }
    }
}
