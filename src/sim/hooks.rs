//! The far end of the hooks: services that answer, and Jobs that run.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Seen, Sim};
use crate::model::time::Period;
use crate::model::{HookPoint, HookState, HookStatus, JobName, RepairId};
use crate::plan::HookCall;

/// How a hook behaves.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Behaviour {
    pub takes: Period,
    pub fails: bool,
}

impl Default for Behaviour {
    fn default() -> Self {
        Self { takes: Period::seconds(30), fails: false }
    }
}

#[derive(Clone, Copy)]
pub struct Run {
    pub ends_at: Timestamp,
    pub fails: bool,
}

#[derive(Default)]
pub struct Hooks {
    /// By the hook's name. Each run has one of these, chosen at random. A hook that has none has the default.
    pub behaviours: BTreeMap<String, Vec<Behaviour>>,
    /// Every run that there has been, by its step's key, its point and its name.
    pub runs: BTreeMap<(RepairId, HookPoint, String), Run>,
    /// The Jobs that exist.
    pub jobs: BTreeMap<JobName, Run>,
    /// Those that were deleted before they were known to have finished.
    pub stopped: BTreeSet<JobName>,
}

impl Sim {
    pub(super) fn answer_hook(&mut self, call: &HookCall) -> HookStatus {
        if self.goes_wrong() {
            return HookStatus::new(HookState::Running, "no reply");
        }
        let key = (call.target.key().into(), call.run.point, call.run.name.clone());
        let known = match &call.run.job {
            Some(job) => self.hooks.jobs.get(job),
            None => self.hooks.runs.get(&key),
        };
        let run = match known.copied() {
            Some(run) => run,
            None if call.run.job_seen => return HookStatus::new(HookState::Failed, "its Job was deleted"),
            None if call.run.job.is_some() && call.is_last() => return HookStatus::new(HookState::Running, "no Job"),
            None => self.start_hook(call, key),
        };
        let (state, message) = match (self.now >= run.ends_at, run.fails) {
            (false, _) => (HookState::Running, "it has not finished"),
            (true, true) => (HookState::Failed, "it says no"),
            (true, false) => (HookState::Passed, ""),
        };
        HookStatus { job_seen: call.run.job.is_some(), ..HookStatus::new(state, message) }
    }

    fn start_hook(&mut self, call: &HookCall, key: (RepairId, HookPoint, String)) -> Run {
        let choices = self.hooks.behaviours.get(&call.run.name).cloned().unwrap_or_else(|| vec![Behaviour::default()]);
        let Behaviour { takes, fails } = choices[self.below(choices.len() as u64) as usize];
        let run = Run { ends_at: self.now + takes, fails };
        let is_repeat = self.hooks.runs.insert(key, run).is_some();
        self.hooks.jobs.extend(call.run.job.clone().map(|job| (job, run)));
        self.seen.push(Seen::HookStarted { call: Box::new(call.clone()), is_repeat });
        run
    }
}
