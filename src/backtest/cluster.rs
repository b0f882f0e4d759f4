//! The nodes as they are today, which say what pool each is in.

use kube::api::ListParams;
use kube::{Api, ResourceExt};

use crate::k8s::{self, Access, Decoded, Kind, NodeObject};
use crate::model::{Node, NodeName, Table, Versioned};
use crate::policy::Policy;
use crate::signals::intake::{self, Addresses, AlertLabels, Miss};

#[derive(Default)]
pub struct Cluster {
    pub nodes: Table<NodeName, Node>,
    addresses: Addresses,
    /// Why no cluster could be read.
    pub error: Option<String>,
}

impl Cluster {
    /// It is an error only if the cluster was asked for by name.
    pub async fn read(access: &Access, policy: &Policy) -> anyhow::Result<Self> {
        match read_nodes(access, policy).await {
            Ok(nodes) => Ok(Self { nodes, ..Self::default() }),
            Err(error) if access.kubeconfig.is_some() || access.context.is_some() => Err(error),
            Err(error) => Ok(Self { error: Some(error.to_string()), ..Self::default() }),
        }
    }

    /// The pool of a node that is gone is not known.
    pub fn pool_of(&self, node: &str) -> &str {
        self.nodes.get(node).map_or("default", |node| &node.value.pool)
    }

    /// The node that has this name or address. If none has, it may have left, and the name stands.
    pub fn name_of(&self, host: &str) -> NodeName {
        let host = intake::host_of(host);
        self.addresses.node_of(&self.nodes, host.clone()).cloned().unwrap_or_else(|_| host.into())
    }

    /// As the webhook finds it, but the node may have left the cluster since.
    pub fn node_of(&self, labels: &AlertLabels, policy: &Policy) -> Result<NodeName, Miss> {
        let node_labels = &policy.alerts.node_labels;
        match intake::find_node(labels, node_labels, |host| self.addresses.node_of(&self.nodes, host).cloned()) {
            Err(Miss::NoSuchNode(_)) => {}
            found => return found,
        }
        // An `instance` may be a pod's or a Service's, so it stands for the node only if no other label is there.
        let is_other = |label: &&String| *label != "instance" && labels.get(label).is_some();
        let others = Vec::from_iter(node_labels.iter().filter(is_other).cloned());
        intake::find_node(labels, if others.is_empty() { node_labels } else { &others }, |host| Ok(self.name_of(&host)))
    }
}

async fn read_nodes(access: &Access, policy: &Policy) -> anyhow::Result<Table<NodeName, Node>> {
    let (api, mut nodes) = (Api::<Decoded<NodeObject>>::all(access.connect().await?), Table::new());
    let listing = k8s::each(&api, ListParams::default(), |object| {
        let name = object.name_any().into();
        if let Ok(node) = object.into_result() {
            nodes.insert(name, Box::new(Versioned { version: 0, value: node.facts(policy, None) }));
        }
    });
    listing.await.map_err(|error| anyhow::anyhow!("cannot read the nodes: {}", k8s::describe(&error)))?;
    Ok(nodes)
}
