//! What every provider must do. Each case has a node and a pool of its own, and all run at once.

use serde_json::{Value, json};
use testkit::{
    Lab,
    api::{REQUESTS, text},
    objects::{Marks, request},
    proxy::{Fate, Proxy, Shown},
    wait::wait_until,
};

use super::{
    front::Front,
    orders::{Order, Orders, Trouble},
};

pub const POOLS: [&str; 6] = ["throttled", "reply-lost", "slow", "refused", "killed", "wrong"];
const TROUBLES: [Trouble; 6] =
    [Trouble::Throttled, Trouble::ReplyLost, Trouble::Slow, Trouble::Refused, Trouble::None, Trouble::None];

/// How the orders reach the provider.
pub enum Route<'a> {
    Through(&'a Front),
    /// As writes to the API server, whose method and path begin like this.
    ApiServer(&'static str),
}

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
pub async fn run(lab: &mut Lab, route: Route<'_>, subject: Subject<'_>) -> Proxy {
    let Subject { step, method, policy, nodes, secrets } = subject;
    let orders = match route {
        Route::Through(front) => front.orders.clone(),
        Route::ApiServer(_) => Orders::default(),
    };
    for ((node, id), trouble) in nodes.iter().cloned().zip(TROUBLES) {
        orders.expect(node, id, trouble);
    }
    lab.policy.change(
        json!({step: {"enabled": true, "methods": [method], "approval": false}, "limits": {"concurrentReboots": 10}}),
    );
    lab.policy.change(policy);
    let proxy = lab.insert_proxy().await;
    let ask = |pool: &str| request(pool, json!({"action": step, "pool": pool}));

    // The controller dies after it has stored its intent, and before it has sent anything.
    let trouble = trouble_at_the_api_server(&route, &orders);
    proxy.set_rule_for_all(
        move |shown| {
            if shown.body.contains(r#""outcome":"Sent""#) { Fate::HoldReply } else { trouble(shown) }
        },
    );
    lab.create(REQUESTS, ask("killed")).await;
    proxy.wait_held().await;
    lab.controller.kill();
    proxy.release();
    proxy.set_rule_for_all(trouble_at_the_api_server(&route, &orders));
    assert_eq!(orders.count(&nodes[4].0), 0);
    lab.controller.start().await;
    for pool in POOLS.into_iter().take(nodes.len()).filter(|pool| *pool != "killed") {
        lab.create(REQUESTS, ask(pool)).await;
    }

    for (pool, (node, _)) in POOLS.into_iter().zip(&nodes).take(5) {
        let ended = lab.wait_request(pool).await;
        let want = if pool == "refused" { (json!("Failed"), 0) } else { (json!("Succeeded"), 1) };
        assert_eq!((ended["phase"].clone(), orders.count(node)), want, "{pool}: {ended}");
    }
    let refused = lab.repairs(&nodes[3].0).await.remove(0);
    assert!(text(&refused["status"]["message"]).contains("no method accepted"), "{refused}");
    if let Some((node, _)) = nodes.get(5) {
        let message = async || lab.get(REQUESTS, "wrong").await["status"]["message"].to_string();
        wait_until("the wrong machine to be noticed", async || message().await.contains("another machine")).await;
        assert_eq!((lab.marks(node).await, orders.count(node)), (Marks::default(), 0));
    }
    lab.assert_kept_secret(secrets).await;
    proxy
}

fn trouble_at_the_api_server(route: &Route, orders: &Orders) -> impl Fn(Shown) -> Fate + use<> {
    let (sign, orders) = (if let Route::ApiServer(sign) = route { Some(*sign) } else { None }, orders.clone());
    move |Shown { method, path, body }| {
        let request = format!("{method} {path} {body}");
        if !sign.is_some_and(|sign| request.starts_with(sign)) || request.contains("dryRun") {
            return Fate::Pass;
        }
        match orders.note(Order::Replace, &request).trouble {
            Trouble::Throttled => Fate::Throttle,
            Trouble::ReplyLost => Fate::Nonsense,
            Trouble::Refused => Fate::Refuse,
            Trouble::Slow | Trouble::None => Fate::Pass,
        }
    }
}
