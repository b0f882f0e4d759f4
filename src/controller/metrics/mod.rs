//! The controller's metrics. Whatever has a pool or node label is built at each scrape, so no series outlives its subject.

mod family;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError};

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry, Result, TextEncoder,
};

use self::family::Family;
use super::cache::Cache;
use super::{Context, problems};
use crate::api::NodeRepairSpec;
use crate::model::time::Period;
use crate::model::{Action, FaultName, Phase, PoolName, REBOOT_REQUIRED, REQUESTED, RepairStatus, Step, Transition};
use crate::plan::Snapshot;
use crate::plan::pause::Scope;
use crate::policy::PoolPolicy;

const RESTART: &str = "restart";
const RESULTS: [&str; 6] = ["taken", "ignored", "truncated", "malformed", "unauthorized", "unavailable"];
/// Each timed step, with the entries of a repair's timeline that begin and end it.
const STEPS: [(&str, Transition, Transition); 3] = [
    ("drain", Transition::Marked, Transition::Drained),
    ("reboot", Transition::RebootOrdered, Transition::Rebooted),
    ("verify", Transition::Rebooted, Transition::RepairSucceeded),
];
const BUCKETS: [f64; 11] = [1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 1800.0, 3600.0];

/// Pool, fault, action and outcome.
type Outcomes = BTreeMap<(PoolName, FaultName, &'static str, Phase), u64>;

pub struct Metrics {
    registry: Registry,
    pub config_valid: IntGauge,
    pub planning: Histogram,
    leader: IntGauge,
    alerts: IntCounterVec,
    steps: HistogramVec,
    recovery: HistogramVec,
    outcomes: Mutex<Outcomes>,
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: Result<C>) -> Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone())).map(|()| collector)
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = crate::service::registry()?;
        let histogram = |name, help, labels| {
            add(&registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(BUCKETS.into()), labels))
        };
        let help = "Alerts taken, ignored or truncated, and notifications refused.";
        let metrics = Self {
            config_valid: add(
                &registry,
                IntGauge::new("nodemend_config_valid", "0 while the policy file has a bad edit."),
            )?,
            planning: add(
                &registry,
                Histogram::with_opts(
                    HistogramOpts::new("nodemend_plan_seconds", "How long each planning pass took.")
                        .buckets(vec![0.001, 0.01, 0.1, 1.0]),
                ),
            )?,
            leader: add(&registry, IntGauge::new("nodemend_leader", "1 on the replica that leads."))?,
            alerts: add(&registry, IntCounterVec::new(Opts::new("nodemend_alerts_received_total", help), &["result"]))?,
            steps: histogram("nodemend_repair_step_seconds", "How long each step of a reboot repair took.", &["step"])?,
            recovery: histogram(
                "nodemend_time_to_recovery_seconds",
                "From a fault's onset to its repair's success.",
                &["fault", "action"],
            )?,
            outcomes: Mutex::default(),
            registry,
        };
        metrics.config_valid.set(1);
        RESULTS.into_iter().for_each(|result| metrics.count_alerts(result, 0));
        STEPS.into_iter().for_each(|(step, ..)| drop(metrics.steps.with_label_values(&[step])));
        Ok(metrics)
    }

    pub fn count_alerts(&self, result: &str, count: u64) {
        self.alerts.with_label_values(&[result]).inc_by(count);
    }

    /// Without the pools that are gone. Counting drops them too, as nothing may ever scrape.
    fn outcomes(&self, snapshot: &Snapshot) -> MutexGuard<'_, Outcomes> {
        let mut outcomes = self.outcomes.lock().unwrap_or_else(PoisonError::into_inner);
        outcomes.retain(|(pool, ..), _| snapshot.pool(pool).is_some());
        outcomes
    }

    pub fn count_if_ended(&self, snapshot: &Snapshot, spec: &NodeRepairSpec, status: &RepairStatus) {
        let Some(ended_at) = status.ended_at else { return };
        let action = action_label(spec);
        let key = (spec.pool.clone(), spec.fault.clone(), action, status.phase);
        *self.outcomes(snapshot).entry(key).or_default() += 1;
        let seconds = |from, to| Period::between(from, to).std().as_secs_f64();
        // A node that is left drained has not recovered, and one that was only asked for had nothing to recover from.
        let is_by_fault = ![&*REQUESTED, &*REBOOT_REQUIRED].contains(&&spec.fault);
        if status.phase == Phase::Succeeded && spec.step() != Step::Drain && is_by_fault {
            self.recovery
                .with_label_values(&[spec.fault.as_str(), action])
                .observe(seconds(status.fault_since, ended_at));
        }
        for (step, from, to) in STEPS {
            if let (Some(from), Some(to)) = (status.time_of(&from), status.time_of(&to)) {
                self.steps.with_label_values(&[step]).observe(seconds(from, to));
            }
        }
    }
}

fn action_label(spec: &NodeRepairSpec) -> &'static str {
    match spec.action {
        Action::Restart => RESTART,
        Action::Reboot => step_label(spec.step()),
    }
}

