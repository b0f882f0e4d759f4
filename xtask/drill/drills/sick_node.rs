//! The agent has to keep working on a node that lacks something: its bus, its clock, memory or PIDs.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use testkit::api::time;
use tokio::time::{sleep, timeout};

use super::{
    QUIET,
    checks::{rebooted, restarted},
    reboots::BREAK_ROOT,
    restarts::restart,
};
use crate::{
    observe::{Row, eventually},
    policy::{CNI, KUBELET, READONLY, RESTART_AFTER},
    stage::{NODE, Stage},
};

pub async fn dbus_stopped(stage: &Stage) -> Row {
    let bus_is_down = "test $(systemctl is-active dbus.socket dbus.service | grep -cx active) = 0";
    stage.guest.run("systemctl stop dbus.socket dbus.service").await;
    stage.assert_no_fault_for(QUIET).await;
    stage.settle().await;
    let row = restart(stage, KUBELET, "kubelet", &format!("{bus_is_down}; kill -STOP $(pidof kubelet)")).await;
    stage.guest.run(bus_is_down).await;
    stage.guest.run("systemctl start dbus.socket dbus.service; systemctl restart systemd-logind").await;
    row
}

pub async fn clock_back(stage: &Stage) -> Row {
    wait_out_earlier_restarts(stage, CNI).await;
    let pid = stage.pid("yangtse").await;
    let mut incident = stage.cause(CNI, "date --set='30 minutes ago'; systemctl kill -s KILL yangtse").await;
    incident.probed().await;
    stage.wait_probe(CNI, "Faulty").await;
    eventually("yangtse to run", async || stage.guest.try_run("sleep 1; systemctl is-active yangtse").await.ok()).await;
    let took = incident.age().as_secs();
    assert!((RESTART_AFTER..RESTART_AFTER + 30).contains(&took), "the restart came after {took}s");
    let component = restarted(&incident, "yangtse", &pid).await;
    let row = incident.recovered(format!("restart of `{component}`"));

    let behind = Timestamp::now().as_second() - stage.guest.run("date +%s").await.parse::<i64>().unwrap();
    assert!(behind > 29 * 60, "the node's clock was only {behind}s behind");
    stage.guest.run("date --set='30 minutes'").await;
    row
}

/// A restart is not repeated within `restart.retryAfter`, which is a minute.
async fn wait_out_earlier_restarts(stage: &Stage, fault: &str) {
    let records = stage.cluster.api.repairs(NODE).await;
    let earlier = records.iter().filter(|record| record["spec"]["fault"] == fault);
    if let Some(last) = earlier.map(|record| time(&record["status"]["startedAt"])).max() {
        let left = SignedDuration::from_mins(1) - Timestamp::now().duration_since(last);
        sleep(left.try_into().unwrap_or_default()).await;
    }
}

/// The kernel reclaims every page that it can, over and over, and the disk is slow to bring them back.
///
/// Filling the memory would thrash too, but then the OOM killer would choose what breaks.
pub async fn thrashing(stage: &Stage) -> Row {
    assert_binary_is_locked(stage).await;
    // Any component may stall for long enough to be restarted, and this drill is only about what the agent sees.
    stage.move_to_pool(Some("dry")).await;
    let (agent, stalled_before) = (agent_start_time(stage).await, disk_stall(stage).await);
    let mut incident = stage.incident(KUBELET).await;
    // The thrashing can starve the guest's shell for minutes, so it begins only when that has had time to reply.
    // It also ends by itself, sooner than a starved command to end it would time out.
    let thrash = "touch /run/thrash
        kill -STOP $(pidof kubelet)
        reclaim='while [ -e /run/thrash ]; do echo 2G >/sys/fs/cgroup/memory.reclaim || :; done'
        { sleep 2; timeout -s KILL 120 sh -c \"$reclaim\"; } >/dev/null 2>&1 &";
    stage.guest.run(thrash).await;
    stage.guest.limit_disk_reads(Some(5)).await;

    let reported = async {
        incident.probed().await;
        stage.wait_probe(KUBELET, "Faulty").await;
    };
    let keeps_answering = async {
        for _ in 0..30 {
            let answer = timeout(Duration::from_secs(10), agent_start_time(stage)).await;
            assert_eq!(answer.expect("the agent has stalled"), agent);
            sleep(Duration::from_secs(1)).await;
        }
    };
    let (reported, ()) = tokio::join!(timeout(Duration::from_secs(90), reported), keeps_answering);
    reported.expect("the agent reports the hung kubelet while the node thrashes");

    stage.guest.limit_disk_reads(None).await;
    stage.guest.run("rm /run/thrash; kill -CONT $(pidof kubelet)").await;
    let stalled = (disk_stall(stage).await - stalled_before).as_secs();
    assert!(stalled >= 15, "the node did not thrash: its processes waited only {stalled}s for their pages");
    stage.settle().await;
    stage.move_to_pool(None).await;
    incident
        .left(format!("nothing, in a dry run; it is reported while other processes wait {stalled}s for their pages"))
}

async fn assert_binary_is_locked(stage: &Stage) {
    let script = "awk '/^[0-9a-f]+-/ { is_code = / r-xp .*nodemend$/ }
        is_code && /^Size:/ { size += $2 } is_code && /^VmFlags:.* lo / { locked += mapped } /^Rss:/ { mapped = $2 }
        END { print locked + 0; print size }' /proc/$(pidof nodemend)/smaps";
    let sizes = stage.guest.run(script).await;
    let (locked, code) = sizes.split_once('\n').unwrap();
    let (locked, code): (u64, u64) = (locked.parse().unwrap(), code.parse().unwrap());
    assert_eq!(locked, code, "not every KiB of the agent's code is locked in memory");
}

/// For how long since the boot some process has been waiting for the disk.
async fn disk_stall(stage: &Stage) -> Duration {
    let microseconds = stage.guest.run("sed -n 's/^some.*total=//p' /proc/pressure/io").await;
    Duration::from_micros(microseconds.parse().unwrap())
}

/// Tells one process of the agent from the next, and needs no shell on the node.
async fn agent_start_time(stage: &Stage) -> String {
    let metrics = stage.agent_metrics().await.expect("the agent answers");
    metrics.lines().find(|line| line.starts_with("process_start_time_seconds")).unwrap().into()
}

/// No process or thread can be started. Half a minute later the disk breaks, and only a reboot ends either.
pub async fn pids_exhausted(stage: &Stage) -> Row {
    stage.check_memory().await;
    let agent = agent_start_time(stage).await;
    // The kernel gives out no PID below 300 after the boot, so this limit leaves one at most, and `sleep` takes that.
    let exhaust = format!(
        "(sleep 30; {BREAK_ROOT}) >/dev/null 2>&1 &
        sleep 1
        echo 301 >/proc/sys/kernel/pid_max
        command eval 'sleep infinity >/dev/null 2>&1 &' || :"
    );
    let mut incident = stage.cause(READONLY, &exhaust).await;
    assert!(stage.guest.try_run("true").await.is_err(), "the node can still start a shell");
    incident.probed().await;
    stage.wait_probe(READONLY, "Faulty").await;
    assert_eq!(agent_start_time(stage).await, agent, "the agent is a new process");
    rebooted(&incident, "through systemd", "Succeeded").await;
    incident.recovered("reboot through systemd")
}
