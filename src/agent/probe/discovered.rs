//! What a probe has learned of its component. It tells one that has failed from one that was never there.

use serde::{Deserialize, Serialize};

use crate::model::time::Period;

/// A run that begins within this long of the agent's restart was begun by it. The kubelet may wait five minutes to
/// start a container again.
const RESTART_TAKES: Period = Period::minutes(6);

/// What a restart would restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Component {
    Unit(String),
    /// As `namespace/name`.
    Container(String),
}

impl Component {
    pub fn name(&self) -> &str {
        let (Self::Unit(name) | Self::Container(name)) = self;
        name
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Discovered {
    pub component: Option<Component>,
    /// What to restart instead, if the component fails only because of what stands behind it.
    pub blamed: Option<Component>,
    /// The endpoint that answered last, in this run or an earlier one.
    pub endpoint: Option<String>,
    pub run: Option<Run>,
}

/// One container, or one start of a unit. The next may be another version, with another endpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    /// An uptime.
    pub started_at: Period,
    pub answer: Answer,
}

/// Whether a run has answered on its endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    NotYet,
    /// It has not, but the agent's own restart began it, so it is the same program as the run before, which had.
    Owed,
    Given,
}

impl Discovered {
    pub fn to_restart(&self) -> Option<&Component> {
        self.blamed.as_ref().or(self.component.as_ref())
    }

    pub fn answer(&self) -> Answer {
        self.run.as_ref().map_or(Answer::NotYet, |run| run.answer)
    }

    /// Takes note of the run that is going on. `restarted_at` is the uptime of the agent's last restart.
    pub fn note_run(&mut self, id: &str, started_at: Period, restarted_at: Option<Period>) {
        if self.run.as_ref().is_some_and(|run| run.id == id) {
            return;
        }
        let ended_by_restart =
            |old: &Run| restarted_at.is_some_and(|at| old.started_at <= at && started_at < at + RESTART_TAKES);
        let owed = self.run.as_ref().is_some_and(|old| old.answer != Answer::NotYet && ended_by_restart(old));
        let answer = if owed { Answer::Owed } else { Answer::NotYet };
        self.run = Some(Run { id: id.into(), started_at, answer });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_run_that_the_agents_restart_began_owes_an_answer() {
        let at = Period::seconds;
        for (before, restarted_at, after) in [
            (Answer::Given, Some(at(990)), Answer::Owed),
            (Answer::Owed, Some(at(990)), Answer::Owed),
            (Answer::NotYet, Some(at(990)), Answer::NotYet),
            (Answer::Given, None, Answer::NotYet),
            // That restart began the earlier run.
            (Answer::Given, Some(at(99)), Answer::NotYet),
            // That restart failed, and someone started the unit long after.
            (Answer::Given, Some(at(200)), Answer::NotYet),
        ] {
            let run = Some(Run { id: "old".into(), started_at: at(100), answer: before });
            let mut discovered = Discovered { run, ..Discovered::default() };
            discovered.note_run("new", at(1000), restarted_at);
            assert_eq!(discovered.answer(), after, "{before:?}, restarted at {restarted_at:?}");
        }
    }
}
