//! `nodemend backtest`, on a real Prometheus with a made-up past.

mod bad_input;

use std::{fs, process::Command};

use jiff::Timestamp;
use serde_json::{Value, json};
use testkit::{
    api::{items, text, time},
    archive::Archive,
    process::{nodemend, stdout_of},
};

const POLICY: &str = "reboot: {enabled: true}\nfaults: {DiskFull: {rebootAfter: 5m}, Unused: {}}";
const MINUTE: i64 = 60;
const HOUR: i64 = 3600;
const KUBELET: &str = "KubeletUnhealthy";
const READ_ONLY: &str = "ReadonlyFilesystem";

/// The node, NPD's type, how long ago it began, and how long it lasted.
const FAULTS: &[(usize, &str, i64, i64)] = &[
    (0, KUBELET, 35 * HOUR, 30),
    (1, KUBELET, 34 * HOUR, 2 * MINUTE),
    (2, KUBELET, 33 * HOUR, 20 * MINUTE),
    (2, KUBELET, 32 * HOUR, 10 * MINUTE),
    // This one spans the end of the first day that is read.
    (3, READ_ONLY, 13 * HOUR, 2 * HOUR),
    (4, READ_ONLY, 9 * HOUR, 30),
    (5, READ_ONLY, 8 * HOUR, 10 * MINUTE),
    (6, READ_ONLY, 8 * HOUR, 10 * MINUTE),
    (7, READ_ONLY, 8 * HOUR, 10 * MINUTE),
    (8, READ_ONLY, 8 * HOUR, 10 * MINUTE),
    (1, READ_ONLY, 30 * MINUTE, 2 * HOUR),
];

/// A backtest that can reach no cluster.
fn backtest(archive: &Archive, url: &str, more: &[&str]) -> Command {
    let policy = archive.dir().join("policy.yaml");
    fs::write(&policy, POLICY).unwrap();
    let mut command = nodemend();
    command.env("KUBECONFIG", archive.dir().join("no-kubeconfig")).env_remove("KUBERNETES_SERVICE_HOST");
    command.args(["backtest", "--prometheus", url, "--config"]).arg(policy).args(more);
    command
}

