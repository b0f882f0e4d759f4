//! Which of the reboot methods can work for a node.

use super::NodeView;
use super::draft::Need;
use crate::model::text::clip;
use crate::model::time::Period;
use crate::model::{FaultName, Lookup, LookupError, Method, Target};

/// An unclaimed order is withdrawn long before this. It matters only if the controller is down, so it allows for skew.
pub const ORDER_LIFE: Period = Period::minutes(5);
pub const ASK_CLOUD_EVERY: Period = Period::seconds(5);
/// A lookup that keeps failing is made less and less often, down to this.
const ASK_AT_LEAST_EVERY: Period = Period::minutes(5);

/// What the cloud last said about the node's instance.
pub fn lookup<'a>(node: &NodeView<'a>, method: Method) -> Option<&'a Lookup> {
    let lookup = node.context.snapshot.lookups.get(node.name)?.get(&method)?;
    (lookup.target == Target::of(node.name, node.facts)).then_some(lookup)
}

/// The lookups that have never been made.
pub fn missing_lookups(node: &NodeView) -> Vec<Need> {
    let clouds = node.policy.reboot.methods.iter().filter(|method| method.needs_lookup());
    clouds.filter(|method| lookup(node, **method).is_none()).map(|method| Need::Instance(*method)).collect()
}

/// Whether the method's lookup has failed, and it is time to make it again.
pub fn is_lookup_due(node: &NodeView, method: Method) -> bool {
    lookup(node, method).is_some_and(|lookup| {
        let pause = Period::between(lookup.first_at, lookup.at).clamp(ASK_CLOUD_EVERY, ASK_AT_LEAST_EVERY);
        matches!(lookup.instance, Err(LookupError::Other(_))) && node.due(lookup.at + pause)
    })
}

pub fn lookups_due(node: &NodeView) -> impl Iterator<Item = Need> {
    let methods = node.policy.reboot.methods.iter().copied();
    methods.filter(|method| is_lookup_due(node, *method)).map(Need::Instance)
}

/// Returns the node's instance, if the method uses one and it has been looked up. The error says why the method cannot
/// work.
pub fn usable(node: &NodeView, method: Method, fault: &FaultName) -> Result<String, String> {
    if method == Method::Agent {
        check_agent_would_reboot(node, fault)?;
    }
    match lookup(node, method).map(|lookup| lookup.instance.clone()) {
        Some(Err(LookupError::Hypernode)) => Err("the node is part of a hypernode".into()),
        Some(Err(LookupError::Other(why))) => Err(why),
        Some(Ok(instance)) => Ok(instance),
        None => Ok(String::new()),
    }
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
