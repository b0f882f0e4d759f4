//! Identifiers: checking those from outside, and making digests and object names.

use std::hash::{DefaultHasher, Hash, Hasher};

use sha2::{Digest, Sha256};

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

/// Unlike [`digest`], this may differ from one build to the next.
pub fn quick_hash<T: Hash>(value: T) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A valid object name that reads like `stem` and is made unique by `parts`.
pub fn object_name<'a>(stem: &str, parts: impl IntoIterator<Item = &'a str>) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let stem: String = stem.chars().map(plain).take(52).collect();
    format!("{}-{}", stem.trim_end_matches('-'), &digest(parts)[..10]).trim_start_matches('-').to_owned()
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
    fn object_names_are_valid_and_never_change() {
        assert_eq!(object_name("GPU_Pool", ["a"]), "gpu-pool-ffe9aaeaa2");
        assert_eq!(object_name("池", ["a"]), "ffe9aaeaa2");
        assert_eq!(object_name(&"x".repeat(300), ["a"]).len(), 63);
    }
}
