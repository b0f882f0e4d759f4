//! What every restart and every reboot must leave behind.

use serde_json::Value;
use testkit::{
    api::{items, name, text, time},
    objects::Marks,
};

use crate::{
    observe::{Incident, eventually},
    policy::RESTART_AFTER,
    stage::NODE,
};

/// Checks that the agent waited for the threshold, and then healed the fault. Returns what it restarted.
pub async fn restarted(incident: &Incident<'_>, process: &str, old_pid: &str) -> String {
    let record = incident.ended("Restart", "Succeeded").await;
    assert!(waited(&record) >= RESTART_AFTER, "too early: {record:#}");
    healed_by_a_restart(incident, &record, process, old_pid).await
}

/// Checks that one restart, and nothing more, healed the fault. Returns what the record says was restarted.
pub async fn healed_by_a_restart(incident: &Incident<'_>, record: &Value, process: &str, old_pid: &str) -> String {
    let stage = incident.stage;
    assert_evidence(incident, record);
    assert!(![old_pid, "0"].contains(&stage.pid(process).await.as_str()), "{process} is not a new process");
    assert_eq!(incident.records("Restart").await.len(), 1);
    assert_eq!(stage.boot_id().await, incident.boot_id);
    let container = |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"].clone();
    assert_eq!(container(&stage.workload().await), container(&incident.workload), "the workload was disturbed");
    let component = text(&record["message"]).split(' ').find(|word| word.contains(process));
    component.unwrap_or_else(|| panic!("{process} is not what was restarted: {record:#}")).into()
}

/// Checks that the node was marked, and then rebooted once by the agent. Returns the record's status.
pub async fn rebooted(incident: &Incident<'_>, how: &str, phase: &str) -> Value {
    let (stage, marked) = (incident.stage, Marks::new("repairing", "NoSchedule"));
    eventually("the node's marks", async || (stage.cluster.api.marks(NODE).await == marked).then_some(())).await;
    let record = incident.ended("Reboot", phase).await;
    assert_evidence(incident, &record);
    assert_ne!(stage.boot_id().await, incident.boot_id);
    assert!(console_shows(incident, how).await, "the console lacks the agent's line for a reboot {how}");
    record
}

/// Whether the agent told the console that it reboots the node in that way, for this incident's only reboot.
pub async fn console_shows(incident: &Incident<'_>, how: &str) -> bool {
    let [repair] = &incident.records("Reboot").await[..] else { panic!("more than one reboot") };
    let line = format!("nodemend: rebooting this node {how}: {} (NodeRepair {})", incident.fault, name(repair));
    incident.stage.guest.console().contains(&line)
}

/// Seconds from the fault's onset to the start of the repair.
pub fn waited(record: &Value) -> u64 {
    time(&record["startedAt"]).duration_since(time(&record["faultSince"])).as_secs().try_into().unwrap()
}

fn assert_evidence(incident: &Incident, record: &Value) {
    for source in [incident.fault, "kernel: "] {
        assert!(items(&record["evidence"]).iter().any(|line| text(line).contains(source)), "no {source} in {record:#}");
    }
}
