//! What people are told, through the shipped rules and Slack route on a real Prometheus and Alertmanager.

use std::fs;
use std::sync::{Arc, Mutex};

use axum::{Json, Router, routing::post};
use serde_json::{Value, json};
use testkit::{
    Lab, READ_ONLY,
    api::{NODES, items, name, text},
    monitoring::Monitoring,
    net::{self, Task},
    process::repo_file,
    rebooter::Reply,
    wait::wait_for,
};

/// The far end of Slack's incoming webhook.
struct Channel {
    attachments: Arc<Mutex<Vec<Value>>>,
    _parts: (Task, Monitoring),
}

impl Channel {
    /// The shipped files are changed only in where they send, and in how long they wait.
    async fn open(lab: &Lab) -> Self {
        let (dir, attachments) = (lab.cluster.dir(), Arc::<Mutex<Vec<Value>>>::default());
        let posted = attachments.clone();
        let take = async move |Json(message): Json<Value>| {
            posted.lock().unwrap().extend_from_slice(items(&message["attachments"]));
            "ok"
        };
        let (address, server) = net::serve(Router::new().route("/", post(take))).await;
        fs::write(dir.join("slack-url"), format!("http://{address}/")).unwrap();
        let shipped = |file| fs::read_to_string(repo_file(file)).unwrap();
        let routes = shipped("rules/examples/slack.yaml")
            .replace("/etc/alertmanager/secrets/nodemend-slack/url", dir.join("slack-url").to_str().unwrap())
            .replace("group_wait: 5s", "group_wait: 0s")
            .replace("group_interval: 30s", "group_interval: 1s");
        let rules = dir.join("rules.yaml");
        fs::write(&rules, shipped("rules/nodemend.yaml").replace("interval: 30s", "interval: 1s")).unwrap();
        let monitoring = Monitoring::with_routes(dir, &lab.fleet, &lab.controller, &rules, &[], &routes).await;
        Self { attachments, _parts: (server, monitoring) }
    }

    /// Returns the text of the message with this title.
    async fn wait_for(&self, title: &str) -> String {
        wait_for(&format!("the message \"{title}\""), async || {
            let all = self.attachments.lock().unwrap();
            all.iter().find(|message| message["title"] == title).map(|message| text(&message["text"]).trim().into())
        })
        .await
    }

    fn titles(&self) -> Vec<String> {
        self.attachments.lock().unwrap().iter().map(|message| text(&message["title"]).into()).collect()
    }
}

#[tokio::test]
async fn slack_hears_of_a_repair_its_end_an_approval_and_a_failure_with_its_cause() {
    let mut lab = Lab::start(json!({})).await;
    let mut reset = lab.by_webhook();
    reset["approval"] = true.into();
    lab.policy.change(json!({"reset": reset}));
    lab.set_env([]).await;
    for (node, pool) in [("refused", "a"), ("cured", "b"), ("asked", "c")] {
        lab.fleet.add(node, pool).await;
    }
    let slack = Channel::open(&lab).await;

    lab.rebooter.script([Reply { status: 403, reboots: false }]);
    lab.break_disk("refused").await;
    assert_eq!(
        slack.wait_for(&format!("The repair of refused in pool a has failed ({READ_ONLY})")).await,
        "The reboot was refused or has failed, so check the method and its credentials. The node stays out of service. \
         Next, run `nodemend explain refused --evidence`. Runbook: docs/runbook.md#a-repair-failed"
    );
    assert!(lab.nodemend("explain refused --evidence").await.contains("403"));
    lab.controller.wait_metric("nodemend_pool_blocked", &[("pool", "a")], 1).await;
    let doctor = testkit::process::run(lab.command("doctor"), "").await.stdout;
    assert!(String::from_utf8(doctor).unwrap().contains("pool a is blocked by the failed repair of refused"));
    lab.nodemend("unblock a").await;

    lab.machine("cured").hold_boot();
    lab.break_disk("cured").await;
    let started = slack.wait_for(&format!("cured in pool b is out of service for a repair ({READ_ONLY})")).await;
    assert!(started.starts_with("`nodemend explain cured` shows"), "{started}");
    let record = lab.finish_repair("cured", READ_ONLY).await;
    assert_eq!(slack.wait_for("The repair of cured has ended").await, "If it failed, another message says so.");

    lab.nodemend("request reset asked").await;
    slack.wait_for("asked waits for `nodemend approve asked` to go on to reset").await;
    let titles = slack.titles();
    assert!(titles.iter().all(|title| !title.starts_with("Over: ") && !title.contains("a node")), "{titles:?}");

    for selector in ["--field-selector=spec.node=cured", "--field-selector=spec.pool=b", "-l=nodemend.io/node=cured"] {
        let found = lab.cluster.kubectl(&["get", "noderepairs", "-o=name", selector]).await;
        assert_eq!(found.trim(), format!("noderepair.nodemend.io/{}", name(&record)), "{selector}");
    }
    the_report_counts_them(&lab).await;

    lab.delete(NODES, "refused").await;
    slack.wait_for(&format!("Over: The repair of refused in pool a has failed ({READ_ONLY})")).await;
}

async fn the_report_counts_them(lab: &Lab) {
    let report: Value = serde_json::from_str(&lab.nodemend("report -o json").await).unwrap();
    let summary = &report["summary"];
    assert_eq!([&summary["repairs"], &summary["cured"], &summary["failed"]], [3, 1, 1], "{report:#}");
    assert_eq!(report["warnings"], json!([]));
    let csv = lab.nodemend("report --pool b -o csv").await;
    assert!(csv.lines().count() == 2 && csv.contains(&format!("\n{READ_ONLY},Reboot,1,1,0,0,0,")), "{csv}");
    assert!(lab.nodemend("report --since 90d").await.contains("(history.keep), not for the 90d asked for"));
    let mistyped = testkit::process::run(lab.command("report --pool bb"), "").await;
    assert!(!mistyped.status.success() && String::from_utf8(mistyped.stderr).unwrap().contains("no pool bb"));
}
