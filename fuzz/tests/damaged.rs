//! The fuzzer's starting points, whole and damaged.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

#[test]
fn the_readers_survive_damaged_files() {
    let config = Config { cases: 500, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() };
    for (kind, read) in [("notification", fuzz::notification as fn(&[u8]) -> bool), ("policy", fuzz::policy)] {
        for file in std::fs::read_dir(format!("../tests/data/seeds/{kind}")).unwrap() {
            let sound = std::fs::read(file.unwrap().path()).unwrap();
            assert!(read(&sound));
            let places = 0..sound.len() - 8;
            // The readers assert what must hold, whether they accept the bytes or not.
            proptest!(config.clone(), |(at in places.clone(), lost in 0..4_usize, from in places, added in 0..8_usize)| {
                let mut bytes = sound.clone();
                bytes.splice(at..at + lost, sound[from..from + added].iter().copied());
                read(&bytes);
            });
        }
    }
}
