//! The marks: what a repair puts on a Node, and takes off again.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::RepairId;

/// On a node under a reboot repair.
pub const TAINT: &str = "nodemend.io/repairing";
/// Makes Kubernetes give up a node's pods and volumes at once. Others set it too, so nodemend's has a value of its own.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
const FENCE_VALUE: &str = "nodemend";
/// The values of the state label.
pub const REPAIRING: &str = "repairing";
pub const FAILED: &str = "failed";
pub const DRAINED: &str = "drained";

/// The parts of a Node that a repair changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// Which of these the Node has, whoever put them there.
    pub holds: BTreeSet<Hold>,
    /// The value of each hold's annotation that is there and is not "true".
    pub other_values: BTreeMap<Hold, String>,
    pub added: Additions,
    /// Everyone's taints, since the list can only be written whole.
    pub taints: Vec<Taint>,
    pub state: Option<String>,
    /// The repair that owns the marks.
    pub repair: Option<RepairId>,
    /// The cordon is nodemend's, for a fault that has no repair yet. A repair's marks take its place.
    pub early_cordon: bool,
}

impl Marks {
    pub fn has_taint(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == TAINT)
    }

    pub fn has_fence(&self) -> bool {
        self.taints.iter().any(Taint::is_fence)
    }

    /// Adds or removes nodemend's own `out-of-service` taint. A Node cannot have two, so someone else's serves as well.
    pub fn set_fence(&mut self, is_wanted: bool) {
        if !is_wanted {
            self.taints.retain(|taint| !taint.is_fence());
        } else if self.taints.iter().all(|taint| taint.key != OUT_OF_SERVICE) {
            let (key, value, effect) = (OUT_OF_SERVICE.into(), Some(FENCE_VALUE.into()), "NoExecute".into());
            self.taints.push(Taint { key, value, effect, time_added: None });
        }
    }

    pub fn is_cordoned(&self) -> bool {
        self.holds.contains(&Hold::Cordon)
    }

    /// Whether the node is cordoned early or left drained.
    pub fn is_out_of_service(&self) -> bool {
        self.early_cordon || self.state.as_deref() == Some(DRAINED)
    }

    /// Any one of nodemend's own marks is enough, because another tool may have removed the others.
    pub fn any_is_ours(&self) -> bool {
        self.repair.is_some() || self.state.is_some() || self.has_taint() || self.has_fence()
    }

    /// What was added, as far as the Node alone can tell. If it has lost its annotations, the cordon is taken to be ours.
    pub fn presumed_additions(&self) -> Additions {
        if self.added.is_empty() && self.repair.is_none() && self.any_is_ours() {
            return Additions([(Hold::Cordon, None)].into());
        }
        self.added.clone()
    }
}

/// Something that a repair needs on its node, and that others may set too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Hold {
    Cordon,
    ClusterAutoscaler,
    Karpenter,
}

/// The holds that a repair has added, each with the value that its annotation had before, if it had one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Additions(pub BTreeMap<Hold, Option<String>>);

impl Additions {
    pub fn parse(text: &str) -> Self {
        let mut added = BTreeMap::new();
        for item in text.split(',') {
            let (name, before) = item.split_once('=').map_or((item, None), |(name, value)| (name, Some(value)));
            if let Ok(hold) = name.parse() {
                added.insert(hold, before.map(|value| percent_decode_str(value).decode_utf8_lossy().into_owned()));
            }
        }
        Self(added)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_cordon(&self) -> bool {
        self.0.contains_key(&Hold::Cordon)
    }
}

/// A value is an item of its own, as in `karpenter,karpenter=false`, because the first release reads only bare names.
impl fmt::Display for Additions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let item = |(hold, before): (&Hold, &Option<String>)| match before {
            Some(value) => format!("{hold},{hold}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)),
            None => hold.to_string(),
        };
        f.write_str(&self.0.iter().map(item).collect::<Vec<_>>().join(","))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Timestamp>,
}

impl Taint {
    pub fn is_fence(&self) -> bool {
        self.key == OUT_OF_SERVICE && self.value.as_deref() == Some(FENCE_VALUE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn additions_keep_any_earlier_value_and_skip_names_from_a_later_release() {
        let added = Additions([(Hold::Cordon, None), (Hold::Karpenter, Some("no, a=b".into()))].into());
        assert_eq!(added.to_string(), "cordon,karpenter,karpenter=no%2C%20a%3Db");
        assert_eq!(Additions::parse(&format!("{added},later")), added);
    }
}
