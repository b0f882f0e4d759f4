//! Reads a policy for its author: from a file of its own or from Helm values, with warnings of what may not be meant.

use super::Policy;
use super::load::resolve;
use super::yaml::{Document, Mistake};

/// The key of the chart's values that holds the policy.
const IN_VALUES: &str = "policy";

pub struct Review {
    pub policy: Policy,
    pub warnings: Vec<String>,
}

impl Review {
    pub fn of_policy(bytes: &[u8]) -> Result<Self, String> {
        let file = Document::parse(bytes)?;
        Self::of_section(&file, &file, &[])
    }

    pub fn of_values(bytes: &[u8]) -> Result<Self, String> {
        let file = Document::parse(bytes)?;
        // A policy file, or the values of a parent chart, would otherwise pass with nothing checked.
        let advice = "it has no `policy` key at its top; if the defaults are meant, write `policy: {}`";
        Self::of_section(&file, file.get(IN_VALUES).ok_or(advice)?, &[IN_VALUES])
    }

    /// `section` is at `path` in `file`.
    fn of_section(file: &Document, section: &Document, path: &[&str]) -> Result<Self, String> {
        let locate =
            |mistake: Mistake| file.locate(&Mistake { path: [super::strings(path), mistake.path].concat(), ..mistake });
        let policy = resolve(section.value()).map_err(locate)?;
        let under_a_pool = section.empty_keys().into_iter().filter(|keys| keys.len() > 1 && keys[0] == "pools");
        let inherits = "it has no value, so the pool takes the cluster's; give it one, or remove it";
        Ok(Self { policy, warnings: under_a_pool.map(|keys| locate(Mistake::at(&keys, inherits))).collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_in_helm_values_is_named_by_its_line_in_that_file() {
        let values = b"image: {registry: example}\npolicy:\n  reboot:\n    enabld: true\n";
        let error = Review::of_values(values).err().unwrap();
        assert_eq!(error, "line 4: policy.reboot.enabld: unknown key; did you mean `enabled`?");
    }

    #[test]
    fn values_with_no_policy_are_not_called_valid() {
        assert!(Review::of_values(b"reboot: {enabled: true}").is_err_and(|error| error.contains("no `policy` key")));
        assert!(Review::of_values(b"policy:\n").is_ok() && Review::of_values(b"policy: {}").is_ok());
    }

    #[test]
    fn an_empty_value_under_a_pool_is_warned_of() {
        let text = "reboot:\n  enabled: true\n  cooldown:\npools:\n  db:\n    reboot:\n      enabled:\n  web:\n";
        let Review { policy, warnings } = Review::of_policy(text.as_bytes()).unwrap();
        assert!(policy.pool("db").reboot.enabled);
        let places = Vec::from_iter(warnings.iter().map(|warning| warning.split(": it has no").next().unwrap()));
        assert_eq!(places, ["line 7: pools.db.reboot.enabled", "line 8: pools.web"]);
    }
}
