//! The controller's policy file.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::rebooter::Rebooter;

pub struct Policy {
    pub path: PathBuf,
    settings: Value,
}

impl Policy {
    /// Writes a policy that reboots through `rebooter` within seconds, with `changes` on top.
    pub fn new(dir: &Path, rebooter: &Rebooter, changes: Value) -> Self {
        let token_file = dir.join("reboot-token");
        fs::write(&token_file, format!("{}\n", rebooter.token)).unwrap();
        let mut policy = Self {
            path: dir.join("policy.yaml"),
            settings: json!({
                "startupGrace": "0s",
                "faults": {
                    "KubeletProblem": {"restartAfter": "1s", "rebootAfter": "2s"},
                    "ReadonlyFilesystemProblem": {"rebootAfter": "1s"},
                },
                "reboot": {
                    "enabled": true,
                    "methods": ["webhook"],
                    "webhook": {"url": rebooter.url, "tokenFile": token_file},
                },
                "verify": {"stableFor": "1s", "quietFor": "1s"},
            }),
        };
        policy.change(changes);
        policy
    }

    /// Merges `changes` into the last settings and rewrites the file.
    pub fn change(&mut self, changes: Value) {
        merge(&mut self.settings, changes);
        self.write(&serde_saphyr::to_string(&self.settings).unwrap());
    }

    /// Replaces the file in one step, as the kubelet does with a ConfigMap.
    pub fn write(&self, yaml: &str) {
        let draft = self.path.with_extension("new");
        fs::write(&draft, yaml).unwrap();
        fs::rename(draft, &self.path).unwrap();
    }
}

fn merge(base: &mut Value, changes: Value) {
    match (base, changes) {
        (Value::Object(base), Value::Object(changes)) => {
            for (key, change) in changes {
                merge(base.entry(key).or_insert(Value::Null), change);
            }
        }
        (base, change) => *base = change,
    }
}
