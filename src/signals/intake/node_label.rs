//! Which of an alert's labels names its node.

use super::{AlertLabels, Miss, host_of};
use crate::model::text::clip;

/// Prometheus puts this before the name of a series' own label when the scrape target has a label of that name too.
const EXPORTED: &str = "exported_";

/// `find` looks a host up by name or address.
pub fn find_node<T: PartialEq>(
    labels: &AlertLabels,
    node_labels: &[String],
    find: impl Fn(String) -> Result<T, Miss>,
) -> Result<T, Miss> {
    // If the policy lists such a label, it is meant to win over the scrape target's, wherever it stands in the list.
    let exported = node_labels.iter().filter(|label| label.starts_with(EXPORTED));
    let plain = node_labels.iter().filter(|label| !label.starts_with(EXPORTED));
    let mut miss = None;
    for label in exported.chain(plain) {
        let Some(value) = labels.get(label) else { continue };
        match find(host_of(value)) {
            Ok(node) if label.starts_with(EXPORTED) => return Ok(node),
            Ok(node) => return check_not_ambiguous(labels, label, &node, &find).map(|()| node),
            // An exporter that is not on the host's network has its pod's address here.
            Err(unknown @ Miss::NoSuchNode(_)) if label == "instance" => miss = Some(unknown),
            Err(other) => return Err(other),
        }
    }
    let no_label = || Miss::Other(format!("it has none of the labels {} to name its node", node_labels.join(", ")));
    Err(miss.unwrap_or_else(no_label))
}

/// The label that was used may name the exporter's node, and not the one that the alert is about.
fn check_not_ambiguous<T: PartialEq>(
    labels: &AlertLabels,
    used: &str,
    node: &T,
    find: &impl Fn(String) -> Result<T, Miss>,
) -> Result<(), Miss> {
    for (name, value) in labels.iter() {
        let Some(original) = name.strip_prefix(EXPORTED).filter(|it| *it == "node" || *it == used) else { continue };
        let names_another = find(host_of(value)).map_or(original == "node", |other| other != *node);
        if names_another {
            let value = clip(value, 100);
            return Err(Miss::Other(format!(
                "`{used}` and `{name}` name different nodes; if {value} is the faulty one, add {name} to alerts.nodeLabels"
            )));
        }
    }
    Ok(())
}
