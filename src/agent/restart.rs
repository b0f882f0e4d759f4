//! Makes one restart. The probe behind it is seconds old, so the component is looked at once more first.

use anyhow::Context;

use super::host::Host;
use super::probe::{self, ApiServer, Component};
use super::restart_tracker::{Restart, RestartEnd};
use super::systemd::Systemd;
use crate::model::time::Period;

/// systemd allows 90s to stop and 90s to start.
const RESTART_TIMEOUT: Period = Period::seconds(200);
const CONNECT_TIMEOUT: Period = Period::seconds(20);

/// `runtime` is the container runtime's endpoint.
pub async fn make(restart: &Restart, host: &Host, runtime: Option<&str>, api_server: &ApiServer) -> RestartEnd {
    let made = async {
        match &restart.component {
            Component::Unit(name) => unit(restart, name, host).await,
            Component::Container(name) => container(restart, name, host, runtime, api_server).await,
        }
    };
    probe::within(RESTART_TIMEOUT, made).await.unwrap_or_else(|error| RestartEnd::Failed(format!("{error:#}")))
}

async fn unit(restart: &Restart, name: &str, host: &Host) -> anyhow::Result<RestartEnd> {
    let mut systemd = Systemd::connect(host, CONNECT_TIMEOUT).await?;
    let unit = systemd.unit(name).await?.context("there is no such unit any more")?;
    if unit.is_masked() {
        return Ok(RestartEnd::CalledOff("it has just been masked"));
    }
    let started_since = |probed_at| unit.is_starting() || unit.is_running() && unit.started_at > probed_at;
    if restart.spare_if_started_after.is_some_and(started_since) {
        return Ok(RestartEnd::CalledOff("it has just been started"));
    }
    systemd.restart(name).await?;
    Ok(RestartEnd::Made)
}

async fn container(
    restart: &Restart,
    name: &str,
    host: &Host,
    runtime: Option<&str>,
    api_server: &ApiServer,
) -> anyhow::Result<RestartEnd> {
    if !api_server.answers().await {
        return Ok(RestartEnd::CalledOff("the API server is away, and the container may need it to start"));
    }
    let runtime = probe::runtime(host, runtime).await?;
    let running = runtime.container(name).await?.filter(|container| container.is_running());
    let running = running.context("its container is not running, and only the kubelet can start it")?;
    if restart.spare_if_started_after.is_some() && restart.run.as_ref() != Some(&running.id) {
        return Ok(RestartEnd::CalledOff("it has just been started"));
    }
    runtime.stop(running).await?;
    Ok(RestartEnd::Made)
}
