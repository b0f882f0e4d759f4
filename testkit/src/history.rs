//! Every version that the Nodes go through, including those too brief for a poll to see.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use reqwest::Method;
use serde_json::Value;

use super::{
    api::{Api, NODES, items, text},
    net::Task,
    wait::wait_until,
};

/// Longer than any test.
const WATCH_FOR: Duration = Duration::from_secs(1800);

pub struct NodeHistory {
    api: Api,
    versions: Arc<Mutex<Vec<Value>>>,
    _watch: Task,
}

impl NodeHistory {
    /// Starts with the Nodes as they are now.
    pub async fn record(api: &Api) -> Self {
        let list = api.send(Method::GET, NODES, None).await.unwrap();
        let versions = Arc::new(Mutex::new(items(&list["items"]).to_vec()));
        let url = format!("{}{NODES}?watch=true&resourceVersion={}", api.url, version(&list));
        let mut reply = api.http.get(url).bearer_auth(&api.token).timeout(WATCH_FOR).send().await.unwrap();
        let recorded = versions.clone();
        let _watch = Task::spawn(async move {
            let mut unread = Vec::new();
            while let Some(chunk) = reply.chunk().await.unwrap() {
                unread.extend_from_slice(&chunk);
                while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                    let line: Vec<_> = unread.drain(..=end).collect();
                    let mut event: Value = serde_json::from_slice(&line).unwrap();
                    recorded.lock().unwrap().push(event["object"].take());
                }
            }
        });
        Self { api: api.clone(), versions, _watch }
    }

    /// The versions in the order of their writing, once the watch has caught up with the present.
    pub async fn until_now(&self) -> Vec<Value> {
        let nodes = self.api.list(NODES).await;
        wait_until("the history of the Nodes to catch up", async || {
            let versions = self.versions.lock().unwrap();
            nodes.iter().all(|node| versions.iter().any(|seen| version(seen) == version(node)))
        })
        .await;
        self.versions.lock().unwrap().clone()
    }
}

fn version(object: &Value) -> &str {
    text(&object["metadata"]["resourceVersion"])
}
