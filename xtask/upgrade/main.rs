//! `make upgrade-test`: an old controller and today's take over each other's repairs, on today's CRDs.

mod stage;
mod steps;

use std::path::{Path, PathBuf};

use clap::Parser;
use serde_json::json;
use stage::{FAILING_POOL, STAGES};
use testkit::{Lab, READ_ONLY, process, wait::wait_until};

/// A fault for which the policy has no action.
const HARMLESS: &str = "Harmless";

#[derive(Parser)]
struct Options {
    /// The binary of the old release
    old: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (old_binary, new_binary) = (Options::parse().old, process::built_binary());
    let (old, new) = (("old", old_binary.as_path()), ("new", new_binary.as_path()));
    for route in [&[old, new][..], &[new, old], &[old, new, old], &[new, old, new]] {
        let (names, binaries): (Vec<_>, Vec<_>) = route.iter().copied().unzip();
        println!("{}:", names.join(" -> "));
        hand_over(&binaries).await;
    }
    steps::roll_back_during_each(&old_binary, &new_binary).await;
}

/// The first binary takes one repair to each stage, the others take over in turn, and the last ends the repairs.
async fn hand_over(binaries: &[&Path]) {
    let mut lab = Lab::start(json!({
        "faults": {HARMLESS: {}},
        "limits": {"breaker": {"nodes": 100}},
        "pools": {FAILING_POOL: {"verify": {"timeout": "5s"}}},
    }))
    .await;
    lab.set_binary(binaries[0]).await;
    let mut nodes_before = Vec::new();
    for stage in STAGES {
        nodes_before.push(stage.add_node(&lab).await);
        lab.alerts.fire(stage.node(), READ_ONLY).await;
    }
    for stage in STAGES {
        stage.wait_reached(&lab).await;
    }

    for binary in &binaries[1..] {
        lab.set_binary(binary).await;
        for stage in STAGES {
            rewrite_health(&lab, stage.node()).await;
            stage.assert_unchanged(&lab).await;
        }
    }

    for stage in STAGES {
        stage.let_go_on(&lab).await;
    }
    for (stage, before) in STAGES.into_iter().zip(&nodes_before) {
        let ending = stage.check_ending(&lab, before).await;
        println!("  swapped while {}: one reboot request, {ending}, no marks left", stage.node());
    }
}

/// Makes the running controller plan for the node and write its `NodeHealth`. An old one then drops the fields that it
/// does not know.
async fn rewrite_health(lab: &Lab, node: &str) {
    let is_open = async || lab.faults(node).await.iter().any(|fault| fault["name"] == HARMLESS);
    lab.alerts.fire(node, HARMLESS).await;
    wait_until(&format!("a second fault of {node} to open"), is_open).await;
    lab.alerts.resolve(node, HARMLESS).await;
    wait_until(&format!("the second fault of {node} to close"), async || !is_open().await).await;
}
