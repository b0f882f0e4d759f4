//! The latest alerts that could not be used. A flood of them must not become a flood of log lines or of writes.

use jiff::Timestamp;

use crate::api::IgnoredAlert;
use crate::model::time::Period;

pub const MOST_IGNORED: usize = 10;
/// An alert that keeps coming is noted again only this often.
const REPEAT_AFTER: Period = Period::minutes(10);
/// An entry keeps its place for this long, however many other alerts come.
const KEEP_AT_LEAST: Period = Period::minutes(1);

/// One entry for each name, the newest first.
#[derive(Default)]
pub struct IgnoredAlerts(Vec<IgnoredAlert>);

impl IgnoredAlerts {
    /// Returns whether it is news.
    pub fn note(&mut self, alert: &IgnoredAlert) -> bool {
        let same = self.0.iter().position(|known| known.alert == alert.alert);
        let oldest = (self.0.len() >= MOST_IGNORED).then(|| self.0.len() - 1);
        if let Some(index) = same.or(oldest) {
            let is_repeat = same.is_some() && self.0[index].reason == alert.reason;
            if alert.at < self.0[index].at + if is_repeat { REPEAT_AFTER } else { KEEP_AT_LEAST } {
                return false;
            }
            self.0.remove(index);
        }
        self.0.insert(0, alert.clone());
        true
    }

    /// With those that any replica has published. Every replica comes to the same list, so they do not keep writing.
    pub fn merged_with(&self, published: &[IgnoredAlert], now: Timestamp) -> Vec<IgnoredAlert> {
        let mut all: Vec<_> = published.iter().chain(&self.0).filter(|it| now < it.at + Period::DAY).collect();
        all.sort_by_key(|it| (std::cmp::Reverse(it.at), &it.alert));
        let mut merged: Vec<IgnoredAlert> = Vec::new();
        for alert in all {
            if merged.len() < MOST_IGNORED && merged.iter().all(|newer| newer.alert != alert.alert) {
                merged.push(alert.clone());
            }
        }
        merged
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn ignored(name: &str, seconds: u64) -> IgnoredAlert {
        IgnoredAlert { alert: name.into(), at: START + Period::seconds(seconds), ..IgnoredAlert::default() }
    }

    #[test]
    fn a_repeat_is_news_every_ten_minutes_and_a_flood_gives_ten_lines_a_minute() {
        let mut alerts = IgnoredAlerts::default();
        assert_eq!([0, 599, 600].map(|at| alerts.note(&ignored("Same", at))), [true, false, true]);
        let news = (0..6000).filter(|index| alerts.note(&ignored(&index.to_string(), 1000 + index / 50)));
        assert_eq!(news.count(), 20);
    }

    #[test]
    fn two_replicas_settle_on_one_list_and_forget_after_a_day() {
        let (mut first, mut second) = (IgnoredAlerts::default(), IgnoredAlerts::default());
        for index in 0..8 {
            first.note(&ignored(&format!("A{index}"), index));
            second.note(&ignored(&format!("A{}", index + 4), index + 1));
        }
        let published = second.merged_with(&first.merged_with(&[], START), START);
        assert_eq!(published.len(), MOST_IGNORED);
        assert_eq!(first.merged_with(&published, START), published);
        assert_eq!(first.merged_with(&published, START + Period::DAY + Period::minutes(1)), []);
    }
}
