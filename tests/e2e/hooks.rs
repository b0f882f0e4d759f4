//! Hooks and the `job` method, with the real Job controller.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use serde_json::{Value, json};
use testkit::{
    Lab,
    api::{NODES, REQUESTS, items, name, text},
    jobs::{self, CRON_JOBS, JOBS, LAST_WORDS},
    machine::Condition,
    net,
    objects::{Marks, request},
    process::run,
    proxy::{Fate, Proxy, Shown},
    wait::wait_until,
};

use crate::READ_ONLY;

async fn lab_with_jobs(policy: Value) -> Lab {
    let mut lab = Lab::start(policy).await;
    lab.cluster.start_controller_manager();
    lab.add_cron_jobs().await;
    lab
}

fn job_hook(name: &str, cron_job: &str) -> Value {
    json!({"name": name, "job": jobs::template(cron_job)})
}

#[tokio::test]
async fn a_webhook_is_asked_again_until_it_answers_and_a_job_reboots_the_node() {
    let calls = Arc::<Mutex<Vec<(String, Value)>>>::default();
    let answers = Arc::new(Mutex::new(VecDeque::from([202, 500, 429, 204, 409])));
    let seen = calls.clone();
    let answer = async move |headers: HeaderMap, Json(body): Json<Value>| {
        seen.lock().unwrap().push((headers["idempotency-key"].to_str().unwrap().into(), body));
        (StatusCode::from_u16(answers.lock().unwrap().pop_front().unwrap()).unwrap(), "the checkpoint is full")
    };
    let (addr, _server) = net::serve(Router::new().route("/", post(answer))).await;
    let hook =
        |name, on_failure| json!({"name": name, "webhook": {"url": format!("http://{addr}")}, "onFailure": on_failure});
    let lab = lab_with_jobs(json!({
        "reboot": {"methods": ["job"], "job": jobs::template("reboots")},
        "hooks": {"beforeDrain": [hook("save", "fail"), hook("extra", "continue")]},
    }))
    .await;
    let machine = lab.fleet.add_instance("worker", "a", "lab://$(SECRET); reboot").await;
    lab.break_disk("worker").await;
    let repair = lab.finish_repair("worker", READ_ONLY).await;

    let calls = calls.lock().unwrap().clone();
    assert_eq!(
        calls.iter().map(|(_, body)| &body["hook"]).collect::<Vec<_>>(),
        ["save", "save", "save", "save", "extra"]
    );
    assert!(
        calls
            .iter()
            .all(|(key, body)| key == name(&repair) && body["node"] == "worker" && body["point"] == "beforeDrain")
    );
    assert_eq!(repair["status"]["hooks"][1]["message"], "HTTP 409 Conflict the checkpoint is full");
    let [pod] = &machine.jobs()[..] else { panic!("one Job reboots the node") };
    let env: Vec<_> = items(&pod["spec"]["containers"][0]["env"])
        .iter()
        .map(|it| [text(&it["name"]), text(&it["value"])].join("="))
        .collect();
    let want = [
        "NODE=worker",
        "POOL=a",
        &format!("FAULT={READ_ONLY}"),
        "ACTION=reboot",
        "PROVIDER_ID=lab://$$(SECRET); reboot",
    ];
    assert_eq!(env, want.map(|variable| format!("NODEMEND_{variable}")));
    assert_eq!(repair["status"]["attempts"][0]["actualMethod"], "job");
    wait_until("the Job to be deleted", async || lab.list(JOBS).await.is_empty()).await;
}

