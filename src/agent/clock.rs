//! The agent's time. Its timers count in uptime, which no change of the machine's clock can move.

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

use crate::model::time::{self, Period};

/// One instant, by both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moment {
    /// For reports, and for times that others have set, such as the end of a pause.
    pub wall: Timestamp,
    /// For the agent's own timers. It is the same in every process of one boot, and systemd counts in it too.
    pub uptime: Period,
}

impl Moment {
    pub fn now() -> Self {
        let uptime = std::time::Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        Self { wall: time::now(), uptime: Period::from(uptime) }
    }
}
