//! Checks the other programs on the nodes: node-problem-detector, and anything else that repairs them.

use kube::Client;
use kube::api::ListParams;
use serde_json::Value;

use super::{Workload, items, note, ok, problem, text, untyped};
use crate::api::Finding;
use crate::k8s::{PAGE_SIZE, describe, timed};
use crate::plan::version;

const DETECTOR: &str = "node-problem-detector";
/// The first of CCE's releases to report a read-only file system and an offline systemd. Upstream's are 0.8 or above 1.30.
const CCE_LEAST: (u32, u32, u32) = (1, 19, 75);
/// Conditions that only NPD sets, in its stock configuration and in AKS's and GKE's.
const DETECTORS_CONDITIONS: [&str; 5] =
    ["KernelDeadlock", "ReadonlyFilesystem", "FrequentKubeletRestart", "KubeletProblem", "ContainerRuntimeProblem"];
const REPAIRERS: [&str; 7] = [
    "kured",
    "node-healthcheck",
    "self-node-remediation",
    "fence-agents-remediation",
    "draino",
    "node-problem-controller",
    "update-operator",
];

impl Workload {
    fn containers(&self) -> impl Iterator<Item = &Value> {
        items(&self.pod["containers"]).iter()
    }

    fn is(&self, program: &str) -> bool {
        self.name.contains(program) || self.containers().any(|container| text(&container["image"]).contains(program))
    }

    fn command_line(&self) -> String {
        let words = self
            .containers()
            .flat_map(|container| items(&container["command"]).iter().chain(items(&container["args"])));
        words.map(text).collect::<Vec<_>>().join(" ")
    }

    fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

pub fn matters(workload: &Workload) -> bool {
    REPAIRERS.into_iter().chain([DETECTOR]).any(|program| workload.is(program))
}

pub async fn detector(client: &Client, workloads: &[Workload]) -> Vec<Finding> {
    let mut findings = Vec::new();
    // CCE's node-problem-controller runs the same image.
    for npd in
        workloads.iter().filter(|workload| workload.is(DETECTOR) && !workload.name.contains("node-problem-controller"))
    {
        let mut tags =
            npd.containers().filter_map(|container| text(&container["image"]).split('@').next()?.rsplit_once(':'));
        findings.push(match tags.find_map(|(_, tag)| Some((tag, version::parse(tag)?))) {
            Some((tag, (major @ 1, minor, patch, _))) if (major, minor, patch) < CCE_LEAST => problem(
                "NPD",
                format!(
                    "{} is {tag}, which reports neither a read-only file system nor an offline systemd",
                    npd.path()
                ),
                "upgrade the add-on to 1.19.75; until then only the agent finds those",
            ),
            Some((tag, _)) => ok("NPD", format!("{} is {tag}", npd.path())),
            None => note(
                "NPD",
                format!("the image of {} names no version", npd.path()),
                "on CCE, check that it is 1.19.75 or later",
            ),
        });
        findings.push(match repairs(client, npd).await {
            Ok(None) => ok("NPD repair", "no health check of NPD's restarts anything"),
            Ok(Some(config)) => problem(
                "NPD repair",
                format!("the health check in {config} restarts its component too"),
                "give it --enable-repair=false, as examples/npd-values.yaml does",
            ),
            Err(error) => note(
                "NPD repair",
                format!("not checked: {}", describe(&error)),
                "check that each health check has --enable-repair=false",
            ),
        });
    }
    if findings.is_empty() {
        findings.push(on_the_hosts(client).await);
    }
    findings
}

/// AKS and GKE run NPD as a service of the host, so only its conditions show that it is there.
async fn on_the_hosts(client: &Client) -> Finding {
    let nodes = match timed(untyped(client, None, ["", "Node"]).list(&ListParams::default().limit(PAGE_SIZE))).await {
        Ok(nodes) => nodes.items,
        Err(error) => return note("NPD", format!("not checked: {}", describe(&error)), ""),
    };
    let mut conditions =
        nodes.iter().flat_map(|node| items(&node.data["status"]["conditions"])).map(|it| text(&it["type"]));
    match conditions.find(|kind| DETECTORS_CONDITIONS.contains(kind)) {
        Some(kind) => ok("NPD", format!("it runs on the hosts, as their condition {kind} shows")),
        None => note(
            "NPD",
            "node-problem-detector is not installed",
            "install it, unless the agent's probes and your own alerts are enough",
        ),
    }
}

/// The file of a health check that has its repair on, which is the default.
async fn repairs(client: &Client, npd: &Workload) -> kube::Result<Option<String>> {
    let mut mounted = serde_json::Map::new();
    for name in items(&npd.pod["volumes"]).iter().filter_map(|volume| volume["configMap"]["name"].as_str()) {
        let map = timed(untyped(client, Some(&npd.namespace), ["", "ConfigMap"]).get_opt(name)).await?;
        mounted.extend(map.and_then(|map| map.data["data"].as_object().cloned()).into_iter().flatten());
    }
    let repairing = |rule: &Value| {
        text(&rule["path"]).contains("health-checker")
            && !items(&rule["args"]).iter().any(|arg| text(arg).ends_with("enable-repair=false"))
    };
    let line = npd.command_line();
    let mut files = line
        .split([' ', ',', '=', '"'])
        .filter(|word| word.ends_with(".json"))
        .filter_map(|path| path.rsplit('/').next());
    let found = files.find(|file| match mounted.get(*file) {
        Some(config) => serde_json::from_str::<Value>(text(config))
            .is_ok_and(|config| items(&config["rules"]).iter().any(repairing)),
        // Those in NPD's image all repair.
        None => file.starts_with("health-checker-"),
    });
    Ok(found.map(String::from))
}

pub fn repairers(workloads: &[Workload]) -> Vec<Finding> {
    let others = workloads.iter().filter(|workload| REPAIRERS.iter().any(|program| workload.is(program)));
    let findings: Vec<_> = others
        .map(|other| {
            let (path, line) = (other.path(), other.command_line());
            let shows_itself = line.contains("--annotate-nodes") && !line.contains("--annotate-nodes=false");
            match (other.is("kured"), shows_itself) {
                (true, true) => ok(
                    "other repairers",
                    format!("{path} marks the nodes that it reboots, and nodemend stands back from them"),
                ),
                (true, false) => problem(
                    "other repairers",
                    format!("{path} reboots nodes and does not say which"),
                    "start it with --annotate-nodes",
                ),
                _ => problem(
                    "other repairers",
                    format!("{path} may taint, drain or reboot the same nodes"),
                    "switch one off, or label its nodes nodemend.io/exclude=true",
                ),
            }
        })
        .collect();
    if findings.is_empty() { vec![ok("other repairers", "none that nodemend knows of is installed")] } else { findings }
}
