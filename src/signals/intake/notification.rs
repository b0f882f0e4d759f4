//! Reads a notification from Alertmanager or Grafana. Each alert is read on its own, so a bad one costs only itself.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::model::Labels;
use crate::model::ids::digest;
use crate::model::text::clip;
use crate::signals::ledger::Report;

pub const MAX_ALERTS: usize = 50_000;
const MAX_LABEL_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 32;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notification<'a> {
    #[serde(borrow)]
    alerts: Option<Listed<'a>>,
    truncated_alerts: Option<&'a RawValue>,
    /// Only Grafana's legacy alerting sends these.
    rule_name: Option<&'a RawValue>,
    eval_matches: Option<&'a RawValue>,
}

/// At most one more than `MAX_ALERTS`, so that a body of tiny items cannot grow manyfold in memory.
#[derive(Debug)]
struct Listed<'a>(Vec<&'a RawValue>);

impl<'de: 'a, 'a> Deserialize<'de> for Listed<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Listed<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a sequence of alerts")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            self.0.extend((self.0.len() <= MAX_ALERTS).then_some(item));
        }
        Ok(self)
    }
}

#[derive(Debug)]
pub struct Alert<'a> {
    pub labels: AlertLabels<'a>,
    /// A digest of the labels.
    pub key: String,
    annotations: Option<&'a RawValue>,
    pub starts_at: Option<Timestamp>,
    /// Set if it has resolved.
    pub ends_at: Option<Timestamp>,
}

/// Borrows from the body where it can, which a bare `Cow` inside a container does not.
#[derive(Default, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// In the order of their names, without the empty ones. Of two with one name, the later counts.
#[derive(Debug)]
pub struct AlertLabels<'a> {
    pairs: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// Their size as JSON. Past the limit, no more are kept.
    bytes: usize,
}

impl<'de: 'a, 'a> Deserialize<'de> for AlertLabels<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self { pairs: Vec::with_capacity(8), bytes: 1 })
    }
}

impl<'de: 'a, 'a> Visitor<'de> for AlertLabels<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((Text(name), value)) = entries.next_entry::<_, Option<Text>>()? {
            let Text(value) = value.unwrap_or_default();
            self.bytes += name.len() + value.len() + r#""":"","#.len();
            if self.bytes <= MAX_LABEL_BYTES {
                self.pairs.push((name, value));
            }
        }
        // Alertmanager sends them in order.
        if !self.pairs.is_sorted_by(|a, b| a.0 < b.0) {
            self.pairs.reverse();
            self.pairs.sort_by(|a, b| a.0.cmp(&b.0));
            self.pairs.dedup_by(|a, b| a.0 == b.0);
        }
        self.pairs.retain(|(_, value)| !value.trim_start().is_empty());
        Ok(self)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawAlert<'a> {
    /// Text in a notification, and an object in Alertmanager's API.
    #[serde(borrow)]
    status: Option<&'a RawValue>,
    labels: AlertLabels<'a>,
    annotations: Option<&'a RawValue>,
    starts_at: Option<Text<'a>>,
    ends_at: Option<Text<'a>>,
}

#[derive(Deserialize)]
struct Annotations<'a> {
    #[serde(borrow)]
    summary: Text<'a>,
}

impl<'a> Notification<'a> {
    /// The error says why the body is not a notification.
    pub fn parse(body: &'a [u8]) -> Result<Self, String> {
        let body = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body);
        let advice = "send the JSON object of an Alertmanager webhook, with its `alerts` list";
        if !body.trim_ascii_start().starts_with(b"{") {
            return Err(format!("the body is not a JSON object; {advice}"));
        }
        let read: Self =
            serde_json::from_slice(body).map_err(|error| format!("{}; {advice}", clip(&error.to_string(), 200)))?;
        match read {
            Self { alerts: Some(_), .. } => Ok(read),
            _ if read.rule_name.or(read.eval_matches).is_some() => {
                Err("this is Grafana's legacy alert format; use a webhook contact point of Grafana's unified alerting"
                    .into())
            }
            _ => Err(format!("the body has no `alerts`; {advice}")),
        }
    }

    /// How many alerts the sender left out. A count that makes no sense is no reason to lose the others.
    pub fn truncated(&self) -> u32 {
        self.truncated_alerts.and_then(|raw| raw.get().trim_matches('"').parse::<f64>().ok()).unwrap_or(0.0) as u32
    }

    /// How many alerts it has, or one more than the limit.
    pub fn count(&self) -> usize {
        self.alerts.as_ref().map_or(0, |listed| listed.0.len())
    }

    pub fn alerts(&self, now: Timestamp) -> impl Iterator<Item = Result<Alert<'a>, String>> {
        self.alerts.iter().flat_map(|listed| &listed.0).map(move |raw| Alert::parse(raw, Some(now)))
    }
}

