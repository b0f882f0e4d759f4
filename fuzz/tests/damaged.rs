//! The fuzzer's starting points, whole and damaged.

use fastrand::Rng;

#[test]
fn the_readers_survive_damaged_files() {
    for (kind, read) in [("notification", fuzz::notification as fn(&[u8]) -> bool), ("policy", fuzz::policy)] {
        for file in std::fs::read_dir(format!("../tests/data/seeds/{kind}")).unwrap() {
            let sound = std::fs::read(file.unwrap().path()).unwrap();
            assert!(read(&sound));
            for seed in 0..500 {
                let mut rng = Rng::with_seed(seed);
                let (mut bytes, at, from) = (sound.clone(), rng.usize(..sound.len() - 8), rng.usize(..sound.len() - 8));
                bytes.splice(at..at + rng.usize(..4), sound[from..from + rng.usize(..8)].iter().copied());
                assert!(std::panic::catch_unwind(|| read(&bytes)).is_ok(), "seed {seed} fails");
            }
        }
    }
}
