//! What a Node's labels, annotations, taints and conditions mean.

use jiff::Timestamp;
use serde::Deserialize;

use crate::api::{EXCLUDE_LABEL, KEEP_DATA_LABEL};
use crate::model::text::clip;
use crate::model::{Condition, Labels, PoolName, Reason, Role, Taint};
use crate::policy::{ConditionStatus, FaultCondition, FaultPolicy, Policy, PoolPolicy, Selector};

const BARE_METAL: [&str; 2] = ["node.kubernetes.io/baremetal", "failure-domain.beta.kubernetes.io/is-baremetal"];
const HYPERNODE: &str = "volcano.sh/hypernode";
const ETCD: &str = "node-role.kubernetes.io/etcd";
const CONTROL_PLANE: [&str; 6] = [
    // kubeadm, k3s, RKE2, Talos and OpenShift, and their older releases.
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    // RKE.
    "node-role.kubernetes.io/controlplane",
    // kOps.
    "node-role.kubernetes.io/api-server",
    "kubernetes.io/role=master",
    // MicroK8s.
    "node.kubernetes.io/microk8s-controlplane",
];
/// A cloud's controller puts this taint on the Node of a machine that is stopped.
pub const SHUT_DOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
/// Taints and annotations by which other tools show that they are working on a node.
const OTHER_CONTROLLERS: [&str; 13] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "karpenter.sh/rebooting",
    "node.kubernetes.io/out-of-service",
    SHUT_DOWN,
    "aws-node-termination-handler/*",
    "cloud.google.com/impending-node-termination",
    // EKS, while it upgrades a managed node group.
    "eks.amazonaws.com/nodegroup=unschedulable",
    "weave.works/kured-reboot-in-progress",
    // The Node Maintenance Operator.
    "medik8s.io/drain",
    "flatcar-linux-update.v1.flatcar-linux.net/reboot-in-progress=true",
    // OpenShift's Machine Config Operator.
    "machineconfiguration.openshift.io/state=Working",
];

/// A sign is `key`, `key=value` or `prefix*`.
fn is_sign(sign: &str, key: &str, value: &str) -> bool {
    let (wanted_key, wanted_value) = sign.split_once('=').map_or((sign, None), |(key, value)| (key, Some(value)));
    let key_matches = wanted_key.strip_suffix('*').map_or(wanted_key == key, |prefix| key.starts_with(prefix));
    key_matches && wanted_value.is_none_or(|wanted| wanted == value)
}

fn selects(selector: &Option<Selector>, labels: &Labels) -> bool {
    selector.as_ref().is_some_and(|selector| selector.matches(labels))
}

pub fn pool(policy: &Policy, labels: &Labels) -> PoolName {
    let named = policy.pool_labels.iter().find_map(|key| labels.get(key).filter(|value| !value.is_empty()));
    named.map_or("default", String::as_str).into()
}

pub fn role(policy: &Policy, labels: &Labels) -> Role {
    let labelled = labels.iter().any(|(key, value)| CONTROL_PLANE.iter().any(|sign| is_sign(sign, key, value)));
    match (labelled || selects(&policy.control_plane_nodes, labels), labels.contains_key(ETCD)) {
        (true, true) => Role::ControlPlaneAndEtcd,
        (true, false) => Role::ControlPlane,
        (false, true) => Role::Etcd,
        (false, false) => Role::Worker,
    }
}

/// Why the node is never healed, if it is not.
pub fn ineligibility(policy: &Policy, labels: &Labels) -> Option<Reason> {
    // Virtual machines on CCE carry the bare-metal label too, as `false`.
    let is_set = |key: &str| labels.get(key).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
    if BARE_METAL.into_iter().any(is_set) || selects(&policy.unsupported_nodes.bare_metal, labels) {
        Some(Reason::BareMetal)
    } else if is_set(HYPERNODE) || selects(&policy.unsupported_nodes.hypernode, labels) {
        Some(Reason::Hypernode)
    } else {
        is_set(EXCLUDE_LABEL).then_some(Reason::Excluded)
    }
}

