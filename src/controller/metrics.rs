//! The controller's metrics. Whatever has a pool or node label is built at each scrape, so no series outlives its subject.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, PoisonError};

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result, TextEncoder,
};

use super::Shared;
use super::cache::Cache;
use crate::api::{Action, NodeRepairSpec, Phase, RepairStatus};
use crate::config::PoolPolicy;
use crate::period::Period;

const RESULTS: [&str; 6] = ["taken", "ignored", "truncated", "malformed", "unauthorized", "unavailable"];
/// Each timed step, with the entries of a repair's timeline that begin and end it.
const STEPS: [(&str, &str, &str); 3] = [
    ("drain", "Marked", "Drained"),
    ("reboot", "RebootOrdered", "Rebooted"),
    ("verify", "Rebooted", "RepairSucceeded"),
];
const BUCKETS: [f64; 11] = [1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 1800.0, 3600.0];

/// Pool, fault, action and outcome.
type Outcomes = BTreeMap<(String, String, Action, Phase), u64>;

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

    pub fn count_if_ended(&self, spec: &NodeRepairSpec, status: &RepairStatus) {
        let Some(ended_at) = status.ended_at else { return };
        let key = (spec.pool.clone(), spec.fault.clone(), spec.action, status.phase);
        *self.outcomes.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default() += 1;
        let seconds = |from, to| Period::between(from, to).std().as_secs_f64();
        if status.phase == Phase::Succeeded {
            self.recovery
                .with_label_values(&[&spec.fault, action_label(spec.action)])
                .observe(seconds(status.fault_since, ended_at));
        }
        let time_of = |name| status.steps.iter().find(|step| step.name == name).map(|step| step.at);
        for (step, from, to) in STEPS {
            if let (Some(from), Some(to)) = (time_of(from), time_of(to)) {
                self.steps.with_label_values(&[step]).observe(seconds(from, to));
            }
        }
    }
}

fn action_label(action: Action) -> &'static str {
    if action == Action::Restart { "restart" } else { "reboot" }
}

/// The actions that the policy has for each enabled fault.
fn actions(policy: &PoolPolicy) -> impl Iterator<Item = (&String, Action)> {
    policy.faults.iter().filter(|(_, fault)| fault.enabled).flat_map(|(name, fault)| {
        let restart = fault.restart_after.0.map(|_| (name, Action::Restart));
        restart.into_iter().chain(fault.reboot_after.0.map(|_| (name, Action::Reboot)))
    })
}

pub fn render(shared: &Shared) -> Result<String> {
    let (metrics, leading) = (&shared.metrics, shared.leading.load(Ordering::Relaxed));
    metrics.leader.set(leading.into());
    let scrape = Registry::new();
    {
        let cache = shared.cache();
        outcomes(metrics, &cache, &scrape)?;
        if leading && cache.ready() {
            cluster_gauges(&cache, &scrape)?;
        }
    }
    let mut text = String::new();
    [&metrics.registry, &scrape]
        .into_iter()
        .try_for_each(|registry| TextEncoder.encode_utf8(&registry.gather(), &mut text))?;
    Ok(text)
}

fn outcomes(metrics: &Metrics, cache: &Cache, scrape: &Registry) -> Result<()> {
    let opts = Opts::new("nodemend_repairs_total", "Repairs that have ended.");
    let total = add(scrape, IntCounterVec::new(opts, &["pool", "fault", "action", "outcome"]))?;
    let count = |pool: &str, fault: &str, action, phase: Phase, count| {
        let outcome = if phase == Phase::DryRun { "dry_run".into() } else { phase.to_string().to_lowercase() };
        total.with_label_values(&[pool, fault, action_label(action), &outcome]).inc_by(count);
    };
    for pool in cache.world.pools.values().map(|pool| &pool.value.pool) {
        for (fault, action) in actions(cache.policy.pool(pool)) {
            metrics.recovery.with_label_values(&[fault, action_label(action)]);
            let called_off = if action == Action::Restart { Phase::Skipped } else { Phase::Cancelled };
            for phase in [Phase::Succeeded, Phase::Failed, called_off, Phase::DryRun] {
                count(pool, fault, action, phase, 0);
            }
        }
    }
    let mut outcomes = metrics.outcomes.lock().unwrap_or_else(PoisonError::into_inner);
    outcomes.retain(|(pool, ..), _| cache.world.pool(pool).is_some());
    outcomes.iter().for_each(|((pool, fault, action, phase), ended)| count(pool, fault, *action, *phase, *ended));
    Ok(())
}

fn cluster_gauges(cache: &Cache, scrape: &Registry) -> Result<()> {
    let gauge = |name, help, labels| add(scrape, IntGaugeVec::new(Opts::new(name, help), labels));
    let open = gauge("nodemend_faults_open", "Open faults.", &["pool", "fault"])?;
    let waiting = gauge("nodemend_faults_waiting", "Open faults that are not being acted on.", &["pool", "reason"])?;
    let by_node = gauge("nodemend_node_waiting", "1 for each fault that waits.", &["node", "fault", "reason"])?;
    let in_progress = gauge("nodemend_repairs_in_progress", "Reboot repairs under way.", &["pool", "phase"])?;
    let blocked = gauge("nodemend_pool_blocked", "1 while a failed repair blocks the pool.", &["pool"])?;
    let breaker = add(scrape, IntGauge::new("nodemend_breaker_open", "1 while too many nodes look faulty."))?;
    let pauses = gauge("nodemend_pauses", "Pauses in force.", &["scope"])?;
    let agents = gauge("nodemend_agents", "Nodes that should have an agent, by whether it has reported.", &["state"])?;

    let (world, now) = (&cache.world, crate::period::now());
    for scope in ["cluster", "pool", "node"] {
        pauses.with_label_values(&[scope]).set(world.pauses(now).filter(|(of, ..)| *of == scope).count() as i64);
    }
    let [reporting, missing] = ["reporting", "missing"].map(|state| agents.with_label_values(&[state]));
    world
        .agents(&cache.policy, now)
        .for_each(|(_, report)| if report.is_some() { reporting.inc() } else { missing.inc() });
    breaker.set(cache.world.cluster().is_some_and(|cluster| cluster.breaker.open).into());
    for pool in cache.world.pools.values().map(|pool| &pool.value) {
        blocked.with_label_values(&[&pool.pool]).set((!pool.blocks.is_empty()).into());
        for fault in cache.policy.pool(&pool.pool).faults.keys() {
            open.with_label_values(&[&pool.pool, fault]);
        }
        for phase in [Phase::Draining, Phase::Rebooting, Phase::Verifying] {
            in_progress.with_label_values(&[&pool.pool, &phase.to_string()]);
        }
    }
    for fault in &cache.faults {
        open.with_label_values(&[&fault.pool, &fault.fault]).inc();
        if let Some(reason) = fault.wait.as_ref().map(|wait| wait.reason.to_string()) {
            waiting.with_label_values(&[&fault.pool, &reason]).inc();
            by_node.with_label_values(&[&fault.node, &fault.fault, &reason]).set(1);
        }
    }
    let repairs = cache.world.healths.values().flat_map(|health| &health.value.spec.repair);
    for repair in repairs.filter(|repair| repair.status.phase.is_active()) {
        in_progress.with_label_values(&[&repair.pool, &repair.status.phase.to_string()]).inc();
    }
    Ok(())
}
