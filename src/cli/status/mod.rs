//! What an operator is shown. The command line, the page and `/api/v1/status` all render these.

mod fleet;
pub mod page;
mod requests;
mod terminal;

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

pub use self::fleet::Fleet;
use self::requests::{Asked, Request};
use crate::api::{ControllerStatus, IgnoredAlert, NodeRepair, NodeRepairSpec, Pause, Probe, Problem};
use crate::model::text::{count, some_of};
use crate::model::{Attempt, NodeName, PoolName, RepairStatus};
use crate::plan::explain::{self, Fault};
use crate::plan::requests::Queue;
use crate::plan::{Index, Snapshot, checks, pause};
use crate::policy::Policy;

/// How many records are shown, besides the repairs that still hold a node.
pub const RECENT: usize = 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub at: Timestamp,
    /// Reasons to doubt the rest.
    pub warnings: Vec<String>,
    pub breaker_open: bool,
    pub pauses: Vec<Paused>,
    /// Those with something to tell come first.
    pub pools: Vec<Pool>,
    pub faults: Vec<Fault>,
    /// Those that hold a node, and then the newest.
    pub repairs: Vec<Repair>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<Request>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored_alerts: Vec<IgnoredAlert>,
}

#[derive(Serialize)]
pub struct Paused {
    pub scope: &'static str,
    pub name: String,
    #[serde(skip)]
    description: String,
    #[serde(flatten)]
    pub pause: Pause,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    pub name: PoolName,
    /// Not counted for an explanation, which reads one node.
    #[serde(skip_serializing_if = "crate::model::is_default")]
    pub nodes: usize,
    pub restarts: bool,
    pub reboots: bool,
    pub dry_run: bool,
    pub paused: bool,
    pub repairing: Option<NodeName>,
    /// The others, where the pool repairs several at a time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also_repairing: Vec<NodeName>,
    /// Those that are cordoned early or left drained.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cordoned: Vec<NodeName>,
    /// How many of its nodes `reboot.whenRequired` has yet to reboot.
    #[serde(skip_serializing_if = "crate::model::is_default")]
    pub reboots_required: usize,
    pub blocked_by: Vec<NodeName>,
    /// It has had as many failures in a day as are allowed.
    pub limit_reached: bool,
}

#[derive(Serialize)]
pub struct Repair {
    pub name: String,
    #[serde(flatten)]
    pub spec: NodeRepairSpec,
    #[serde(flatten)]
    pub status: RepairStatus,
    /// What happens next, while it holds its node.
    pub next: Option<String>,
}

#[derive(Serialize)]
pub struct Explanation {
    pub at: Timestamp,
    pub warnings: Vec<String>,
    pub node: String,
    /// `None` for a node that is gone.
    pub ready: Option<bool>,
    pub pool: Option<Pool>,
    /// `None` if no agent has reported in this boot.
    pub probes: Option<Vec<Probe>>,
    pub pauses: Vec<Paused>,
    #[serde(rename = "cordonedEarly", skip_serializing_if = "crate::model::is_default")]
    pub cordoned_early: bool,
    pub faults: Vec<Fault>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<Asked>,
    pub repairs: Vec<Repair>,
    /// Whether its text has the lines of the node's logs. Its JSON always has.
    #[serde(skip)]
    pub with_logs: bool,
}

/// With a node, other nodes' problems are left out.
pub fn warnings(
    controller: Option<&ControllerStatus>,
    is_led: Option<bool>,
    snapshot: &Snapshot,
    node: Option<&str>,
) -> Vec<String> {
    let stopped = (is_led == Some(false))
        .then(|| "No controller is running, so this may be out of date; run `nodemend doctor`".into());
    let refused = controller.filter(|controller| !controller.policy_error.is_empty());
    let problems = problems(controller, snapshot).into_iter();
    let relevant = problems.filter(|problem| problem.node.is_empty() || node.is_none_or(|node| problem.node == node));
    stopped
        .into_iter()
        .chain(refused.map(|it| format!("An edit of the policy was refused: {}", it.policy_error)))
        .chain(relevant.map(|problem| problem.message))
        .collect()
}

