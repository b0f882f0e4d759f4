//! When the control plane can spare one of its nodes.

use super::*;
use crate::model::fault::READONLY;

#[test]
fn a_control_plane_node_needs_three_members_and_peers_that_nobody_is_working_on() {
    let cases: [(&[&str], Edit, usize); 7] = [
        (&["a1", "b1", "b2"], |_| {}, 1),
        (&["a1", "b1", "b2"], |bench| bench.fire("b1", fault::KUBE_PROXY), 1),
        (&["a1", "b1"], |_| {}, 0),
        (&["a1", "b1", "b2"], |bench| bench.node("b1").marks.holds = [Hold::Cordon].into(), 0),
        (&["a1", "b1", "b2"], |bench| bench.node("b1").taken_by = Some("kured".into()), 0),
        (&["a1", "b1", "b2"], |bench| bench.fire("b1", READONLY), 0),
        (&["a1", "a2", "a3", "b1", "b2"], |bench| bench.fire("b1", READONLY), 1),
    ];
    for (index, (members, edit, reboots)) in cases.into_iter().enumerate() {
        let mut bench = readonly("limits: {controlPlane: true}");
        bench.make_control_plane(members);
        edit(&mut bench);
        assert_eq!(bench.until(600).reboots.len(), reboots, "case {index}");
    }
}

#[test]
fn only_the_nodes_that_are_labelled_etcd_count_for_its_quorum_and_one_api_server_must_remain() {
    use Role::*;
    let cases: [(&[Role], usize); 6] = [
        (&[ControlPlaneAndEtcd, ControlPlane, ControlPlane], 0),
        (&[Etcd, Etcd, ControlPlane, ControlPlane], 0),
        (&[Etcd, Etcd, Etcd, ControlPlane], 1),
        (&[ControlPlane, ControlPlane, Etcd], 1),
        (&[ControlPlane, Etcd, Etcd, Etcd], 0),
        (&[ControlPlaneAndEtcd, ControlPlaneAndEtcd, Etcd], 1),
    ];
    for (roles, reboots) in cases {
        let mut bench = readonly("limits: {controlPlane: true}");
        ["a1", "a2", "a3", "b1"].iter().zip(roles).for_each(|(node, role)| bench.node(node).role = *role);
        assert_eq!(bench.until(600).reboots.len(), reboots, "{roles:?}");
    }
}
