//! Tells a simulation as a timeline, and adds up what it cost.

use std::collections::BTreeMap;
use std::fmt::Write;

use jiff::Timestamp;

use super::{Seen, Sim};
use crate::model::time::Period;
use crate::model::{Action, Phase};
use crate::plan::Key;

#[derive(Default)]
pub struct Timeline {
    start: Timestamp,
    /// Time, node and what happened.
    lines: Vec<(Timestamp, String, String)>,
    restarts: usize,
    reboots: usize,
    /// The nodes that are faulty, down or marked, and since when.
    out: BTreeMap<String, Timestamp>,
    lost: std::time::Duration,
}

impl Timeline {
    pub fn new(start: Timestamp) -> Self {
        Self { start, ..Self::default() }
    }

    pub fn note(&mut self, sim: &Sim, seen: Seen) {
        let (node, text) = match seen {
            Seen::Broke { node, fault } => (node, Some(format!("{fault} begins"))),
            Seen::Mended { node, fault } => (node, Some(format!("{fault} is over"))),
            Seen::Published(event) => (event.node, Some(event.message)),
            Seen::Restarted { node, .. } => {
                self.restarts += 1;
                (node, None)
            }
            Seen::WentDown { node } => {
                self.reboots += 1;
                (node, Some("the machine reboots".into()))
            }
            Seen::Changed(Key::Node(node)) => (node, None),
            Seen::Changed(_) | Seen::PodDeleted { .. } | Seen::RebootAsked(..) => return,
        };
        let machine = &sim.machines[&node];
        if machine.down || !machine.faults.is_empty() || sim.store.snapshot.nodes[&node].value.marks.state.is_some() {
            self.out.entry(node.clone()).or_insert(sim.now);
        } else if let Some(since) = self.out.remove(&node) {
            self.lost += Period::between(since, sim.now).std();
        }
        self.lines.extend(text.map(|text| (sim.now, node, text)));
    }

    pub fn finish(self, sim: &Sim) -> String {
        let mut text = String::new();
        let width = self.lines.iter().map(|(_, node, _)| node.len()).max().unwrap_or(0);
        // A wait that ends within the second, such as for the agent's answer, tells nothing.
        let fleeting = |index: usize| {
            let (at, node, what) = &self.lines[index];
            let mut soon = self.lines[index + 1..].iter().take_while(|(later, ..)| *later < *at + Period::seconds(1));
            what.contains(" waits as ") && soon.any(|(_, other, _)| other == node)
        };
        for (_, (at, node, what)) in self.lines.iter().enumerate().filter(|(index, _)| !fleeting(*index)) {
            let seconds = Period::between(self.start, *at).std().as_secs();
            writeln!(text, "{}:{:02}:{:02}  {node:width$}  {what}", seconds / 3600, seconds / 60 % 60, seconds % 60)
                .ok();
        }

        let records = || sim.store.records.iter().filter(|(_, spec, _)| spec.action == Action::Reboot);
        let failed = records().filter(|(.., status)| status.phase == Phase::Failed).count();
        let lost = self.out.values().fold(self.lost, |sum, since| sum + Period::between(*since, sim.now).std());
        let out = self.out.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let totals = [
            ("Restarts", self.restarts.to_string()),
            ("Reboots", self.reboots.to_string()),
            ("Failed reboot repairs", failed.to_string()),
            ("Node-minutes lost", format!("{:.0}", lost.as_secs_f64() / 60.0)),
            ("Still out of service", if out.is_empty() { "none".into() } else { out }),
        ];
        writeln!(text, "\nAfter {}:", Period::between(self.start, sim.now)).ok();
        totals.iter().for_each(|(name, total)| text += &format!("  {name:22} {total}\n"));
        text
    }
}
