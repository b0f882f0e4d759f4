//! The truth about each machine over time, whatever happens to its Node.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::model::fault::{CNI, UNREACHABLE};
use crate::model::time::Period;
use crate::model::{BootId, FaultName, Node, NodeName, PoolName, RepairId, Role, Stage, TAINT, Uid};
use crate::sim::Sim;
use crate::sim::machine::Machine;

/// Since when something has been so without a break.
#[derive(Clone, Copy, Default)]
pub struct Since(pub Option<Timestamp>);

impl Since {
    pub fn set(&mut self, holds: bool, now: Timestamp) {
        self.0 = holds.then(|| self.0.unwrap_or(now));
    }

    pub fn has_lasted(self, period: Period, now: Timestamp) -> bool {
        self.0.is_some_and(|since| since + period <= now)
    }
}

#[derive(Default)]
pub struct History {
    /// When its last reboot repair ended.
    pub last_repair: Option<Timestamp>,
    /// The repairs that deleted a pod or asked for a reboot.
    pub disruptions: BTreeSet<RepairId>,
    /// An operator has allowed one more repair, when the Node showed this boot.
    pub retry: Option<BootId>,
    /// The `NodeHealth` showed that when it was last seen.
    pub retry_is_stored: bool,
    /// The fault of its failed repair, for as long as that fault lasts.
    pub uncured: Option<FaultName>,
    /// By fault: the restarts since the fault began or the machine booted.
    pub restarts: BTreeMap<FaultName, u32>,
    pub ever_restarted: BTreeSet<FaultName>,
    /// When it last became faulty, and since when it had been sound before that.
    pub broke: Option<(Timestamp, Since)>,
    /// When nodemend took it down, while it has not come up again.
    pub taken_down: Option<Timestamp>,
    /// The boot that was ended for the file of `reboot.whenRequired`, while that file has not gone.
    pub rebooted_for_file: Option<BootId>,
    pub has_early_cordon: bool,
    /// Its latest repair, whose evictions may land after it has ended.
    pub repair: RepairId,
    /// The `NodeHealth` that was last seen under its name.
    pub health: Uid,
    /// The boot ID that its Node shows, and since when.
    pub boot: (BootId, Timestamp),

    /// It is up, and has no fault that calls for a reboot.
    pub sound: Since,
    /// It is sound, and no alert says otherwise.
    pub quiet: Since,
    /// It has no alert, and no fault that its agent could report. At most, its Node is not Ready.
    pub unreported: Since,
    pub agent_in_touch: Since,
    pub awaits_approval: Since,
    pub ready: Since,
    pub not_ready: Since,
    pub marked: Since,
    pub unmarked: Since,
    pub fully_marked: Since,
    pub fenced: Since,
    pub lacks_file: Since,
    pub needless_early_cordon: Since,
    pub silenced: Since,
    pub paused: Since,
    /// Since when its Node has been in this pool.
    pub pool: (PoolName, Timestamp),
    pub taken_by_another_tool: Since,
    pub needed_by_the_control_plane: Since,
    pub marks_without_owner: Since,
    pub releasing: Since,
    pub taint_evicts_after_drain: Since,
}

pub fn is_sound(machine: &Machine) -> bool {
    let is_up = !machine.down && !machine.kubelet_is_locked_out;
    is_up && machine.flicker.is_none() && machine.faults.keys().all(|fault| *fault == CNI)
}

pub fn has_agent_in_touch(machine: &Machine) -> bool {
    machine.agent.as_ref().is_some_and(|agent| !agent.cut_off)
}

