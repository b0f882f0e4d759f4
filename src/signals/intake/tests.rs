use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::model::Versioned;
use crate::model::fault::{CNI, CRI, KUBELET, READONLY};
use crate::signals::ledger::Report;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn read(body: &[u8]) -> Vec<Result<(String, Report), String>> {
    let node = |name: &str, addresses: &[&str]| {
        let addresses = addresses.iter().map(ToString::to_string).collect();
        (name.into(), Box::new(Versioned { version: 1, value: Node { addresses, ..Node::default() } }))
    };
    let nodes = Table::from([
        node("worker-1", &["10.0.0.1", "fd00::a", "W1.example", "192.0.2.1"]),
        node("worker-2", &["192.0.2.1"]),
    ]);
    let policy =
        Policy::parse(b"faults: {PodIdentityAgentProblem: {enabled: false}, Gpu: {aliases: [XidError]}}").unwrap();
    let identify = |alert: Alert| {
        let found = identify(&alert, &policy, &nodes, &Addresses::default());
        found.map(|it| (it.name.to_string(), alert.report(it.fault))).map_err(Miss::reason)
    };
    Notification::parse(body).unwrap().alerts(NOW).map(|alert| alert.and_then(identify)).collect()
}

fn one(alert: Value) -> Result<(String, Report), String> {
    read(json!({"alerts": [alert]}).to_string().as_bytes()).remove(0)
}

fn labelled(labels: Value) -> Result<(String, Report), String> {
    one(json!({"status": "firing", "labels": labels}))
}

#[test]
fn the_node_is_found_by_name_or_address_in_any_spelling() {
    let instances = [
        "worker-1:20257",
        "10.0.0.1",
        "10.0.0.1:20257",
        "[fd00:0::A]:20257",
        "fd00::a",
        "[::ffff:10.0.0.1]:1",
        "w1.example.:1",
    ];
    let others =
        [json!({"node": " WORKER-1"}), json!({"kubernetes_node": "worker-1", "node": "", "instance": "worker-2"})];
    for mut labels in instances.map(|instance| json!({"instance": instance, "node": null})).into_iter().chain(others) {
        labels["fault"] = KUBELET.into();
        assert_eq!(labelled(labels.clone()).unwrap().0, "worker-1", "{labels}");
    }
}

#[test]
fn the_fault_is_the_first_label_that_names_one() {
    for (mut labels, fault) in [
        (json!({"type": "KUBELETProblem"}), KUBELET),
        (json!({"reason": "FilesystemIsReadOnly", "alertname": "NodeProblem"}), READONLY),
        (json!({"fault": "nonsense", "type": "ContainerRuntimeUnhealthy", "alertname": KUBELET}), CRI),
        (json!({"alertname": "cniisdown"}), CNI),
        (json!({"alertname": "XidError"}), "Gpu"),
    ] {
        labels["node"] = "worker-1".into();
        assert_eq!(labelled(labels).unwrap().1.fault, fault);
    }
}

#[test]
fn an_alert_that_cannot_be_used_is_ignored_with_the_reason() {
    for (labels, reason) in [
        (json!({"alertname": "Watchdog"}), "names a known fault"),
        (json!({"alertname": "KubeNodeNotReady", "node": "worker-1", "condition": "Ready"}), "names a known fault"),
        (json!({"alertname": "DatasourceNoData", "node": "worker-1", "fault": KUBELET}), "says nothing of a node"),
        (json!({"alertname": "TestAlert", "instance": "Grafana"}), "says nothing of a node"),
        (json!({"alertname": "NodemendFaultWaiting", "node": "worker-1", "fault": KUBELET}), "says nothing of a node"),
        (json!({"fault": KUBELET}), "to name its node"),
        (json!({"fault": KUBELET, "node": "gone", "instance": "worker-1"}), "no node has the name or address `gone`"),
        (json!({"fault": KUBELET, "instance": "192.0.2.1:9"}), "several nodes"),
        (json!({"fault": "PodIdentityAgentProblem", "node": "worker-1"}), "switched off"),
    ] {
        let got = labelled(labels).unwrap_err();
        assert!(got.contains(reason), "{got}");
    }
}

#[test]
fn every_senders_shape_gives_the_same_report() {
    let labels = json!({"node": "worker-1", "fault": KUBELET});
    let clean = one(json!({"status": "firing", "labels": labels, "startsAt": "2026-12-25T07:44:55Z"})).unwrap();
    let alert = json!({
        "status": "firing", "labels": labels, "annotations": null, "values": {"A": 1}, "silenceURL": "x",
        "startsAt": "2026-12-25T15:44:55.000000000+08:00", "endsAt": "0001-01-01T00:00:00Z",
    });
    for envelope in [
        json!({"version": "3", "groupKey": 15_759_275_461_218_033_480_u64}),
        json!({"version": "1", "orgId": 1, "status": "resolved"}),
    ] {
        let mut body = envelope;
        body["alerts"] = json!([alert]);
        assert_eq!(read(format!("\u{feff}{body}").as_bytes()), [Ok(clean.clone())]);
    }
}