fn step_label(step: Step) -> &'static str {
    match step {
        Step::Reboot => "reboot",
        Step::PowerCycle => "power_cycle",
        Step::Reset => "reset",
        Step::Replace => "replace",
        Step::Drain => "drain",
    }
}

/// The actions that the policy has for each enabled fault.
fn actions(policy: &PoolPolicy) -> impl Iterator<Item = (&FaultName, &'static str)> {
    policy.faults.iter().filter(|(_, fault)| fault.enabled).flat_map(|(name, fault)| {
        let restart = fault.restart_after.0.map(|_| RESTART);
        let has_series =
            |step: &Step| fault.reboot_after.0.is_some() && (*step == Step::Reboot || policy.allows(*step));
        let steps = fault.steps.iter().copied().filter(has_series).map(step_label);
        restart.into_iter().chain(steps).map(move |action| (name, action))
    })
}

fn outcome_label(phase: Phase) -> &'static str {
    match phase {
        Phase::Succeeded => "succeeded",
        Phase::Failed => "failed",
        Phase::Cancelled => "cancelled",
        Phase::Skipped => "skipped",
        Phase::DryRun => "dry_run",
        Phase::Draining | Phase::Rebooting | Phase::Verifying => "unfinished",
    }
}

pub fn render(context: &Context) -> Result<String> {
    let (metrics, leading, mut page) = (&context.metrics, context.leading.load(Ordering::Relaxed), String::new());
    metrics.leader.set(leading.into());
    {
        let cache = context.cache();
        outcomes(metrics, &cache, &mut page);
        problem_gauge(&cache, &mut page);
        marked_gauge(&cache, &mut page);
        if leading && cache.ready() {
            pool_gauges(&cache, &mut page);
            cluster_gauges(&cache, &mut page);
            node_gauges(&cache, &mut page);
            repair_gauge(&cache, &mut page);
        }
    }
    TextEncoder.encode_utf8(&metrics.registry.gather(), &mut page).map(|()| page)
}

fn outcomes(metrics: &Metrics, cache: &Cache, page: &mut String) {
    let outcomes = metrics.outcomes(&cache.snapshot);
    let mut total = Family::new(["action", "fault", "outcome", "pool"]);
    for pool in cache.snapshot.pools.values().map(|pool| &pool.value.pool) {
        for (fault, action) in actions(cache.policy.pool(pool)) {
            if action != step_label(Step::Drain) {
                metrics.recovery.with_label_values(&[fault.as_str(), action]);
            }
            let called_off = if action == RESTART { Phase::Skipped } else { Phase::Cancelled };
            for phase in [Phase::Succeeded, Phase::Failed, called_off, Phase::DryRun] {
                total.add([action, fault, outcome_label(phase), pool], 0);
            }
        }
        // The alert on a failure sees the first one only if its series was there before.
        let policy = cache.policy.pool(pool);
        let on_request = [Step::Reboot].into_iter().chain(Step::BEYOND_REBOOT).filter(|step| policy.allows(*step));
        let for_the_file = policy.reboot.when_required.enabled.then_some((Step::Reboot, &*REBOOT_REQUIRED));
        for (step, fault) in on_request.map(|step| (step, &*REQUESTED)).chain(for_the_file) {
            total.add([step_label(step), fault, outcome_label(Phase::Failed), pool], 0);
        }
    }
    for ((pool, fault, action, phase), ended) in &*outcomes {
        total.add([action, fault, outcome_label(*phase), pool], *ended);
    }
    total.write_counter(page, "nodemend_repairs_total", "Repairs that have ended.");
}

/// Every replica has this one, as a replica that has problems may be unable to lead.
fn problem_gauge(cache: &Cache, page: &mut String) {
    let (found, mut gauge) = (cache.problems(), Family::new(["kind"]));
    problems::KINDS.into_iter().for_each(|kind| gauge.add([kind], 0));
    found.iter().for_each(|problem| gauge.add([&problem.kind], 1));
    gauge.write_gauge(page, "nodemend_problems", "What the controller cannot read or do.");
}

/// Every replica has this one too, so that a marked node shows while none leads.
fn marked_gauge(cache: &Cache, page: &mut String) {
    let mut marked = Family::new(["pool"]);
    cache.snapshot.pools.values().for_each(|pool| marked.add([&pool.value.pool], 0));
    for node in cache.snapshot.nodes.values().filter(|node| node.value.marks.any_is_ours()) {
        marked.add([&node.value.pool], 1);
    }
    marked.write_gauge(
        page,
        "nodemend_nodes_marked",
        "Nodes that carry nodemend's marks, whatever their repair's state.",
    );
}

