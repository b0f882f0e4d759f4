//! What people ask for meanwhile: drains and reboots, their cancellation, and patches that need a reboot.

use serde_json::json;

use crate::api::RepairRequestSpec;
use crate::model::{NodeName, RequestName};
use crate::plan::{Change, Key, commands};
use crate::sim::Sim;
use crate::sim::machine::RequiredFile;

impl Sim {
    pub(super) fn ask(&mut self, node: &NodeName) {
        match self.below(12) {
            0..=5 => self.make_request(node),
            6 | 7 => self.take_request_back(),
            8 => self.cancel_node(node),
            9 => self.set_required_file(node, None),
            _ => {
                let survives_reboots = self.below(3) == 0;
                self.set_required_file(node, Some(RequiredFile { survives_reboots }));
            }
        }
    }

    fn make_request(&mut self, node: &NodeName) {
        let action = self.pick(&["reboot", "reboot", "drain"]).into();
        let mut spec = RepairRequestSpec { action, now: self.below(2) == 0, ..RepairRequestSpec::default() };
        match self.below(5) {
            0 | 1 => spec.nodes = vec![node.to_string()],
            2 | 3 => spec.pool = node[..1].into(),
            _ => spec.selector = json!("pool in (a, b)"),
        }
        // Names are used again, as by a tool that applies one file.
        let name = format!("request-{}", self.below(4));
        if !self.store.snapshot.requests.contains_key(name.as_str()) {
            self.store.create_request(&name, spec, self.now);
        }
    }

    fn take_request_back(&mut self) {
        let names: Vec<RequestName> = self.store.snapshot.requests.keys().cloned().collect();
        if names.is_empty() {
            return;
        }
        let name = self.pick(&names);
        if self.below(2) == 0 {
            self.store.request(&name).cancelled_by = Some("ada".into());
        } else {
            self.store.change(&Key::Request(name), Change::Delete);
        }
    }

    pub(super) fn cancel_node(&mut self, node: &NodeName) {
        if let Ok(write) = commands::cancel(&self.store.snapshot, node, "ada", self.now) {
            self.store.change(&write.key, write.change);
        }
    }
}
