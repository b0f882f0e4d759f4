//! What the snapshot says about one node. Nothing here changes anything.

use jiff::Timestamp;

use super::{Event, Health, PlanContext};
use crate::api::{AgentReport, Alert, Ask, Probe, ProbeState, RestartProgress};
use crate::model::ids::object_name;
use crate::model::time::Period;
use crate::model::{FaultName, Node, NodeName, Pod, PoolName, Repair, RepairId, Transition, Version, Versioned};
use crate::policy::PoolPolicy;
use crate::signals::ledger::Heard;
use crate::signals::observation::Observation;

/// An agent that takes longer to answer counts as absent.
pub const ANSWER_WITHIN: Period = Period::seconds(30);

static NOTHING_HEARD: Heard = Heard::new();

#[derive(Clone, Copy)]
pub struct NodeView<'a> {
    pub context: &'a PlanContext<'a>,
    pub name: &'a NodeName,
    pub facts: &'a Node,
    pub version: Version,
    /// Its `NodeHealth`, as it is stored.
    pub stored: Option<&'a Health>,
    /// The policy of the pool that its repair began in, or else of its present pool.
    pub policy: &'a PoolPolicy,
}

/// The name that the node's next repair will have. It is known ahead, so that slots can be claimed before it starts.
pub fn next_repair(node: &NodeName, health: &Health) -> RepairId {
    object_name(node, [health.uid.as_str(), &health.spec.sequence.to_string()]).into()
}

impl<'a> NodeView<'a> {
    pub fn new(
        context: &'a PlanContext<'a>,
        name: &'a NodeName,
        node: &'a Versioned<Node>,
        stored: Option<&'a Health>,
    ) -> Self {
        let repair = stored.and_then(|health| health.spec.repair.as_deref());
        let policy = context.policy.pool(repair.map_or(&node.value.pool, |repair| &repair.pool));
        Self { context, name, facts: &node.value, version: node.version, stored, policy }
    }

    pub fn now(&self) -> Timestamp {
        self.context.now
    }

    pub fn due(&self, deadline: Timestamp) -> bool {
        self.context.due(deadline)
    }

