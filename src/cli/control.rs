//! The commands by which a person holds a repair back or lets it go ahead. Each leaves an Event that says who ran it.

use anyhow::{bail, ensure};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;
use kube::{Api, Client};

use super::print;
use crate::api::{NodeHealth, Pause};
use crate::k8s::{NodeObject, Reading, event, timed};
use crate::model::Transition;
use crate::model::text::clip;
use crate::model::time::{self, Period};
use crate::plan::{Change, Event, Snapshot, Write, commands, pause};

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
    fn of_pause(&self) -> pause::Scope<'_> {
        match (&self.pool, &self.node) {
            (Some(pool), _) => pause::Scope::Pool(pool),
            (_, Some(node)) => pause::Scope::Node(node),
            _ => pause::Scope::Cluster,
        }
    }
}

pub struct Operator {
    pub client: Client,
    pub name: String,
}

impl Operator {
    pub async fn new(client: Client) -> Self {
        let (reviews, params) = (Api::<SelfSubjectReview>::all(client.clone()), PostParams::default());
        let review = timed(reviews.create(&params, &SelfSubjectReview::default())).await.ok();
        let name = review.and_then(|review| review.status?.user_info?.username).or_else(|| std::env::var("USER").ok());
        Self { client, name: name.unwrap_or("someone".into()) }
    }

    /// Reads as little as the scope needs, so that a pause is quick in a large cluster.
    async fn read(&self, scope: pause::Scope<'_>) -> anyhow::Result<Reading> {
        if let pause::Scope::Node(node) = scope {
            return Reading::with_nodes(&self.client, Some(node)).await;
        }
        let mut reading = Reading::open(&self.client).await?;
        if matches!(scope, pause::Scope::Pool(pool) if reading.snapshot.pool(pool).is_none()) {
            reading.load::<NodeObject>(None).await?;
        }
        Ok(reading)
    }

    /// Decides on a fresh read until the write wins. `said` becomes the Event and the output.
    async fn change(
        &self,
        scope: pause::Scope<'_>,
        (reason, said): (Transition, String),
        decide: impl Fn(&Snapshot) -> anyhow::Result<Write>,
    ) -> anyhow::Result<()> {
        for _ in 0..TRIES {
            let reading = self.read(scope).await?;
            let Some(object) = reading.write(&decide(&reading.snapshot)?).await? else { continue };
            print(&format!("{said}.\n"))?;
            match reading.snapshot.nodes.iter().next().filter(|_| matches!(scope, pause::Scope::Node(_))) {
                Some((name, node)) => {
                    let (node, node_uid) = (name.clone(), node.value.uid.clone());
                    event::on_node(&self.client, Event { node, node_uid, reason, message: said }).await;
                }
                None => event::publish(&self.client, object, reason, said).await,
            }
            return Ok(());
        }
        bail!("the object keeps changing; try again")
    }

    pub async fn pause(&self, scope: &Scope, duration: Option<Period>, reason: Option<String>) -> anyhow::Result<()> {
        let now = time::now();
        let reason = clip(&reason.unwrap_or_default(), 200);
        let pause =
            Pause { by: self.name.clone(), reason, since: Some(now), until: duration.map(|duration| now + duration) };
        let said = (Transition::Paused, scope.of_pause().describe(&pause));
        let decide = |snapshot: &Snapshot| commands::set_pause(snapshot, scope.of_pause(), Some(pause.clone()));
        self.change(scope.of_pause(), said, decide).await
    }

    pub async fn resume(&self, scope: &Scope) -> anyhow::Result<()> {
        let scope = scope.of_pause();
        let snapshot = self.read(scope).await?.snapshot;
        let unchanged = match &commands::set_pause(&snapshot, scope, None)?.change {
            Change::Health(spec) => snapshot.healths.get(scope.name()).is_none_or(|stored| stored.value.spec == *spec),
            _ => snapshot.pauses(time::now()).all(|(paused, _)| paused != scope),
        };
        if unchanged {
            print(&format!("Nothing to do: {scope} is not paused.\n"))?;
        } else {
            let said = (Transition::Resumed, format!("{} resumed {scope}", self.name));
            self.change(scope, said, |snapshot| commands::set_pause(snapshot, scope, None)).await?;
        }
        // Whoever resumes expects repairs to go on, so say what still holds them.
        let mut reading = Reading::open(&self.client).await?;
        reading.load::<NodeHealth>(None).await?;
        for (scope, pause) in reading.snapshot.pauses(time::now()).take(10) {
            print(&format!("Still in force: {}.\n", scope.describe(pause)))?;
        }
        Ok(())
    }

    pub async fn unblock(&self, pool: &str) -> anyhow::Result<()> {
        let snapshot = Reading::open(&self.client).await?.snapshot;
        let blocks = &commands::find_pool(&snapshot, pool)?.blocks;
        ensure!(!blocks.is_empty(), "pool {pool} is not blocked; `nodemend status` shows what its faults wait for");
        for block in blocks {
            let said =
                format!("{} freed pool {pool} from the failed repair of {}, which stays marked", self.name, block.node);
            let decide = |snapshot: &Snapshot| commands::unblock(snapshot, block);
            self.change(pause::Scope::Node(&block.node), (Transition::Unblocked, said), decide).await?;
        }
        Ok(())
    }

    pub async fn retry(&self, node: &str) -> anyhow::Result<()> {
        let said = (Transition::RetryRequested, format!("{} allowed {node} one more repair", self.name));
        self.change(pause::Scope::Node(node), said, |snapshot| commands::retry(snapshot, node)).await
    }

    pub async fn cancel_node(&self, node: &str) -> anyhow::Result<()> {
        let said = format!(
            "{} took {node} back; any fault that it has is left to them until it ends, or until `nodemend resume --node {node}`",
            self.name
        );
        let decide = |snapshot: &Snapshot| commands::cancel(snapshot, node, &self.name, time::now());
        self.change(pause::Scope::Node(node), (Transition::Cancelled, said), decide).await
    }

    pub async fn approve(&self, node: &str) -> anyhow::Result<()> {
        let scope = pause::Scope::Node(node);
        let step = commands::step_to_approve(&self.read(scope).await?.snapshot, node);
        let said = (Transition::Approved, format!("{} approved one {} of {node}", self.name, step.noun()));
        self.change(scope, said, |snapshot| commands::approve(snapshot, node, step, time::now())).await
    }
}
