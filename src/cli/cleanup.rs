//! `nodemend cleanup`.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail, ensure};
use kube::Client;

use super::control::{Operator, Scope};
use super::print;
use crate::api::NodeRepair;
use crate::k8s::{NodeObject, Reading, describe, event, job, uninstall};
use crate::model::{NodeName, Phase, time};
use crate::plan::{self, Key, Snapshot};

/// A clean-up takes five or so. The rest are for races with a controller that is still running.
const ROUNDS: usize = 50;

/// Each node that a repair holds, with what stands on it. The node may have been deleted.
fn held(snapshot: &Snapshot) -> BTreeMap<&NodeName, String> {
    let marked =
        snapshot.nodes.iter().filter(|(_, node)| node.value.marks.any_is_ours() || node.value.marks.early_cordon);
    let mut held: BTreeMap<_, _> = marked.map(|(name, _)| (name, "its marks".to_owned())).collect();
    for (name, health) in &snapshot.healths {
        let Some(repair) = &health.value.spec.repair else { continue };
        let phase = repair.status.phase;
        let warning = match phase {
            _ if repair.may_be_switched_off() => "; the machine may be off, and you must then switch it on".into(),
            Phase::Rebooting => format!("; a {} that has begun cannot be called back", repair.action.noun()),
            _ => String::new(),
        };
        held.insert(name, format!("its repair ({phase}{warning}) and its marks"));
    }
    held
}

pub async fn run(operator: &Operator, node: Option<String>, dry_run: bool) -> anyhow::Result<()> {
    let (client, only) = (&operator.client, node.as_deref());
    if uninstall::has_begun(client).await.map_err(|error| anyhow!("cannot reach the cluster: {}", describe(&error)))? {
        return without_crds(client, only, dry_run).await;
    }
    let snapshot = Reading::with_nodes(client, only).await?.snapshot;
    ensure!(only.is_none_or(|node| snapshot.nodes.contains_key(node)), "there is no node {}", only.unwrap_or_default());
    let found = held(&snapshot);
    let list = |verb| found.iter().map(|(node, what)| format!("{node}: {verb} {what}.\n")).collect::<String>();
    if dry_run {
        return print(&format!("Would pause {}.\n{}", only.unwrap_or("the cluster"), list("would clear")));
    }

    for (key, error) in &snapshot.unreadable {
        print(&format!(
            "{key} cannot be read ({error}), so it is left as it is; correct or delete it with kubectl.\n"
        ))?;
    }
    // What cannot be read cannot take a pause, and nothing acts on it.
    if !snapshot.unreadable.contains_key(&only.map_or(Key::Cluster, |node| Key::Health(node.into()))) {
        operator.pause(&Scope { pool: None, node: node.clone() }, None, Some("cleanup".into())).await?;
    }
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
                futures::future::join_all(write.spent_jobs.iter().map(|it| job::delete(client, &it.name))).await;
            }
        }
    }
    bail!("the objects keep changing; run it again")
}

/// With its CRDs gone or going, no repair can end, so its marks and finalizers would stay for good.
async fn without_crds(client: &Client, only: Option<&str>, dry_run: bool) -> anyhow::Result<()> {
    print("nodemend's CRDs are missing or are being deleted, so this goes by the Nodes alone.\n")?;
    let mut reading = Reading::blank(client);
    for _ in 0..ROUNDS {
        reading.load::<NodeObject>(only).await?;
        let writes = plan::unmark(&reading.snapshot, |_| true);
        if dry_run {
            return writes
                .iter()
                .try_for_each(|write| print(&format!("{}: would clear its marks.\n", write.key.name())));
        }
        if writes.is_empty() {
            let released = if only.is_none() { uninstall::release_objects(client).await? } else { 0 };
            return print(&format!(
                "No repair holds {}. Objects freed for deletion: {released}.\n",
                only.unwrap_or("a node")
            ));
        }
        for write in writes {
            uninstall::withdraw_order(client, write.key.name()).await?;
            if reading.write(&write).await?.is_some() {
                print(&format!("{}: cleared its marks.\n", write.key.name()))?;
            }
        }
    }
    bail!("the Nodes keep changing; run it again")
}
