//! A healthy node that needs a reboot, with a Job before its drain and another before its return.

use testkit::{
    api::{items, text},
    jobs::JOBS,
    objects::Marks,
};

use super::checks::console_shows;
use crate::{
    network,
    nodes::DRILLED,
    observe::{Row, eventually},
    policy::REBOOT_REQUIRED,
    stage::{NODE, Stage},
};

pub async fn reboot_required(stage: &Stage) -> Row {
    let api = &stage.cluster.api;
    // The API server looks a kubelet up by its host name when it reads a pod's log.
    network::add_host(NODE, &DRILLED.address.to_string());
    stage.move_to_pool(Some("patched")).await;
    let mut incident = stage.cause(REBOOT_REQUIRED, "touch /var/run/reboot-required").await;
    incident.begun().await;
    stage.check_memory().await;

    let written = eventually("the Job to run on the node", async || {
        stage.guest.try_run("cat /run/drill/burn-in").await.ok().filter(|line| !line.is_empty())
    })
    .await;
    assert_eq!(written.trim(), format!("reboot of {NODE} in patched for {REBOOT_REQUIRED}"));
    let boot_id = stage.boot_id().await;
    assert_ne!(boot_id, incident.boot_id);
    assert_eq!(api.marks(NODE).await, Marks::new("repairing", "NoSchedule"));
    stage.guest.run("rm /run/drill/burn-in").await;

    let record = incident.ended("Reboot", "Succeeded").await;
    let row = incident.recovered("reboot through systemd, and a Job on the node before it is uncordoned");
    let complaint = format!("hook complain: no checkpoint on {NODE}");
    assert!(items(&record["evidence"]).iter().any(|line| text(line) == complaint), "no log in {record:#}");
    stage.settle().await;
    eventually("the Jobs to be deleted", async || api.list(JOBS).await.is_empty().then_some(())).await;
    stage.assert_no_fault_for(super::QUIET).await;
    assert!(console_shows(&incident, "through systemd").await);
    assert_eq!(stage.boot_id().await, boot_id);
    stage.move_to_pool(None).await;
    row
}
