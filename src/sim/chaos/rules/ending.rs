//! What must come true once the trouble has stopped: every repair ends, every mark has an owner, every fault a reason.

use super::{has_failed, repair_of};
use crate::model::{Action, DRAINED, FAILED, FaultName, Hold, TAINT};
use crate::sim::Sim;
use crate::sim::chaos::people::FOREIGN;

fn require(holds: bool, of: &str, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("{of}: {otherwise}")) }
}

pub fn is_settled(sim: &Sim) -> Result<(), String> {
    let snapshot = &sim.store.snapshot;
    require(snapshot.cluster().is_some_and(|cluster| cluster.slots.is_empty()), "cluster", "a slot is still held")?;
    for (name, pool) in &snapshot.pools {
        require(pool.value.slots().next().is_none(), name, "its slot is still held")?;
        require(pool.value.blocks.iter().all(|block| has_failed(sim, &block.node)), name, "a sound node blocks it")?;
    }
    for (name, request) in snapshot.requests.iter().filter(|(_, request)| !request.value.status.phase.has_ended()) {
        let message = &request.value.status.message;
        let waits_for_a_slot = ["is being repaired", "concurrentPerPool", "ClusterBusy", "Unconfirmed"];
        let is_explained = message.contains("is waiting") && !waits_for_a_slot.iter().any(|it| message.contains(it));
        require(is_explained, name, "the request neither ends nor says what it waits for")?;
    }
    for (name, record) in &snapshot.records {
        // An agent that never comes back cannot say how its restart ended.
        let is_restart = sim.store.records.iter().any(|(id, spec, _)| id == name && spec.action == Action::Restart);
        require(record.value.ended_at.is_some() || is_restart, name, "the record has no end")?;
    }
    for (name, _) in sim.machines.iter().filter(|(_, machine)| machine.kept_down) {
        // An order to switch it off may be carried out after its repair has given up, or has been forgotten.
        let records = || sim.store.records.iter().filter(|(_, spec, _)| spec.node == *name);
        let is_told = records().any(|(.., status)| {
            ["may be off", "may still be running", "was deleted"].iter().any(|it| status.message.contains(it))
        });
        require(is_told, name, "the machine is left off, and nobody is told")?;
    }
    for (name, node) in &snapshot.nodes {
        let (machine, marks, failed) = (&sim.machines[name], &node.value.marks, has_failed(sim, name));
        let meddling = &machine.meddling;
        let parked = repair_of(sim, name).filter(|repair| repair.is_parked());
        if let Some(served) = parked.and_then(|repair| repair.request.as_ref()) {
            let mut requests = snapshot.requests.values().map(|request| &request.value);
            require(
                requests.any(|it| it.uid == served.uid && it.cancelled_by.is_none()),
                name,
                "no request keeps it drained",
            )?;
        }
        let is_held = failed || parked.is_some();
        require(repair_of(sim, name).is_some() == is_held, name, "its repair has not ended")?;
        // A failed machine that has registered again is not marked while someone else has it.
        let is_marked = is_held && (marks.has_taint() || !meddling.cordoned_by_hand);
        require(
            marks.state.as_deref() == is_marked.then_some(if failed { FAILED } else { DRAINED }),
            name,
            "its label is wrong",
        )?;
        let count = |key: &str| marks.taints.iter().filter(|taint| taint.key == key).count();
        require(
            (count(FOREIGN), count(TAINT)) == (meddling.foreign_taints, is_marked.into()),
            name,
            "its taints are wrong",
        )?;
        let holds = Vec::from_iter((meddling.cordoned_by_hand || marks.early_cordon).then_some(Hold::Cordon));
        // With its annotations and its `NodeHealth` both gone, nothing says whose the cordon was.
        let cordon_is_unknown =
            meddling.lost_annotations && !meddling.deleted_health.is_empty() && marks.holds.is_empty();
        require(
            is_held || cordon_is_unknown || marks.holds.iter().eq(&holds),
            name,
            "it is left with a mark, or has lost its cordon",
        )?;
        let has_own_values = marks.other_values == machine.registration.marks.other_values;
        require(
            has_own_values || parked.is_some() || meddling.lost_annotations,
            name,
            "an annotation has not got its value back",
        )?;
        let spec = snapshot.healths.get(name).map(|health| &health.value.spec);
        let is_explained = |fault: &FaultName| spec.and_then(|spec| spec.fault(fault)?.reason).is_some();
        require(machine.firing.keys().all(is_explained), name, "a fault is neither repaired nor explained")?;
    }
    Ok(())
}
