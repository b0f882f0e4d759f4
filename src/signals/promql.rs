//! Pieces of PromQL. Every value from a policy or a cluster is quoted here, so it stays text.

use std::collections::BTreeSet;

use super::intake::FAULT_LABELS;
use crate::model::Labels;
use crate::policy::Policy;

/// A JSON string is a PromQL string too.
fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Matchers for the labels, each followed by a comma. The names must have passed `is_label_name`.
pub fn having(labels: &Labels) -> String {
    labels.iter().map(|(name, value)| format!("{name}={},", quote(value))).collect()
}

fn any_of<'a>(values: impl IntoIterator<Item = &'a str>) -> String {
    values.into_iter().map(regex::escape).collect::<Vec<_>>().join("|")
}

/// A matcher for a label that has one of the values, followed by a comma.
pub fn one_of<'a>(label: &str, values: impl IntoIterator<Item = &'a str>) -> String {
    format!("{label}=~{},", quote(&any_of(values)))
}

/// Has a series if the server holds anything of the cluster with these labels.
pub fn any_target(labels: &Labels) -> String {
    format!("count(up{{{}}})", having(labels))
}

/// What is said when it has none.
pub const NO_TARGETS: &str = "it has no matching series, not even `up`; check its url, tenant and matchLabels";

/// Between them, these select each series of `ALERTS` that may name one of the policy's faults.
pub fn alert_selectors(policy: &Policy, more_matchers: &str) -> [String; 4] {
    let enabled = policy.all_pools().flat_map(|pool| pool.spellings().filter(|(name, _)| pool.fault(name).is_some()));
    let spellings: BTreeSet<_> = enabled.map(|(_, spelling)| spelling).collect();
    let pattern = quote(&format!("(?i:{})", any_of(spellings)));
    FAULT_LABELS.map(|label| format!("ALERTS{{{more_matchers}{label}=~{pattern}}}"))
}
