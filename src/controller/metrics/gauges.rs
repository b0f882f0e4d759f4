//! The gauges, which are counted from the snapshot at each scrape.

use super::family::Family;
use super::step_label;
use crate::controller::cache::Cache;
use crate::controller::problems;
use crate::model::{FailureKind, Phase};
use crate::plan::pause::Scope;

pub fn write(cache: &Cache, is_leading: bool, page: &mut String) {
    problem_gauge(cache, page);
    marked_gauge(cache, page);
    repair_gauges(cache, page);
    if is_leading && cache.ready() {
        pool_gauges(cache, page);
        cluster_gauges(cache, page);
        node_gauges(cache, page);
    }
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
    let mut by_node = Family::new(["fault", "node", "pool", "reason"]);
    for pool in cache.snapshot.pools.values().map(|pool| &pool.value) {
        blocked.add([&pool.pool], (!pool.blocks.is_empty()).into());
        cache.policy.pool(&pool.pool).faults.keys().for_each(|fault| open.add([fault, &pool.pool], 0));
        for phase in [Phase::Draining, Phase::Rebooting, Phase::Verifying] {
            in_progress.add([phase.into(), &pool.pool], 0);
        }
    }
    for fault in &cache.findings.faults {
        open.add([&fault.fault, &fault.pool], 1);
        if let Some(reason) = fault.wait.as_ref().map(|wait| wait.reason.into()) {
            waiting.add([&fault.pool, reason], 1);
            by_node.add([&fault.fault, &fault.node, &fault.pool, reason], 1);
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

/// Every replica has these, so that a change of leader does not announce the end of each repair.
fn repair_gauges(cache: &Cache, page: &mut String) {
    let mut failed = Family::new(["action", "cause", "fault", "node", "pool"]);
    let mut gauge = Family::new(["action", "fault", "node", "phase", "pool"]);
    for (node, health) in &cache.snapshot.healths {
        let Some(repair) = &health.value.spec.repair else { continue };
        let (step, phase) = match repair.awaited_approval() {
            Some(step) => (step, "AwaitingApproval"),
            None => (repair.action, repair.status.phase.into()),
        };
        gauge.add([step_label(step), &repair.fault, node, phase, &repair.pool], 1);
        // Deleting a failed node deals with it. A repair that fails once its Node has gone is still news.
        let deleted_at = health.value.spec.node_deleted_at;
        let was_deleted_since = deleted_at.is_some() && deleted_at > repair.status.ended_at;
        if repair.failure().is_some() && !was_deleted_since {
            let cause =
                if repair.status.cause.is_empty() { FailureKind::Unknown.into() } else { &*repair.status.cause };
            failed.add([step_label(step), cause, &repair.fault, node, &repair.pool], 1);
        }
    }
    failed.write_gauge(page, "nodemend_node_failed", "1 for each node that a failed repair keeps out of service.");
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
