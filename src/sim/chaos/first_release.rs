//! The stored types as release 9deece1 has them. Its agents outlive an upgrade, and a rollback brings its controller back.
//!
//! Never edit these types. If something does not decode with them, change what is written.
#![expect(dead_code, reason = "the fields are only decoded")]

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::plan::Key;
use crate::sim::store::Store;

/// Panics unless the first release could read the object as it is stored now.
pub fn assert_readable(store: &Store, key: &Key) {
    let snapshot = &store.snapshot;
    match key {
        Key::Node(_) | Key::Request(_) => {}
        Key::Health(name) => snapshot.healths.get(name).into_iter().for_each(|health| {
            assert_decodes::<NodeHealthSpec>(&health.value.spec);
            assert_decodes::<Option<AgentReport>>(&health.value.agent);
        }),
        Key::Pool(name) => assert_decodes::<Option<RepairPoolSpec>>(&snapshot.pools.get(name).map(|pool| &pool.value)),
        Key::Cluster => assert_decodes::<Option<RepairClusterSpec>>(&snapshot.cluster()),
        Key::Record(name) => store.records.iter().filter(|(id, ..)| id == name).for_each(|(_, spec, status)| {
            assert_decodes::<NodeRepairSpec>(spec);
            assert_decodes::<RepairStatus>(status);
        }),
    }
}

