//! Carries out what the healer decides and what the controller orders. Each act is remembered before it is made.

use anyhow::Context;
use jiff::Timestamp;
use tokio::time::timeout;
use tracing::{info, warn};

use super::healer::{Restart, Situation};
use super::host::Host;
use super::ladder::{LADDER, Rung};
use super::probe::{self, Component};
use super::systemd::Systemd;
use super::{Agent, Done, state};
use crate::api::NodeHealthSpec;
use crate::fault::{CRI, SYSTEMD};
use crate::period::Period;

/// A restart waits this long for its evidence to reach the API server, and then goes ahead without.
const WAIT_FOR_REPORT: Period = Period::seconds(2);
/// systemd allows 90s to stop and 90s to start.
const RESTART_TIMEOUT: Period = Period::seconds(200);
const CONNECT_TIMEOUT: Period = Period::seconds(20);

impl Agent {
    pub(super) fn act(&mut self, now: Timestamp) {
        let (policy, none) = (self.view.policy(&self.policy), NodeHealthSpec::default());
        if self.view.node.is_none() || !self.healer.has_probed_all(policy) {
            return;
        }
        let may_restart = |fault: &str| self.view.may_restart(&self.policy, fault, self.booted_at, now);
        let situation = Situation { policy, spec: self.view.spec().unwrap_or(&none), may_restart: &may_restart, now };
        let restarts = self.healer.decide(&situation, || self.host.kernel_log());
        let probes = self.healer.probes(&situation);
        let rung = self.next_rung(now);
        if self.healer.memory != self.saved {
            self.saved = self.healer.memory.clone();
            if let Err(error) = state::save(&self.host, &self.saved) {
                warn!(%error, "cannot write to /run; restart counts will be lost if the agent restarts");
            }
        }
        restarts.into_iter().for_each(|restart| self.restart(restart));
        if let Some((rung, why)) = rung {
            self.climb(rung, why);
        }
        self.report(probes, now);
    }

    fn restart(&mut self, Restart { id, component }: Restart) {
        let (host, mut reported) = (self.host.clone(), self.reporting.restarts_stored());
        let runtime = self.healer.memory.learned.get(CRI).and_then(|runtime| runtime.endpoint.clone());
        self.tasks.spawn(async move {
            timeout(WAIT_FOR_REPORT.std(), reported.wait_for(|stored| *stored >= id)).await.ok();
            info!(component = component.name(), "restarting");
            let result = timeout(RESTART_TIMEOUT.std(), restart(&host, &component, runtime.as_deref())).await;
            let result = result.context("the restart did not return").flatten().map_err(|error| format!("{error:#}"));
            Done::Restart { id, result }
        });
    }

    /// The next step for an order that the API server shows as claimed by this agent.
    fn next_rung(&mut self, now: Timestamp) -> Option<(Rung, String)> {
        let ladder = &mut self.healer.memory.ladder;
        let stored = self.view.own_health()?.value.spec.reboot_order.as_deref().filter(|_| !self.climbing)?;
        let taken = ladder.as_ref().filter(|(repair, _)| *repair == stored.repair).map(|(_, taken)| *taken);
        // An order's expiry bars only its first step.
        let as_of = if taken.is_some() { now.min(stored.expires_at - Period::millis(1)) } else { now };
        let order = self.view.valid_order(&self.policy, &self.boot_id, as_of)?;
        self.view.own_health()?.value.agent.as_ref().filter(|report| report.claimed == order.repair)?;
        let gentlest = if self.healer.is_faulty(SYSTEMD) { LADDER.len() - 1 } else { 0 };
        let step = taken.unwrap_or(0).max(gentlest);
        let rung = *LADDER.get(step)?;
        self.healer.memory.ladder = Some((order.repair.clone(), step + 1));
        Some((rung, format!("{} (NodeRepair {})", order.fault, order.repair)))
    }

    fn climb(&mut self, rung: Rung, why: String) {
        // All the steps fit within the time that the controller gives this method.
        let patience = self.view.policy(&self.policy).reboot.method_timeout.std() / 3;
        let (host, patience) = (self.host.clone(), Period::millis(patience.as_millis().try_into().unwrap_or(u64::MAX)));
        self.climbing = true;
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
