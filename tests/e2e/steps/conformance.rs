//! What every provider that is reached over HTTP must do. Each case has a node and a pool of its own, and all run at once.

use serde_json::{Value, json};
use testkit::{
    Lab,
    api::{REQUESTS, text},
    objects::{Marks, request},
    proxy::{Fate, Proxy},
    wait::wait_until,
};

use super::front::{Front, Known, Trouble};

pub const POOLS: [&str; 6] = ["throttled", "reply-lost", "slow", "refused", "killed", "wrong"];
const TROUBLES: [Trouble; 6] =
    [Trouble::Throttled, Trouble::ReplyLost, Trouble::Slow, Trouble::Refused, Trouble::None, Trouble::None];

/// A provider that is ready for the suite.
pub struct Subject<'a> {
    pub step: &'a str,
    pub method: &'a str,
    /// Besides the step's switch and its method.
    pub policy: Value,
    /// For each of [`POOLS`]: its node, and the provider's ID for the machine. In the last, the provider knows that ID as
    /// another machine. A provider that looks nothing up leaves it out.
    pub nodes: Vec<(String, String)>,
    pub secrets: &'a [&'a str],
}

/// The controller needs the returned proxy from then on.
pub async fn run(lab: &mut Lab, front: &Front, Subject { step, method, policy, nodes, secrets }: Subject<'_>) -> Proxy {
    for ((node, id), trouble) in nodes.iter().cloned().zip(TROUBLES) {
        front.shared.nodes.lock().unwrap().insert(node, Known { id, trouble, orders: 0 });
    }
    lab.policy.change(
        json!({step: {"enabled": true, "methods": [method], "approval": false}, "limits": {"concurrentReboots": 10}}),
    );
    lab.policy.change(policy);
    let proxy = lab.insert_proxy().await;
    let ask = |pool: &str| request(pool, json!({"action": step, "pool": pool}));

    // The controller dies after it has stored its intent, and before it has sent anything.
    proxy.set_rule_for_all(
        |shown| if shown.body.contains(r#""outcome":"Sent""#) { Fate::HoldReply } else { Fate::Pass },
    );
    lab.create(REQUESTS, ask("killed")).await;
    proxy.wait_held().await;
    lab.controller.kill();
    proxy.release();
    assert_eq!(front.orders(&nodes[4].0), 0);
    lab.controller.start().await;
    for pool in POOLS.into_iter().take(nodes.len()).filter(|pool| *pool != "killed") {
        lab.create(REQUESTS, ask(pool)).await;
    }

    for (pool, (node, _)) in POOLS.into_iter().zip(&nodes).take(5) {
        let ended = lab.wait_request(pool).await;
        let want = if pool == "refused" { (json!("Failed"), 0) } else { (json!("Succeeded"), 1) };
        assert_eq!((ended["phase"].clone(), front.orders(node)), want, "{pool}: {ended}");
    }
    let refused = lab.repairs(&nodes[3].0).await.remove(0);
    assert!(text(&refused["status"]["message"]).contains("no method accepted"), "{refused}");
    if let Some((node, _)) = nodes.get(5) {
        let message = async || lab.get(REQUESTS, "wrong").await["status"]["message"].to_string();
        wait_until("the wrong machine to be noticed", async || message().await.contains("another machine")).await;
        assert_eq!((lab.marks(node).await, front.orders(node)), (Marks::default(), 0));
    }
    lab.assert_kept_secret(secrets).await;
    proxy
}
