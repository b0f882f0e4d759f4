//! Carries out what the healer decides and what the controller orders. Each act is remembered before it is made.

use anyhow::Context;
use jiff::Timestamp;
use tokio::time::timeout;
use tracing::{info, warn};

use super::healer::Restart;
use super::host::Host;
use super::ladder::Rung;
use super::mind::Decisions;
use super::probe::{self, Component};
use super::systemd::Systemd;
use super::{Agent, Done, state};
use crate::fault::CRI;
use crate::period::Period;

/// A restart waits this long for its evidence to reach the API server, and then goes ahead without.
const WAIT_FOR_REPORT: Period = Period::seconds(2);
/// systemd allows 90s to stop and 90s to start.
const RESTART_TIMEOUT: Period = Period::seconds(200);
const CONNECT_TIMEOUT: Period = Period::seconds(20);

impl Agent {
    pub(super) fn act(&mut self, now: Timestamp) {
        let Decisions { restarts, rung, write } = self.mind.decide(&self.policy, now, || self.host.kernel_log());
        if self.mind.healer.memory != self.saved {
            self.saved = self.mind.healer.memory.clone();
            if let Err(error) = state::save(&self.host, &self.saved) {
                warn!(%error, "cannot write to /run; restart counts will be lost if the agent restarts");
            }
        }
        restarts.into_iter().for_each(|restart| self.restart(restart));
        if let Some((rung, why)) = rung {
            self.climb(rung, why);
        }
        self.report(write, now);
    }

    fn restart(&mut self, Restart { id, component }: Restart) {
        let (host, mut reported) = (self.host.clone(), self.reporting.restarts_stored.subscribe());
        let runtime = self.mind.healer.memory.learned.get(CRI).and_then(|runtime| runtime.endpoint.clone());
        self.tasks.spawn(async move {
            timeout(WAIT_FOR_REPORT.std(), reported.wait_for(|stored| *stored >= id)).await.ok();
            info!(component = component.name(), "restarting");
            let result = timeout(RESTART_TIMEOUT.std(), restart(&host, &component, runtime.as_deref())).await;
            let result = result.context("the restart did not return").flatten().map_err(|error| format!("{error:#}"));
            Done::Restart { id, result }
        });
    }

    fn climb(&mut self, rung: Rung, why: String) {
        // All the steps fit within the time that the controller gives this method.
        let (host, patience) = (self.host.clone(), self.mind.view.policy(&self.policy).reboot.method_timeout.std() / 3);
        self.tasks.spawn(async move {
            info!("rebooting {rung}: {why}");
            if let Err(error) = rung.take(&host, &why, patience).await {
                warn!(error = format!("{error:#}"), "cannot reboot {rung}");
            }
            Done::Rung
        });
    }
}

async fn restart(host: &Host, component: &Component, runtime: Option<&str>) -> anyhow::Result<()> {
    match component {
        Component::Unit(unit) => Systemd::connect(host, CONNECT_TIMEOUT).await?.restart(unit).await,
        Component::Container(name) => {
            let runtime = probe::runtime(host, runtime).await?;
            let running = runtime.container(name).await?.filter(|container| container.is_running());
            runtime.stop(running.context("its container is not running, and only the kubelet can start it")?).await
        }
    }
}
