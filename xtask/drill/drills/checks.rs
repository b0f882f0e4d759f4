//! What every restart and every reboot must leave behind.

use serde_json::Value;
use testkit::{
    api::{EVENTS, items, name, text, time},
    objects::Marks,
};

use crate::{
    observe::{Incident, eventually},
    policy::{POD_IDENTITY, RESTART_AFTER},
    stage::NODE,
};

/// Checks that one restart, and nothing more, healed the fault. Returns what the record says was restarted.
pub async fn restarted(incident: &Incident<'_>, process: &str, old_pid: &str) -> String {
    let (stage, record) = (incident.stage, incident.ended("Restart", "Succeeded").await);
    assert!(waited_to_restart(incident, &record).await >= RESTART_AFTER, "too early: {record:#}");
    assert_evidence(incident, &record);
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

/// The controller times a fault that only an alert shows. A guest's clock can be a second behind after a boot, so there the
/// order's time counts, and not the agent's. An Event's time is in whole seconds.
async fn waited_to_restart(incident: &Incident<'_>, record: &Value) -> u64 {
    if incident.fault != POD_IDENTITY {
        return waited(record);
    }
    let path = format!("{EVENTS}?fieldSelector=involvedObject.name={NODE},reason=RestartOrdered");
    let onset = time(&record["faultSince"]).as_second();
    eventually("the Event of the order", async || {
        let orders = incident.stage.cluster.api.list(&path).await;
        let for_the_fault = orders.iter().filter(|order| text(&order["message"]).contains(incident.fault));
        for_the_fault.filter_map(|order| (time(&order["firstTimestamp"]).as_second() - onset).try_into().ok()).min()
    })
    .await
}

fn assert_evidence(incident: &Incident, record: &Value) {
    for source in [incident.fault, "kernel: "] {
        assert!(items(&record["evidence"]).iter().any(|line| text(line).contains(source)), "no {source} in {record:#}");
    }
}
