//! Properties, each tried on inputs drawn from fixed seeds. A failure names its seed.

mod ledger;
mod parsers;

use fastrand::Rng;

fn for_seeds(count: u64, check: impl Fn(&mut Rng) + std::panic::RefUnwindSafe) {
    for seed in 0..count {
        assert!(std::panic::catch_unwind(|| check(&mut Rng::with_seed(seed))).is_ok(), "seed {seed} fails");
    }
}
