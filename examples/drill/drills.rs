//! How each fault is caused, and what must come of it.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use axum::{Json, Router, routing::post};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc, time::sleep};

use crate::{
    cri_proxy::CriProxy,
    lab::{
        api::{NODES, items, name, text, time},
        net::Task,
        objects::Marks,
    },
    observe::{Incident, Row, eventually, state},
    stage::{NODE, RUNTIME_PORT, Stage, api_port},
};

const CNI: &str = "CNIProblem";
const KUBELET: &str = "KubeletProblem";
const CRI: &str = "CRIProblem";
const KUBE_PROXY: &str = "KubeProxyProblem";
const POD_IDENTITY: &str = "PodIdentityAgentProblem";
const READONLY: &str = "ReadonlyFilesystemProblem";
const SYSTEMD: &str = "SystemdOfflineProblem";
const PLEG: &str = "KubeletNotReadyPLEG";
const UNREACHABLE: &str = "NodeUnreachable";

const RESTART_AFTER: u64 = 10;
/// Long enough that a restart which was going to happen has happened.
const QUIET: Duration = Duration::from_secs(2 * RESTART_AFTER);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Drill {
    OneFailedProbe,
    Network,
    PodIdentity,
    KubeProxy,
    KubeletStopped,
    KubeletHung,
    RuntimeHung,
    ApiUnreachable,
    DryRun,
    ReadOnly,
    SystemdFrozen,
    Pleg,
    SurvivesReboot,
    Frozen,
    Idle,
    KubeletNeedsReboot,
}

impl Drill {
    pub fn policy(self, stage: &Stage) -> Value {
        let mut policy = json!({
            "startupGrace": "0s",
            "reboot": {"enabled": true, "cooldown": "1s"},
            "limits": {"rebootsPerNodePerDay": 100},
            "faults": {CNI: {"endpoints": ["http://127.0.0.1:7101/cgi-bin/healthz.sh"]}},
        });
        if matches!(self, Self::Idle | Self::KubeletNeedsReboot) {
            return policy;
        }
        for fault in [CNI, KUBELET, CRI, KUBE_PROXY, POD_IDENTITY] {
            policy["faults"][fault]["restartAfter"] = json!(format!("{RESTART_AFTER}s"));
        }
        for fault in [READONLY, SYSTEMD, PLEG] {
            policy["faults"][fault]["rebootAfter"] = json!("20s");
        }
        policy["probes"] = json!({"period": "3s", "timeout": "10s", "failures": 2});
        policy["drain"] = json!({"minTimeout": "15s", "maxTimeout": "15s"});
        policy["verify"] = json!({"stableFor": "10s", "quietFor": "10s"});
        policy["pools"] = json!({"dry": {"dryRun": true}, "doomed": {"verify": {"timeout": "3m"}}});
        policy["pools"]["virtual"] = json!({
            "faults": {UNREACHABLE: {"enabled": true, "rebootAfter": "40s"}},
            "reboot": {"methods": ["agent", "webhook"], "webhook": {"url": stage.hypervisor.url()}},
        });
        policy
    }

    pub async fn run(self, stage: &Stage) -> Row {
        match self {
            Self::OneFailedProbe => one_failed_probe(stage).await,
            Self::Network => restart(stage, CNI, "yangtse", "systemctl kill -s KILL yangtse").await,
            Self::PodIdentity => on_the_controllers_order(stage).await,
            Self::KubeProxy => restart(stage, KUBE_PROXY, "kube-proxy", "kill -STOP $(pidof kube-proxy)").await,
            Self::KubeletStopped => restart(stage, KUBELET, "kubelet", "systemctl stop kubelet").await,
            Self::KubeletHung => restart(stage, KUBELET, "kubelet", "kill -STOP $(pidof kubelet)").await,
            Self::RuntimeHung => restart(stage, CRI, "containerd", "kill -STOP $(pidof containerd)").await,
            Self::ApiUnreachable => api_unreachable(stage).await,
            Self::DryRun => dry_run(stage).await,
            Self::ReadOnly => {
                let fail = "echo drill >/sys/fs/ext4/vda/trigger_fs_error";
                reboot(stage.cause(READONLY, fail).await, "through systemd").await
            }
            Self::SystemdFrozen => reboot(stage.cause(SYSTEMD, "kill -SEGV 1").await, "by sysrq").await,
            Self::Pleg => pleg(stage).await,
            Self::SurvivesReboot => survives_reboot(stage).await,
            Self::Frozen => frozen(stage).await,
            Self::Idle => idle(stage).await,
            Self::KubeletNeedsReboot => kubelet_needs_reboot(stage).await,
        }
    }
}

async fn restart(stage: &Stage, fault: &'static str, process: &str, script: &str) -> Row {
    let pid = stage.pid(process).await;
    let mut incident = stage.cause(fault, script).await;
    incident.probed().await;
    let component = restarted(&incident, process, &pid).await;
    incident.recovered(format!("restart of `{component}`"))
}