#[test]
fn a_bad_alert_costs_only_itself_and_each_has_its_own_status() {
    let labels = json!({"node": "worker-1", "fault": KUBELET});
    let body = json!({"status": "firing", "alerts": [
        7, {"status": "firing"}, {"labels": labels}, {"status": "firing", "labels": labels, "startsAt": "noon"},
        {"status": "firing", "labels": {"node": {"deep": []}}},
        {"status": "resolved", "labels": labels}, {"status": "firing", "labels": labels, "endsAt": "2030-01-01T00:00:00Z"},
    ]});
    let ends: Vec<_> =
        read(body.to_string().as_bytes()).into_iter().map(|read| read.ok().map(|(_, report)| report.ends_at)).collect();
    assert_eq!(ends, [None, None, None, None, None, Some(Some(NOW)), Some(None)]);
}

#[test]
fn a_body_that_is_no_notification_says_why() {
    for (body, why) in [
        ("", "not a JSON object"),
        ("[[]]", "not a JSON object"),
        ("{\"alerts\": [", "EOF"),
        ("{\"alerts\": 3}", "expected a sequence"),
        ("{}", "no `alerts`"),
        ("{\"ruleName\": \"x\", \"evalMatches\": [], \"state\": \"alerting\"}", "Grafana's legacy"),
    ] {
        let got = Notification::parse(body.as_bytes()).unwrap_err();
        assert!(got.contains(why), "{body}: {got}");
    }
}

#[test]
fn the_count_of_truncated_alerts_never_costs_the_batch() {
    for (count, want) in [("2", 2), ("2.0", 2), ("\"2\"", 2), ("null", 0), ("-1", 0), ("\"N/A\"", 0)] {
        let body = format!("{{\"alerts\": [], \"truncatedAlerts\": {count}}}");
        assert_eq!(Notification::parse(body.as_bytes()).unwrap().truncated(), want, "{count}");
    }
}

#[test]
fn an_alert_past_a_limit_is_ignored_and_one_at_the_limit_is_taken() {
    let alert = |depth: usize, label: usize| {
        let labels = format!(r#"{{"node":"worker-1","fault":"KubeletProblem","x":"{}"}}"#, "[".repeat(label - 51));
        assert_eq!(labels.len(), label);
        let nested = format!(r#"{}"\"{{"{}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
        format!(r#"{{"status":"firing","labels":{labels},"values":{nested}}}"#)
    };
    let alerts = [alert(32, 16_384), alert(33, 100), alert(1_000_000, 100), alert(2, 16_385)];
    let results = read(format!(r#"{{"alerts":[{}]}}"#, alerts.join(",")).as_bytes());
    let deep = Some("it is nested more than 32 levels deep");
    let large = Some("its labels are over 16 KiB; move long text to annotations");
    assert!(results.iter().map(|result| result.as_ref().err().map(String::as_str)).eq([None, deep, deep, large]));
}

#[test]
fn no_more_alerts_are_kept_than_show_that_there_are_too_many() {
    for (sent, kept) in [(MAX_ALERTS, MAX_ALERTS), (3 * MAX_ALERTS, MAX_ALERTS + 1)] {
        let body = json!({"alerts": vec![0; sent]}).to_string();
        assert_eq!(Notification::parse(body.as_bytes()).unwrap().count(), kept);
    }
}

#[test]
fn the_key_never_changes_and_depends_only_on_the_labels_that_count() {
    for labels in [
        r#""fault":"KubeletProblem","node":"worker-1""#,
        r#""node":"worker-1","fault":"Kubelet\u0050roblem","empty":" ","none":null"#,
        r#""fault":"KubeletProblem","node":"worker-2","node":"worker-1","x":"y","x":"""#,
    ] {
        let body = format!(r#"{{"alerts":[{{"status":"firing","labels":{{{labels}}}}}]}}"#);
        assert_eq!(read(body.as_bytes()).remove(0).unwrap().1.key, "14de3bedce4adfab", "{labels}");
    }
}

#[test]
fn only_an_instance_that_is_no_nodes_is_passed_over_and_an_exporters_node_is_not_taken() {
    for (mut labels, found) in [
        (json!({"instance": "10.9.9.9:9400", "Hostname": "worker-2"}), Ok("worker-2")),
        (json!({"instance": "10.9.9.9:9400", "hostname": "worker-2"}), Ok("worker-2")),
        (json!({"instance": "10.0.0.1:9400", "hostname": "a-pod"}), Ok("worker-1")),
        (json!({"node": "gone", "instance": "10.0.0.1:8080"}), Err("no node has the name")),
        (json!({"node": "worker-1", "exported_node": "worker-1"}), Ok("worker-1")),
        (json!({"node": "worker-1", "exported_node": "worker-2"}), Err("name different nodes")),
        (json!({"instance": "10.0.0.1:8080", "exported_node": "gone"}), Err("name different nodes")),
        (json!({"instance": "10.0.0.1:9091", "exported_instance": "worker-2:9100"}), Err("name different nodes")),
        (json!({"instance": "10.0.0.1:9091", "exported_instance": "a-batch-job"}), Ok("worker-1")),
    ] {
        labels["fault"] = "Gpu".into();
        match (labelled(labels.clone()), found) {
            (Ok((node, _)), Ok(wanted)) => assert_eq!(node, wanted),
            (Err(reason), Err(wanted)) => assert!(reason.contains(wanted), "{reason}"),
            (got, _) => panic!("{labels}: {got:?}"),
        }
    }
}
