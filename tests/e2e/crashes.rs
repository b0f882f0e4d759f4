//! Controllers that are killed, and an API server that goes away.

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use serde_json::json;
use testkit::{
    Lab,
    api::{HEALTHS, NODES, name},
    history::History,
    machine::Condition,
    objects::Marks,
    proxy::{Fate, Proxy},
    wait::wait_until,
};

use crate::READ_ONLY;

/// Repairs a new node, and kills the controller when the proxy first holds something. Returns whether it did.
async fn repair_with_a_kill(
    lab: &mut Lab,
    proxy: &Proxy,
    node: &str,
    step: &str,
    rule: impl FnMut(&str) -> Fate + Send + 'static,
) -> bool {
    let machine = lab.fleet.add(node, "a").await;
    lab.run_pod(node, node, json!([])).await;
    let before = lab.get(NODES, node).await;
    proxy.set_rule(rule);
    let (api, alerts, mut killed) = (&lab.cluster.api, &lab.alerts, false);
    let repair = async {
        alerts.fire(node, READ_ONLY).await;
        if step != "replace" {
            wait_until(&format!("{node} to reboot"), async || machine.reboots() > 0).await;
            alerts.resolve(node, READ_ONLY).await;
        }
        api.wait_repair(node, "Succeeded").await;
        wait_until(&format!("{node}'s repair to be wound up"), async || {
            let cluster = api.get("/apis/nodemend.io/v1alpha1/repairclusters", "cluster").await;
            let health = api.get(HEALTHS, node).await;
            [&health["spec"]["repair"], &api.pool("a").await["slot"], &cluster["spec"]["slots"]]
                .iter()
                .all(|left| left.is_null())
        })
        .await;
    };
    let kill = async {
        proxy.wait_held().await;
        lab.controller.kill();
        killed = true;
        proxy.release();
        lab.controller.start().await;
    };
    let (mut repair, mut kill) = (Box::pin(repair), Box::pin(kill));
    tokio::select! {
        () = &mut kill => repair.await,
        () = &mut repair => if proxy.has_held() { kill.as_mut().await },
    }
    drop(kill);

    assert_eq!((lab.rebooter.requests(node), lab.repairs(node).await.len()), (1, 1), "{node}");
    if step == "replace" {
        let new_node = format!("{node}-new");
        assert_eq!(lab.marks(&new_node).await, Marks::default(), "{new_node}");
        lab.fleet.remove(&new_node);
        lab.delete(NODES, &new_node).await;
    } else {
        assert_eq!(machine.reboots(), 1, "{node}");
        lab.assert_restored(&before).await;
        lab.delete(NODES, node).await;
    }
    killed
}

#[tokio::test]
async fn a_kill_after_any_write_still_ends_in_one_reboot_and_a_clean_node() {
    kill_after_each_write("reboot").await;
}

#[tokio::test]
async fn a_kill_after_any_write_still_ends_in_one_request_for_a_reset() {
    kill_after_each_write("reset").await;
}

#[tokio::test]
async fn a_kill_after_any_write_still_ends_in_one_request_for_a_replacement() {
    kill_after_each_write("replace").await;
}

async fn kill_after_each_write(step: &str) {
    let mut lab = Lab::start(json!({"verify": {"quietFor": "100ms"}, "limits": {"rebuildsPerPoolPerDay": 100}})).await;
    let fault = json!({"rebootAfter": "100ms", "steps": [step]});
    lab.policy.change(json!({"faults": {READ_ONLY: fault}, "reset": lab.by_webhook(), "replace": lab.by_webhook()}));
    let proxy = lab.insert_proxy().await;
    lab.fleet.add("bystander", "a").await;
    let mut last = 1;
    loop {
        let mut writes = 0;
        let rule = move |_: &str| {
            writes += 1;
            [Fate::Pass, Fate::HoldReply, Fate::Hold][(writes.cmp(&last) as i8 + 1) as usize]
        };
        let node = format!("killed-after-{last}");
        if !repair_with_a_kill(&mut lab, &proxy, &node, step, rule).await {
            break;
        }
        let is_noted = async || lab.get(HEALTHS, &node).await["spec"]["nodeDeletedAt"].is_string();
        wait_until("the node's deletion to be noted", is_noted).await;
        last += testkit::one_in();
    }
    assert!(last > 12, "a repair has more writes than {last}");

    // And between the reboot call and the write that stores its reply.
    let (calls, before) = (lab.rebooter.counter(), lab.rebooter.calls().len());
    let rule = move |_: &str| if calls() > before { Fate::Hold } else { Fate::Pass };
    assert!(repair_with_a_kill(&mut lab, &proxy, "killed-after-the-call", step, rule).await);
}

