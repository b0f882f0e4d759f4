//! `make bench`: the release binary on a real API server. CONTRIBUTING.md explains each figure.

mod agents;
mod backtest;
mod churn;
mod fleet;
mod intake;
mod objects;
mod readers;
mod request;
mod rig;
mod scale;

use std::process::ExitCode;

use clap::Parser;
use rig::Rig;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Backtest,
    Churn,
    Request,
    Scale,
    /// `scale`, and then a fleet of agents on its cluster
    Fleet,
}

#[derive(Parser)]
struct Options {
    #[arg(default_values = ["backtest", "churn", "request", "fleet"])]
    parts: Vec<Part>,
}

#[derive(Default)]
struct Table {
    missed: usize,
}

impl Table {
    fn row(&mut self, measure: &str, measured: String, goal: &str, met: bool) {
        self.missed += usize::from(!met);
        println!("| {measure} | {measured} | {goal}{} |", if met { "" } else { ": **missed**" });
    }
}

/// By nearest rank.
fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Options { parts } = Options::parse();
    if parts.contains(&Part::Fleet) {
        agents::allow_enough_sockets();
    }
    let mut table = Table::default();
    println!("| Measure | Measured | Goal |\n|---|---|---|");
    if parts.contains(&Part::Backtest) {
        backtest::run(&mut table).await;
    }
    if parts.contains(&Part::Request) {
        request::run(&mut table).await;
    }
    let mut rig = Rig::start().await;
    if parts.contains(&Part::Churn) {
        churn::run(&mut rig, &mut table).await;
    }
    if parts.contains(&Part::Scale) || parts.contains(&Part::Fleet) {
        scale::run(&mut rig, &mut table).await;
        if parts.contains(&Part::Fleet) {
            fleet::run(&mut rig, &mut table).await;
        }
        intake::run(&mut rig, &mut table).await;
    }
    if table.missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
