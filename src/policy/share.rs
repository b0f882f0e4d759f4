//! A part of a pool, written as a number of nodes or as a percentage.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum Share {
    Nodes(usize),
    Percent(f64),
}

impl Share {
    /// A percentage is rounded down, and is always at least one node.
    pub fn of(self, pool_size: usize) -> usize {
        match self {
            Self::Nodes(nodes) => nodes,
            Self::Percent(percent) => ((pool_size as f64 * percent / 100.0) as usize).max(1),
        }
    }
}

impl TryFrom<Value> for Share {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
        let share = match text.strip_suffix('%') {
            Some(number) => number.trim().parse().ok().filter(|it| *it > 0.0 && *it <= 100.0).map(Self::Percent),
            None => text.parse().ok().filter(|nodes| *nodes > 0).map(Self::Nodes),
        };
        share.ok_or_else(|| format!("cannot use `{text}`; write 1 or more nodes, or a part of the pool such as `10%`"))
    }
}

impl From<Share> for Value {
    fn from(share: Share) -> Self {
        match share {
            Share::Nodes(nodes) => nodes.into(),
            Share::Percent(_) => share.to_string().into(),
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes(nodes) => write!(f, "{nodes}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl JsonSchema for Share {
    fn schema_name() -> Cow<'static, str> {
        "Share".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["integer", "string"]})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_percentage_rounds_down_to_at_least_one_node() {
        for (written, pool_size, nodes) in
            [(json!(3), 2, 3), (json!("2"), 9, 2), (json!("10%"), 9, 1), (json!("10 %"), 29, 2), (json!("100%"), 7, 7)]
        {
            assert_eq!(Share::try_from(written.clone()).unwrap().of(pool_size), nodes, "{written}");
        }
        for written in [json!(0), json!(-1), json!(0.1), json!("0%"), json!("101%"), json!("NaN%"), json!("all")] {
            assert!(Share::try_from(written.clone()).is_err(), "{written}");
        }
    }
}
