//! The report for a terminal.

use std::collections::BTreeMap;
use std::fmt::{Display, Formatter, Result};

use super::{Lengths, Report, Summary};
use crate::model::text::{clock, count, some_of, table};
use crate::model::time::Period;

const MOST_REBOOTS_LISTED: usize = 20;

/// In the one unit that tells most.
pub fn length(period: Period) -> String {
    let seconds = period.std().as_secs_f64();
    let units = [(86_400.0, "day"), (3600.0, "hour"), (60.0, "minute")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= size * 1.95).unwrap_or((1.0, "second"));
    count((seconds / size).round() as usize, unit)
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter) -> Result {
        writeln!(f, "In {}: {}.", length(Period::between(self.from, self.to)), self.summary)?;
        for warning in &self.warnings {
            writeln!(f, "! {warning}.")?;
        }
        if !self.faults.is_empty() {
            let head = ["FAULT", "EPISODES", "MEDIAN", "P90", "LONGEST", "REACHED RESTART", "REACHED REBOOT"];
            write!(f, "\n{}", table([head.map(String::from)].into_iter().chain(self.faults.iter().map(Lengths::row))))?;
        }
        self.write_reboots(f)?;
        self.write_waits(f)?;
        writeln!(f, "\nAssumed:")?;
        self.assumptions.iter().try_for_each(|assumption| writeln!(f, "- {assumption}."))
    }
}

impl Report {
    fn write_reboots(&self, f: &mut Formatter) -> Result {
        let mut reboots: Vec<_> =
            self.episodes.iter().filter_map(|it| Some((it.rebooted_at?, &it.node, &it.fault))).collect();
        if reboots.is_empty() {
            return Ok(());
        }
        reboots.sort_unstable();
        let rows = reboots
            .iter()
            .take(MOST_REBOOTS_LISTED)
            .map(|(at, node, fault)| [clock(*at), node.to_string(), fault.to_string()]);
        write!(f, "\n{}", table([["REBOOTED", "NODE", "FAULT"].map(String::from)].into_iter().chain(rows)))?;
        if reboots.len() > MOST_REBOOTS_LISTED {
            writeln!(f, "`-o json` lists {} more.", reboots.len() - MOST_REBOOTS_LISTED)?;
        }
        Ok(())
    }

    fn write_waits(&self, f: &mut Formatter) -> Result {
        let mut waits = BTreeMap::<_, Vec<_>>::new();
        for episode in &self.episodes {
            if let Some(reason) = episode.reason {
                waits.entry(reason.to_string()).or_default().push(&episode.node);
            }
        }
        if waits.is_empty() {
            return Ok(());
        }
        let rows = waits.into_iter().map(|(reason, mut nodes)| {
            let episodes = nodes.len().to_string();
            nodes.sort_unstable();
            nodes.dedup();
            [reason, episodes, some_of(nodes)]
        });
        write!(f, "\n{}", table([["HELD BY", "EPISODES", "NODES"].map(String::from)].into_iter().chain(rows)))
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{} on {}; ", count(self.episodes, "fault episode"), count(self.nodes, "node"))?;
        write!(f, "{} {}; ", self.blips, if self.blips == 1 { "was a blip" } else { "were blips" })?;
        write!(
            f,
            "this policy would have made {} and {}",
            count(self.restarts, "restart"),
            count(self.reboots, "reboot")
        )?;
        if self.failed_repairs > 0 {
            write!(f, ", {} would have failed", count(self.failed_repairs, "repair"))?;
        }
        let mut days: Vec<_> = self.breaker_opened_at.iter().map(|at| at.strftime("%Y-%m-%d").to_string()).collect();
        days.dedup();
        match self.breaker_opened_at.len() {
            0 => write!(f, ", and the breaker would have stayed closed"),
            1 => write!(f, ", and the breaker would have opened once, on {}", some_of(days)),
            times => write!(f, ", and the breaker would have opened {times} times, on {}", some_of(days)),
        }
    }
}

impl Lengths {
    fn row(&self) -> [String; 7] {
        let reached =
            |episodes, threshold: Option<Period>| threshold.map_or("-".into(), |at| format!("{episodes} (after {at})"));
        [
            self.fault.to_string(),
            self.episodes.to_string(),
            self.median.to_string(),
            self.p90.to_string(),
            self.longest.to_string(),
            reached(self.reached_restart, self.restart_after),
            reached(self.reached_reboot, self.reboot_after),
        ]
    }
}
