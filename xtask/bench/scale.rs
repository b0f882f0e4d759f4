//! The same measures at 500 and at 5,000 nodes, and the memory at the larger size.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use nodemend::{api::INSTANCE_ANNOTATION, plan::LEFT_OUT_FOR_AT_MOST};
use serde_json::json;
use testkit::api::{NODES, time};

use crate::{
    Table,
    objects::{alert, conditions, node_name, resolve},
    percentile,
    rig::{Rig, STANDING, THRESHOLD, TIMED, for_each},
};

pub const LARGE: usize = 5000;
pub const SMALL: usize = 500;
const POOLS: usize = 100;
const SAMPLES: usize = 100;
const EDITS: usize = 50;
const STREAM_SECONDS: usize = 10;

struct Figures {
    /// In milliseconds: the median and the 99th percentile.
    mark: [f64; 2],
    write: [f64; 2],
    cpu_percent: f64,
    idle_plans: f64,
    pass_millis: f64,
}

pub fn pool_name(index: usize) -> String {
    format!("pool-{}", index % POOLS)
}

/// The fifth of the nodes that have a standing fault.
pub fn faulty(size: usize) -> impl Iterator<Item = String> {
    (size * 4 / 5..size).map(node_name)
}

pub async fn run(rig: &mut Rig, table: &mut Table) {
    rig.start_controller("30d", json!({})).await;
    let small = measure(rig, 0, SMALL).await;
    rig.webhook.send(&faulty(SMALL).map(|node| resolve(&node, STANDING)).collect::<Vec<_>>()).await;
    let large = measure(rig, SMALL, LARGE).await;

    let ratio = |figures: &Figures, at: usize| figures.mark[at] / figures.write[at];
    for (size, it) in [(SMALL, &small), (LARGE, &large)] {
        let [median, p99] =
            [0, 1].map(|at| format!("{:.1} ms against {:.1} ms ({:.1}x)", it.mark[at], it.write[at], ratio(it, at)));
        let (measure, measured) =
            (format!("Deadline to mark at {size} nodes, beside one bare write"), format!("Median {median}; p99 {p99}"));
        table.row(&measure, measured, "5x and 10x", ratio(it, 0) <= 5.0 && ratio(it, 1) <= 10.0);
    }
    let growth = ratio(&large, 0) / ratio(&small, 0);
    table.row(
        "That median ratio at 5000 nodes, over that at 500",
        format!("{growth:.2}"),
        "No worse (within 10%)",
        growth <= 1.1,
    );
    let (cpu, pass) = (large.cpu_percent / small.cpu_percent, large.pass_millis / small.pass_millis);
    let measured = format!("{:.2}% and {:.2}% of a core ({cpu:.1}x)", small.cpu_percent, large.cpu_percent);
    table.row("CPU under the kubelets' updates, at 500 and 5000 nodes", measured, "10x", cpu <= 10.0);
    let plans = small.idle_plans + large.idle_plans;
    table.row("Planning passes that those updates cause", plans.to_string(), "None", plans == 0.0);
    let measured = format!("{:.2} ms and {:.2} ms ({pass:.1}x)", small.pass_millis, large.pass_millis);
    table.row("One whole pass with a fifth of the nodes faulty, at 500 and 5000", measured, "10x", pass <= 10.0);
    memory(rig, table).await;
}

async fn measure(rig: &Rig, from: usize, size: usize) -> Figures {
    rig.add_nodes(from..size).await;
    rig.settle().await;

    let mut times = [Vec::new(), Vec::new()];
    for index in from..from + SAMPLES {
        let sample = time_to_mark(rig, &node_name(index)).await;
        times.iter_mut().zip(sample).for_each(|(all, one)| all.push(one.as_secs_f64() * 1000.0));
    }
    let [mark, write] = times.map(|all| [50, 99].map(|percent| percentile(&all, percent)));
    rig.settle().await;
    let (cpu_percent, idle_plans) = stream_updates(rig, size).await;

    rig.webhook.send(&faulty(size).map(|node| alert(&node, STANDING)).collect::<Vec<_>>()).await;
    rig.settle().await;
    Figures { mark, write, cpu_percent, idle_plans, pass_millis: time_a_pass(rig).await }
}

