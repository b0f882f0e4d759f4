//! `nodemend doctor`: checks the chain from NPD to the reboot methods. It changes no node.

mod controller_checks;
mod install;
mod nodes;
mod other_software;
mod route;
mod rules;

use std::fmt;
use std::time::Duration;

use anyhow::anyhow;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use serde::Serialize;
use serde_json::{Value, json};

pub use self::controller_checks::ControllerChecks;
use crate::api::{CHECKUP_ANNOTATION, ControllerStatus, Finding, IgnoredAlert, Level};
use crate::k8s::{self, Reading, describe, timed, write};
use crate::model::text::{clock, table};
use crate::model::time;
use crate::plan::version::{Support, support};
use crate::policy::{Endpoint, Policy, Prometheus};
use crate::signals::intake::TEST_ALERT;

/// The controller's own checks run at the same time, each with a limit of ten seconds.
const CHECKUP_TAKES: Duration = Duration::from_secs(25);

#[derive(clap::Args)]
pub struct Monitoring {
    /// An Alertmanager whose route to check, besides those of the policy
    #[arg(long, value_name = "URL")]
    alertmanager: Option<String>,
    /// A Prometheus whose alert rules to check, besides that of the policy
    #[arg(long, value_name = "URL")]
    prometheus: Option<String>,
}

#[derive(Serialize)]
pub struct Diagnosis {
    pub problems: usize,
    pub findings: Vec<Finding>,
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.findings.iter().flat_map(|Finding { check, level, message, fix }| {
            let fix = (!fix.is_empty()).then(|| [String::new(), String::new(), format!("Fix: {fix}")]);
            [[level.to_string(), check.clone(), message.clone()]].into_iter().chain(fix)
        });
        f.write_str(&table(rows))
    }
}

fn finding(level: Level, check: &str, message: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { check: check.into(), level, message: message.into(), fix: fix.into() }
}

fn ok(check: &str, message: impl Into<String>) -> Finding {
    finding(Level::Ok, check, message, "")
}

fn note(check: &str, message: impl Into<String>, fix: impl Into<String>) -> Finding {
    finding(Level::Note, check, message, fix)
}

fn problem(check: &str, message: impl Into<String>, fix: impl Into<String>) -> Finding {
    finding(Level::Problem, check, message, fix)
}

