//! The run of results of one probe: when failures make a fault, and how long a start may take. Pure.

use super::clock::Moment;
use super::probe::{Reading, Verdict};
use crate::api::ProbeState;
use crate::model::time::Period;

/// What the policy allows a component.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// How many probes in a row must fail to make a fault.
    pub failures: u32,
    pub start_timeout: Period,
}

#[derive(Debug)]
pub struct Track {
    pub last: Reading,
    pub state: ProbeState,
    /// The first probe of this run of failures, or of other results.
    pub since: Moment,
    pub failures: u32,
    /// When the latest probe began.
    pub probed_at: Moment,
    /// The component has just started, and its time for that is not up.
    pub starting: bool,
    /// The first of the probes in a row that found it newly started, with one verdict. This bounds the wait for a
    /// component that crashes so often that it is always new.
    new_since: Option<Period>,
}

impl Track {
    pub fn new(at: Moment) -> Self {
        Self {
            last: Verdict::Unknown.because(""),
            state: ProbeState::Unknown,
            since: at,
            failures: 0,
            probed_at: at,
            starting: false,
            new_since: None,
        }
    }

    /// `at` is when the probe began.
    pub fn observe(&mut self, reading: Reading, allowed: Allowance, at: Moment) {
        let changed = reading.verdict != self.last.verdict;
        let is_new = reading.just_started || reading.verdict == Verdict::Starting;
        self.new_since = match self.new_since {
            _ if !is_new => None,
            Some(since) if !changed => Some(since),
            _ => Some(at.uptime),
        };
        self.starting = self.new_since.is_some_and(|since| at.uptime < since + allowed.start_timeout);

        match reading.verdict {
            // A start neither makes a fault nor ends one, so the failures of a crash loop still add up.
            Verdict::Starting if self.starting => {
                if self.state != ProbeState::Faulty {
                    self.state = ProbeState::Unknown;
                }
            }
            Verdict::Fail | Verdict::Starting => self.fail(reading.tolerance, allowed.failures, at),
            verdict => {
                if changed {
                    self.since = at;
                }
                self.failures = 0;
                self.state = if verdict == Verdict::Pass { ProbeState::Healthy } else { ProbeState::Unknown };
            }
        }
        self.last = reading;
        self.probed_at = at;
    }

    fn fail(&mut self, tolerance: Period, needed: u32, at: Moment) {
        if self.failures == 0 {
            self.since = at;
        }
        self.failures = self.failures.saturating_add(1);
        if self.failures >= needed && at.uptime >= self.since.uptime + tolerance {
            self.state = ProbeState::Faulty;
        }
    }

    /// The agent's own restart begins a start that gets its whole time.
    pub fn restarted(&mut self) {
        self.new_since = None;
    }

    /// Whether it has been newly started at every probe for longer than a start may take.
    pub fn start_is_overdue(&self) -> bool {
        self.new_since.is_some() && !self.starting
    }

    /// Whether other components cannot count on it now.
    pub fn is_down(&self) -> bool {
        matches!(self.last.verdict, Verdict::Fail | Verdict::Starting | Verdict::Masked)
    }
}
