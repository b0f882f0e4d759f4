//! An emulated machine: what is wrong with it, and what a reboot does about that.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use serde_json::Value;

use super::net::random_id;

const BOOT_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    Healthy,
    ReadOnly,
    /// A read-only file system that a reboot does not cure.
    BadDisk,
    /// No heartbeats, and pods neither start nor finish terminating.
    KubeletDown,
}

#[derive(Clone)]
pub struct Machine(Arc<Mutex<State>>);

struct State {
    condition: Condition,
    system_uuid: String,
    boot_id: String,
    up_at: Instant,
    /// It stays down once it has had more reboots than this.
    held_after: Option<usize>,
    is_off: bool,
    reboots: usize,
    jobs: Vec<Value>,
}

impl Machine {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(State {
            condition: Condition::Healthy,
            system_uuid: random_id(),
            boot_id: random_id(),
            up_at: Instant::now(),
            held_after: None,
            jobs: Vec::new(),
            is_off: false,
            reboots: 0,
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// What the firmware calls the machine. No reboot changes it.
    pub fn system_uuid(&self) -> String {
        self.state().system_uuid.clone()
    }

    pub fn set(&self, condition: Condition) {
        self.state().condition = condition;
    }

    pub fn reboot(&self) {
        let mut state = self.state();
        state.reboots += 1;
        state.boot_id = random_id();
        state.up_at = Instant::now() + BOOT_TIME;
        if state.condition != Condition::BadDisk {
            state.condition = Condition::Healthy;
        }
    }

    pub fn power_off(&self) {
        self.state().is_off = true;
    }

    /// Counts as a reboot, if the machine was off.
    pub fn power_on(&self) {
        if std::mem::take(&mut self.state().is_off) {
            self.reboot();
        }
    }

    /// Installs it afresh, which cures even a bad disk. Counts as a reboot.
    pub fn reset(&self) {
        self.set(Condition::Healthy);
        self.reboot();
    }

    /// Keeps the machine down after its first reboot until [`Self::finish_boot`], so that a test
    /// can look at a repair in progress.
    pub fn hold_boot(&self) {
        self.state().held_after = Some(0);
    }

    /// The same, for a machine that may have rebooted before.
    pub fn hold_next_boot(&self) {
        let mut state = self.state();
        state.held_after = Some(state.reboots);
    }

    pub(super) fn note_job(&self, pod: &Value) {
        self.state().jobs.push(pod.clone());
    }

    /// The pod of each Job that has run on it.
    pub fn jobs(&self) -> Vec<Value> {
        self.state().jobs.clone()
    }

    pub fn finish_boot(&self) {
        self.state().held_after = None;
    }

    pub fn reboots(&self) -> usize {
        self.state().reboots
    }

    /// The condition and boot ID, unless the machine is down.
    pub fn running(&self) -> Option<(Condition, String)> {
        let state = self.state();
        let down = state.is_off
            || Instant::now() < state.up_at
            || state.held_after.is_some_and(|reboots| state.reboots > reboots);
        (!down).then(|| (state.condition, state.boot_id.clone()))
    }

    /// What node-problem-detector exports, unless the machine is down.
    pub fn npd_metrics(&self) -> Option<&'static str> {
        Some(match self.running()?.0 {
            Condition::Healthy => include_str!("../../tests/data/npd-healthy.prom"),
            Condition::ReadOnly | Condition::BadDisk => include_str!("../../tests/data/npd-readonly.prom"),
            Condition::KubeletDown => include_str!("../../tests/data/npd-kubelet-down.prom"),
        })
    }
}
