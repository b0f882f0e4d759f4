//! Faults that lead to a reboot.

use std::sync::atomic::Ordering::Relaxed;

use testkit::{
    api::{items, name, text, time},
    objects::Marks,
};

use super::checks::{console_shows, rebooted, waited};
use crate::{
    cri_proxy::CriProxy,
    hypervisor::Hypervisor,
    network::HOST,
    observe::{Incident, Row, eventually, state},
    policy::{CRI, KUBELET, PLEG, POD_IDENTITY, Policy, READONLY, SYSTEMD, UNREACHABLE},
    stage::{NODE, Stage},
};

/// Makes ext4 give up on the root file system, which stays read-only until the next boot.
pub const BREAK_ROOT: &str = "echo drill >/sys/fs/ext4/vda/trigger_fs_error";
/// Has a directory mounted read-only now, and at every boot.
pub const BREAK_FSTAB: &str =
    "mkdir -p /var/lib/docker; echo 'none /var/lib/docker tmpfs ro' >/etc/fstab; mount /var/lib/docker";
/// Where the guest exposes its runtime's socket to the proxy.
const RUNTIME_PORT: u16 = 7001;

pub async fn read_only(stage: &Stage) -> Row {
    reboot(stage.cause(READONLY, BREAK_ROOT).await, "through systemd").await
}

pub async fn systemd_frozen(stage: &Stage) -> Row {
    reboot(stage.cause(SYSTEMD, "kill -SEGV 1").await, "by sysrq").await
}

async fn reboot(mut incident: Incident<'_>, how: &str) -> Row {
    incident.probed().await;
    incident.stage.check_memory().await;
    let record = rebooted(&incident, how, "Succeeded").await;
    assert!(record["inferred"].is_null(), "the agent did not see the recovery: {record:#}");
    let row = incident.recovered(format!("reboot {how}"));
    incident.stage.settle().await;
    assert_ne!(name(&incident.stage.workload().await), name(&incident.workload), "the workload was not evicted");
    row
}

/// Only Alertmanager reports this fault, and systemd refuses every reboot that is asked for over D-Bus.
pub async fn alert_and_signal(stage: &Stage) -> Row {
    stage.move_to_pool(Some("alerted")).await;
    let refuse_reboots = r"mkdir /run/systemd/system/reboot.target.d
        printf '[Unit]\nRefuseManualStart=yes\n' >/run/systemd/system/reboot.target.d/refuse.conf
        systemctl daemon-reload";
    stage.guest.run(refuse_reboots).await;
    let mut incident = stage.cause(POD_IDENTITY, "systemctl kill -s STOP pod-identity-agent").await;
    incident.alerted().await;
    assert_eq!(stage.probe(POD_IDENTITY).await, "Unknown", "the agent's own probe can tell");
    stage.check_memory().await;

    let resolve = eventually("the resolve to reach a controller pod", async || {
        let health = stage.health().await;
        let mut alerts = items(&health["spec"]["alerts"]).iter();
        alerts.find(|alert| alert["fault"] == POD_IDENTITY && alert["endsAt"].is_string()).cloned()
    });
    let (record, resolve) = tokio::join!(rebooted(&incident, "by a signal to PID 1", "Succeeded"), resolve);
    let row = incident.recovered("reboot by a signal to PID 1, on an alert");
    assert!(time(&resolve["endsAt"]) > time(&record["attempts"][0]["at"]), "resolved before the reboot: {resolve:#}");
    assert!(!console_shows(&incident, "by sysrq").await, "the signal did not reboot the node");
    stage.settle().await;
    stage.move_to_pool(None).await;
    row
}

pub async fn pleg(stage: &Stage) -> Row {
    let proxy = CriProxy::start(stage.guest.addr(RUNTIME_PORT)).await;
    let interpose = format!(
        "cd /run/containerd
        mv containerd.sock real.sock
        systemd-run socat TCP-LISTEN:{RUNTIME_PORT},fork,nodelay UNIX-CONNECT:$PWD/real.sock
        systemd-run socat UNIX-LISTEN:$PWD/containerd.sock,fork TCP:{HOST}:{},nodelay
        until ctr version; do sleep 1; done
        systemctl restart kubelet
        until busybox wget -qO- 127.0.0.1:10255/metrics | grep '^kubelet_pleg_last_seen_seconds [1-9]'; do sleep 2; done",
        proxy.port
    );
    stage.guest.run(&interpose).await;
    stage.settle().await;
    let mut incident = stage.incident(PLEG).await;
    proxy.calls.stall_lists.store(true, Relaxed);
    incident.probed().await;
    assert!(proxy.calls.statuses.load(Relaxed) > 0 && stage.probe(CRI).await == "Healthy", "the whole runtime is down");
    reboot(incident, "through systemd").await
}

