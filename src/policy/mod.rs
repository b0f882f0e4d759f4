//! The policy: what nodemend may do, and when. Field comments are the user's reference.

mod agent;
mod check;
mod condition;
mod hooks;
mod load;
mod providers;
mod review;
mod selector;
mod share;
mod steps;
#[cfg(test)]
mod tests;
mod window;
pub mod yaml;

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

pub use self::agent::AgentPolicy;
pub use self::condition::{ConditionStatus, Pattern};
pub use self::hooks::{Hook, Hooks, JobTemplate, OnFailure};
pub use self::load::Watched;
pub use self::providers::{Aws, ClusterApi, Huawei, Providers, Redfish};
pub use self::review::Review;
pub use self::selector::Selector;
pub use self::share::Share;
pub use self::steps::{PowerCycle, Rebuild, StepPolicy};
pub use self::window::Window;
use crate::model::time::{Period, Threshold};
use crate::model::{DrainMode, FaultName, Labels, Method, PoolName, Step, fault};

/// Declares one section of the file, with each key's default beside it.
macro_rules! section {
    ($(#[$doc:meta])* $name:ident { $($(#[$attr:meta])* $vis:vis $field:ident: $kind:ty = $default:expr,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        pub struct $name { $($(#[$attr])* $vis $field: $kind,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}

use section;

const STARTUP_GRACE: Period = Period::minutes(3);
const CONCURRENT_PER_POOL: Share = Share::Nodes(1);
const CORDONED_PER_POOL: Share = Share::Percent(10.0);
const FAILURES_PER_POOL_PER_DAY: usize = 2;
const REBUILDS_PER_POOL_PER_DAY: usize = 2;

fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

section! {
    /// The policy file.
    Policy {
        /// Record what would be done, and change no node.
        dry_run: bool = false,
        /// Leave a node alone for this long after it joins or boots.
        startup_grace: Period = STARTUP_GRACE,
        /// Hold reboots on a cluster below the least supported version.
        pub enforce_min_version: bool = true,
        /// The first of these labels that a node carries names its pool. With none, the pool is `default`.
        pub pool_labels: Vec<String> = strings(&[
            "nodemend.io/pool",
            "cce.cloud.com/cce-nodepool",
            "cloud.google.com/gke-nodepool",
            "eks.amazonaws.com/nodegroup",
            "kubernetes.azure.com/agentpool",
            "alibabacloud.com/nodepool-id",
            "karpenter.sh/nodepool",
        ]),
        pub unsupported_nodes: UnsupportedNodes = UnsupportedNodes::default(),
        /// Selects control-plane nodes, besides those with the labels that the common distributions use.
        pub control_plane_nodes: Option<Selector> = None,
        /// More taints and annotations by which other tools show that they are working on a node: `key`, `key=value` or `prefix*`.
        pub other_controller_signs: Vec<String> = Vec::new(),
        pub alerts: Alerts = Alerts::default(),
        pub node_conditions: NodeConditions = NodeConditions::default(),
        /// By fault name. Keys merge over the built-in ones, and a new name adds a fault.
        faults: BTreeMap<FaultName, FaultPolicy> = BTreeMap::new(),
        pub probes: Probes = Probes::default(),
        restart: Restart = Restart::default(),
        reboot: Reboot = Reboot::default(),
        power_cycle: PowerCycle = PowerCycle::default(),
        reset: Rebuild = Rebuild::default(),
        replace: Rebuild = Rebuild::default(),
        providers: Providers = Providers::default(),
        drain: Drain = Drain::default(),
        verify: Verify = Verify::default(),
        hooks: Hooks = Hooks::default(),
        pub limits: Limits = Limits::default(),
        pub history: History = History::default(),
        /// By pool name, or by a pattern with `*` and `?`: overrides of `dryRun`, `startupGrace`, `faults`, `restart`, `reboot`, `powerCycle`, `reset`, `replace`, `providers`, `drain`, `verify`, `hooks`, and the `limits` that have `PerPool` in their names.
        pub pools: BTreeMap<PoolName, PoolPolicy> = BTreeMap::new(),
        #[serde(skip)]
        pub base: PoolPolicy = PoolPolicy::default(),
        /// The keys of `pools` that are patterns, the longest first.
        #[serde(skip)]
        pool_patterns: Vec<(WildMatch, PoolName)> = Vec::new(),
    }
}

section! {
    /// The part of the policy that a pool may override.
    PoolPolicy {
        pub dry_run: bool = false,
        pub startup_grace: Period = STARTUP_GRACE,
        pub faults: BTreeMap<FaultName, FaultPolicy> = BTreeMap::new(),
        pub restart: Restart = Restart::default(),
        pub reboot: Reboot = Reboot::default(),
        pub power_cycle: PowerCycle = PowerCycle::default(),
        pub reset: Rebuild = Rebuild::default(),
        pub replace: Rebuild = Rebuild::default(),
        pub providers: Providers = Providers::default(),
        pub drain: Drain = Drain::default(),
        pub verify: Verify = Verify::default(),
        pub hooks: Hooks = Hooks::default(),
        pub limits: PoolLimits = PoolLimits::default(),
    }
}

section! {
    /// The limits that are about one pool.
    PoolLimits {
        pub concurrent_per_pool: Share = CONCURRENT_PER_POOL,
        pub cordoned_per_pool: Share = CORDONED_PER_POOL,
        pub failures_per_pool_per_day: usize = FAILURES_PER_POOL_PER_DAY,
        pub rebuilds_per_pool_per_day: usize = REBUILDS_PER_POOL_PER_DAY,
    }
}

section! {
    UnsupportedNodes {
        /// Selects bare-metal nodes, besides those with CCE's label. They are never healed.
        pub bare_metal: Option<Selector> = None,
        /// Selects hypernodes, besides those with CCE's label. They are never healed.
        pub hypernode: Option<Selector> = None,
    }
}

section! {
    Alerts {
        /// The first of these labels that an alert carries names its node. An `instance` that is no node's is passed over.
        pub node_labels: Vec<String> =
            strings(&["node", "kubernetes_node", "node_name", "nodename", "instance", "Hostname", "hostname"]),
        /// How far before its arrival a report may date a fault's onset.
        pub max_backdate: Period = Period::seconds(45),
        /// How long a report counts as a witness. Keep it above Alertmanager's `repeat_interval`.
        pub fresh_for: Period = Period::seconds(90),
        /// Forget an alert that has not been heard of for this long.
        pub expire_after: Period = Period::minutes(300),
        /// Alertmanagers to ask, as a witness and for silences.
        pub alertmanagers: Vec<Endpoint> = Vec::new(),
        /// How long reboots wait while none of those answers. After that, the silences that were last known apply.
        pub alertmanager_timeout: Period = Period::minutes(10),
        pub prometheus: Prometheus = Prometheus::default(),
    }
}

section! {
    Prometheus {
        /// A Prometheus to ask whether a fault is over, with any path that comes before `/api/v1`. It sees through `for`, silences and inhibitions.
        pub url: String = String::new(),
        /// A file that holds a bearer token. It is read for each request.
        pub token_file: Option<PathBuf> = None,
        /// A PEM file of the authorities to trust for it, in place of the system's.
        pub ca_file: Option<PathBuf> = None,
        /// The tenant, for Mimir or Thanos.
        pub tenant: String = String::new(),
        /// Where it holds several clusters: the labels that this cluster's series have.
        pub match_labels: Labels = Labels::new(),
    }
}

section! {
    Endpoint {
        /// An http or https URL.
        pub url: String = String::new(),
        /// A file that holds a bearer token. It is read for each request.
        pub token_file: Option<PathBuf> = None,
    }
}

section! {
    NodeConditions {
        /// Let Node conditions open faults too, so that NPD is enough without Prometheus.
        pub enabled: bool = false,
    }
}

section! {
    FaultPolicy {
        /// Track this fault at all.
        pub enabled: bool = true,
        /// Restart the component once the fault has lasted this long, or `never`.
        pub restart_after: Threshold = Threshold(None),
        /// Take the first of `steps` once the fault has lasted this long, or `never`.
        pub reboot_after: Threshold = Threshold(None),
        /// Any of `reboot`, `powerCycle`, `reset`, `replace` and `drain`, in that order. Those that are not enabled are left out. A `drain` leaves the node out of service until the fault ends.
        pub steps: Vec<Step> = vec![Step::Reboot, Step::PowerCycle, Step::Reset, Step::Replace],
        /// Cordon the node once the fault has lasted this long, or `never`. That keeps new pods off while it waits for its turn.
        pub cordon_after: Threshold = Threshold(None),
        /// The systemd units that may be the component.
        pub units: Vec<String> = Vec::new(),
        /// The containers that may be the component where it runs as a pod, each as `namespace/container`.
        pub containers: Vec<String> = Vec::new(),
        /// Where the component may answer: `http://…`, `tcp://host:port` or `unix:///path`. With none, the usual place.
        pub endpoints: Vec<String> = Vec::new(),
        /// How long a unit or container may take to start. Until then it is not found faulty or restarted. 11m for `CNIProblem`.
        pub start_timeout: Period = fault::START_TIMEOUT,
        /// For `ReadonlyFilesystemProblem`: the directories to write in, where they exist. Without it, the kubelet's and the running runtime's.
        pub paths: Option<Vec<PathBuf>> = None,
        /// More names for this fault in alerts and Node conditions.
        pub aliases: Vec<String> = Vec::new(),
        /// Act on an alert even when the agent's probe finds the node healthy.
        pub trust_alerts: bool = false,
        /// Replaces `verify.quietFor`. Without `alerts.prometheus`, make it longer than the alert's `for`.
        pub quiet_for: Option<Period> = None,
        /// Node conditions that report the fault. They need no `nodeConditions.enabled`.
        pub conditions: Vec<FaultCondition> = Vec::new(),
        /// The fault takes minutes to show after a boot, so even a probe must pass for `quietFor`. On for `KubeletNotReadyPLEG`.
        pub slow_to_show: bool = false,
        /// The fault is the node's silence: it is believed only while `Ready` is `Unknown` and no agent answers, and is rebooted only from outside. On for `NodeUnreachable`.
        pub unreachable: bool = false,
    }
}

section! {
    FaultCondition {
        /// The condition's type, such as `KernelDeadlock`.
        pub r#type: String = String::new(),
        /// The status that means the fault: `True`, `False` or `Unknown`.
        pub status: ConditionStatus = ConditionStatus::True,
        /// A regular expression that its whole reason must match. Without it, any.
        pub reason: Option<Pattern> = None,
        /// Text that its message must contain.
        pub message_contains: String = String::new(),
        /// Unless `nodeConditions.enabled` is on, it only confirms a fault that an alert or a probe has opened.
        pub witness_only: bool = false,
    }
}

section! {
    Probes {
        /// How often the agent probes each component.
        pub period: Period = Period::seconds(10),
        /// A probe that takes longer has failed.
        pub timeout: Period = Period::seconds(5),
        /// How many probes in a row must fail to make a fault. At least 2.
        pub failures: u32 = 3,
    }
}

section! {
    Restart {
        /// Restart failed components.
        pub enabled: bool = true,
        /// How often one unit is restarted before a person has to look.
        pub attempts: u32 = 3,
        /// How long a restart gets to heal the fault.
        pub retry_after: Period = Period::seconds(60),
    }
}

section! {
    Reboot {
        /// Reboot nodes. A reboot evicts or interrupts every pod on the node, so workloads need replicas elsewhere.
        pub enabled: bool = false,
        /// How to reboot, tried in order: `agent`, `webhook`, `huawei`, `aws`, `redfish`, `job`.
        pub methods: Vec<Method> = vec![Method::Agent],
        /// With no new boot ID this long after a method's last act, try the next method.
        pub method_timeout: Period = Period::minutes(5),
        /// How long after a reboot repair ends the node is not rebooted again.
        pub cooldown: Period = Period::minutes(120),
        /// Make each reboot wait for an operator's approval.
        pub approval: bool = false,
        /// While such a pod runs on a node, the node is not marked, drained or rebooted.
        pub blocking_pods: Vec<BlockingPods> = Vec::new(),
        /// Reboot repairs start only inside one of these. With none, at any time.
        pub windows: Vec<Window> = Vec::new(),
        pub webhook: Endpoint = Endpoint::default(),
        /// Another place for `providers.huawei`, which wins where both set a key.
        huawei: Huawei = Huawei::default(),
        /// Another place for `providers.aws`, which wins where both set a key.
        aws: Aws = Aws::default(),
        pub job: JobTemplate = JobTemplate::default(),
        pub when_required: WhenRequired = WhenRequired::default(),
    }
}

section! {
    WhenRequired {
        /// Reboot a node whose agent finds the file, as if a request had named it.
        pub enabled: bool = false,
        /// The file, on the node.
        pub file: PathBuf = "/var/run/reboot-required".into(),
    }
}

section! {
    BlockingPods {
        /// The pods' namespace. Without it, any.
        pub namespace: Option<String> = None,
        /// The pods' labels. Without it, any.
        pub selector: Option<Selector> = None,
        /// The pods' annotations, written as a selector. Without it, any.
        pub annotations: Option<Selector> = None,
    }
}

section! {
    Drain {
        /// `evict` honours disruption budgets until the time is up. `taint` lets Kubernetes delete the pods at once.
        pub mode: DrainMode = DrainMode::Evict,
        /// A drain may take at least this long, and longer if a pod's grace period is longer.
        pub min_timeout: Period = Period::minutes(10),
        /// A drain never takes longer than this.
        pub max_timeout: Period = Period::minutes(30),
        /// When pods remain at the end: `continue` to the reboot, or `fail` the repair.
        pub on_timeout: OnTimeout = OnTimeout::Continue,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnTimeout {
    Continue,
    Fail,
}

section! {
    Verify {
        /// The repair fails if the node has not recovered this long after the reboot was first ordered.
        pub timeout: Period = Period::minutes(15),
        /// How long the agent's probes must pass to show a recovery.
        pub stable_for: Period = Period::seconds(60),
        /// With no probe, how long the alerts must stay resolved to infer a recovery.
        pub quiet_for: Period = Period::minutes(5),
        /// Resources such as `nvidia.com/gpu`. A node has not recovered until it has as many allocatable as before its fault.
        pub resources: Vec<String> = Vec::new(),
    }
}

section! {
    Limits {
        /// Reboot repairs at one time, in the whole cluster.
        pub concurrent_reboots: usize = 5,
        /// Reboot repairs at one time in one pool: a number, or a percentage of its nodes.
        concurrent_per_pool: Share = CONCURRENT_PER_POOL,
        /// Nodes of one pool that are cordoned early or left drained: a number or a percentage, and at least one.
        cordoned_per_pool: Share = CORDONED_PER_POOL,
        /// Repairs that evicted a pod, rebooted or drained by taint, for one node in 24 hours.
        pub reboots_per_node_per_day: usize = 3,
        /// Failed reboot repairs in one pool in 24 hours, even if the nodes are gone.
        failures_per_pool_per_day: usize = FAILURES_PER_POOL_PER_DAY,
        /// Resets and replacements in one pool in 24 hours. `nodemend retry` does not lift it.
        rebuilds_per_pool_per_day: usize = REBUILDS_PER_POOL_PER_DAY,
        pub breaker: Breaker = Breaker::default(),
        /// Reboot control-plane nodes: one at a time, only if etcd keeps its quorum, and only while nobody is working on another.
        pub control_plane: bool = false,
        /// Also heal nodes that someone else cordoned. They stay cordoned.
        pub cordoned_nodes: bool = false,
    }
}

section! {
    Breaker {
        /// The breaker opens when more nodes than this are faulty, and also more than `percent`.
        pub nodes: usize = 3,
        /// The share of all nodes that must be exceeded too.
        pub percent: f64 = 20.0,
    }
}

section! {
    History {
        /// How long the record of an ended repair is kept.
        pub keep: Period = Period::minutes(30 * 24 * 60),
    }
}

impl Policy {
    pub fn pool(&self, name: &str) -> &PoolPolicy {
        self.pool_entry(name).map_or(&self.base, |(_, pool)| pool)
    }

    /// The entry of `pools` that applies. An exact name wins, and then the longest pattern.
    pub fn pool_entry(&self, name: &str) -> Option<(&PoolName, &PoolPolicy)> {
        let by_pattern = || self.pool_patterns.iter().find(|(pattern, _)| pattern.matches(name));
        self.pools.get_key_value(name).or_else(|| self.pools.get_key_value(&by_pattern()?.1))
    }

    /// The policy of each pool that has its own, and that of the rest.
    pub fn all_pools(&self) -> impl Iterator<Item = &PoolPolicy> {
        [&self.base].into_iter().chain(self.pools.values())
    }

    /// Among the enabled faults of every pool, for a restart or a reboot.
    pub fn shortest_threshold(&self) -> Option<Period> {
        let faults = self.all_pools().flat_map(|pool| pool.faults.values()).filter(|fault| fault.enabled);
        faults.flat_map(|fault| [fault.restart_after.0, fault.reboot_after.0]).flatten().min()
    }
}

impl Prometheus {
    pub fn is_set(&self) -> bool {
        !self.url.is_empty()
    }
}

impl PoolPolicy {
    /// The fault's policy, if it is enabled.
    pub fn fault(&self, name: &str) -> Option<&FaultPolicy> {
        self.faults.get(name).filter(|fault| fault.enabled)
    }

    pub fn reboot_worthy(&self, name: &str) -> bool {
        self.fault(name).is_some_and(|fault| fault.reboot_after.0.is_some())
    }

    pub fn means_unreachable(&self, name: &str) -> bool {
        self.faults.get(name).is_some_and(|fault| fault.unreachable)
    }

    /// How long the fault must stay away for a recovery to be inferred.
    pub fn quiet_for(&self, name: &str) -> Period {
        self.faults.get(name).and_then(|fault| fault.quiet_for).unwrap_or(self.verify.quiet_for)
    }

    /// The fault that has this name or alias, in any letter case.
    pub fn fault_called(&self, spelling: &str) -> Option<(&FaultName, &FaultPolicy)> {
        let alias = || self.spellings().find(|(_, known)| known.eq_ignore_ascii_case(spelling));
        self.faults.get_key_value(spelling).or_else(|| self.faults.get_key_value(alias()?.0))
    }

    /// Every name and alias, each after the name of its fault. Of two that are the same, the first counts.
    pub fn spellings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.reserved_spellings().chain(fault::YIELDING_ALIASES.iter().copied())
    }

    /// Those that no other fault may have.
    fn reserved_spellings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.faults.iter().flat_map(|(name, policy)| {
            let built_in = fault::built_in(name).map_or(&[][..], |fault| fault.aliases).iter().copied();
            let all = [name.as_str()].into_iter().chain(built_in).chain(policy.aliases.iter().map(String::as_str));
            all.map(|spelling| (name.as_str(), spelling))
        })
    }
}
