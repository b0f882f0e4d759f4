//! The demo, and what an operator sees after its repairs: the dashboard, the metrics and the page.

mod browser;
mod page;

use std::{collections::BTreeSet, fs};

use regex::Regex;
use serde_json::{Value, json};
use testkit::{
    api::{items, text},
    demo::{replacement, stage::Stage, story},
    process::repo_file,
    wait::wait_until,
};

#[tokio::test]
async fn the_demo_plays_and_its_repairs_show_on_the_dashboard_and_the_page() {
    let mut stage = Stage::start().await;
    story::tell(&stage).await;
    the_backtest_agrees_with_the_controller(&stage).await;
    every_dashboard_query_returns_numbers(&stage).await;
    the_reference_has_every_metric_and_label(&stage).await;
    page::check(&stage.lab).await;
    replacement::tell(&mut stage).await;
}

async fn the_backtest_agrees_with_the_controller(stage: &Stage) {
    let Stage { lab, monitoring, .. } = stage;
    wait_until("Prometheus to have the failure", async || {
        !monitoring.query(r#"nodemend_node_waiting{reason="RepairFailed"}"#).await.is_empty()
    })
    .await;
    let (policy, url) = (lab.policy.path.display(), monitoring.prometheus.url());
    let printed = lab.nodemend(&format!("backtest --config {policy} --prometheus {url} --since 1h -o json")).await;
    let report: Value = serde_json::from_str(&printed).unwrap();
    let mut decided: Vec<_> =
        items(&report["episodes"]).iter().map(|it| json!([it["node"], it["decision"], it["reason"]])).collect();
    decided.sort_by_key(Value::to_string);
    let did = json!([
        ["blue-1", "reboot", null],
        ["blue-2", "reboot", null],
        ["blue-3", "reboot", null],
        ["green-1", "reboot", null],
        ["green-2", "blip", null],
        ["green-2", "held", "PoolBlocked"],
    ]);
    assert_eq!(json!(decided), did, "{printed}");
    let summary = &report["summary"];
    let for_faults = lab.rebooter.calls().iter().filter(|call| call.body["fault"] != "Requested").count();
    assert_eq!([&summary["restarts"], &summary["reboots"], &summary["failedRepairs"]], [0, for_faults, 1]);
}

async fn every_dashboard_query_returns_numbers(stage: &Stage) {
    let dashboard: Value = serde_json::from_slice(&fs::read(repo_file("dashboards/nodemend.json")).unwrap()).unwrap();
    let queries = items(&dashboard["panels"])
        .iter()
        .flat_map(|panel| items(&panel["targets"]))
        .map(|target| text(&target["expr"]));
    let pools = text(&dashboard["templating"]["list"][2]["query"])
        .replace("label_values(", "count by (pool) (")
        .replace(", pool", "");
    let queries: Vec<_> = queries.chain([pools.as_str()]).collect();
    assert!(queries.len() > 20);
    let of_pools = items(&dashboard["panels"]).iter().take_while(|panel| panel["type"] != "row");
    for target in of_pools.flat_map(|panel| items(&panel["targets"])) {
        let query = text(&target["expr"]);
        assert_eq!(query.matches("nodemend_").count(), query.matches(r#"pool=~"$pool""#).count(), "{query}");
    }
    for query in queries {
        let metrics = query.matches("nodemend_").count() + query.matches("process_").count();
        assert_eq!(metrics, query.matches(r#"{cluster=~"$cluster""#).count(), "{query}");
        let query = query.replace("$cluster", ".*");
        let query = query.replace("$pool", "blue|green").replace("$__range", "1h").replace("$__rate_interval", "1h");
        wait_until(&format!("data for {query}"), async || {
            stage
                .monitoring
                .query(&query)
                .await
                .iter()
                .any(|row| text(&row["value"][1]).parse().is_ok_and(f64::is_finite))
        })
        .await;
    }
}

async fn the_reference_has_every_metric_and_label(stage: &Stage) {
    let (label, quoted) = (Regex::new(r#"(\w+)=""#).unwrap(), Regex::new(r"`(\w+)`").unwrap());
    let series = |line: &str| {
        let name = line.split(['{', ' ']).next().unwrap();
        let name = ["_bucket", "_sum", "_count"].into_iter().fold(name, |name, suffix| name.trim_end_matches(suffix));
        let labels = label.captures_iter(line).map(|found| found[1].to_owned()).filter(|label| label != "le");
        labels.chain([name.into()]).collect::<BTreeSet<_>>()
    };
    let served = stage.lab.controller.metrics().await;
    let served: BTreeSet<_> = served.lines().filter(|line| line.starts_with("nodemend_")).map(series).collect();

    let page = fs::read_to_string(repo_file("docs/metrics.md")).unwrap();
    let rows = page.split("## On each agent").next().unwrap().lines().filter(|line| line.starts_with("| `nodemend_"));
    let row = |row: &str| {
        quoted.captures_iter(&row.split('|').take(3).collect::<String>()).map(|found| found[1].to_owned()).collect()
    };
    assert_eq!(rows.map(row).collect::<BTreeSet<_>>(), served);
}
