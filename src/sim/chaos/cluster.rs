//! What a seed picks at the start: the policy, the machines and their pods.

use serde_json::json;

use super::{START, TROUBLE_LASTS};
use crate::model::time::Period;
use crate::model::{Hold, Node, NodeName, Pod, Reason, Role, TAINT, Toleration};
use crate::policy::Policy;
use crate::sim::Sim;
use crate::sim::machine::Machine;
use crate::sim::pods::{BUDGETED, PINNED};

/// A pool in which reboots are never on. Nodes are only moved there.
pub const POOL_WITHOUT_REBOOTS: &str = "frozen";

pub fn of_seed(seed: u64) -> Sim {
    let mut sim = Sim::new(Policy::default(), START);
    sim.random = seed;
    // With no mishaps a controller's view is never old, so the rules can be much stricter.
    sim.mishaps = if seed.is_multiple_of(3) { 0 } else { 1 + sim.below(14) };
    sim.slow_boots = sim.pick(&[1, 1, 30]);
    sim.monitoring.pending_for = sim.pick(&[0, 0, 0, 0, 0, 0, 8, 20].map(Period::minutes));
    sim.monitoring.skips_cordoned = sim.below(6) == 0;
    sim.policy = sim.pick_policy(["aws", "huawei", "webhook", "webhook"][seed as usize % 4]);
    let mut roles = sim.pick_roles().into_iter();
    let mut names: Vec<NodeName> = Vec::new();
    for pool in &["a", "b", "c"][..=sim.below(3) as usize] {
        for index in 0..2 + sim.below(3) {
            let name = format!("{pool}{index}").into();
            sim.add_machine(&name, roles.next().unwrap_or_default());
            names.push(name);
        }
    }
    (0..2).for_each(|replica| sim.start_replica(replica));
    type Trouble = fn(&mut Sim, &NodeName);
    for (most, trouble) in [(14, Sim::afflict as Trouble), (5, Sim::confuse), (6, Sim::meddle)] {
        for _ in 0..=sim.below(most) {
            let node = sim.pick(&names);
            sim.within(TROUBLE_LASTS, move |sim| sim.if_registered(&node, trouble));
        }
    }
    // A node is under repair for a small part of the time, and that is when interference matters most.
    for _ in 0..sim.below(14) {
        sim.within(TROUBLE_LASTS, |sim| {
            let repairing = sim.store.snapshot.healths.iter().filter(|(_, health)| health.value.spec.repair.is_some());
            let repairing: Vec<_> = repairing.map(|(name, _)| name.clone()).collect();
            if !repairing.is_empty() {
                let (node, trouble) =
                    (sim.pick(&repairing), sim.pick(&[Sim::confuse as Trouble, Sim::meddle, Sim::meddle]));
                sim.if_registered(&node, trouble);
            }
        });
    }
    sim
}

fn without_reboots(mut policy: Policy) -> Policy {
    policy.base.reboot.enabled = false;
    policy.pools.values_mut().for_each(|pool| pool.reboot.enabled = false);
    policy
}

impl Sim {
    pub(super) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    pub(super) fn if_registered(&mut self, node: &NodeName, task: impl FnOnce(&mut Sim, &NodeName)) {
        if self.store.snapshot.nodes.contains_key(node) {
            task(self, node);
        }
    }