/// Ten nodes for 36 hours, scraped every 30 seconds by two replicas. Prometheus was down from 20 to 19 hours ago.
async fn past(now: i64) -> Archive {
    let mut archive = Archive::default();
    let scrapes =
        || (-36 * HOUR - 10 * MINUTE..20 * MINUTE).step_by(30).filter(|at| !(-20 * HOUR..-19 * HOUR).contains(at));
    archive.add("up", scrapes().map(|at| (now + at, 1)));
    for (node, kind, replica) in
        (0..10).flat_map(|node| [(node, KUBELET, "a"), (node, READ_ONLY, "a"), (node, READ_ONLY, "b")])
    {
        let is_faulty =
            |at: i64| FAULTS.iter().any(|it| (it.0, it.1) == (node, kind) && (-it.2..it.3 - it.2).contains(&at));
        // Node 4's exporter goes away while its fault lasts.
        let served = scrapes().filter(|at| node != 4 || !(-9 * HOUR + 30..-8 * HOUR).contains(at));
        let series = format!(r#"problem_gauge{{node="n{node}",type="{kind}",prometheus_replica="{replica}"}}"#);
        archive.add(&series, served.map(|at| (now + at, is_faulty(at).into())));
    }
    let last_seen = |at: i64| if (-6 * HOUR..-6 * HOUR + 10 * MINUTE).contains(&at) { -6 * HOUR } else { at };
    archive.add(r#"kubelet_pleg_last_seen_seconds{node="n0"}"#, scrapes().map(|at| (now + at, now + last_seen(at))));

    let firing = |ago: i64, lasts: i64| (-ago..lasts - ago).step_by(15).map(move |at| (now + at, 1));
    for replica in ["a", "b"] {
        let labels =
            format!(r#"alertname="DiskFull",instance="10.1.0.9:9400",Hostname="n9",prometheus_replica="{replica}""#);
        let runs = firing(20 * HOUR + 2 * MINUTE, 2 * MINUTE)
            .chain(firing(5 * HOUR, MINUTE))
            .chain(firing(4 * HOUR, 20 * MINUTE));
        archive.add(&format!(r#"ALERTS{{{labels},alertstate="firing"}}"#), runs);
        archive.add(&format!(r#"ALERTS{{{labels},alertstate="pending"}}"#), firing(3 * HOUR, 20 * MINUTE));
    }
    archive.add(r#"ALERTS{alertname="DiskFull",alertstate="firing",node="n0",exported_node="n1"}"#, firing(HOUR, HOUR));
    archive.store().await;
    archive
}

#[tokio::test]
async fn each_episode_of_a_known_history_gets_the_decision_that_the_policy_gives() {
    let now = Timestamp::now().as_second() / MINUTE * MINUTE;
    let archive = past(now).await;
    let server = archive.serve(&[]).await;
    let run = async |url: &str, format| stdout_of(backtest(&archive, url, &["--since=36h", "-o", format]), "").await;
    let report: Value = serde_json::from_str(&run(&server.port.url(), "json").await).unwrap();

    let brief = |episode: &Value| {
        let start = time(&episode["start"]).as_second();
        let length = episode["end"].is_string().then(|| time(&episode["end"]).as_second() - start);
        // Prometheus 2 includes the first moment of a range, and 3 does not.
        let length = if episode["endedInGap"] == true { json!("gap") } else { json!(length) };
        json!([episode["node"], episode["fault"], now - start, length, episode["decision"], episode["reason"]])
    };
    let (kubelet, read_only) = ("KubeletProblem", "ReadonlyFilesystemProblem");
    let in_the_storm = |node| json!([node, read_only, 8 * HOUR, 600, "held", "BreakerOpen"]);
    let wanted = [
        json!(["n0", kubelet, 35 * HOUR, 30, "blip", null]),
        json!(["n1", kubelet, 34 * HOUR, 120, "restart", null]),
        json!(["n2", kubelet, 33 * HOUR, 1200, "reboot", null]),
        json!(["n2", kubelet, 32 * HOUR, 600, "restart", "Cooldown"]),
        json!(["n9", "DiskFull", 20 * HOUR + 120, "gap", "unknown", null]),
        json!(["n3", read_only, 13 * HOUR, 7200, "reboot", null]),
        json!(["n4", read_only, 9 * HOUR, "gap", "unknown", null]),
        in_the_storm("n5"),
        in_the_storm("n6"),
        in_the_storm("n7"),
        in_the_storm("n8"),
        json!(["n0", "KubeletNotReadyPLEG", 6 * HOUR - 210, 390, "reboot", null]),
        json!(["n9", "DiskFull", 5 * HOUR, 60, "blip", null]),
        json!(["n9", "DiskFull", 4 * HOUR, 1200, "reboot", null]),
        json!(["n1", read_only, 30 * MINUTE, null, "reboot", null]),
    ];
    assert_eq!(Vec::from_iter(items(&report["episodes"]).iter().map(brief)), wanted);
    let opened_at = Timestamp::from_second(now - 8 * HOUR).unwrap();
    let counts = json!({
        "episodes": 15, "nodes": 10, "blips": 2, "restarts": 3, "reboots": 5, "failedRepairs": 0, "breakerOpenedAt": [opened_at],
    });
    assert_eq!(report["summary"], counts);

    let shown = run(&server.port.url(), "text").await;
    println!("{shown}");
    let headline = "In 36 hours: 15 fault episodes on 10 nodes; 2 were blips; this policy would have made 3 restarts and \
                    5 reboots, and the breaker would have opened once, on ";
    assert!(shown.starts_with(&format!("{headline}{}.\n", opened_at.strftime("%Y-%m-%d"))));
    for said in [
        "problem_gauge has no data for 5",
        "Prometheus has no data for 5",
        "The data stops during 2 episodes",
        "several replicas",
        "DiskFull would have been ignored: `node` and `exported_node` name different nodes",
        "No alert fired for Unused",
        "in the pool `default`",
        "History cannot tell what a reboot would have cured",
    ] {
        assert!(shown.contains(said), "{said}");
    }
    let lengths = shown.lines().find(|line| line.starts_with(kubelet)).unwrap();
    assert_eq!(
        Vec::from_iter(lengths.split_whitespace()).join(" "),
        "KubeletProblem 4 2m0s 20m0s 20m0s 3 (after 50s) 2 (after 3m0s)"
    );
    drop(server);

    // A day of any query is over this limit, so the same answer has to come from many smaller ones.
    let server = archive.serve(&["--query.max-samples=1500"]).await;
    let split: Value = serde_json::from_str(&run(&server.port.url(), "json").await).unwrap();
    assert_eq!((&split["episodes"], &split["summary"]), (&report["episodes"], &report["summary"]));
    let refused = testkit::net::fetch(&format!("{}/metrics", server.port.url())).await.unwrap();
    assert!(refused.contains(r#"code="422""#), "no query was over the limit");
    assert!(text(&split["assumptions"][0]).contains("reboot"));
}
