//! Writes the agent's report, one write at a time, and backs off while the API server is away.

use kube::Api;
use tokio::sync::watch;
use tracing::warn;

use super::agent_core::Write;
use super::clock::Moment;
use super::{Agent, Done};
use crate::api::{AgentReport, NodeHealth};
use crate::k8s::{self, timed, write};
use crate::model::Version;
use crate::model::time::Period;

const WATCH_LAGS_AT_MOST: Period = Period::seconds(10);

#[derive(Default)]
pub struct Reporting {
    writing: bool,
    failures: u32,
    /// An uptime.
    retry_at: Period,
    /// The version in the last reply that was taken, and the uptime at which it came.
    last_reply: (Version, Period),
    /// The latest restart that the API server has.
    pub restarts_stored: watch::Sender<i64>,
}

impl Reporting {
    /// Whether a reply has just shown a later version. An older reply does not count, as etcd may have been restored.
    pub fn has_overtaken(&self, watched: &NodeHealth) -> bool {
        let (version, at) = self.last_reply;
        k8s::version(&watched.metadata) < version && Moment::now().uptime < at + WATCH_LAGS_AT_MOST
    }

    pub fn is_behind(&self) -> bool {
        self.failures > 0 || Moment::now().uptime < self.retry_at
    }
}

impl Agent {
    pub(super) fn report(&mut self, write: Option<Write>) {
        let stored = self.agent_core.view.own_health().and_then(|health| health.value.agent.as_ref()?.restarts.last());
        self.reporting.restarts_stored.send_replace(stored.map_or(0, |last| last.id));
        let Some(write) = write else { return self.reporting.failures = 0 };
        if self.reporting.writing || Moment::now().uptime < self.reporting.retry_at {
            return;
        }
        let (client, name) = (self.client.clone(), self.name.clone());
        self.reporting.writing = true;
        self.tasks.spawn(async move {
            let (result, report) = match write {
                Write::Create(spec) => (write::health(&client, (&name, None), &spec).await, None),
                Write::Report(version, it) => (write::report(&client, (&name, Some(version)), &it).await, Some(it)),
            };
            let written = report.filter(|_| result.is_ok()).map(Box::new);
            let current = match result {
                Err(error) if k8s::lost_race(&error) => timed(Api::<NodeHealth>::all(client).get(&name)).await,
                other => other,
            };
            Done::Report { current: current.map(Box::new), written }
        });
    }

    /// `written` is the report that was stored. There is none if the write lost a race, and the object was read instead.
    pub(super) fn reported(&mut self, result: kube::Result<Box<NodeHealth>>, written: Option<Box<AgentReport>>) {
        let version = |agent: &Self| agent.agent_core.view.own_health().map(|health| health.version);
        let before = version(self);
        self.reporting.writing = false;
        match result {
            Ok(health) => {
                let lacks_a_field = |stored: &AgentReport| {
                    written.as_ref().is_some_and(|it| {
                        stored.abilities != it.abilities || stored.reboot_required != it.reboot_required
                    })
                };
                self.agent_core.abilities_are_dropped = health.status.as_ref().is_some_and(lacks_a_field);
                // The watch may have overtaken this reply.
                let replied = k8s::version(&health.metadata);
                if before < Some(replied) {
                    self.reporting.last_reply = (replied, Moment::now().uptime);
                    self.take_health(*health);
                }
                self.reporting.failures = 0;
                // Outdated CRDs drop new fields, and the same write must not then be sent in a tight loop.
                let pause = if version(self) == before { Period::millis(200) } else { Period::ZERO };
                self.reporting.retry_at = Moment::now().uptime + pause;
            }
            Err(error) => {
                self.reporting.failures += 1;
                self.reporting.retry_at = Moment::now().uptime
                    + Period::millis(500).backoff(self.reporting.failures).min(Period::seconds(10));
                warn!(error = k8s::describe(&error), "cannot report to the API server");
            }
        }
    }
}
