//! Alertmanager's silences as a veto.

use regex_lite::Regex;

use super::case::Case;
use super::{Effect, Stop};
use crate::model::time::Period;
use crate::model::{Reason, Wait};

/// Alertmanager cannot be watched, so it is asked this often while a fault is open.
const ASK_EVERY: Period = Period::seconds(10);

#[derive(Clone, Debug)]
pub struct Silence(pub Vec<Matcher>);

#[derive(Clone, Debug)]
pub struct Matcher {
    pub label: String,
    /// Anchored.
    pub pattern: Regex,
    pub equal: bool,
}

impl Case<'_> {
    pub fn note_silences(&mut self) {
        let (pass, node) = (self.pass, self.name);
        let asking = !pass.policy.alerts.alertmanagers.is_empty();
        let view = pass.snapshot.alertmanager.as_ref();
        if asking && !self.spec.faults.is_empty() && view.is_none_or(|view| pass.due(view.at + ASK_EVERY)) {
            pass.push(Effect::AskAlertmanager);
        }
        for fault in &mut self.spec.faults {
            // A fault that only the agent reports has no alert, so silences are tried on the one that it would have.
            let label = |name: &str| match name {
                "fault" | "alertname" => fault.name.as_str(),
                "nodemend" => "fault",
                _ if name != "instance" && pass.policy.alerts.node_labels.iter().any(|label| label == name) => node,
                _ => "",
            };
            let covers = |Silence(all): &Silence| all.iter().all(|m| m.pattern.is_match(label(&m.label)) == m.equal);
            fault.silenced = match view {
                _ if !asking => false,
                Some(view) if view.error.is_none() => {
                    view.silenced.contains(&(node.into(), fault.name.clone())) || view.silences.iter().any(covers)
                }
                _ => fault.silenced,
            };
        }
    }

    /// A reboot goes ahead only when it is known that no silence covers any of the node's faults.
    pub fn not_silenced(&self) -> Result<(), Stop> {
        if self.pass.policy.alerts.alertmanagers.is_empty() {
            return Ok(());
        }
        let recent =
            self.pass.snapshot.alertmanager.as_ref().filter(|view| self.pass.now < view.at + ASK_EVERY + ASK_EVERY);
        if let Some(error) = &recent.ok_or(Stop::Busy)?.error {
            let message = format!("silences cannot be checked, as none of alerts.alertmanagers answers: {error}");
            return Err(Wait::new(Reason::Silenced, message).into());
        }
        Ok(self
            .spec
            .faults
            .iter()
            .filter(|fault| fault.silenced)
            .try_for_each(|fault| super::gates::held_by_hand(self.name, fault))?)
    }
}
