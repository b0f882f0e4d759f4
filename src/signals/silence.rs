//! Alertmanager's silences, and which faults they cover.

use std::collections::BTreeSet;

use jiff::Timestamp;
use regex::Regex;
use serde::Deserialize;

use crate::model::{FaultName, NodeName};
use crate::policy::Alerts;

/// What the configured Alertmanagers said when they were last asked.
#[derive(Clone, Debug, Default)]
pub struct AlertmanagerView {
    pub at: Timestamp,
    /// Why none of them answered.
    pub error: Option<String>,
    /// The node and the fault of each alert that a silence covers.
    pub silenced: BTreeSet<(NodeName, FaultName)>,
    pub silences: Vec<Silence>,
}

impl AlertmanagerView {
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
            || self.silences.iter().any(|Silence(matchers)| matchers.iter().all(matches))
    }
}

#[derive(Clone, Debug)]
pub struct Silence(Vec<Matcher>);

#[derive(Clone, Debug)]
struct Matcher {
    label: String,
    pattern: Regex,
    equal: bool,
}

/// An entry in Alertmanager's list of alerts or its list of silences.
#[derive(Deserialize)]
pub struct Listed {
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

    pub fn is_silenced(&self) -> bool {
        self.status.silenced_by.as_ref().is_some_and(|silences| !silences.is_empty())
    }
}

/// Reads Alertmanager's list, and keeps the silences that are in force.
pub fn active_silences(list: &[u8]) -> serde_json::Result<Vec<Silence>> {
    let active = serde_json::from_slice::<Vec<Listed>>(list)?.into_iter().filter(Listed::is_active);
    // A pattern that only Go can read is left out. That widens its silence, so the doubt leads to doing nothing.
    Ok(active.map(|silence| Silence(silence.matchers.into_iter().filter_map(matcher).collect())).collect())
}

fn matcher(listed: ListedMatcher) -> Option<Matcher> {
    let pattern = if listed.is_regex { listed.value } else { regex::escape(&listed.value) };
    let pattern = Regex::new(&format!("^(?:{pattern})$")).ok()?;
    Some(Matcher { label: listed.name, pattern, equal: listed.is_equal.unwrap_or(true) })
}
