//! Under Docker, the runtime is two units: cri-dockerd serves the kubelet's socket, and calls Docker.
//!
//! Restarting Docker stops every container, and does not help if cri-dockerd is what hangs.

use anyhow::{Context, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::process::Process;
use super::{Component, Inputs, Verdict, within};
use crate::agent::systemd::Systemd;

const SOCKET: &str = "/run/docker.sock";

pub fn is_in_front_of_docker(component: &Component) -> bool {
    matches!(component, Component::Unit(name) if name.starts_with("cri-docker"))
}

/// Docker's unit and what is wrong with it, unless it works or that cannot be told.
pub async fn trouble(inputs: &Inputs) -> Option<Process> {
    let name = inputs.policy.units.iter().find(|name| name.trim_end_matches(".service") == "docker")?;
    let look_up = async { Systemd::connect(&inputs.host, inputs.timeout).await?.unit(name).await?.context("no unit") };
    let mut docker = Process::from(within(inputs.timeout, look_up).await.ok()?);
    let Some((_, started_at)) = docker.run else { return Some(docker) };
    let mut stream = UnixStream::connect(inputs.host.path(SOCKET)).await.ok()?;
    let ping = async {
        let mut status = [0; b"HTTP/1.0 200".len()];
        stream.write_all(b"GET /_ping HTTP/1.0\r\n\r\n").await?;
        stream.read_exact(&mut status).await?;
        ensure!(status.ends_with(b" 200"), "{}", String::from_utf8_lossy(&status));
        Ok(())
    };
    let error = within(inputs.timeout, ping).await.err()?;
    let just_started = inputs.now.uptime < started_at + inputs.policy.start_timeout;
    let verdict = if just_started { Verdict::Starting } else { Verdict::Fail };
    docker.reading = verdict.because(format!("{}, but {SOCKET}: {error}", docker.reading.message));
    Some(docker)
}
