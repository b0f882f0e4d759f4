//! The simulation with everything going wrong. One seed picks the pools, the policy and every mishap.
//!
//! `NODEMEND_SEEDS=7..8` replays one, and `NODEMEND_TRACE=1` prints what happens in it.

mod cluster;
pub(crate) mod first_release;
mod people;
mod requests;
mod rules;
mod steps;
mod trouble;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;

pub use self::people::Meddling;
use self::rules::Rules;
use super::{Seen, Sim};
use crate::model::time::Period;

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
const TROUBLE_LASTS: u64 = 3600;
/// Longer than any one piece of trouble lasts.
const RECOVER_FOR: Period = Period::minutes(31);
/// Long enough for every node to fail its repair in turn.
const GIVE_UP_AFTER: Period = Period::minutes(23 * 60);

/// Below this seed, each write is also encoded, and decoded with today's types and the first release's. That is slow.
const ENCODED_SEEDS: u64 = 600;

fn run(seed: u64) -> Rules {
    let mut sim = cluster::of_seed(seed);
    sim.store.through_json = seed % cluster::FIRST_SEED_WITH_STEPS < ENCODED_SEEDS;
    let mut rules = Rules::new(&sim);
    let trace = std::env::var_os("NODEMEND_TRACE").is_some();
    let mut observer = |sim: &Sim, seen: Seen| {
        if trace {
            print(sim, &seen);
        }
        assert!(sim.scheduled < 1_000_000, "the controllers never settle");
        rules.see(sim, &seen);
    };
    sim.run(START + Period::seconds(TROUBLE_LASTS), &mut observer);
    sim.mishaps = 0;
    sim.run(sim.now + RECOVER_FOR, &mut observer);
    while let Err(unfinished) = rules::is_settled(&sim) {
        assert!(sim.now < START + GIVE_UP_AFTER, "{unfinished}");
        sim.run(sim.now + Period::seconds(127), &mut observer);
    }
    rules
}

fn print(sim: &Sim, seen: &Seen) {
    use crate::plan::Key;
    let snapshot = &sim.store.snapshot;
    let object = match seen {
        Seen::Changed(Key::Node(name)) => format!("{:?}", snapshot.nodes.get(name)),
        Seen::Changed(Key::Health(name)) => format!("{:?}", snapshot.healths.get(name)),
        Seen::Changed(Key::Pool(name)) => format!("{:?}", snapshot.pools.get(name)),
        Seen::Changed(Key::Request(name)) => format!("{:?}", snapshot.requests.get(name)),
        Seen::Changed(Key::Cluster) => format!("{:?}", snapshot.cluster()),
        _ => String::new(),
    };
    println!("{} {seen:?} {object}", sim.now);
}

#[test]
fn the_rules_hold_whatever_goes_wrong() {
    let seeds = std::env::var("NODEMEND_SEEDS").unwrap_or("0..450,1000000..1000040,2000000..2000120".into());
    for range in seeds.split(',') {
        let (from, to) = range.split_once("..").expect("NODEMEND_SEEDS is FROM..TO");
        run_seeds(from.parse().unwrap(), to.parse().unwrap());
    }
}

fn run_seeds(from: u64, to: u64) {
    let (next, endings, failed) =
        (AtomicU64::new(from), Mutex::new(BTreeMap::<String, u64>::new()), Mutex::new(Vec::new()));
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < to) {
            match std::panic::catch_unwind(|| run(seed)) {
                Ok(rules) => {
                    rules.endings().for_each(|ending| *endings.lock().unwrap().entry(ending).or_default() += 1)
                }
                Err(_) => {
                    eprintln!("seed {seed} failed; replay it with NODEMEND_SEEDS={seed}..{}", seed + 1);
                    failed.lock().unwrap().push(seed);
                }
            }
            if failed.lock().unwrap().len() >= 10 {
                break;
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let (endings, failed) = (endings.into_inner().unwrap(), failed.into_inner().unwrap());
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    println!("{} seeds held, with these endings: {endings:#?}", to - from);
    assert!(to - from < 450 || endings.len() >= rules::KINDS_OF_ENDING, "the seeds do not reach every ending");
}
