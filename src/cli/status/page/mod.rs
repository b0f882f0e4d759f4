//! The status page. It has no script and no outside asset, and maud escapes every value.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::terminal::waiting_for;
use super::{Pool, Repair, Request, Status};
use crate::api::{IgnoredAlert, RequestPhase};
use crate::model::text::{age, clip, clock};
use crate::model::{Phase, Reason};
use crate::plan::explain::Fault;

/// A storm must not make the page too large to load.
const MOST: usize = 200;

pub fn page(status: &Status) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content="15";
                link rel="icon" href="data:,";
                title { "nodemend: " (status.summary()) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header { h1 { "nodemend" } p { (status.summary()) } p.faint { (clock(status.at)) } }
                @for notice in status.notices().take(MOST) { p.notice { (prose(&notice)) } }
                main {
                    section #faults {
                        h2 { "Open faults" }
                        @for it in status.faults.iter().take(MOST) { (fault(it, status)) }
                        @if status.faults.is_empty() { p.faint { "None." } }
                        (more(status.faults.len()))
                        h2 { "Pools" }
                        table #pools {
                            tr { th { "Pool" } th { "Nodes" } th { "Restarts" } th { "Reboots" } th { "State" } }
                            @for it in status.pools.iter().take(MOST) { (pool(it)) }
                        }
                        (more(status.pools.len()))
                        @if !status.ignored_alerts.is_empty() { h2 { "Ignored alerts" } }
                        @for it in &status.ignored_alerts { (ignored(it, status)) }
                    }
                    section #repairs {
                        @if !status.requests.is_empty() { h2 { "Requests" } }
                        @for it in status.requests.iter().take(MOST) { (request(it, status)) }
                        h2 { "Repairs" }
                        @for it in status.repairs.iter().take(MOST) { (repair(it, status)) }
                        @if status.repairs.is_empty() { p.faint { "None yet." } }
                    }
                }
            }
        }
    };
    page.into_string()
}

/// A message, with its `commands` set as code.
fn prose(text: &str) -> Markup {
    html! { @for (index, part) in clip(text, 1000).split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

fn more(count: usize) -> Markup {
    html! { @if count > MOST { p.faint { (count - MOST) " more are in " a href="api/v1/status" { "the JSON" } "." } } }
}

fn pool(pool: &Pool) -> Markup {
    html! {
        tr {
            td { (pool.name) } td { (pool.nodes) } td { (pool.mode(pool.restarts)) } td { (pool.mode(pool.reboots)) }
            td .bad[!pool.blocked_by.is_empty()] { (pool.state()) }
        }
    }
}

fn fault(fault: &Fault, status: &Status) -> Markup {
    let tone = match fault.reason {
        None | Some(Reason::BelowThreshold | Reason::RestartPending) => "busy",
        Some(Reason::RepairFailed | Reason::RestartsSpent | Reason::RebootLimitReached) => "bad",
        Some(_) => "held",
    };
    html! {
        article {
            h3 { (fault.node) span.badge.(tone) { (waiting_for(fault)) } }
            p.faint { (fault.fault) " for " (age(fault.since, status.at)) ", in pool " (fault.pool) }
            p { (prose(&fault.message)) }
            @for line in &fault.evidence { p.evidence.faint { (clip(line, 1000)) } }
        }
    }
}

fn ignored(ignored: &IgnoredAlert, status: &Status) -> Markup {
    html! {
        article.ignored {
            h3 { (ignored.alert) span.badge.faint { (age(ignored.at, status.at)) " ago" } }
            p { (prose(&ignored.reason)) }
            p.evidence.faint { (ignored.labels) }
        }
    }
}

fn request(request: &Request, status: &Status) -> Markup {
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
                (age(request.created_at, status.at)) " ago"
            }
            p { (prose(&request.message)) }
            @if !request.reason.is_empty() { p.faint { (prose(&request.reason)) } }
        }
    }
}

fn repair(repair: &Repair, Status { at, .. }: &Status) -> Markup {
    let Repair { spec, status, .. } = repair;
    let tone = match status.phase {
        Phase::Succeeded => "good",
        Phase::Failed => "bad",
        Phase::Draining | Phase::Rebooting | Phase::Verifying => "busy",
        Phase::Cancelled | Phase::Skipped | Phase::DryRun => "faint",
    };
    html! {
        article {
            details open[repair.next.is_some()] {
                summary {
                    h3 { (spec.node) span.badge.(tone) { (status.phase) } }
                    p.faint { (repair.title()) ", " (age(status.started_at, *at)) " ago" }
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
