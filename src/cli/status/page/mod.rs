//! The status page. It has no script and no outside asset, and maud escapes every value.

mod cards;
mod chart;
mod faults;
mod filter;
mod map;
mod node;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::filter::Filter;
pub use self::node::node;
use super::{Fleet, Status};
use crate::model::text::{clip, clock};

/// A storm must not make the page too large to load. The filter finds the rest.
const MOST_CARDS: usize = 20;
/// With more repairs under way than this, their timelines start closed.
const MOST_OPEN: usize = 3;

/// The first view, or the part of it that has every word of `query`.
pub fn overview(status: &Status, fleet: &Fleet, query: &str) -> String {
    let filter = Filter::new(query, status, fleet);
    let repairs = Vec::from_iter(status.repairs.iter().filter(|repair| filter.shows_repair(repair)));
    let are_open = repairs.iter().filter(|repair| repair.next.is_some()).count() <= MOST_OPEN;
    let body = html! {
        form role="search" {
            input type="search" name="q" value=(query) aria-label="Filter" placeholder="Node, pool, fault or state";
            button { "Filter" }
            @if filter.is_set() { a href="?" { "Show all" } }
        }
        (notices(status.notices()))
        (map::map(status, fleet, &filter))
        main {
            section #faults {
                h2 { "Open faults" }
                (faults::by_cause(status, &filter))
                @if !status.ignored_alerts.is_empty() { h2 { "Ignored alerts" } }
                @for it in &status.ignored_alerts { (cards::ignored(it, status.at)) }
            }
            section #repairs {
                @if !filter.is_set() { (chart::chart(fleet)) }
                @if !status.requests.is_empty() { h2 { "Requests" } }
                @for it in status.requests.iter().take(MOST_CARDS) { (cards::request(it, status.at)) }
                (more(status.requests.len(), MOST_CARDS))
                h2 { "Repairs" }
                @for it in repairs.iter().take(MOST_CARDS) { (cards::repair(it, status.at, are_open && it.next.is_some())) }
                @if repairs.is_empty() { p.faint { "None." } }
                (more(repairs.len(), MOST_CARDS))
            }
        }
    };
    frame(&status.summary(), status.at, body)
}

fn frame(subject: &str, now: Timestamp, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content="30";
                link rel="icon" href="data:,";
                title { "nodemend: " (subject) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header { h1 { a href="?" { "nodemend" } } p { (subject) } p.faint { (clock(now)) } }
                (body)
            }
        }
    };
    page.into_string()
}

fn notices(notices: impl Iterator<Item = String>) -> Markup {
    let notices = Vec::from_iter(notices);
    html! {
        @for notice in notices.iter().take(MOST_CARDS) { p.notice { (prose(notice)) } }
        (more(notices.len(), MOST_CARDS))
    }
}

/// A message, with its `commands` set as code.
fn prose(text: &str) -> Markup {
    html! { @for (index, part) in clip(text, 1000).split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

fn more(count: usize, shown: usize) -> Markup {
    html! { @if count > shown { p.faint { (count - shown) " more are in " a href="api/v1/status" { "the JSON" } "." } } }
}

/// Links are relative, so that they work behind a proxy that adds a prefix.
fn link(key: &str, value: &str) -> String {
    format!("?{}", form_urlencoded::Serializer::new(String::new()).append_pair(key, value).finish())
}

fn node_link(node: &str) -> Markup {
    html! { a href=(link("node", node)) { (node) } }
}