/// What the controller has said that it cannot do, and the objects that this reader cannot decode either.
pub fn problems(controller: Option<&ControllerStatus>, snapshot: &Snapshot) -> BTreeSet<Problem> {
    let published = controller.into_iter().flat_map(|controller| &controller.problems).cloned();
    published.chain(explain::unreadable_objects(snapshot)).collect()
}

fn pools(policy: &Policy, snapshot: &Snapshot, index: &Index, now: Timestamp) -> Vec<Pool> {
    let pool = |(name, nodes): (&PoolName, usize)| {
        let (policy, spec) = (policy.pool(name), snapshot.pool(name).cloned().unwrap_or_default());
        let allowed = policy.limits.failures_per_pool_per_day;
        let is_out =
            |node: &NodeName| snapshot.nodes.get(node).is_some_and(|node| node.value.marks.is_out_of_service());
        let paused = pause::in_force(snapshot.cluster(), [&spec], [], now).next().is_some();
        Pool {
            name: name.into(),
            nodes,
            restarts: policy.restart.enabled,
            reboots: policy.reboot.enabled,
            dry_run: policy.dry_run,
            paused,
            limit_reached: checks::limit_reached_until(spec.failures.iter().map(|it| it.at), allowed)
                .is_some_and(|end| now < end),
            repairing: spec.slot.map(|slot| slot.node),
            also_repairing: spec.more_slots.into_iter().map(|slot| slot.node).collect(),
            cordoned: spec.cordoned.into_iter().filter(is_out).collect(),
            reboots_required: index.queues.len_in(&Queue::RebootRequired, name),
            blocked_by: spec.blocks.into_iter().map(|block| block.node).collect(),
        }
    };
    let mut pools: Vec<_> = index.pools.iter().map(|(name, nodes)| pool((name, *nodes))).collect();
    pools.sort_by_key(|pool| (pool.blocked_by.is_empty(), !pool.limit_reached, pool.repairing.is_none(), !pool.paused));
    pools
}

fn pauses(snapshot: &Snapshot, now: Timestamp) -> Vec<Paused> {
    let show = |(scope, pause): (pause::Scope, &Pause)| Paused {
        scope: scope.kind(),
        name: scope.name().into(),
        description: scope.describe(pause),
        pause: pause.clone(),
    };
    snapshot.pauses(now).map(show).collect()
}

fn repairs(policy: &Policy, snapshot: &Snapshot, records: Vec<NodeRepair>) -> Vec<Repair> {
    let holding = snapshot.healths.iter().filter_map(|(node, health)| {
        let repair = health.value.spec.repair.as_deref()?;
        let spec = NodeRepairSpec::of_reboot(node, &health.value.spec.node_uid, repair);
        let next = Some(explain::describe_next_step(policy, node, &health.value.spec, repair));
        Some(Repair { name: repair.id.to_string(), spec, status: repair.status.clone(), next })
    });
    let mut repairs: Vec<_> = holding.collect();
    for record in records {
        let name = record.name_any();
        if let Some(status) = record.status.filter(|_| repairs.iter().all(|known| known.name != name)) {
            repairs.push(Repair { name, spec: record.spec, status, next: None });
        }
    }
    repairs.sort_by_key(|repair| (repair.next.is_none(), std::cmp::Reverse(repair.status.started_at)));
    repairs
}

impl Status {
    pub fn new(
        policy: &Policy,
        snapshot: &Snapshot,
        index: &Index,
        records: Vec<NodeRepair>,
        warnings: Vec<String>,
        now: Timestamp,
    ) -> Self {
        let mut repairs = repairs(policy, snapshot, records);
        // The JSON is served with no token, and these have lines of the node's logs and of Jobs' logs.
        for repair in &mut repairs {
            repair.status.evidence.clear();
            repair.status.logs.clear();
        }
        Self {
            at: now,
            warnings,
            breaker_open: snapshot.cluster().is_some_and(|cluster| cluster.breaker.open),
            pauses: pauses(snapshot, now),
            pools: pools(policy, snapshot, index, now),
            faults: explain::faults(policy, snapshot, index, now),
            repairs,
            requests: requests::list(snapshot, now),
            ignored_alerts: Vec::new(),
        }
    }

    /// What concerns the whole cluster, a sentence each.
    fn notices(&self) -> impl Iterator<Item = String> {
        let breaker =
            self.breaker_open.then(|| "The breaker is open: too many nodes look faulty, so no reboot starts".into());
        self.warnings.iter().cloned().chain(breaker).chain(self.pauses.iter().map(Paused::to_string))
    }

