//! Finds a component as a systemd unit or as a container, and checks both its process and its endpoint.

use anyhow::{Context, bail, ensure};
use futures::future::{join, join_all};
use tokio::net::{TcpStream, UnixStream};

use super::{Component, Inputs, Learned, Reading, Verdict, within};
use crate::agent::cri::Runtime;
use crate::agent::host::Host;
use crate::agent::systemd::{Systemd, Unit};
use crate::fault::{CRI, KUBE_PROXY, KUBELET};
use crate::outbound;

/// Docker's come before containerd's, which a Docker node has too.
const RUNTIME_SOCKETS: [&str; 5] = [
    "unix:///run/k3s/containerd/containerd.sock",
    "unix:///run/crio/crio.sock",
    "unix:///run/cri-dockerd.sock",
    "unix:///run/dockershim.sock",
    "unix:///run/containerd/containerd.sock",
];

/// Where a component answers unless the policy says otherwise. A port is only tried for the component that owns it.
fn usual_endpoints(fault: &str, component: Option<&Component>) -> &'static [&'static str] {
    match (fault, component.and_then(|component| component.name().rsplit('/').next())) {
        (KUBELET, _) => &["http://127.0.0.1:10248/healthz"],
        (CRI, _) => &RUNTIME_SOCKETS,
        // Its /healthz also fails on a node that an autoscaler is removing.
        (KUBE_PROXY, Some(_)) => &["http://127.0.0.1:10256/livez"],
        (_, Some("calico-node")) => &["http://127.0.0.1:9099/liveness"],
        (_, Some("cilium-agent")) => &["http://127.0.0.1:9879/healthz"],
        (_, Some("aws-node")) => &["tcp://127.0.0.1:50051"],
        (_, Some("eks-pod-identity-agent")) => &["http://127.0.0.1:2703/healthz"],
        _ => &[],
    }
}

/// `Alive`, `Fail`, `Starting` or `Masked`, with the component. An error means that it cannot be told.
type Process = anyhow::Result<Option<(Component, Reading)>>;

pub async fn probe(fault: &str, learned: &mut Learned, inputs: &Inputs) -> Reading {
    let before = learned.clone();
    let (mut process, mut endpoint) = join(process(&before, inputs), endpoint(fault, &before, inputs)).await;
    if let Some(Ok(answered)) = &endpoint {
        learned.endpoint = Some(answered.clone());
    }
    // Which runtime is in use shows only in its socket.
    if fault == CRI && learned.endpoint != before.endpoint {
        learned.component = None;
        process = self::process(learned, inputs).await;
    }
    if let Ok(found) = &process {
        learned.component = found.as_ref().map(|(component, _)| component.clone());
    }
    if endpoint.is_none() && learned.component != before.component {
        endpoint = self::endpoint(fault, learned, inputs).await;
        learned.endpoint = endpoint.as_ref().and_then(|answer| answer.as_ref().ok().cloned());
    }
    let has_answered =
        learned.endpoint.as_ref().is_some_and(|known| candidates(fault, learned, inputs).contains(known));

    match (process.map(|found| found.map(|(_, reading)| reading)), endpoint) {
        (Ok(Some(down)), None | Some(Err(_))) if down.verdict != Verdict::Alive => down,
        // The unit is not what serves the endpoint, so restarting it would not help and could harm.
        (Ok(Some(down)), Some(Ok(endpoint))) if down.verdict != Verdict::Alive => {
            Verdict::Unknown.because(format!("{}, yet {endpoint} answers", down.message))
        }
        (Ok(Some(alive)), None) => Verdict::Alive.because(format!("{}, and has no endpoint to ask", alive.message)),
        (Ok(Some(alive)), Some(Ok(endpoint))) => {
            Verdict::Pass.because(format!("{}, and {endpoint} answers", alive.message))
        }
        (Ok(Some(alive)), Some(Err(error))) if has_answered => {
            Verdict::Fail.because(format!("{}, but {error:#}", alive.message))
        }
        (Ok(Some(alive)), Some(Err(error))) => {
            Verdict::Unknown.because(format!("{}, but its endpoint has never answered: {error:#}", alive.message))
        }
        (_, Some(Ok(endpoint))) => Verdict::Pass.because(format!("{endpoint} answers")),
        // A container's absence cannot be seen while the runtime is down, so only a unit is blamed then.
        (Err(_), Some(Err(error))) if has_answered && matches!(learned.component, Some(Component::Unit(_))) => {
            Verdict::Fail.because(format!("{error:#}"))
        }
        (Ok(None), _) => Verdict::Unknown.because("not installed on this node"),
        (Err(error), _) => Verdict::Unknown.because(format!("cannot look for it: {error:#}")),
    }
}

