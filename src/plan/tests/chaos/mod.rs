//! The real ledger and planner in a cluster where everything goes wrong, on a virtual clock.
//!
//! One seed picks the pools, the policy and every mishap. `NODEMEND_SEEDS=7..8` replays one.

mod checks;
mod cluster;
mod replica;

use std::collections::BTreeMap;

use jiff::Timestamp;

use self::checks::Checks;
use self::cluster::Machine;
use self::replica::Replica;
use super::START;
use super::store::Store;
use crate::config::Policy;
use crate::period::Period;

const TROUBLE_LASTS: u64 = 3600;
/// Long enough for every node of a pool to fail its repair in turn.
const CALM_LASTS: u64 = 3 * 3600;

type Happening = Box<dyn FnOnce(&mut Sim)>;

struct Sim {
    random: u64,
    now: Timestamp,
    agenda: BTreeMap<(Timestamp, u64), Happening>,
    scheduled: u64,
    policy: Policy,
    store: Store,
    machines: BTreeMap<String, Machine>,
    replicas: [Replica; 2],
    /// In percent: how often a request or a notification goes wrong.
    mishaps: u64,
    checks: Checks,
}

impl Sim {
    /// SplitMix64.
    fn below(&mut self, bound: u64) -> u64 {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random ^ (self.random >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }

    fn calm(&self) -> bool {
        self.now >= START + Period::seconds(TROUBLE_LASTS)
    }

    fn mishap(&mut self) -> bool {
        !self.calm() && self.below(100) < self.mishaps
    }

    /// Usually a few milliseconds, and now and then up to twenty seconds.
    fn lag(&mut self) -> Period {
        let longest = if self.mishap() { 20_000 } else { 20 };
        Period::millis(self.below(longest))
    }

    fn at(&mut self, at: Timestamp, happening: impl FnOnce(&mut Sim) + 'static) {
        self.scheduled += 1;
        self.agenda.insert((at.max(self.now), self.scheduled), Box::new(happening));
    }

    fn soon(&mut self, happening: impl FnOnce(&mut Sim) + 'static) {
        let at = self.now + self.lag();
        self.at(at, happening);
    }

    fn within(&mut self, seconds: u64, happening: impl FnOnce(&mut Sim) + 'static) {
        let at = self.now + Period::millis(self.below(seconds * 1000));
        self.at(at, happening);
    }

    fn new(seed: u64) -> Self {
        let (agenda, store, machines, replicas, checks) = Default::default();
        let policy = Policy::default();
        let mut sim = Self {
            random: seed,
            now: START,
            agenda,
            scheduled: 0,
            policy,
            store,
            machines,
            replicas,
            mishaps: 0,
            checks,
        };
        sim.mishaps = sim.below(15);
        let policy = format!(
            "reboot: {{enabled: true, methods: [webhook], webhook: {{url: 'http://bmc.test'}}, cooldown: {}m}}\n\
             limits: {{concurrentReboots: {}, rebootsPerNodePerDay: {}, breaker: {{nodes: {}}}, cordonedNodes: {}}}\n\
             pools: {{c: {{dryRun: {}, reboot: {{enabled: {}}}}}}}",
            10 + sim.below(110),
            1 + sim.below(3),
            1 + sim.below(3),
            2 + sim.below(4),
            sim.below(2) == 0,
            sim.below(3) == 0,
            sim.below(3) > 0,
        );
        sim.policy = Policy::parse(policy.as_bytes()).unwrap();
        sim.store.world.version = "v1.34.1".into();
        sim
    }

    fn run(mut self) -> Checks {
        self.populate();
        (0..2).for_each(|replica| self.start(replica));
        let end = START + Period::seconds(TROUBLE_LASTS + CALM_LASTS);
        while let Some(((at, _), happening)) = self.agenda.pop_first().filter(|((at, _), _)| *at < end) {
            assert!(self.scheduled < 1_000_000, "the controllers never settle");
            self.now = at;
            happening(&mut self);
            for key in std::mem::take(&mut self.store.changed) {
                self.check_write(&key);
                self.tell_watches(&key);
            }
        }
        self.check_end();
        self.checks
    }
}

#[test]
fn the_rules_hold_whatever_goes_wrong() {
    let seeds = std::env::var("NODEMEND_SEEDS").unwrap_or("0..200".into());
    let (from, to) = seeds.split_once("..").expect("NODEMEND_SEEDS is FROM..TO");
    let (from, to): (u64, u64) = (from.parse().unwrap(), to.parse().unwrap());
    let mut outcomes = BTreeMap::new();
    for seed in from..to {
        let checks = std::panic::catch_unwind(|| Sim::new(seed).run());
        let checks =
            checks.unwrap_or_else(|_| panic!("seed {seed} failed; replay it with NODEMEND_SEEDS={seed}..{}", seed + 1));
        checks.ended.into_values().for_each(|phase| *outcomes.entry(phase).or_insert(0) += 1);
    }
    println!("{outcomes:?}");
    assert!(to - from < 50 || outcomes.len() == 3, "the seeds do not reach every ending: {outcomes:?}");
}