    fn summary(&self) -> String {
        let under_way = self.repairs.iter().filter(|repair| repair.status.phase.is_active()).count();
        let nodes = self.pools.iter().map(|pool| pool.nodes).sum();
        let counts =
            [(nodes, "node"), (self.pools.len(), "pool"), (self.faults.len(), "open fault"), (under_way, "repair")];
        let counts = counts.map(|(number, noun)| count(number, noun));
        format!("{} under way", counts.join(", "))
    }
}

impl Explanation {
    /// `snapshot` and `records` hold this node alone.
    pub fn new(
        node: &str,
        policy: &Policy,
        snapshot: &Snapshot,
        records: Vec<NodeRepair>,
        warnings: Vec<String>,
        now: Timestamp,
    ) -> Self {
        let index = &Index::of(snapshot);
        let pool = pools(policy, snapshot, index, now).pop().map(|pool| Pool { nodes: 0, ..pool });
        let mut pauses = pauses(snapshot, now);
        pauses.retain(|pause| pause.scope != "pool" || pool.as_ref().is_some_and(|pool| *pool.name == pause.name));
        Self {
            at: now,
            warnings,
            node: node.into(),
            ready: snapshot.nodes.get(node).map(|node| node.value.ready),
            pool,
            probes: snapshot.report(node).map(|report| report.probes.clone()),
            pauses,
            faults: explain::faults(policy, snapshot, index, now),
            cordoned_early: snapshot.nodes.get(node).is_some_and(|node| node.value.marks.early_cordon),
            requests: requests::of_node(snapshot, node),
            repairs: repairs(policy, snapshot, records),
            with_logs: false,
        }
    }
}

impl std::fmt::Display for Paused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.description)
    }
}

impl Pool {
    fn mode(&self, enabled: bool) -> &'static str {
        match (enabled, self.dry_run) {
            (false, _) => "off",
            (true, true) => "dry run",
            (true, false) => "on",
        }
    }

    fn state(&self) -> String {
        self.states().reduce(|all, one| format!("{all}; {one}")).unwrap_or("free".into())
    }

    fn states(&self) -> impl Iterator<Item = String> {
        let blocked = (!self.blocked_by.is_empty()).then(|| format!("blocked by {}", some_of(&self.blocked_by)));
        let states = [
            blocked,
            self.limit_reached.then(|| "at its daily limit of failures".into()),
            self.repairing
                .as_ref()
                .map(|node| format!("repairing {}", some_of([node].into_iter().chain(&self.also_repairing)))),
            (!self.cordoned.is_empty()).then(|| format!("cordoned: {}", some_of(&self.cordoned))),
            (self.reboots_required > 0).then(|| format!("{} to reboot", count(self.reboots_required, "node"))),
            self.paused.then(|| "paused".into()),
        ];
        states.into_iter().flatten()
    }
}

impl Repair {
    /// As in "Reboot for KubeletProblem".
    fn title(&self) -> String {
        match self.spec.request.as_str() {
            "" => format!("{} for {}", self.spec.action_name(), self.spec.fault),
            request => format!("{} for RepairRequest {request}", self.spec.action_name()),
        }
    }

    /// What is not a step of its timeline, each with a heading.
    fn details(&self) -> impl Iterator<Item = (&'static str, String)> {
        let tried = |attempt: &Attempt| {
            let request = if attempt.request_id.is_empty() {
                String::new()
            } else {
                format!(" (request {})", attempt.request_id)
            };
            ("Tried", format!("{}: {}. {}{request}", attempt.label(), attempt.outcome, attempt.summary()))
        };
        let status = &self.status;
        let pods = (!status.pods.is_empty()).then(|| ("Pods", some_of(&status.pods)));
        let left = status.pods_left.iter().take(10).map(|left| ("Left", format!("{}: {}", left.pod, left.reason)));
        let now = self.next.as_ref().filter(|_| status.phase.is_active()).map(|_| ("Now", status.message.clone()));
        let next = self.next.clone().map(|next| ("Next", next));
        status.attempts.iter().map(tried).chain(pods).chain(left).chain(now).chain(next)
    }
}
