//! Weekly windows in which a reboot repair may start.

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// The days on which the window opens, such as `Sat`. Without it, every day.
    #[serde(default)]
    days: Vec<Day>,
    /// When it opens, as `HH:MM`.
    #[serde(default, deserialize_with = "time_of_day")]
    #[schemars(with = "String")]
    from: Time,
    /// When it closes. A time that is not after `from` is on the next day.
    #[serde(default, deserialize_with = "time_of_day")]
    #[schemars(with = "String")]
    to: Time,
    /// An IANA time zone, such as `Asia/Shanghai`.
    #[serde(default = "utc", deserialize_with = "zone", serialize_with = "jiff::fmt::serde::tz::required::serialize")]
    #[schemars(with = "String")]
    zone: TimeZone,
}

const DAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// Days since Monday.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
struct Day(usize);

impl TryFrom<String> for Day {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let day = DAYS.iter().position(|day| text.len() >= 3 && day.to_lowercase().starts_with(&text.to_lowercase()));
        day.map(Self).ok_or(format!("`{text}` is not a day; list days like [Sat, Sun]"))
    }
}

impl From<Day> for String {
    fn from(day: Day) -> Self {
        DAYS[day.0].into()
    }
}

fn utc() -> TimeZone {
    TimeZone::UTC
}

fn zone<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TimeZone, D::Error> {
    let name = String::deserialize(deserializer)?;
    let zone = TimeZone::get(&name).ok().filter(|zone| !zone.is_unknown());
    zone.ok_or_else(|| D::Error::custom(format!("`{name}` is not a time zone; write one like `Europe/Berlin`")))
}

fn time_of_day<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
    let text = String::deserialize(deserializer)?;
    if text == "24:00" {
        return Ok(Time::midnight());
    }
    Time::strptime("%H:%M", &text)
        .or_else(|_| Time::strptime("%H:%M:%S", &text))
        .map_err(|_| D::Error::custom(format!("`{text}` is not a time of day; write one like \"22:00\"")))
}

impl Window {
    /// The first moment from `now` on at which the window is open.
    pub fn next_open(&self, now: Timestamp) -> Option<Timestamp> {
        let at = |date: Date, time| self.zone.to_timestamp(date.to_datetime(time)).ok();
        let yesterday = self.zone.to_datetime(now).date().yesterday().ok()?;
        // Two weeks, since a change of clocks can swallow a short window.
        yesterday.series(1.day()).take(16).find_map(|date| {
            let day = Day(usize::try_from(date.weekday().to_monday_zero_offset()).ok()?);
            let opens = at(date, self.from)?.max(now);
            let closes = at(if self.to > self.from { date } else { date.tomorrow().ok()? }, self.to)?;
            (opens < closes && (self.days.is_empty() || self.days.contains(&day))).then_some(opens)
        })
    }
}