/// Any value but `false` counts, so that a slip cannot cost data.
pub fn keeps_data(labels: &Labels) -> bool {
    labels.get(KEEP_DATA_LABEL).is_some_and(|value| !value.eq_ignore_ascii_case("false"))
}

/// The key of a taint or an annotation which shows that another tool is working on the node.
pub fn other_controller<'a>(policy: &Policy, annotations: &'a Labels, taints: &'a [Taint]) -> Option<&'a str> {
    let signs = || OTHER_CONTROLLERS.into_iter().chain(policy.other_controller_signs.iter().map(String::as_str));
    let taints = taints.iter().filter(|taint| !taint.is_fence());
    let taints = taints.map(|taint| (taint.key.as_str(), taint.value.as_deref().unwrap_or_default()));
    let annotations = annotations.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let found = taints.chain(annotations).filter(|(key, value)| signs().any(|sign| is_sign(sign, key, value)));
    // nodemend's own power cycle can be the cause of that one, so it must not hide another.
    found.map(|(key, _)| key).min_by_key(|key| *key == SHUT_DOWN)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeCondition {
    pub r#type: String,
    pub status: String,
    reason: String,
    message: String,
    last_heartbeat_time: Option<Timestamp>,
    pub last_transition_time: Option<Timestamp>,
}

impl NodeCondition {
    /// What this condition says of each of the pool's faults.
    pub fn as_faults(&self, policy: &Policy, pool: &PoolPolicy) -> impl Iterator<Item = Condition> {
        // Only NPD's kind of condition is known by its name: one that is `True` while the fault lasts.
        let counts =
            self.has(ConditionStatus::True) || self.has(ConditionStatus::Unknown) && policy.node_conditions.enabled;
        let named = (counts && self.r#type != "Ready").then(|| pool.fault_called(&self.r#type));
        let named = named.flatten().map(|(name, _)| name);
        pool.faults.iter().filter(|(_, fault)| fault.enabled).filter_map(move |(name, fault)| {
            let (opens, is_unknown) = match self.meaning_for(fault, named == Some(name))? {
                Meaning::Opens => (true, false),
                Meaning::OpensIfEnabled => (policy.node_conditions.enabled, false),
                Meaning::Confirms => (false, false),
                Meaning::Unknown => (false, true),
            };
            let heartbeat = self.last_heartbeat_time.or(self.last_transition_time)?;
            let since = self.last_transition_time.unwrap_or(heartbeat);
            let message = clip(&self.message, 200);
            Some(Condition { fault: name.clone(), opens, is_unknown, since, heartbeat, message })
        })
    }

    fn meaning_for(&self, fault: &FaultPolicy, is_named_for_it: bool) -> Option<Meaning> {
        let listed = || fault.conditions.iter().filter(|listed| listed.r#type.eq_ignore_ascii_case(&self.r#type));
        let is_ready_condition = self.r#type == "Ready";
        if let Some(witness_only) = listed().filter(|it| self.matches(it)).map(|it| it.witness_only).min() {
            Some(if witness_only { Meaning::OpensIfEnabled } else { Meaning::Opens })
        } else if self.has(ConditionStatus::Unknown) && is_ready_condition {
            fault.unreachable.then_some(Meaning::Confirms)
        } else if self.has(ConditionStatus::Unknown) {
            (is_named_for_it || listed().next().is_some()).then_some(Meaning::Unknown)
        } else {
            (is_named_for_it && listed().next().is_none() && !fault.unreachable).then_some(Meaning::OpensIfEnabled)
        }
    }

    fn matches(&self, listed: &FaultCondition) -> bool {
        self.has(listed.status)
            && listed.reason.as_ref().is_none_or(|reason| reason.matches(&self.reason))
            && self.message.contains(&listed.message_contains)
    }

    fn has(&self, status: ConditionStatus) -> bool {
        self.status == <&str>::from(status)
    }
}

/// What a condition means for one fault.
enum Meaning {
    Opens,
    /// With `nodeConditions.enabled`. Without it, the condition only confirms the fault.
    OpensIfEnabled,
    Confirms,
    Unknown,
}
