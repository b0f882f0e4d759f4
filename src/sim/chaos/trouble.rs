//! What a seed picks: the policy, the cluster, the faults, and what people do meanwhile.

use super::{START, TROUBLE_LASTS};
use crate::api::{Pause, TAINT};
use crate::model::fault::{CNI, CRI, KUBELET, READONLY};
use crate::model::time::Period;
use crate::model::{Hold, Node, Phase, Pod, Reason, Taint, Toleration};
use crate::plan::{Change, Key};
use crate::policy::Policy;
use crate::sim::Sim;
use crate::sim::machine::{Cure, Machine};
use crate::sim::pods::BUDGETED;

/// The key of other controllers' taints.
pub const FOREIGN: &str = "foreign";

pub fn cluster(seed: u64) -> Sim {
    let mut sim = Sim::new(Policy::default(), START);
    sim.random = seed;
    sim.mishaps = sim.below(15);
    sim.policy = sim.pick_policy(["aws", "huawei", "webhook", "webhook"][seed as usize % 4]);
    let control_plane = sim.below(3) == 0;
    let mut names = Vec::new();
    for pool in &["a", "b", "c"][..=sim.below(3) as usize] {
        for index in 0..2 + sim.below(3) {
            let name = format!("{pool}{index}");
            sim.add(&name, control_plane && index == 0);
            names.push(name);
        }
    }
    (0..2).for_each(|replica| sim.start_replica(replica));
    for (most, trouble) in [(16, Sim::afflict as fn(&mut Sim, &str)), (14, Sim::interfere)] {
        for _ in 0..=sim.below(most) {
            let node = sim.pick(&names);
            sim.within(TROUBLE_LASTS, move |sim| {
                if sim.machines.contains_key(&node) {
                    trouble(sim, &node);
                }
            });
        }
    }
    sim
}

fn without_reboots(mut policy: Policy) -> Policy {
    policy.base.reboot.enabled = false;
    policy.pools.values_mut().for_each(|pool| pool.reboot.enabled = false);
    policy
}

impl Sim {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    fn pick_policy(&mut self, outside: &str) -> Policy {
        let off = serde_json::json!({"enabled": false});
        let policy = serde_json::json!({
            "probes": {"period": "20s"},
            "faults": {
                "KubeProxyProblem": off, "PodIdentityAgentProblem": off, "SystemdOfflineProblem": off, "KubeletNotReadyPLEG": off,
            },
            "restart": {"attempts": 1 + self.below(3)},
            "reboot": {
                "enabled": true,
                "methods": self.pick(&[&[outside][..], &["agent"], &["agent", outside]]),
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
            "pools": {"c": {"dryRun": self.below(3) == 0, "reboot": {"enabled": self.below(3) > 0}}},
        });
        Policy::parse(policy.to_string().as_bytes()).unwrap()
    }

    fn add(&mut self, name: &str, control_plane: bool) {
        let ineligible = (self.below(12) == 0).then_some(Reason::BareMetal);
        let node = Node { pool: name[..1].into(), ineligible, control_plane, created_at: self.now, ..Node::default() };
        let grace = Period::seconds(self.pick(&[0, 30, 30, 30, 100, 100, 900, 3600]));
        let pod = |name: &str| Pod { name: name.into(), grace, ..Pod::default() };
        let tolerations = vec![Toleration { key: TAINT.into(), operator: "Exists".into(), ..Toleration::default() }];
        let pods =
            [Pod { stays: true, ..pod("daemon") }, Pod { tolerations, ..pod("logger") }, pod("web"), pod(BUDGETED)];
        let workload = pods[..self.pick(&[2, 3, 3, 3, 4])].to_vec();
        let has_agent = self.below(2) == 0;
        let agents_policy = (self.below(10) == 0).then(|| without_reboots(self.policy.clone()));
        self.join(name, node, Machine { has_agent, agents_policy, workload, ..Machine::default() });
    }

    /// A fault that ends by itself may flap.
    fn afflict(&mut self, node: &str) {
        let fault = self.pick(&[READONLY, READONLY, READONLY, KUBELET, KUBELET, CRI, CNI]);
        let cure = self.pick(&[Cure::Restart, Cure::Reboot, Cure::Reboot, Cure::Nothing]);
        let lasts = (cure != Cure::Nothing && self.below(3) == 0).then(|| Period::seconds(self.below(400)));
        self.break_down(node, fault, cure, lasts);
        let again = self.now + lasts.unwrap_or_default() + Period::seconds(self.below(90));
        if lasts.is_some() && self.below(2) == 0 && again < START + Period::seconds(TROUBLE_LASTS) {
            self.later_on(node, again, move |sim, node| sim.break_down(node, fault, cure, lasts));
        }
    }

    fn interfere(&mut self, node: &str) {
        let repair = self.store.snapshot.healths.get(node).and_then(|health| health.value.spec.repair.clone());
        let failed = repair.as_ref().is_some_and(|repair| repair.status.phase == Phase::Failed);
        let facts = self.store.snapshot.nodes[node].value.clone();
        let later = self.now + Period::seconds(self.below(1200));
        match self.below(15) {
            0 => {
                self.resolve_all(node);
                self.machines.remove(node);
                self.store.snapshot.pods.remove(node);
                self.store.force_delete(&Key::Node(node.into()));
                let (name, gap) = (node.to_owned(), self.pick(&[1, 300]));
                self.within(gap, move |sim| sim.add(&name, facts.control_plane));
            }
            1 => self.reboot(node),
            2 => {
                self.machine(node).cordoned_by_hand = false;
                self.store.node(node).marks.holds.remove(&Hold::Cordon);
            }
            3 if facts.marks.repair.is_none() => {
                self.machine(node).cordoned_by_hand = true;
                self.store.node(node).marks.holds.insert(Hold::Cordon);
            }
            4 => self.delete(Key::Pool(facts.pool)),
            5 => self.delete(repair.map_or(Key::Cluster, |repair| Key::Record(repair.id))),
            6 | 7 if failed => self.store.health(node).spec.retry = true,
            8 | 9 if failed => self.store.health(node).spec.repair.as_mut().unwrap().unblocked = true,
            10 => self.store.health(node).spec.pause = Some(Box::new(Pause { until: Some(later), ..Pause::default() })),
            11 => {
                self.machine(node).agent.iter_mut().for_each(|agent| agent.cut_off = true);
                self.later_on(node, later, |sim, node| {
                    sim.machine(node).agent.iter_mut().for_each(|agent| agent.cut_off = false);
                    sim.stir(node);
                });
            }
            12 => self.delete(Key::Health(node.into())),
            13 => self.machine(node).agent.iter_mut().for_each(|agent| agent.clock_behind = Period::minutes(30)),
            _ => {
                self.machine(node).foreign_taints += 1;
                self.store.node(node).marks.taints.push(Taint { key: FOREIGN.into(), ..Taint::default() });
            }
        }
    }

    fn delete(&mut self, key: Key) {
        if self.store.snapshot.version_of(&key).is_some() {
            self.store.change(&key, Change::Delete);
        }
    }
}
