use super::*;
use crate::api::EXCLUDE_LABEL;
use crate::model::fault::PLEG;
use crate::model::{Reason, Role};

fn read(policy: &str, node: Value) -> Node {
    serde_json::from_value::<NodeObject>(node).unwrap().facts(&Policy::parse(policy.as_bytes()).unwrap(), None)
}

#[test]
fn bare_metal_and_hypernodes_are_known_by_their_labels() {
    for (labels, want) in [
        (json!({}), None),
        (json!({"node.kubernetes.io/baremetal": "false", EXCLUDE_LABEL: "false"}), None),
        (json!({"node.kubernetes.io/baremetal": "true"}), Some(Reason::BareMetal)),
        (json!({"failure-domain.beta.kubernetes.io/is-baremetal": "true"}), Some(Reason::BareMetal)),
        (json!({"kind": "metal"}), Some(Reason::BareMetal)),
        (json!({"volcano.sh/hypernode": "h1"}), Some(Reason::Hypernode)),
        (json!({EXCLUDE_LABEL: "true"}), Some(Reason::Excluded)),
    ] {
        let node = read("unsupportedNodes: {bareMetal: kind=metal}", json!({"metadata": {"labels": labels}}));
        assert_eq!(node.ineligible, want, "{labels}");
    }
}

#[test]
fn the_first_pool_label_with_a_value_names_the_pool() {
    let pool = |labels| read("", json!({"metadata": {"labels": labels}})).pool;
    assert_eq!(
        pool(json!({"nodemend.io/pool": "", "karpenter.sh/nodepool": "k", "cce.cloud.com/cce-nodepool": "c"})),
        "c"
    );
    assert_eq!(pool(json!({})), "default");
}

#[test]
fn other_controllers_are_known_by_their_taints_and_annotations() {
    let policy = "otherControllerSigns: [example.com/upgrade=running]";
    for (key, value, is_sign) in [
        ("ToBeDeletedByClusterAutoscaler", "1", true),
        ("weave.works/kured-reboot-in-progress", "now", true),
        ("aws-node-termination-handler/spot-itn", "i-1", true),
        ("karpenter.sh/rebooting", "", true),
        ("example.com/upgrade", "running", true),
        ("example.com/upgrade", "done", false),
        ("machineconfiguration.openshift.io/state", "Done", false),
        ("node.kubernetes.io/unreachable", "", false),
    ] {
        let tainted = json!({"spec": {"taints": [{"key": key, "value": value}]}});
        for node in [tainted, json!({"metadata": {"annotations": {key: value}}})] {
            assert_eq!(read(policy, node).taken_by.as_deref(), is_sign.then_some(key), "{key}={value}");
        }
    }
}

#[test]
fn the_control_plane_is_known_by_each_distributions_labels_and_by_the_policys() {
    for (labels, role) in [
        (json!({"node-role.kubernetes.io/worker": "true", "kubernetes.io/role": "node"}), Role::Worker),
        (json!({"node-role.kubernetes.io/control-plane": ""}), Role::ControlPlane),
        (json!({"node-role.kubernetes.io/controlplane": "true"}), Role::ControlPlane),
        (json!({"kubernetes.io/role": "master"}), Role::ControlPlane),
        (json!({"tier": "head"}), Role::ControlPlane),
        (json!({"node-role.kubernetes.io/etcd": "true"}), Role::Etcd),
        (
            json!({"node-role.kubernetes.io/etcd": "true", "node-role.kubernetes.io/master": ""}),
            Role::ControlPlaneAndEtcd,
        ),
    ] {
        assert_eq!(
            read("controlPlaneNodes: tier=head", json!({"metadata": {"labels": labels}})).role,
            role,
            "{labels}"
        );
    }
}

#[test]
fn an_autoscalers_annotation_is_a_hold_only_if_it_is_true_and_gets_its_old_value_back() {
    let key = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
    let marks = |value| read("", json!({"metadata": {"annotations": {key: value}}})).marks;
    let (before, held) = (marks("false"), marks("true"));
    assert_eq!(marks_patch(&before, &held)["metadata"]["annotations"][key], "true");
    assert_eq!(marks_patch(&held, &before)["metadata"]["annotations"][key], "false");
}

#[test]
fn a_silent_node_is_a_fault_only_where_that_is_switched_on() {
    let unknown = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "2026-12-25T07:44:59Z"});
    for (policy, faults) in [("", 0), ("faults: {NodeUnreachable: {enabled: true}}", 1)] {
        assert_eq!(read(policy, json!({"status": {"conditions": [unknown]}})).conditions.len(), faults);
    }
}

#[test]
fn only_conditions_that_name_a_fault_are_kept() {
    let faults = |kind: &str, status: &str, message: &str| {
        let condition =
            json!({"type": kind, "status": status, "message": message, "lastHeartbeatTime": "2026-12-25T07:44:59Z"});
        read("", json!({"status": {"conditions": [condition]}})).conditions.pop().map(|condition| condition.fault)
    };
    assert_eq!(faults("ReadonlyFilesystem", "True", "").as_deref(), Some(crate::model::fault::READONLY));
    assert_eq!(faults("Ready", "False", "[x, PLEG is not healthy: pleg was last seen active]").as_deref(), Some(PLEG));
    assert_eq!(faults("Ready", "False", "container runtime is down"), None);
    assert_eq!(faults("KubeletUnhealthy", "Unknown", ""), None);
}

#[test]
fn a_faults_own_conditions_open_it_by_status_and_reason() {
    let policy = "
        nodeConditions: {enabled: true}
        faults: {StorageReady: {conditions: [{type: StorageReady, status: False, reason: 'IOError.*'}]}}";
    for (status, reason, opens_and_is_unknown) in [
        ("False", "IOErrorOnRoot", Some((true, false))),
        ("False", "NoIOError", None),
        ("True", "IOErrorOnRoot", None),
        ("Unknown", "", Some((false, true))),
    ] {
        let condition = json!({"type": "StorageReady", "status": status, "reason": reason, "lastHeartbeatTime": "2026-01-01T00:00:00Z"});
        let found = read(policy, json!({"status": {"conditions": [condition]}})).conditions.pop();
        assert_eq!(found.map(|it| (it.opens, it.is_unknown)), opens_and_is_unknown, "{status} {reason}");
    }
}

#[test]
fn a_condition_that_is_only_named_for_a_fault_opens_it_only_when_switched_on() {
    let condition =
        json!({"type": "ReadonlyFilesystem", "status": "True", "lastHeartbeatTime": "2026-01-01T00:00:00Z"});
    for (policy, opens) in [("", false), ("nodeConditions: {enabled: true}", true)] {
        assert_eq!(read(policy, json!({"status": {"conditions": [condition]}})).conditions[0].opens, opens);
        let mut unknown = condition.clone();
        unknown["status"] = "Unknown".into();
        let found = read(policy, json!({"status": {"conditions": [unknown]}})).conditions.pop();
        assert_eq!(found.map(|it| (it.opens, it.is_unknown)), opens.then_some((false, true)));
    }
}