/// Takes a node through a repair. Returns the time from its deadline until a watch shows the mark, and that of a bare write.
pub async fn time_to_mark(rig: &Rig, node: &str) -> [Duration; 2] {
    let api = &rig.api;
    let watch =
        api.http.get(format!("{}{NODES}?watch=true&resourceVersion=0&fieldSelector=metadata.name={node}", api.url));
    let (mut watch, alert) = (watch.bearer_auth(&api.token).send().await.unwrap(), alert(node, TIMED));
    let deadline = time(&alert["startsAt"]) + THRESHOLD;
    rig.webhook.send(&[alert]).await;
    rig.answer_until(node, |health| health["spec"]["ask"].is_object()).await;
    let mut seen = String::new();
    while !seen.contains(r#""unschedulable":true"#) {
        seen += &String::from_utf8_lossy(&watch.chunk().await.unwrap().expect("the watch stays open"));
    }
    let mark = Timestamp::now().duration_since(deadline).try_into().expect("the mark is not early");
    drop(watch);
    rig.answer_until(node, |health| health["spec"]["repair"].is_null()).await;

    tokio::time::sleep(Duration::from_millis(50)).await;
    let began = Instant::now();
    api.patch(NODES, node, json!({"metadata": {"annotations": {"example.com/touched": "once"}}})).await;
    [mark, began.elapsed()]
}

/// Each node's kubelet reports every 50 seconds, six times as often as by default. Returns the CPU used and the passes made.
async fn stream_updates(rig: &Rig, size: usize) -> (f64, f64) {
    let (plans, cpu, began) = (rig.plans().await.0, rig.cpu(), tokio::time::Instant::now());
    let updates = size * STREAM_SECONDS / 50;
    for_each(0..updates, async |index| {
        tokio::time::sleep_until(began + Duration::from_secs(50) * index as u32 / size as u32).await;
        rig.api
            .patch(NODES, &format!("{}/status", node_name(index)), json!({"status": {"conditions": conditions()}}))
            .await;
    })
    .await;
    let percent = (rig.cpu() - cpu).as_secs_f64() * 100.0 / STREAM_SECONDS as f64;
    (percent, rig.plans().await.0 - plans)
}

/// The median, in milliseconds, of the whole passes that edits of one Node cause.
async fn time_a_pass(rig: &Rig) -> f64 {
    // The controller shares one page of metrics for a moment.
    let until_a_new_page = Duration::from_millis(300);
    let (mut at_rest, mut times) = (rig.plans().await, Vec::new());
    for round in 0..EDITS {
        tokio::time::sleep(until_a_new_page).await;
        // The planner reads this annotation and the agent does not, so no write to wake the agent follows.
        let edit = json!({"metadata": {"annotations": {INSTANCE_ANNOTATION: format!("i-{round}")}}});
        rig.api.patch(NODES, &node_name(0), edit).await;
        // A short pass comes first, which must not count.
        tokio::time::sleep(LEFT_OUT_FOR_AT_MOST.std() / 4).await;
        let before = rig.plans().await;
        tokio::time::sleep(until_a_new_page).await;
        let after = rig.plans().await;
        let is_between_them = (before.0, after.0) == (at_rest.0 + 1.0, at_rest.0 + 2.0);
        times.extend(is_between_them.then_some((after.1 - before.1) * 1000.0));
        at_rest = after;
    }
    assert!(times.len() >= EDITS / 2, "only {} whole passes could be timed alone", times.len());
    percentile(&times, 50)
}

/// A new controller reads the large cluster, and reads it again when the API server has been restarted.
async fn memory(rig: &mut Rig, table: &mut Table) {
    rig.controller.terminate().await;
    rig.start_controller("30d", json!({})).await;
    rig.controller.wait_metric("nodemend_faults_open", &[], faulty(LARGE).count() as u32).await;
    rig.cluster.stop_api_server();
    rig.bring_api_server_back().await;
    for kind in ["nodes", "nodehealths"] {
        rig.wait_for_list(kind, LARGE).await;
    }
    rig.settle().await;
    let peak = rig.controller.memory("VmHWM");
    let measure = "Peak memory at 5000 nodes with 1000 open faults, through start-up and a relist";
    table.row(measure, format!("{peak:.1} MiB"), "40 MiB", peak <= 40.0);
}