fn pool_gauges(cache: &Cache, page: &mut String) {
    let (mut open, mut waiting) = (Family::new(["fault", "pool"]), Family::new(["pool", "reason"]));
    let (mut in_progress, mut blocked) = (Family::new(["phase", "pool"]), Family::new(["pool"]));
    let mut by_node = Family::new(["fault", "node", "reason"]);
    for pool in cache.snapshot.pools.values().map(|pool| &pool.value) {
        blocked.add([&pool.pool], (!pool.blocks.is_empty()).into());
        cache.policy.pool(&pool.pool).faults.keys().for_each(|fault| open.add([fault, &pool.pool], 0));
        for phase in [Phase::Draining, Phase::Rebooting, Phase::Verifying] {
            in_progress.add([phase.into(), &pool.pool], 0);
        }
    }
    for fault in &cache.faults {
        open.add([&fault.fault, &fault.pool], 1);
        if let Some(reason) = fault.wait.as_ref().map(|wait| wait.reason.into()) {
            waiting.add([&fault.pool, reason], 1);
            by_node.add([&fault.fault, &fault.node, reason], 1);
        }
    }
    let repairs = cache.snapshot.healths.values().flat_map(|health| &health.value.spec.repair);
    for repair in repairs.filter(|repair| repair.status.phase.is_active() && repair.awaited_approval().is_none()) {
        in_progress.add([repair.status.phase.into(), &repair.pool], 1);
    }
    open.write_gauge(page, "nodemend_faults_open", "Open faults.");
    waiting.write_gauge(page, "nodemend_faults_waiting", "Open faults that are not being acted on.");
    by_node.write_gauge(page, "nodemend_node_waiting", "1 for each fault that waits.");
    in_progress.write_gauge(
        page,
        "nodemend_repairs_in_progress",
        "Repairs under way, other than restarts and those that wait for an approval.",
    );
    blocked.write_gauge(page, "nodemend_pool_blocked", "1 while a failed repair blocks the pool.");
}

fn node_gauges(cache: &Cache, page: &mut String) {
    let (mut required, mut cordoned) = (Family::new(["pool"]), Family::new(["pool"]));
    for pool in cache.snapshot.pools.values().map(|pool| &pool.value.pool) {
        required.add([pool], 0);
        cordoned.add([pool], 0);
    }
    for (name, node) in cache.snapshot.nodes.iter().map(|(name, node)| (name, &node.value)) {
        let has_file = cache.snapshot.report(name).is_some_and(|report| report.reboot_required == Some(true));
        required.add([&node.pool], has_file.into());
        cordoned.add([&node.pool], node.marks.is_out_of_service().into());
    }
    required.write_gauge(page, "nodemend_nodes_reboot_required", "Nodes that have the file of reboot.whenRequired.");
    cordoned.write_gauge(page, "nodemend_nodes_cordoned", "Nodes that are cordoned early or left drained.");
}

fn repair_gauge(cache: &Cache, page: &mut String) {
    let mut gauge = Family::new(["action", "fault", "node", "phase", "pool"]);
    for (node, health) in &cache.snapshot.healths {
        let Some(repair) = &health.value.spec.repair else { continue };
        let (step, phase) = match repair.awaited_approval() {
            Some(step) => (step, "AwaitingApproval"),
            None => (repair.action, repair.status.phase.into()),
        };
        gauge.add([step_label(step), &repair.fault, node, phase, &repair.pool], 1);
    }
    gauge.write_gauge(page, "nodemend_node_repair", "1 for each node that a repair holds.");
}

fn cluster_gauges(cache: &Cache, page: &mut String) {
    let (snapshot, now) = (&cache.snapshot, crate::model::time::now());
    let (mut breaker, mut pauses, mut agents) = (Family::new([]), Family::new(["scope"]), Family::new(["state"]));
    breaker.add([], snapshot.cluster().is_some_and(|cluster| cluster.breaker.open).into());
    Scope::KINDS.into_iter().for_each(|scope| pauses.add([scope], 0));
    snapshot.pauses(now).for_each(|(scope, _)| pauses.add([scope.kind()], 1));
    ["reporting", "missing"].into_iter().for_each(|state| agents.add([state], 0));
    for (_, report) in snapshot.agents(&cache.policy, now) {
        agents.add([if report.is_some() { "reporting" } else { "missing" }], 1);
    }
    breaker.write_gauge(page, "nodemend_breaker_open", "1 while too many nodes look faulty.");
    pauses.write_gauge(page, "nodemend_pauses", "Pauses in force.");
    agents.write_gauge(page, "nodemend_agents", "Nodes that should have an agent, by whether it has reported.");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::pool_object;
    use crate::model::Versioned;

    #[test]
    fn the_counts_of_pools_that_are_gone_do_not_pile_up_without_a_scrape() {
        let (metrics, mut snapshot) = (Metrics::new().unwrap(), Snapshot::default());
        snapshot.pools.insert(pool_object("stays"), Box::new(Versioned { version: 1, value: Default::default() }));
        let ended = RepairStatus { ended_at: Some(Default::default()), ..Default::default() };
        for pool in ["stays", "gone", "also-gone", "stays"] {
            metrics.count_if_ended(&snapshot, &NodeRepairSpec { pool: pool.into(), ..Default::default() }, &ended);
        }
        let outcomes = metrics.outcomes.into_inner().unwrap();
        assert_eq!(outcomes.iter().map(|((pool, ..), ended)| (&**pool, *ended)).collect::<Vec<_>>(), [("stays", 2)]);
    }
}
