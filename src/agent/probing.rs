//! Runs each probe on its own schedule, so that one that hangs holds up no other.

use std::collections::{BTreeMap, BTreeSet};

use tracing::info;

use super::clock::Moment;
use super::probe::{Inputs, Prober, Reading};
use super::track::Allowance;
use super::{Agent, Done};
use crate::model::FaultName;
use crate::model::fault::CRI;
use crate::model::time::Period;

#[derive(Default)]
pub struct Probing {
    /// By fault: the probes that are not running, and the uptime at which each last began.
    resting: BTreeMap<FaultName, (Prober, Period)>,
    running: BTreeSet<FaultName>,
}

pub struct Probed {
    fault: FaultName,
    prober: Prober,
    reading: Reading,
    allowed: Allowance,
    began: Moment,
}

impl Agent {
    /// How long it is until the next probe is due.
    pub(super) fn until_next_probe(&self) -> Option<Period> {
        let last_began = self.probing.resting.values().map(|(_, began)| *began).min()?;
        Some(last_began + self.policy.probes.period - Moment::now().uptime)
    }

    pub(super) fn start_probes(&mut self, now: Moment) {
        let (pool, probes) = (self.agent_core.view.policy(&self.policy), &self.policy.probes);
        // Which units and endpoints to probe depends on the pool, and so on the Node.
        let wanted = |fault: &str| self.agent_core.view.node.is_some() && pool.fault(fault).is_some();
        self.probing.resting.retain(|fault, _| wanted(fault));
        // The other probes need the runtime's socket, so its first probe goes ahead of theirs.
        let runtime_first = wanted(CRI) && self.agent_core.restart_tracker.state(CRI).is_none();
        let starts = |fault: &str| wanted(fault) && (fault == CRI || !runtime_first);
        for (fault, policy) in pool.faults.iter().filter(|(fault, _)| starts(fault)) {
            let rests = self.probing.resting.get(fault).is_some_and(|(_, began)| now.uptime < *began + probes.period);
            if rests || !self.probing.running.insert(fault.clone()) {
                continue;
            }
            let restart_tracker = &self.agent_core.restart_tracker;
            let new = || Prober::new(restart_tracker.memory.discovered.get(fault).cloned().unwrap_or_default());
            let mut prober = self.probing.resting.remove(fault).map_or_else(new, |(prober, _)| prober);
            let inputs = Inputs {
                host: self.host.clone(),
                writer: self.writer.clone(),
                policy: policy.clone(),
                timeout: probes.timeout,
                now,
                runtime: restart_tracker.memory.runtime_endpoint(),
                restarted_at: restart_tracker.restarted_at(fault),
                containers_cannot_start: restart_tracker.containers_cannot_start(),
                node: self.agent_core.view.node.clone(),
                api_server: Some(self.api_server()),
            };
            let allowed = Allowance { failures: probes.failures, start_timeout: policy.start_timeout };
            let fault = fault.clone();
            self.tasks.spawn(async move {
                let reading = prober.probe(&fault, &inputs).await;
                Done::Probe(Box::new(Probed { fault, prober, reading, allowed, began: now }))
            });
        }
    }

    pub(super) fn take_reading(&mut self, Probed { fault, prober, reading, allowed, began }: Probed) {
        let message = reading.message.clone();
        if let Some(state) = self.agent_core.restart_tracker.observe(&fault, reading, allowed, began) {
            info!(%fault, %state, "{message}");
        }
        self.gauge.with_label_values(&[&fault]).set(self.agent_core.restart_tracker.is_faulty(&fault).into());
        self.agent_core.restart_tracker.memory.discovered.insert(fault.clone(), prober.discovered.clone());
        self.probing.running.remove(&fault);
        self.probing.resting.insert(fault, (prober, began.uptime));
    }
}
