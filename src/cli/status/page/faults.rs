//! The open faults. Those that wait for the same reason share a card.

use std::collections::BTreeMap;

use jiff::Timestamp;
use maud::{Markup, html};

use super::filter::Filter;
use super::{link, more, node_link, prose};
use crate::cli::status::Status;
use crate::cli::status::terminal::waiting_for;
use crate::model::Reason;
use crate::model::text::{age, clip, count};
use crate::plan::explain::Fault;

const MOST_GROUPS: usize = 30;
const NAMED_AT_FIRST: usize = 6;
const NAMED_WHEN_FILTERED: usize = 50;

/// Those that need a person come first, and then the largest.
pub fn by_cause(status: &Status, filter: &Filter) -> Markup {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for fault in status.faults.iter().filter(|fault| filter.shows(&fault.node)) {
        groups.entry((&fault.fault, waiting_for(fault))).or_default().push(fault);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|group| (!needs_a_person(group[0]), std::cmp::Reverse(group.len())));
    let named = if filter.is_set() { NAMED_WHEN_FILTERED } else { NAMED_AT_FIRST };
    html! {
        @for it in groups.iter().take(MOST_GROUPS) { (group(it, named, status.at)) }
        @if groups.is_empty() { p.faint { "None." } }
        (more(groups.len(), MOST_GROUPS))
    }
}

fn needs_a_person(fault: &Fault) -> bool {
    use Reason::{AwaitingApproval, RebootLimitReached, RepairFailed, RestartsSpent};
    matches!(fault.reason, Some(RepairFailed | RestartsSpent | RebootLimitReached | AwaitingApproval))
}

/// `faults` are oldest first. The first one's message stands for them all.
pub fn group(faults: &[&Fault], named: usize, now: Timestamp) -> Markup {
    let oldest = faults[0];
    let tone = match oldest.reason {
        _ if needs_a_person(oldest) => "bad",
        None | Some(Reason::BelowThreshold | Reason::RestartPending) => "busy",
        Some(_) => "held",
    };
    let all_of_them = link("q", &format!("{} {}", oldest.fault, waiting_for(oldest)));
    html! {
        article {
            h3 { (oldest.fault) span.badge.(tone) { (waiting_for(oldest)) } }
            p.faint { (count(faults.len(), "node")) ", for " @if faults.len() > 1 { "up to " } (age(oldest.since, now)) }
            p.nodes {
                @for fault in faults.iter().take(named) { (node_link(&fault.node)) " " }
                @if faults.len() > named { a.faint href=(all_of_them) { "and " (faults.len() - named) " more" } }
            }
            p { @if faults.len() > 1 { span.faint { "The oldest: " } } (prose(&oldest.message)) }
            @for line in oldest.evidence.iter().take(3) { p.evidence.faint { (clip(line, 500)) } }
        }
    }
}