impl History {
    pub fn update(&mut self, sim: &Sim, name: &NodeName, machine: &Machine) {
        let (now, snapshot) = (sim.now, &sim.store.snapshot);
        let node = snapshot.nodes.get(name).map(|node| &node.value);
        let spec = snapshot.healths.get(name).map(|health| &health.value.spec);
        let stage = super::repair_of(sim, name).map(|repair| &repair.stage);
        let shows = |test: &dyn Fn(&Node) -> bool| node.is_some_and(test);

        if self.sound.0.is_some() && !is_sound(machine) {
            self.broke = Some((now, self.sound));
        }
        // The model's agent keeps its count in memory, where the real one keeps it on the machine.
        if machine.agent.is_none() {
            self.restarts.clear();
        }
        // A probe that passes for all of `verify.stableFor` is believed, and one that flickers may do so by chance.
        self.uncured.take_if(|_| machine.flicker.is_some());
        self.taken_down.take_if(|_| !machine.down);
        if let Some(node) = node.filter(|node| node.boot_id != self.boot.0) {
            self.boot = (node.boot_id.clone(), now);
        }
        self.sound.set(is_sound(machine), now);
        self.quiet.set(
            is_sound(machine) && machine.firing.keys().chain(machine.pending.keys()).all(|fault| *fault == CNI),
            now,
        );
        let mut signs = machine.faults.keys().chain(machine.firing.keys());
        self.unreported
            .set(machine.flicker.is_none() && signs.all(|fault| *fault == CNI || *fault == UNREACHABLE), now);
        self.awaits_approval.set(super::repair_of(sim, name).is_some_and(|it| it.awaited_approval().is_some()), now);
        self.agent_in_touch.set(has_agent_in_touch(machine), now);
        self.ready.set(shows(&|node| node.ready), now);
        self.not_ready.set(shows(&|node| !node.ready), now);
        self.marked.set(shows(&|node| node.marks.has_taint()), now);
        self.unmarked.set(!shows(&|node| node.marks.has_taint() && node.marks.is_cordoned()), now);
        self.fully_marked.set(self.unmarked.0.is_none(), now);
        self.lacks_file.set(machine.required_file.is_none(), now);
        self.rebooted_for_file.take_if(|_| machine.required_file.is_none());
        let has_no_fault = spec.is_none_or(|spec| spec.faults.is_empty() && spec.repair.is_none());
        self.needless_early_cordon.set(has_no_fault && shows(&|node| node.marks.early_cordon), now);
        self.silenced.set(sim.silenced.contains(name), now);
        let pause = spec.and_then(|spec| spec.pause.as_ref());
        self.paused.set(pause.is_some_and(|pause| pause.until.is_none_or(|until| now < until)), now);
        if let Some(node) = node.filter(|node| node.pool != self.pool.0) {
            self.pool = (node.pool.clone(), now);
        }
        self.taken_by_another_tool.set(shows(&|node| node.taken_by.is_some()), now);
        self.needed_by_the_control_plane.set(shows(&|node| is_needed(sim, name, node.role)), now);

        let cordoned_by_us =
            |node: &Node| node.marks.is_cordoned() && !node.marks.early_cordon && !machine.meddling.cordoned_by_hand;
        let has_marks = shows(&|node| node.marks.has_taint() || node.marks.state.is_some() || cordoned_by_us(node));
        self.marks_without_owner.set(has_marks && stage.is_none(), now);
        self.releasing.set(stage == Some(&Stage::Releasing), now);
        let evicts = shows(&|node| node.marks.taints.iter().any(|it| it.key == TAINT && it.effect == "NoExecute"));
        let is_draining = matches!(stage, Some(Stage::Marking { .. } | Stage::Draining { .. }));
        self.taint_evicts_after_drain.set(evicts && !is_draining, now);
    }
}

/// Whether the API or etcd would stop without this node, or a peer is already out.
fn is_needed(sim: &Sim, name: &NodeName, role: Role) -> bool {
    if role == Role::Worker {
        return false;
    }
    let others =
        sim.store.snapshot.nodes.iter().filter(|(other, node)| *other != name && node.value.role != Role::Worker);
    let peers: Vec<_> = others.map(|(_, node)| &node.value).collect();
    let count = |roles: &[Role]| peers.iter().filter(|peer| roles.contains(&peer.role)).count();
    let (etcd, api) = ([Role::Etcd, Role::ControlPlaneAndEtcd], [Role::ControlPlane, Role::ControlPlaneAndEtcd]);
    let breaks_quorum = match (etcd.contains(&role), count(&etcd)) {
        (true, other_members) => other_members < 2,
        (false, 0) => peers.len() < 2,
        (false, _) => false,
    };
    breaks_quorum
        || api.contains(&role) && count(&api) == 0
        || peers.iter().any(|peer| !peer.ready || peer.marks.is_cordoned() || peer.taken_by.is_some())
}
