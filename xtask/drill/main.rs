//! `make drill`: breaks a real node in a QEMU guest, and times how nodemend heals it.

mod bmc;
mod cri_proxy;
mod drills;
mod hypervisor;
mod install;
mod network;
mod nodes;
mod observe;
mod policy;
mod stage;

use std::{panic::AssertUnwindSafe, path::Path, process::ExitCode, time::Instant};

use clap::{Parser, ValueEnum};
use drills::Drill;
use futures::FutureExt;
use nodemend::service::stop_signal;
use stage::Stage;

#[derive(Parser)]
struct Options {
    /// Leave the guests and the cluster up at the end
    #[arg(long)]
    keep: bool,
    /// [default: all]
    drills: Vec<Drill>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let base = nodes::base_system();
    network::isolate();
    in_the_lab(options, &base)
}

#[tokio::main(flavor = "current_thread")]
async fn in_the_lab(Options { keep, drills }: Options, base: &Path) -> ExitCode {
    let drills = if drills.is_empty() { Drill::value_variants() } else { &drills };
    let mut passed = false;
    let drilling = async {
        let mut stage = Stage::power_on(base).await;
        passed = AssertUnwindSafe(run(&mut stage, drills)).catch_unwind().await.is_ok();
        if !passed {
            eprintln!("{}\nThe drill failed.", stage.post_mortem().await);
        }
        if keep {
            stage.invite();
            std::future::pending::<()>().await;
        }
    };
    // Dropping the stage stops every process and removes its files.
    tokio::select! {
        biased;
        stopped = stop_signal() => stopped.unwrap(),
        () = drilling => {}
    }
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn run(stage: &mut Stage, drills: &[Drill]) {
    let began = Instant::now();
    stage.install(drills[0].policy()).await;
    println!("\n| Drill | Fault | Healed by | Detected | Recovered |\n|---|---|---|--:|--:|");
    for drill in drills {
        stage.set_policy(drill.policy()).await;
        stage.settle().await;
        let row = drill.run(stage).await;
        stage.check_memory().await;
        println!("| `{}` | {row} |", drill.to_possible_value().unwrap().get_name());
    }
    let (minutes, peak) = (began.elapsed().as_secs() / 60, stage.peak_mib.get());
    println!("\nPassed in {minutes} minutes. The agent's peak resident memory: {peak:.1} MiB.");
}