#[tokio::test]
async fn a_job_that_hangs_is_stopped_and_one_that_fails_keeps_the_node_out_with_its_last_words() {
    let mut hangs = job_hook("slow", "hangs");
    (hangs["timeout"], hangs["onFailure"]) = (json!("2s"), json!("continue"));
    let own = json!({"name": "own", "job": {"namespace": "default", "cronJob": "x"}, "onFailure": "continue"});
    let lab =
        lab_with_jobs(json!({"hooks": {"beforeDrain": [own, hangs], "beforeReturn": [job_hook("burn-in", "fails")]}}))
            .await;
    lab.fleet.add("worker", "a").await;
    lab.break_disk("worker").await;
    lab.wait_reboot("worker").await;
    lab.alerts.resolve("worker", READ_ONLY).await;
    let status = &lab.wait_repair("worker", "Failed").await["status"];
    assert!(text(&status["message"]).contains("beforeReturn hook burn-in failed (Job checks/burn-in-"), "{status}");
    assert!(text(&status["hooks"][0]["message"]).contains("nodemend's own namespace"), "{status}");
    assert_eq!(status["hooks"][1]["state"], "Stopped");
    assert!(lab.nodemend("explain worker").await.contains(&format!("hook burn-in: {LAST_WORDS}")));
    assert!(!net::fetch(&lab.controller.url("/api/v1/status")).await.unwrap().contains(LAST_WORDS));
    lab.wait_marks("worker", Marks::new("failed", "NoSchedule")).await;
    assert_eq!(lab.list(JOBS).await.iter().map(name).collect::<Vec<_>>(), [text(&status["hooks"][2]["job"]["name"])]);

    lab.patch(CRON_JOBS, "hangs", json!({"spec": {"suspend": false}})).await;
    let diagnosis = String::from_utf8(run(lab.command("doctor"), "").await.stdout).unwrap();
    for finding in ["would accept a Job made from CronJob checks/fails", "set its spec.suspend to true"] {
        assert!(diagnosis.contains(finding), "{diagnosis}");
    }
    lab.nodemend("cancel --node worker").await;
    lab.wait_marks("worker", Marks::default()).await;
    wait_until("the Job to be deleted", async || lab.list(JOBS).await.is_empty()).await;
}

/// Kills the controller after each of its writes until `ended`, and returns how often. Every controller makes one write,
/// and never hears the reply.
async fn kill_after_each_write(lab: &mut Lab, proxy: &Proxy, ended: impl AsyncFn(&Lab) -> bool) -> usize {
    let (calls, mut kills) = (lab.rebooter.counter(), 0);
    let (calls, before) = (Arc::new(Mutex::new(calls)), lab.rebooter.calls().len());
    loop {
        let (calls, mut writes, mut is_sending) = (calls.clone(), 0, false);
        proxy.set_rule_for_all(move |Shown { method, path, body }| {
            // The call follows the reply to its intent. After one kill there, it is let through, or none would ever be made.
            is_sending |= body.contains(r#""sends":2"#);
            let is_spared = is_sending && calls.lock().unwrap()() == before;
            if method == "GET" || path.contains("/leases") || path.contains("/events") || is_spared {
                return Fate::Pass;
            }
            writes += 1;
            if writes == 1 { Fate::HoldReply } else { Fate::Hold }
        });
        lab.controller.start().await;
        wait_until("a write or the end", async || proxy.has_held() || ended(lab).await).await;
        lab.controller.kill();
        if !proxy.has_held() {
            return kills;
        }
        kills += 1;
        assert!(kills < 150, "it does not end");
    }
}

#[tokio::test]
async fn a_kill_after_each_write_gives_one_reboot_and_one_job_for_each_hook() {
    let hooks = json!({"beforeDrain": [job_hook("save", "passes")], "beforeReturn": [job_hook("burn-in", "passes")]});
    // A Node condition needs no controller to be running when it is reported, as an alert would.
    let conditions = json!([{"type": "EmulatedDiskFault"}]);
    let mut lab = lab_with_jobs(
        json!({"hooks": hooks, "faults": {READ_ONLY: {"conditions": conditions}}, "verify": {"quietFor": "100ms"}}),
    )
    .await;
    let proxy = lab.insert_proxy().await;
    lab.controller.kill();

    for node in ["requested", "faulty"] {
        let machine = lab.fleet.add(node, node).await;
        lab.run_pod(node, node, json!([])).await;
        let before = lab.get(NODES, node).await;
        if node == "requested" {
            lab.create(REQUESTS, request("patch", json!({"action": "reboot", "nodes": [node]}))).await;
        } else {
            machine.set(Condition::ReadOnly);
        }
        let ended = async |lab: &Lab| {
            lab.phases(node).await == ["Succeeded"]
                && lab.pool(node).await["slot"].is_null()
                && lab.get(REQUESTS, "patch").await["status"]["phase"] == "Succeeded"
        };
        let kills = kill_after_each_write(&mut lab, &proxy, ended).await;
        println!("{node}: killed after each of {kills} writes");
        assert!(kills > 25, "a repair with hooks has more writes than {kills}");

        assert_eq!((lab.rebooter.requests(node), machine.reboots()), (1, 1), "{node}");
        let pods = machine.jobs();
        let hooks: Vec<_> = pods.iter().map(|pod| &name(pod)[..4]).collect();
        assert_eq!(hooks, ["save", "burn"], "{node}");
        lab.assert_restored(&before).await;
    }
}
