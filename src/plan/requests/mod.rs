//! Drains and reboots that no fault calls for: those of a `RepairRequest`, and those of `reboot.whenRequired`.
//!
//! A request names its nodes once, when it is accepted. What remains to be done follows from the nodes themselves, so
//! no crash can make it act twice.

mod accept;
mod progress;
mod queue;
pub mod required;

use jiff::Timestamp;

pub use self::accept::{choose_nodes, selector_of};
pub(super) use self::progress::{FirstWaits, fail_stopped, report};
pub use self::queue::{Queue, Queues};
use super::{Draft, Health, Key, NodeView, PlanContext, Snapshot};
use crate::api::{NodeHealthSpec, Pin, RepairRequestSpec, RequestPhase, RequestStatus};
use crate::model::text::clip;
use crate::model::{FaultName, Node, REBOOT_REQUIRED, REQUESTED, Repair, RequestName, ServedRequest, Step, Uid};

/// A node remembers this many requests that are done with it. More would have to be open for it at once.
const MOST_REMEMBERED: usize = 32;

/// What is kept of a `RepairRequest`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeRequest {
    pub uid: Uid,
    pub created_at: Timestamp,
    /// Nobody can apply it again, so deleting it cannot lead to its being carried out twice.
    pub has_generated_name: bool,
    pub cancelled_by: Option<String>,
    /// Without its nodes, once the request has been accepted.
    pub spec: RepairRequestSpec,
    /// Without its targets.
    pub status: RequestStatus,
    /// Sorted by name. They are dropped when the request ends.
    pub targets: Vec<Pin>,
}

impl NodeRequest {
    /// Takes in a status as it is stored, or one that leaves the targets as they are.
    pub fn set_status(&mut self, mut status: RequestStatus) {
        if !status.targets.is_empty() {
            self.targets = std::mem::take(&mut status.targets);
            self.targets.shrink_to_fit();
            self.spec.nodes = Vec::new();
        }
        if status.phase.has_ended() {
            self.targets = Vec::new();
            self.spec.nodes = Vec::new();
        }
        self.status = status;
    }

    /// `None` for an action that this release does not have.
    pub fn action(&self) -> Option<Step> {
        self.spec.action.parse().ok()
    }

    /// Whether the node is one of its targets, and still has to be drained or rebooted.
    pub fn wants(&self, name: &str, node: &Node, health: Option<&Health>) -> bool {
        let Ok(index) = self.targets.binary_search_by(|pin| pin.node().cmp(name)) else { return false };
        let done = health.and_then(|health| health.spec.requests.as_ref()).map_or(&[][..], |requests| &requests.done);
        !done.contains(&self.uid)
            && match self.action() {
                Some(Step::Drain) => self.targets[index].is_same_node(node),
                Some(_) => self.targets[index].is_same_boot(node),
                None => false,
            }
    }

    pub fn is_served_by(&self, repair: &Repair) -> bool {
        repair.request.as_ref().is_some_and(|served| served.uid == self.uid)
    }
}

/// Who wants a node drained or rebooted.
#[derive(Clone, Copy)]
pub enum Requester<'a> {
    Object(&'a RequestName, &'a NodeRequest),
    /// The file of `reboot.whenRequired`.
    File,
}

impl<'a> Requester<'a> {
    pub fn of(snapshot: &'a Snapshot, queue: &Queue) -> Option<Self> {
        match queue {
            Queue::Request(name) => {
                snapshot.requests.get_key_value(name).map(|(name, it)| Self::Object(name, &it.value))
            }
            Queue::RebootRequired => Some(Self::File),
        }
    }

    pub fn queue(self) -> Queue {
        match self {
            Self::Object(name, _) => Queue::Request(name.clone()),
            Self::File => Queue::RebootRequired,
        }
    }

    /// The oldest request goes first, and the file last.
    pub fn rank(self) -> Timestamp {
        match self {
            Self::Object(_, request) => request.created_at,
            Self::File => Timestamp::MAX,
        }
    }

    pub fn action(self) -> Step {
        match self {
            Self::Object(_, request) => request.action().unwrap_or_default(),
            Self::File => Step::Reboot,
        }
    }

    pub fn fault_name(self) -> &'static FaultName {
        match self {
            Self::Object(..) => &REQUESTED,
            Self::File => &REBOOT_REQUIRED,
        }
    }

    /// Whether it skips the window and the cooldown.
    pub fn is_urgent(self) -> bool {
        matches!(self, Self::Object(_, request) if request.spec.now)
    }

    /// What an approval must name in order to cover it on this node.
    pub fn approval(self, node: &'a Node) -> &'a str {
        match self {
            Self::Object(_, request) => &request.uid,
            Self::File => &node.boot_id,
        }
    }

    pub fn served(self) -> ServedRequest {
        match self {
            Self::Object(name, it) => ServedRequest { name: name.clone(), uid: it.uid.clone(), given_up: false },
            Self::File => ServedRequest::default(),
        }
    }

    /// One line for the record.
    pub fn describe(self) -> String {
        match self {
            Self::Object(name, request) if request.spec.reason.is_empty() => format!("RepairRequest {name}"),
            Self::Object(name, request) => format!("RepairRequest {name}: {}", clip(&request.spec.reason, 200)),
            Self::File => "the agent has found the file of reboot.whenRequired".into(),
        }
    }
}

