//! The scenario file of `nodemend simulate`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Sim;
use super::hooks::Behaviour;
use super::machine::{Cure, Machine, RequiredFile};
use super::timeline::Timeline;
use crate::api::RepairRequestSpec;
use crate::model::time::Period;
use crate::model::{FaultName, Node, Pod, Step};
use crate::policy::Policy;
use crate::policy::yaml::{Document, Mistake, nearest, typed};

const VERSION: u32 = 1;
const MAX_NODES: usize = 1000;
const LONGEST: Period = Period::minutes(7 * 24 * 60);

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Scenario {
    version: u32,
    start: Timestamp,
    duration: Period,
    pools: BTreeMap<String, Pool>,
    faults: Vec<Trouble>,
    requests: Vec<Request>,
    reboot_required: Vec<Patch>,
    hooks: BTreeMap<String, Behaviour>,
    /// An operator approves each later step this long after it begins to wait.
    approve_after: Option<Period>,
}

impl Default for Scenario {
    fn default() -> Self {
        // A Monday, at 09:00 UTC.
        let start = Timestamp::constant(1_799_053_200, 0);
        Self {
            version: 0,
            start,
            duration: Period::minutes(240),
            pools: BTreeMap::new(),
            faults: Vec::new(),
            requests: Vec::new(),
            reboot_required: Vec::new(),
            hooks: BTreeMap::new(),
            approve_after: None,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Pool {
    nodes: usize,
    agent: bool,
}

impl Default for Pool {
    fn default() -> Self {
        Self { nodes: 0, agent: true }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Trouble {
    at: Period,
    nodes: Vec<String>,
    fault: String,
    cured_by: Cure,
    lasts: Option<Period>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Request {
    at: Period,
    nodes: Vec<String>,
    action: Step,
    now: bool,
}

/// The file of `reboot.whenRequired` appears.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Patch {
    at: Period,
    nodes: Vec<String>,
}

impl Scenario {
    pub fn load(path: &Path, policy: &Policy) -> anyhow::Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read the scenario {}", path.display()))?;
        Self::parse(&bytes, policy).map_err(|error| anyhow!("{}: {error}", path.display()))
    }

    fn parse(bytes: &[u8], policy: &Policy) -> Result<Self, String> {
        let document = Document::parse(bytes)?;
        let value = document.value();
        // A later version may have other keys, so its number is the thing to complain of.
        let read = match value.get("version").and_then(|version| version.as_u64()) {
            Some(version) if version == u64::from(VERSION) => typed::<Self>(&value),
            _ => Err(Mistake::at(&["version"], format!("this release reads `version: {VERSION}`"))),
        };
        read.and_then(|read| read.check(policy).map(|()| read)).map_err(|mistake| document.locate(&mistake))
    }

    /// Each node with its pool.
    fn nodes(&self) -> impl Iterator<Item = (String, &str)> {
        let of_pool = |(name, pool): (&'_ String, &Pool)| {
            (1..=pool.nodes).map(|index| format!("{name}-{index}")).collect::<Vec<_>>()
        };
        self.pools.iter().flat_map(move |entry| of_pool(entry).into_iter().map(move |node| (node, entry.0.as_str())))
    }

    fn named(&self, node_or_pool: &str) -> Vec<(String, &str)> {
        self.nodes().filter(|(node, pool)| node == node_or_pool || *pool == node_or_pool).collect()
    }

    fn check(&self, policy: &Policy) -> Result<(), Mistake> {
        if let Some((name, _)) = self.pools.iter().find(|(_, pool)| pool.nodes == 0) {
            return Err(Mistake::at(&["pools", name], "has no nodes; write `nodes: 3`"));
        }
        if !(1..=MAX_NODES).contains(&self.pools.values().fold(0, |sum, pool| pool.nodes.saturating_add(sum))) {
            return Err(Mistake::at(
                &["pools"],
                format!("write 1 to {MAX_NODES} nodes in all, like `web: {{nodes: 3}}`"),
            ));
        }
        if self.duration > LONGEST {
            return Err(Mistake::at(&["duration"], "is over a week; write a shorter one"));
        }
        for (index, request) in self.requests.iter().enumerate() {
            self.check_entry("requests", index, request.at, &request.nodes)?;
        }
        for (index, patch) in self.reboot_required.iter().enumerate() {
            self.check_entry("rebootRequired", index, patch.at, &patch.nodes)?;
        }
        let is_hook =
            |name: &String| policy.all_pools().flat_map(|pool| pool.hooks.all()).any(|(_, it)| it.name == *name);
        if let Some(name) = self.hooks.keys().find(|name| !is_hook(name)) {
            return Err(Mistake::at(&["hooks", name], "is no hook of the policy; correct its name, or remove it"));
        }
        for (index, trouble) in self.faults.iter().enumerate() {
            let mistake = |key, message: String| Err(Mistake::at(&["faults", &index.to_string(), key], message));
            self.check_entry("faults", index, trouble.at, &trouble.nodes)?;
            for (_, pool) in trouble.nodes.iter().filter_map(|name| self.named(name).pop()) {
                let faults = &policy.pool(pool).faults;
                if policy.pool(pool).fault_called(&trouble.fault).is_none() {
                    let names = || faults.keys().map(FaultName::as_str);
                    let fix = nearest(&trouble.fault, names()).map(|meant| format!("did you mean `{meant}`?"));
                    let fix = fix.unwrap_or_else(|| format!("use one of {}", names().collect::<Vec<_>>().join(", ")));
                    return mistake("fault", format!("the policy has no fault `{}`; {fix}", trouble.fault));
                }
            }
        }
        Ok(())
    }

    fn check_entry(&self, list: &str, index: usize, at: Period, nodes: &[String]) -> Result<(), Mistake> {
        let mistake = |key, message: String| Err(Mistake::at(&[list, &index.to_string(), key], message));
        if at >= self.duration {
            return mistake("at", format!("is after the scenario's end; raise `duration` above {at}"));
        }
        if nodes.is_empty() {
            return mistake("nodes", "is empty; list nodes or pools, like [web-1]".into());
        }
        match nodes.iter().find(|name| self.named(name).is_empty()) {
            Some(name) => {
                mistake("nodes", format!("`{name}` is no pool or node; a pool's nodes are POOL-1, POOL-2 and so on"))
            }
            None => Ok(()),
        }
    }

    fn schedule_requests(&self, sim: &mut Sim) {
        let all =
            |names: &[String]| Vec::from_iter(names.iter().flat_map(|name| self.named(name)).map(|(node, _)| node));
        for (index, Request { at, nodes, action, now }) in self.requests.iter().enumerate() {
            let spec =
                RepairRequestSpec { action: action.to_string(), nodes: all(nodes), now: *now, ..Default::default() };
            sim.at(self.start + *at, move |sim| {
                sim.store.create_request(&format!("request-{}", index + 1), spec, sim.now)
            });
        }
        for patch in &self.reboot_required {
            for node in all(&patch.nodes) {
                let file = Some(RequiredFile { survives_reboots: false });
                sim.later_on(&node.into(), self.start + patch.at, move |sim, node| sim.set_required_file(node, file));
            }
        }
    }

    /// The timeline and the totals.
    pub fn run(&self, policy: Policy) -> String {
        let mut sim = Sim::new(policy, self.start);
        let app = Pod { namespace: "default".into(), name: "app".into(), grace: Period::seconds(30), ..Pod::default() };
        for (name, pool) in self.nodes() {
            let machine =
                Machine { has_agent: self.pools[pool].agent, workload: vec![app.clone()], ..Machine::default() };
            sim.join(&name.into(), Node { pool: pool.into(), ..Node::default() }, machine);
        }
        sim.hooks.behaviours = self.hooks.iter().map(|(name, behaviour)| (name.clone(), vec![*behaviour])).collect();
        sim.start_replica(0);
        self.schedule_requests(&mut sim);
        for trouble in &self.faults {
            for (node, pool) in trouble.nodes.iter().flat_map(|name| self.named(name)) {
                let fault = sim
                    .policy
                    .pool(pool)
                    .fault_called(&trouble.fault)
                    .map(|(name, _)| name.clone())
                    .unwrap_or_default();
                let (cure, lasts) = (trouble.cured_by, trouble.lasts);
                sim.later_on(&node.into(), self.start + trouble.at, move |sim, node| {
                    sim.break_down(node, &fault, cure, lasts)
                });
            }
        }
        if let Some(after) = self.approve_after {
            sim.keep_approving(after);
        }
        let mut timeline = Timeline::new(self.start);
        sim.run(self.start + self.duration, &mut |sim, seen| timeline.note(sim, seen));
        timeline.finish(&sim)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_named_with_its_line_and_its_fix() {
        let head = "version: 1\npools: {web: {nodes: 2}}\nfaults:\n";
        for (scenario, want) in [
            (String::new(), "line 1: version: this release reads `version: 1`"),
            ("version: 2\nracks: {}".into(), "line 1: version: this release reads"),
            ("version: 1".into(), "line 1: pools: write 1 to 1000 nodes"),
            ("version: 1\npools: {web: {nodes: 1001}}".into(), "line 2: pools: write 1 to 1000 nodes"),
            ("version: 1\npools: {web: {agent: true}}".into(), "line 2: pools.web: has no nodes"),
            (format!("{head}duration: 8d"), "line 4: duration: is over a week"),
            (format!("{head}requests: [{{nodes: [db]}}]"), "line 4: requests.0.nodes: `db` is no pool or node"),
            (format!("{head}rebootRequired: [{{at: 5h}}]"), "line 4: rebootRequired.0.at: is after the scenario's end"),
            (format!("{head}hooks: {{burn-in: {{fails: true}}}}"), "line 4: hooks.burn-in: is no hook of the policy"),
            (format!("{head}- {{fault: CRIProblem}}"), "line 4: faults.0.nodes: is empty"),
            (
                format!("{head}- {{nodes: [web-3], fault: CRIProblem}}"),
                "line 4: faults.0.nodes: `web-3` is no pool or node",
            ),
            (format!("{head}- {{nodes: [web], fault: KubletProblem}}"), "did you mean `KubeletProblem`?"),
            (
                format!("{head}- {{nodes: [web], fault: CRIProblem, at: 4h}}"),
                "faults.0.at: is after the scenario's end",
            ),
            (format!("{head}- {{nodes: [web], fault: CRIProblem, curedBy: rebot}}"), "did you mean `reboot`?"),
        ] {
            let error = Scenario::parse(scenario.as_bytes(), &Policy::built_in()).err().expect(&scenario);
            assert!(error.contains(want), "{error}");
        }
    }
}
