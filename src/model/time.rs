//! Lengths of time as the policy spells them, and arithmetic on timestamps that cannot overflow.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

/// The end of the year 8999. The CRDs hold no later time.
pub const LATEST: Timestamp = Timestamp::constant(221_845_391_999, 0);

/// The time, cut to milliseconds so that stored objects stay readable.
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}

/// A length of time, in whole milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(u64);

impl Period {
    pub const ZERO: Self = Self(0);
    pub const DAY: Self = Self::minutes(24 * 60);
    const LONGEST: Self = Self(Self::DAY.0 * 3650);

    pub const fn millis(millis: u64) -> Self {
        Self(millis)
    }

    pub const fn seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub const fn minutes(minutes: u64) -> Self {
        Self::seconds(minutes * 60)
    }

    /// Zero if `to` comes first.
    pub fn between(from: Timestamp, to: Timestamp) -> Self {
        Self(u64::try_from(to.duration_since(from).as_millis()).unwrap_or(0))
    }

    pub fn half(self) -> Self {
        Self(self.0 / 2)
    }

    pub fn third(self) -> Self {
        Self(self.0 / 3)
    }

    /// The wait before the next try, after `failures` in a row: `self`, doubled each time, up to 30 seconds.
    pub fn backoff(self, failures: u32) -> Self {
        Self(self.0 << failures.saturating_sub(1).min(16)).min(Self::seconds(30))
    }

    pub fn std(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

/// Spelled as Go prints a duration, which a failed repair's message depends on.
impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (hours, minutes) = (self.0 / 3_600_000, self.0 / 60_000 % 60);
        let seconds = (self.0 % 60_000) as f64 / 1000.0;
        match self.0 {
            1..1000 => write!(f, "{}ms", self.0),
            _ if hours > 0 => write!(f, "{hours}h{minutes}m{seconds}s"),
            _ if minutes > 0 => write!(f, "{minutes}m{seconds}s"),
            _ => write!(f, "{seconds}s"),
        }
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.parse::<f64>().is_ok() {
            return Err(format!("`{text}` has no unit; write `{text}s` for seconds or `{text}m` for minutes"));
        }
        if text.contains('M') {
            return Err(format!("in `{text}`, a capital M means months; write `{}` for minutes", text.to_lowercase()));
        }
        let parsed = humantime::parse_duration(text)
            .map_err(|_| format!("`{text}` is not a duration; write one like `50s`, `15m` or `2h`"))?;
        if parsed.subsec_nanos() % 1_000_000 != 0 {
            return Err(format!("`{text}` is finer than a millisecond; round it"));
        }
        match u64::try_from(parsed.as_millis()).map(Self) {
            Ok(period) if period <= Self::LONGEST => Ok(period),
            _ => Err(format!("`{text}` is over ten years; write a shorter duration")),
        }
    }
}

impl From<Duration> for Period {
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX))
    }
}

impl Add for Period {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Zero if `other` is the longer.
impl Sub for Period {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Add<Period> for Timestamp {
    type Output = Timestamp;

    fn add(self, period: Period) -> Timestamp {
        self.checked_add(period.std()).unwrap_or(LATEST).min(LATEST)
    }
}

impl Sub<Period> for Timestamp {
    type Output = Timestamp;

    fn sub(self, period: Period) -> Timestamp {
        self.checked_sub(period.std()).unwrap_or(Timestamp::MIN)
    }
}

/// How long a fault must last before an action, if the action is to be taken at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Threshold(pub Option<Period>);

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(period) => period.fmt(f),
            None => f.write_str("never"),
        }
    }
}

impl FromStr for Threshold {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("never") { Ok(Self(None)) } else { text.parse().map(Some).map(Self) }
    }
}

macro_rules! stored_as_text {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                // A number goes through the parser too, which says what unit to add.
                match Value::deserialize(deserializer)? {
                    Value::String(text) => text.parse(),
                    other => other.to_string().parse(),
                }
                .map_err(D::Error::custom)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string"})
            }
        }
    };
}

stored_as_text!(Period);
stored_as_text!(Threshold);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_print_as_go_does_and_read_back() {
        for (millis, want) in [
            (0, "0s"),
            (250, "250ms"),
            (1500, "1.5s"),
            (90_000, "1m30s"),
            (900_000, "15m0s"),
            (7_200_001, "2h0m0.001s"),
        ] {
            assert_eq!(Period(millis).to_string(), want);
            assert_eq!(want.parse(), Ok(Period(millis)));
        }
    }

    #[test]
    fn backoff_doubles_up_to_thirty_seconds() {
        let waits = [1, 2, 5, 6, u32::MAX].map(|failures| Period::seconds(1).backoff(failures).0);
        assert_eq!(waits, [1000, 2000, 16_000, 30_000, 30_000]);
    }
}
