//! A cluster on a virtual clock, around the real ledger, planner, order of requests and agent.
//!
//! `nodemend simulate` runs a scenario on it with nothing else going wrong. The tests in `chaos` make everything go wrong.

mod agent;
mod alerts;
#[cfg(test)]
pub(crate) mod chaos;
mod hooks;
mod machine;
#[cfg(test)]
mod month;
pub mod outside;
mod pods;
mod providers;
mod replica;
mod scenario;
mod steps;
pub mod store;
mod timeline;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use self::machine::Machine;
use self::replica::Replica;
pub use self::scenario::Scenario;
use self::store::Store;
use crate::model::time::Period;
use crate::model::{Call, FaultName, NodeName, Outcome, Pod, ProviderRequest};
use crate::plan::{Event, HookCall, Key};
use crate::policy::Policy;

type Task = Box<dyn FnOnce(&mut Sim)>;

/// What an observer is told of, right after it has happened.
#[derive(Debug)]
#[cfg_attr(not(test), expect(dead_code, reason = "the timeline needs less than the checks do"))]
enum Seen {
    Changed(Key),
    Published(Event),
    Broke {
        node: NodeName,
        fault: FaultName,
    },
    Fixed {
        node: NodeName,
        fault: FaultName,
    },
    Restarted {
        node: NodeName,
        fault: FaultName,
    },
    PodDeleted {
        node: NodeName,
        pod: Pod,
    },
    /// A controller has called an outside method, or an agent has tried one of its ways to reboot.
    RebootAsked {
        request: Box<ProviderRequest>,
        outcome: Outcome,
        /// The machine goes down because of it, whatever the outcome says.
        acts: bool,
        was_down: bool,
    },
    /// A controller's request for a step beyond the reboot has reached its provider.
    StepAsked {
        request: Box<ProviderRequest>,
        /// It will be carried out, whatever the reply says.
        acts: bool,
    },
    /// A step beyond the reboot has done this to the machine.
    StepTaken {
        node: NodeName,
        call: Call,
    },
    /// A hook's service has been called for the first time, or its Job has been made.
    HookStarted {
        call: Box<HookCall>,
        is_repeat: bool,
    },
    /// Something about the machine has changed that the API server does not show.
    MachineChanged {
        node: NodeName,
    },
    /// Time has passed.
    Tick,
    WentDown {
        node: NodeName,
    },
}

#[derive(Default)]
struct Sim {
    policy: Policy,
    now: Timestamp,
    agenda: BTreeMap<(Timestamp, u64), Task>,
    scheduled: u64,
    seen: Vec<Seen>,
    store: Store,
    machines: BTreeMap<NodeName, Machine>,
    replicas: [Replica; 2],
    random: u64,
    /// In percent: how often a request or a notification goes wrong.
    mishaps: u64,
    /// In percent: how often a boot takes up to twenty minutes.
    slow_boots: u64,
    /// Until then, every outside reboot method answers "try again later".
    providers_busy_until: Timestamp,
    /// The nodes that an Alertmanager silence covers.
    silenced: BTreeSet<NodeName>,
    monitoring: alerts::Monitoring,
    hooks: hooks::Hooks,
    steps: steps::Steps,
}

impl Sim {
    fn new(policy: Policy, now: Timestamp) -> Self {
        let mut sim = Self { policy, now, ..Self::default() };
        sim.store.snapshot.version = "v1.34.1".into();
        sim.at(now, Self::repeat_alerts);
        sim
    }

    /// SplitMix64.
    fn below(&mut self, bound: u64) -> u64 {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random ^ (self.random >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }

    fn goes_wrong(&mut self) -> bool {
        self.below(100) < self.mishaps
    }

    /// A few milliseconds, or by mishap up to twenty seconds.
    fn lag(&mut self) -> Period {
        let longest = if self.goes_wrong() { 20_000 } else { 10 };
        Period::millis(self.below(longest))
    }

    fn at(&mut self, at: Timestamp, task: impl FnOnce(&mut Sim) + 'static) {
        self.scheduled += 1;
        self.agenda.insert((at.max(self.now), self.scheduled), Box::new(task));
    }

    fn soon(&mut self, task: impl FnOnce(&mut Sim) + 'static) {
        let at = self.now + self.lag();
        self.at(at, task);
    }

    fn within(&mut self, seconds: u64, task: impl FnOnce(&mut Sim) + 'static) {
        let at = self.now + Period::millis(self.below(seconds * 1000));
        self.at(at, task);
    }

    fn run(&mut self, until: Timestamp, observer: &mut impl FnMut(&Sim, Seen)) {
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 < until) {
            self.now = next.key().0;
            next.remove()(self);
            for key in std::mem::take(&mut self.store.changed) {
                self.tell_replicas(&key);
                self.tell_agents(&key);
                if let Key::Node(node) = &key {
                    self.place_pods(node);
                    self.follow_cordon(node);
                }
                observer(self, Seen::Changed(key));
            }
            std::mem::take(&mut self.seen).into_iter().for_each(|seen| observer(self, seen));
        }
        self.now = until;
    }
}
