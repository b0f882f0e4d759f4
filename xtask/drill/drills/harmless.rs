//! Things that look like faults and are not. nodemend must do nothing.

use std::time::{Duration, Instant};

use testkit::api::{items, text};
use tokio::time::sleep;

use super::QUIET;
use crate::{
    observe::{Row, eventually},
    policy::{CNI, KUBE_PROXY, READONLY, RESTART_AFTER},
    stage::Stage,
};

pub async fn one_failed_probe(stage: &Stage) -> Row {
    let pid = stage.pid("yangtse").await;
    let incident = stage.cause(CNI, "touch /run/fail-once").await;
    let began = Instant::now();
    while began.elapsed() < QUIET {
        assert_eq!(stage.probe(CNI).await, "Healthy");
        sleep(Duration::from_millis(200)).await;
    }
    stage.guest.run("test ! -e /run/fail-once").await;
    assert_eq!((stage.pid("yangtse").await, incident.records("Restart").await), (pid, vec![]));
    Row::no_fault("nothing, as one failed probe is no fault")
}

pub async fn idle(stage: &Stage) -> Row {
    let ticks = "awk '{ print $14 + $15 }' /proc/$(pidof nodemend)/stat";
    let before = stage.health().await;
    let used = stage.guest.run(&format!("before=$({ticks}); sleep 60; echo $(($({ticks}) - before))")).await;
    assert_eq!(stage.health().await["status"], before["status"], "the agent wrote while nothing changed");
    // A tick is 10 ms.
    let percent = used.parse::<f64>().unwrap() / 60.0;
    Row::no_fault(format!("nothing; the agent uses {percent:.1}% of an emulated core"))
}

/// The node runs containerd, so nothing needs to write in Docker's directory.
pub async fn unused_directory(stage: &Stage) -> Row {
    stage.guest.run("mkdir -p /var/lib/docker; mount -t tmpfs -o ro none /var/lib/docker").await;
    stage.assert_no_fault_for(QUIET).await;
    assert_eq!(stage.probe(READONLY).await, "Healthy");
    stage.guest.run("umount /var/lib/docker").await;
    Row::no_fault("nothing, as no component uses that directory")
}

/// kube-proxy's new container runs for six times `restartAfter` before it starts to listen.
pub async fn slow_start(stage: &Stage) -> Row {
    // The container's shell keeps its PID when it becomes kube-proxy.
    let find_shell = "pgrep --oldest --full '^/busybox sh -c while .*hold-kube-proxy'";
    let incident = stage.cause(KUBE_PROXY, "touch /run/drill/hold-kube-proxy; kill -KILL $(pidof kube-proxy)").await;
    let pid = eventually("the new container", async || stage.guest.try_run(find_shell).await.ok()).await;
    stage.assert_no_fault_for(Duration::from_secs(6 * RESTART_AFTER)).await;
    let health = stage.health().await;
    let probe = items(&health["status"]["probes"]).iter().find(|probe| probe["fault"] == KUBE_PROXY).unwrap();
    assert!(probe["state"] == "Unknown" && text(&probe["message"]).contains("starting"), "{probe:#}");

    stage.guest.run("rm /run/drill/hold-kube-proxy").await;
    stage.wait_probe(KUBE_PROXY, "Healthy").await;
    assert_eq!((stage.pid("kube-proxy").await, incident.records("Restart").await), (pid, vec![]));
    Row::no_fault("nothing, as the container is still starting")
}