/// Checks that one restart, and nothing more, healed the fault. Returns what the record says was restarted.
async fn restarted(incident: &Incident<'_>, process: &str, old_pid: &str) -> String {
    let (stage, record) = (incident.stage, incident.ended("Restart", "Succeeded").await);
    assert!(waited(&record) >= RESTART_AFTER, "too early: {record:#}");
    assert_evidence(incident, &record);
    assert!(![old_pid, "0"].contains(&stage.pid(process).await.as_str()), "{process} is not a new process");
    assert_eq!(incident.records("Restart").await.len(), 1);
    assert_eq!(stage.boot_id().await, incident.boot_id);
    let container = |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"].clone();
    assert_eq!(container(&stage.workload().await), container(&incident.workload), "the workload was disturbed");
    let component = text(&record["message"]).split(' ').find(|word| word.contains(process));
    component.unwrap_or_else(|| panic!("{process} is not what was restarted: {record:#}")).into()
}

/// Seconds from the fault's onset to the start of the repair.
fn waited(record: &Value) -> u64 {
    time(&record["startedAt"]).duration_since(time(&record["faultSince"])).as_secs().try_into().unwrap()
}

fn assert_evidence(incident: &Incident, record: &Value) {
    for source in [incident.fault, "kernel: "] {
        assert!(items(&record["evidence"]).iter().any(|line| text(line).contains(source)), "no {source} in {record:#}");
    }
}

async fn one_failed_probe(stage: &Stage) -> Row {
    let pid = stage.pid("yangtse").await;
    let incident = stage.cause(CNI, "touch /run/fail-once").await;
    let began = Instant::now();
    while began.elapsed() < QUIET {
        assert_eq!(stage.probe(CNI).await, "Healthy");
        sleep(Duration::from_millis(200)).await;
    }
    stage.guest.run("test ! -e /run/fail-once").await;
    assert_eq!((stage.pid("yangtse").await, incident.records("Restart").await), (pid, vec![]));
    Row { outcome: "nothing, as one failed probe is no fault".into(), ..Row::default() }
}

/// The agent knows no endpoint for this unit, so only the alert can show that it hangs.
async fn on_the_controllers_order(stage: &Stage) -> Row {
    let pid = stage.pid("pod-identity-agent").await;
    let mut incident = stage.cause(POD_IDENTITY, "systemctl kill -s STOP pod-identity-agent").await;
    incident.alerted().await;
    let component = restarted(&incident, "pod-identity-agent", &pid).await;
    stage.cluster.api.wait_events(NODE, &["RestartOrdered"]).await;
    incident.recovered(format!("restart of `{component}`, ordered on an alert"))
}

