//! Properties, each tried on inputs drawn from a fixed seed. `PROPTEST_RNG_SEED` chooses another.

mod ledger;
mod parsers;

use proptest::test_runner::{Config, RngSeed};

fn cases(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}
