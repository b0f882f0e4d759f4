//! Whether the control plane keeps working while one of its nodes reboots.

use super::Question;
use crate::model::{Node, NodeName, Reason};
use crate::plan::draft::Blocked;
use crate::plan::{Key, NodeView};

pub(super) fn can_spare_node(&Question { node, .. }: &Question) -> Result<(), Blocked> {
    if !node.facts.role.is_control_plane() {
        return Ok(());
    }
    check(node).map_err(|message| Blocked::because(Reason::ControlPlane, message))
}

fn check(node: &NodeView) -> Result<(), String> {
    let nodes = node.context.snapshot.nodes.iter().map(|(name, stored)| (name, &stored.value));
    let peers: Vec<_> = nodes.filter(|(name, peer)| peer.role.is_control_plane() && *name != node.name).collect();
    if node.facts.role.serves_api() && !peers.iter().any(|(_, peer)| peer.role.serves_api()) {
        return Err("the only API server's node is never rebooted, so fix it by hand".into());
    }
    if !node.context.policy.limits.control_plane {
        return Err("control-plane nodes are not rebooted; set limits.controlPlane to true".into());
    }
    if let Some(key) = node.context.snapshot.unreadable.keys().find(|key| may_hide_a_peer(key, &peers)) {
        return Err(format!("{key} cannot be read, so the state of the control plane is not known"));
    }
    if let Some((name, _)) = peers.iter().find(|(_, peer)| !peer.ready || is_being_worked_on(peer)) {
        return Err(format!("control-plane node {name} must first be Ready, uncordoned, and left alone by every tool"));
    }
    check_quorum(node, &peers)
}

fn may_hide_a_peer(unreadable: &Key, peers: &[(&NodeName, &Node)]) -> bool {
    match unreadable {
        Key::Node(_) => true,
        Key::Health(name) => peers.iter().any(|(peer, _)| *peer == name),
        Key::Pool(_) | Key::Cluster | Key::Record(_) | Key::Request(_) => false,
    }
}

fn is_being_worked_on(peer: &Node) -> bool {
    peer.marks.any_is_ours() || peer.marks.is_cordoned() || peer.taken_by.is_some()
}

/// Where no node is labelled as an etcd member, every control-plane node is taken for one.
fn check_quorum(node: &NodeView, peers: &[(&NodeName, &Node)]) -> Result<(), String> {
    let labelled = node.facts.role.is_labelled_etcd() || peers.iter().any(|(_, peer)| peer.role.is_labelled_etcd());
    let is_member = |facts: &Node| !labelled || facts.role.is_labelled_etcd();
    if !is_member(node.facts) {
        return Ok(());
    }
    let others: Vec<_> = peers.iter().filter(|(_, peer)| is_member(peer)).collect();
    let members = others.len() + 1;
    // A member can be Ready and yet unable to write, as when its disk is read-only.
    let sound = others.iter().filter(|(name, peer)| !has_serious_fault(node, name, peer)).count();
    if sound > members / 2 {
        return Ok(());
    }
    Err(format!("etcd would lose its quorum, with {sound} of {members} members left and sound; fix the node by hand"))
}

fn has_serious_fault(node: &NodeView, name: &NodeName, peer: &Node) -> bool {
    let policy = node.context.policy.pool(&peer.pool);
    let mut faults = node.context.snapshot.healths.get(name).into_iter().flat_map(|health| &health.value.spec.faults);
    faults.any(|fault| policy.reboot_worthy(&fault.name) && !fault.disputed)
}