async fn api_unreachable(stage: &Stage) -> Row {
    let rule = format!("OUTPUT -p tcp --dport {} -j DROP", api_port(&stage.cluster));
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

async fn move_to_pool(stage: &Stage, pool: Option<&str>) {
    stage.cluster.api.patch(NODES, NODE, json!({"metadata": {"labels": {"nodemend.io/pool": pool}}})).await;
}

async fn dry_run(stage: &Stage) -> Row {
    move_to_pool(stage, Some("dry")).await;
    let mut incident = stage.cause(CNI, "systemctl stop yangtse").await;
    incident.probed().await;
    incident.ended("Restart", "DryRun").await;
    sleep(QUIET).await;
    assert_eq!((stage.pid("yangtse").await.as_str(), incident.records("Restart").await.len()), ("0", 1));
    stage.guest.run("systemctl start yangtse").await;
    stage.settle().await;
    move_to_pool(stage, None).await;
    incident.left("nothing; a `DryRun` record")
}

async fn reboot(mut incident: Incident<'_>, how: &str) -> Row {
    incident.probed().await;
    let record = rebooted(&incident, how, "Succeeded").await;
    assert!(record["inferred"].is_null(), "the agent did not see the recovery: {record:#}");
    let row = incident.recovered(format!("reboot {how}"));
    incident.stage.settle().await;
    assert_ne!(name(&incident.stage.workload().await), name(&incident.workload), "the workload was not evicted");
    row
}

/// Checks that the node was marked, and then rebooted once by the agent. Returns the record's status.
async fn rebooted(incident: &Incident<'_>, how: &str, phase: &str) -> Value {
    let (stage, marked) = (incident.stage, Marks::new("repairing", "NoSchedule"));
    stage.check_memory().await;
    eventually("the node's marks", async || (stage.cluster.api.marks(NODE).await == marked).then_some(())).await;
    let record = incident.ended("Reboot", phase).await;
    assert_evidence(incident, &record);
    assert_ne!(stage.boot_id().await, incident.boot_id);
    let [repair] = &incident.records("Reboot").await[..] else { panic!("more than one reboot") };
    let line = format!("nodemend: rebooting this node {how}: {} (NodeRepair {})", incident.fault, name(repair));
    assert!(stage.guest.console().contains(&line), "the console lacks `{line}`");
    record
}

async fn pleg(stage: &Stage) -> Row {
    let proxy = CriProxy::start(stage.guest.addr(RUNTIME_PORT)).await;
    let interpose = format!(
        "cd /run/containerd
        mv containerd.sock real.sock
        systemd-run socat TCP-LISTEN:{RUNTIME_PORT},fork,nodelay UNIX-CONNECT:$PWD/real.sock
        systemd-run socat UNIX-LISTEN:$PWD/containerd.sock,fork TCP:10.0.2.2:{},nodelay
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
    // docs/alerts.md states this limit of the PLEG alert.
    let unscraped = stage.monitoring().query("up == 0").await;
    assert!(unscraped.iter().any(|row| row["metric"]["job"] == "kubelet"), "the kubelet's metrics still answer");
    reboot(incident, "through systemd").await
}

async fn survives_reboot(stage: &Stage) -> Row {
    let api = &stage.cluster.api;
    move_to_pool(stage, Some("doomed")).await;
    let mount = "mkdir -p /var/lib/docker; echo 'none /var/lib/docker tmpfs ro' >/etc/fstab; mount /var/lib/docker";
    let mut incident = stage.cause(READONLY, mount).await;
    incident.probed().await;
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
    stage.controller().wait_metric("nodemend_pool_blocked", &[("pool", "doomed")], 1).await;
    assert_eq!(api.pool("doomed").await["blocks"][0]["node"], NODE);

    stage.guest.run(": >/etc/fstab; mount -o remount,rw /var/lib/docker").await;
    stage.settle().await;
    eventually("the block to lift", async || api.pool("doomed").await["blocks"].is_null().then_some(())).await;
    assert_eq!(stage.boot_id().await, boot_id);
    move_to_pool(stage, None).await;
    incident.left("nothing; the reboot fails and blocks the pool until the node is mended")
}

/// Nothing on the node can act, so the reboot has to come from outside.
async fn frozen(stage: &Stage) -> Row {
    move_to_pool(stage, Some("virtual")).await;
    stage.check_memory().await;
    let (asked, mut requests) = mpsc::unbounded_channel();
    let routes = Router::new().route("/", post(async move |Json(request): Json<Value>| asked.send(request).unwrap()));
    let listener = TcpListener::bind(stage.hypervisor.addr).await.unwrap();
    let _hypervisor = Task::spawn(async { axum::serve(listener, routes).await.unwrap() });

    let mut incident = stage.cause(UNREACHABLE, "sync; kill -STOP $(pidof kubelet nodemend)").await;
    incident.opened().await;
    let request = eventually("the reboot request", async || requests.try_recv().ok()).await;
    assert_eq!((text(&request["node"]), text(&request["bootId"])), (NODE, incident.boot_id.as_str()));
    stage.guest.reset().await;
    let record = incident.ended("Reboot", "Succeeded").await;
    let attempts = items(&record["attempts"]).iter().map(|it| (text(&it["method"]), text(&it["outcome"])));
    assert_eq!(attempts.collect::<Vec<_>>(), [("agent", "Skipped"), ("webhook", "Accepted")]);
    assert!(stage.boot_id().await != incident.boot_id && requests.is_empty());
    let row = incident.recovered("reset of the virtual machine by a webhook, after the agent was passed over");
    stage.settle().await;
    move_to_pool(stage, None).await;
    row
}

async fn idle(stage: &Stage) -> Row {
    let ticks = "awk '{ print $14 + $15 }' /proc/$(pidof nodemend)/stat";
    let before = stage.health().await;
    let used = stage.guest.run(&format!("before=$({ticks}); sleep 60; echo $(($({ticks}) - before))")).await;
    assert_eq!(stage.health().await["status"], before["status"], "the agent wrote while nothing changed");
    // A tick is 10 ms.
    let percent = used.parse::<f64>().unwrap() / 60.0;
    Row { outcome: format!("nothing; the agent uses {percent:.1}% of an emulated core"), ..Row::default() }
}

/// The unit is broken by a file in `/run`, which only a reboot empties.
async fn kubelet_needs_reboot(stage: &Stage) -> Row {
    let wedge = r"mkdir /run/systemd/system/kubelet.service.d
        printf '[Service]\nExecStartPre=false\n' >/run/systemd/system/kubelet.service.d/broken.conf
        systemctl daemon-reload
        systemctl kill -s KILL kubelet";
    let mut incident = stage.cause(KUBELET, wedge).await;
    incident.probed().await;
    let restart = incident.ended("Restart", "Failed").await;
    assert!((50..70).contains(&waited(&restart)), "{restart:#}");
    let reboot = rebooted(&incident, "through systemd", "Succeeded").await;
    assert!((180..200).contains(&waited(&reboot)), "{reboot:#}");
    let restarts = incident.records("Restart").await.len();
    let row = incident.recovered(format!("reboot through systemd, after {restarts} failed restarts"));
    stage.guest.run("journalctl -k -b -1 | grep 'nodemend: rebooting this node'").await;
    stage.settle().await;
    row
}
