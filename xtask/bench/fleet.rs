//! On the large cluster, with a long history and etcd's fsync on: what a fleet of agents costs the API server.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use reqwest::Method;
use serde_json::{Value, json};
use testkit::{
    api::{REPAIRS, text, time},
    wait::wait_until,
};
use tokio::time::sleep;

use crate::{
    Table,
    agents::{self, Agents},
    objects::node_name,
    percentile, readers,
    rig::{Rig, for_each},
    scale::{LARGE, faulty, time_to_mark},
};

const AGENTS: Range<usize> = 2000..4000;
/// Nodes that have no agent in the fleet, and have not been repaired yet.
const REPAIRED: Range<usize> = 1000..1100;
const RECORDS: usize = 20_000;
/// The API server closes a connection that has been idle for 90 seconds, such as those of an agent's first reads.
const SETTLE: Duration = Duration::from_secs(95);
const AGENT_USER: &str = "system:serviceaccount:default:default";

pub async fn run(rig: &mut Rig, table: &mut Table) {
    rig.controller.terminate().await;
    add_records(rig).await;
    let audit_log = audit_the_agents(rig);
    rig.cluster.restart_with_fsync(async |_| {}).await;
    rig.api = rig.cluster.api.clone();
    start_controller(rig).await;
    let kubeconfig = agents_kubeconfig(rig).await;

    let (old_fleet, old_cost) = cost_of(rig, Agents::start(AGENTS, &kubeconfig, agents::first_release)).await;
    time_to_mark(rig, &node_name(REPAIRED.end)).await;
    sleep(Duration::from_secs(5)).await;
    let old_events = old_fleet.counts.changes.load(Ordering::Relaxed);
    drop(old_fleet);
    sleep(SETTLE).await;

    let (fleet, cost) = cost_of(rig, Agents::start(AGENTS, &kubeconfig, agents::today)).await;
    table.row(
        "The API server's memory for each of 2000 idle agents, beside the first release's four watches",
        format!("{cost:.0} KiB against {old_cost:.0} KiB ({:.2}x)", cost / old_cost),
        "0.4x",
        cost > 0.0 && cost <= 0.4 * old_cost,
    );
    repairs(rig, &fleet, old_events, table).await;
    restart(rig, &fleet, &audit_log, table).await;
    drop(fleet);

    rig.settle().await;
    let peak = rig.controller.memory("VmHWM");
    let measure =
        "Peak memory at 5000 nodes with 1000 faults and 20000 records, through start-up, repairs and a relist";
    table.row(measure, format!("{peak:.1} MiB"), "32 MiB", peak <= 32.0);
    readers::run(rig, table).await;

    // The next part reads a peak of its own.
    rig.controller.terminate().await;
    start_controller(rig).await;
}

async fn start_controller(rig: &mut Rig) {
    rig.start_controller("30d", json!({})).await;
    rig.controller.wait_metric("nodemend_faults_open", &[], faulty(LARGE).count() as u32).await;
    rig.settle().await;
}

/// Copies of a record that a real repair left.
async fn add_records(rig: &Rig) {
    let mut record = rig.api.list(REPAIRS).await.swap_remove(0);
    record["metadata"] = Value::Null;
    for_each(0..RECORDS, async |index| {
        let (mut record, node) = (record.clone(), node_name(index % LARGE));
        record["metadata"]["name"] = nodemend::model::ids::object_name(&node, [index.to_string().as_str()]).into();
        record["spec"]["node"] = node.into();
        rig.api.create(REPAIRS, record).await;
    })
    .await;
}

/// From its next start, the API server logs each request of the agents as it arrives.
fn audit_the_agents(rig: &mut Rig) -> PathBuf {
    let (policy_file, log) = (rig.cluster.dir().join("audit-policy.json"), rig.cluster.dir().join("audit.log"));
    let rule =
        json!({"level": "Metadata", "users": [AGENT_USER], "omitStages": ["ResponseStarted", "ResponseComplete"]});
    fs::write(&policy_file, json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}).to_string())
        .unwrap();
    let flags = [("policy-file", &policy_file), ("log-path", &log)];
    rig.cluster.api_server_flags.extend(flags.map(|(flag, path)| format!("--audit-{flag}={}", path.display())));
    log
}

