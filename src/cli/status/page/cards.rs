//! The cards of requests, repairs and ignored alerts. A repair's card has none of its evidence.

use jiff::Timestamp;
use maud::{Markup, html};

use super::{node_link, prose};
use crate::api::{IgnoredAlert, RequestPhase};
use crate::cli::status::{Repair, Request};
use crate::model::Phase;
use crate::model::text::age;

pub fn ignored(ignored: &IgnoredAlert, now: Timestamp) -> Markup {
    html! {
        article.ignored {
            h3 { (ignored.alert) span.badge.faint { (age(ignored.at, now)) " ago" } }
            p { (prose(&ignored.reason)) }
            p.evidence.faint { (ignored.labels) }
        }
    }
}

pub fn request(request: &Request, now: Timestamp) -> Markup {
    let tone = match request.phase {
        RequestPhase::Succeeded => "good",
        RequestPhase::Failed => "bad",
        RequestPhase::Running => "busy",
        RequestPhase::Pending => "held",
        RequestPhase::Cancelled => "faint",
    };
    html! {
        article.request {
            h3 { (request.name) span.badge.(tone) { (request.phase) } }
            p.faint {
                (request.action) ", " (request.done) " of " (request.total) " done, asked "
                (age(request.created_at, now)) " ago"
            }
            p { (prose(&request.message)) }
            @if !request.reason.is_empty() { p.faint { (prose(&request.reason)) } }
        }
    }
}

pub fn repair(repair: &Repair, now: Timestamp, is_open: bool) -> Markup {
    let Repair { spec, status, .. } = repair;
    let tone = match status.phase {
        Phase::Succeeded => "good",
        Phase::Failed => "bad",
        Phase::Draining | Phase::Rebooting | Phase::Verifying => "busy",
        Phase::Cancelled | Phase::Skipped | Phase::DryRun => "faint",
    };
    html! {
        article {
            details open[is_open] {
                summary {
                    h3 { (node_link(&spec.node)) span.badge.(tone) { (status.phase) } }
                    p.faint { (repair.title()) ", " (age(status.started_at, now)) " ago" }
                }
                ol {
                    @for step in &status.steps {
                        li { time datetime=(step.at) { (step.at.strftime("%H:%M:%S")) } span { (prose(&step.message)) } }
                    }
                }
                dl { @for (head, text) in repair.details() { dt { (head) } dd { (prose(&text)) } } }
            }
        }
    }
}
