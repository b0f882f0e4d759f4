//! Reads a YAML file that a person wrote, so that every mistake is reported with its key, its line and a fix.

use std::borrow::Cow;
use std::fmt;

use encoding_rs::UTF_8;
use serde::Serialize;
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, json};
use serde_path_to_error::Segment;
use serde_saphyr::Spanned;

const WRITE_A_SECTION: &str = "write `key: value` lines, indented under it";

/// A mistake at a key, whose line is not known yet.
#[derive(Debug)]
pub struct Mistake {
    pub path: Vec<String>,
    pub message: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A key that a later version may know. Another spelling of a known key is not one.
    UnknownKey,
    Other,
}

impl Mistake {
    pub fn at(path: &[&str], message: impl Into<String>) -> Self {
        Self { path: super::strings(path), message: message.into(), kind: Kind::Other }
    }
}

pub enum Document {
    Scalar(Value),
    List(Vec<Spanned<Document>>),
    Map(Vec<(Spanned<String>, Document)>),
}

impl Document {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = decode(bytes).ok_or("the file is not text; save it as UTF-8")?;
        serde_saphyr::from_str(&text).map_err(|error| {
            let line = error.location().map_or(1, |at| at.line());
            let cause = error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
            format!("line {line}: not valid YAML: {cause}; indent with spaces, and give each key once")
        })
    }

    /// The content. A key with nothing after it counts as absent.
    pub fn value(&self) -> Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(items) => items.iter().map(|item| item.value.value()).collect(),
            Self::Map(entries) => {
                let entries = entries.iter().map(|(key, value)| (key.value.clone(), value.value()));
                Value::Object(entries.filter(|(_, value)| !value.is_null()).collect::<Map<_, _>>())
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Map(entries) = self else { return None };
        entries.iter().find(|(name, _)| name.value == key).map(|(_, value)| value)
    }

    /// The path of each key that has nothing after it.
    pub fn empty_keys(&self) -> Vec<Vec<&str>> {
        match self {
            Self::Scalar(Value::Null) => vec![Vec::new()],
            Self::Scalar(_) | Self::List(_) => Vec::new(),
            Self::Map(entries) => {
                let paths = entries.iter().flat_map(|(key, value)| {
                    value.empty_keys().into_iter().map(|rest| [vec![key.value.as_str()], rest].concat())
                });
                paths.collect()
            }
        }
    }

    /// Names the line of the mistake's key, or of the nearest key around it that the file has.
    pub fn locate(&self, mistake: &Mistake) -> String {
        let (mut inside, mut line) = (self, 1);
        for key in &mistake.path {
            let found = match inside {
                Self::Scalar(_) => None,
                Self::List(items) => {
                    key.parse().ok().and_then(|i: usize| items.get(i)).map(|i| (i.referenced, &i.value))
                }
                Self::Map(entries) => entries.iter().find(|(k, _)| k.value == *key).map(|(k, v)| (k.referenced, v)),
            };
            let Some((at, value)) = found else { break };
            (inside, line) = (value, at.line());
        }
        let key = if mistake.path.is_empty() { "the file".into() } else { mistake.path.join(".") };
        format!("line {line}: {key}: {}", mistake.message)
    }
}

/// Reads UTF-8, or the UTF-16 that Windows shells write, which begins with a byte-order mark.
fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    match UTF_8.decode(bytes) {
        (text, _, false) => Some(text),
        // A Unix tool may end a UTF-16 file with a newline of one byte, which is half a character.
        (_, encoding, true) if encoding != UTF_8 && bytes.len() % 2 == 1 => decode(&bytes[..bytes.len() - 1]),
        (_, _, true) => None,
    }
}

pub fn typed<T: DeserializeOwned + Serialize>(value: &Value) -> Result<T, Mistake> {
    let read = serde_path_to_error::deserialize(value).map_err(|error| {
        let key = |segment: &Segment| match segment {
            Segment::Seq { index } => index.to_string(),
            other => other.to_string(),
        };
        let complaint = error.inner().to_string();
        Mistake { path: error.path().iter().map(key).collect(), message: advise(&complaint), kind: kind_of(&complaint) }
    })?;
    match list_for_section(value, &json!(read)) {
        Some(path) => {
            Err(Mistake { path, message: format!("cannot use a list; {WRITE_A_SECTION}"), kind: Kind::Other })
        }
        None => Ok(read),
    }
}

/// Serde fills a struct from a list by position, so that `reboot: [true]` would switch reboots on.
fn list_for_section(given: &Value, read: &Value) -> Option<Vec<String>> {
    let under = |key: String, given, read| Some([vec![key], list_for_section(given, read)?].concat());
    match given {
        Value::Array(_) if read.is_object() => Some(Vec::new()),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| under(index.to_string(), item, &read[index]))
        }
        Value::Object(entries) => entries.iter().find_map(|(key, value)| under(key.clone(), value, &read[key])),
        _ => None,
    }
}

fn quoted(complaint: &str) -> Vec<&str> {
    complaint.split('`').skip(1).step_by(2).collect()
}

fn kind_of(complaint: &str) -> Kind {
    let is_new =
        matches!(&quoted(complaint)[..], [given, known @ ..] if !known.iter().any(|key| is_respelling(given, key)));
    if is_new && complaint.starts_with("unknown field") { Kind::UnknownKey } else { Kind::Other }
}

/// Whether `given` is `key`, but for letter case, `_` and `-`.
pub fn is_respelling(given: &str, key: &str) -> bool {
    given.replace(['_', '-'], "").eq_ignore_ascii_case(key)
}

/// Turns serde's complaint into advice.
fn advise(complaint: &str) -> String {
    if let (true, [given, known @ ..]) = (complaint.starts_with("unknown "), &quoted(complaint)[..]) {
        let what = if complaint.starts_with("unknown field") {
            "unknown key".into()
        } else {
            format!("unknown value `{given}`")
        };
        return match nearest(given, known.iter().copied()) {
            Some(meant) => format!("{what}; did you mean `{meant}`?"),
            None => format!("{what}; use one of {}", known.join(", ")),
        };
    }
    let Some((found, wanted)) = complaint.strip_prefix("invalid ").and_then(|rest| rest.rsplit_once(", expected "))
    else {
        return complaint.into();
    };
    let fix = match wanted {
        "a boolean" => "write true or false, with no quotes",
        "a string" | "path string" => "write text, in quotes if it looks like a number",
        "a sequence" => "write a list, like [a, b]",
        "u32" | "u64" | "usize" => "write a whole number from 0 up, with no quotes",
        "f64" => "write a number, with no quotes or sign",
        "string or map" => "write one of the key's values as text",
        _ => WRITE_A_SECTION,
    };
    format!("cannot use {}; {fix}", found.split_once(": ").map_or(found, |(_, found)| found))
}

/// The word that `given` is most likely a slip for.
pub fn nearest<'a>(given: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |word: &str| strsim::osa_distance(&given.to_lowercase(), &word.to_lowercase());
    known.min_by_key(|word| distance(word)).filter(|word| distance(word) <= 2)
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader)
    }
}

struct Reader;

macro_rules! scalars {
    ($($visit:ident: $kind:ty),*) => {
        $(fn $visit<E: de::Error>(self, value: $kind) -> Result<Document, E> {
            Ok(Document::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for Reader {
    type Value = Document;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("plain YAML")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: de::Error>(self) -> Result<Document, E> {
        Ok(Document::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Document, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Document::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Document, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Document::Map)
    }
}