/// A check that could not run has not passed.
fn or_unchecked(check: &str, findings: kube::Result<Vec<Finding>>) -> Vec<Finding> {
    findings.unwrap_or_else(|error| {
        vec![note(check, format!("not checked: {}", describe(&error)), "run this as a cluster administrator")]
    })
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Objects of kinds that only these checks read, as plain JSON.
fn untyped(client: &Client, namespace: Option<&str>, [group, kind]: [&str; 2]) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

/// A DaemonSet or a Deployment.
struct Workload {
    namespace: String,
    name: String,
    labels: crate::model::Labels,
    pod: Value,
    status: Value,
}

async fn workloads(client: &Client) -> kube::Result<Vec<Workload>> {
    let mut found = Vec::new();
    for kind in ["DaemonSet", "Deployment"] {
        let keep = |DynamicObject { metadata, mut data, .. }| {
            let (namespace, name) = (metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
            let (pod, status) = (data["spec"]["template"]["spec"].take(), data["status"].take());
            let workload = Workload { namespace, name, labels: metadata.labels.unwrap_or_default(), pod, status };
            found.extend((install::is_ours(&workload) || other_software::matters(&workload)).then_some(workload));
        };
        k8s::each(&untyped(client, None, ["apps", kind]), ListParams::default(), keep).await?;
    }
    Ok(found)
}

pub async fn run(client: &Client, monitoring: Monitoring) -> anyhow::Result<Diagnosis> {
    let version = timed(client.apiserver_version())
        .await
        .map_err(|error| anyhow!("cannot reach the cluster: {}", describe(&error)))?;
    let reading = Reading::with_nodes(client, None).await;
    let built_in = Policy::built_in();
    let policy = reading.as_ref().map_or(&built_in, |reading| &reading.policy);

    let mut findings = vec![cluster_version(&version.git_version, policy)];
    findings.extend(or_unchecked("CRDs", install::definitions(client).await));
    match workloads(client).await {
        Ok(workloads) => {
            findings.extend(or_unchecked("RBAC", install::rights(client, &workloads).await));
            findings.extend(install::pods(&workloads));
            findings.extend(other_software::detector(client, &workloads).await);
            findings.extend(other_software::repairers(&workloads));
        }
        Err(error) => findings.extend(or_unchecked("RBAC, NPD, other repairers", Err(error))),
    }
    match &reading {
        Ok(reading) => {
            findings.extend(nodes::pools(reading).into_iter().chain(nodes::agents(reading)));
            findings.extend(nodes::abilities(reading));
            findings.extend(nodes::required_files(reading));
            findings.extend(controller(reading).await);
            let problems = super::status::problems(reading.controller.as_ref(), &reading.snapshot);
            let advice = "see \"The controller cannot read or write\" in nodemend's runbook";
            findings.extend(problems.into_iter().map(|found| problem("controller", found.message, advice)));
        }
        Err(error) => findings.push(problem("controller", format!("{error:#}"), "install nodemend's Helm chart")),
    }
    match monitoring.alertmanager {
        Some(url) => findings.extend(route::check(&Endpoint { url, token_file: None }, "--alertmanager", policy).await),
        None if policy.alerts.alertmanagers.is_empty() => findings.push(note(
            "route",
            "no Alertmanager is known, so its route is not checked and its silences are not honoured",
            "set alerts.alertmanagers, or pass --alertmanager URL",
        )),
        None => {}
    }
    match monitoring.prometheus {
        Some(url) => {
            findings.extend(rules::check(&Prometheus { url, ..Default::default() }, "--prometheus", policy).await)
        }
        None if !policy.alerts.prometheus.is_set() => findings.extend(rules::unchecked(policy)),
        None => {}
    }
    Ok(Diagnosis { problems: findings.iter().filter(|finding| finding.level == Level::Problem).count(), findings })
}

fn cluster_version(version: &str, policy: &Policy) -> Finding {
    match support(version) {
        Support::Supported => ok("version", format!("Kubernetes {version} is supported")),
        Support::TooOld(least) => {
            let (level, effect) =
                if policy.enforce_min_version { (Level::Problem, "wait") } else { (Level::Note, "go ahead anyway") };
            finding(
                level,
                "version",
                format!("Kubernetes {version} is too old; reboots {effect}"),
                format!("upgrade to {least}"),
            )
        }
        Support::Unknown => note(
            "version",
            format!("`{version}` cannot be compared, so it blocks nothing"),
            "check that it is 1.30 or later",
        ),
    }
}

async fn controller(reading: &Reading) -> Vec<Finding> {
    let silent =
        |how| problem("controller", how, "look at its pods and their log: `kubectl logs -n NAMESPACE deploy/nodemend`");
    let (Some(status), true) = (&reading.controller, reading.is_led().await != Some(false)) else {
        return vec![silent("no controller is running, so the reboot methods are not checked")];
    };
    let mut findings = vec![match (&reading.policy_unknown, status.policy_error.as_str()) {
        (Some(why), _) => {
            note("controller", format!("its policy cannot be read: {why}"), format!("use nodemend {}", status.version))
        }
        (_, "") => ok("controller", "it leads, and its policy is valid"),
        (_, error) => problem("controller", format!("it runs on an earlier policy: {error}"), "correct the policy"),
    }];
    findings.push(match status.first_notification_at {
        Some(at) => ok("notifications", format!("the first arrived at {}", clock(at))),
        None => finding(
            if reading.policy.node_conditions.enabled { Level::Note } else { Level::Problem },
            "notifications",
            "none has ever arrived",
            // The Prometheus Operator lets the chart's route match only alerts that carry its namespace.
            format!(
                "check Alertmanager's route and token, then prove them: `amtool alert add {TEST_ALERT} nodemend=fault namespace={}`",
                status.namespace
            ),
        ),
    });
    for IgnoredAlert { alert, labels, reason, at } in &status.ignored_alerts {
        let message = format!("{alert} {{{labels}}} at {}: {reason}", clock(*at));
        findings.push(note(
            "ignored alert",
            message,
            "correct its labels or the policy, or keep it off nodemend's route",
        ));
    }
    match tokio::time::timeout(CHECKUP_TAKES, checkup(&reading.client)).await {
        Ok(answer) => findings.extend(or_unchecked("reboot methods", answer)),
        Err(_) => findings.push(silent("it did not answer when asked to check the reboot methods")),
    }
    findings
}

/// Asks the controller for the checks that need its credentials and its network.
async fn checkup(client: &Client) -> kube::Result<Vec<Finding>> {
    let asked = time::now().to_string();
    let mut object =
        write::note_on_cluster(client, json!({"metadata": {"annotations": {CHECKUP_ANNOTATION: asked}}})).await?;
    loop {
        // The answer to someone else's later request is as good.
        let latest = object.metadata.annotations.and_then(|mut all| all.remove(CHECKUP_ANNOTATION));
        match object.status {
            Some(ControllerStatus { checkup, findings, .. }) if Some(&checkup) == latest.as_ref() => {
                return Ok(findings);
            }
            _ => tokio::time::sleep(Duration::from_millis(250)).await,
        }
        object = timed(Api::all(client.clone()).get(crate::api::CLUSTER)).await?;
    }
}
