//! What a drill can see of the node, and the clock that times it.

use std::{
    fmt,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testkit::{
    api::{HEALTHS, NODES, PODS, items, name, text},
    kubelet::is_ready,
    net,
    objects::Marks,
    wait::wait_within,
};

use crate::stage::{AGENT_PORT, NODE, Stage};

/// Software emulation on a busy machine is slow, and a PLEG fault takes three minutes to show.
const PATIENCE: Duration = Duration::from_secs(600);
const MAX_RESIDENT_MIB: f64 = 16.0;

pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, async || {
        tokio::time::sleep(Duration::from_millis(350)).await;
        probe().await
    })
    .await
}

impl Stage {
    pub async fn health(&self) -> Value {
        self.cluster.api.get(HEALTHS, NODE).await
    }

    /// The state that the agent has reported for `fault`.
    pub async fn probe(&self, fault: &str) -> Value {
        state(&self.health().await, fault)
    }

    pub async fn wait_probe(&self, fault: &str, state: &str) {
        let what = format!("the agent to report {fault} as {state}");
        eventually(&what, async || (self.probe(fault).await == state).then_some(())).await;
    }

    /// Fails if the agent reports a fault, or the controller opens one, within `period`.
    pub async fn assert_no_fault_for(&self, period: Duration) {
        let began = Instant::now();
        while began.elapsed() < period {
            let health = self.health().await;
            let faulty = items(&health["status"]["probes"]).iter().any(|probe| probe["state"] == "Faulty");
            assert!(!faulty && items(&health["spec"]["faults"]).is_empty(), "a fault was found: {health:#}");
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// The agent's metrics page. Reading it takes no new process on the node.
    pub async fn agent_metrics(&self) -> Option<String> {
        net::fetch(&format!("http://{}/metrics", self.guest.addr(AGENT_PORT))).await
    }

    pub async fn move_to_pool(&self, pool: Option<&str>) {
        self.cluster.api.patch(NODES, NODE, json!({"metadata": {"labels": {"nodemend.io/pool": pool}}})).await;
    }

    pub async fn boot_id(&self) -> String {
        self.guest.run("cat /proc/sys/kernel/random/boot_id").await
    }

    pub async fn pid(&self, process: &str) -> String {
        self.guest.run(&format!("pidof {process} || systemctl show --value -p MainPID {process}")).await
    }

    /// The workload's pod, once there is just one and it is ready.
    pub async fn workload(&self) -> Value {
        eventually("the workload to be ready", async || {
            let pods = self.cluster.api.list(&format!("{PODS}?labelSelector=app=web")).await;
            (pods.len() == 1 && is_ready(&pods[0])).then(|| pods[0].clone())
        })
        .await
    }

    /// Waits until the node is whole: ready, unmarked, running its workload, with no fault and no repair under way.
    pub async fn settle(&self) {
        let api = &self.cluster.api;
        self.workload().await;
        eventually("the node to be healthy", async || {
            let (health, node) = (self.health().await, api.get(NODES, NODE).await);
            let healthy = items(&health["status"]["probes"]).iter().filter(|probe| probe["state"] == "Healthy");
            // The pod identity agent has no endpoint in the policy, so its probe cannot tell.
            let whole = healthy.count() == 7
                && health["status"]["bootId"] == node["status"]["nodeInfo"]["bootID"]
                && items(&health["spec"]["faults"]).is_empty()
                && items(&health["status"]["restarts"]).is_empty()
                && is_ready(&node)
                && api.marks(NODE).await == Marks::default();
            whole.then_some(())
        })
        .await;
    }

    /// Holds the running agent's peak resident memory to its limit.
    pub async fn check_memory(&self) {
        let kib = self.guest.run("awk '/^VmHWM/ { print $2 }' /proc/$(pidof nodemend)/status").await;
        let mib = kib.parse::<f64>().unwrap() / 1024.0;
        assert!(mib <= MAX_RESIDENT_MIB, "the agent has held {mib:.1} MiB");
        self.peak_mib.set(self.peak_mib.get().max(mib));
    }

    /// Runs `script` in the guest to cause `fault`, and starts the clock.
    pub async fn cause(&self, fault: &'static str, script: &str) -> Incident<'_> {
        let incident = self.incident(fault).await;
        self.guest.run(script).await;
        incident
    }

    pub async fn incident(&self, fault: &'static str) -> Incident<'_> {
        let earlier = self.cluster.api.repairs(NODE).await.iter().map(|repair| name(repair).into()).collect();
        let (boot_id, workload) = (self.boot_id().await, self.workload().await);
        Incident { stage: self, fault, earlier, boot_id, workload, began: Instant::now(), detected: None }
    }
}

pub fn state(health: &Value, fault: &str) -> Value {
    let probe = items(&health["status"]["probes"]).iter().find(|probe| probe["fault"] == fault);
    probe.map(|probe| probe["state"].clone()).unwrap_or_default()
}

/// One fault, from the moment that it was caused.
pub struct Incident<'a> {
    pub stage: &'a Stage,
    pub fault: &'static str,
    pub boot_id: String,
    pub workload: Value,
    earlier: Vec<String>,
    began: Instant,
    detected: Option<Duration>,
}

impl Incident<'_> {
    /// Waits until the agent's own metric shows the fault.
    pub async fn probed(&mut self) {
        let line = format!("nodemend_agent_fault{{fault={:?}}} 1", self.fault);
        eventually(&line, async || self.stage.agent_metrics().await.filter(|page| page.contains(&line))).await;
        self.detected.get_or_insert(self.began.elapsed());
    }

    /// Waits until Alertmanager has told the controller.
    pub async fn alerted(&mut self) {
        eventually(&format!("an alert for {}", self.fault), async || {
            let health = self.stage.health().await;
            let mut alerts = items(&health["spec"]["alerts"]).iter();
            alerts.any(|alert| alert["fault"] == self.fault && alert["endsAt"].is_null()).then_some(())
        })
        .await;
        self.detected.get_or_insert(self.began.elapsed());
    }

    /// Waits until the controller has opened the fault.
    pub async fn opened(&mut self) {
        eventually(&format!("{} to open", self.fault), async || {
            self.stage.cluster.api.faults(NODE).await.into_iter().find(|fault| fault["name"] == self.fault)
        })
        .await;
        self.detected.get_or_insert(self.began.elapsed());
    }

    /// Waits until a reboot repair has begun.
    pub async fn begun(&mut self) {
        eventually("a repair to begin", async || self.records("Reboot").await.pop()).await;
        self.detected.get_or_insert(self.began.elapsed());
    }

    /// The `NodeRepair` records made for this fault since it was caused.
    pub async fn records(&self, action: &str) -> Vec<Value> {
        let mut records = self.stage.cluster.api.repairs(NODE).await;
        records.retain(|record| {
            !self.earlier.iter().any(|old| old == name(record))
                && record["spec"]["fault"] == self.fault
                && record["spec"]["action"] == action
        });
        records
    }

    /// The status of the first record of `action` to end, which must do so in `phase`.
    pub async fn ended(&self, action: &str, phase: &str) -> Value {
        let record = eventually(&format!("a {action} for {} to end", self.fault), async || {
            self.records(action).await.into_iter().find(|record| record["status"]["endedAt"].is_string())
        })
        .await;
        assert_eq!(text(&record["status"]["phase"]), phase, "{record:#}");
        record["status"].clone()
    }

    /// The time since the fault was caused, by the host's clock.
    pub fn age(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn recovered(&self, by: impl Into<String>) -> Row {
        Row { recovered: Some(self.began.elapsed()), ..self.left(by) }
    }

    /// For a drill in which nodemend must not heal the fault, or cannot.
    pub fn left(&self, outcome: impl Into<String>) -> Row {
        Row { fault: Some(self.fault), outcome: outcome.into(), detected: self.detected, recovered: None }
    }
}

#[derive(Default)]
pub struct Row {
    pub fault: Option<&'static str>,
    pub outcome: String,
    pub detected: Option<Duration>,
    pub recovered: Option<Duration>,
}

impl Row {
    /// For a drill in which there must be no fault.
    pub fn no_fault(outcome: impl Into<String>) -> Self {
        Self { outcome: outcome.into(), ..Self::default() }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let seconds = |time: Option<Duration>| time.map_or("-".into(), |time| format!("{}s", time.as_secs()));
        let fault = self.fault.map_or("none".into(), |fault| format!("`{fault}`"));
        write!(out, "{fault} | {} | {} | {}", self.outcome, seconds(self.detected), seconds(self.recovered))
    }
}
