//! A rollback in the middle of each step beyond the reboot. The old release knows none of them, and must send nothing.

use std::{path::Path, time::Duration};

use serde_json::json;
use testkit::{Lab, READ_ONLY, machine::Condition, rebooter::Reply, wait::wait_until};

use crate::{HARMLESS, rewrite_health};

/// Each is the name of a node and of its pool, with that pool's only step.
const NODES: [(&str, &str); 4] =
    [("cycling", "powerCycle"), ("resetting", "reset"), ("replacing", "replace"), ("unapproved", "reset")];
/// Longer than either release waits before it sends a request again or tries its next method.
const WATCH_FOR: Duration = Duration::from_secs(25);

pub async fn roll_back_during_each(old: &Path, new: &Path) {
    println!("new -> old -> new, in the middle of each later step:");
    let base =
        json!({"faults": {HARMLESS: {}}, "limits": {"breaker": {"nodes": 100}}, "reboot": {"methodTimeout": "5s"}});
    let mut lab = Lab::start(base).await;
    let without_steps = std::fs::read_to_string(&lab.policy.path).unwrap();
    for (node, step) in NODES {
        let mut settings = lab.by_webhook();
        settings["approval"] = json!(node == "unapproved");
        lab.policy.change(json!({"pools": {node: {step: settings, "faults": {READ_ONLY: {"steps": [step]}}}}}));
    }
    lab.set_binary(new).await;
    lab.rebooter.script([Reply { status: 202, reboots: false }; 3]);
    for (node, _) in NODES {
        lab.fleet.add(node, node).await.set(Condition::ReadOnly);
        lab.alerts.fire(node, READ_ONLY).await;
    }
    wait_until("each step to be ordered", async || lab.rebooter.calls().len() == 3).await;
    lab.wait_reason("unapproved", "AwaitingApproval").await;

    // The old release would refuse the keys that it does not know.
    lab.policy.write(&without_steps);
    for (name, binary) in [("old", old), ("new", new)] {
        lab.set_binary(binary).await;
        for (node, _) in NODES {
            rewrite_health(&lab, node).await;
        }
        tokio::time::sleep(WATCH_FOR).await;
        for (node, _) in NODES {
            assert_eq!(lab.rebooter.requests(node), usize::from(node != "unapproved"), "requests for {node}");
            assert!(lab.marks(node).await.cordoned, "{node} is back in service");
        }
        println!("  the {name} release has sent nothing, and every node is still marked");
        lab.policy.change(json!({}));
    }
}
