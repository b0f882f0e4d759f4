//! What an operator's commands change. Each returns one write, or a message that says why it does not apply.

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;

use super::pause::Scope;
use super::{Change, Key, Snapshot, Write, requests};
use crate::api::{Failure, NodeHealthSpec, Pause, RepairPoolSpec, pool_object};
use crate::model::text::some_of;
use crate::model::{Reason, Stage, Step, Transition};

fn write(snapshot: &Snapshot, key: Key, change: Change) -> Write {
    let version = snapshot.version_of(&key);
    Write::plain(key, version, change)
}

fn edit_node(
    snapshot: &Snapshot,
    name: &str,
    edit: impl FnOnce(&mut NodeHealthSpec) -> anyhow::Result<()>,
) -> anyhow::Result<Write> {
    let node = &snapshot.nodes.get(name).with_context(|| format!("there is no node {name}"))?.value;
    let stored = snapshot.healths.get(name).map(|health| health.value.spec.clone());
    let mut spec = stored.unwrap_or_else(|| NodeHealthSpec::blank(node));
    ensure!(
        spec.node_uid == node.uid,
        "the NodeHealth of {name} is still an earlier Node's; try again once the controller has caught up"
    );
    edit(&mut spec)?;
    Ok(write(snapshot, Key::Health(name.into()), Change::Health(spec)))
}

pub fn find_pool<'a>(snapshot: &'a Snapshot, name: &str) -> anyhow::Result<&'a RepairPoolSpec> {
    ensure!(!snapshot.pools.is_empty(), "there is no pool {name}; the controller has not recorded any pool yet");
    let known = || some_of(snapshot.pools.values().map(|pool| &pool.value.pool));
    snapshot.pool(name).with_context(|| format!("there is no pool {name}; the pools are {}", known()))
}

/// With no pause, a node's faults are also taken back from whoever interrupted their repair.
pub fn set_pause(snapshot: &Snapshot, scope: Scope, pause: Option<Pause>) -> anyhow::Result<Write> {
    match scope {
        Scope::Node(name) => edit_node(snapshot, name, |spec| {
            for fault in &mut spec.faults {
                fault.interrupted &= pause.is_some();
            }
            spec.pause = pause.map(Box::new);
            Ok(())
        }),
        Scope::Pool(name) => {
            // The controller may not have recorded a new pool yet, or may not be running.
            let has_nodes = snapshot.nodes.values().any(|node| node.value.pool == name);
            let spec = match find_pool(snapshot, name) {
                Err(_) if has_nodes => RepairPoolSpec { pool: name.into(), pause, ..RepairPoolSpec::default() },
                found => RepairPoolSpec { pause, ..found?.clone() },
            };
            Ok(write(snapshot, Key::Pool(pool_object(name)), Change::Pool(spec)))
        }
        Scope::Cluster => {
            let mut spec = snapshot.cluster().cloned().unwrap_or_default();
            spec.pause = pause;
            Ok(write(snapshot, Key::Cluster, Change::Cluster(spec)))
        }
    }
}

pub fn unblock(snapshot: &Snapshot, block: &Failure) -> anyhow::Result<Write> {
    edit_node(snapshot, &block.node, |spec| {
        if let Some(repair) = spec.repair.as_mut().filter(|repair| repair.id == block.repair)
            && let Stage::Failed(failure) = &mut repair.stage
        {
            failure.unblocked = true;
        }
        Ok(())
    })
}

pub fn retry(snapshot: &Snapshot, node: &str) -> anyhow::Result<Write> {
    edit_node(snapshot, node, |spec| {
        let failed = spec.repair.as_ref().is_some_and(|repair| repair.failure().is_some());
        let mut reasons = spec.faults.iter().map(|fault| fault.reason).chain(spec.requests.iter().map(|it| it.reason));
        let limited = reasons.any(|reason| matches!(reason, Some(Reason::Cooldown | Reason::RebootLimitReached)));
        ensure!(
            failed || limited,
            "{node} has no failed repair, and waits for no cooldown or daily limit; see `nodemend explain {node}`"
        );
        spec.retry = true;
        if let Some(Stage::Failed(failure)) = spec.repair.as_mut().map(|repair| &mut repair.stage) {
            failure.retry_boot.clone_from(&snapshot.nodes[node].value.boot_id);
        }
        Ok(())
    })
}

