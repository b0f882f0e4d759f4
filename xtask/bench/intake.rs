//! On the large cluster: nothing at all, repeated alerts, and a storm.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use axum::body::Bytes;
use jiff::Timestamp;
use serde_json::{Value, json};
use testkit::{
    alerts::notification,
    api::{HEALTHS, NODES, items, time},
    monitoring::start_alertmanager,
    net::Port,
};
use tokio::time::sleep;

use crate::{
    Table,
    objects::{alert, node_name},
    rig::{Rig, STANDING, STUCK, SUDDEN, TIMED, VERIFY_TIMEOUT, for_each},
    scale::{LARGE, faulty},
};

/// Longer than a watch lasts.
const IDLE: Duration = Duration::from_secs(35);
/// As Prometheus sends them.
const BATCH: usize = 64;
const SENDERS: usize = 4;
/// The two take turns, so that a slow spell of the machine falls on both.
const TURNS: usize = 10;
const TURN: Duration = Duration::from_secs(1);

pub async fn run(rig: &mut Rig, table: &mut Table) {
    let before = rig.writes().await;
    sleep(IDLE).await;
    let idle = rig.writes().await - before;
    table.row("API writes in 35 idle seconds", idle.to_string(), "None", idle == 0);
    repeats(rig, table).await;
    storm(rig, table).await;
}

async fn repeats(rig: &Rig, table: &mut Table) {
    let alerts: Vec<_> = faulty(LARGE).map(|node| alert(&node, STANDING)).collect();
    let (port, dir) = (Port::reserve(), rig.cluster.dir());
    std::fs::write(dir.join("alertmanager.yaml"), "{route: {receiver: none}, receivers: [{name: none}]}").unwrap();
    let (_alertmanager, their_url) = (start_alertmanager(dir, &port).await, format!("{}/api/v2/alerts", port.url()));
    rig.webhook.send(&alerts).await;
    rig.settle().await;

    let ignored = async || rig.controller.metric("nodemend_alerts_received_total", &[("result", "ignored")]).await;
    let (before, mut theirs, mut ours) = ((rig.writes().await, ignored().await), 0.0, 0.0);
    for _ in 0..TURNS {
        theirs += rate(rig, &their_url, &alerts, |batch| json!(batch)).await / TURNS as f64;
        ours += rate(rig, &rig.webhook.url, &alerts, notification).await / TURNS as f64;
    }
    assert_eq!(ignored().await, before.1);
    let (writes, ratio) = (rig.writes().await - before.0, ours / theirs);
    let measured = format!("{ours:.0} against {theirs:.0} ({ratio:.1}x)");
    table.row("Repeated alerts a second, beside Alertmanager", measured, "1x or more", ratio >= 1.0);
    table.row("API writes that those repeats cause", writes.to_string(), "None", writes == 0);
}

async fn rate(rig: &Rig, url: &str, alerts: &[Value], wrap: fn(&[Value]) -> Value) -> f64 {
    let bodies: Vec<_> =
        alerts.chunks(BATCH).map(|batch| (Bytes::from(wrap(batch).to_string()), batch.len())).collect();
    let (taken, began) = (Cell::new(0), Instant::now());
    for_each(0..SENDERS, async |sender| {
        for (body, count) in bodies.iter().cycle().skip(sender * 4).take_while(|_| began.elapsed() < TURN) {
            let request =
                rig.webhook.http.post(url).bearer_auth(&rig.webhook.token).header("content-type", "application/json");
            request.body(body.clone()).send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap();
            taken.set(taken.get() + count);
        }
    })
    .await;
    taken.get() as f64 / began.elapsed().as_secs_f64()
}

async fn storm(rig: &Rig, table: &mut Table) {
    let (api, began) = (&rig.api, Instant::now());
    let touch = json!({"metadata": {"annotations": {"example.com/touched": "again"}}});
    for_each(0..LARGE, async |index| drop(api.patch(NODES, &node_name(index), touch.clone()).await)).await;
    let bare = began.elapsed();

    // This repair's time runs out in the middle of the storm.
    let (stuck, alerts) =
        (node_name(LARGE / 2), (0..LARGE).map(|index| alert(&node_name(index), SUDDEN)).collect::<Vec<_>>());
    api.patch(NODES, &stuck, json!({"metadata": {"labels": {"nodemend.io/pool": STUCK}}})).await;
    rig.settle().await;
    rig.webhook.send(&[alert(&stuck, TIMED)]).await;
    let ordered = rig.answer_until(&stuck, |health| health["spec"]["repair"]["orderedAt"].is_string()).await;
    let deadline = time(&ordered["spec"]["repair"]["orderedAt"]) + VERIFY_TIMEOUT;

    let (writes, took) = (rig.writes().await, Cell::new(None));
    let send = async {
        let began = Instant::now();
        rig.webhook.send(&alerts).await;
        assert!(Timestamp::now() > deadline, "the storm was over before the repair's deadline");
        took.set(Some(began.elapsed()));
    };
    let probe = async {
        let mut slowest = Duration::ZERO;
        while took.get().is_none() {
            let asked = Instant::now();
            rig.webhook.http.get(rig.controller.url("/healthz")).send().await.unwrap().error_for_status().unwrap();
            slowest = slowest.max(asked.elapsed());
            sleep(Duration::from_millis(50)).await;
        }
        slowest
    };
    let repair = async {
        sleep(Timestamp::now().duration_until(deadline).unsigned_abs()).await;
        rig.answer_until(&stuck, |health| health["spec"]["repair"]["status"]["phase"] == "Failed").await;
        Timestamp::now().duration_since(deadline).unsigned_abs()
    };
    let ((), slowest, late) = tokio::join!(send, probe, repair);
    let (peak, took) = (rig.controller.memory("VmHWM"), took.get().unwrap());
    assert!(rig.writes().await - writes >= LARGE as u64, "writes are not being counted");
    let has_it = |health: &&Value| items(&health["spec"]["faults"]).iter().any(|fault| fault["name"] == SUDDEN);
    let (stored, ratio) = (api.list(HEALTHS).await.iter().filter(has_it).count(), took.div_duration_f64(bare));

    let measured = format!("{took:.1?} against {bare:.1?} ({ratio:.2}x); {stored} stored; {peak:.1} MiB at the peak");
    table.row(
        "A new fault on each of 5000 nodes, beside 5000 bare writes",
        measured,
        "2x, and all stored",
        ratio <= 2.0 && stored == LARGE,
    );
    let measured = format!("{} ms and {} ms", slowest.as_millis(), late.as_millis());
    table.row(
        "Meanwhile, the slowest `/healthz`, and how late a repair's deadline was acted on",
        measured,
        "1s each",
        slowest.max(late).as_secs() < 1,
    );
}
