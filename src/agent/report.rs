//! Writes the agent's report, only when it has changed or has been asked for.

use jiff::Timestamp;
use kube::Api;
use tokio::sync::watch;
use tracing::warn;

use super::{Agent, Done};
use crate::api::{AgentReport, NodeHealth, NodeHealthSpec, Phase, Probe, ProbeState};
use crate::cluster::{self, timed, write};
use crate::period::{self, Period};

#[derive(Default)]
pub struct Reporting {
    writing: bool,
    failures: u32,
    retry_at: Timestamp,
    /// The latest restart that the API server has.
    restarts_stored: watch::Sender<i64>,
}

impl Reporting {
    pub fn is_behind(&self) -> bool {
        self.failures > 0 || period::now() < self.retry_at
    }

    pub fn restarts_stored(&self) -> watch::Receiver<i64> {
        self.restarts_stored.subscribe()
    }
}

/// Whether the two say the same. Messages and the times of passing probes change without being news.
fn same(a: &AgentReport, b: &AgentReport) -> bool {
    let essence = |probe: &Probe| {
        (probe.fault.clone(), probe.state, probe.restarts, (probe.state == ProbeState::Faulty).then_some(probe.since))
    };
    (&a.node_uid, &a.boot_id, a.nonce, &a.restarts, &a.claimed)
        == (&b.node_uid, &b.boot_id, b.nonce, &b.restarts, &b.claimed)
        && a.probes.iter().map(essence).eq(b.probes.iter().map(essence))
}

impl Agent {
    pub(super) fn report(&mut self, probes: Vec<Probe>, now: Timestamp) {
        let (client, name) = (self.client.clone(), self.name.clone());
        let Some(node) = self.view.node.as_ref().filter(|_| !self.reporting.writing && now >= self.reporting.retry_at)
        else {
            return;
        };
        if let Some(None) = self.view.health {
            let spec =
                NodeHealthSpec { node_uid: node.uid.clone(), pool: node.pool.clone(), ..NodeHealthSpec::default() };
            return self.write(async move { write::health(&client, (&name, None), &spec).await });
        }
        let Some(health) = self.view.own_health() else { return };
        let (spec, version, stored) =
            (&health.value.spec, health.version, health.value.agent.clone().unwrap_or_default());

        // Restarts from before a reboot are known only from what was stored.
        let own = &self.healer.memory.restarts;
        let earlier =
            stored.restarts.iter().filter(|old| old.id > spec.recorded_restart && stored.boot_id != self.boot_id);
        let mut restarts: Vec<_> = earlier.filter(|old| own.iter().all(|new| new.id != old.id)).cloned().collect();
        for restart in restarts.iter_mut().filter(|restart| restart.ended_at.is_none()) {
            (restart.phase, restart.ended_at) = (Phase::Failed, Some(now));
            restart.message += "; the node rebooted before it was seen to heal";
        }
        restarts.extend(own.iter().cloned());
        self.healer.memory.restarts.clone_from(&restarts);

        let mut report = AgentReport {
            node_uid: node.uid.clone(),
            boot_id: self.boot_id.clone(),
            booted_at: self.booted_at,
            nonce: spec.ask.as_ref().map_or(stored.nonce, |ask| ask.nonce),
            probes,
            restarts,
            ..AgentReport::default()
        };
        // The write names the version in which the order was seen, so a withdrawn order cannot be claimed.
        match self.view.valid_order(&self.policy, &self.boot_id, now).filter(|order| order.repair != stored.claimed) {
            Some(order) => {
                let unwell = report.probes.iter().filter(|probe| probe.state == ProbeState::Faulty);
                report.evidence = unwell
                    .map(|probe| format!("{}: {}", probe.fault, probe.message))
                    .chain(self.host.kernel_log())
                    .collect();
                report.claimed.clone_from(&order.repair);
            }
            None if spec.repair.as_ref().is_some_and(|repair| repair.id == stored.claimed) => {
                (report.claimed, report.evidence) = (stored.claimed.clone(), stored.evidence.clone());
            }
            None => {}
        }
        if same(&report, &stored) {
            self.reporting.failures = 0;
            self.reporting.restarts_stored.send_replace(stored.restarts.last().map_or(0, |last| last.id));
            return;
        }
        self.write(async move { write::report(&client, (&name, Some(version)), &report).await });
    }

    fn write(&mut self, write: impl Future<Output = kube::Result<NodeHealth>> + Send + 'static) {
        let (api, name) = (Api::<NodeHealth>::all(self.client.clone()), self.name.clone());
        self.reporting.writing = true;
        self.tasks.spawn(async move {
            let written = match write.await {
                Err(error) if cluster::lost_race(&error) => timed(api.get(&name)).await,
                other => other,
            };
            Done::Report(written.map(Box::new))
        });
    }

    pub(super) fn reported(&mut self, result: kube::Result<Box<NodeHealth>>) {
        let version = |agent: &Self| agent.view.own_health().map(|health| health.version);
        let before = version(self);
        self.reporting.writing = false;
        match result {
            Ok(health) => {
                self.take_health(Some(*health));
                self.reporting.failures = 0;
                // Outdated CRDs drop new fields, and the same write must not then be sent in a tight loop.
                let pause = if version(self) == before { Period::millis(200) } else { Period::ZERO };
                self.reporting.retry_at = period::now() + pause;
            }
            Err(error) => {
                self.reporting.failures += 1;
                self.reporting.retry_at =
                    period::now() + Period::millis(500).backoff(self.reporting.failures).min(Period::seconds(10));
                warn!(error = cluster::describe(&error), "cannot report to the API server");
            }
        }
    }
}