pub async fn survives_reboot(stage: &Stage) -> Row {
    let api = &stage.cluster.api;
    stage.move_to_pool(Some("doomed")).await;
    let mut incident = stage.cause(READONLY, BREAK_FSTAB).await;
    incident.probed().await;
    stage.check_memory().await;
    let record = rebooted(&incident, "through systemd", "Failed").await;
    assert_eq!(record["message"], "auto repair for read-only filesystem failed: node not recovered in 3m0s");
    let boot_id = stage.boot_id().await;
    eventually("the fault to be found again", async || {
        let health = stage.health().await;
        (health["status"]["bootId"] == boot_id && state(&health, READONLY) == "Faulty").then_some(())
    })
    .await;
    api.wait_reason(NODE, "RepairFailed").await;
    api.wait_marks(NODE, Marks::new("failed", "NoSchedule")).await;
    let blocked = r#"nodemend_pool_blocked{pool="doomed"} == 1"#;
    eventually(blocked, async || stage.monitoring().query(blocked).await.pop()).await;
    assert_eq!(api.pool("doomed").await["blocks"][0]["node"], NODE);

    stage.guest.run(": >/etc/fstab; mount -o remount,rw /var/lib/docker").await;
    stage.settle().await;
    eventually("the block to lift", async || api.pool("doomed").await["blocks"].is_null().then_some(())).await;
    assert_eq!(stage.boot_id().await, boot_id);
    stage.move_to_pool(None).await;
    incident.left("nothing; the reboot fails and blocks the pool until the node is fixed")
}

/// Nothing on the node can act, so the reboot has to come from outside.
pub async fn frozen(stage: &Stage) -> Row {
    stage.move_to_pool(Some("virtual")).await;
    stage.check_memory().await;
    let mut hypervisor = Hypervisor::start().await;

    let mut incident = stage.cause(UNREACHABLE, "sync; kill -STOP $(pidof kubelet nodemend)").await;
    incident.opened().await;
    let request = hypervisor.next_request().await;
    assert_eq!((text(&request["node"]), text(&request["bootId"])), (NODE, incident.boot_id.as_str()));
    stage.guest.reset().await;
    let record = incident.ended("Reboot", "Succeeded").await;
    let attempts = items(&record["attempts"]).iter().map(|it| (text(&it["method"]), text(&it["outcome"])));
    assert_eq!(attempts.collect::<Vec<_>>(), [("agent", "Skipped"), ("webhook", "Accepted")]);
    assert!(stage.boot_id().await != incident.boot_id && !hypervisor.has_more_requests());
    let row = incident.recovered("reset of the virtual machine by a webhook, after the agent was passed over");
    stage.settle().await;
    stage.move_to_pool(None).await;
    row
}

/// With the kubelet dead, no file in the agent's pod can change. The new policy has to reach the agent another way.
pub async fn switched_on(stage: &Stage) -> Row {
    stage.move_to_pool(Some("impatient")).await;
    let wedge = r"mkdir /run/systemd/system/kubelet.service.d
        printf '[Service]\nExecStartPre=false\n' >/run/systemd/system/kubelet.service.d/broken.conf
        systemctl daemon-reload
        systemctl kill -s KILL kubelet";
    let mut incident = stage.cause(KUBELET, wedge).await;
    incident.probed().await;
    stage.cluster.api.wait_reason(NODE, "RebootDisabled").await;
    let health = stage.health().await;
    assert!(health["status"]["abilities"]["cannotReboot"].is_string(), "the agent would reboot: {health:#}");
    assert_eq!(stage.cluster.api.marks(NODE).await, Marks::default());
    stage.check_memory().await;

    stage.set_policy(Policy::Quick).await;
    rebooted(&incident, "through systemd", "Succeeded").await;
    let row = incident.recovered("reboot through systemd, once `helm upgrade` has allowed it");
    stage.settle().await;
    stage.move_to_pool(None).await;
    row
}

/// The kubelet's configuration is broken by a file in `/run`, which only a reboot empties.
pub async fn kubelet_needs_reboot(stage: &Stage) -> Row {
    let misconfigure = r"cd /run/kubelet.conf.d
        printf 'apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: -1\n' >broken.conf
        systemctl kill -s KILL kubelet";
    let mut incident = stage.cause(KUBELET, misconfigure).await;
    incident.probed().await;
    // If the kubelet is in one of its short runs just then, the restart waits, or is skipped and comes a minute later.
    let restart = eventually("a restart to fail", async || {
        let records = incident.records("Restart").await;
        records.into_iter().map(|mut record| record["status"].take()).find(|status| status["phase"] == "Failed")
    })
    .await;
    let first_try = incident.records("Restart").await.iter().map(|record| waited(&record["status"])).min().unwrap();
    assert!((50..90).contains(&first_try), "the first restart came after {first_try}s");
    let mut journal = items(&restart["evidence"]).iter().map(text).filter(|line| line.starts_with("journal: "));
    assert!(journal.any(|line| line.contains("maxPods")), "the kubelet's own error is not in {restart:#}");
    stage.check_memory().await;
    let reboot = rebooted(&incident, "through systemd", "Succeeded").await;
    let [before, after] = items(&reboot["logs"]) else { panic!("two excerpts of its logs are wanted: {reboot:#}") };
    assert!(before["lines"].to_string().contains("maxPods"), "the kubelet's own error is not in {before:#}");
    assert!(after["previousBoot"] == true && after["lines"].to_string().contains("rebooting this node"), "{after:#}");
    let failed_after = time(&restart["endedAt"]).duration_since(time(&restart["faultSince"])).as_secs() as u64;
    assert!((180..failed_after.max(180) + 20).contains(&waited(&reboot)), "{reboot:#}");
    let restarts = incident.records("Restart").await.iter().filter(|it| it["status"]["phase"] == "Failed").count();
    let row = incident.recovered(format!("reboot through systemd, after {restarts} failed restarts"));
    stage.guest.run("journalctl -k -b -1 | grep 'nodemend: rebooting this node'").await;
    stage.settle().await;
    row
}