/// Everyone who wants the node, in their order.
pub fn of_node<'a>(snapshot: &'a Snapshot, name: &str) -> Vec<Requester<'a>> {
    let Some(node) = snapshot.nodes.get(name).map(|node| &node.value) else { return Vec::new() };
    requesters(snapshot, name, node, snapshot.healths.get(name).map(|health| &health.value))
}

/// Whether [`of_node`] would find any.
pub(super) fn any_wants(node: &NodeView) -> bool {
    !requesters(node.context.snapshot, node.name, node.facts, node.stored).is_empty()
}

fn requesters<'a>(snapshot: &'a Snapshot, name: &str, node: &Node, health: Option<&Health>) -> Vec<Requester<'a>> {
    let requests = snapshot.requests.iter().filter(|(_, request)| request.value.wants(name, node, health));
    let mut requesters: Vec<_> = requests.map(|(name, request)| Requester::Object(name, &request.value)).collect();
    if health.is_some_and(|health| required::is_wanted(node, health)) {
        requesters.push(Requester::File);
    }
    requesters.sort_by_key(|requester| requester.rank());
    requesters
}

/// Whether the planner has something to store or to wait for, although the node may have no fault.
pub fn need_attention(node: &Node, health: &Health) -> bool {
    let has_wait =
        health.spec.requests.as_ref().is_some_and(|it| it.reason.is_some() || it.retry_required_at.is_some());
    has_wait || required::has_been_seen_gone(node, health)
}

/// Keeps the node's part in requests up to date.
pub(super) fn keep_track(node: &NodeView, draft: &mut Draft) {
    required::keep_track(node, draft);
    let has_wait = draft.spec.requests.as_ref().is_some_and(|requests| requests.reason.is_some());
    if has_wait && !any_wants(node) {
        draft.set_request_wait(None);
    }
}

/// Notes that the requester has no more to do on this node, although the node has not rebooted.
pub(super) fn mark_done(snapshot: &Snapshot, spec: &mut NodeHealthSpec, served: &ServedRequest, now: Timestamp) {
    if served.is_by_file() {
        return required::put_off(spec, now);
    }
    let has_ended =
        |uid: &Uid| snapshot.requests.values().any(|it| it.value.uid == *uid && it.value.status.phase.has_ended());
    spec.edit_requests(|requests| {
        requests.done.retain(|uid| *uid != served.uid && !has_ended(uid));
        requests.done.push(served.uid.clone());
        requests.done.drain(..requests.done.len().saturating_sub(MOST_REMEMBERED));
    });
}

/// Whether a repair's request still stands.
pub(super) enum Standing {
    Stands,
    /// A person has taken it back, in these words.
    Withdrawn(String),
    /// It has ended because of another node.
    Stopped(String),
    Unreadable,
}

pub(super) fn standing(node: &NodeView, served: &ServedRequest) -> Standing {
    if served.is_by_file() {
        return required::standing(node);
    }
    let (snapshot, name) = (node.context.snapshot, &served.name);
    let Some(request) = find(snapshot, served) else {
        if snapshot.unreadable.contains_key(&Key::Request(name.clone())) {
            return Standing::Unreadable;
        }
        return Standing::Withdrawn(format!("RepairRequest {name} was deleted"));
    };
    match (&request.cancelled_by, request.status.phase) {
        (Some(who), _) => Standing::Withdrawn(format!("{who} cancelled RepairRequest {name}")),
        (None, RequestPhase::Failed | RequestPhase::Cancelled) => {
            Standing::Stopped(format!("RepairRequest {name} has stopped"))
        }
        (None, _) => Standing::Stands,
    }
}

fn find<'a>(snapshot: &'a Snapshot, served: &ServedRequest) -> Option<&'a NodeRequest> {
    snapshot.requests.get(&served.name).map(|request| &request.value).filter(|request| request.uid == served.uid)
}

/// The object to read afresh before anything is done because of what the snapshot shows of a repair's request.
pub(super) fn key_of(repair: &Repair) -> Option<Key> {
    repair.request.as_ref().filter(|served| !served.is_by_file()).map(|served| Key::Request(served.name.clone()))
}

/// A repair that fails its request must stay until the request shows that, or the next node would have its turn.
pub(super) fn is_outcome_stored(context: &PlanContext, repair: &Repair) -> bool {
    let request = repair.request.as_ref().and_then(|served| find(context.snapshot, served));
    !repair.fails_its_request() || request.is_none_or(|request| request.status.phase.has_ended())
}
