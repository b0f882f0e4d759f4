//! The API server, as the planner's plain types: reading objects into facts, and writing changes back.

mod access;
mod decoded;
pub mod event;
pub mod job;
mod kind;
mod node;
mod pod;
mod reading;
mod tunnel;
pub mod uninstall;
mod volume;
pub mod watch;
pub mod write;

use std::time::Duration;

use kube::core::ObjectMeta;

pub use self::access::Access;
pub use self::decoded::Decoded;
pub use self::kind::Kind;
pub use self::node::{NodeObject, select_nodes};
pub use self::pod::{PodObject, evict, find_budget, pod_facts};
pub use self::reading::{Reading, each};
pub use self::volume::find_local_volumes;
use crate::model::Version;
use crate::model::text::clip;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Larger pages cost memory and gain little.
pub const PAGE_SIZE: u32 = 50;

/// Gives a request the time limit that the client lacks.
pub async fn timed<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let late = |_| kube::Error::Service(format!("no answer from the API server in {REQUEST_TIMEOUT:?}").into());
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.map_err(late)?
}

pub fn status_code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// The object changed or went away since it was read.
pub fn lost_race(error: &kube::Error) -> bool {
    matches!(status_code(error), Some(404 | 409))
}

/// The error without the client's debugging detail.
pub fn describe(error: &kube::Error) -> String {
    clip(&if let kube::Error::Api(status) = error { status.message.clone() } else { error.to_string() }, 500)
}

pub fn version(meta: &ObjectMeta) -> Version {
    meta.resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0)
}