    fn pick_policy(&mut self, outside: &str) -> Policy {
        let off = json!({"enabled": false});
        let methods = self.pick(&[vec![outside], vec!["agent"], vec!["agent", outside]]);
        // An alert with a `for` needs one of the two remedies.
        let pending_for = self.monitoring.pending_for;
        let has_prometheus = self.below(if pending_for > Period::ZERO { 2 } else { 6 }) == 0;
        let quiet_for = (pending_for > Period::ZERO && !has_prometheus).then(|| pending_for + Period::minutes(5));
        let policy = json!({
            "probes": {"period": "20s"},
            "alerts": {
                "alertmanagers": if self.below(4) == 0 { json!([{"url": "http://alertmanager.test"}]) } else { json!([]) },
                "prometheus": {"url": if has_prometheus { "http://prometheus.test" } else { "" }},
            },
            "faults": {
                "KubeProxyProblem": off, "PodIdentityAgentProblem": off, "SystemdOfflineProblem": off, "KubeletNotReadyPLEG": off,
                "ReadonlyFilesystemProblem": {"quietFor": quiet_for},
                "NodeUnreachable": {"enabled": methods != ["agent"] && self.below(2) == 0},
            },
            "restart": {"attempts": 1 + self.below(3)},
            "reboot": {
                "enabled": true,
                "methods": methods,
                "huawei": {"region": "test"},
                "webhook": {"url": "http://bmc.test"},
                "cooldown": self.pick(&["1m", "10m", "30m", "2h"]),
            },
            "drain": {"mode": self.pick(&["evict", "evict", "taint"]), "onTimeout": self.pick(&["continue", "continue", "fail"])},
            "limits": {
                "concurrentReboots": 1 + self.below(3),
                "rebootsPerNodePerDay": 1 + self.below(3),
                "failuresPerPoolPerDay": 1 + self.below(3),
                "breaker": {"nodes": 2 + self.below(4)},
                "cordonedNodes": self.below(2) == 0,
                "controlPlane": self.below(4) > 0,
            },
            "pools": {
                "c": {"dryRun": self.below(3) == 0, "reboot": {"enabled": self.below(3) > 0}},
                POOL_WITHOUT_REBOOTS: {"reboot": off},
            },
        });
        Policy::parse(policy.to_string().as_bytes()).unwrap()
    }

    /// The roles of the first nodes. All others are workers.
    fn pick_roles(&mut self) -> Vec<Role> {
        use Role::*;
        match self.below(14) {
            0 => vec![ControlPlane; 2],
            1 | 2 => vec![ControlPlane; 3],
            3 => vec![ControlPlaneAndEtcd, ControlPlane, ControlPlane],
            4 => vec![Etcd, ControlPlaneAndEtcd, Etcd, ControlPlane],
            _ => Vec::new(),
        }
    }

    pub(super) fn add_machine(&mut self, name: &NodeName, role: Role) {
        let ineligible = (self.below(12) == 0).then_some(Reason::BareMetal);
        let mut node = Node { pool: name[..1].into(), ineligible, role, created_at: self.now, ..Node::default() };
        if self.below(6) == 0 {
            node.marks.other_values.insert(Hold::ClusterAutoscaler, "false".into());
        }
        let machine = Machine {
            has_agent: self.below(2) == 0,
            agent_is_old: self.below(8) == 0,
            agents_policy: (self.below(10) == 0).then(|| without_reboots(self.policy.clone())),
            alerts_begin_ahead: self.pick(&[0, 0, 0, 0, 60].map(Period::minutes)),
            workload: self.pick_workload(),
            ..Machine::default()
        };
        self.join(name, node, machine);
    }

    fn pick_workload(&mut self) -> Vec<Pod> {
        let grace = Period::seconds(self.pick(&[0, 30, 30, 30, 100, 100, 900, 3600]));
        let pod = |name: &str| Pod { name: name.into(), grace, ..Pod::default() };
        let tolerations = vec![Toleration { key: TAINT.into(), operator: "Exists".into(), ..Toleration::default() }];
        let mut pods = vec![Pod { stays: true, ..pod("daemon") }, Pod { tolerations, ..pod("logger") }];
        pods.extend(match self.below(8) {
            0 => vec![],
            1 | 2 => vec![pod("web"), pod(BUDGETED)],
            3 => vec![pod("web"), pod(PINNED)],
            4 => vec![pod("vm"), Pod { owner: Some("vm".into()), ..pod("disk") }],
            _ => vec![pod("web")],
        });
        pods
    }
}
