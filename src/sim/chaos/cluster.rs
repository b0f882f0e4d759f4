//! What a seed picks at the start: the policy, the machines and their pods.

use serde_json::{Value, json};

use super::{START, TROUBLE_LASTS};
use crate::model::time::Period;
use crate::model::{Hold, Node, NodeName, Pod, Reason, Role, TAINT, Toleration};
use crate::policy::Policy;
use crate::sim::Sim;
use crate::sim::hooks::Behaviour;
use crate::sim::machine::Machine;
use crate::sim::pods::{BUDGETED, GUARDED, PINNED};

/// A pool in which reboots are never on. Nodes are only moved there.
pub const POOL_WITHOUT_REBOOTS: &str = "frozen";

/// From this seed on, the steps beyond the reboot are switched on.
pub const FIRST_SEED_WITH_STEPS: u64 = 1_000_000;
/// From this seed on, there is one pool and little other trouble. A step is reached in far less time.
const FIRST_SMALL_SEED: u64 = 2_000_000;

pub fn of_seed(seed: u64) -> Sim {
    let mut sim = Sim::new(Policy::default(), START);
    sim.random = seed;
    // With no mishaps a controller's view is never old, so the rules can be much stricter.
    sim.mishaps = if seed.is_multiple_of(3) { 0 } else { 1 + sim.below(14) };
    sim.slow_boots = sim.pick(&[1, 1, 30]);
    sim.monitoring.pending_for = sim.pick(&[0, 0, 0, 0, 0, 0, 8, 20].map(Period::minutes));
    sim.monitoring.skips_cordoned = sim.below(6) == 0;
    // The other seeds keep to faults alone, so that those get no rarer.
    let has_requests = sim.below(2) == 0;
    let (outside, has_steps) =
        (["aws", "huawei", "webhook", "webhook", "job"][seed as usize % 5], seed >= FIRST_SEED_WITH_STEPS);
    let is_small = seed >= FIRST_SMALL_SEED;
    // Asking Alertmanager or Prometheus every few seconds is most of the work of a seed that does it.
    let may_poll = !is_small || sim.below(12) == 0;
    if !may_poll {
        sim.monitoring.pending_for = Period::ZERO;
    }
    sim.policy = sim.pick_policy(outside, has_requests, has_steps, may_poll);
    let (most_pools, most_troubles) = if is_small { (1, 2) } else { (3, u64::MAX) };
    let mut roles = sim.pick_roles().into_iter();
    let mut names: Vec<NodeName> = Vec::new();
    for pool in &["a", "b", "c"][..=sim.below(most_pools) as usize] {
        for index in 0..2 + sim.below(3) {
            let name = format!("{pool}{index}").into();
            sim.add_machine(&name, roles.next().unwrap_or_default());
            names.push(name);
        }
    }
    (0..2).for_each(|replica| sim.start_replica(replica));
    if has_steps {
        sim.prepare_for_steps(&names);
    }
    type Trouble = fn(&mut Sim, &NodeName);
    let mut troubles = vec![(14, Sim::afflict as Trouble), (5, Sim::confuse), (6, Sim::meddle)];
    if has_requests {
        troubles[0].0 = 9;
        troubles.push((10, Sim::ask));
    }
    for (most, trouble) in troubles {
        for _ in 0..=sim.below(most.min(most_troubles)) {
            let node = sim.pick(&names);
            sim.within(TROUBLE_LASTS, move |sim| sim.if_registered(&node, trouble));
        }
    }
    // A node is under repair for a small part of the time, and that is when interference matters most.
    for _ in 0..sim.below(if is_small { 5 } else { 14 }) {
        sim.within(TROUBLE_LASTS, move |sim| {
            let repairing = sim.store.snapshot.healths.iter().filter(|(_, health)| health.value.spec.repair.is_some());
            let repairing: Vec<_> = repairing.map(|(name, _)| name.clone()).collect();
            if !repairing.is_empty() {
                let troubles = [Sim::confuse as Trouble, Sim::meddle, Sim::meddle, Sim::ask];
                let (node, trouble) = (sim.pick(&repairing), sim.pick(&troubles[..3 + usize::from(has_requests)]));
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

    fn pick_policy(&mut self, outside: &str, has_requests: bool, has_steps: bool, may_poll: bool) -> Policy {
        let off = json!({"enabled": false});
        let methods = self.pick(&[vec![outside], vec!["agent"], vec!["agent", outside]]);
        // An alert with a `for` needs one of the two remedies.
        let pending_for = self.monitoring.pending_for;
        let has_prometheus = may_poll && self.below(if pending_for > Period::ZERO { 2 } else { 6 }) == 0;
        let quiet_for = (pending_for > Period::ZERO && !has_prometheus).then(|| pending_for + Period::minutes(5));
        let mut policy = json!({
            "probes": {"period": "20s"},
            "alerts": {
                "alertmanagers": if may_poll && self.below(4) == 0 { json!([{"url": "http://alertmanager.test"}]) } else { json!([]) },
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
                "job": {"namespace": "checks", "cronJob": "reboot"},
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
        if has_requests {
            self.add_options(&mut policy);
        }
        if has_steps {
            self.add_steps(&mut policy);
        }
        Policy::parse(policy.to_string().as_bytes()).unwrap()
    }

    /// Wider pools, early cordons, the drain step, the file and hooks.
    fn add_options(&mut self, policy: &mut Value) {
        policy["limits"]["concurrentPerPool"] = self.pick(&[json!(1), json!(2), json!("75%")]);
        policy["limits"]["cordonedPerPool"] = self.pick(&[json!("10%"), json!(2)]);
        policy["pools"]["b"] =
            json!({"limits": {"concurrentPerPool": 1 + self.below(2), "cordonedPerPool": 1 + self.below(3)}});
        policy["reboot"]["whenRequired"] = json!({"enabled": self.below(3) > 0});
        policy["faults"]["CNIProblem"] = json!({"cordonAfter": self.pick(&["never", "0s"])});
        let read_only = &mut policy["faults"]["ReadonlyFilesystemProblem"];
        read_only["cordonAfter"] = json!(self.pick(&["never", "0s", "1m"]));
        read_only["steps"] =
            self.pick(&[json!(["reboot"]), json!(["reboot"]), json!(["drain"]), json!(["reboot", "drain"])]);
        for point in ["beforeDrain", "beforeReturn"] {
            let count = self.pick(&[0, 0, 1, 2]);
            policy["hooks"][point] = (0..count).map(|index| self.pick_hook(format!("{point}-{index}"))).collect();
        }
    }

    fn pick_hook(&mut self, name: String) -> Value {
        let passes = |seconds| Behaviour { takes: Period::seconds(seconds), fails: false };
        let (fails, hangs) = (Behaviour { fails: true, ..passes(20) }, passes(1_000_000));
        self.hooks
            .behaviours
            .insert(name.clone(), vec![passes(0), passes(0), passes(5), passes(40), passes(100), fails, hangs]);
        let mut hook = json!({"name": name, "timeout": "2m", "onFailure": self.pick(&["fail", "fail", "continue"])});
        if self.below(2) == 0 {
            hook["webhook"] = json!({"url": "http://hook.test"});
        } else {
            hook["job"] = json!({"namespace": "checks", "cronJob": "check"});
        }
        hook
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
            3 => vec![pod("web"), pod(self.pick(&[PINNED, GUARDED]))],
            4 => vec![pod("vm"), Pod { owner: Some("vm".into()), ..pod("disk") }],
            _ => vec![pod("web")],
        });
        pods
    }
}
