//! `nodemend request` and `nodemend cancel`.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::control::Operator;
use super::print;
use crate::api::{CANCEL_ANNOTATION, RepairRequest, RepairRequestSpec, RequestPhase, RequestStatus};
use crate::k8s::{self, Reading, describe, status_code, timed};
use crate::model::text::{age, count};
use crate::model::time::{self, Period};
use crate::model::{Step, ids};
use crate::plan::{Index, requests};

/// A controller that leads accepts or refuses a request well within this time.
const ACCEPTED_WITHIN: Duration = Duration::from_secs(15);
const MAY_BE_STARTING_FOR: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// While nothing changes, `--wait` still shows the time left this often.
const REPEAT_EVERY: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true).args(["nodes", "pool", "selector"])))]
pub struct Options {
    /// `reboot`, `power-cycle`, `reset`, `replace`, or `drain` to leave the nodes out of service until `nodemend cancel`
    #[arg(value_parser = action)]
    action: Step,
    /// The nodes
    #[arg(value_name = "NODE", value_parser = super::node_name)]
    nodes: Vec<String>,
    /// Every node of this pool
    #[arg(long)]
    pool: Option<String>,
    /// Every node that this label selector matches
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Why, for whoever finds a node marked
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Skip the windows and the cooldown; every other limit holds
    #[arg(long)]
    now: bool,
    /// Show the progress until the request ends, and exit with 1 unless it succeeds
    #[arg(long)]
    wait: bool,
}

fn action(text: &str) -> Result<Step, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "power-cycle" | "powercycle" => Ok(Step::PowerCycle),
        other => other.parse().map_err(|_| "write `drain`, `reboot`, `power-cycle`, `reset` or `replace`"),
    }
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct CancelOptions {
    /// The RepairRequest to cancel; the nodes that it has drained go back into service
    #[arg(value_parser = request_name)]
    request: Option<String>,
    /// Put this node back in service, or take it out of the requests that wait for it
    #[arg(long, value_parser = super::node_name)]
    node: Option<String>,
}

/// Also as `kubectl get -o name` prints it.
fn request_name(text: &str) -> Result<String, &'static str> {
    let name = text.strip_prefix("repairrequest.nodemend.io/").unwrap_or(text);
    if ids::is_node_name(name) { Ok(name.into()) } else { Err("write a name that `kubectl get repairrequests` shows") }
}

pub async fn request(operator: &Operator, options: Options) -> anyhow::Result<()> {
    let spec = RepairRequestSpec {
        action: options.action.to_string(),
        nodes: options.nodes,
        pool: options.pool.unwrap_or_default(),
        selector: json!(options.selector),
        reason: options.reason.unwrap_or_else(|| format!("{} ran `nodemend request`", operator.name)),
        now: options.now,
    };
    let is_led = check(operator, &spec).await.context("the request is refused")?;
    let mut request = RepairRequest { metadata: Default::default(), spec, status: None };
    request.metadata.generate_name = Some(format!("{}-", options.action).to_ascii_lowercase());
    let api = Api::<RepairRequest>::all(operator.client.clone());
    let created =
        timed(api.create(&PostParams::default(), &request)).await.map_err(|it| failure("make the request", &it))?;
    let name = created.name_any();

    let patience = if is_led == Some(false) { MAY_BE_STARTING_FOR } else { ACCEPTED_WITHIN };
    match await_verdict(&api, &name, patience).await {
        Some(status) if status.accepted_at.is_none() => bail!("RepairRequest {name} was {}", status.message),
        Some(status) => {
            print(&format!("RepairRequest {name} is accepted, for {}.\n", count(status.total as usize, "node")))?
        }
        None => print(&format!(
            "RepairRequest {name} is made, and no controller has taken it yet. It will run when one does, unless you run `nodemend cancel {name}`.\n"
        ))?,
    }
    if options.wait { follow(&api, &name).await } else { Ok(()) }
}

fn failure(what: &str, error: &kube::Error) -> anyhow::Error {
    anyhow!("cannot {what}: {}", describe(error))
}

/// Refuses what the controller would refuse. Returns whether a controller leads, if that is known. Someone who may only
/// make requests cannot read the cluster, and gets the controller's own answer instead.
async fn check(operator: &Operator, spec: &RepairRequestSpec) -> anyhow::Result<Option<bool>> {
    let selector = requests::selector_of(spec).map_err(anyhow::Error::msg)?;
    let Ok(reading) = Reading::with_nodes(&operator.client, None).await else { return Ok(None) };
    let selected = match selector {
        Some(selector) => k8s::select_nodes(&operator.client, &selector).await?.map_err(anyhow::Error::msg)?,
        None => Vec::new(),
    };
    let is_published = reading.controller.as_ref().is_some_and(|controller| !controller.policy.is_empty());
    if is_published && reading.policy_unknown.is_none() {
        let Reading { policy, snapshot, .. } = &reading;
        requests::choose_nodes(policy, snapshot, &Index::of(snapshot), spec, &selected).map_err(anyhow::Error::msg)?;
    }
    Ok(reading.is_led().await)
}

