//! Properties, each tried on inputs drawn from fixed seeds. A failure names its seed.

mod ledger;
mod parsers;
mod readers;

use fastrand::Rng;

fn for_seeds(count: u64, check: impl Fn(&mut Rng) + std::panic::RefUnwindSafe) {
    for seed in 0..count {
        assert!(std::panic::catch_unwind(|| check(&mut Rng::with_seed(seed))).is_ok(), "seed {seed} fails");
    }
}

/// The fuzzer's starting points, whole and damaged.
#[test]
fn the_readers_survive_damaged_files() {
    for (kind, read) in [("notification", readers::notification as fn(&[u8]) -> bool), ("policy", readers::policy)] {
        for file in std::fs::read_dir(format!("tests/data/seeds/{kind}")).unwrap() {
            let sound = std::fs::read(file.unwrap().path()).unwrap();
            assert!(read(&sound));
            for_seeds(500, |rng| {
                let (mut bytes, at, from) = (sound.clone(), rng.usize(..sound.len() - 8), rng.usize(..sound.len() - 8));
                bytes.splice(at..at + rng.usize(..4), sound[from..from + rng.usize(..8)].iter().copied());
                read(&bytes);
            });
        }
    }
}
