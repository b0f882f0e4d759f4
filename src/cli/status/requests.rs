//! What an operator is shown of requests.

use jiff::Timestamp;
use serde::Serialize;

use crate::api::{RequestPhase, RequestStatus};
use crate::model::text::clip;
use crate::model::time::Period;
use crate::model::{Reason, RequestName};
use crate::plan::Snapshot;
use crate::plan::requests::{self, Requester, required};

/// A request that has ended is listed for this long.
const LISTED_FOR: Period = Period::DAY;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub name: RequestName,
    pub action: String,
    pub reason: String,
    pub created_at: Timestamp,
    pub phase: RequestPhase,
    pub done: u32,
    pub total: u32,
    pub message: String,
}

/// Those that have not ended come first, and then the newest.
pub fn list(snapshot: &Snapshot, now: Timestamp) -> Vec<Request> {
    let mut listed = Vec::new();
    for (name, request) in snapshot.requests.iter().map(|(name, request)| (name, &request.value)) {
        let RequestStatus { phase, done, total, message, ended_at, .. } = request.status.clone();
        if ended_at.is_none_or(|at| now < at + LISTED_FOR) {
            let action = clip(&request.spec.action, 40);
            let (name, reason, created_at) = (name.clone(), request.spec.reason.clone(), request.created_at);
            listed.push(Request { name, action, reason, created_at, phase, done, total, message });
        }
    }
    listed.sort_by_key(|request| (request.phase.has_ended(), std::cmp::Reverse(request.created_at)));
    listed
}

/// What is asked of one node, and has not begun.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Asked {
    pub action: String,
    /// The request and its reason, or the file.
    pub by: String,
    /// `None` while the node only waits for its turn.
    pub reason: Option<Reason>,
    pub message: String,
}

pub fn of_node(snapshot: &Snapshot, node: &str) -> Vec<Asked> {
    let health = snapshot.healths.get(node).map(|health| &health.value);
    let stored = health.and_then(|health| health.spec.requests.as_deref()).cloned().unwrap_or_default();
    let served = health.and_then(|health| health.spec.repair.as_ref()?.request.as_ref());
    let mut asked = Vec::new();
    for requester in requests::of_node(snapshot, node) {
        let message = match requester {
            _ if served.is_some_and(|served| served.uid == requester.served().uid) => continue,
            _ if stored.reason.is_some() => stored.message.clone(),
            Requester::Object(_, request) => format!("its turn has not come; {}", request.status.message),
            Requester::File => "its turn has not come; `nodemend status` shows what holds its pool".into(),
        };
        asked.push(Asked {
            action: requester.action().to_string(),
            by: requester.describe(),
            reason: stored.reason,
            message,
        });
    }
    let facts = snapshot.nodes.get(node).map(|node| &node.value);
    if facts.zip(health).is_some_and(|(facts, health)| required::has_outlived_its_reboot(facts, health)) {
        asked.push(Asked {
            action: "reboot".into(),
            by: Requester::File.describe(),
            reason: Some(Reason::RebootLimitReached),
            message: "the file is still there after a reboot, so it is ignored until it has been removed once".into(),
        });
    }
    asked
}
