//! What must come true once the trouble has stopped: every repair ends, every mark has an owner, every fault a reason.

use super::checks::{has_failed, repair_of};
use super::trouble::FOREIGN;
use crate::api::TAINT;
use crate::model::Hold;
use crate::sim::Sim;

pub fn is_settled(sim: &Sim) -> Result<(), String> {
    let snapshot = &sim.store.snapshot;
    let require =
        |holds: bool, of: &str, otherwise: &str| if holds { Ok(()) } else { Err(format!("{of}: {otherwise}")) };
    require(snapshot.cluster().is_some_and(|cluster| cluster.slots.is_empty()), "cluster", "a slot is still held")?;
    for (name, pool) in &snapshot.pools {
        require(pool.value.slot.is_none(), name, "its slot is still held")?;
        require(pool.value.blocks.iter().all(|block| has_failed(sim, &block.node)), name, "a sound node blocks it")?;
    }
    for (name, record) in &snapshot.records {
        // An agent that never comes back cannot say how its restart ended.
        let reported =
            sim.store.records.iter().any(|(id, spec, _)| id == name && spec.action == crate::model::Action::Restart);
        require(record.value.ended_at.is_some() || reported, name, "the record has no end")?;
    }
    for (name, machine) in &sim.machines {
        let (marks, failed) = (&snapshot.nodes[name].value.marks, has_failed(sim, name));
        require(repair_of(sim, name).is_some() == failed, name, "its repair has not ended")?;
        require(marks.state.as_deref() == failed.then_some("failed"), name, "S12: its label is wrong")?;
        let count = |key: &str| marks.taints.iter().filter(|taint| taint.key == key).count();
        require(
            (count(FOREIGN), count(TAINT)) == (machine.foreign_taints, failed.into()),
            name,
            "its taints are wrong",
        )?;
        let holds = Vec::from_iter(machine.cordoned_by_hand.then_some(Hold::Cordon));
        require(failed || marks.holds.iter().eq(&holds), name, "it is left with a mark, or has lost its cordon")?;
        let spec = snapshot.healths.get(name).map(|health| &health.value.spec);
        let explained = |fault: &String| spec.and_then(|spec| spec.fault(fault)?.reason).is_some();
        require(machine.firing.keys().all(explained), name, "a fault is neither repaired nor explained")?;
    }
    Ok(())
}
