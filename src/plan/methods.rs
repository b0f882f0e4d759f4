//! Which of a step's methods can work for a node.

use jiff::Timestamp;

use super::NodeView;
use super::draft::Need;
use crate::model::text::clip;
use crate::model::time::Period;
use crate::model::{FaultName, Lookup, LookupError, Method, Step, Target};

/// An unclaimed order is withdrawn long before this. It matters only if the controller is down, so it allows for skew.
pub const ORDER_LIFE: Period = Period::minutes(5);
pub const ASK_CLOUD_EVERY: Period = Period::seconds(5);
/// A lookup that keeps failing is made less and less often, down to this.
const ASK_AT_LEAST_EVERY: Period = Period::minutes(5);

/// What the method's provider last said about the node's machine.
pub fn lookup<'a>(node: &NodeView<'a>, step: Step, method: Method) -> Option<&'a Lookup> {
    let lookup = node.context.snapshot.lookups.get(node.name)?.get(&(step, method))?;
    (lookup.target == Target::of(node.name, node.facts, step)).then_some(lookup)
}

/// The lookups that have not been made since `floor`.
pub fn missing_lookups(node: &NodeView, step: Step, floor: Timestamp) -> Vec<Need> {
    let clouds = node.policy.step(step).methods.iter().copied().filter(|method| method.needs_lookup());
    let missing = clouds.filter(|method| lookup(node, step, *method).is_none_or(|lookup| lookup.at < floor));
    missing.map(|method| Need::Instance(step, method)).collect()
}

/// Whether the method's lookup has failed, and it is time to make it again.
pub fn is_lookup_due(node: &NodeView, step: Step, method: Method) -> bool {
    lookup(node, step, method).is_some_and(|lookup| {
        let pause = Period::between(lookup.first_at, lookup.at).clamp(ASK_CLOUD_EVERY, ASK_AT_LEAST_EVERY);
        matches!(lookup.instance, Err(LookupError::Other(_) | LookupError::Impossible(_)))
            && node.due(lookup.at + pause)
    })
}

pub fn lookups_due(node: &NodeView, step: Step) -> impl Iterator<Item = Need> {
    let methods = node.policy.step(step).methods.iter().copied();
    let due = methods.filter(move |method| is_lookup_due(node, step, *method));
    due.map(move |method| Need::Instance(step, method))
}

/// Returns the node's instance, if the method uses one and it has been looked up. The error says why the method cannot
/// work.
pub fn usable(node: &NodeView, step: Step, method: Method, fault: &FaultName) -> Result<String, String> {
    if method == Method::Agent {
        check_agent_would_reboot(node, fault)?;
    }
    match lookup(node, step, method).map(|lookup| lookup.instance.clone()) {
        Some(Err(LookupError::Hypernode)) => Err("the node is part of a hypernode".into()),
        Some(Err(LookupError::Other(why) | LookupError::Impossible(why))) => Err(why),
        Some(Ok(instance)) => Ok(instance),
        None => Ok(String::new()),
    }
}

/// Whether every method has said that it can never take the step. A wrong key or a provider's error is not that.
pub fn is_impossible(node: &NodeView, step: Step) -> bool {
    let says_so = |method: &Method| {
        lookup(node, step, *method).is_some_and(|it| matches!(it.instance, Err(LookupError::Impossible(_))))
    };
    node.policy.step(step).methods.iter().all(says_so)
}

/// The step that a fault's repair begins with. A machine that only its agent could reboot, and whose agent is gone, goes
/// straight to a power cycle. It never goes straight to a step that destroys data.
pub fn first_step(node: &NodeView, fault: &FaultName) -> Step {
    let mut steps = node.policy.steps_of(fault);
    let (first, second) = (steps.next().unwrap_or(Step::Reboot), steps.next());
    let cannot_be_rebooted = || {
        node.policy.reboot.methods == [Method::Agent]
            && (node.agent().is_none() || node.policy.means_unreachable(fault))
    };
    if second == Some(Step::PowerCycle) && cannot_be_rebooted() { Step::PowerCycle } else { first }
}

fn check_agent_would_reboot(node: &NodeView, fault: &FaultName) -> Result<(), String> {
    if node.policy.means_unreachable(fault) {
        return Err("a silent node is rebooted only from outside".into());
    }
    let report = node.agent().ok_or("no agent answers on the node")?;
    if let Some(abilities) = report.abilities.as_ref().filter(|abilities| !abilities.cannot_reboot.is_empty()) {
        return Err(format!("the agent would refuse, as {}", clip(&abilities.cannot_reboot, 200)));
    }
    if report.written_at.is_some_and(|at| !node.due(at - ORDER_LIFE.half())) {
        return Err("the node's clock is minutes ahead, so its agent would take an order for an old one".into());
    }
    Ok(())
}