#[tokio::test]
async fn two_leaders_that_are_killed_at_random_never_mark_two_nodes_of_a_pool() {
    let mut lab = Lab::start(json!({"limits": {"breaker": {"nodes": 100}}})).await;
    // With a Lease each, both lead.
    let mut rival = lab.replica();
    rival.namespace = "kube-system";
    rival.start().await;
    for controller in [&lab.controller, &rival] {
        controller.wait_metric("nodemend_leader", &[], 1).await;
    }
    let nodes = ["a1", "a2", "a3", "a4", "b1", "b2", "b3", "b4"];
    for node in nodes {
        lab.fleet.add(node, &node[..1]).await;
        lab.run_pod(node, node, json!([])).await;
    }
    let history = History::record(&lab, NODES).await;

    let (api, alerts, machines) = (&lab.cluster.api, &lab.alerts, &lab.fleet.machines);
    let kills = Cell::new(0);
    let repairs = futures::future::join_all(nodes.map(async |node| {
        alerts.fire(node, READ_ONLY).await;
        wait_until(&format!("{node} to reboot"), async || machines.get(node).unwrap().reboots() > 0).await;
        // However fast the repairs are, each of them meets a kill.
        let kills_before = kills.get();
        wait_until("a kill", async || kills.get() > kills_before).await;
        alerts.resolve(node, READ_ONLY).await;
        api.wait_repair(node, "Succeeded").await;
        api.wait_marks(node, Marks::default()).await;
    }));
    let mut random = 0x2545_f491_u32;
    let killer = async {
        loop {
            random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            tokio::time::sleep(Duration::from_millis(u64::from(random >> 8) % 2000)).await;
            let victim = if random >> 31 == 0 { &mut lab.controller } else { &mut rival };
            victim.kill();
            kills.set(kills.get() + 1);
            victim.start().await;
        }
    };
    tokio::select! {
        _ = repairs => {}
        () = killer => {}
    }

    let mut marked = BTreeMap::new();
    let mut marks = 0;
    for version in history.until_now().await {
        let (node, is_marked) = (name(&version).to_owned(), Marks::of(&version).cordoned);
        match (is_marked, marked.get(&node[..1])) {
            (true, Some(other)) => assert_eq!(*other, node, "two nodes of a pool are marked"),
            (true, None) => marks += usize::from(marked.insert(node[..1].to_owned(), node).is_none()),
            (false, _) => marked.retain(|_, other| *other != node),
        }
    }
    assert_eq!(marks, nodes.len());
    assert_eq!(nodes.map(|node| lab.rebooter.requests(node)), [1; 8]);
}

#[tokio::test]
async fn a_repair_outlasts_a_minute_without_the_api_server_and_no_alert_is_lost() {
    let mut lab = Lab::start(json!({"pools": {"b": {"reboot": {"enabled": false}}}})).await;
    let (first, second) = (lab.fleet.add("first", "a").await, lab.fleet.add("second", "b").await);
    let _monitoring = lab.start_monitoring().await;
    first.hold_boot();
    first.set(Condition::ReadOnly);
    lab.wait_accepted("first").await;

    lab.cluster.stop_api_server();
    second.set(Condition::ReadOnly);
    first.finish_boot();
    tokio::time::sleep(Duration::from_secs(60)).await;
    let refused = lab.controller.metric("nodemend_alerts_received_total", &[("result", "unavailable")]).await;
    assert!(refused > Some(0.0), "no notification came during the outage");
    lab.cluster.start_api_server().await;

    lab.wait_repair("first", "Succeeded").await;
    lab.wait_marks("first", Marks::default()).await;
    assert_eq!(lab.rebooter.requests("first"), 1);
    assert_eq!(lab.wait_reason("second", "RebootDisabled").await["name"], READ_ONLY);
}
