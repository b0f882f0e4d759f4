use jiff::Timestamp;

use super::*;
use crate::api::{NodeHealthSpec, OpenFault};
use crate::cli::status::Explanation;
use crate::model::fault::{CNI, CRI, KUBELET, READONLY};
use crate::model::time::Period;
use crate::model::{Ending, FailureKind, LogExcerpt, Node, Phase, Reason, Repair, RepairStatus, Transition, Versioned};
use crate::plan::{Health, Index, RecordState, Snapshot};
use crate::policy::Policy;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const SECRET: &str = "a line of the kernel's log";

fn stored<T>(value: T) -> Box<Versioned<T>> {
    Box::new(Versioned { version: 1, value })
}

fn name(index: usize) -> String {
    format!("ip-10-{}-{}-{}.eu-central-1.compute.internal", index / 1000, index / 100 % 10, 100 + index % 100)
}

fn repair(index: usize) -> Box<Repair> {
    let mut repair = Box::new(Repair { id: index.to_string().into(), old_boot: "boot".into(), ..Repair::default() });
    repair.fault = KUBELET.into();
    let logs = vec![LogExcerpt { lines: vec![SECRET.into()], ..LogExcerpt::default() }];
    let started_at = NOW - Period::minutes(20);
    repair.status = RepairStatus { started_at, evidence: vec![SECRET.into()], logs, ..RepairStatus::default() };
    repair.log(started_at, Transition::Marked, "marked for repair of KubeletProblem; pods to evict: 12");
    if index.is_multiple_of(3) {
        repair.end(NOW, Ending::Failed(FailureKind::NotCured), "node not recovered in 15m0s".into());
    }
    repair
}

/// 5,000 nodes in 100 pools, with a month of records.
fn storm(faulty: usize) -> Snapshot {
    let mut snapshot = Snapshot::default();
    for index in 0..5000 {
        let pool = format!("general-purpose-{}", index / 50).into();
        let node = Node { uid: name(index).into(), pool, ready: index % 997 != 1, ..Node::default() };
        let mut spec = NodeHealthSpec::blank(&node);
        // This scatters the faults, with more of them in the first pools.
        if (index * 7919 + index * index / 13) % 5000 < faulty {
            let mut fault =
                OpenFault::new([KUBELET, KUBELET, CRI, CNI, READONLY][index % 5], NOW - Period::minutes(25), NOW);
            fault.reason = Some([Reason::BreakerOpen, Reason::RestartsSpent, Reason::BreakerOpen][index % 3]);
            fault.message = "too many nodes look faulty, so no reboot starts".into();
            spec.faults.push(fault);
            spec.repair = index.is_multiple_of(41).then(|| repair(index));
        }
        snapshot.healths.insert(name(index).into(), stored(Health { spec, ..Health::default() }));
        snapshot.nodes.insert(name(index).into(), stored(node));
    }
    for index in 0..900_u64 {
        let started_at = NOW - Period::minutes(index * index % 43_000);
        let phase = if index.is_multiple_of(12) { Phase::Failed } else { Phase::Succeeded };
        snapshot
            .records
            .insert(index.to_string().into(), stored(RecordState { started_at, phase, ..Default::default() }));
    }
    snapshot
}

fn view(snapshot: &Snapshot, query: &str) -> String {
    let policy = Policy::built_in();
    let status = Status::new(&policy, snapshot, &Index::of(snapshot), Vec::new(), Vec::new(), NOW);
    overview(&status, &Fleet::new(&policy, snapshot, NOW), query)
}

fn cells(page: &str) -> usize {
    let maps = page.split("class=\"cells\">").skip(1).map(|rest| rest.split_once("</div>").unwrap().0);
    maps.map(|cells| cells.matches("</").count()).sum()
}

#[test]
fn a_storm_has_a_cell_for_each_node_and_stays_under_300_kb() {
    for faulty in [0, 1000, 5000] {
        let page = view(&storm(faulty), "");
        assert_eq!(cells(&page), 5000);
        assert!(page.len() < 300_000, "{} bytes with {faulty} faults", page.len());
    }
    // It is left there to be looked at.
    std::fs::write(std::env::temp_dir().join("nodemend-storm.html"), view(&storm(1000), "")).unwrap();
}

#[test]
fn the_filter_needs_every_word_and_a_pool_is_matched_in_full() {
    let snapshot = storm(5000);
    for (query, count) in [
        ("pool:general-purpose-1", 50),
        ("general-purpose-1", 550),
        ("criproblem  pool:general-purpose-1", 10),
        (&name(7), 1),
        ("\"><script>", 0),
    ] {
        let page = view(&snapshot, query);
        assert_eq!(cells(&page), count, "{query}");
        assert!(!page.contains("<script"));
    }
}

#[test]
fn no_view_has_a_line_of_a_nodes_logs() {
    let snapshot = storm(5000);
    let of_the_node = snapshot.of_node(&name(0));
    let explanation = Explanation::new(&name(0), &Policy::built_in(), &of_the_node, Vec::new(), Vec::new(), NOW);
    assert!(Explanation { with_logs: true, ..explanation }.to_string().contains(SECRET));

    let explanation = Explanation::new(&name(0), &Policy::built_in(), &of_the_node, Vec::new(), Vec::new(), NOW);
    let status = Status::new(&Policy::built_in(), &snapshot, &Index::of(&snapshot), Vec::new(), Vec::new(), NOW);
    for text in [node(&explanation), view(&snapshot, &name(0)), serde_json::to_string(&status).unwrap()] {
        assert!(text.contains("pods to evict: 12") && !text.contains("a line of the kernel"));
    }
}
