//! From a file to a policy: built-in faults and pool overrides are merged in, and edits are noticed.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::agent::agents_part;
use super::yaml::{Document, Mistake, typed};
use super::{ConditionStatus, FaultCondition, FaultPolicy, Policy, check, strings};
use crate::model::fault::{BUILT_IN, PLEG, UNREACHABLE};
use crate::model::time::Threshold;

const OVERRIDABLE: [&str; 12] = [
    "dryRun",
    "startupGrace",
    "faults",
    "restart",
    "reboot",
    "powerCycle",
    "reset",
    "replace",
    "providers",
    "drain",
    "verify",
    "hooks",
];
const OVERRIDABLE_LIMITS: [&str; 4] =
    ["concurrentPerPool", "cordonedPerPool", "failuresPerPoolPerDay", "rebuildsPerPoolPerDay"];

impl Policy {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let document = Document::parse(bytes)?;
        resolve(document.value()).map_err(|mistake| document.locate(&mistake))
    }

    /// What an empty file gives.
    pub fn built_in() -> Self {
        Self::parse(b"").expect("the defaults are valid")
    }

    pub fn load(path: &Path) -> anyhow::Result<Self> {
        Watched::open(path).map(|(_, policy)| policy)
    }
}

pub(super) fn resolve(file: Value) -> Result<Policy, Mistake> {
    let mut top = json!({"faults": {}});
    for fault in BUILT_IN {
        top["faults"][fault.name] = json!(FaultPolicy {
            enabled: fault.enabled,
            restart_after: Threshold(fault.restart_after),
            reboot_after: Threshold(fault.reboot_after),
            units: strings(fault.units),
            containers: strings(fault.containers),
            start_timeout: fault.start_timeout,
            ..special_properties(fault.name)
        });
    }
    merge(&mut top, file);
    // Read once before the overrides are filled in, so that a mistake is blamed on the key that has it.
    typed::<Policy>(&top)?;

    gather_providers(&mut top);
    let mut base = part_of(&top, &OVERRIDABLE);
    base["limits"] = part_of(&top["limits"], &OVERRIDABLE_LIMITS);
    for pool in top.get_mut("pools").and_then(Value::as_object_mut).into_iter().flat_map(|pools| pools.values_mut()) {
        gather_providers(pool);
        let overrides = std::mem::replace(pool, base.clone());
        merge(pool, overrides);
    }
    let mut policy = Policy { base: typed(&base)?, ..typed(&top)? };
    let patterns = policy.pools.keys().filter(|name| name.contains(['*', '?']));
    policy.pool_patterns = patterns.map(|name| (WildMatch::new(name), name.clone())).collect();
    policy.pool_patterns.sort_by_key(|(_, name)| std::cmp::Reverse(name.len()));
    check::policy(&policy)?;
    Ok(policy)
}

/// A cloud's settings may stand under `reboot` too. From here on, only those under `providers` are read.
fn gather_providers(section: &mut Value) {
    for cloud in ["huawei", "aws"] {
        if let Some(mut settings) = section.pointer(&format!("/reboot/{cloud}")).filter(|it| it.is_object()).cloned() {
            merge(&mut settings, section["providers"][cloud].take());
            section["providers"][cloud] = settings;
        }
    }
}

fn part_of(section: &Value, keys: &[&str]) -> Value {
    keys.iter().filter_map(|key| Some((*key, section.get(key)?.clone()))).collect()
}

/// What sets two of the built-in faults apart. Any fault can be given these.
fn special_properties(fault: &str) -> FaultPolicy {
    let ready = |status| FaultCondition { r#type: "Ready".into(), status, ..FaultCondition::default() };
    match fault {
        // The kubelet takes three minutes to admit this fault, and gives no other sign of it than its message.
        PLEG => {
            let message_contains = "PLEG is not healthy".into();
            let condition = FaultCondition { message_contains, witness_only: true, ..ready(ConditionStatus::False) };
            FaultPolicy { conditions: vec![condition], slow_to_show: true, ..FaultPolicy::default() }
        }
        UNREACHABLE => FaultPolicy {
            conditions: vec![ready(ConditionStatus::Unknown)],
            unreachable: true,
            ..FaultPolicy::default()
        },
        _ => FaultPolicy::default(),
    }
}

/// Maps merge key by key; a list or a single value replaces what was there.
fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (_, Value::Null) => {}
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, over) => *base = over,
    }
}

fn hide_urls(value: &mut Value) {
    match value {
        Value::String(text) if text.contains("://") => *text = "http://hidden.invalid".into(),
        Value::Array(items) => items.iter_mut().for_each(hide_urls),
        Value::Object(entries) => entries.values_mut().for_each(hide_urls),
        _ => {}
    }
}

/// A policy file that may be edited. Content is compared, since a mounted ConfigMap changes by swapping a link.
pub struct Watched<T = Policy> {
    path: PathBuf,
    parse: fn(&[u8]) -> Result<T, String>,
    loaded: Option<Vec<u8>>,
    last_read: Option<Vec<u8>>,
}

impl Watched {
    pub fn open(path: &Path) -> anyhow::Result<(Self, Policy)> {
        Self::open_with(path, Policy::parse)
    }

    /// The loaded file as JSON that others may read. A URL may hold a secret.
    pub fn outline(&self) -> String {
        let mut outline = self.content();
        hide_urls(&mut outline);
        outline.to_string()
    }

    /// What agents need of the loaded file, as JSON.
    pub fn agents_part(&self) -> String {
        agents_part(&self.content()).to_string()
    }

    fn content(&self) -> Value {
        let document = self.loaded.as_deref().and_then(|bytes| Document::parse(bytes).ok());
        document.map(|document| document.value()).unwrap_or_default()
    }
}

impl<T> Watched<T> {
    pub fn open_with(path: &Path, parse: fn(&[u8]) -> Result<T, String>) -> anyhow::Result<(Self, T)> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read the policy file {}", path.display()))?;
        let watched = Self { path: path.into(), parse, loaded: Some(bytes.clone()), last_read: Some(bytes) };
        let policy = watched.parse()?;
        Ok((watched, policy))
    }

    /// The result of an edit, once two calls in a row have read the same content. A half-written file is often valid,
    /// and may lack the very keys that hold nodemend back.
    pub fn edited(&mut self) -> Option<anyhow::Result<T>> {
        let read = std::fs::read(&self.path).ok();
        let settled = read == self.last_read;
        self.last_read = read;
        (settled && self.last_read != self.loaded).then(|| {
            self.loaded = self.last_read.clone();
            self.parse()
        })
    }

    fn parse(&self) -> anyhow::Result<T> {
        let bytes = self.loaded.as_deref().ok_or("the file cannot be read".to_owned());
        bytes.and_then(self.parse).map_err(|error| anyhow!("{}: {error}", self.path.display()))
    }
}
