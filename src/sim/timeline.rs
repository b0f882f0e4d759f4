//! Tells a simulation as a timeline, and adds up what it cost.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use jiff::Timestamp;

use super::{Seen, Sim};
use crate::api::{RequestPhase, RequestStatus};
use crate::model::text::count;
use crate::model::time::Period;
use crate::model::{Action, Call, NodeName, Phase, RequestName, Step, Transition};
use crate::plan::Key;

#[derive(Default)]
pub struct Timeline {
    start: Timestamp,
    lines: Vec<Line>,
    restarts: usize,
    reboots: usize,
    later_steps: Vec<Step>,
    /// The machines that have joined since the start.
    joined: BTreeSet<NodeName>,
    /// The nodes that are faulty, down or marked, and since when.
    out: BTreeMap<NodeName, Timestamp>,
    lost: std::time::Duration,
    /// The phase in which each request was last seen.
    requests: BTreeMap<RequestName, RequestPhase>,
}

struct Line {
    at: Timestamp,
    node: NodeName,
    text: String,
    is_wait: bool,
}

fn describe(call: Call) -> &'static str {
    match call {
        Call::Reboot => "reboots",
        Call::PowerCycle => "is switched off and on",
        Call::PowerOff => "is switched off",
        Call::PowerOn => "is switched on",
        Call::Reset => "is wiped and installed afresh",
        Call::Replace => "is terminated",
    }
}

impl Timeline {
    pub fn new(start: Timestamp) -> Self {
        Self { start, ..Self::default() }
    }

    pub fn note(&mut self, sim: &Sim, seen: Seen) {
        let is_wait = matches!(&seen, Seen::Published(event) if event.reason == Transition::Waiting);
        let (node, text) = match seen {
            Seen::Broke { node, fault } => (node, Some(format!("{fault} begins"))),
            Seen::Fixed { node, fault } => (node, Some(format!("{fault} is over"))),
            Seen::Published(event) => (event.node, Some(event.message)),
            Seen::Restarted { node, .. } => {
                self.restarts += 1;
                (node, None)
            }
            Seen::WentDown { node } => {
                self.reboots += 1;
                (node, Some("the machine reboots".into()))
            }
            Seen::StepTaken { node, call } => {
                self.later_steps.extend((call != Call::PowerOn).then(|| call.step()));
                (node, Some(format!("the machine {}", describe(call))))
            }
            Seen::Changed(Key::Node(node)) => {
                let is_new = sim.store.snapshot.nodes.get(&node).is_some_and(|it| it.value.created_at > self.start);
                let text = (is_new && self.joined.insert(node.clone())).then(|| "a new node joins".into());
                (node, text)
            }
            Seen::Changed(Key::Request(name)) => return self.note_request(sim, &name),
            _ => return,
        };
        let is_cordoned = sim.store.snapshot.nodes.get(&node).is_some_and(|node| node.value.marks.is_cordoned());
        if sim.machines.get(&node).is_some_and(|machine| machine.down || !machine.faults.is_empty() || is_cordoned) {
            self.out.entry(node.clone()).or_insert(sim.now);
        } else if let Some(since) = self.out.remove(&node) {
            self.lost += Period::between(since, sim.now).std();
        }
        self.lines.extend(text.map(|text| Line { at: sim.now, node, text, is_wait }));
    }

    fn note_request(&mut self, sim: &Sim, name: &RequestName) {
        let Some(request) = sim.store.snapshot.requests.get(name).map(|request| &request.value) else { return };
        let RequestStatus { phase, done, total, message, updated_at, .. } = &request.status;
        if updated_at.is_none() || self.requests.insert(name.clone(), *phase) == Some(*phase) {
            return;
        }
        let text = match phase {
            RequestPhase::Pending => {
                format!("asks for a {} of {}", request.spec.action, count(*total as usize, "node"))
            }
            RequestPhase::Running => return,
            _ => format!("{phase}, with {done} of {total} done: {message}"),
        };
        self.lines.push(Line { at: sim.now, node: name.as_str().into(), text, is_wait: false });
    }

    pub fn finish(self, sim: &Sim) -> String {
        let mut text = String::new();
        let width = self.lines.iter().map(|line| line.node.len()).max().unwrap_or(0);
        for (index, Line { at, node, text: what, is_wait }) in self.lines.iter().enumerate() {
            // A wait that ends within the second, such as for the agent's answer, tells nothing.
            let mut soon = self.lines[index + 1..].iter().take_while(|later| later.at < *at + Period::seconds(1));
            if *is_wait && soon.any(|later| later.node == *node) {
                continue;
            }
            let seconds = Period::between(self.start, *at).std().as_secs();
            writeln!(text, "{}:{:02}:{:02}  {node:width$}  {what}", seconds / 3600, seconds / 60 % 60, seconds % 60)
                .ok();
        }

        let records = || sim.store.records.iter().filter(|(_, spec, _)| spec.action == Action::Reboot);
        let failed = records().filter(|(.., status)| status.phase == Phase::Failed).count();
        let lost = self.out.values().fold(self.lost, |sum, since| sum + Period::between(*since, sim.now).std());
        let out = self.out.keys().map(NodeName::as_str).collect::<Vec<_>>().join(", ");
        let mut totals = vec![("Restarts", self.restarts.to_string()), ("Reboots", self.reboots.to_string())];
        for (step, name) in Step::BEYOND_REBOOT.into_iter().zip(["Power cycles", "Resets", "Replacements"]) {
            if sim.policy.all_pools().any(|pool| pool.allows(step)) {
                totals.push((name, self.later_steps.iter().filter(|taken| **taken == step).count().to_string()));
            }
        }
        totals.extend([
            ("Failed reboot repairs", failed.to_string()),
            ("Node-minutes lost", format!("{:.0}", lost.as_secs_f64() / 60.0)),
            ("Still out of service", if out.is_empty() { "none".into() } else { out }),
        ]);
        writeln!(text, "\nAfter {}:", Period::between(self.start, sim.now)).ok();
        totals.iter().for_each(|(name, total)| text += &format!("  {name:22} {total}\n"));
        text
    }
}
