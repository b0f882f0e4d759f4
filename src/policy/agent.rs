//! The part of the policy that an agent reads.
//!
//! An agent can outlive an upgrade, so it ignores keys that it does not know. Every node can read this part, so it
//! holds no address of a webhook, a cloud or an Alertmanager.

use serde_json::{Map, Value};

use super::Policy;
use super::load::resolve;
use super::yaml::{Document, Kind, Mistake, is_respelling, typed};

const KEYS: [&str; 11] = [
    "dryRun",
    "startupGrace",
    "poolLabels",
    "unsupportedNodes",
    "otherControllerSigns",
    "faults",
    "probes",
    "restart",
    "reboot",
    "limits",
    "pools",
];
const REBOOT_KEYS: [&str; 3] = ["enabled", "methodTimeout", "whenRequired"];
const LIMITS_KEYS: [&str; 1] = ["cordonedNodes"];

pub struct AgentPolicy {
    /// Every key that an agent does not read has its default.
    pub policy: Policy,
    /// The same, as it was written.
    pub json: String,
    /// The keys that this version does not know.
    pub ignored: Vec<String>,
}

impl AgentPolicy {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let document = Document::parse(bytes)?;
        let (mut whole, mut ignored) = (document.value(), Vec::new());
        // This only finds keys to warn of. A mistake outside the agent's part is for the controller to report.
        without_unknown_keys(&mut whole, &mut ignored, typed::<Policy>).ok();
        let mut part = agents_part(&whole);
        let policy = without_unknown_keys(&mut part, &mut ignored, |part| resolve(part.clone()));
        Ok(Self { policy: policy.map_err(|mistake| document.locate(&mistake))?, json: part.to_string(), ignored })
    }
}

/// Removes each key that `read` does not know from `value`, and adds it to `removed`.
fn without_unknown_keys(
    value: &mut Value,
    removed: &mut Vec<String>,
    read: impl Fn(&Value) -> Result<Policy, Mistake>,
) -> Result<Policy, Mistake> {
    loop {
        match read(value) {
            Err(mistake) if mistake.kind == Kind::UnknownKey && remove(value, &mistake.path).is_some() => {
                removed.push(mistake.path.join("."));
            }
            result => return result,
        }
    }
}

fn remove(value: &mut Value, path: &[String]) -> Option<Value> {
    match path {
        [] => None,
        [key] => value.as_object_mut()?.remove(key),
        [index, rest @ ..] if value.is_array() => remove(value.get_mut(index.parse::<usize>().ok()?)?, rest),
        [key, rest @ ..] => remove(value.get_mut(key)?, rest),
    }
}

/// Of a policy file, or of one pool's overrides.
pub fn agents_part(file: &Value) -> Value {
    let mut part = only(file, &KEYS);
    for (section, keys) in [("reboot", &REBOOT_KEYS[..]), ("limits", &LIMITS_KEYS)] {
        if let Some(section) = part.get_mut(section) {
            *section = only(section, keys);
        }
    }
    // A later release has more steps, and an agent must not refuse its policy because of one.
    if let Some(Value::Object(faults)) = part.get_mut("faults") {
        faults.values_mut().filter_map(Value::as_object_mut).for_each(|fault| drop(fault.remove("steps")));
    }
    if let Some(Value::Object(pools)) = part.get_mut("pools") {
        for pool in pools.values_mut() {
            *pool = agents_part(pool);
            // None of the limits that a pool may set concerns an agent.
            pool.as_object_mut().into_iter().for_each(|pool| drop(pool.remove("limits")));
        }
    }
    part
}

/// What is no section, and a key such as `dryrun`, are kept so that they are reported as the mistakes that they are.
fn only(section: &Value, keys: &[&str]) -> Value {
    match section {
        Value::Null => Map::new().into(),
        Value::Object(entries) => {
            let wanted = entries.iter().filter(|(key, _)| keys.iter().any(|known| is_respelling(key, known)));
            wanted.map(|(key, value)| (key, value.clone())).collect()
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_and_values_of_a_later_version_are_ignored_and_the_rest_is_obeyed() {
        let later = "
            providers: {redfish: {}}
            reboot: {enabled: true, methods: [redfish]}
            faults: {KubeletProblem: {restartAfter: 7s, steps: [reset], weight: 2}}
            pools: {gpu: {dryRun: true, replace: {enabled: true}, restart: {jitter: 1s}}}";
        let AgentPolicy { policy, ignored, .. } = AgentPolicy::parse(later.as_bytes()).unwrap();
        assert!(policy.base.reboot.enabled && policy.pool("gpu").dry_run);
        assert_eq!(policy.pool("gpu").faults["KubeletProblem"].restart_after.to_string(), "7s");
        let keys = ["faults.KubeletProblem.weight", "pools.gpu.restart.jitter"];
        assert_eq!(ignored, keys);
        assert_eq!(AgentPolicy::parse(b"notices: {}").unwrap().ignored, ["notices"]);
    }

    #[test]
    fn a_misspelt_key_or_a_bad_value_that_the_agent_needs_is_refused() {
        for (policy, error) in [
            ("dryrun: true", "line 1: dryrun: unknown key; did you mean `dryRun`?"),
            ("pools: {a: {dry_run: true}}", "line 1: pools.a.dry_run: unknown key; did you mean `dryRun`?"),
            ("restart: {Enabled: false}", "line 1: restart.Enabled: unknown key; did you mean `enabled`?"),
            ("reboot: [true]", "line 1: reboot: cannot use a list"),
            ("probes: {failures: 1}", "line 1: probes.failures: one failed probe is never a fault"),
        ] {
            let got = AgentPolicy::parse(policy.as_bytes()).err().unwrap_or_default();
            assert!(got.starts_with(error), "{policy}: {got}");
        }
    }

    #[test]
    fn the_agents_part_has_no_address_but_those_of_its_probes() {
        let reboot = json!({"enabled": true, "methods": ["webhook"], "webhook": {"url": "https://bmc.test/?key=k"}});
        let faults = json!({"CNIProblem": {"endpoints": ["http://127.0.0.1:1/"]}});
        let alerts = json!({"alertmanagers": [{"url": "https://am.test"}]});
        let file = json!({"alerts": alerts, "faults": faults, "reboot": reboot, "pools": {"a": {"reboot": reboot}}});
        let reboot = json!({"enabled": true});
        assert_eq!(agents_part(&file), json!({"faults": faults, "reboot": reboot, "pools": {"a": {"reboot": reboot}}}));
        assert_eq!(agents_part(&Value::Null), json!({}));
    }
}
