//! Every version that the objects of a collection go through, including those too brief for a poll to see.

use std::sync::{Arc, Mutex};

use reqwest::Method;
use serde_json::Value;

use super::{
    api::{Api, items, text},
    net::Task,
    wait::wait_until,
};

pub struct History {
    api: Api,
    collection: &'static str,
    versions: Arc<Mutex<Vec<Value>>>,
    _watch: Task,
}

impl History {
    /// Starts with the objects as they are now.
    pub async fn record(api: &Api, collection: &'static str) -> Self {
        let list = api.send(Method::GET, collection, None).await.unwrap();
        let versions = Arc::new(Mutex::new(items(&list["items"]).to_vec()));
        let recorded = versions.clone();
        let _watch = api.watch(collection, version(&list), move |object| recorded.lock().unwrap().push(object)).await;
        Self { api: api.clone(), collection, versions, _watch }
    }

    /// The versions in the order of their writing, once the watch has caught up with the present.
    pub async fn until_now(&self) -> Vec<Value> {
        let objects = self.api.list(self.collection).await;
        wait_until("the history to catch up", async || {
            let versions = self.versions.lock().unwrap();
            objects.iter().all(|object| versions.iter().any(|seen| version(seen) == version(object)))
        })
        .await;
        self.versions.lock().unwrap().clone()
    }
}

fn version(object: &Value) -> &str {
    text(&object["metadata"]["resourceVersion"])
}
