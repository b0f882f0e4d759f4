//! `nodemend cleanup`.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};

use super::control::{Operator, Scope};
use super::print;
use crate::api::NodeRepair;
use crate::k8s::{Reading, event};
use crate::model::{NodeName, Phase, time};
use crate::plan::{self, Snapshot};

/// A clean-up takes five or so. The rest are for races with a controller that is still running.
const ROUNDS: usize = 50;

/// Each node that a repair holds, with what stands on it. The node may have been deleted.
fn held(snapshot: &Snapshot) -> BTreeMap<&NodeName, String> {
    let marked = snapshot.nodes.iter().filter(|(_, node)| node.value.marks.any_is_ours());
    let mut held: BTreeMap<_, _> = marked.map(|(name, _)| (name, "its marks".to_owned())).collect();
    for (name, health) in &snapshot.healths {
        let Some(repair) = &health.value.spec.repair else { continue };
        let phase = repair.status.phase;
        let warning = if phase == Phase::Rebooting { "; a reboot that has begun cannot be called back" } else { "" };
        held.insert(name, format!("its repair ({phase}{warning}) and its marks"));
    }
    held
}

pub async fn run(operator: &Operator, node: Option<String>, dry_run: bool) -> anyhow::Result<()> {
    let (client, only) = (&operator.client, node.as_deref());
    let snapshot = Reading::with_nodes(client, only).await?.snapshot;
    ensure!(only.is_none_or(|node| snapshot.nodes.contains_key(node)), "there is no node {}", only.unwrap_or_default());
    let found = held(&snapshot);
    let list = |verb| found.iter().map(|(node, what)| format!("{node}: {verb} {what}.\n")).collect::<String>();
    if dry_run {
        return print(&format!("Would pause {}.\n{}", only.unwrap_or("the cluster"), list("would clear")));
    }

    operator.pause(&Scope { pool: None, node: node.clone() }, None, Some("cleanup".into())).await?;
    for _ in 0..ROUNDS {
        // With any node left out, its slots would look abandoned.
        let mut reading = Reading::with_nodes(client, None).await?;
        reading.load::<NodeRepair>(None).await?;
        let writes = plan::clean_up(&reading.policy, &reading.snapshot, time::now(), only, &operator.name);
        if writes.is_empty() {
            return print(&format!("{}No repair holds {}.\n", list("cleared"), only.unwrap_or("a node")));
        }
        for write in writes {
            if reading.write(&write).await?.is_some() {
                futures::future::join_all(write.events.into_iter().map(|next| event::on_node(client, next))).await;
            }
        }
    }
    bail!("the objects keep changing; run it again")
}
