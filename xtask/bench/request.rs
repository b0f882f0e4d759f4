//! Requests for 500 and for 5,000 nodes, each from its creation to its end.

use std::{sync::atomic::Ordering, time::Duration};

use serde_json::{Value, json};
use testkit::{
    api::{HEALTHS, REQUESTS, name},
    net::Task,
    objects::request,
    wait::wait_within,
};

use crate::{
    Table,
    objects::node_name,
    rig::Rig,
    scale::{LARGE, SMALL},
};

/// etcd's default.
const OBJECT_LIMIT_KIB: usize = 1536;

struct Figures {
    object_kib: usize,
    peak_mib: f64,
    /// These two are for each node.
    cpu_millis: f64,
    writes: f64,
}

pub async fn run(table: &mut Table) {
    let in_a_small_cluster = {
        let (rig, _agents) = cluster_of(SMALL).await;
        roll(&rig, SMALL).await
    };
    let (rig, _agents) = cluster_of(LARGE).await;
    let (small, large) = (roll(&rig, SMALL).await, roll(&rig, LARGE).await);
    let measured = format!("{} KiB", large.object_kib);
    table.row("A request that names 5000 nodes, as stored", measured, "1536 KiB", large.object_kib < OBJECT_LIMIT_KIB);
    let measured = format!("{:.1} MiB", large.peak_mib);
    table.row("Peak memory while it reboots them, 100 at a time", measured, "48 MiB", large.peak_mib <= 48.0);
    for (measure, small, large) in [
        ("Its milliseconds of CPU for each node, for 500 and for 5000 of them", small.cpu_millis, large.cpu_millis),
        ("Its writes for each node, for 500 and for 5000 of them", small.writes, large.writes),
    ] {
        table.row(measure, format!("{small:.1} and {large:.1}"), "No worse (within 10%)", large <= small * 1.1);
    }
    let measured = format!("{:.1} ms and {:.1} writes", in_a_small_cluster.cpu_millis, in_a_small_cluster.writes);
    table.row("The same for 500 nodes that are a whole cluster", measured, "None", true);
}

async fn cluster_of(size: usize) -> (Rig, Task) {
    let mut rig = Rig::start().await;
    rig.add_nodes(0..size).await;
    rig.start_controller("30d", json!({})).await;
    rig.settle().await;
    let agents = answer_for_the_agents(&rig).await;
    (rig, agents)
}

async fn roll(rig: &Rig, size: usize) -> Figures {
    wait_for_quiet(rig).await;
    let (cpu, writes, reboots) = (rig.cpu(), rig.writes().await, rig.reboots.load(Ordering::Relaxed));
    let nodes: Vec<_> = (0..size).map(node_name).collect();
    let name = format!("for-{size}");
    rig.api.create(REQUESTS, request(&name, json!({"action": "reboot", "nodes": nodes, "now": true}))).await;
    let ended = wait_within(Duration::from_secs(1700), "the request to end", async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        // Reading the request each second would load the API server more, the larger it is.
        if rig.reboots.load(Ordering::Relaxed) < reboots + size {
            return None;
        }
        Some(rig.api.get(REQUESTS, &name).await).filter(|request| request["status"]["endedAt"].is_string())
    })
    .await;
    assert_eq!(ended["status"]["message"], format!("{size} nodes rebooted"));
    Figures {
        object_kib: ended.to_string().len() / 1024,
        peak_mib: rig.controller.memory("VmHWM"),
        cpu_millis: (rig.cpu() - cpu).as_secs_f64() * 1000.0 / size as f64,
        writes: (rig.writes().await - writes) as f64 / size as f64,
    }
}

/// A new controller writes to each `NodeHealth` once, to wake its agent. That is no cost of the request.
async fn wait_for_quiet(rig: &Rig) {
    loop {
        let before = rig.writes().await;
        tokio::time::sleep(Duration::from_secs(2)).await;
        if rig.writes().await == before {
            return;
        }
    }
}

async fn answer_for_the_agents(rig: &Rig) -> Task {
    let api = rig.api.clone();
    let answer = move |health: Value| {
        let nonce = &health["spec"]["ask"]["nonce"];
        if !nonce.is_null() && *nonce != health["status"]["nonce"] {
            let (api, path, report) =
                (api.clone(), format!("{}/status", name(&health)), json!({"status": {"nonce": nonce}}));
            tokio::spawn(async move { api.patch(HEALTHS, &path, report).await });
        }
    };
    rig.api.watch(HEALTHS, "0", answer).await
}
