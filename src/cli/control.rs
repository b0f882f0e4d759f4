//! The commands by which a person holds a repair back or lets it go ahead. Each leaves an Event that says who ran it.

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;
use kube::{Api, Client};

use super::print;
use crate::api::{NodeHealthSpec, Pause, pool_object};
use crate::k8s::{Reading, event, timed};
use crate::model::text::{clip, some_of};
use crate::model::time::{self, Period};
use crate::model::{Phase, Reason};
use crate::plan::gates::describe_pause;
use crate::plan::{Change, Event, Key, Snapshot, Write};

const TRIES: usize = 20;

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Scope {
    /// Only this pool [default: the whole cluster]
    #[arg(long)]
    pub pool: Option<String>,
    /// Only this node
    #[arg(long, value_parser = super::node_name)]
    pub node: Option<String>,
}

impl Scope {
    /// The scope and the name, as a pause is described.
    fn parts(&self) -> (&'static str, &str) {
        match (&self.pool, &self.node) {
            (Some(pool), _) => ("pool", pool),
            (_, Some(node)) => ("node", node),
            _ => ("cluster", ""),
        }
    }
}

pub struct Operator {
    pub client: Client,
    pub name: String,
}

fn edit_node(
    snapshot: &Snapshot,
    name: &str,
    edit: impl FnOnce(&mut NodeHealthSpec) -> anyhow::Result<()>,
) -> anyhow::Result<(Key, Change)> {
    let node = &snapshot.nodes.get(name).with_context(|| format!("there is no node {name}"))?.value;
    let mut spec =
        snapshot.healths.get(name).map_or_else(|| NodeHealthSpec::blank(node), |health| health.value.spec.clone());
    ensure!(
        spec.node_uid == node.uid,
        "the NodeHealth of {name} is still an earlier machine's; try again once the controller has removed it"
    );
    edit(&mut spec)?;
    Ok((Key::Health(name.into()), Change::Health(spec)))
}

fn no_such_pool(snapshot: &Snapshot, name: &str) -> String {
    if snapshot.pools.is_empty() {
        return format!("there is no pool {name}; the controller has not recorded any pool yet");
    }
    format!("there is no pool {name}; the pools are {}", some_of(snapshot.pools.values().map(|pool| &pool.value.pool)))
}

/// Puts `pause` in place of the scope's. With none, a node's faults are also taken back from whoever interrupted them.
fn set_pause(snapshot: &Snapshot, scope: &Scope, pause: Option<Pause>) -> anyhow::Result<(Key, Change)> {
    match scope.parts() {
        ("node", name) => edit_node(snapshot, name, |spec| {
            spec.faults.iter_mut().for_each(|fault| fault.interrupted &= pause.is_some());
            spec.pause = pause.map(Box::new);
            Ok(())
        }),
        ("pool", name) => {
            let mut spec = snapshot.pool(name).with_context(|| no_such_pool(snapshot, name))?.clone();
            spec.pause = pause;
            Ok((Key::Pool(pool_object(name)), Change::Pool(spec)))
        }
        _ => {
            let mut spec = snapshot.cluster().cloned().unwrap_or_default();
            spec.pause = pause;
            Ok((Key::Cluster, Change::Cluster(spec)))
        }
    }
}

impl Operator {
    pub async fn new(client: Client) -> Self {
        let (reviews, params) = (Api::<SelfSubjectReview>::all(client.clone()), PostParams::default());
        let review = timed(reviews.create(&params, &SelfSubjectReview::default())).await.ok();
        let name = review.and_then(|review| review.status?.user_info?.username).or_else(|| std::env::var("USER").ok());
        Self { client, name: name.unwrap_or("someone".into()) }
    }

    /// With that node, or with none.
    async fn read(&self, node: Option<&str>) -> anyhow::Result<Reading> {
        if node.is_some() { Reading::with_nodes(&self.client, node).await } else { Reading::open(&self.client).await }
    }

    /// Decides on a fresh read until the write wins. `said` becomes the Event and the output.
    async fn change(
        &self,
        node: Option<&str>,
        (reason, said): (&str, String),
        decide: impl Fn(&Snapshot) -> anyhow::Result<(Key, Change)>,
    ) -> anyhow::Result<()> {
        for _ in 0..TRIES {
            let reading = self.read(node).await?;
            let (key, change) = decide(&reading.snapshot)?;
            let version = reading.snapshot.version_of(&key);
            let Some(object) = reading.write(&Write::plain(key, version, change)).await? else { continue };
            print(&format!("{said}.\n"))?;
            match reading.snapshot.nodes.iter().next() {
                Some((name, node)) => {
                    let (node, node_uid) = (name.clone(), node.value.uid.clone());
                    event::on_node(&self.client, Event { node, node_uid, reason: reason.into(), message: said }).await;
                }
                None => event::publish(&self.client, object, reason.into(), said).await,
            }
            return Ok(());
        }
        bail!("the object keeps changing; try again")
    }

