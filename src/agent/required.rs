//! Looks for the file of `reboot.whenRequired`.

use super::clock::Moment;
use super::{Agent, Done};
use crate::model::time::Period;

#[derive(Default)]
pub struct Looking {
    is_running: bool,
    /// An uptime.
    next_at: Period,
}

impl Agent {
    /// It looks on another thread, since the file may be on a disk that has stopped answering.
    pub(super) fn look_for_required_file(&mut self, now: Moment) {
        let settings = &self.agent_core.view.policy(&self.policy).reboot.when_required;
        if !settings.enabled {
            self.agent_core.reboot_required = None;
        } else if !self.looking.is_running && now.uptime >= self.looking.next_at {
            self.looking = Looking { is_running: true, next_at: now.uptime + self.policy.probes.period.half() };
            let (host, file) = (self.host.clone(), settings.file.clone());
            self.tasks.spawn_blocking(move || Done::RequiredFile(host.path(file).try_exists().ok()));
        }
    }

    /// `None` means that it could not tell.
    pub(super) fn take_required_file(&mut self, exists: Option<bool>) {
        self.looking.is_running = false;
        self.agent_core.reboot_required = exists;
    }
}
