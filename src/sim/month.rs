//! `nodemend report` against a month whose every fault is known, and whose nodes are watched from outside.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::machine::{Cure, Machine};
use super::{Seen, Sim};
use crate::cli::report::{Entry, Report};
use crate::model::fault::{CRI, KUBELET, READONLY};
use crate::model::time::Period;
use crate::model::{Node, NodeName};
use crate::plan::{Key, commands};
use crate::policy::Policy;

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn hour(hours: u64) -> Timestamp {
    START + Period::minutes(hours * 60)
}

/// The hour, the node, the fault, its cure, and after how many hours it ends by itself.
const FAULTS: [(u64, &str, &str, Cure, Option<u64>); 11] = [
    (10, "a1", KUBELET, Cure::Restart, None),
    (100, "a2", KUBELET, Cure::Restart, None),
    // It is back within a day.
    (105, "a2", KUBELET, Cure::Restart, None),
    // Each of these comes more than a day after the last.
    (200, "a3", READONLY, Cure::Reboot, None),
    (226, "a3", READONLY, Cure::Reboot, None),
    (300, "a3", READONLY, Cure::Reboot, None),
    // Two restarts fail first.
    (400, "a1", CRI, Cure::Reboot, None),
    // The repair fails, and so does a retry. The node stays marked until the fault ends.
    (500, "b1", READONLY, Cure::Nothing, Some(6)),
    // This one is still marked at the end.
    (716, "b2", READONLY, Cure::Nothing, None),
    // The relapse has no record, as the cooldown still holds it at the end.
    (718, "a1", READONLY, Cure::Reboot, None),
    (719, "a1", READONLY, Cure::Reboot, None),
];

/// Returns the simulation at its end, and for how many seconds each pool's nodes were marked.
fn run_month() -> (Sim, BTreeMap<String, u64>) {
    let policy = "{reboot: {enabled: true}, history: {keep: 40d}, restart: {attempts: 2}}";
    let mut sim = Sim::new(Policy::parse(policy.as_bytes()).unwrap(), START);
    for name in ["a1", "a2", "a3", "b1", "b2"] {
        let node = Node { pool: name[..1].into(), ..Node::default() };
        sim.join(&name.into(), node, Machine { has_agent: true, ..Machine::default() });
    }
    sim.start_replica(0);
    for (at, node, fault, cure, lasts) in FAULTS {
        let lasts = lasts.map(|hours| Period::minutes(hours * 60));
        sim.at(hour(at), move |sim| sim.break_down(&node.into(), &fault.into(), cure, lasts));
    }
    sim.at(hour(503), |sim| {
        let write = commands::retry(&sim.store.snapshot, "b1").unwrap();
        sim.store.change(&write.key, write.change);
    });

    let (mut marked_since, mut seconds_marked) = (BTreeMap::<NodeName, Timestamp>::new(), BTreeMap::new());
    let mut add = |node: &str, from, to| {
        *seconds_marked.entry(node[..1].to_owned()).or_default() += Period::between(from, to).std().as_secs();
    };
    sim.run(hour(720), &mut |sim, seen| {
        let Seen::Changed(Key::Node(node)) = seen else { return };
        if sim.store.snapshot.nodes[&node].value.marks.any_is_ours() {
            marked_since.entry(node).or_insert(sim.now);
        } else if let Some(since) = marked_since.remove(&node) {
            add(&node, since, sim.now);
        }
    });
    marked_since.iter().for_each(|(node, since)| add(node, *since, sim.now));
    (sim, seconds_marked)
}

#[test]
fn the_report_agrees_with_a_month_whose_truth_is_known() {
    let (sim, seconds_marked) = run_month();
    let report = |pool, from| {
        let entries = sim.store.records.iter().map(|(name, spec, status)| Entry::new(name.clone(), spec, status));
        Report::new(entries.collect(), &sim.store.snapshot, pool, [from, sim.now])
    };
    let whole = report(None, START);
    let counts = whole.rows.iter().map(|row| {
        let totals = &row.totals;
        (row.fault.as_str(), row.action.as_str(), [totals.repairs, totals.cured, totals.relapsed, totals.failed])
    });
    let truth = [
        (CRI, "Reboot", [1, 1, 0, 0]),
        (CRI, "Restart", [2, 0, 0, 2]),
        (KUBELET, "Restart", [3, 3, 1, 0]),
        (READONLY, "Reboot", [7, 4, 1, 3]),
    ];
    assert_eq!(Vec::from_iter(counts), truth);
    let failing = whole.failing_nodes.iter().map(|it| (it.node.as_str(), it.times));
    assert_eq!(Vec::from_iter(failing), [("a1", 3), ("a3", 3)]);
    for (pool, seconds) in &seconds_marked {
        let (reported, true_hours) = (report(Some(pool), START).summary.node_hours, *seconds as f64 / 3600.0);
        assert!(true_hours > 0.1 && (reported - true_hours).abs() <= 0.01, "{pool}: {reported} for {true_hours}");
    }
    assert_eq!(report(None, hour(450)).summary.repairs, 4);
    testkit::golden::assert_golden("report.txt", &whole.to_string());
}
