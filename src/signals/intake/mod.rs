//! Turns a notification into ledger reports: which node, which fault. No I/O happens here.

mod notification;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::OnceLock;

pub use self::notification::{Alert, MAX_ALERTS, Notification};
use crate::model::text::clip;
use crate::model::{FaultName, Node, NodeName, Table};
use crate::policy::{Policy, PoolPolicy};

const FAULT_LABELS: [&str; 4] = ["fault", "type", "reason", "alertname"];
/// Grafana sends these with the labels of the rule that could not be evaluated.
const NOT_ABOUT_A_NODE: [&str; 3] = ["DatasourceNoData", "DatasourceError", "TestAlert"];

/// Node names by address, built on first use. An address that several nodes have names none of them.
#[derive(Default)]
pub struct Addresses(OnceLock<HashMap<String, Option<NodeName>>>);

impl Addresses {
    fn find<'a>(&'a self, nodes: &Table<NodeName, Node>, host: &str) -> Option<&'a Option<NodeName>> {
        let build = || {
            let mut index = HashMap::new();
            for (name, node) in nodes {
                for address in &node.value.addresses {
                    let owner = index.entry(host_of(address)).or_insert_with(|| Some(name.clone()));
                    owner.take_if(|owner| owner != name);
                }
            }
            index
        };
        self.0.get_or_init(build).get(host)
    }
}

/// The host without its port, in the one spelling that equal hosts share.
pub fn host_of(text: &str) -> String {
    let text = text.trim();
    let host = match (text.strip_prefix('['), text.split_once(':')) {
        (Some(bracketed), _) => bracketed.split(']').next().unwrap_or_default(),
        (None, Some((host, port))) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => text,
    };
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().to_string(),
        Err(_) => host.trim_end_matches('.').to_ascii_lowercase(),
    }
}

/// Why an alert is not used.
#[derive(Debug, PartialEq)]
pub enum Miss {
    /// No node has this name or address.
    NoSuchNode(String),
    Other(String),
}

impl Miss {
    pub fn reason(self) -> String {
        match self {
            Self::NoSuchNode(host) => format!("no node has the name or address `{}`", clip(&host, 100)),
            Self::Other(reason) => reason,
        }
    }
}

/// What an alert is about: a node, and one of its faults.
pub struct Identified<'a> {
    pub name: &'a NodeName,
    pub node: &'a Node,
    pub fault: &'a FaultName,
}

pub fn identify<'a>(
    alert: &Alert,
    policy: &'a Policy,
    nodes: &'a Table<NodeName, Node>,
    addresses: &Addresses,
) -> Result<Identified<'a>, Miss> {
    let kind = alert.labels.name();
    // The alerts about nodemend itself name a node and a fault too.
    if NOT_ABOUT_A_NODE.contains(&kind) || kind.starts_with("Nodemend") {
        return Err(Miss::Other("this kind of alert says nothing of a node's health".into()));
    }
    let spellings = || FAULT_LABELS.into_iter().filter_map(|label| alert.labels.get(label));
    let no_fault = || Miss::Other(format!("none of the labels {} names a known fault", FAULT_LABELS.join(", ")));
    let (name, node) = find_node(alert, policy, nodes, addresses).map_err(|miss| {
        // Most alerts that name no node are not about nodes at all.
        let is_fault = |pool: &PoolPolicy| spellings().any(|spelling| pool.fault_called(spelling).is_some());
        if policy.all_pools().any(is_fault) { miss } else { no_fault() }
    })?;
    let pool = policy.pool(&node.pool);
    let (fault, settings) = spellings().find_map(|spelling| pool.fault_called(spelling)).ok_or_else(no_fault)?;
    if !settings.enabled && alert.ends_at.is_none() {
        return Err(Miss::Other(format!("{fault} is switched off by faults.{fault}.enabled")));
    }
    Ok(Identified { name, node, fault })
}

fn find_node<'a>(
    alert: &Alert,
    policy: &Policy,
    nodes: &'a Table<NodeName, Node>,
    addresses: &Addresses,
) -> Result<(&'a NodeName, &'a Node), Miss> {
    let labels = &policy.alerts.node_labels;
    let no_node = || Miss::Other(format!("it has none of the labels {} to name its node", labels.join(", ")));
    let host = host_of(labels.iter().find_map(|label| alert.labels.get(label)).ok_or_else(no_node)?);
    let found = nodes.get_key_value(host.as_str()).map(Some).or_else(|| {
        addresses.find(nodes, &host).map(|owner| owner.as_ref().and_then(|owner| nodes.get_key_value(owner)))
    });
    match found {
        Some(Some((name, stored))) => Ok((name, &stored.value)),
        Some(None) => Err(Miss::Other(format!("several nodes have the address `{host}`"))),
        None => Err(Miss::NoSuchNode(host)),
    }
}
