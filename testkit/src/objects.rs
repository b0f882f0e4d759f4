//! Questions that tests ask about the objects in the cluster.

use serde_json::{Value, json};

use super::{
    api::{Api, EVENTS, HEALTHS, NODES, PODS, POOLS, REPAIRS, REQUESTS, items, name, text},
    wait::{wait_for, wait_until},
};

pub const TAINT: &str = "nodemend.io/repairing";

/// What nodemend has put on a Node. The default is a clean one.
#[derive(Debug, Default, PartialEq)]
pub struct Marks {
    pub cordoned: bool,
    pub taint_effects: Vec<String>,
    pub state: Option<String>,
}

impl Marks {
    pub fn new(state: &str, taint_effect: &str) -> Self {
        Self { cordoned: true, taint_effects: vec![taint_effect.into()], state: Some(state.into()) }
    }

    pub fn of(node: &Value) -> Self {
        assert!(node.is_object(), "no such node");
        Self {
            cordoned: node["spec"]["unschedulable"] == true,
            taint_effects: items(&node["spec"]["taints"])
                .iter()
                .filter(|taint| taint["key"] == TAINT)
                .map(|taint| text(&taint["effect"]).into())
                .collect(),
            state: node["metadata"]["labels"]["nodemend.io/state"].as_str().map(Into::into),
        }
    }
}

impl Api {
    pub async fn marks(&self, node: &str) -> Marks {
        Marks::of(&self.get(NODES, node).await)
    }

    pub async fn wait_marks(&self, node: &str, want: Marks) {
        let what = format!("{node} to have {want:?}");
        wait_until(&what, async || self.marks(node).await == want).await;
    }

    /// The node's `NodeRepair` records.
    pub async fn repairs(&self, node: &str) -> Vec<Value> {
        let mut repairs = self.list(REPAIRS).await;
        repairs.retain(|repair| repair["spec"]["node"] == node);
        repairs
    }

    pub async fn wait_repair(&self, node: &str, phase: &str) -> Value {
        wait_for(&format!("a repair of {node} to be {phase}"), async || {
            let mut repairs = self.repairs(node).await.into_iter();
            repairs.find(|repair| repair["status"]["phase"] == phase)
        })
        .await
    }

    /// The phase of each of the node's repairs.
    pub async fn phases(&self, node: &str) -> Vec<String> {
        let repairs = self.repairs(node).await;
        repairs.iter().filter_map(|repair| repair["status"]["phase"].as_str().map(Into::into)).collect()
    }

    /// Waits until a repair of the node has ended, in whatever way, and returns it.
    pub async fn wait_ending(&self, node: &str) -> Value {
        wait_for(&format!("a repair of {node} to end"), async || {
            let mut repairs = self.repairs(node).await.into_iter();
            repairs.find(|repair| repair["status"]["endedAt"].is_string())
        })
        .await
    }

    /// Waits until it is on record that a request to reboot the node was accepted.
    pub async fn wait_accepted(&self, node: &str) {
        wait_until(&format!("a reboot of {node} to be accepted"), async || {
            let repairs = self.repairs(node).await;
            let mut attempts = repairs.iter().flat_map(|repair| items(&repair["status"]["attempts"]));
            attempts.any(|attempt| attempt["outcome"] == "Accepted")
        })
        .await;
    }

    /// Waits until the node's `NodeHealth` holds no repair. The controller has then undone all that it is going to.
    pub async fn wait_released(&self, node: &str) {
        let what = format!("the repair of {node} to be released");
        wait_until(&what, async || self.get(HEALTHS, node).await["spec"]["repair"].is_null()).await;
    }

