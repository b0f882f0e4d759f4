//! Carries out what the healer decides and what the controller orders. Each act is remembered before it is made.

use tokio::time::timeout;
use tracing::{info, warn};

use super::agent_core::Decisions;
use super::clock::Moment;
use super::probe::Component;
use super::reboot::RebootMechanism;
use super::restart_tracker::Restart;
use super::{Agent, Done, journal, restart, state};
use crate::model::time::Period;

/// A restart waits this long for its evidence to reach the API server, and then goes ahead without.
const WAIT_FOR_REPORT: Period = Period::seconds(2);

impl Agent {
    pub(super) fn act(&mut self, now: Moment) {
        let Decisions { restarts, mechanism, write } =
            self.agent_core.decide(&self.policy, now, || self.host.kernel_log());
        if self.agent_core.restart_tracker.memory != self.saved {
            self.saved = self.agent_core.restart_tracker.memory.clone();
            if let Err(error) = state::save(&self.host, &self.saved) {
                warn!(%error, "cannot write to /run; restart counts will be lost if the agent restarts");
            }
        }
        restarts.into_iter().for_each(|restart| self.restart(restart));
        if let Some((mechanism, why)) = mechanism {
            self.try_reboot(mechanism, why);
        }
        self.report(write);
    }

    fn restart(&mut self, restart: Restart) {
        let (host, mut reported) = (self.host.clone(), self.reporting.restarts_stored.subscribe());
        let (runtime, api_server) = (self.agent_core.restart_tracker.memory.runtime_endpoint(), self.api_server());
        self.tasks.spawn(async move {
            let stored = async {
                timeout(WAIT_FOR_REPORT.std(), reported.wait_for(|stored| *stored >= restart.id)).await.ok();
            };
            let journal = async {
                match &restart.component {
                    Component::Unit(unit) => journal::before_a_restart(&host, unit).await,
                    Component::Container(_) => Vec::new(),
                }
            };
            let ((), evidence) = tokio::join!(stored, journal);
            info!(component = restart.component.name(), "restarting");
            let end = restart::make(&restart, &host, runtime.as_deref(), &api_server).await;
            Done::Restart { id: restart.id, end, evidence }
        });
    }

    fn try_reboot(&mut self, mechanism: RebootMechanism, why: String) {
        let host = self.host.clone();
        self.tasks.spawn(async move {
            info!("rebooting {mechanism}: {why}");
            let result = mechanism.take(&host, &why).await;
            if let Err(error) = &result {
                warn!(error = format!("{error:#}"), "cannot reboot {mechanism}");
            }
            Done::RebootMechanism { mechanism, failed: result.is_err() }
        });
    }
}