impl<'a> Alert<'a> {
    /// `notified_at` is `None` for an alert from Alertmanager's API, which lists only those that fire.
    pub fn parse(raw: &'a RawValue, notified_at: Option<Timestamp>) -> Result<Self, String> {
        if is_too_deep(raw.get()) {
            return Err(format!("it is nested more than {MAX_DEPTH} levels deep"));
        }
        let raw: RawAlert = serde_json::from_str(raw.get())
            .map_err(|error| format!("not an alert: {}", clip(&error.to_string(), 200)))?;
        let labels = raw.labels;
        if labels.bytes > MAX_LABEL_BYTES {
            return Err("its labels are over 16 KiB; move long text to annotations".into());
        }
        let status =
            raw.status.and_then(|status| serde_json::from_str::<Text>(status.get()).ok()).unwrap_or_default().0;
        let ends_at = match notified_at {
            Some(now) if status.trim().eq_ignore_ascii_case("resolved") => {
                Some(time(raw.ends_at, "endsAt")?.unwrap_or(now))
            }
            Some(_) if !status.trim().eq_ignore_ascii_case("firing") => {
                return Err("its status is neither firing nor resolved".into());
            }
            _ => None,
        };
        Ok(Self {
            key: digest(labels.pairs.iter().flat_map(|(name, value)| [name.as_ref(), value.as_ref()])),
            labels,
            annotations: raw.annotations,
            starts_at: time(raw.starts_at, "startsAt")?,
            ends_at,
        })
    }

    pub fn report(&self, fault: &str) -> Report {
        let annotations = self.annotations.and_then(|raw| serde_json::from_str::<Annotations>(raw.get()).ok());
        let (name, Text(summary)) = (self.labels.name(), annotations.map(|it| it.summary).unwrap_or_default());
        let summary = if summary.is_empty() { clip(name, 160) } else { clip(&format!("{name}: {summary}"), 160) };
        Report { key: self.key.clone(), fault: fault.into(), summary, starts_at: self.starts_at, ends_at: self.ends_at }
    }
}

impl<'a> AlertLabels<'a> {
    pub fn of(labels: &'a Labels) -> Self {
        let set = labels.iter().filter(|(_, value)| !value.trim_start().is_empty());
        Self { pairs: set.map(|(name, value)| (name.into(), value.into())).collect(), bytes: 0 }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs.iter().map(|(name, value)| (name.as_ref(), value.trim()))
    }

    /// All of them but the name, for a person to read.
    pub fn describe(&self) -> String {
        let others = self.iter().filter(|(name, _)| *name != "alertname");
        clip(&others.map(|(name, value)| format!("{name}={}", clip(value, 60))).collect::<Vec<_>>().join(", "), 500)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let any_case = || self.pairs.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        self.pairs.iter().find(|(key, _)| key == name).or_else(any_case).map(|(_, value)| value.trim())
    }

    /// The alert's name.
    pub fn name(&self) -> &str {
        self.get("alertname").unwrap_or("(unnamed)")
    }
}

fn is_too_deep(json: &str) -> bool {
    // Nearly every alert has too few brackets in all, and counting them is quick.
    if memchr::memchr2_iter(b'{', b'[', json.as_bytes()).count() <= MAX_DEPTH {
        return false;
    }
    let (mut depth, mut in_text, mut escaped) = (0_usize, false, false);
    json.bytes().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_text = !in_text,
            b'{' | b'[' if !in_text => depth += 1,
            b'}' | b']' if !in_text => depth -= 1,
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

/// Go's zero time, in year 1, stands for none.
fn time(text: Option<Text>, field: &str) -> Result<Option<Timestamp>, String> {
    let Some(Text(text)) = text.filter(|text| !text.0.is_empty()) else { return Ok(None) };
    let at: Timestamp =
        text.trim().parse().map_err(|_| format!("its {field}, `{}`, is not an RFC 3339 time", clip(&text, 50)))?;
    Ok(Some(at.min(crate::model::time::LATEST)).filter(|at| *at > Timestamp::UNIX_EPOCH))
}
