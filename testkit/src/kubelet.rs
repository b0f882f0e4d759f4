//! An emulated kubelet: it registers its Node, sends heartbeats, and runs and stops pods.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    api::{Api, NODES, items, name, text},
    jobs::Ending,
    machine::{Condition, Machine},
    net::Task,
};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const SYNC: Duration = Duration::from_millis(400);
const HEARTBEAT: Duration = Duration::from_secs(10);

pub struct Kubelet {
    api: Api,
    node: String,
    pool: String,
    provider_id: String,
    machine: Machine,
    /// The boot ID last reported, and since when the Node has been ready under it.
    reported: Option<(String, String)>,
    next_heartbeat: Instant,
}

impl Kubelet {
    /// Returns once the Node is `Ready`.
    pub async fn start(api: &Api, node: &str, pool: &str, provider_id: &str, machine: &Machine) -> Task {
        let mut kubelet = Self {
            api: api.clone(),
            node: node.into(),
            pool: pool.into(),
            provider_id: provider_id.into(),
            machine: machine.clone(),
            reported: None,
            next_heartbeat: Instant::now(),
        };
        kubelet.sync().await.unwrap();
        Task::spawn(async move {
            loop {
                tokio::time::sleep(SYNC).await;
                // Like a real kubelet, it outlasts an API server that is down.
                let _ = kubelet.sync().await;
            }
        })
    }

    async fn sync(&mut self) -> Result<()> {
        let running = self.machine.running();
        let Some((_, boot_id)) = running.filter(|(is, _)| *is != Condition::KubeletDown) else {
            self.reported = None;
            return Ok(());
        };
        let ready_since = match &self.reported {
            Some((reported, since)) if *reported == boot_id => since.clone(),
            _ => {
                self.register(&boot_id).await?;
                self.next_heartbeat = Instant::now();
                now()
            }
        };
        if Instant::now() >= self.next_heartbeat {
            self.heartbeat(&boot_id, &ready_since).await?;
            self.reported = Some((boot_id, ready_since));
            self.next_heartbeat = Instant::now() + HEARTBEAT;
        }
        let path = format!("/api/v1/pods?fieldSelector=spec.nodeName={}", self.node);
        for pod in items(&self.api.send(Method::GET, &path, None).await?["items"]) {
            self.sync_pod(pod).await?;
        }
        Ok(())
    }

    /// Like a real kubelet, it creates a missing Node when it starts, and at no other time.
    async fn register(&self, boot_id: &str) -> Result<()> {
        let node = json!({
            "metadata": {"name": self.node, "labels": {"kubernetes.io/hostname": self.node, "nodemend.io/pool": self.pool}},
            "spec": {"providerID": self.provider_id},
            "status": self.status(boot_id, &now()),
        });
        let lease = json!({"metadata": {"name": self.node}, "spec": {"holderIdentity": self.node}});
        for (collection, object) in [(NODES, node), (LEASES, lease)] {
            if self.api.send(Method::GET, &format!("{collection}/{}", self.node), None).await?.is_null() {
                self.api.send(Method::POST, collection, Some(object)).await?;
            }
        }
        Ok(())
    }

    fn status(&self, boot_id: &str, ready_since: &str) -> Value {
        let is_read_only = self.machine.running().is_some_and(|(condition, _)| condition == Condition::ReadOnly);
        let resources = json!({"cpu": "4", "memory": "16Gi", "pods": "110"});
        json!({
            "capacity": resources,
            "allocatable": resources,
            "addresses": [{"type": "Hostname", "address": self.node}],
            "nodeInfo": {"bootID": boot_id, "systemUUID": self.machine.system_uuid(), "kubeletVersion": "v1.34.0"},
            "conditions": [{
                "type": "Ready",
                "status": "True",
                "reason": "KubeletReady",
                "lastHeartbeatTime": now(),
                "lastTransitionTime": ready_since,
            }, {
                // Only a policy that names this type takes it for a fault.
                "type": "EmulatedDiskFault",
                "status": if is_read_only { "True" } else { "False" },
                "lastHeartbeatTime": now(),
                "lastTransitionTime": ready_since,
            }],
        })
    }

    async fn heartbeat(&self, boot_id: &str, ready_since: &str) -> Result<()> {
        let status = json!({"status": self.status(boot_id, ready_since)});
        let path = format!("{NODES}/{}/status", self.node);
        self.api.send(Method::PATCH, &path, Some(status)).await?;
        let lease = json!({"spec": {"renewTime": format!("{:.6}", Timestamp::now())}});
        let path = format!("{LEASES}/{}", self.node);
        self.api.send(Method::PATCH, &path, Some(lease)).await?;
        Ok(())
    }

    async fn sync_pod(&self, pod: &Value) -> Result<()> {
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        let namespace = text(&metadata["namespace"]);
        let path = format!("/api/v1/namespaces/{namespace}/pods/{}", name(pod));
        let finished = status["phase"] == "Succeeded" || status["phase"] == "Failed";
        if metadata["deletionTimestamp"].is_string() {
            let gone = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
            self.api.send(Method::DELETE, &path, Some(gone)).await?;
        } else if !finished && let Some(ending) = Ending::of(pod) {
            self.api.send(Method::PATCH, &format!("{path}/status"), Some(ending.status(pod))).await?;
            self.machine.note_job(pod);
            if ending == Ending::Reboots {
                self.machine.reboot();
            }
        } else if !finished && !is_ready(pod) {
            let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": now()});
            let containers: Vec<_> = items(&pod["spec"]["containers"])
                .iter()
                .map(|it| json!({"name": it["name"], "ready": true, "state": {"running": {}}}))
                .collect();
            let running = json!({"status": {
                "phase": "Running",
                "conditions": [ready],
                "containerStatuses": containers,
            }});
            let path = format!("{path}/status");
            self.api.send(Method::PATCH, &path, Some(running)).await?;
        }
        Ok(())
    }
}

pub fn is_ready(object: &Value) -> bool {
    items(&object["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
