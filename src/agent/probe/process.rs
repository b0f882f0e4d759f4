//! Finds a component as a systemd unit or as a container, and says whether its process runs.

use futures::future::join;

use super::{Component, Discovered, Inputs, Reading, Verdict, runtime, within};
use crate::agent::systemd::{Systemd, Unit};
use crate::model::time::Period;

pub struct Process {
    pub component: Component,
    /// `Alive`, `Fail`, `Starting` or `Masked`.
    pub reading: Reading,
    /// While it runs: what tells this run from others, and the uptime at which it began.
    pub run: Option<(String, Period)>,
}

impl From<Unit> for Process {
    fn from(unit: Unit) -> Self {
        let Unit { name, active, sub, .. } = &unit;
        let state = format!("{name} is {active} ({sub})");
        let reading = if unit.is_masked() {
            Verdict::Masked.because(format!("{name} is masked"))
        } else if unit.is_running() {
            Verdict::Alive.because(state)
        } else if unit.is_starting() {
            Verdict::Starting.because(format!("{state}, so it is starting"))
        } else {
            Verdict::Fail.because(state)
        };
        let run = (reading.verdict == Verdict::Alive).then(|| (format!("{name} {}", unit.started_at), unit.started_at));
        Self { component: Component::Unit(unit.name), reading, run }
    }
}

/// `None` if it is not installed. An error means that this cannot be told.
pub async fn find(discovered: &Discovered, inputs: &Inputs) -> anyhow::Result<Option<Process>> {
    let (unit, container) =
        join(within(inputs.timeout, unit(discovered, inputs)), within(inputs.timeout, container(inputs))).await;
    let was_container = matches!(discovered.component, Some(Component::Container(_)));
    match (unit, container) {
        (Ok(Some(unit)), _) if unit.is_running() => Ok(Some(unit.into())),
        (_, Ok(Some(container))) => Ok(Some(container)),
        (_, Err(error)) if was_container => Err(error),
        (unit, _) => Ok(unit?.map(Process::from)),
    }
}

/// The unit that was seen running before, or else the first that runs, or else the first that is meant to.
async fn unit(discovered: &Discovered, inputs: &Inputs) -> anyhow::Result<Option<Unit>> {
    if inputs.policy.units.is_empty() || !inputs.host.runs_systemd() {
        return Ok(None);
    }
    let mut systemd = Systemd::connect(&inputs.host, inputs.timeout).await?;
    if let Some(Component::Unit(seen)) = &discovered.component
        && discovered.run.is_some()
        && inputs.policy.units.iter().any(|name| name == seen || Some(name.as_str()) == seen.strip_suffix(".service"))
        && let Some(unit) = systemd.unit(seen).await?
    {
        return Ok(Some(unit));
    }
    let mut units = Vec::new();
    for name in &inputs.policy.units {
        units.extend(systemd.unit(name).await?);
    }
    // A node with Docker runs containerd too.
    let docker = discovered.endpoint.as_ref().is_some_and(|endpoint| endpoint.contains("docker"));
    units.sort_by_key(|unit| (!(docker && unit.name.contains("docker")), !unit.is_running(), unit.is_masked()));
    for unit in units {
        if unit.active != "inactive" || unit.is_masked() || systemd.is_enabled(&unit.name).await {
            return Ok(Some(unit));
        }
    }
    Ok(None)
}

async fn container(inputs: &Inputs) -> anyhow::Result<Option<Process>> {
    if inputs.policy.containers.is_empty() {
        return Ok(None);
    }
    let runtime = runtime(&inputs.host, inputs.runtime.as_deref()).await?;
    for name in &inputs.policy.containers {
        let Some(found) = runtime.container(name).await? else { continue };
        let component = Component::Container(name.clone());
        if !found.is_running() {
            let reading = Verdict::Fail.because(format!("container {name} is not running"));
            return Ok(Some(Process { component, reading, run: None }));
        }
        // The runtime gives the time by the wall clock. It is taken only when the container is first seen.
        let started_at = inputs.now.uptime - Period::between(found.created_at(), inputs.now.wall);
        let reading = Verdict::Alive.because(format!("container {name} is running"));
        return Ok(Some(Process { component, reading, run: Some((found.id, started_at)) }));
    }
    Ok(None)
}
