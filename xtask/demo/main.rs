//! `make demo`: nodemend repairs emulated nodes on a real control plane.
//!
//! Every line of the story is printed only after it was seen to be true.

use std::process::ExitCode;

use nodemend::service::stop_signal;
use testkit::demo::{replacement, stage::Stage, story};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let keep = match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [] => false,
        [flag] if flag == "--keep" => true,
        _ => {
            eprintln!("usage: demo [--keep]");
            return ExitCode::from(2);
        }
    };
    let mut told = false;
    let demo = async {
        let mut stage = Stage::start().await;
        story::tell(&stage).await;
        replacement::tell(&mut stage).await;
        told = true;
        if keep {
            stage.invite();
            std::future::pending::<()>().await;
        }
    };
    // Dropping the demo stops every process and removes its files.
    tokio::select! {
        biased;
        stopped = stop_signal() => stopped.unwrap(),
        () = demo => {}
    }
    if told { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
