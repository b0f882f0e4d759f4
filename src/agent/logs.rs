//! Reads the node's logs for the record of its repair, whichever method takes the step.

use super::probe::Component;
use super::{Agent, Done, journal};
use crate::model::{LogExcerpt, time};

impl Agent {
    pub(super) fn read_logs(&mut self) {
        let core = &self.agent_core;
        let Some(wanted) = core.logs_to_read().filter(|_| !self.is_reading_logs) else { return };
        let Some(repair) = core.view.spec().and_then(|spec| spec.repair.as_ref()) else { return };
        let (host, old_boot) = (self.host.clone(), repair.old_boot.clone());
        let component = core.restart_tracker.component(&repair.fault).cloned();
        self.is_reading_logs = true;
        self.tasks.spawn(async move {
            let lines = match component {
                _ if wanted.previous_boot => journal::end_of_boot(&host, &old_boot).await,
                Some(Component::Unit(unit)) => [journal::before_a_step(&host, &unit).await, host.kernel_log()].concat(),
                Some(Component::Container(_)) | None => host.kernel_log(),
            };
            let (repair, step, previous_boot) = (wanted.repair, wanted.step.to_string(), wanted.previous_boot);
            Done::Logs(Box::new(LogExcerpt { repair, step, previous_boot, at: time::now(), lines }))
        });
    }

    pub(super) fn take_logs(&mut self, excerpt: LogExcerpt) {
        self.is_reading_logs = false;
        self.agent_core.logs.push(excerpt);
    }
}
