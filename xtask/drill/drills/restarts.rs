//! Faults that a restart heals.

use jiff::Timestamp;
use serde_json::json;
use testkit::api::time;
use tokio::time::sleep;

use super::{
    QUIET,
    checks::{healed_by_a_restart, restarted},
};
use crate::{
    observe::{Row, eventually},
    policy::{CNI, POD_IDENTITY, RESTART_AFTER},
    stage::{NODE, Stage},
};

pub async fn restart(stage: &Stage, fault: &'static str, process: &str, script: &str) -> Row {
    let pid = stage.pid(process).await;
    let mut incident = stage.cause(fault, script).await;
    incident.probed().await;
    let component = restarted(&incident, process, &pid).await;
    incident.recovered(format!("restart of `{component}`"))
}

/// The agent knows no endpoint for this unit, so only the alert can show that it hangs.
pub async fn on_the_controllers_order(stage: &Stage) -> Row {
    let pid = stage.pid("pod-identity-agent").await;
    let mut incident = stage.cause(POD_IDENTITY, "systemctl kill -s STOP pod-identity-agent").await;
    incident.alerted().await;
    let record = incident.ended("Restart", "Succeeded").await;
    let component = healed_by_a_restart(&incident, &record, "pod-identity-agent", &pid).await;
    stage.cluster.api.wait_events(NODE, &["RestartOrdered"]).await;
    let row = incident.recovered(format!("restart of `{component}`, ordered on an alert"));
    // The controller times this fault, and the two guests' clocks can be a second apart. So the agent's time cannot count.
    let ordered_at = first_order_after(stage, time(&record["faultSince"])).await;
    let waited = ordered_at.duration_since(time(&record["faultSince"]));
    assert!(waited.unsigned_abs().as_secs() >= RESTART_AFTER, "ordered too early, at {ordered_at}: {record:#}");
    row
}

/// When the controller next ordered a restart, by its own log.
async fn first_order_after(stage: &Stage, onset: Timestamp) -> Timestamp {
    // The container runtime puts three fields before the line's own time.
    let script = "grep -h reason=RestartOrdered /var/log/pods/nodemend_*/*/*.log | cut -d ' ' -f 4";
    let orders = stage.steady.run(script).await;
    let times = orders.lines().map(|time| time.parse::<Timestamp>().unwrap());
    times.filter(|time| *time >= onset).min().expect("the controller has logged its order")
}

pub async fn api_unreachable(stage: &Stage) -> Row {
    let rule = format!("OUTPUT -p tcp --dport {} -j DROP", stage.cluster.api_port());
    let pid = stage.pid("yangtse").await;
    let mut incident = stage.cause(CNI, &format!("iptables -w -I {rule}; systemctl stop yangtse")).await;
    incident.probed().await;
    eventually("yangtse to run", async || stage.guest.try_run("sleep 1; systemctl is-active yangtse").await.ok()).await;
    let row = incident.recovered("restart of `yangtse.service`, recorded later");
    assert_eq!((stage.probe(CNI).await, incident.records("Restart").await), (json!("Healthy"), vec![]));
    stage.guest.run(&format!("iptables -w -D {rule}")).await;
    restarted(&incident, "yangtse", &pid).await;
    row
}

pub async fn dry_run(stage: &Stage) -> Row {
    stage.move_to_pool(Some("dry")).await;
    let mut incident = stage.cause(CNI, "systemctl stop yangtse").await;
    incident.probed().await;
    incident.ended("Restart", "DryRun").await;
    sleep(QUIET).await;
    assert_eq!((stage.pid("yangtse").await.as_str(), incident.records("Restart").await.len()), ("0", 1));
    stage.guest.run("systemctl start yangtse").await;
    stage.settle().await;
    stage.move_to_pool(None).await;
    incident.left("nothing; a `DryRun` record")
}
