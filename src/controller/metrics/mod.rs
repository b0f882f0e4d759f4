//! The controller's metrics. Whatever has a pool or node label is built at each scrape, so no series outlives its subject.

mod family;
mod gauges;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError};

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry, Result, TextEncoder,
};

use self::family::Family;
use super::Context;
use super::cache::Cache;
use crate::api::NodeRepairSpec;
use crate::model::time::Period;
use crate::model::{Action, FaultName, Phase, PoolName, REBOOT_REQUIRED, REQUESTED, RepairStatus, Step, Transition};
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

/// For each pool, by fault, action and outcome: how many repairs have ended.
type Outcomes = BTreeMap<PoolName, BTreeMap<(FaultName, &'static str, Phase), u64>>;
/// By pool and part of a repair: how many were timed, and how many seconds they took in all.
type PoolTimes = BTreeMap<(PoolName, &'static str), (u64, u64)>;
/// The part of a repair from its fault's onset to its success.
const RECOVERY: &str = "recovery";

pub struct Metrics {
    registry: Registry,
    pub config_valid: IntGauge,
    pub planning: Histogram,
    leader: IntGauge,
    alerts: IntCounterVec,
    steps: HistogramVec,
    recovery: HistogramVec,
    outcomes: Mutex<Outcomes>,
    pool_times: Mutex<PoolTimes>,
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
            pool_times: Mutex::default(),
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
    fn outcomes(&self, cache: &Cache) -> MutexGuard<'_, Outcomes> {
        let mut outcomes = self.outcomes.lock().unwrap_or_else(PoisonError::into_inner);
        outcomes.retain(|pool, _| cache.has_pool(pool));
        outcomes
    }

    fn pool_times(&self, cache: &Cache) -> MutexGuard<'_, PoolTimes> {
        let mut times = self.pool_times.lock().unwrap_or_else(PoisonError::into_inner);
        times.retain(|(pool, _), _| cache.has_pool(pool));
        times
    }

    pub fn count_if_ended(&self, cache: &Cache, spec: &NodeRepairSpec, status: &RepairStatus) {
        let Some(ended_at) = status.ended_at else { return };
        let action = action_label(spec);
        let key = (spec.fault.clone(), action, status.phase);
        *self.outcomes(cache).entry(spec.pool.clone()).or_default().entry(key).or_default() += 1;
        let seconds = |from, to| Period::between(from, to).std().as_secs_f64();
        let mut pool_times = self.pool_times(cache);
        let mut observe = |histogram: Histogram, part, seconds: f64| {
            histogram.observe(seconds);
            let (count, sum) = pool_times.entry((spec.pool.clone(), part)).or_default();
            *count += 1;
            *sum += seconds.round() as u64;
        };
        if spec.has_cured(status) {
            let histogram = self.recovery.with_label_values(&[spec.fault.as_str(), action]);
            observe(histogram, RECOVERY, seconds(status.fault_since, ended_at));
        }
        for (step, from, to) in STEPS {
            if let (Some(from), Some(to)) = (status.time_of(&from), status.time_of(&to)) {
                observe(self.steps.with_label_values(&[step]), step, seconds(from, to));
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
        pool_times(metrics, &cache, &mut page);
        gauges::write(&cache, leading, &mut page);
    }
    TextEncoder.encode_utf8(&metrics.registry.gather(), &mut page).map(|()| page)
}

fn outcomes(metrics: &Metrics, cache: &Cache, page: &mut String) {
    let outcomes = metrics.outcomes(cache);
    let pools = BTreeSet::from_iter(cache.snapshot.pools.values().map(|pool| &pool.value.pool));
    let of_each_pool = pools.into_iter().map(|pool| {
        let mut total = possible_outcomes(metrics, pool, cache.policy.pool(pool));
        for ((fault, action, phase), ended) in outcomes.get(pool).into_iter().flatten() {
            total.add([action, fault, outcome_label(*phase), pool], *ended);
        }
        total
    });
    Family::write_counter_in_parts(of_each_pool, page, "nodemend_repairs_total", "Repairs that have ended.");
}

/// Each at zero. The alert on a failure sees the first one only if its series was there before.
fn possible_outcomes<'a>(metrics: &Metrics, pool: &'a PoolName, policy: &'a PoolPolicy) -> Family<'a, 4> {
    let mut total = Family::new(["action", "fault", "outcome", "pool"]);
    for (fault, action) in actions(policy) {
        if action != step_label(Step::Drain) {
            metrics.recovery.with_label_values(&[fault.as_str(), action]);
        }
        let called_off = if action == RESTART { Phase::Skipped } else { Phase::Cancelled };
        for phase in [Phase::Succeeded, Phase::Failed, called_off, Phase::DryRun] {
            total.add([action, fault, outcome_label(phase), pool], 0);
        }
    }
    let on_request = [Step::Reboot].into_iter().chain(Step::BEYOND_REBOOT).filter(|step| policy.allows(*step));
    let for_the_file = policy.reboot.when_required.enabled.then_some((Step::Reboot, &*REBOOT_REQUIRED));
    for (step, fault) in on_request.map(|step| (step, &*REQUESTED)).chain(for_the_file) {
        total.add([step_label(step), fault, outcome_label(Phase::Failed), pool], 0);
    }
    total
}

/// A histogram for each pool would be too many series, so these give only the mean.
fn pool_times(metrics: &Metrics, cache: &Cache, page: &mut String) {
    let times = metrics.pool_times(cache);
    let (mut counts, mut sums) = (Family::new(["part", "pool"]), Family::new(["part", "pool"]));
    for pool in cache.snapshot.pools.values().map(|pool| &pool.value.pool) {
        for part in STEPS.map(|(step, ..)| step).into_iter().chain([RECOVERY]) {
            let (count, sum) = times.get(&(pool.clone(), part)).copied().unwrap_or_default();
            counts.add([part, pool], count);
            sums.add([part, pool], sum);
        }
    }
    counts.write_counter(page, "nodemend_repair_parts_total", "Parts of repairs that were timed.");
    sums.write_counter(page, "nodemend_repair_part_seconds_total", "How long those parts took in all.");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::pool_object;
    use crate::model::Versioned;
    use crate::policy::Policy;

    /// Ends a repair in each of the pools, and returns how many are counted for each.
    fn counts_after(cache: &Cache, pools: &[&str]) -> Vec<(PoolName, u64)> {
        let metrics = Metrics::new().unwrap();
        let ended = RepairStatus { ended_at: Some(Default::default()), ..Default::default() };
        for &pool in pools {
            metrics.count_if_ended(cache, &NodeRepairSpec { pool: pool.into(), ..Default::default() }, &ended);
        }
        metrics.outcomes.into_inner().unwrap().into_iter().map(|(pool, ended)| (pool, ended.values().sum())).collect()
    }

    #[test]
    fn the_counts_of_pools_that_are_gone_do_not_pile_up_without_a_scrape() {
        let mut cache = Cache::new(Policy::built_in());
        let stored = Box::new(Versioned { version: 1, value: Default::default() });
        cache.snapshot.pools.insert(pool_object("stays"), stored);
        assert_eq!(counts_after(&cache, &["stays", "gone", "also-gone", "stays"]), [("stays".into(), 2)]);
    }

    #[test]
    fn a_repair_counts_even_if_it_ends_before_its_pools_object_is_stored() {
        let mut cache = Cache::new(Policy::built_in());
        cache.index.pools.insert("new".into(), 1);
        assert_eq!(counts_after(&cache, &["new", "new"]), [("new".into(), 2)]);
    }
}
