//! One node's page: what `nodemend explain` says, without the lines of its logs.

use maud::html;

use super::{cards, faults, frame, link, notices, prose};
use crate::api::ProbeState;
use crate::cli::status::Explanation;

pub fn node(explanation: &Explanation) -> String {
    let Explanation { at, node, pool, probes, repairs, .. } = explanation;
    let pauses = explanation.pauses.iter().map(ToString::to_string);
    let body = html! {
        (notices(explanation.warnings.iter().cloned().chain(pauses)))
        main {
            section #faults {
                h2 { (node) }
                article #facts {
                    @if let Some(pool) = pool {
                        p {
                            @if explanation.ready == Some(true) { "Ready" } @else { "Not Ready" }
                            ", in pool " a href=(link("q", &format!("pool:{}", pool.name))) { (pool.name) }
                            " (restarts " (pool.mode(pool.restarts)) ", reboots " (pool.mode(pool.reboots)) ")."
                            @if explanation.cordoned_early { " It is cordoned early." }
                        }
                        p.nodes {
                            @for probe in probes.iter().flatten() {
                                span.badge.(tone(probe.state)) { (probe.fault) ": " (probe.state) } " "
                            }
                            @if probes.is_none() { span.faint { "No agent has reported on it since it booted." } }
                        }
                    } @else {
                        p { "It is no longer in the cluster." }
                    }
                    @for asked in &explanation.requests { p { "A " (asked.action) " is asked for: " (prose(&asked.message)) } }
                    p.faint { "Lines of its logs are not shown here; run " code { "nodemend explain " (node) " --evidence" } }
                }
                h2 { "Open faults" }
                @for fault in &explanation.faults { (faults::group(&[fault], 1, *at)) }
                @if explanation.faults.is_empty() { p.faint { "None." } }
            }
            section #repairs {
                h2 { "Timeline" }
                @for repair in repairs { (cards::repair(repair, *at, true)) }
                @if repairs.is_empty() { p.faint { "It has had no repair." } }
            }
        }
    };
    frame(node, *at, body)
}

fn tone(state: ProbeState) -> &'static str {
    match state {
        ProbeState::Healthy => "good",
        ProbeState::Faulty => "bad",
        ProbeState::Unknown => "faint",
    }
}