/// An administrator's requests would skip the API server's queues.
async fn agents_kubeconfig(rig: &Rig) -> PathBuf {
    let user = format!("--user={AGENT_USER}");
    rig.cluster.kubectl(&["create", "clusterrolebinding", "agents", "--clusterrole=cluster-admin", &user]).await;
    let token = rig.cluster.kubectl(&["create", "token", "default", "--duration=2h"]).await;
    rig.cluster.write_kubeconfig("agents", token.trim())
}

/// Starts the fleet, and returns how many KiB each of its agents adds to the API server.
async fn cost_of(rig: &Rig, start: impl Future<Output = Agents>) -> (Agents, f64) {
    let before = api_server_memory(rig).await;
    let fleet = start.await;
    wait_until("the fleet to connect", async || fleet.connected() == AGENTS.len()).await;
    sleep(SETTLE).await;
    assert_eq!(fleet.connected(), AGENTS.len(), "agents have lost their watches");
    (fleet, (api_server_memory(rig).await - before) / 1024.0 / AGENTS.len() as f64)
}

/// The bytes of its live heap and its stacks. Its resident size would depend on when it last collected garbage.
async fn api_server_memory(rig: &Rig) -> f64 {
    let collect = async || rig.api.send(Method::GET, "/debug/pprof/heap?gc=1&debug=1", None).await.unwrap();
    // Go's pools of buffers survive one collection.
    collect().await;
    let profile = collect().await;
    let figure = |prefix| {
        let value = text(&profile).lines().find_map(|line| line.strip_prefix(prefix)).unwrap();
        value.split(' ').next().unwrap().parse::<f64>().unwrap()
    };
    figure("# HeapAlloc = ") + figure("# Stack = ")
}

async fn repairs(rig: &Rig, fleet: &Agents, old_events: usize, table: &mut Table) {
    let (before, mut times) = (fleet.counts.changes.load(Ordering::Relaxed), [Vec::new(), Vec::new()]);
    for index in REPAIRED {
        let sample = time_to_mark(rig, &node_name(index)).await;
        times.iter_mut().zip(sample).for_each(|(all, one)| all.push(one.as_secs_f64() * 1000.0));
    }
    assert_eq!(fleet.connected(), AGENTS.len(), "agents have lost their watches");
    let events = fleet.counts.changes.load(Ordering::Relaxed) - before;
    let measured = format!("{events} in 100 repairs, against the first release's {old_events} in one");
    table.row("Events that a repair sends to other nodes' agents", measured, "None", events == 0 && old_events > 0);
    let [mark, write] = times.map(|all| percentile(&all, 50));
    table.row(
        "Deadline to mark with that fleet, 1000 other faults and fsync, beside one bare write",
        format!("Median {mark:.1} ms against {write:.1} ms ({:.1}x)", mark / write),
        "5x",
        mark / write <= 5.0,
    );
}

async fn restart(rig: &mut Rig, fleet: &Agents, audit_log: &Path, table: &mut Table) {
    rig.cluster.stop_api_server();
    fs::remove_file(audit_log).unwrap();
    wait_until("the fleet to notice", async || fleet.connected() == 0).await;
    rig.bring_api_server_back().await;
    let ready_at = Instant::now();
    wait_until("the fleet to return", async || fleet.connected() == AGENTS.len()).await;
    let took = ready_at.elapsed().as_secs_f64();

    let arrival =
        |line| time(&serde_json::from_str::<Value>(line).unwrap()["requestReceivedTimestamp"]).as_millisecond();
    let log = fs::read_to_string(audit_log).unwrap();
    let mut arrivals: Vec<_> = log.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(arrival).collect();
    arrivals.sort_unstable();
    assert!(arrivals.len() >= AGENTS.len(), "requests are not being logged");
    let in_a_second = |(first, at): (usize, &i64)| arrivals[first..].partition_point(|later| *later < at + 1000);
    let busiest = arrivals.iter().enumerate().map(in_a_second).max().unwrap();
    table.row(
        "The fleet's busiest second after the API server's restart",
        format!("{busiest} of {} requests; all were back in {took:.0}s", arrivals.len()),
        "200, a tenth of the fleet",
        busiest <= AGENTS.len() / 10,
    );
    rig.wait_for_list("noderepairs", RECORDS).await;
}
