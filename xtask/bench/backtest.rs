//! `nodemend backtest` over a month of a large cluster, beside the time that Prometheus spends on its queries.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    process::Stdio,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde_json::Value;
use testkit::{
    archive::{Archive, BLOCK_SECONDS, Server},
    net,
    process::nodemend,
};

use crate::{Table, objects::node_name};

const NODES: usize = 1000;
const EPISODES: usize = 2000;
const DAY: i64 = 86_400;
/// Of every ten episodes, seven are blips, two get a restart and one gets a reboot too.
const LENGTHS: [i64; 10] = [15, 30, 120, 15, 30, 600, 15, 30, 120, 30];
/// A healthy node is sampled seldom, so that the history can be made in a minute or two.
const HEALTHY_EVERY: usize = 300;
const FAULTY_EVERY: usize = 15;

struct Run {
    seconds: f64,
    query_seconds: f64,
    peak_mib: f64,
    summary: Value,
}

pub async fn run(table: &mut Table) {
    let archive = make_history().await;
    let server = archive.serve(&[]).await;
    // The first run brings the blocks into the page cache.
    backtest(&archive, &server, "30d").await;
    let (half, whole) = (backtest(&archive, &server, "15d").await, backtest(&archive, &server, "30d").await);
    let counts = ["episodes", "restarts", "reboots"].map(|key| whole.summary[key].as_u64().unwrap() as usize);
    assert_eq!(counts, [EPISODES, EPISODES * 3 / 10, EPISODES / 10]);

    let (Run { seconds, query_seconds, peak_mib, .. }, ratio) = (&whole, whole.seconds / whole.query_seconds);
    table.row(
        "A backtest of 30 days of 1000 nodes with 2000 episodes, beside its queries alone",
        format!("{peak_mib:.1} MiB; {seconds:.1}s against {query_seconds:.1}s ({ratio:.2}x)"),
        "128 MiB and 2x",
        *peak_mib < 128.0 && ratio <= 2.0,
    );
    let (time, memory) = (whole.seconds / half.seconds, whole.peak_mib / half.peak_mib);
    table.row(
        "Its time and memory, beside those for 15 days",
        format!("{time:.2}x and {memory:.2}x"),
        "2x (within 10%)",
        time.max(memory) <= 2.2,
    );
}

async fn make_history() -> Archive {
    let (now, mut archive) = (Timestamp::now().as_second(), Archive::default());
    let first = (now - 30 * DAY + 3600) / 300 * 300;
    let apart = (30 * DAY - 7200) / EPISODES as i64 / 15 * 15;
    let mut episodes = vec![Vec::new(); NODES];
    for index in 0..EPISODES {
        let start = first + index as i64 * apart;
        episodes[index % NODES].push(start..start + LENGTHS[index % LENGTHS.len()]);
    }
    let (from, to) = (first - 7200, now + 1800);
    for block in from / BLOCK_SECONDS..=to / BLOCK_SECONDS {
        let span = (block * BLOCK_SECONDS).max(from)..((block + 1) * BLOCK_SECONDS).min(to);
        let healthy = || span.clone().step_by(HEALTHY_EVERY).map(|at| (at, 0));
        archive.add("up", healthy());
        for (node, episodes) in episodes.iter().enumerate() {
            let mut samples: BTreeMap<_, _> = healthy().collect();
            for episode in episodes {
                let around =
                    (episode.start - 60..episode.end + 60).step_by(FAULTY_EVERY).filter(|at| span.contains(at));
                samples.extend(around.map(|at| (at, episode.contains(&at).into())));
            }
            archive.add(&format!(r#"problem_gauge{{node="{}",type="KubeletUnhealthy"}}"#, node_name(node)), samples);
        }
        archive.store().await;
    }
    archive
}

async fn backtest(archive: &Archive, server: &Server, since: &str) -> Run {
    let [policy, report] = ["policy.yaml", "report.json"].map(|file| archive.dir().join(file));
    fs::write(&policy, "reboot: {enabled: true}").unwrap();
    let mut command = nodemend();
    command.env("KUBECONFIG", archive.dir().join("no-kubeconfig")).env_remove("KUBERNETES_SERVICE_HOST");
    command
        .args(["backtest", "-o", "json", "--since", since, "--prometheus", &server.port.url(), "--config"])
        .arg(policy);
    command.stdout(File::create(&report).unwrap()).stderr(Stdio::null());

    let (before, began, mut peak_mib) = (query_seconds(server).await, Instant::now(), 0.0);
    let mut child = command.spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        peak_mib = high_water_mark(child.id()).unwrap_or(peak_mib);
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let seconds = began.elapsed().as_secs_f64();
    assert!(child.wait().unwrap().success(), "the backtest failed");
    let summary = serde_json::from_slice::<Value>(&fs::read(report).unwrap()).unwrap()["summary"].take();
    Run { seconds, query_seconds: query_seconds(server).await - before, peak_mib, summary }
}

fn high_water_mark(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim_end_matches("kB").trim();
    Some(kib.parse::<f64>().ok()? / 1024.0)
}

/// By Prometheus' own count.
async fn query_seconds(server: &Server) -> f64 {
    let metrics = net::fetch(&format!("{}/metrics", server.port.url())).await.unwrap();
    let sums = metrics
        .lines()
        .filter(|line| line.starts_with(r#"prometheus_http_request_duration_seconds_sum{handler="/api/v1/query"#));
    sums.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}
