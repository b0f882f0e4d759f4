//! Turns a notification into ledger reports: which node, which fault. No I/O happens here.

mod ignored;
mod node_label;
mod notification;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::OnceLock;

pub use self::ignored::{IgnoredAlerts, MOST_IGNORED};
pub use self::node_label::find_node;
pub use self::notification::{Alert, AlertLabels, MAX_ALERTS, Notification};
use crate::model::text::clip;
use crate::model::{FaultName, Node, NodeName, Table};
use crate::policy::{FaultPolicy, Policy, PoolPolicy};

pub const FAULT_LABELS: [&str; 4] = ["fault", "type", "reason", "alertname"];
/// What `doctor` tells people to send, to prove the route.
pub const TEST_ALERT: &str = "NodemendTest";
/// Grafana sends these with the labels of the rule that could not be evaluated.
const NOT_ABOUT_A_NODE: [&str; 3] = ["DatasourceNoData", "DatasourceError", "TestAlert"];

/// Node names by address, built on first use. An address that several nodes have names none of them.
#[derive(Default)]
pub struct Addresses(OnceLock<HashMap<String, Option<NodeName>>>);

impl Addresses {
    /// The node that has this name, or else this address.
    pub fn node_of<'a>(&self, nodes: &'a Table<NodeName, Node>, host: String) -> Result<&'a NodeName, Miss> {
        let known = |name: &str| nodes.get_key_value(name).map(|(name, _)| name);
        if let Some(name) = known(&host) {
            return Ok(name);
        }
        match self.owner(nodes, &host) {
            Some(owner) => owner
                .as_deref()
                .and_then(known)
                .ok_or_else(|| Miss::Other(format!("several nodes have the address `{host}`"))),
            None => Err(Miss::NoSuchNode(host)),
        }
    }

    fn owner<'a>(&'a self, nodes: &Table<NodeName, Node>, host: &str) -> Option<&'a Option<NodeName>> {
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
    let found @ Identified { node, fault, .. } = identify_labels(&alert.labels, policy, nodes, addresses)?;
    if policy.pool(&node.pool).fault(fault).is_none() && alert.ends_at.is_none() {
        return Err(Miss::Other(format!("{fault} is switched off by faults.{fault}.enabled")));
    }
    Ok(found)
}

/// The fault may be one that is switched off.
pub fn identify_labels<'a>(
    labels: &AlertLabels,
    policy: &'a Policy,
    nodes: &'a Table<NodeName, Node>,
    addresses: &Addresses,
) -> Result<Identified<'a>, Miss> {
    if !is_about_a_node(labels) {
        return Err(Miss::Other("this kind of alert says nothing of a node's health".into()));
    }
    let no_fault = || Miss::Other(format!("none of the labels {} names a known fault", FAULT_LABELS.join(", ")));
    let name =
        find_node(labels, &policy.alerts.node_labels, |host| addresses.node_of(nodes, host)).map_err(|miss| {
            // Most alerts that name no node are not about nodes at all.
            if policy.all_pools().any(|pool| fault_of(labels, pool).is_some()) { miss } else { no_fault() }
        })?;
    let node = &nodes[name].value;
    let (fault, _) = fault_of(labels, policy.pool(&node.pool)).ok_or_else(no_fault)?;
    Ok(Identified { name, node, fault })
}

/// The alerts about nodemend itself name a node and a fault too.
pub fn is_about_a_node(labels: &AlertLabels) -> bool {
    let kind = labels.name();
    !NOT_ABOUT_A_NODE.contains(&kind) && !kind.starts_with("Nodemend")
}

pub fn fault_of<'a>(labels: &AlertLabels, pool: &'a PoolPolicy) -> Option<(&'a FaultName, &'a FaultPolicy)> {
    FAULT_LABELS.into_iter().filter_map(|label| labels.get(label)).find_map(|spelling| pool.fault_called(spelling))
}
