//! Keeps the files that are derived from the code in step with it. `make generate` rewrites them.

use std::collections::BTreeSet;
use std::fmt::Write;

use nodemend::policy::Policy;
use serde_json::{Value, json};

fn golden(path: &str, want: &str) {
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(path, want).unwrap();
    }
    assert!(std::fs::read_to_string(path).is_ok_and(|got| got == want), "{path} is out of date; run `make generate`");
}

/// Replaces what stands between a page's two markers for `name`.
fn with_section(page: &str, name: &str, section: &str) -> String {
    let (open, close) = (format!("<!-- generated: {name} -->\n"), "<!-- end -->");
    let (before, rest) = page.split_once(&open).expect("the page has the marker");
    format!("{before}{open}{section}{close}{}", rest.split_once(close).expect("the section is closed").1)
}

fn policy_schema() -> Value {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<Policy>().to_value()
}

fn key_rows(table: &mut String, prefix: &str, schema: &Value) {
    for (key, schema) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{prefix}{key}");
        let is_second_place = ["reboot.huawei", "reboot.aws"].contains(&path.as_str());
        if schema["properties"].is_object() && !is_second_place {
            key_rows(table, &format!("{path}."), schema);
            continue;
        }
        let meaning = schema["description"].as_str().unwrap_or_else(|| panic!("{path} has no comment"));
        let default = match schema["default"].to_string().replace('"', "").replace(',', ", ") {
            none if ["null", "", "{}", "[]"].contains(&none.as_str()) || is_second_place => String::new(),
            default => format!("`{default}`"),
        };
        writeln!(table, "| `{path}` | {default} | {} |", meaning.replace('\n', " ")).unwrap();
        if key != "beforeReturn" {
            key_rows(table, &format!("{path}[]."), &schema["items"]);
        }
        if !["pools", "nodes"].contains(&key.as_str()) {
            key_rows(table, &format!("{path}.NAME."), &schema["additionalProperties"]);
        }
    }
}

#[test]
fn the_policy_reference_has_every_key_and_built_in_fault() {
    let mut keys = "| Key | Default | Meaning |\n|---|---|---|\n".to_owned();
    key_rows(&mut keys, "", &policy_schema());
    let mut faults =
        "| Fault | Restart after | Reboot after | Units or containers | Built-in aliases |\n|---|---|---|---|---|\n"
            .to_owned();
    for fault in nodemend::model::fault::BUILT_IN {
        let policy = json!(Policy::built_in().base.faults[fault.name]);
        let [restart, reboot] = ["restartAfter", "rebootAfter"].map(|key| policy[key].as_str().unwrap().to_owned());
        let (name, units) = (fault.name, [fault.units, fault.containers].concat().join(", "));
        let built_in = Policy::built_in().base;
        let aliases = built_in.spellings().filter(|(of, spelling)| *of == name && *spelling != name);
        let aliases = Vec::from_iter(aliases.map(|(_, alias)| alias)).join(", ");
        let off = if fault.enabled { "" } else { " (off)" };
        writeln!(faults, "| `{name}`{off} | {restart} | {reboot} | {units} | {aliases} |").unwrap();
    }
    let page = std::fs::read_to_string("docs/policy.md").unwrap();
    golden("docs/policy.md", &with_section(&with_section(&page, "keys", &keys), "faults", &faults));
}

#[test]
fn the_chart_has_the_crds_of_the_code() {
    golden("charts/nodemend/files/crds.yaml", &nodemend::api::definitions_yaml().unwrap());
}

#[test]
fn the_chart_has_the_rule_files_and_no_others() {
    let names = |dir| -> BTreeSet<_> {
        let files = std::fs::read_dir(dir).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        files.filter(|name| name.ends_with(".yaml")).collect()
    };
    for name in names("rules") {
        let rules = std::fs::read_to_string(format!("rules/{name}")).unwrap();
        golden(&format!("charts/nodemend/files/rules/{name}"), &rules);
    }
    assert_eq!(names("charts/nodemend/files/rules"), names("rules"));
}

#[test]
fn the_chart_has_the_dashboard() {
    golden("charts/nodemend/files/dashboard.json", &std::fs::read_to_string("dashboards/nodemend.json").unwrap());
}

/// A value must have the type of its default. A map takes only its default's keys, unless it has none.
fn value_schema(key: &str, default: &Value) -> Value {
    match default {
        _ if key == "policy" => without_defaults(policy_schema()),
        _ if key == "maxUnavailable" => json!({"type": ["string", "integer"]}),
        _ if key == "disabledRules" => json!({"type": "array", "items": {"type": "string"}}),
        // An empty name would mean the release's own namespace.
        _ if key == "namespaces" => json!({"type": "array", "items": {"type": "string", "pattern": "^[a-z0-9-]+$"}}),
        _ if key == "extraMatchers" => {
            let text = json!({"type": "string"});
            let keys = json!({"name": text, "matchType": {"enum": ["=", "!=", "=~", "!~"]}, "value": text});
            let matcher = json!({"type": "object", "additionalProperties": false, "required": ["name", "value"], "properties": keys});
            json!({"type": "array", "items": matcher})
        }
        Value::Object(keys) if keys.is_empty() || key == "resources" => json!({"type": "object"}),
        Value::Object(keys) => {
            let properties: Value = keys.iter().map(|(key, default)| (key, value_schema(key, default))).collect();
            json!({"type": "object", "additionalProperties": false, "properties": properties})
        }
        Value::Array(_) => json!({"type": "array", "items": {"type": "object"}}),
        Value::Bool(_) => json!({"type": "boolean"}),
        Value::Number(_) => json!({"type": "integer", "minimum": 0}),
        _ => json!({"type": "string"}),
    }
}

/// A pool's and a fault's defaults are inherited, so those of their types would mislead.
fn without_defaults(schema: Value) -> Value {
    let Value::Object(keys) = schema else { return schema };
    let kept = keys.into_iter().filter(|(key, _)| !["default", "$schema"].contains(&key.as_str()));
    kept.map(|(key, value)| (key, without_defaults(value))).collect()
}

#[test]
fn the_values_schema_follows_the_values_and_the_policy_types() {
    let values = std::fs::read_to_string("charts/nodemend/values.yaml").unwrap();
    let mut schema = value_schema("", &serde_saphyr::from_str(&values).unwrap());
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    // Helm adds this to the values of a subchart.
    schema["properties"]["global"] = json!({"type": "object"});
    golden("charts/nodemend/values.schema.json", &format!("{schema:#}\n"));
}

#[test]
fn the_chart_installs_this_version() {
    let chart: Value = serde_saphyr::from_str(&std::fs::read_to_string("charts/nodemend/Chart.yaml").unwrap()).unwrap();
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
}
