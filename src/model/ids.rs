//! Identifiers: checking those from outside, and making digests and object names.

use std::hash::{DefaultHasher, Hash, Hasher};

use sha2::{Digest, Sha256};

/// How many hex digits end the name of an object.
pub const DIGEST_IN_A_NAME: usize = 10;

/// Whether it can stand in a URL's host or path as it is.
pub fn is_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// Whether a node could have this name.
pub fn is_node_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_id)
}

/// Sixteen hex digits that stand for `parts`. Stored objects depend on this staying the same.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part);
        hash.update([0]);
    }
    hex::encode(&hash.finalize()[..8])
}

/// Whether it can stand in PromQL as the name of a label.
pub fn is_label_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Whether Kubernetes takes it as the value of a label.
pub fn is_label_value(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let has_plain_ends = text.starts_with(is_plain) && text.ends_with(is_plain);
    text.len() <= 63 && has_plain_ends && text.chars().all(|c| is_plain(c) || "-_.".contains(c))
}

/// Unlike [`digest`], this may differ from one build to the next.
pub fn quick_hash<T: Hash>(value: T) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A valid object name that reads like `stem` and is made unique by `parts`.
pub fn object_name<'a>(stem: &str, parts: impl IntoIterator<Item = &'a str>) -> String {
    object_prefix(stem) + &digest(parts)[..DIGEST_IN_A_NAME]
}

/// What the name of each object of that stem has before its digest.
pub fn object_prefix(stem: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let stem: String = stem.chars().map(plain).take(52).collect();
    format!("{}-", stem.trim_end_matches('-')).trim_start_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_name_is_at_most_253_bytes_and_cannot_leave_its_path() {
        for name in ["n", "10.0.0.1", "ip-10-0-0-1.ec2.internal", &"x".repeat(253)] {
            assert!(is_node_name(name), "{name}");
        }
        for name in ["", "..", "a.", "a/b", "a?b", "a b", &"x".repeat(254)] {
            assert!(!is_node_name(name), "{name}");
        }
    }

    #[test]
    fn a_label_value_is_short_and_plain() {
        assert!(["a", "ip-10-0-0-1.ec2.internal", "GPU_Pool", &"x".repeat(63)].into_iter().all(is_label_value));
        assert!(!["", "-a", "a.", "a b", "池", &"x".repeat(64)].into_iter().any(is_label_value));
    }

    #[test]
    fn object_names_are_valid_and_never_change() {
        assert_eq!(object_name("GPU_Pool", ["a"]), "gpu-pool-ffe9aaeaa2");
        assert_eq!(object_name("池", ["a"]), "ffe9aaeaa2");
        assert_eq!(object_name(&"x".repeat(300), ["a"]).len(), 63);
    }
}