async fn process(learned: &Learned, inputs: &Inputs) -> Process {
    let units = async {
        if inputs.policy.units.is_empty() || !inputs.host.runs_systemd() {
            return Ok(None);
        }
        unit_in_use(learned, inputs).await
    };
    let (unit, container) = join(within(inputs.timeout, units), within(inputs.timeout, container(inputs))).await;
    let was_container = matches!(learned.component, Some(Component::Container(_)));
    match (unit, container) {
        (Ok(Some(unit)), _) if unit.active == "active" => Ok(Some(judge(unit))),
        (_, Ok(Some(container))) => Ok(Some(container)),
        (_, Err(error)) if was_container => Err(error),
        (unit, _) => Ok(unit?.map(judge)),
    }
}

/// The unit seen before, or else the first that runs, or else the first that is meant to.
async fn unit_in_use(learned: &Learned, inputs: &Inputs) -> anyhow::Result<Option<Unit>> {
    let systemd = Systemd::connect(&inputs.host, inputs.timeout).await?;
    let mut units = systemd.units(&inputs.policy.units).await?;
    let docker = learned.endpoint.as_ref().is_some_and(|endpoint| endpoint.contains("docker"));
    let seen = |unit: &Unit| learned.component.as_ref().is_some_and(|component| component.name() == unit.name);
    units.sort_by_key(|unit| {
        (!seen(unit), !(docker && unit.name.contains("docker")), unit.active != "active", unit.load == "masked")
    });
    for unit in units {
        if seen(&unit) || unit.active != "inactive" || unit.load == "masked" || systemd.is_enabled(&unit.name).await {
            return Ok(Some(unit));
        }
    }
    Ok(None)
}

fn judge(Unit { name, load, active, sub }: Unit) -> (Component, Reading) {
    let verdict = match (load.as_str(), active.as_str(), sub.as_str()) {
        ("masked", ..) => return (Component::Unit(name.clone()), Verdict::Masked.because(format!("{name} is masked"))),
        (_, "active" | "reloading" | "refreshing", _) => Verdict::Alive,
        // `auto-restart` is the pause in a crash loop.
        (_, "activating", sub) if !sub.starts_with("auto-restart") => Verdict::Starting,
        _ => Verdict::Fail,
    };
    let reading = verdict.because(format!("{name} is {active} ({sub})"));
    (Component::Unit(name), reading)
}

async fn container(inputs: &Inputs) -> Process {
    if inputs.policy.containers.is_empty() {
        return Ok(None);
    }
    let runtime = runtime(&inputs.host, inputs.runtime.as_deref()).await?;
    for name in &inputs.policy.containers {
        if let Some(found) = runtime.container(name).await? {
            let (verdict, state) =
                if found.is_running() { (Verdict::Alive, "running") } else { (Verdict::Fail, "not running") };
            return Ok(Some((
                Component::Container(name.clone()),
                verdict.because(format!("container {name} is {state}")),
            )));
        }
    }
    Ok(None)
}

pub async fn runtime(host: &Host, endpoint: Option<&str>) -> anyhow::Result<Runtime> {
    let socket =
        endpoint.and_then(|endpoint| endpoint.strip_prefix("unix://")).context("the runtime has not been found")?;
    Runtime::connect(&host.path(socket)).await
}

fn candidates(fault: &str, learned: &Learned, inputs: &Inputs) -> Vec<String> {
    let usual = || usual_endpoints(fault, learned.component.as_ref()).iter().map(ToString::to_string).collect();
    if inputs.policy.endpoints.is_empty() { usual() } else { inputs.policy.endpoints.clone() }
}

/// The endpoint that answers. Once one has, no other stands in for it. `None` if there is none to try.
async fn endpoint(fault: &str, learned: &Learned, inputs: &Inputs) -> Option<anyhow::Result<String>> {
    let mut candidates = candidates(fault, learned, inputs);
    if let Some(known) = learned.endpoint.clone().filter(|known| candidates.contains(known)) {
        candidates = vec![known];
    }
    let ask = async |endpoint: String| {
        within(inputs.timeout, ask(fault, &endpoint, &inputs.host)).await.context(endpoint.clone()).map(|()| endpoint)
    };
    join_all(candidates.into_iter().map(ask)).await.into_iter().reduce(Result::or)
}

async fn ask(fault: &str, endpoint: &str, host: &Host) -> anyhow::Result<()> {
    match endpoint.split_once("://") {
        Some(("unix", _)) if fault == CRI => runtime(host, Some(endpoint)).await?.ready().await?,
        Some(("unix", path)) => drop(UnixStream::connect(host.path(path)).await?),
        Some(("tcp", address)) => drop(TcpStream::connect(address).await?),
        Some(("http", _)) => {
            let reply = outbound::local_client()?.get(endpoint).send().await;
            let status = reply
                .map_err(|error| anyhow::Error::new(error).root_cause().to_string())
                .map_err(anyhow::Error::msg)?
                .status();
            ensure!(status.is_success(), "HTTP {status}");
        }
        _ => bail!("not an endpoint that can be probed"),
    }
    Ok(())
}
