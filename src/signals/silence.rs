//! Alertmanager's silences, and which faults they cover.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use regex::Regex;
use serde::Deserialize;

use super::listing::ListedAlerts;
use crate::model::{FaultName, NodeName};
use crate::policy::Alerts;

/// What the configured Alertmanagers said when they were last asked.
#[derive(Clone, Debug, Default)]
pub struct AlertmanagerView {
    pub at: Timestamp,
    /// Why none of them answered.
    pub error: Option<String>,
    /// Since when none of them has answered.
    pub down_since: Option<Timestamp>,
    /// One of them did not answer, so its silences are as they were last known, if they ever were.
    pub is_partial: bool,
    /// The node and the fault of each alert that a silence covers.
    pub silenced: BTreeSet<(NodeName, FaultName)>,
    pub silences: Vec<Silence>,
    /// Every alert that they have, silenced or not.
    pub listed: ListedAlerts,
}

impl AlertmanagerView {
    pub fn has_silenced_alert(&self, node: &NodeName) -> bool {
        self.silenced.range((node.clone(), FaultName::default())..).next().is_some_and(|(first, _)| first == node)
    }

    /// A fault that only the agent reports has no alert, so the silences are also tried on the alert that it would have.
    pub fn covers(&self, policy: &Alerts, node: &NodeName, fault: &FaultName) -> bool {
        let label = |name: &str| match name {
            "fault" | "alertname" => fault.as_str(),
            "nodemend" => "fault",
            _ if name != "instance" && policy.node_labels.iter().any(|label| label == name) => node.as_str(),
            _ => "",
        };
        let matches = |matcher: &Matcher| matcher.pattern.is_match(label(&matcher.label)) == matcher.equal;
        self.silenced.contains(&(node.clone(), fault.clone()))
            || self.silences.iter().any(|silence| silence.matchers.iter().all(matches))
    }
}

/// What one Alertmanager said.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    /// The node and the fault of each alert.
    pub listed: Vec<(NodeName, FaultName)>,
    /// The node and the fault of each silenced alert, with the IDs of its silences.
    pub silenced: Vec<(NodeName, FaultName, Vec<String>)>,
    pub silences: Vec<Silence>,
}

/// Each Alertmanager's last answer, by its URL. While one is down, its silences hold until they end.
#[derive(Default)]
pub struct LastAnswers(BTreeMap<String, Answer>);

impl LastAnswers {
    pub fn update(&mut self, answers: Vec<(String, Result<Answer, String>)>, now: Timestamp) -> AlertmanagerView {
        let none_answered = answers.iter().all(|(_, answer)| answer.is_err());
        let (mut view, mut before) = (AlertmanagerView::default(), std::mem::take(&mut self.0));
        for (url, answer) in answers {
            view.error = answer.as_ref().err().filter(|_| none_answered).cloned();
            view.is_partial |= answer.is_err();
            let Some(answer) = answer.ok().or_else(|| before.remove(&url).map(|old| old.still_in_force(now))) else {
                continue;
            };
            view.silenced.extend(answer.silenced.iter().map(|(node, fault, _)| (node.clone(), fault.clone())));
            view.silences.extend(answer.silences.iter().cloned());
            self.0.insert(url, answer);
        }
        view
    }
}

impl Answer {
    fn still_in_force(mut self, now: Timestamp) -> Self {
        self.silences.retain(|silence| silence.ends_at.is_none_or(|end| now < end));
        self.silenced.retain(|(.., by)| self.silences.iter().any(|silence| by.contains(&silence.id)));
        self
    }
}

#[derive(Clone, Debug)]
pub struct Silence {
    id: String,
    /// `None` if it cannot be read, as with a silence that is meant to last for ever.
    ends_at: Option<Timestamp>,
    matchers: Vec<Matcher>,
}

#[derive(Clone, Debug)]
struct Matcher {
    label: String,
    pattern: Regex,
    equal: bool,
}

/// An entry in Alertmanager's list of alerts or its list of silences.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    #[serde(default)]
    id: String,
    #[serde(default)]
    ends_at: String,
    status: ListedStatus,
    #[serde(default)]
    matchers: Vec<ListedMatcher>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedStatus {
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

impl Listed {
    /// An alert that is silenced or inhibited is not active, so it is no witness.
    pub fn is_active(&self) -> bool {
        self.status.state == "active"
    }

    /// The IDs of the silences that cover the alert, if any do.
    pub fn silenced_by(self) -> Option<Vec<String>> {
        self.status.silenced_by.filter(|silences| !silences.is_empty())
    }
}

/// Reads Alertmanager's list, and keeps the silences that are in force.
pub fn active_silences(list: &[u8]) -> serde_json::Result<Vec<Silence>> {
    let active = serde_json::from_slice::<Vec<Listed>>(list)?.into_iter().filter(Listed::is_active);
    // A pattern that only Go can read is left out. That widens its silence, so the doubt leads to doing nothing.
    let read = |Listed { id, ends_at, matchers, .. }| Silence {
        id,
        ends_at: ends_at.parse().ok(),
        matchers: matchers.into_iter().filter_map(matcher).collect(),
    };
    Ok(active.map(read).collect())
}

fn matcher(listed: ListedMatcher) -> Option<Matcher> {
    let pattern = if listed.is_regex { listed.value } else { regex::escape(&listed.value) };
    let pattern = Regex::new(&format!("^(?:{pattern})$")).ok()?;
    Some(Matcher { label: listed.name, pattern, equal: listed.is_equal.unwrap_or(true) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::Period;

    const END: Timestamp = Timestamp::constant(1_800_000_000, 0);

    #[test]
    fn the_silences_of_one_that_is_down_hold_until_they_end_or_it_answers_again() {
        let silence = Silence { id: "id".into(), ends_at: Some(END), matchers: Vec::new() };
        let silenced = vec![("node".into(), "Fault".into(), vec!["id".into()])];
        let silent = Answer { silenced, silences: vec![silence], ..Answer::default() };
        let ask = |last: &mut LastAnswers, second, now| {
            let view = last.update(vec![("first".into(), Ok(Answer::default())), ("second".into(), second)], now);
            (view.silenced.len(), view.silences.len())
        };
        let before = END - Period::seconds(1);
        for (answer, at) in [(Err("down".into()), END), (Ok(Answer::default()), before)] {
            let last = &mut LastAnswers::default();
            assert_eq!(ask(last, Err("down".into()), before), (0, 0));
            assert_eq!(ask(last, Ok(silent.clone()), before), (1, 1));
            assert_eq!(ask(last, Err("down".into()), before), (1, 1));
            assert_eq!(ask(last, answer, at), (0, 0));
        }
    }
}