    /// Asserts that a Node has the spec, labels and annotations that it had `before`.
    pub async fn assert_restored(&self, before: &Value) {
        let after = self.get(NODES, name(before)).await;
        for part in ["/spec", "/metadata/labels"] {
            assert_eq!(after.pointer(part), before.pointer(part), "{part} of {}", name(before));
        }
        let annotations = |node: &Value| {
            let mut all = node["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
            // The controller manager adds this one, some time after it has started.
            all.remove("node.alpha.kubernetes.io/ttl");
            all
        };
        assert_eq!(annotations(&after), annotations(before), "the annotations of {}", name(before));
    }

    /// Waits until the request has ended, in whatever way, and returns its status.
    pub async fn wait_request(&self, request: &str) -> Value {
        wait_for(&format!("the request {request} to end"), async || {
            let status = self.get(REQUESTS, request).await["status"].take();
            status["endedAt"].is_string().then_some(status)
        })
        .await
    }

    /// The open faults in the node's `NodeHealth`.
    pub async fn faults(&self, node: &str) -> Vec<Value> {
        items(&self.get(HEALTHS, node).await["spec"]["faults"]).to_vec()
    }

    /// Waits until a fault of the node waits for `reason`, and returns that fault.
    pub async fn wait_reason(&self, node: &str, reason: &str) -> Value {
        wait_for(&format!("{node} to wait with the reason {reason}"), async || {
            let mut faults = self.faults(node).await.into_iter();
            faults.find(|fault| fault["reason"] == reason)
        })
        .await
    }

    /// Waits until the controller has seen a node of the pool.
    pub async fn wait_known(&self, pool: &str) {
        wait_until(&format!("the controller to know of pool {pool}"), async || self.pool(pool).await.is_object()).await;
    }

    /// The spec of the pool's `RepairPool`, or `Null`.
    pub async fn pool(&self, pool: &str) -> Value {
        let pools = self.list(POOLS).await;
        let mut specs = pools.iter().map(|object| &object["spec"]);
        let found = specs.find(|spec| spec["pool"] == pool);
        found.cloned().unwrap_or_default()
    }

    /// Waits until the Node has an Event for each of `reasons`.
    pub async fn wait_events(&self, node: &str, reasons: &[&str]) {
        let selector = format!("involvedObject.kind=Node,involvedObject.name={node}");
        let path = format!("{EVENTS}?fieldSelector={selector}");
        for &reason in reasons {
            wait_until(&format!("the Event {reason} on {node}"), async || {
                let events = self.list(&path).await;
                events.iter().any(|event| event["reason"] == reason)
            })
            .await;
        }
    }

    /// The sorted names of the pods bound to the node, terminating ones included.
    pub async fn pods_on(&self, node: &str) -> Vec<String> {
        let path = format!("{PODS}?fieldSelector=spec.nodeName={node}");
        let pods = self.list(&path).await;
        pods.iter().map(|pod| name(pod).into()).collect()
    }

    /// Whether the pod exists, and nothing has begun to delete it.
    pub async fn is_untouched(&self, pod: &str) -> bool {
        let pod = self.get(PODS, pod).await;
        pod.is_object() && pod["metadata"]["deletionTimestamp"].is_null()
    }

    /// Creates the pod of [`pod_on`] and waits until it runs.
    pub async fn run_pod(&self, node: &str, pod: &str, tolerations: Value) {
        let mut object = pod_on(node, pod);
        object["spec"]["tolerations"] = tolerations;
        self.create(PODS, object).await;
        wait_until(&format!("{pod} to run"), async || self.get(PODS, pod).await["status"]["phase"] == "Running").await;
    }

    /// Runs a pod, named after the node, that tolerates the taint for long. A drain goes on until it is deleted.
    pub async fn hold_drain(&self, node: &str) {
        self.run_pod(node, node, tolerate_for(600)).await;
    }
}

pub fn request(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "nodemend.io/v1alpha1", "kind": "RepairRequest", "metadata": {"name": name}, "spec": spec})
}

/// A pod that is bound to the node and labelled `app=<pod>`.
pub fn pod_on(node: &str, pod: &str) -> Value {
    json!({
        "metadata": {"name": pod, "labels": {"app": pod}},
        "spec": {
            "nodeName": node,
            "terminationGracePeriodSeconds": 2,
            "containers": [{"name": "main", "image": "emulated"}],
        },
    })
}

/// Tolerations with which a pod is evicted this long after the mark.
pub fn tolerate_for(seconds: u32) -> Value {
    json!([{"key": TAINT, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}])
}
