//! Checks the nodes: their pools, and their agents.

use std::collections::BTreeMap;

use super::{note, ok, problem};
use crate::api::{Finding, ProbeState};
use crate::k8s::Reading;
use crate::model::text::{clip, some_of};
use crate::model::{Method, time};
use crate::plan::Index;
use crate::plan::requests::required;

pub fn pools(Reading { policy, snapshot, .. }: &Reading) -> Vec<Finding> {
    let sizes = Index::of(snapshot).pools;
    let unlabelled: Vec<_> =
        snapshot.nodes.iter().filter(|(_, node)| node.value.pool == "default").map(|(name, _)| name).collect();
    let mut findings = vec![if unlabelled.is_empty() {
        ok("pools", format!("every node has a pool: {}", some_of(sizes.keys())))
    } else {
        let message =
            format!("these have no pool label, so they take turns in the pool `default`: {}", some_of(unlabelled));
        note("pools", message, "label them nodemend.io/pool=NAME, or add your label to poolLabels")
    }];
    let is_used = |key| sizes.keys().any(|pool| policy.pool_entry(pool).is_some_and(|(used, _)| used == key));
    for name in policy.pools.keys().filter(|key| !is_used(*key)) {
        let fix = format!("unless it is scaled to zero, correct its name to one of {}", some_of(sizes.keys()));
        findings.push(problem("pools", format!("the policy has settings for pool {name}, which no node is in"), fix));
    }
    for pool in snapshot.pools.values().map(|pool| &pool.value) {
        let Some(first) = pool.blocks.first() else { continue };
        let (name, failed) = (&pool.pool, some_of(pool.blocks.iter().map(|block| &block.node)));
        let message =
            format!("pool {name} is blocked by the failed repair of {failed}, so none of its nodes is rebooted");
        let fix = format!("see `nodemend explain {}`; `nodemend unblock {name}` frees the pool", first.node);
        findings.push(note("pools", message, fix));
    }
    findings
}

pub fn agents(Reading { policy, snapshot, .. }: &Reading) -> Vec<Finding> {
    let (mut missing, mut blind) = (Vec::new(), BTreeMap::<_, (&str, Vec<_>)>::new());
    for (node, report) in snapshot.agents(policy, time::now()) {
        missing.extend(report.is_none().then_some(node));
        // Most nodes lack some component, and no probe can see a node's silence.
        let unknown =
            report.into_iter().flat_map(|report| &report.probes).filter(|probe| probe.state == ProbeState::Unknown);
        for probe in unknown.filter(|probe| {
            !probe.message.starts_with("not installed") && probe.fault != crate::model::fault::UNREACHABLE
        }) {
            blind.entry(&probe.fault).or_insert((&probe.message, Vec::new())).1.push(node);
        }
    }
    let reported = if missing.is_empty() {
        ok("agents", "each has reported since its node booted")
    } else {
        let message = format!("none has reported on {}, so nothing is restarted there", some_of(missing));
        problem("agents", message, "look at the agent's pod on those nodes, or set the chart's agent.enabled")
    };
    let blind = blind.into_iter().map(|(fault, (why, nodes))| {
        note(
            "probes",
            format!("{fault} cannot be told on {}: {why}", some_of(nodes)),
            format!("see faults.{fault}, and \"Probes\" in the agent's docs"),
        )
    });
    [reported].into_iter().chain(blind).collect()
}

/// What the policy would have an agent do, and the agent says that it cannot.
pub fn abilities(Reading { policy, snapshot, .. }: &Reading) -> Vec<Finding> {
    let mut unable = BTreeMap::<String, (&str, Vec<&str>)>::new();
    for (node, report) in snapshot.agents(policy, time::now()) {
        let (Some(report), pool) = (report, policy.pool(&snapshot.nodes[node].value.pool)) else { continue };
        let mut obstacles = Vec::new();
        if pool.restart.enabled {
            obstacles.extend(report.probes.iter().map(|it| (format!("restart for {}", it.fault), &*it.cannot_restart)));
        }
        if pool.reboot.enabled && pool.reboot.methods.contains(&Method::Agent) {
            obstacles.extend(report.abilities.as_ref().map(|it| ("reboot".into(), &*it.cannot_reboot)));
        }
        for (what, why) in obstacles.into_iter().filter(|(_, why)| !why.is_empty() && !pool.dry_run) {
            unable.entry(what).or_insert((why, Vec::new())).1.push(node);
        }
    }
    let finding = |(what, (why, nodes)): (String, (&str, Vec<&str>))| {
        let message = format!("the agent on {} cannot {what}: {}", some_of(nodes), clip(why, 300));
        problem("agents", message, "see \"What the agent can do\" in the agent's docs")
    };
    unable.into_iter().map(finding).collect()
}

/// The nodes on which `reboot.whenRequired` is on, and cannot do its work.
pub fn required_files(Reading { policy, snapshot, .. }: &Reading) -> Vec<Finding> {
    let (mut not_looking, mut outlived) = (Vec::new(), Vec::new());
    for (name, report) in snapshot.agents(policy, time::now()) {
        let node = &snapshot.nodes[name].value;
        let Some(report) = report.filter(|_| policy.pool(&node.pool).reboot.when_required.enabled) else { continue };
        if report.reboot_required.is_none() {
            not_looking.push(name);
        } else if required::has_outlived_its_reboot(node, &snapshot.healths[name].value) {
            outlived.push(name);
        }
    }
    let mut findings = Vec::new();
    if !not_looking.is_empty() {
        let message = format!("the agent on {} does not say whether the file exists", some_of(not_looking));
        findings.push(problem(
            "whenRequired",
            message,
            "upgrade the agent and the CRDs, and check any --config that it has",
        ));
    }
    if !outlived.is_empty() {
        let message = format!("the file outlived a reboot of {}, so it is ignored there", some_of(outlived));
        findings.push(problem("whenRequired", message, "remove it, and keep it under /run, which a reboot empties"));
    }
    findings
}