fn assert_decodes<T: DeserializeOwned>(written: &impl Serialize) {
    let json = serde_json::to_string(written).unwrap();
    if let Err(error) = serde_json::from_str::<T>(&json) {
        panic!("the first release cannot read this: {error}: {json}");
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeHealthSpec {
    node_uid: String,
    #[serde(default)]
    pool: String,
    #[serde(default)]
    faults: Vec<OpenFault>,
    #[serde(default)]
    alerts: Vec<Alert>,
    ask: Option<Ask>,
    repair: Option<Box<Repair>>,
    #[serde(default)]
    sequence: u32,
    reboot_order: Option<Box<RebootOrder>>,
    cooldown_from: Option<Timestamp>,
    #[serde(default)]
    disruptions: Vec<Timestamp>,
    booted_at: Option<Timestamp>,
    #[serde(default)]
    recorded_restart: i64,
    pause: Option<Box<Pause>>,
    approved_at: Option<Timestamp>,
    #[serde(default)]
    retry: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenFault {
    name: String,
    since: Timestamp,
    opened_at: Timestamp,
    reason: Option<Reason>,
    #[serde(default)]
    message: String,
    restart_ordered_at: Option<Timestamp>,
    #[serde(default)]
    restart_skipped: bool,
    #[serde(default)]
    reboot_rehearsed: bool,
    #[serde(default)]
    interrupted: bool,
    #[serde(default)]
    silenced: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Alert {
    key: String,
    fault: String,
    #[serde(default)]
    summary: String,
    starts_at: Timestamp,
    ends_at: Option<Timestamp>,
    since: Timestamp,
    seen_at: Timestamp,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ask {
    nonce: u32,
    at: Timestamp,
    since: Timestamp,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RebootOrder {
    repair: String,
    fault: String,
    node_uid: String,
    boot_id: String,
    expires_at: Timestamp,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRepairSpec {
    node: String,
    #[serde(default)]
    node_uid: String,
    pool: String,
    fault: String,
    action: Action,
}

#[derive(Deserialize)]
pub enum Action {
    Restart,
    Reboot,
}

#[derive(Deserialize)]
pub enum Phase {
    Draining,
    Rebooting,
    Verifying,
    Succeeded,
    Failed,
    Cancelled,
    Skipped,
    DryRun,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RepairStatus {
    phase: Phase,
    #[serde(default)]
    message: String,
    fault_since: Timestamp,
    started_at: Timestamp,
    ended_at: Option<Timestamp>,
    #[serde(default)]
    steps: Vec<RepairStep>,
    #[serde(default)]
    evidence: Vec<String>,
    #[serde(default)]
    pods: Vec<String>,
    #[serde(default)]
    pods_left: Vec<PodLeft>,
    #[serde(default)]
    attempts: Vec<Attempt>,
    #[serde(default)]
    inferred: bool,
    #[serde(default)]
    revision: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RepairStep {
    at: Timestamp,
    name: String,
    #[serde(default)]
    message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodLeft {
    pod: String,
    #[serde(default)]
    reason: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    method: Method,
    #[serde(default)]
    hard: bool,
    #[serde(default)]
    instance: String,
    at: Timestamp,
    sent_at: Timestamp,
    #[serde(default)]
    sends: u32,
    outcome: Outcome,
    #[serde(default)]
    uncertain: bool,
    #[serde(default)]
    message: String,
    replied_at: Option<Timestamp>,
    #[serde(default)]
    request_id: String,
    #[serde(default)]
    job: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Agent,
    Webhook,
    Huawei,
    Aws,
}

#[derive(Deserialize)]
pub enum Outcome {
    Sent,
    Accepted,
    Deferred,
    Unknown,
    Refused,
    Skipped,
    Failed,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DrainMode {
    Evict,
    Taint,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Repair {
    id: String,
    pool: String,
    fault: String,
    #[serde(default)]
    boot_id: String,
    #[serde(default)]
    mark_version: i64,
    marked_at: Option<Timestamp>,
    drain_mode: DrainMode,
    drain_deadline: Timestamp,
    #[serde(default)]
    drained: bool,
    held_since: Option<Timestamp>,
    clear_since: Option<Timestamp>,
    ordered_at: Option<Timestamp>,
    #[serde(default)]
    counted: bool,
    #[serde(default)]
    filed: bool,
    #[serde(default)]
    unblocked: bool,
    #[serde(default)]
    released: bool,
    status: RepairStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentReport {
    #[serde(default)]
    node_uid: String,
    #[serde(default)]
    boot_id: String,
    booted_at: Option<Timestamp>,
    #[serde(default)]
    nonce: u32,
    #[serde(default)]
    probes: Vec<Probe>,
    #[serde(default)]
    restarts: Vec<RestartReport>,
    #[serde(default)]
    claimed: String,
    #[serde(default)]
    evidence: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    fault: String,
    state: ProbeState,
    since: Timestamp,
    #[serde(default)]
    message: String,
    restarts: Option<RestartProgress>,
}

#[derive(Deserialize)]
pub enum ProbeState {
    Healthy,
    Faulty,
    Unknown,
}

#[derive(Deserialize)]
pub enum RestartProgress {
    Unhealed,
    Spent,
    Masked,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RestartReport {
    id: i64,
    fault: String,
    fault_since: Timestamp,
    at: Timestamp,
    ended_at: Option<Timestamp>,
    phase: Phase,
    #[serde(default)]
    message: String,
    #[serde(default)]
    evidence: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RepairPoolSpec {
    pool: String,
    slot: Option<Slot>,
    #[serde(default)]
    blocks: Vec<Failure>,
    #[serde(default)]
    failures: Vec<Failure>,
    pause: Option<Pause>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RepairClusterSpec {
    #[serde(default)]
    slots: Vec<Slot>,
    #[serde(default)]
    breaker: BreakerState,
    pause: Option<Pause>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    node: String,
    repair: String,
    #[serde(default)]
    control_plane: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    node: String,
    repair: String,
    fault: String,
    at: Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BreakerState {
    #[serde(default)]
    open: bool,
    closed_at: Option<Timestamp>,
    #[serde(default)]
    faults: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pause {
    #[serde(default)]
    by: String,
    #[serde(default)]
    reason: String,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
}

#[derive(Deserialize)]
pub enum Reason {
    BelowThreshold,
    RestartPending,
    RestartsSpent,
    RebootDisabled,
    NoRebootMethod,
    Unconfirmed,
    Disputed,
    RepairFailed,
    PoolBusy,
    PoolBlocked,
    Cooldown,
    RebootLimitReached,
    ClusterBusy,
    BreakerOpen,
    BareMetal,
    Hypernode,
    ControlPlane,
    Excluded,
    Cordoned,
    BlockedByPod,
    StartingUp,
    UnsupportedVersion,
    OtherController,
    Paused,
    Silenced,
    OutsideWindow,
    AwaitingApproval,
    DryRun,
}
