//! What must hold for any bytes given to the two readers. Each says whether the bytes were accepted.

use std::sync::LazyLock;

use jiff::Timestamp;
use nodemend::api::NodeHealthSpec;
use nodemend::model::text::steers;
use nodemend::model::time::Period;
use nodemend::model::{Node, Versioned};
use nodemend::plan::{self, Health, Snapshot};
use nodemend::policy::Policy;
use nodemend::signals::intake::{self, Addresses, Alert, Notification};
use nodemend::signals::ledger::{self, Heard, MAX_ALERTS_PER_FAULT};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn snapshot(spec: NodeHealthSpec) -> Snapshot {
    let addresses = vec!["10.0.0.1".into(), "fd00::1".into()];
    let node = Node { pool: "a".into(), addresses, boot_id: "boot".into(), ..Node::default() };
    Snapshot {
        nodes: [("worker".into(), Box::new(Versioned { version: 1, value: node }))].into(),
        healths: [("worker".into(), Box::new(Versioned { version: 1, value: Health { spec, ..Health::default() } }))]
            .into(),
        ..Snapshot::default()
    }
}

/// Takes a body as far as a plan, and returns what would be stored.
fn take(bytes: &[u8], policy: &Policy) -> Option<NodeHealthSpec> {
    let (mut spec, nodes) = (NodeHealthSpec::default(), snapshot(NodeHealthSpec::default()).nodes);
    let alerts = Notification::parse(bytes).ok()?.alerts(NOW).flatten().collect::<Vec<_>>();
    let report =
        |alert: &Alert| Some(alert.report(intake::identify(alert, policy, &nodes, &Addresses::default()).ok()?.fault));
    let reports: Vec<_> = alerts.iter().filter_map(report).collect();
    ledger::record(&mut spec, &mut Heard::new(), &reports, &policy.alerts, NOW);
    plan::plan(policy, &snapshot(spec.clone()), NOW + Period::minutes(1));
    Some(spec)
}

pub fn notification(bytes: &[u8]) -> bool {
    static POLICY: LazyLock<Policy> = LazyLock::new(Policy::built_in);
    let Some(spec) = take(bytes, &POLICY) else { return false };
    for alert in &spec.alerts {
        assert!((NOW - POLICY.alerts.max_backdate..=NOW).contains(&alert.since), "{alert:?}");
        assert!(alert.summary.chars().count() <= 161 && !alert.summary.contains(steers), "{alert:?}");
        assert!(spec.alerts.iter().filter(|other| other.fault == alert.fault).count() <= MAX_ALERTS_PER_FAULT);
    }
    // What the API server refused, or this program could not read back, would cost the whole batch.
    assert_eq!(serde_json::from_str::<NodeHealthSpec>(&serde_json::to_string(&spec).unwrap()).unwrap(), spec);
    true
}

pub fn policy(bytes: &[u8]) -> bool {
    let policy = match Policy::parse(bytes) {
        Ok(policy) => policy,
        Err(error) => {
            assert!(error.starts_with("line ") || error.starts_with("the file is "), "{error}");
            return false;
        }
    };
    take(br#"{"alerts": [{"status": "firing", "labels": {"node": "worker", "fault": "KubeletProblem"}}]}"#, &policy);
    for window in policy.all_pools().flat_map(|pool| &pool.reboot.windows) {
        assert!(window.next_open(NOW).is_some_and(|opens| opens >= NOW), "{window:?}");
    }
    true
}