async fn await_verdict(api: &Api<RepairRequest>, name: &str, patience: Duration) -> Option<RequestStatus> {
    let began = Instant::now();
    while began.elapsed() < patience {
        if let Ok(RepairRequest { status: Some(status), .. }) = timed(api.get(name)).await {
            return Some(status);
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
    None
}

async fn follow(api: &Api<RepairRequest>, name: &str) -> anyhow::Result<()> {
    let mut shown: Option<(RequestStatus, Instant)> = None;
    loop {
        let began = Instant::now();
        match timed(api.get(name)).await {
            Err(error) if status_code(&error) == Some(404) => bail!("RepairRequest {name} was deleted"),
            Err(error) if matches!(status_code(&error), Some(401 | 403)) => return Err(failure("follow it", &error)),
            // The request may be rebooting the very node that serves the API.
            Err(error) => eprintln!("nodemend: {}; trying again", failure("follow it", &error)),
            Ok(RepairRequest { status: None, .. }) => {}
            Ok(RepairRequest { status: Some(status), .. }) if status.phase.has_ended() => {
                let ending =
                    format!("{}, with {} of {} done: {}", status.phase, status.done, status.total, status.message);
                ensure!(status.phase == RequestPhase::Succeeded, "RepairRequest {name}: {ending}");
                return print(&format!("{ending}.\n"));
            }
            Ok(RepairRequest { status: Some(status), .. }) => {
                if shown.as_ref().is_none_or(|(old, at)| *old != status || at.elapsed() >= REPEAT_EVERY) {
                    print(&progress_line(&status, time::now()))?;
                    shown = Some((status, Instant::now()));
                }
            }
        }
        // A large request is read less often, so that following it is no load.
        tokio::time::sleep(Duration::from_secs(1).max(began.elapsed() * 20)).await;
    }
}

/// The time left assumes that the other nodes take as long as those that are done.
fn progress_line(status: &RequestStatus, now: Timestamp) -> String {
    let RequestStatus { done, total, message, .. } = status;
    let time_left = match status.started_at.zip(status.last_done_at).filter(|_| *done > 0) {
        Some((started_at, last_done_at)) => {
            let each = Period::between(started_at, last_done_at).std() / *done;
            let ends_at = last_done_at + Period::from(each * total.saturating_sub(*done));
            format!("about {} left", age(now, ends_at.max(now + Period::seconds(1))))
        }
        None => "time left not known yet".into(),
    };
    format!("{}  {done} of {total} done, {time_left}: {message}\n", now.strftime("%H:%M:%S"))
}

pub async fn cancel(operator: &Operator, options: CancelOptions) -> anyhow::Result<()> {
    let Some(name) = options.request else { return operator.cancel_node(&options.node.unwrap_or_default()).await };
    let api = Api::<RepairRequest>::all(operator.client.clone());
    let found = timed(api.get_opt(&name)).await.map_err(|error| failure("read the request", &error))?;
    let request =
        found.with_context(|| format!("there is no RepairRequest {name}; for a node, write `--node {name}`"))?;
    let is_drain = request.spec.action.parse() == Ok(Step::Drain);
    if let Some(status) = request.status.filter(|status| status.phase.has_ended() && !is_drain) {
        return print(&format!("Nothing to do: RepairRequest {name} has ended as {}.\n", status.phase));
    }
    let patch = Patch::Merge(json!({"metadata": {"annotations": {CANCEL_ANNOTATION: operator.name}}}));
    timed(api.patch(&name, &PatchParams::default(), &patch)).await.map_err(|error| failure("cancel it", &error))?;
    let effect = if is_drain {
        "Its nodes go back into service"
    } else {
        "A step that has been ordered goes on, and no other begins"
    };
    print(&format!("{} cancelled RepairRequest {name}. {effect}.\n", operator.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_from_the_nodes_that_are_done() {
        let at = |minutes| Timestamp::UNIX_EPOCH + Period::minutes(minutes);
        let mut status = RequestStatus { total: 5, message: "m".into(), started_at: Some(at(0)), ..Default::default() };
        assert_eq!(progress_line(&status, at(3)), "00:03:00  0 of 5 done, time left not known yet: m\n");
        (status.done, status.last_done_at) = (2, Some(at(10)));
        assert_eq!(progress_line(&status, at(12)), "00:12:00  2 of 5 done, about 13m left: m\n");
    }
}
