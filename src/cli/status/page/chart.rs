//! The repairs of the last 30 days, as a bar for each day.

use maud::{Markup, html};

use crate::cli::status::Fleet;
use crate::cli::status::fleet::Day;
use crate::model::text::in_days;

pub fn chart(fleet: &Fleet) -> Markup {
    let total = |part: fn(&Day) -> usize| fleet.days.iter().map(part).sum::<usize>();
    let tallest = fleet.days.iter().map(|day| day.succeeded + day.failed + day.other).max().unwrap_or(0);
    let height = |count: usize| format!("height:{:.1}%", 100.0 * count as f64 / tallest as f64);
    html! {
        h2 { "The last " (fleet.days.len()) " days" }
        article #chart {
            p.legend {
                span { i.w {} (total(|day| day.succeeded)) " succeeded" }
                span { i.x {} (total(|day| day.failed)) " failed" }
                span { i.n {} (total(|day| day.other)) " cancelled or under way" }
            }
            div.bars role="img" aria-label="The repairs of each day" {
                @for Day { date, succeeded, failed, other } in &fleet.days {
                    div title={ (date) ": " (succeeded) " succeeded, " (failed) " failed" } {
                        @for (class, count) in [("n", *other), ("x", *failed), ("w", *succeeded)] {
                            @if count > 0 { b class=(class) style=(height(count)) {} }
                        }
                    }
                }
            }
            p.axis.faint {
                span { (fleet.days[0].date) } span { "at most " (tallest) " a day" } span { "today" }
            }
            @if let Some(keep) = fleet.short_history { p.faint { "Records are kept for only " (in_days(keep)) "." } }
        }
    }
}
