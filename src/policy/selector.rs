//! Label selectors, written as for `kubectl -l`, as a map of labels, or with `matchLabels` and `matchExpressions`.

use std::borrow::Cow;
use std::sync::LazyLock;

use kube::core::{Expression, SelectorExt};
use regex::{Captures, Regex};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::Labels;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct Selector {
    text: String,
    terms: kube::core::Selector,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.terms.matches(labels)
    }
}

/// One term of a selector, with the comma after it. Labels are ASCII, so `(?-u)` keeps `\w` from matching other letters.
static TERM: LazyLock<Regex> = LazyLock::new(|| {
    let equality = r"(?<op>==?|!=)\s*(?<value>[\w.-]*)";
    let set = r"\b(?<set>in|notin)\s*\((?<values>[\w.,\s-]+)\)";
    Regex::new(&format!(r"(?-u)^\s*(?:!\s*(?<absent>[\w./-]+)|(?<key>[\w./-]+)\s*(?:{equality}|{set})?)\s*(?:,|$)"))
        .expect("the pattern is fixed")
});

/// Converts a match of `TERM`. A comparison with one value is the same as one with a set of that value alone.
fn to_expression(term: &Captures) -> Expression {
    let part = |name| term.name(name).map(|part| part.as_str());
    if let Some(key) = part("absent") {
        return Expression::DoesNotExist(key.into());
    }
    let key = term["key"].to_owned();
    let Some(values) = part("value").or(part("values")) else { return Expression::Exists(key) };
    let values = values.split(',').map(|value| value.trim().to_owned()).collect();
    match part("op").or(part("set")) {
        Some("!=" | "notin") => Expression::NotIn(key, values),
        _ => Expression::In(key, values),
    }
}

impl TryFrom<Value> for Selector {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let refusal = || format!("{value} is not a label selector; write one like `app=db` or `tier in (a, b)`");
        let text = spell(&value).ok_or_else(refusal)?;
        let mut rest = text.as_str();
        let mut terms = Vec::new();
        while !rest.is_empty() || terms.is_empty() {
            let term = TERM.captures(rest).ok_or_else(refusal)?;
            terms.push(to_expression(&term));
            rest = &rest[term[0].len()..];
        }
        Ok(Self { text, terms: terms.into_iter().collect() })
    }
}

/// Rewrites the map forms as text.
fn spell(value: &Value) -> Option<String> {
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let expression = |term: &Value| {
        let key = term["key"].as_str()?;
        let values = term["values"].as_array().into_iter().flatten().map(word).collect::<Vec<_>>().join(",");
        match term["operator"].as_str()? {
            "In" => Some(format!("{key} in ({values})")),
            "NotIn" => Some(format!("{key} notin ({values})")),
            "Exists" => Some(key.into()),
            "DoesNotExist" => Some(format!("!{key}")),
            _ => None,
        }
    };
    let Some(map) = value.as_object() else { return value.as_str().map(String::from) };
    let terms = map.iter().map(|(key, value)| match key.as_str() {
        "matchLabels" => spell(value),
        "matchExpressions" => Some(value.as_array()?.iter().map(expression).collect::<Option<Vec<_>>>()?.join(",")),
        _ => Some(format!("{key}={}", word(value))),
    });
    Some(terms.collect::<Option<Vec<_>>>()?.join(","))
}

impl From<Selector> for String {
    fn from(selector: Selector) -> Self {
        selector.text
    }
}

impl JsonSchema for Selector {
    fn schema_name() -> Cow<'static, str> {
        "Selector".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "object"]})
    }
}