/// The step that `nodemend approve` would approve now.
pub fn step_to_approve(snapshot: &Snapshot, node: &str) -> Step {
    let repair = snapshot.healths.get(node).and_then(|health| health.value.spec.repair.as_ref());
    repair.and_then(|repair| repair.awaited_approval()).unwrap_or(Step::Reboot)
}

/// A step beyond the reboot can be approved only while it waits for that, so that the operator can see what it destroys.
pub fn approve(snapshot: &Snapshot, node: &str, step: Step, now: Timestamp) -> anyhow::Result<Write> {
    ensure!(
        step == step_to_approve(snapshot, node),
        "the repair of {node} has just changed; see `nodemend explain {node}`"
    );
    edit_node(snapshot, node, |spec| {
        if let Some(repair) = spec.repair.as_mut().filter(|_| step.is_beyond_reboot()) {
            repair.approved = Some(step);
            return Ok(());
        }
        let youngest = spec.faults.iter().map(|fault| fault.since).max();
        // An older request may be waiting for its window, which an urgent one skips.
        let reboots = requests::of_node(snapshot, node).into_iter().filter(|it| it.action() != Step::Drain);
        let requester = reboots.min_by_key(|it| !it.is_urgent());
        ensure!(
            youngest.is_some() || requester.is_some(),
            "{node} has no open fault to approve a reboot for, and no request"
        );
        // An approval covers the faults that began before it, and the operator's clock may be behind.
        spec.approved_at = youngest.map(|youngest| youngest.max(now));
        if let Some(requester) = requester {
            spec.edit_requests(|requests| requests.approved = requester.approval(&snapshot.nodes[node].value).into());
        }
        Ok(())
    })
}

/// Puts the node back in service. If nothing holds it, this takes it out of every request that has yet to reach it.
pub fn cancel(snapshot: &Snapshot, node: &str, by: &str, now: Timestamp) -> anyhow::Result<Write> {
    edit_node(snapshot, node, |spec| {
        let requesters = requests::of_node(snapshot, node);
        let Some(repair) = spec.repair.as_deref_mut().filter(|repair| repair.stage != Stage::Releasing) else {
            let is_cordoned_early = snapshot.nodes[node].value.marks.early_cordon;
            ensure!(is_cordoned_early || !requesters.is_empty(), "nothing holds {node}, and no request waits for it");
            requesters.iter().for_each(|requester| requests::mark_done(snapshot, spec, &requester.served(), now));
            if is_cordoned_early {
                spec.interrupt_faults();
            }
            return Ok(());
        };
        match repair.stage {
            Stage::Rebooting { .. } | Stage::Operating { .. } | Stage::Verifying { .. } | Stage::BeforeReturn => {
                let step = repair.action.noun();
                bail!("the {step} of {node} has been ordered, and cannot be called back; see `nodemend explain {node}`")
            }
            Stage::Unknown(_) => bail!("a later release began the repair of {node}; use that release"),
            _ => {}
        }
        let was_under_way = repair.status.phase.is_active();
        repair.call_off(now, Transition::Cancelled, &format!("{by} ran `nodemend cancel`"));
        repair.status.revision += 1;
        if was_under_way && repair.may_have_acted() {
            spec.cooldown_from = Some(now);
        }
        // A request that waits for a node which was left drained or has failed goes on once the node is free.
        if was_under_way {
            requesters.iter().for_each(|requester| requests::mark_done(snapshot, spec, &requester.served(), now));
        }
        spec.retry = false;
        spec.interrupt_faults();
        Ok(())
    })
}