    pub async fn pause(&self, scope: &Scope, duration: Option<Period>, reason: Option<String>) -> anyhow::Result<()> {
        let (now, (kind, name)) = (time::now(), scope.parts());
        let reason = clip(&reason.unwrap_or_default(), 200);
        let pause =
            Pause { by: self.name.clone(), reason, since: Some(now), until: duration.map(|duration| now + duration) };
        let said = ("Paused", describe_pause(kind, name, &pause));
        self.change(scope.node.as_deref(), said, |snapshot| set_pause(snapshot, scope, Some(pause.clone()))).await
    }

    pub async fn resume(&self, scope: &Scope) -> anyhow::Result<()> {
        let (kind, name) = scope.parts();
        let what = if name.is_empty() { "the cluster".into() } else { format!("{kind} {name}") };
        let snapshot = self.read(scope.node.as_deref()).await?.snapshot;
        let (_, change) = set_pause(&snapshot, scope, None)?;
        let unchanged = match &change {
            Change::Health(spec) => snapshot.healths.get(name).is_none_or(|stored| stored.value.spec == *spec),
            _ => snapshot.pauses(time::now()).all(|(of, named, _)| (of, named) != (kind, name)),
        };
        if unchanged {
            print(&format!("Nothing to do: {what} is not paused.\n"))?;
        } else {
            let said = ("Resumed", format!("{} resumed {what}", self.name));
            self.change(scope.node.as_deref(), said, |snapshot| set_pause(snapshot, scope, None)).await?;
        }
        // Whoever resumes expects repairs to go on, so say what still holds them.
        let mut reading = Reading::open(&self.client).await?;
        reading.load::<crate::api::NodeHealth>(None).await?;
        let others = reading.snapshot.pauses(time::now()).take(10);
        print(
            &others
                .map(|(kind, name, pause)| format!("Still in force: {}.\n", describe_pause(kind, name, pause)))
                .collect::<String>(),
        )
    }

    pub async fn unblock(&self, pool: &str) -> anyhow::Result<()> {
        let snapshot = Reading::open(&self.client).await?.snapshot;
        let blocks = &snapshot.pool(pool).with_context(|| no_such_pool(&snapshot, pool))?.blocks;
        ensure!(!blocks.is_empty(), "pool {pool} is not blocked; `nodemend status` shows what its faults wait for");
        for block in blocks {
            let said = (
                "Unblocked",
                format!("{} freed pool {pool} from the failed repair of {}, which stays marked", self.name, block.node),
            );
            let unblock = |spec: &mut NodeHealthSpec| {
                spec.repair
                    .iter_mut()
                    .filter(|repair| repair.id == block.repair)
                    .for_each(|repair| repair.unblocked = true);
                Ok(())
            };
            self.change(Some(&block.node), said, |snapshot| edit_node(snapshot, &block.node, unblock)).await?;
        }
        Ok(())
    }

    pub async fn retry(&self, node: &str) -> anyhow::Result<()> {
        let allow = |spec: &mut NodeHealthSpec| {
            let failed = spec.repair.as_ref().is_some_and(|repair| repair.status.phase == Phase::Failed);
            let limited = spec
                .faults
                .iter()
                .any(|fault| matches!(fault.reason, Some(Reason::Cooldown | Reason::RebootLimitReached)));
            ensure!(
                failed || limited,
                "{node} has no failed repair, and waits for no cooldown or daily limit; see `nodemend explain {node}`"
            );
            spec.retry = true;
            Ok(())
        };
        let said = ("RetryRequested", format!("{} allowed {node} one more repair", self.name));
        self.change(Some(node), said, |snapshot| edit_node(snapshot, node, allow)).await
    }

    pub async fn approve(&self, node: &str) -> anyhow::Result<()> {
        let approve = |spec: &mut NodeHealthSpec| {
            // An approval covers the faults that began before it, and this machine's clock may be behind.
            let youngest = spec.faults.iter().map(|fault| fault.since).max();
            spec.approved_at = Some(
                youngest.with_context(|| format!("{node} has no open fault to approve a reboot for"))?.max(time::now()),
            );
            Ok(())
        };
        let said = ("Approved", format!("{} approved one reboot of {node}", self.name));
        self.change(Some(node), said, |snapshot| edit_node(snapshot, node, approve)).await
    }
}