    pub fn stored_repair(&self) -> Option<&'a Repair> {
        self.stored?.spec.repair.as_deref()
    }

    /// Marks that have lost their repair count too.
    pub fn is_held_by_a_repair(&self) -> bool {
        self.stored_repair().is_some() || self.facts.marks.any_is_ours()
    }

    /// The pool that it counts in: the one that its repair began in, unless that has failed, or else its present pool.
    pub fn pool(&self) -> &'a PoolName {
        self.stored_repair().filter(|repair| repair.failure().is_none()).map_or(&self.facts.pool, |repair| &repair.pool)
    }

    /// A Node that has registered again may have lost the label, which its repair's slot remembers.
    pub fn is_in_the_control_plane(&self) -> bool {
        self.facts.role.is_control_plane()
            || self.context.claims.iter().any(|slot| slot.node == *self.name && slot.control_plane)
    }

    /// How many nodes of its pool may be cordoned early or left drained.
    pub fn cordon_limit(&self) -> usize {
        self.context.policy.pool(self.pool()).limits.cordoned_per_pool.of(self.context.pool_size(self.pool()))
    }

    /// Whether its pool's stored object counts it towards `limits.cordonedPerPool`.
    pub fn has_stored_place(&self) -> bool {
        self.context.snapshot.pool(self.pool()).is_some_and(|pool| pool.cordoned.contains(self.name))
    }

    /// `None` until the node's `NodeHealth` exists.
    pub fn next_repair(&self) -> Option<RepairId> {
        self.stored.map(|health| next_repair(self.name, health))
    }

    /// The node's pods, if they have been read.
    pub fn pods(&self) -> Option<&'a [Pod]> {
        self.context.snapshot.pods.get(self.name).map(Vec::as_slice)
    }

    pub fn event(&self, transition: Transition, message: impl Into<String>) -> Event {
        Event { node: self.name.clone(), node_uid: self.facts.uid.clone(), reason: transition, message: message.into() }
    }

    /// Whether the Node shows a boot other than the one that the repair is to end.
    pub fn has_rebooted(&self, repair: &Repair) -> bool {
        self.facts.boot_id != repair.old_boot && !self.facts.boot_id.is_empty()
    }

    /// What the node's agent last wrote, however long ago.
    pub fn last_report(&self) -> Option<&'a AgentReport> {
        self.stored?.agent.as_ref().filter(|report| report.node_uid == self.facts.uid)
    }

    /// The latest request for a fresh witness.
    pub fn last_ask(&self) -> Option<&'a Ask> {
        self.stored?.spec.ask.as_ref()
    }

    /// The request that the agent has yet to answer.
    pub fn unanswered(&self) -> Option<&'a Ask> {
        let report = self.last_report()?;
        self.last_ask().filter(|ask| ask.nonce != report.nonce)
    }

    /// Whether the agent has answered a request that was made at `floor` or later.
    pub fn has_answered_since(&self, floor: Timestamp) -> bool {
        self.unanswered().is_none() && self.last_ask().is_some_and(|ask| ask.at >= floor)
    }

    /// The agent's report, unless there is no agent or it has stopped answering.
    pub fn agent(&self) -> Option<&'a AgentReport> {
        self.last_report().filter(|_| self.unanswered().is_none_or(|ask| !self.due(ask.since + ANSWER_WITHIN)))
    }

    /// The agent's probes in the node's present boot.
    pub fn probes(&self) -> &'a [Probe] {
        self.agent().filter(|report| report.boot_id == self.facts.boot_id).map_or(&[], |report| &report.probes)
    }

    pub fn probe(&self, fault: &FaultName) -> Option<&'a Probe> {
        self.probes().iter().find(|probe| probe.fault == *fault)
    }

    /// The fault's probe, if it is in that state.
    pub fn probe_in(&self, fault: &FaultName, state: ProbeState) -> Option<&'a Probe> {
        self.probe(fault).filter(|probe| probe.state == state)
    }

    /// The fault whose masked unit is a reason to leave this fault alone. A masked runtime takes the kubelet down with
    /// it, and a reboot would bring back neither.
    pub fn masked_cause(&self, fault: &FaultName) -> Option<&'a FaultName> {
        let masked = self.probes().iter().filter(|probe| probe.restarts == Some(RestartProgress::Masked));
        // The name that stands for a request is not among the policy's faults.
        let may_reboot = || self.policy.reboot_worthy(fault) || !self.policy.faults.contains_key(fault);
        let is_related = |other: &&FaultName| *other == fault || may_reboot() && self.policy.reboot_worthy(other);
        masked.map(|probe| &probe.fault).filter(is_related).min()
    }

    /// Whether the agent's report contradicts the fault. That report may be from an agent that has died since.
    pub fn contradicts(&self, fault: &FaultName) -> bool {
        if self.policy.means_unreachable(fault) {
            return !self.is_shown_silent(fault) || self.agent().is_some();
        }
        self.probe_in(fault, ProbeState::Healthy).is_some()
            && self.policy.fault(fault).is_some_and(|policy| !policy.trust_alerts)
    }

    pub fn heard(&self) -> &'a Heard {
        self.context.snapshot.heard.get(self.name).unwrap_or(&NOTHING_HEARD)
    }

    /// Whether the Node bears out a fault that means that it cannot be reached.
    pub fn is_shown_silent(&self, fault: &FaultName) -> bool {
        !self.facts.ready && self.facts.conditions.iter().any(|it| it.fault == *fault && !it.is_unknown)
    }

    /// What every source says of the node, given these alerts.
    pub fn observations<'s>(&self, alerts: &'s [Alert]) -> impl Iterator<Item = Observation<'s>> + use<'a, 's>
    where
        'a: 's,
    {
        let heard = self.heard();
        let alerts = alerts.iter().map(move |alert| Observation::of_alert(alert, heard));
        let conditions = self.facts.conditions.iter().map(Observation::of_condition);
        alerts.chain(conditions).chain(self.probes().iter().map(Observation::of_probe))
    }

    /// The sources that report the fault, by the alerts that are stored.
    pub fn reports(&self, fault: &FaultName) -> impl Iterator<Item = Observation<'a>> {
        // A time far in the future is from a wrong clock, and would be fresh forever.
        let horizon = self.now() + self.context.policy.alerts.fresh_for;
        let alerts = self.stored.map_or(&[][..], |health| &health.spec.alerts);
        self.observations(alerts)
            .filter(move |it| it.fault == fault && it.is_faulty() && it.observed_at < Some(horizon))
    }

    /// When an alert or a Node condition last vouched for the fault.
    pub fn last_reported(&self, fault: &FaultName) -> Option<Timestamp> {
        self.reports(fault).filter_map(|report| report.observed_at).max()
    }

    /// Before this time, the node's alerts may have been sent and not taken.
    pub fn listening_since(&self) -> Timestamp {
        let snapshot = self.context.snapshot;
        let turned_away = snapshot.turned_away.get(self.name).copied().unwrap_or(Timestamp::MIN);
        snapshot.leading_since.max(snapshot.listening_since).max(turned_away)
    }
}
