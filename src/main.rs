use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    nodemend::cli::Cli::parse().run()
}
