//! Chooses a request's nodes, or says why it is refused. The command line asks here too, before it makes a request.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::{Pin, RepairRequestSpec};
use crate::model::text::{clip, count, some_of};
use crate::model::{Node, NodeName, PoolName, Step};
use crate::plan::{Index, Snapshot, checks};
use crate::policy::{Policy, Selector};

/// etcd refuses an object of over 1.5 MiB.
const MOST_BYTES: usize = 1_200_000;

pub struct Choice {
    /// Sorted by name.
    pub targets: Vec<Pin>,
    /// The nodes that the pool or the selector has, and that nodemend never acts on.
    pub left_out: Vec<NodeName>,
}

/// Checks the form of the request. Returns its selector as text, if it has one.
pub fn selector_of(spec: &RepairRequestSpec) -> Result<Option<String>, String> {
    action_of(spec)?;
    match [!spec.nodes.is_empty(), !spec.pool.is_empty(), !spec.selector.is_null()] {
        [false, false, false] => Err("it names no node; set one of nodes, pool and selector".into()),
        [true, false, false] | [false, true, false] => Ok(None),
        [false, false, true] => Selector::try_from(spec.selector.clone()).map(|selector| Some(selector.into())),
        _ => Err("it sets more than one of nodes, pool and selector; keep one".into()),
    }
}

fn action_of(spec: &RepairRequestSpec) -> Result<Step, String> {
    let unknown = |_| {
        format!(
            "this release has no action `{}`; write `drain`, `reboot`, `powerCycle`, `reset` or `replace`",
            clip(&spec.action, 40)
        )
    };
    spec.action.parse().map_err(unknown)
}

/// `selected` are the nodes that the request's selector matches.
pub fn choose_nodes(
    policy: &Policy,
    snapshot: &Snapshot,
    index: &Index,
    spec: &RepairRequestSpec,
    selected: &[NodeName],
) -> Result<Choice, String> {
    let action = action_of(spec)?;
    let mut choice = Choice { targets: Vec::new(), left_out: Vec::new() };
    let mut per_pool = BTreeMap::<&PoolName, usize>::new();
    for (name, node) in named_nodes(snapshot, index, spec, selected)? {
        match check_may_be_requested(policy, node, action) {
            Ok(()) => {
                choice.targets.push(Pin::of(name, node));
                *per_pool.entry(&node.pool).or_default() += 1;
            }
            Err(why) if !spec.nodes.is_empty() => return Err(format!("{name}: {why}")),
            Err(_) => choice.left_out.push(name.clone()),
        }
    }
    if choice.targets.is_empty() {
        let nodes = some_of(&choice.left_out);
        return Err(format!("each of its nodes is excluded, bare metal or in the control plane: {nodes}"));
    }
    for (pool, nodes) in per_pool {
        checks::check_step_allowed(policy, pool, action).map_err(|wait| wait.message)?;
        let limit = policy.pool(pool).limits.cordoned_per_pool.of(index.pools.get(pool).copied().unwrap_or(0));
        if action == Step::Drain && nodes > limit {
            return Err(format!(
                "it would leave {} of pool {pool} drained, and limits.cordonedPerPool allows {limit}; name fewer, or raise that",
                count(nodes, "node")
            ));
        }
    }
    let names = spec.nodes.iter().map(|name| name.len() + 3);
    if choice.targets.iter().map(Pin::size).chain(names).sum::<usize>() > MOST_BYTES {
        return Err("its nodes would not fit in one object; make several requests".into());
    }
    Ok(choice)
}

fn named_nodes<'a>(
    snapshot: &'a Snapshot,
    index: &Index,
    spec: &RepairRequestSpec,
    selected: &[NodeName],
) -> Result<Vec<(&'a NodeName, &'a Node)>, String> {
    let names: BTreeSet<&str> =
        spec.nodes.iter().map(String::as_str).chain(selected.iter().map(NodeName::as_str)).collect();
    let unknown: BTreeSet<_> = spec.nodes.iter().filter(|name| !snapshot.nodes.contains_key(name.as_str())).collect();
    if !unknown.is_empty() {
        return Err(format!("there is no node {}", some_of(unknown.into_iter().map(|name| clip(name, 253)))));
    }
    let all = snapshot.nodes.iter().map(|(name, node)| (name, &node.value));
    let nodes: Vec<_> = all.filter(|(name, node)| names.contains(name.as_str()) || node.pool == *spec.pool).collect();
    match (nodes.is_empty(), spec.pool.is_empty()) {
        (false, _) => Ok(nodes),
        (true, true) => Err("its selector matches no node".into()),
        (true, false) => {
            Err(format!("no node is in pool {}; the pools are {}", clip(&spec.pool, 63), some_of(index.pools.keys())))
        }
    }
}

/// These would hold the node for good, and the request would never end.
fn check_may_be_requested(policy: &Policy, node: &Node, action: Step) -> Result<(), String> {
    checks::check_eligible(node).map_err(|wait| wait.message)?;
    if node.role.is_control_plane() && action.is_rebuild() {
        return Err(format!("a control-plane node is never {}", action.participle()));
    }
    if node.role.is_control_plane() && !policy.limits.control_plane {
        return Err("control-plane nodes are left alone; set limits.controlPlane to true".into());
    }
    Ok(())
}
